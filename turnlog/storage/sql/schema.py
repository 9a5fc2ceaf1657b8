"""Bringing a database to this version's schema."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, inspect, text

from turnlog.model.errors import TurnlogError

from .engines.database import Database, unavailable

MIGRATIONS = Path(__file__).with_name("migrations")
VERSION_TABLE = "turnlog_version"

_WAITS = 12
"""How many times the usual wait another process may take to migrate."""
_ALEMBIC = threading.Lock()  # it keeps the migration in progress in a global


def known_revisions() -> list[str]:
    """Oldest first. They are read from the files' names, since importing Alembic would slow every start."""
    return sorted(path.name[:4] for path in (MIGRATIONS / "versions").glob("[0-9][0-9][0-9][0-9]_*.py"))


def migrate(db: Database) -> None:
    with db.read() as connection:
        if _is_current(connection):
            return
        if not inspect(connection).has_table(VERSION_TABLE):
            db.check_new()
    with _ALEMBIC, _alembic_quiet():
        _upgrade(db)


@contextmanager
def _alembic_quiet() -> Iterator[None]:
    """It logs each of its steps, even on import, and an MCP server prints `INFO` by default."""
    logger = logging.getLogger("alembic")
    level = logger.level
    logger.setLevel(max(logging.WARNING, logger.getEffectiveLevel()))
    try:
        yield
    finally:
        logger.setLevel(level)


def _upgrade(db: Database) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    for waits_left in reversed(range(_WAITS)):
        locked = False
        try:
            with db.write("schema") as connection:
                locked = True
                if not _is_current(connection):
                    config.attributes["connection"] = connection
                    command.upgrade(config, "head")
        except TurnlogError:
            if locked or not waits_left:
                raise
        else:
            return


def _is_current(connection: Connection) -> bool:
    if not inspect(connection).has_table(VERSION_TABLE):
        return False
    revision = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
    known = known_revisions()
    if revision is not None and revision < known[0]:
        raise unavailable(
            f"The database was written by a build from before turnlog 0.1.0 (its schema is {revision}), and cannot be "
            "upgraded. That build can still read and export it. Move it away, or name another database.",
            retryable=False,
        )
    if revision is not None and revision not in known:
        raise unavailable(
            f"The database was written by a newer turnlog (its schema is {revision}, and this one knows up to "
            f"{known[-1]}). Upgrade turnlog on this machine.",
            retryable=False,
        )
    return bool(revision == known[-1])
