"""Connections and transactions, the same over SQLite and PostgreSQL."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from operator import itemgetter
from queue import Empty, SimpleQueue
from typing import Any
from weakref import WeakKeyDictionary

from sqlalchemy import ClauseElement, Connection, Engine, Table
from sqlalchemy.exc import DBAPIError

from turnlog.model.errors import Code, TurnlogError
from turnlog.storage.logs import Logs
from turnlog.storage.wake import Listeners

from ..statements import insert_row

WAIT_SECONDS = 5.0
"""How long a call waits for a lock or a connection before it gives up."""

Binder = Callable[[Mapping[str, Any]], Any]

_INSERTS = cache(insert_row)


def unavailable(message: str, *, retryable: bool = True) -> TurnlogError:
    return TurnlogError(Code.STORAGE_UNAVAILABLE, message, retryable=retryable)


class Transaction:
    """Runs Core statements straight on the driver, each compiled once. `connection` is SQLAlchemy's view of it."""

    def __init__(self, db: "Database", connection: Connection, *, writes: bool) -> None:
        self.db = db
        self.connection = connection
        self.driver: Any = connection.connection.driver_connection
        self.writes = writes
        self.locks: set[str] = set()
        self.topics: set[str] = set()
        """What to wake once it is committed."""
        self.on_commit: list[Callable[[], None]] = []
        self.on_rollback: list[Callable[[], None]] = []
        self.postponed: list[tuple[str, list[Any]]] | None = None
        """If set, the index may leave its changes here, as a few large statements that the setter then runs."""

    def run(self, statement: ClauseElement, **values: Any) -> Any:
        sql, bound = self.db.compiled(statement)
        return self.driver.execute(sql, bound(values))

    def all(self, statement: ClauseElement, **values: Any) -> list[Any]:
        rows: list[Any] = self.run(statement, **values).fetchall()
        return rows

    def first(self, statement: ClauseElement, **values: Any) -> Any:
        rows = self.run(statement, **values).fetchall()
        return rows[0] if rows else None

    def scalar(self, statement: ClauseElement, **values: Any) -> Any:
        rows = self.run(statement, **values).fetchall()
        return rows[0][0] if rows else None

    def many(self, statement: ClauseElement, rows: Collection[Mapping[str, Any]]) -> None:
        """Once for each row."""
        if rows:
            sql, bound = self.db.compiled(statement)
            self.driver.cursor().executemany(sql, map(bound, rows))

    def insert(self, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
        """Rows that have a value for each column."""
        self.many(_INSERTS(table), self.db.insert_together(self, table, rows))

    def array(self, values: Iterable[Any]) -> Any:
        """The value for an `among` parameter."""
        return self.db.array(list(values))


class Pool:
    """At most `size` connections. The one used last is used next, so few are opened and their caches stay warm."""

    def __init__(self, engine: Engine, size: int) -> None:
        self._engine = engine
        self._idle: list[Connection] = []
        self._places: SimpleQueue[None] = SimpleQueue()  # a semaphore, written in C as `threading`'s is not
        for _ in range(size):
            self._places.put(None)

    def take(self) -> Connection:
        try:
            self._places.get(timeout=WAIT_SECONDS)
        except Empty:
            raise unavailable(f"The database was busy or locked for {WAIT_SECONDS:.0f} s. Try again.") from None
        try:
            with suppress(IndexError):
                return self._idle.pop()
            connection = self._engine.connect()
            connection.begin()  # The drivers are in autocommit, so this only keeps SQLAlchemy from ending ours.
            return connection
        except BaseException:
            self._places.put(None)
            raise

    def give(self, connection: Connection, *, sound: bool = True) -> None:
        if sound:
            self._idle.append(connection)
        else:
            _discard(connection)
        self._places.put(None)

    def empty(self) -> None:
        with suppress(IndexError):
            while True:
                _discard(self._idle.pop())


def _discard(connection: Connection) -> None:
    connection.invalidate()
    connection.close()


def _binder(constants: dict[str, Any], order: Sequence[str] | None) -> Binder:
    """`order` is for a driver that takes its parameters by position."""
    arranged: Binder = dict
    if order is not None:
        arranged = itemgetter(*order) if len(order) > 1 else lambda values: [values[name] for name in order]
    return (lambda values: arranged({**constants, **values})) if constants else arranged


class Database(ABC):
    """A transaction that is opened inside another, on the same thread, joins it."""

    shared: bool
    engine: Engine
    logs: Logs
    _readers: Pool
    _writers: Pool

    def __init__(self) -> None:
        self.listeners = Listeners()
        self._compiled: WeakKeyDictionary[ClauseElement, tuple[str, Binder]] = WeakKeyDictionary()
        self._local = threading.local()
        self._gate = threading.Condition()
        self._entered = 0
        self._closed = False

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """One snapshot."""
        with self.reading() as transaction:
            yield transaction.connection

    @contextmanager
    def write(self, lock: str = "") -> Iterator[Connection]:
        """One transaction, which no other with the same `lock` overlaps. History's lock is its owner."""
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
            sound, committing = True, False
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
                sound = self._roll_back(transaction) and not fault
                raise
            finally:
                self._local.transaction = None
                pool.give(transaction.connection, sound=sound)
            for action in transaction.on_commit:
                action()
            if transaction.topics:
                self._announce(transaction.topics)

    def _roll_back(self, transaction: Transaction) -> bool:
        """Whether the connection can be used again."""
        for action in reversed(transaction.on_rollback):
            action()
        try:
            transaction.driver.rollback()
        except Exception:  # noqa: BLE001  # closing the connection rolls back too, and the first error is the news
            return False
        return not transaction.connection.invalidated

    @contextmanager
    def entered(self) -> Iterator[None]:
        """One call: `close` waits for it, and a fault of the database or its files leaves it as our own error."""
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

    def compiled(self, statement: ClauseElement) -> tuple[str, Binder]:
        """Its SQL, and what makes the driver's parameters from named values."""
        known = self._compiled.get(statement)
        if known is None:
            compiled: Any = statement.compile(dialect=self.engine.dialect)
            constants = {name: bind.value for bind, name in compiled.bind_names.items() if not bind.required}
            known = self._compiled[statement] = (compiled.string, _binder(constants, compiled.positiontup))
        return known

    def insert_together(
        self, transaction: Transaction, table: Table, rows: Sequence[Mapping[str, Any]]
    ) -> Sequence[Mapping[str, Any]]:
        """Insert those rows for which the database has a quicker way than one by one. Returns the others."""
        return rows

    def close(self) -> None:
        with self._gate:
            self._closed = True
            self._gate.wait_for(lambda: not self._entered)
        self._readers.empty()
        self._writers.empty()

    @abstractmethod
    def now(self) -> int: ...

    @abstractmethod
    def subscribe(self, listener: Callable[[str], None]) -> Callable[[], None]: ...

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
    def _announce(self, topics: Collection[str]) -> None:
        """After a commit. It never raises."""

    @abstractmethod
    def _is_fault(self, error: BaseException) -> bool:
        """Whether the database or the disk is to blame, and not the statement."""

    @abstractmethod
    def _explain(self, fault: BaseException) -> TurnlogError: ...
