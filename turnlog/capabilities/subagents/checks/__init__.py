"""Whether a turn's work works. Start at `checker`, which runs a workspace's checks and gives the verdict.

`warnings` has what a receipt says about tests. `suggestions` is for `init` and `doctor`.
"""
