"""A part of a store, for `Queries` to read as if it were the whole. What a view does not name, it does not have."""

from collections.abc import Callable
from typing import Any

from turnlog.storage.contract import HistoryStore, Store

_OF_NOBODY = ("now", "subscribe", "shared", "run_filters", "call_filters", "groupings")


class _View:
    def __init__(self, store: Store) -> None:
        self._store = store

    def __getattr__(self, name: str) -> Any:
        if name not in _OF_NOBODY:
            raise AttributeError(f"{type(self).__name__} has no {name}")
        return getattr(self._store, name)


class OneOwner(_View):
    """One owner's history, whoever asks."""

    def __init__(self, store: Store, owner: str) -> None:
        super().__init__(store)
        self._owner = owner

    def __getattr__(self, name: str) -> Any:
        if name == "record" or not hasattr(HistoryStore, name):
            return super().__getattr__(name)
        read: Callable[..., Any] = getattr(self._store, name)
        return lambda _, *arguments, **named: read(self._owner, *arguments, **named)
