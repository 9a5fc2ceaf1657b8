"""Which run wrote a line, told by matching a file's present text against what runs changed. Start at `answers`.

`files` finds and reads the file. `works` gathers what runs did to it: from `diffs`, or from the `calls` and `writes`
of their `conversations`, with `arrivals` for worktrees and `renames` for its earlier names. `replay` decides, by the
rules of `lines` and `surroundings`.
"""
