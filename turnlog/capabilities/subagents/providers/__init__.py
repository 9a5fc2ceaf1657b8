"""One adapter for each coding CLI. `registry` lists them.

Start at `base`, which says what an adapter is given and what it must do.
"""
