"""Copies of a whole history: a `backup` of SQLite, and its `transfer` into PostgreSQL."""
