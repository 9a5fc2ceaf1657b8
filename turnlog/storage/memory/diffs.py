"""A session's diffs in memory."""

from collections.abc import Collection, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field

from turnlog.model.diffs import StoredDiff


@dataclass(frozen=True, slots=True)
class SessionDiffRows:
    """It is replaced and never changed, so that a transaction can be undone."""

    diffs: tuple[StoredDiff, ...] = ()
    pieces: Mapping[str, bytes] = field(default_factory=dict)


class MemoryDiffRows:
    def __init__(self, table: MutableMapping[str, SessionDiffRows], session_id: str) -> None:
        self._table = table
        self._session_id = session_id

    @property
    def _rows(self) -> SessionDiffRows:
        return self._table.get(self._session_id, SessionDiffRows())

    @property
    def size(self) -> int:
        return sum(map(len, self._rows.pieces.values()))

    def diffs(self) -> list[StoredDiff]:
        return list(self._rows.diffs)

    def pieces(self, digests: Collection[str]) -> Mapping[str, bytes]:
        return self._rows.pieces

    def remove(self, diff_ids: Collection[str], digests: Collection[str]) -> None:
        kept = tuple(diff for diff in self._rows.diffs if diff.id not in diff_ids)
        pieces = {digest: piece for digest, piece in self._rows.pieces.items() if digest not in digests}
        self._table[self._session_id] = SessionDiffRows(kept, pieces)

    def add(self, added: Sequence[StoredDiff], pieces: Mapping[str, bytes]) -> None:
        self._table[self._session_id] = SessionDiffRows((*self._rows.diffs, *added), {**self._rows.pieces, **pieces})
