"""Changing the user's files safely: `reverts`, three-way `merging`, and `atomic_edits`, which writes all or nothing."""
