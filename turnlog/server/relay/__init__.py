"""`turnlog record`: a relay on a server's stdio, and a second process that records what passes.

The relay imports little and never waits for that process. It is `relay`, with `tap`, `lines` and `added_tools`.
The recording process is `__main__`, with `traffic` and `answers`. `frames` go from the first to the second.
"""
