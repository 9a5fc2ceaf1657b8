"""One folder for each coding CLI. `registry` lists them, and `acp` is the protocol that several share.

A folder's `__init__` declares a `Provider` (see `declaration`), and imports nothing slow. Its `driver` holds one turn
with the CLI (see `base`), and its `parser` turns the CLI's messages into events, without I/O. `conversation` joins a
driver to its process.
"""
