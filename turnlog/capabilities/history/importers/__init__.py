"""Reading the coding CLIs' own logs into history: sources, then a parser, then placement, then the recorder.

Start at `engine`. The parsers are in `formats`.
"""
