"""A conversation in its order. `items` reads one run, and `branches` says which runs of a session follow one another.

`get` pages them through `pages`, the console through `turns`, and `upkeep/transcript.py` exports them. Both kinds of
Markdown are made of `markdown`'s blocks.
"""
