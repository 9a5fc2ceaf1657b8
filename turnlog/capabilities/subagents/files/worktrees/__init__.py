"""A session's own git worktree: making it, setting it up, and applying its changes."""
