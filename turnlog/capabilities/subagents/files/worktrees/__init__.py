"""A session's own git worktree.

`checkouts` makes, sets up and removes it, where `branches` says. `work` finds what is new in it, which is the session's
diff, and `applying` brings that to the workspace. `left_behind` finds what `apply` cannot bring, and `removal` decides
whether it may go.
"""
