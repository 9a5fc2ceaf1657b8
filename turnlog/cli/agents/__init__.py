"""`turnlog agents`: the operations of `subagent.session` as commands."""
