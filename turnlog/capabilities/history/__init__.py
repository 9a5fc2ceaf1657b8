"""Recording, querying, redacting, pruning and importing runs.

The modules here are the ways in: `reader` for async callers, and `logbook`, `open_run` and `embedded` for programs that
keep a history of their own. The work is done in `record` and `query`.
"""
