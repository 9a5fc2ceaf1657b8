"""The SQL store: one set of tables and statements, on SQLite or PostgreSQL.

Start at `store`. "Storage" in docs/architecture.md says which folder does what.
"""
