"""PostgreSQL: one database for several machines."""

import hashlib
import re
import sys
import time
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Dumper, Loader
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import NullPool, bindparam, create_engine, select

from turnlog.model.clock import MINUTE, SECOND, Clock
from turnlog.model.errors import Code, TurnlogError, unknown
from turnlog.model.limits import KIB
from turnlog.storage.logs import DamagedLogError, Logs

from ..statements import insert_row, matching
from ..tables import all_tables
from ..tables.history import SEARCH_TABLES, chunks
from . import database
from .database import Database, Pool, Transaction, unavailable
from .notifications import Notifications

_READERS, _WRITERS = 4, 3
_OLDEST_SERVER = 15

# The URL overrides each of these. With them, a server that has vanished is noticed within half a minute.
_DEFAULTS = {
    "application_name": "turnlog",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "25000",
}
# A machine that falls asleep inside a transaction must not keep its locks. Filters are skewed, so plans are not kept.
_SETTINGS = (
    "SET idle_in_transaction_session_timeout = '30s'; SET plan_cache_mode = force_custom_plan; SET jit = off; "
    "SET lock_timeout = {wait}"
)
# Unlike `time.monotonic`, these clocks go on while the machine sleeps.
_MONOTONIC = time.CLOCK_BOOTTIME if sys.platform == "linux" else time.CLOCK_MONOTONIC
_ESCAPE = re.compile(b"\x01([\x01\x02])")
_WHOLE_PLACE = re.compile(r"((\[[^]]*\]|[^:/,[]*)(:\d+)?[,/])+(?<=/)[^/]*")
"""Hosts, each with a number if it has a port, then a slash and the database's name."""
_FAULTS = (psycopg.OperationalError, psycopg.InterfaceError, psycopg.InternalError)

CHUNK_BYTES = 256 * KIB

_INSERT = insert_row(chunks)
_DELETE = chunks.delete().where(matching(chunks, "log"))
_RANGE = (
    select(chunks.c.start, chunks.c.data)
    .where(matching(chunks, "log"), chunks.c.start > bindparam("after"), chunks.c.start < bindparam("end"))
    .order_by(chunks.c.start)
)


class ChunkLogs(Logs):
    """Logs as rows, so that every machine can read them."""

    transactional = True

    def __init__(self, db: Database) -> None:
        self._db = db

    def write(self, name: str, offset: int, data: bytes) -> None:
        with self._db.writing(None) as tx:
            for at in range(0, len(data), CHUNK_BYTES):
                tx.run(_INSERT, log=name, start=offset + at, data=data[at : at + CHUNK_BYTES])

    def read(self, name: str, offset: int, size: int) -> bytes:
        if not size:
            return b""
        pieces, end = [], offset + size
        with self._db.reading() as tx:
            for start, data in tx.all(_RANGE, log=name, after=offset - CHUNK_BYTES, end=end):
                if start <= offset:
                    pieces.append(data[offset - start : end - start])
                    offset += len(pieces[-1])
        if offset < end:
            raise DamagedLogError(f"the log {name} in {chunks.name} lacks its bytes from {offset} on")
        return b"".join(pieces)

    def read_past(self, name: str, size: int) -> bytes:
        return b""

    def remove(self, name: str) -> None:
        with self._db.writing(None) as tx:
            tx.run(_DELETE, log=name)


class _TextDumper(Dumper):
    """PostgreSQL's text cannot hold NUL. This escape keeps the bytewise order."""

    def dump(self, obj: str) -> bytes:
        return obj.encode().replace(b"\x01", b"\x01\x02").replace(b"\x00", b"\x01\x01")


class _TextLoader(Loader):
    def load(self, data: Buffer) -> str:
        return _ESCAPE.sub(lambda escape: bytes([escape[1][0] - 1]), bytes(data)).decode()


def _monotonic_ms() -> int:
    return time.clock_gettime_ns(_MONOTONIC) // 1_000_000


def _parse(url: str) -> dict[str, Any]:
    """No error repeats what may be a piece of the password."""
    parameters = [option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()]
    # libpq ends the user at the first `@` before any `/`, even if that is in the query.
    url = re.sub(rf"^\w+://([^@/?]*@)?[^@/?]*(?=\?({'|'.join(parameters)})=)|^\w+://[^@/?:]*(?=\?\w+=)", r"\g<0>/", url)
    place, _, query = re.sub(r"^\w+://([^@/]*@)?", "", url).partition("?")
    message = (
        "The PostgreSQL URL is malformed. Write it as postgresql://user:password@host:5432/name, "
        "with signs such as @, / and % in the password as %40, %2F and %25."
    )
    # libpq takes what follows a password's own `@` or `/` for a host, a database or a query.
    if "@" not in place and ("@" not in query or _WHOLE_PLACE.fullmatch(place)):
        try:
            return _DEFAULTS | conninfo_to_dict(url) | {"client_encoding": "UTF8"}
        except psycopg.ProgrammingError as error:
            if stranger := re.search(r'invalid URI query parameter: "(.*)"', str(error)):
                message = unknown("parameter in the PostgreSQL URL", stranger[1], parameters)
    raise TurnlogError(Code.INVALID_REQUEST, message)


class PostgresDatabase(Database):
    shared = True

    def __init__(self, url: str, clock: Clock | None = None) -> None:
        super().__init__()
        self._settings = _parse(url)
        self.logs = ChunkLogs(self)
        self.engine = create_engine(
            "postgresql+psycopg://", creator=self._connect, poolclass=NullPool, use_native_hstore=False
        )
        self._clock = clock
        self._offset = self._synced_at = 0
        self._notifications = Notifications(self._connect, self.listeners)
        self._readers = Pool(self.engine, _READERS)
        self._writers = Pool(self.engine, _WRITERS)
        try:
            self._check_server()
        except BaseException:
            self.close()
            raise

    def _check_server(self) -> None:
        with self.reading() as tx:
            info = tx.driver.info
            if info.server_version < _OLDEST_SERVER * 10_000:
                message = f"{self._place} is older than PostgreSQL {_OLDEST_SERVER}. Upgrade it."
                raise unavailable(message, retryable=False)
            if (encoding := info.parameter_status("server_encoding")) != "UTF8":
                message = f"{self._place} has the encoding {encoding}. Create the database with ENCODING 'UTF8'."
                raise unavailable(message, retryable=False)

    @property
    def _place(self) -> str:
        host, port, name = (self._settings.get(each) for each in ("host", "port", "dbname"))
        return f"PostgreSQL at {host or 'the local socket'}{f':{port}' if port else ''}{f'/{name}' if name else ''}"

    def _connect(self) -> psycopg.Connection[Any]:
        driver = psycopg.connect(autocommit=True, **self._settings)
        try:
            driver.adapters.register_dumper(str, _TextDumper)
            driver.adapters.register_loader("text", _TextLoader)
            driver.execute(_SETTINGS.format(wait=int(database.WAIT_SECONDS * SECOND)))
            self._sync_clock(driver)
        except BaseException:
            driver.close()
            raise
        return driver

    def _sync_clock(self, driver: Any) -> None:
        asked = _monotonic_ms()
        [(answer,)] = driver.execute("SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint").fetchall()
        heard = _monotonic_ms()
        # The server read its clock between the two. An offset that agrees with that stays, so time does not jitter.
        if not self._synced_at:
            self._offset = answer - (asked + heard) // 2
        self._offset = min(max(self._offset, answer - heard - 1), answer - asked + 1)
        self._synced_at = heard

    def now(self) -> int:
        return self._clock() if self._clock else _monotonic_ms() + self._offset

    def array(self, values: list[Any]) -> list[Any]:
        return values

    def compact(self) -> None:
        """Dead rows' space can be used again. What stays in the server's own files is its administrator's."""
        with self.entered(), self._connect() as driver:
            driver.execute("SET lock_timeout = 0")
            driver.execute(f"VACUUM (ANALYZE) {', '.join([*all_tables().tables, *SEARCH_TABLES.values()])}".encode())

    def close(self) -> None:
        super().close()
        self._notifications.close()

    def _begin(self, pool: Pool, writes: bool) -> Transaction:
        begin = "BEGIN ISOLATION LEVEL " + ("READ COMMITTED" if writes else "REPEATABLE READ READ ONLY")
        stale = False
        while True:
            connection = pool.take()
            try:
                transaction = Transaction(self, connection, writes=writes)
                if _monotonic_ms() - self._synced_at > MINUTE:
                    self._sync_clock(transaction.driver)
                transaction.driver.execute(begin, prepare=False)
            except BaseException as error:
                pool.give(connection, usable=False)
                if stale or not self._is_fault(error):
                    raise
                # The server was restarted, or closed what was idle. Nothing has been done yet, so ask again.
                pool.empty()
                stale = True
            else:
                return transaction

    def _lock(self, transaction: Transaction, lock: str) -> None:
        if lock not in transaction.locks:
            digest = hashlib.blake2b(lock.encode(), digest_size=8, person=b"turnlog").digest()
            transaction.driver.execute("SELECT pg_advisory_xact_lock(%s)", (int.from_bytes(digest, signed=True),))
            transaction.locks.add(lock)

    def _commit(self, transaction: Transaction) -> None:
        if transaction.topics:
            self._notifications.send(transaction.driver, transaction.topics)
        transaction.driver.commit()

    def _listen(self) -> None:
        self._notifications.listen()

    def _is_fault(self, error: BaseException) -> bool:
        return isinstance(error, (*_FAULTS, psycopg.errors.InsufficientPrivilege, psycopg.errors.InvalidSchemaName))

    def _explain(self, fault: BaseException) -> TurnlogError:
        if isinstance(fault, psycopg.errors.LockNotAvailable | psycopg.errors.DeadlockDetected):
            return unavailable(f"{self._place} is locked by another transaction. Try again.")
        cause = (str(fault).splitlines() or [type(fault).__name__])[0].rpartition("failed: ")[2]
        message = f"{self._place} cannot be used: {' '.join(cause.split())}. "
        return unavailable(message + "Check that it runs, and the address, user, password and rights, then try again.")
