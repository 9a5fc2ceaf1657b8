"""Disk space that is set aside, since deleting from a database takes space before it gives any back."""

import fcntl
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from turnlog.model.limits import KIB, MIB
from turnlog.storage.folders import private_folder

_LEAST = 512 * KIB
_MOST = 64 * MIB
_SHARE = 2 / 3
"""Deleting rows writes up to 0.6 times their size to the write-ahead log. Many short tool calls are the worst case."""


class Reserve:
    """A file that only takes up space. Whoever is using that space holds a shared lock on it.

    It never raises: without a reserve, all works as before but on a full disk.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._size = _LEAST

    def fit(self, database_bytes: int, file_bytes: int) -> None:
        """Size the reserve for this database. Pages that are only in the write-ahead log need room in the file too."""
        self._size = min(_LEAST + int(database_bytes * _SHARE) + max(0, database_bytes - file_bytes), _MOST)

    def free_bytes(self) -> int:
        with suppress(OSError):
            return shutil.disk_usage(self._path.parent.parent).free
        return _MOST

    def is_needed(self) -> bool:
        return self.free_bytes() < _MOST

    def fill(self, *, whatever_is_left: bool = False) -> None:
        """Grow or shrink it to its size. On a disk that is nearly full it grows only with `whatever_is_left`."""
        with suppress(OSError), self._locked(fcntl.LOCK_EX | fcntl.LOCK_NB) as descriptor:
            held = os.lseek(descriptor, 0, os.SEEK_END)
            if held > self._size:
                os.ftruncate(descriptor, self._size)
            elif held < self._size and (whatever_is_left or self.free_bytes() > 2 * (self._size - held)):
                noise = os.urandom(min(self._size - held, 128 * KIB))  # a file system may compress anything else
                while held < self._size:
                    held += os.write(descriptor, noise[: self._size - held])

    def give_up(self, size: int) -> None:
        with suppress(OSError):
            os.truncate(self._path, max(0, self._path.stat().st_size - size))

    @contextmanager
    def spent(self, size: int | None) -> Iterator[None]:
        """That much of its space, or all, is free within the block, and no process fills it."""
        with ExitStack() as held:
            with suppress(OSError):
                held.enter_context(self._locked(fcntl.LOCK_SH))
                self.give_up(size or sys.maxsize)
            yield

    @contextmanager
    def _locked(self, how: int) -> Iterator[int]:
        descriptor = os.open(private_folder(self._path.parent) / self._path.name, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, how)
            yield descriptor
        finally:
            os.close(descriptor)
