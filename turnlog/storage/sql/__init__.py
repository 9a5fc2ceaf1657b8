"""The SQL store: one set of tables and statements, on SQLite or PostgreSQL.

Start at `store`. docs/storage.md says which module does what.
"""
