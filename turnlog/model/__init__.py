"""Records, states, events and error codes. Nothing here does I/O.

Start at `records`, `states` and `events`. `lifecycle` and `waiting` hold the rules of a run's life, and `turns` a
delegated turn's records. `filters`, `queries` and `search` say what a store can be asked, and `updates` what it is
given. A rule lies here when both a store and a capability apply it, as those of `calls` and `words` are.
"""
