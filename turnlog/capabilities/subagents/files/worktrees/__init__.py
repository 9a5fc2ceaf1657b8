"""A session's own git worktree: `checkouts` makes, sets up and removes it, and `applying` brings its changes back."""
