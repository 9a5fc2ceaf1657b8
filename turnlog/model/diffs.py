"""A session's diff: as its machine found it, and as it is stored."""

import hashlib
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

from .limits import KIB

KEPT_DIFFS = 20
"""How many of a session's latest diffs are kept, so that whoever is paging through one can finish it."""

_LEAST_BYTES = 2 * KIB
_USUAL_BYTES = 8 * KIB
_MOST_BYTES = 32 * KIB


@dataclass(frozen=True, slots=True, kw_only=True)
class SessionDiff:
    session_id: str
    id: str
    """It stands for the files' true contents, so it also covers what `text` redacts, cuts or calls binary."""
    text: str
    after_apply: bool = False
    """Whether it leaves out changes that have been applied."""
    contents: str | None = None
    """Stands for the session's files. Unlike `id`, it stays the same when they are applied or merged."""
    branch: str | None = None
    """What its worktree has checked out."""


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredDiff:
    id: str
    number: int
    """Its place in the order in which its session's diffs were stored, whatever the clock did."""
    at: int
    after_apply: bool = False
    pieces: tuple[tuple[str, int], ...] = ()
    """The digest and the size of each piece of its text. A session's diffs share their equal pieces."""

    @property
    def size(self) -> int:
        return sum(size for _, size in self.pieces)


def split(text: str) -> Iterator[tuple[str, bytes]]:
    """The pieces of a text, each with its digest.

    A line's own bytes decide whether a piece ends after it, so an edit changes only the pieces around it.
    """
    data, start = text.encode(), 0
    while start < len(data):
        end = data.rfind(b"\n", start, start + _LEAST_BYTES) + 1 or start
        while end < len(data) and end - start < _MOST_BYTES:
            line = data[end : data.find(b"\n", end) + 1 or len(data)]
            end += len(line)
            if zlib.crc32(line) % _USUAL_BYTES < len(line):
                break
        piece, start = data[start:end], end
        yield hashlib.sha256(piece).hexdigest()[:32], piece
