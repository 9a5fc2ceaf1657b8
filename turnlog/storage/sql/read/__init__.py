"""Queries. `filters` turns a filter into a selection of rows, which `pages` lists and `groups` sums."""
