"""The operations of `subagent.session`: their arguments, and what each one does."""
