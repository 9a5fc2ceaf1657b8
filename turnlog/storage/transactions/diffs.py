"""Keeping a session's latest diffs in little more room than one of them takes."""

import hashlib
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from turnlog.model.diffs import KEPT_DIFFS, SessionDiff, StoredDiff
from turnlog.model.limits import KIB
from turnlog.model.queries import Chunk
from turnlog.model.rewriting import Redact

_LEAST_BYTES = 2 * KIB
_USUAL_BYTES = 8 * KIB
_MOST_BYTES = 32 * KIB


class DiffRows(Protocol):
    """One session's diffs and their pieces, inside one transaction."""

    def diffs(self) -> list[StoredDiff]:
        """In any order."""

    def pieces(self, digests: Collection[str]) -> Mapping[str, bytes]: ...

    def remove(self, diff_ids: Collection[str], digests: Collection[str]) -> None: ...

    def add(self, added: Sequence[StoredDiff], pieces: Mapping[str, bytes]) -> None: ...


def newest_first(rows: DiffRows) -> list[StoredDiff]:
    return sorted(rows.diffs(), key=lambda diff: (diff.number, diff.id), reverse=True)


def put(rows: DiffRows, diff: SessionDiff, at: int) -> None:
    known = newest_first(rows)
    if known and (known[0].id, known[0].after_apply) == (diff.id, diff.after_apply):
        return
    pieces: dict[str, bytes] = {}
    same = next((each for each in known if each.id == diff.id), None)
    newest = StoredDiff(
        id=diff.id,
        number=known[0].number + 1 if known else 0,
        at=at,
        after_apply=diff.after_apply,
        pieces=same.pieces if same else _split_into(pieces, diff.text),
    )
    _exchange(rows, known, [newest, *(each for each in known if each is not same)][:KEPT_DIFFS], pieces)


def read(rows: DiffRows, diff_id: str, offset: int, size: int) -> Chunk | None:
    diff = next((each for each in rows.diffs() if each.id == diff_id), None)
    return Chunk(_bytes(rows, diff, offset, size), diff.size) if diff else None


def rewrite(rows: DiffRows, redact: Redact) -> bool:
    """Each is redacted whole, since a secret may span two pieces."""
    known, pieces = rows.diffs(), dict[str, bytes]()
    texts = ((diff, _bytes(rows, diff, 0, diff.size).decode(errors="replace")) for diff in known)
    rewritten = [replace(diff, pieces=_split_into(pieces, redact(text))) for diff, text in texts]
    _exchange(rows, known, rewritten, pieces)
    return rewritten != known


def _bytes(rows: DiffRows, diff: StoredDiff, offset: int, size: int) -> bytes:
    wanted, start = [], 0
    for digest, length in diff.pieces:
        if offset < start + length and start < offset + size:
            wanted.append((digest, slice(max(0, offset - start), offset + size - start)))
        start += length
    pieces = rows.pieces({digest for digest, _ in wanted})
    return b"".join(pieces[digest][part] for digest, part in wanted)


def _split_into(pieces: dict[str, bytes], text: str) -> tuple[tuple[str, int], ...]:
    return tuple((digest, len(pieces.setdefault(digest, piece))) for digest, piece in split(text))


def _exchange(rows: DiffRows, old: list[StoredDiff], new: list[StoredDiff], pieces: Mapping[str, bytes]) -> None:
    """Write only what differs between the two lists."""
    had, needed = ({digest for diff in diffs for digest, _ in diff.pieces} for diffs in (old, new))
    rows.remove([diff.id for diff in old if diff not in new], had - needed)
    rows.add([diff for diff in new if diff not in old], {digest: pieces[digest] for digest in needed - had})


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
