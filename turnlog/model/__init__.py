"""Records, states, events and error codes. Nothing here does I/O.

Start at `records`, `states` and `events`. `lifecycle` holds the rules of a run's life.
"""
