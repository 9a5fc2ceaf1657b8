"""The SQL store: one set of tables and statements, on SQLite or PostgreSQL.

Start at `store`. "How it is built" in docs/reference/storage.md says which folder does what.
"""
