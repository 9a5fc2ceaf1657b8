"""Handing turns to coding CLIs, and supervising them.

Start at `agents`, which tools, commands and pages call. A turn goes from `operations` through `admission` into the
store, where `supervision` claims it and `turn` executes it with one of the `providers`.
"""
