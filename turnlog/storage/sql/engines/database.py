"""Connections and transactions, the same over SQLite and PostgreSQL."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from queue import Empty, SimpleQueue
from typing import Any

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError

from turnlog.model.errors import Code, TurnlogError
from turnlog.storage.logs import Logs
from turnlog.storage.wake import Listeners

from .driver import StatementRunner

WAIT_SECONDS = 5.0
"""How long a call waits for a lock or a connection before it gives up."""


def unavailable(message: str, *, retryable: bool = True) -> TurnlogError:
    return TurnlogError(Code.STORAGE_UNAVAILABLE, message, retryable=retryable)


class Transaction(StatementRunner):
    def __init__(self, db: "Database", connection: Connection, *, writes: bool) -> None:
        super().__init__(connection)
        self.db = db
        self.writes = writes
        self.locks: set[str] = set()
        self.topics: set[str] = set()
        """What is announced to subscribers after the commit."""
        self.on_commit: list[Callable[[], None]] = []
        self.on_rollback: list[Callable[[], None]] = []

    def array(self, values: Iterable[Any]) -> Any:
        """The value for an `among` parameter."""
        return self.db.array(list(values))


class Pool:
    """At most `size` connections. The one used last is used next, so few are opened and their caches stay warm."""

    def __init__(self, engine: Engine, size: int) -> None:
        self._engine = engine
        self._idle: list[Connection] = []
        self._permits: SimpleQueue[None] = SimpleQueue()  # a semaphore, written in C as `threading`'s is not
        for _ in range(size):
            self._permits.put(None)

    def take(self) -> Connection:
        try:
            self._permits.get(timeout=WAIT_SECONDS)
        except Empty:
            raise unavailable(f"The database was busy or locked for {WAIT_SECONDS:.0f} s. Try again.") from None
        try:
            with suppress(IndexError):
                return self._idle.pop()
            connection = self._engine.connect()
            connection.begin()  # The drivers are in autocommit, so this only keeps SQLAlchemy from ending ours.
            return connection
        except BaseException:
            self._permits.put(None)
            raise

    def give(self, connection: Connection, *, usable: bool = True) -> None:
        if usable:
            self._idle.append(connection)
        else:
            _discard(connection)
        self._permits.put(None)

    def empty(self) -> None:
        with suppress(IndexError):
            while True:
                _discard(self._idle.pop())


def _discard(connection: Connection) -> None:
    connection.invalidate()
    connection.close()


class Database(ABC):
    """A transaction that is opened inside another, on the same thread, joins it."""

    shared: bool
    engine: Engine
    logs: Logs
    _readers: Pool
    _writers: Pool

    def __init__(self) -> None:
        self.listeners = Listeners()
        self._local = threading.local()
        self._gate = threading.Condition()
        self._entered = 0
        self._closed = False

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """A read of one snapshot, through SQLAlchemy."""
        with self.reading() as transaction:
            yield transaction.connection

    @contextmanager
    def write(self, lock: str = "") -> Iterator[Connection]:
        """A write through SQLAlchemy, which no other with the same `lock` overlaps. History's lock is its owner."""
        with self.writing(lock) as transaction:
            yield transaction.connection

    def reading(self) -> AbstractContextManager[Transaction]:
        return self._transaction(False, None)

    def writing(self, lock: str | None) -> AbstractContextManager[Transaction]:
        """With no `lock`, only the rows that it locks itself are safe from other writers."""
        return self._transaction(True, lock)

    @contextmanager
    def _transaction(self, writes: bool, lock: str | None) -> Iterator[Transaction]:
        outer: Transaction | None = getattr(self._local, "transaction", None)
        if outer is not None:
            if writes and not outer.writes:
                raise RuntimeError("a write cannot join a read")
            if lock is not None:
                self._lock(outer, lock)
            yield outer
            return
        with self.entered():
            pool = self._writers if writes else self._readers
            transaction = self._local.transaction = self._begin(pool, writes)
            usable, committing = True, False
            try:
                if lock is not None:
                    self._lock(transaction, lock)
                yield transaction
                committing = True
                self._commit(transaction)
            except BaseException as error:
                fault = self._is_fault(getattr(error, "orig", error))
                if committing and not fault:
                    # Ctrl-C during a commit is raised once that is done, and its rows then name the new logs.
                    transaction.on_rollback.clear()
                usable = self._roll_back(transaction) and not fault
                raise
            finally:
                self._local.transaction = None
                pool.give(transaction.connection, usable=usable)
            for action in transaction.on_commit:
                action()
            if transaction.topics:
                self._announce(transaction.topics)

    def _roll_back(self, transaction: Transaction) -> bool:
        """Returns whether the connection can be used again."""
        for action in reversed(transaction.on_rollback):
            action()
        try:
            transaction.driver.rollback()
        except Exception:  # noqa: BLE001  # closing the connection rolls back too, and the first error is the one to report
            return False
        return not transaction.connection.invalidated

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Wraps each call. `close` waits for it, and a fault of the database or disk becomes `storage_unavailable`."""
        depth = getattr(self._local, "depth", 0)
        with self._gate:
            if self._closed and not depth:
                raise unavailable("The store is closed, because turnlog is shutting down. Try again once it is back.")
            self._entered += 1
        self._local.depth = depth + 1
        try:
            yield
        except Exception as error:
            cause = error.orig if isinstance(error, DBAPIError) and error.orig else error
            if self._is_fault(cause):
                raise self._explain(cause) from None
            raise
        finally:
            self._local.depth = depth
            with self._gate:
                self._entered -= 1
                if self._closed:
                    self._gate.notify_all()

    def subscribe(self, listener: Callable[[str], None]) -> Callable[[], None]:
        with self.entered():
            self._listen()
            return self.listeners.add(listener)

    def _announce(self, topics: Collection[str]) -> None:
        """Called after a commit. It never raises."""
        self.listeners.notify(topics)

    def close(self) -> None:
        with self._gate:
            self._closed = True
            self._gate.wait_for(lambda: not self._entered)
        self._readers.empty()
        self._writers.empty()

    # These five are for a database in this machine's files.

    def keep_reserve(self) -> None:  # noqa: B027
        """From now on, set disk space aside for `making_room`."""

    def making_room(self, size: int | None = None) -> AbstractContextManager[None]:
        """If the disk is nearly full, free `size` bytes of the reserve for the block, or all of it."""
        return nullcontext()

    def shrink(self) -> None:  # noqa: B027
        """If the disk is nearly full, give it back what was deleted, as far as that goes without a rewrite."""

    def check_new(self) -> None:  # noqa: B027
        """Called before the first table is made. It refuses a database that has lost the tables that it had."""

    def check(self) -> list[str]:
        """The damage that the database itself can find, beneath the records."""
        return []

    @abstractmethod
    def now(self) -> int: ...

    @abstractmethod
    def compact(self) -> None: ...

    @abstractmethod
    def array(self, values: list[Any]) -> Any: ...

    @abstractmethod
    def _begin(self, pool: Pool, writes: bool) -> Transaction: ...

    @abstractmethod
    def _lock(self, transaction: Transaction, lock: str) -> None: ...

    @abstractmethod
    def _commit(self, transaction: Transaction) -> None: ...

    @abstractmethod
    def _listen(self) -> None:
        """Start to hear of other processes' commits, unless that has been done."""

    @abstractmethod
    def _is_fault(self, error: BaseException) -> bool:
        """Whether the database or the disk is to blame, and not the statement."""

    @abstractmethod
    def _explain(self, fault: BaseException) -> TurnlogError: ...
