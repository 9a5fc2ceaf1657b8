"""Claude Code: `projects/<folder>/<session>.jsonl`, a tree of rows. Start at `parser`."""
