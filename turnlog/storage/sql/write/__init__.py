"""Writes. `unit_of_work` tracks what changes, `batches` stores runs table by table, and `journal` holds operations."""
