"""Tokens and money: the `caps` on what a task may spend, and the owner's `prices` for estimates."""
