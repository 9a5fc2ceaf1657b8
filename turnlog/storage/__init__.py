"""The Store contract, its backends, and the files that lie beside a database.

Start at `contract`. `open` chooses the backend for a URL, and `memory` is the plainest one to read.
"""
