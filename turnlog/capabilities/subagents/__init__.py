"""Handing turns to coding CLIs, and supervising them."""
