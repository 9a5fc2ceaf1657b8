"""Finding the files to import."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from turnlog.model.errors import Code, TurnlogError, quoted

from .formats import PARSERS
from .locations import File, LogLocation


def files_in(locations: Iterable[LogLocation], unreadable: list[OSError]) -> list[File]:
    found: list[File] = []
    for location in locations:
        root = os.path.realpath(location.folder)
        deep = any(name.startswith("*") for name in location.names)
        paths = _walk(root, unreadable, deep=deep)
        found += _files(path for path in paths if any(fnmatch(path[len(root) + 1 :], name) for name in location.names))
    return found


def files_at(paths: Iterable[Path], unreadable: list[OSError]) -> list[File]:
    """These files, and all files in these folders."""
    found: list[File] = []
    for path in paths:
        real = os.path.realpath(path)
        if os.path.isdir(real):  # noqa: PTH112 - it is False where the Path's method raises
            found += _files(_walk(real, unreadable, deep=True))
        elif named := list(_files([real])):
            found += named
        else:
            raise TurnlogError(
                Code.INVALID_REQUEST,
                f"There is no file or folder at {quoted(str(path), 500)}. Check the path, or leave it out to "
                "import from the CLIs' own stores.",
            )
    return found


def _walk(root: str, unreadable: list[OSError], *, deep: bool) -> Iterator[str]:
    def report(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            unreadable.append(error)

    seen: set[str] = set()
    layouts = [parser.store_folders for parser in PARSERS.values() if parser.store_folders]
    for folder, folders, names in os.walk(root, onerror=report, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
            continue
        seen.add(real)
        if not deep:
            folders.clear()
        for layout in layouts:
            if set(layout) <= set(folders):
                folders[:] = layout[:1]
        yield from (f"{folder}{os.sep}{name}" for name in names if not name.endswith(("-wal", "-shm")))


def _files(paths: Iterable[str]) -> Iterator[File]:
    for path in paths:
        with suppress(OSError):  # it has just been removed, or is a link to nothing
            status = os.stat(path)  # noqa: PTH116 - a Path for each file would double the cost of a repeat
            if stat.S_ISREG(status.st_mode):
                yield File(path, status.st_size, max(status.st_mtime_ns, _journal_time(path)))


def _journal_time(path: str) -> int:
    """A database in use changes in its write-ahead log alone."""
    with suppress(OSError):
        return Path(f"{path}-wal").stat().st_mtime_ns if path.endswith(".db") else 0
    return 0
