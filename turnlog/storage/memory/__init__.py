"""The in-memory store: plain dictionaries and no SQL. It is the reference that the other stores are held to."""

from .store import MemoryStore

__all__ = ["MemoryStore"]
