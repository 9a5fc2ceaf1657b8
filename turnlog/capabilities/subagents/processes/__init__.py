"""Starting programs so that none outlives turnlog. Start at `guarded`."""
