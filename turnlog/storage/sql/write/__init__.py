"""Writes: a `unit_of_work` reads runs once, `lifecycle` changes them, and `batches` stores them table by table."""
