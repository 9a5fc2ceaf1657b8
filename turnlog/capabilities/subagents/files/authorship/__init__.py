"""Who changed each file during a run. Start at `steps`.

`calls` knows when the agent's tool calls could write, and `timeline` when each file changed. `origins` finds the files
that a call only moved in, with what `commands` reads from a command line.
"""
