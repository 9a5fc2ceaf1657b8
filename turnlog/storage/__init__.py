"""The Store contract, its backends, and the files that lie beside a database.

Start at `contract`. `open` chooses a backend, `sql` or `memory`, and `transactions` holds the writes that they share.
"""
