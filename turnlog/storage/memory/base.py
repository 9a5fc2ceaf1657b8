"""The in-memory store's transactions, subscriptions and closing."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from turnlog.model.clock import Clock, wall_clock
from turnlog.model.errors import Code, TurnlogError
from turnlog.storage.transactions.turns import TurnTransactions
from turnlog.storage.wake import Listeners

from .rows import Rows, UndoLog


class MemoryBase(TurnTransactions):
    def __init__(self, clock: Clock = wall_clock) -> None:
        self.undo_log = UndoLog()
        self._clock = clock
        self._owners: dict[str, Rows] = {}
        self._no_rows = Rows(self.undo_log, self.now)
        self._listeners = Listeners()
        self._lock = threading.Lock()
        self._holder: int | None = None
        self._calls = threading.Condition()
        self._active = 0
        self._closed = False

    def now(self) -> int:
        return self._clock()

    def subscribe(self, listener: Callable[[str], None]) -> Callable[[], None]:
        with self._entered():
            return self._listeners.add(listener)

    def close(self) -> None:
        with self._calls:
            self._closed = True
            self._calls.wait_for(lambda: not self._active)

    @contextmanager
    def reading(self, owner: str) -> Iterator[Rows]:
        with self.transaction():
            yield self._owners.get(owner, self._no_rows)

    @contextmanager
    def unit_of_work(self, owner: str) -> Iterator[Rows]:
        with self.transaction():
            if owner not in self._owners:
                self._owners[owner] = Rows(self.undo_log, self.now)
            yield self._owners[owner]

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Hold the one lock, and undo every `Table`'s changes on an error. A nested one joins the outer."""
        if self._holder == threading.get_ident():
            yield
            return
        with self._entered(), self._lock:
            self._holder = threading.get_ident()
            try:
                yield
            except BaseException:
                self.undo_log.roll_back()
                raise
            finally:
                topics = self.undo_log.topics.copy()
                self.undo_log.topics.clear()
                self.undo_log.steps.clear()
                self._holder = None
        self._listeners.notify(topics)

    @contextmanager
    def _entered(self) -> Iterator[None]:
        with self._calls:
            if self._closed:
                raise TurnlogError(Code.STORAGE_UNAVAILABLE, "The store is closed. Try again once turnlog is running.")
            self._active += 1
        try:
            yield
        finally:
            with self._calls:
                self._active -= 1
                self._calls.notify_all()
