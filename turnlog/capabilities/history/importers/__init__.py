"""Reading the coding CLIs' own logs into history. Start at `engine`.

`discovery` finds files, `sources` tells their format, and a parser in `formats` reads their turns. `placement` decides
which turns are new, with `corrections` for those that were read differently before, and `conversion` makes them runs.
"""
