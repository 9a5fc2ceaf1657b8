"""Starting programs so that none outlives turnlog: `guarded` runs a turn's CLI, and `probe` asks a short question."""
