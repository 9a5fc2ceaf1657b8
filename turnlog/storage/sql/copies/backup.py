"""A consistent copy of a SQLite history, taken while it is in use."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select

from turnlog.model.clock import wall_clock
from turnlog.model.errors import Code, TurnlogError
from turnlog.storage.contract import Store
from turnlog.storage.folders import private_folder
from turnlog.storage.logs import DISPATCH

from ..engines.database import unavailable
from ..engines.sqlite import SqliteDatabase, files_beside
from ..store import SqlStore
from ..tables.turns import blobs
from ..upkeep import named_logs

_ATTEMPTS = 5
_EMPTY_BLOBS = select(blobs.c.log).where(blobs.c.size == 0)


@dataclass(frozen=True, slots=True)
class Backup:
    database: Path
    size: int
    missing: tuple[str, ...]
    """Logs that the history itself has lost."""


def back_up(store: Store, folder: Path, *, beside: Sequence[Path] = ()) -> Backup:
    """Make `folder`, whole or not at all, with the database, its logs, and copies of the files `beside`.

    Prompts that wait to be sent are left out: they are not redacted, and a restore must not send one again.
    """
    db = store.db if isinstance(store, SqlStore) else None
    if not isinstance(db, SqliteDatabase):
        how = "Use `pg_dump --format=custom`: all of it is in the database" if db else "It lives in one process alone"
        raise TurnlogError(Code.UNSUPPORTED, f"Only a SQLite history is backed up here. {how}.")
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise TurnlogError(Code.CONFLICT, f"{folder} exists. Name a new or empty folder for the backup.")
        for _ in range(_ATTEMPTS):
            with tempfile.TemporaryDirectory(dir=private_folder(folder.parent), prefix=f".{folder.name}.") as scratch:
                draft = private_folder(Path(scratch) / "backup")
                missing = _copy(db, draft / db.path.name)
                with db.reading() as tx:
                    if missing and missing - named_logs(tx):
                        continue  # They were deleted or rewritten after the database was copied.
                for path in beside:
                    shutil.copy(path, draft)
                size = sum(_synced(path) for path in draft.rglob("*") if path.is_file())
                draft.rename(folder)
                return Backup(folder / db.path.name, size, tuple(sorted(missing)))
    except OSError as error:
        raise unavailable(f"The backup cannot be written to {folder}: {error.strerror or error}.") from None
    raise TurnlogError(Code.BUSY, "History kept being deleted or rewritten during the backup. Try again after that.")


def _copy(db: SqliteDatabase, path: Path) -> set[str]:
    """Returns the logs that are missing. Logs only grow, so copying them second gets all that the rows promise."""
    path.touch(mode=0o600)
    db.copy_into(path)
    with closing(SqliteDatabase(path, wall_clock)) as copy, copy.reading() as tx:
        names = {name for name in named_logs(tx) if not name.startswith(DISPATCH)}
        names -= {name for (name,) in tx.all(_EMPTY_BLOBS)}  # they have no segment to copy, or to miss
    missing = set()
    for name in names:
        try:
            segments = list((db.logs.root / name).iterdir())
            for segment in segments:
                shutil.copy(segment, private_folder(files_beside(path) / name))
        except FileNotFoundError:
            segments = []
        if not segments or not (db.logs.root / name).exists():
            missing.add(name)
    return missing


def _synced(path: Path) -> int:
    with path.open("rb") as file:
        os.fsync(file.fileno())
    return path.stat().st_size
