"""Whether a turn's work works. Start at `checker`, which runs a workspace's checks and gives the verdict.

`tampering` and `agents_tests` give a receipt's warnings about tests. `suggestions` is for `init` and `doctor`.
"""
