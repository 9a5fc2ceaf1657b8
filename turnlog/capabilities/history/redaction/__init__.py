"""Keeping secrets out of history: `patterns` says what one looks like, and `redactor` removes it."""
