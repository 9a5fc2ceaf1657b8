"""The one place that chooses a backend. It imports only the one that it opens, and never falls back to another."""

import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

from turnlog.model.clock import Clock, wall_clock
from turnlog.model.errors import Code, TurnlogError

from .contract import Store
from .folders import expanded

MEMORY = "memory://"
_SQLITE = "sqlite:///"
_POSTGRES = ("postgresql://", "postgres://", "postgresql+psycopg://")


def sqlite_path(url: str) -> Path | None:
    """The file that a SQLite URL names. Three slashes begin a relative path, and four an absolute one."""
    name = url.removeprefix(_SQLITE)
    if name in (url, "", ":memory:"):
        return None
    return Path(expanded(name)).resolve()


def url_of(database: str) -> str:
    """Where a command takes a database, a SQLite file's path stands for its URL."""
    return database if "://" in database else f"sqlite:///{Path(expanded(database)).absolute()}"


def is_postgres(url: str) -> bool:
    return url.startswith(_POSTGRES)


def _installing(package: str) -> str:
    """The command that adds it to turnlog's own environment. One that uv made has no pip."""
    if find_spec("pip"):
        return shlex.join([sys.executable, "-m", "pip", "install", package])
    return shlex.join(["uv", "pip", "install", "--python", sys.executable, package])


def check_url(url: str) -> None:
    """Refuse what can never be opened. It reaches for no database."""
    if is_postgres(url):
        if not find_spec("psycopg"):
            message = f"PostgreSQL needs a driver that is not installed. Add it with: {_installing('psycopg[binary]')}"
            raise TurnlogError(Code.STORAGE_UNAVAILABLE, message, retryable=False)
    elif url != MEMORY and not sqlite_path(url):
        # The URL itself is left out: it may hold a password.
        raise TurnlogError(
            Code.INVALID_REQUEST,
            "The database URL is not one that turnlog knows. Use sqlite:///history.db, "
            "sqlite:////an/absolute/path.db, postgresql://user@host/name or memory://.",
        )


def open_store(url: str, *, clock: Clock | None = None) -> Store:
    """Open it, making or migrating its schema where needed. `clock` replaces the store's own, for tests."""
    check_url(url)
    if url == MEMORY:
        from .memory import MemoryStore

        return MemoryStore(clock or wall_clock)
    if path := sqlite_path(url):
        from .sql.engines.sqlite import SqliteDatabase
        from .sql.store import SqlStore

        return SqlStore(SqliteDatabase(path, clock or wall_clock))
    from .sql.engines.postgres import PostgresDatabase
    from .sql.store import SqlStore

    return SqlStore(PostgresDatabase("postgresql://" + url.partition("://")[2], clock))
