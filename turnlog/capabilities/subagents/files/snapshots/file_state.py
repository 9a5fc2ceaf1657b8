"""What a snapshot knows of one file, and how paths are shown."""

import os
import stat
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from turnlog.model.errors import quoted
from turnlog.model.text import first_few

_NAMED = 10


class FileState(NamedTuple):
    """A regular file or a symlink."""

    mode: int
    oid: str | None
    """The git id of its bytes. Absent when they were not saved: then size and time stand for them."""
    size: int = -1
    mtime: int = 0
    """Zero for a file known only from git's index, which has no permissions but the executable bit."""
    ctime: int = 0

    @staticmethod
    def of(found: os.stat_result) -> "FileState":
        return FileState(found.st_mode, None, found.st_size, found.st_mtime_ns, found.st_ctime_ns)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)

    @property
    def git_mode(self) -> int:
        return 0o120000 if self.is_link else 0o100755 if self.mode & stat.S_IXUSR else 0o100644


class Edit(NamedTuple):
    """One path before and after. `None` means that no file was there."""

    before: FileState | None
    after: FileState | None

    @property
    def saved(self) -> bool:
        return all(state is None or state.oid for state in self)


Edits = dict[str, Edit]


def same(one: FileState | None, other: FileState | None) -> bool:
    if one is None or other is None:
        return one is other
    if one.git_mode != other.git_mode:
        return False
    if one.oid and other.oid:
        return one.oid == other.oid
    return (one.size, one.mtime) == (other.size, other.mtime)


def effective(edits: Mapping[str, Edit]) -> Edits:
    """The edits that change something, sorted by path."""
    return {path: edits[path] for path in sorted(edits) if not same(*edits[path])}


def parents(path: str) -> Iterator[str]:
    """The folders above a relative path, innermost first."""
    while path := path.rpartition("/")[0]:
        yield path


def readable(path: str) -> str:
    """A name as text: bytes that are no UTF-8 become escapes such as `\\xff`."""
    return os.fsencode(path).decode(errors="backslashreplace")


def named(paths: Collection[str]) -> str:
    """The first few paths, quoted for a message."""
    return first_few([quoted(readable(path), 200) for path in sorted(paths)], _NAMED)
