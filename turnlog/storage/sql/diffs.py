"""A session's diffs in SQL."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from sqlalchemy import select

from turnlog.model.diffs import StoredDiff

from .engines.database import Transaction, unavailable
from .records.decoding import readable
from .rows import as_json, label
from .statements import among, matching
from .tables.history import diff_pieces, diffs

_own_diffs = matching(diffs, "owner", "session_id")
_named_pieces = matching(diff_pieces, "owner", "session_id") & among(diff_pieces.c.digest, "names")
_DIFFS = select(diffs.c.id, diffs.c.record).where(_own_diffs)
_PIECES = select(diff_pieces.c.digest, diff_pieces.c.data).where(_named_pieces)
_REMOVE_DIFFS = diffs.delete().where(_own_diffs, among(diffs.c.id, "names"))
_REMOVE_PIECES = diff_pieces.delete().where(_named_pieces)
_KEEP_PIECES = diff_pieces.delete().where(
    matching(diff_pieces, "owner", "session_id"), ~among(diff_pieces.c.digest, "names")
)
_REMOVE_ALL = [
    table.delete().where(matching(table, "owner"), among(table.c.session_id, "ids")) for table in (diffs, diff_pieces)
]


class SqlDiffRows:
    def __init__(self, tx: Transaction, owner: str, session_id: str) -> None:
        self._tx = tx
        self._key = {"owner": owner, "session_id": label(session_id)}

    def diffs(self) -> list[StoredDiff]:
        """One that is damaged is left out. A write removes it, so that it can be put again."""
        found = {name: readable(StoredDiff, record) for name, record in self._tx.all(_DIFFS, **self._key)}
        whole = {name: diff for name, diff in found.items() if diff and label(diff.id) == name}
        if self._tx.writes and len(whole) < len(found):
            self._tx.run(_REMOVE_DIFFS, **self._key, names=self._tx.array(found.keys() - whole.keys()))
            needed = (digest for diff in whole.values() for digest, _ in diff.pieces)
            self._tx.run(_KEEP_PIECES, **self._key, names=self._tx.array(needed))
        return list(whole.values())

    def pieces(self, digests: Collection[str]) -> Mapping[str, bytes]:
        found = dict(self._tx.all(_PIECES, **self._key, names=self._tx.array(digests)))
        if len(found) < len(digests):
            raise unavailable(f"The stored diff of {self._key['session_id']} is damaged.", retryable=False)
        return found

    def remove(self, diff_ids: Collection[str], digests: Collection[str]) -> None:
        for statement, names in ((_REMOVE_DIFFS, diff_ids), (_REMOVE_PIECES, digests)):
            if names:
                self._tx.run(statement, **self._key, names=self._tx.array(map(label, names)))

    def add(self, added: Sequence[StoredDiff], pieces: Mapping[str, bytes]) -> None:
        self._tx.insert(diffs, [self._key | {"id": label(diff.id), "record": as_json(diff)} for diff in added])
        self._tx.insert(diff_pieces, [{**self._key, "digest": digest, "data": pieces[digest]} for digest in pieces])


def remove_diffs(tx: Transaction, owner: str, session_ids: Iterable[str]) -> None:
    if ids := [label(session_id) for session_id in session_ids]:
        for statement in _REMOVE_ALL:
            tx.run(statement, owner=owner, ids=tx.array(ids))
