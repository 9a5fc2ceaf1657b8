"""Changing the user's files safely: reverts, three-way merges, and edits that happen whole or not at all."""
