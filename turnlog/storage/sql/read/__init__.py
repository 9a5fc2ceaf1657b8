"""Queries: `filters` turns a filter into a selection, from which come `pages` and `groups`."""
