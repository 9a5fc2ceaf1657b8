"""SQLite: one file in WAL mode, with its logs and wake-up pipes in a folder beside it."""

import errno
import fcntl
import json
import math
import os
import sqlite3
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, NullPool, create_engine

from turnlog.model.clock import Clock
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.limits import KIB
from turnlog.storage.contract import StorageFull
from turnlog.storage.folders import StateFolder, private_folder
from turnlog.storage.logs import BLOBS, TEXTS, FileLogs
from turnlog.storage.wake import Pipes

from ..tables.history import SEARCH_TABLES
from . import database
from .database import Database, Pool, Transaction, unavailable
from .reserve import Reserve

_CREATING = threading.Lock()
_READERS = 8
_OLDEST_SQLITE = (3, 35)
_SHARED_MEMORY_BYTES = 32 * KIB
_REFIT_SECONDS = 0.1
_PAGES_A_STEP = 32
"""The pages in one step of shrinking or merging. A step this small fits into the smallest reserve."""
_SIZE = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
_SHRINKABLE = "PRAGMA auto_vacuum = INCREMENTAL"
"""Lets the file shrink without a copy. It takes effect in an empty file, and in any other at the next VACUUM."""
PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = NORMAL",
    "secure_delete = FAST",
    f"journal_size_limit = {64 << 20}",
    "wal_autocheckpoint = 4000",
)


def files_beside(path: Path) -> Path:
    return path.with_name(path.name + "-files")


def _was_in_use(path: Path) -> bool:
    """A database that was removed, and left nothing that a new one would lose, counts as never used."""
    files, state = files_beside(path), StateFolder(path.parent)
    left = [files / TEXTS, files / BLOBS, *([state.sessions, state.worktrees] if path == state.database else [])]
    return any(files.glob("*")) and (path.exists() or any(any(folder.glob("*/*")) for folder in left))


def _code(error: BaseException) -> int:
    code: int = getattr(error, "sqlite_errorcode", 0)
    return code & 0xFF


def _execute_when_free(driver: sqlite3.Connection, sql: str) -> None:
    """Retries every millisecond. SQLite's own busy handler backs off, and would starve beside a busy writer."""
    deadline = time.monotonic() + database.WAIT_SECONDS
    while True:
        try:
            driver.execute(sql).fetchall()
        except sqlite3.OperationalError as error:
            if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.001)
        else:
            return


def _locked(path: Path) -> TurnlogError:
    return unavailable(f"The database {path} is locked by another program. Try again when that is done.")


@contextmanager
def _sole_writer(path: Path) -> Iterator[None]:
    """Keeps turnlog's other processes from writing, also during the checkpoint that a commit may end with.

    SQLite's own lock does not cover that checkpoint. Up to 3.51.2, one that overlaps a commit can lose transactions
    and corrupt the file: this is its "WAL-reset bug".
    """
    folder = os.open(private_folder(files_beside(path)), os.O_RDONLY)
    try:
        deadline = time.monotonic() + database.WAIT_SECONDS
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise _locked(path)
            time.sleep(0.001)
        yield
    finally:
        fcntl.flock(folder, fcntl.LOCK_UN)  # closing is not enough if a child was forked meanwhile
        os.close(folder)


class _WriterPool(Pool):
    """One connection. Whoever has taken it is the `_sole_writer`."""

    def __init__(self, engine: Engine, path: Path) -> None:
        super().__init__(engine, 1)
        self._path = path
        self._held = ExitStack()

    def take(self) -> Connection:
        connection = super().take()
        try:
            self._held.enter_context(_sole_writer(self._path))
        except BaseException:
            self.give(connection)
            raise
        return connection

    def give(self, connection: Connection, *, usable: bool = True) -> None:
        self._held.close()
        super().give(connection, usable=usable)


class SqliteDatabase(Database):
    shared = False
    logs: FileLogs

    def __init__(self, path: Path, clock: Clock) -> None:
        super().__init__()
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise unavailable(
                f"This Python uses SQLite {sqlite3.sqlite_version}, and turnlog needs 3.35. A system's Pythons all "
                "share its SQLite, so install turnlog with a Python that brings its own, such as uv's "
                "(uv venv --managed-python --seed) or conda's. Or keep the history in PostgreSQL.",
                retryable=False,
            )
        self.path = path
        self.logs = FileLogs(files_beside(path))
        self.engine = create_engine("sqlite://", creator=self._connect, poolclass=NullPool)
        self._clock = clock
        self._pipes = Pipes(files_beside(path) / "wake", self.listeners)
        self._readers = Pool(self.engine, _READERS)
        self._writers = _WriterPool(self.engine, path)
        self._reserve = Reserve(files_beside(path) / "reserve")
        self._refit_at = math.inf
        self._borrowed = False
        with self.entered():
            # The folder is looked at before the file: it gets its first entry only once the tables are there.
            self._had_tables = _was_in_use(path)
            if self._had_tables and not (path.exists() and path.stat().st_size):
                self.check_new()  # SQLite would delete the write-ahead log of an empty file
            private_folder(path.parent)
            # Made here for its mode, which SQLite gives its other files too. Closing any descriptor of a file
            # drops this process's locks on it, so it is opened only if it is new and no other thread has it yet.
            with _CREATING, suppress(FileExistsError):
                path.touch(mode=0o600, exist_ok=False)
            # Even a read needs the file in which connections share their state.
            if self._reserve.free_bytes() < _SHARED_MEMORY_BYTES and not Path(f"{path}-shm").exists():
                self._reserve.give_up(_SHARED_MEMORY_BYTES)
                self._borrowed = True

    def check_new(self) -> None:
        if self._had_tables:
            raise unavailable(
                f"{self.path} is empty or missing, but {self.logs.root} shows that it held a history. Nothing was "
                "changed. Put the file back, or restore the folder that `turnlog backup` made. To start with an "
                f"empty history instead, move {self.logs.root.name} away.",
                retryable=False,
            )

    def _connect(self) -> sqlite3.Connection:
        driver = sqlite3.connect(
            f"{self.path.as_uri()}?mode=rw",
            uri=True,
            timeout=0.02,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=256,
        )
        driver.text_factory = partial(str, encoding="utf-8", errors="replace")  # or one bad byte fails its whole read
        try:
            if not self.path.stat().st_size:
                _execute_when_free(driver, _SHRINKABLE)
            for pragma in PRAGMAS:
                _execute_when_free(driver, f"PRAGMA {pragma}")
        except BaseException:
            driver.close()
            raise
        return driver

    def now(self) -> int:
        return self._clock()

    def array(self, values: list[Any]) -> str:
        return json.dumps(values, ensure_ascii=False)

    def keep_reserve(self, *, whatever_is_left: bool = False) -> None:
        with suppress(TurnlogError), self.reading() as tx:
            self._refit(tx.driver, whatever_is_left=whatever_is_left)

    def _refit(self, driver: sqlite3.Connection, *, whatever_is_left: bool = False) -> None:
        self._refit_at = time.monotonic() + _REFIT_SECONDS
        with suppress(sqlite3.Error, OSError):
            (size,) = driver.execute(_SIZE).fetchall()[0]
            self._reserve.fit(size, self.path.stat().st_size)
        self._reserve.fill(whatever_is_left=whatever_is_left)

    @contextmanager
    def making_room(self, size: int | None = None) -> Iterator[None]:
        if not self._reserve.is_needed():
            yield
            return
        try:
            with self._reserve.spent(size):
                try:
                    self.shrink()  # an empty write-ahead log is written from its start, and does not grow
                    yield
                finally:
                    self.shrink()
        finally:
            self.keep_reserve(whatever_is_left=True)

    def shrink(self) -> None:
        if not self._reserve.is_needed():
            return
        with suppress(TurnlogError), self.entered(), closing(self._connect()) as driver:
            before = math.inf
            while True:
                with _sole_writer(self.path):
                    is_held_up = driver.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
                    (unused,) = driver.execute("PRAGMA freelist_count").fetchone()
                    if is_held_up or not 0 < unused < before:
                        return
                    before, pages = unused, max(_PAGES_A_STEP, self._reserve.free_bytes() // (32 * KIB))
                    driver.executescript(f"PRAGMA incremental_vacuum({pages})")

    def _merge_in_steps(self, index: str) -> None:
        """Merging all at once needs room for a second index. A negative size begins a merge of all segments."""
        pages = -_PAGES_A_STEP
        while True:
            with self.writing("") as tx:
                before = tx.driver.total_changes
                tx.driver.execute(f"INSERT INTO {index} ({index}, rank) VALUES ('merge', ?)", (pages,))
                if tx.driver.total_changes - before < 2:
                    return
            self.shrink()
            pages = _PAGES_A_STEP

    def compact(self) -> None:
        """A deleted word stays in the index until its segments are merged, in a page until the file is rebuilt,
        and in the write-ahead log until that is emptied.
        """
        for name in SEARCH_TABLES.values():
            if self._reserve.is_needed():
                self._merge_in_steps(name)
            with self.writing("") as tx:
                tx.driver.execute(f"INSERT INTO {name} ({name}) VALUES ('optimize')")
        with self.entered(), closing(self._connect()) as driver:
            with _sole_writer(self.path):
                _execute_when_free(driver, _SHRINKABLE)
                _execute_when_free(driver, "VACUUM")
            deadline = time.monotonic() + database.WAIT_SECONDS
            while True:
                with _sole_writer(self.path):
                    if not driver.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                        self._refit(driver)
                        return
                if time.monotonic() > deadline:
                    raise unavailable(
                        f"Another program keeps using {self.path}, so its write-ahead log may still hold "
                        "deleted text. Try again when that program is done."
                    )
                time.sleep(0.01)

    def check(self) -> list[str]:
        """On a new connection: a used one checks the search index against what it last read of that, and may err."""
        with self.entered(), closing(self._connect()) as driver:
            (found,) = driver.execute("PRAGMA quick_check(1)").fetchone()
        return [] if found == "ok" else [f"the file itself ({found.splitlines()[-1]})"]

    def copy_into(self, path: Path) -> None:
        """Copy one snapshot of the database into an empty file. Writers go on meanwhile."""
        with self.entered(), closing(self._connect()) as driver:
            try:
                driver.execute("VACUUM INTO ?", (str(path),))
            except sqlite3.OperationalError as error:
                raise unavailable(f"{self.path} cannot be copied to {path.parent}: {error}.") from None

    def close(self) -> None:
        super().close()
        self._pipes.close()
        if self._refit_at < math.inf:
            self._refit_at = math.inf
            with suppress(OSError):  # the last connection has just moved the write-ahead log into the file
                self._reserve.fit(size := self.path.stat().st_size, size)
            self._reserve.fill(whatever_is_left=self._borrowed)

    def _begin(self, pool: Pool, writes: bool) -> Transaction:
        connection = pool.take()
        try:
            transaction = Transaction(self, connection, writes=writes)
            if writes:
                _execute_when_free(transaction.driver, "BEGIN IMMEDIATE")
            else:
                # The snapshot is taken by the first read, and that is the one that can find the file locked.
                transaction.driver.execute("BEGIN")
                _execute_when_free(transaction.driver, "PRAGMA schema_version")
        except BaseException:
            pool.give(connection, usable=False)
            raise
        return transaction

    def _lock(self, transaction: Transaction, lock: str) -> None:
        """A writer already has the whole database to itself."""

    def _commit(self, transaction: Transaction) -> None:
        transaction.driver.commit()
        if transaction.writes and time.monotonic() > self._refit_at:
            self._refit(transaction.driver)

    def _listen(self) -> None:
        self._pipes.listen()

    def _announce(self, topics: Collection[str]) -> None:
        super()._announce(topics)
        self._pipes.notify(topics)

    def _is_fault(self, error: BaseException) -> bool:
        return isinstance(error, OSError) or type(error) in (sqlite3.OperationalError, sqlite3.DatabaseError)

    def _explain(self, fault: BaseException) -> TurnlogError:
        if _code(fault) in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            message = f"{self.path} is damaged, or is no SQLite database ({fault}). Restore it from a backup."
            return unavailable(message, retryable=False)
        if _code(fault) == sqlite3.SQLITE_BUSY:
            return _locked(self.path)
        message = (
            f"The database {self.path} cannot be read or written: {fault}. "
            "Check that its disk has space and that you may write there, then try again."
        )
        if _code(fault) == sqlite3.SQLITE_FULL or getattr(fault, "errno", None) == errno.ENOSPC:
            return StorageFull(Code.STORAGE_UNAVAILABLE, f"{message} `turnlog prune` works on a full disk.")
        return unavailable(message)
