"""The Store contract, its backends, and the files that lie beside a database."""
