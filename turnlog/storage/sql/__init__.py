"""The SQL store: one set of tables and statements, on SQLite or PostgreSQL."""
