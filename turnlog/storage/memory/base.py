"""The in-memory store's transactions, subscriptions and closing."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from turnlog.model.clock import Clock, wall_clock
from turnlog.model.errors import Code, TurnlogError
from turnlog.storage.transactions.turns import TurnTransactions
from turnlog.storage.wake import Listeners

from .rows import Journal, Rows
from .unit_of_work import MemoryUnitOfWork


class MemoryBase(TurnTransactions):
    def __init__(self, clock: Clock = wall_clock) -> None:
        self.journal = Journal()
        self._clock = clock
        self._owners: dict[str, Rows] = {}
        self._nobody = Rows(self.journal)
        self._listeners = Listeners()
        self._lock = threading.Lock()
        self._holder: int | None = None
        self._door = threading.Condition()
        self._entered = 0
        self._closed = False

    def now(self) -> int:
        return self._clock()

    def subscribe(self, listener: Callable[[str], None]) -> Callable[[], None]:
        with self._admitted():
            return self._listeners.add(listener)

    def close(self) -> None:
        with self._door:
            self._closed = True
            self._door.wait_for(lambda: not self._entered)

    @contextmanager
    def reading(self, owner: str) -> Iterator[Rows]:
        with self.transaction():
            yield self._owners.get(owner, self._nobody)

    @contextmanager
    def unit_of_work(self, owner: str) -> Iterator[MemoryUnitOfWork]:
        with self.transaction():
            if owner not in self._owners:
                self._owners[owner] = Rows(self.journal)
            yield MemoryUnitOfWork(self._owners[owner], self.now, self.journal.topics)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Hold the one lock, and undo every `Table`'s changes on an error. A nested one joins the outer."""
        if self._holder == threading.get_ident():
            yield
            return
        with self._admitted(), self._lock:
            self._holder = threading.get_ident()
            try:
                yield
            except BaseException:
                self.journal.roll_back()
                raise
            finally:
                topics, self.journal.topics = self.journal.topics, set()
                self.journal.undo.clear()
                self._holder = None
        self._listeners.tell(topics)

    @contextmanager
    def _admitted(self) -> Iterator[None]:
        with self._door:
            if self._closed:
                raise TurnlogError(Code.STORAGE_UNAVAILABLE, "The store is closed. Try again once turnlog is running.")
            self._entered += 1
        try:
            yield
        finally:
            with self._door:
                self._entered -= 1
                self._door.notify_all()
