"""The operation journal, and the dispatch records and attachments that its turns bring."""

import hashlib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace

from sqlalchemy import exists, select

from turnlog.model.rewriting import Redact, rewritten_turn
from turnlog.model.turns import Admission, JournalEntry, Submit, Turn
from turnlog.storage.logs import BLOBS, DISPATCH, DamagedLogError, FileLogs, new_name

from ..engines.database import Transaction, unavailable
from ..payloads import create_log, drop_log
from ..records.decoding import readable
from ..rows import DIGESTED, as_json, digested, label
from ..statements import among, insert_row, literal, matching, update_row
from ..tables.history import runs
from ..tables.turns import attachments, blobs, operations

_op = operations.c
_ROW = select(_op.record, _op.follows_leaf, _op.dispatch, _op.dispatch_size, _op.turn)
_BY_RUN = _ROW.where(matching(operations, "owner", "run_id"))
_BY_KEY = select(_op.record, _op.run_id).where(matching(operations, "owner"), among(_op.key, "keys"))
_BY_CONTENT = (
    select(_op.record)
    .where(matching(operations, "owner", "content"))
    .order_by(_op.created_at.desc(), _op.run_id.desc())
    .limit(literal("1"))
)
_INSERT = insert_row(operations)
_SET_RECORD = update_row(operations, ["owner", "run_id"], ["record"])
_SET_DISPATCH = update_row(operations, ["owner", "run_id"], ["dispatch"])
_NOT_LIVE = select(_op.run_id, _op.key, _op.record, _op.turn).where(
    matching(operations, "owner"),
    ~exists().where(runs.c.owner == _op.owner, runs.c.id == _op.run_id, runs.c.finished_at.is_(None)),
)
_REWRITE = update_row(operations, ["owner", "run_id"], ["key", "record", "turn"])
_DISPATCHES = select(_op.dispatch).where(_op.dispatch.is_not(None))
_DELETE_KEYLESS = operations.delete().where(matching(operations, "owner"), among(_op.run_id, "ids"), _op.key.is_(None))
_ERASE_TURNS = update_row(operations, ["owner"], ["turn"]).where(among(_op.run_id, "ids"))

_BLOB = select(blobs.c.log, blobs.c.size).where(matching(blobs, "owner", "digest"))
_DELETE_BLOB = blobs.delete().where(matching(blobs, "owner", "digest"))
_DETACH = (
    attachments.delete()
    .where(matching(attachments, "owner"), among(attachments.c.run_id, "ids"))
    .returning(attachments.c.digest)
)
_DELETE_UNUSED = (
    blobs.delete()
    .where(matching(blobs, "owner"), among(blobs.c.digest, "digests"))
    .where(~exists().where(attachments.c.owner == blobs.c.owner, attachments.c.digest == blobs.c.digest))
    .returning(blobs.c.log)
)


@dataclass(frozen=True, slots=True)
class JournalRow:
    run_id: str
    operation: JournalEntry | None
    follows_leaf: bool
    dispatch: str | None
    dispatch_size: int
    turn: Turn | None
    """This and `operation` are `None` where they are damaged."""


def _content(submit: Submit) -> str:
    return label(f"\n{len(submit.client_id)}:{submit.client_id}{submit.fingerprint}")


def of_run(tx: Transaction, owner: str, run_id: str) -> JournalRow | None:
    row = tx.first(_BY_RUN, owner=owner, run_id=label(run_id))
    if row is None:
        return None
    operation = readable(JournalEntry, row[0])
    return JournalRow(run_id, operation, bool(row[1]), row[2], row[3], readable(Turn, row[4]))


def find(tx: Transaction, owner: str, submit: Submit) -> JournalEntry | None:
    """The operation with the submit's key or, if it has none, the newest with the same content."""
    if submit.key is None:
        return readable(JournalEntry, tx.scalar(_BY_CONTENT, owner=owner, content=_content(submit)))
    if (row := tx.first(_BY_KEY, owner=owner, keys=tx.array([label(submit.key), digested(submit.key)]))) is None:
        return None
    if known := readable(JournalEntry, row[0]):
        return known
    message = f"This request may be the one that became {row[1]}, whose record is damaged. Look at that run."
    raise unavailable(message, retryable=False)


def add(tx: Transaction, owner: str, operation: JournalEntry, admission: Admission) -> None:
    submit, run = admission.submit, admission.run
    _sweep_dispatches(tx)
    dispatch, dispatch_size = _dispatch_of(tx, owner, admission)
    tx.run(
        _INSERT,
        owner=owner,
        run_id=label(run.id),
        key=None if submit.key is None else label(submit.key),
        content=_content(submit),
        created_at=run.created_at,
        follows_leaf=int(admission.branch_from is None),
        dispatch=dispatch,
        dispatch_size=dispatch_size,
        turn=as_json(admission.turn),
        record=as_json(operation),
    )
    for digest, data in admission.blobs.items():
        if read_blob(tx, owner, digest) is None:
            _put_blob(tx, owner, digest, data)
    digests = {label(attachment.digest) for attachment in admission.turn.attachments}
    tx.insert(attachments, [{"owner": owner, "run_id": label(run.id), "digest": digest} for digest in digests])


def _dispatch_of(tx: Transaction, owner: str, admission: Admission) -> tuple[str, int]:
    """The log and its size. A continuation takes its predecessor's, so that a prompt is never in two places."""
    earlier = admission.run.continues_run_id
    if earlier and (row := of_run(tx, owner, earlier)) and row.dispatch:
        tx.run(_SET_DISPATCH, at_owner=owner, at_run_id=label(earlier), dispatch=None)
        return row.dispatch, row.dispatch_size
    return create_log(tx, new_name(DISPATCH), admission.dispatch), len(admission.dispatch)


def _sweep_dispatches(tx: Transaction) -> None:
    """A kill can leave a prompt's file without its row. It is not redacted, so it does not wait for `compact`."""
    if isinstance(logs := tx.db.logs, FileLogs) and (found := set(logs.names(DISPATCH))):
        for name in found - {name for (name,) in tx.all(_DISPATCHES)}:
            drop_log(tx, name)


def update(tx: Transaction, owner: str, operation: JournalEntry) -> None:
    tx.run(_SET_RECORD, at_owner=owner, at_run_id=label(operation.run_id), record=as_json(operation))


def rewrite(tx: Transaction, owner: str, redact: Redact) -> int:
    """A key that has to go is kept as its digest, by which `find` knows it too."""
    changed = []
    for run_id, key, record, settings in tx.all(_NOT_LIVE, owner=owner):
        row = old = {"key": key, "record": record, "turn": settings}
        entry, turn = readable(JournalEntry, record), readable(Turn, settings)
        if entry and (given := entry.submit.key) and (clean := redact(given)) != given:
            entry = replace(entry, submit=replace(entry.submit, key=clean))
            row = row | {"key": key if key.startswith(DIGESTED) else digested(given), "record": as_json(entry)}
        if turn and (after := rewritten_turn(turn, redact)) != turn:
            row = row | {"turn": as_json(after)}
        if row != old:
            changed.append(row | {"at_owner": owner, "at_run_id": run_id})
    tx.many(_REWRITE, changed)
    return len(changed)


def erase_dispatch(tx: Transaction, owner: str, row: JournalRow) -> JournalRow:
    if row.dispatch:
        tx.run(_SET_DISPATCH, at_owner=owner, at_run_id=label(row.run_id), dispatch=None)
        drop_log(tx, row.dispatch)
    return replace(row, dispatch=None)


def forget(tx: Transaction, owner: str, run_ids: Collection[str]) -> None:
    """Remove what deleted runs brought. An operation that has a key stays, so that it never runs again."""
    ids = tx.array(map(label, run_ids))
    tx.run(_DELETE_KEYLESS, owner=owner, ids=ids)
    tx.run(_ERASE_TURNS, at_owner=owner, ids=ids, turn=None)
    if digests := {digest for (digest,) in tx.all(_DETACH, owner=owner, ids=ids)}:
        for (log,) in tx.all(_DELETE_UNUSED, owner=owner, digests=tx.array(digests)):
            drop_log(tx, log)


def read_blob(tx: Transaction, owner: str, digest: str) -> bytes | None:
    """`None` if it is missing, or is not what its digest says."""
    if row := tx.first(_BLOB, owner=owner, digest=label(digest)):
        with suppress(DamagedLogError):
            data = tx.db.logs.read(row[0], 0, row[1])
            if hashlib.sha256(data).hexdigest() == digest:
                return data
    return None


def _put_blob(tx: Transaction, owner: str, digest: str, data: bytes) -> None:
    if damaged := tx.first(_BLOB, owner=owner, digest=label(digest)):
        drop_log(tx, damaged[0])
        tx.run(_DELETE_BLOB, owner=owner, digest=label(digest))
    log = create_log(tx, new_name(BLOBS, hashlib.sha256(data).hexdigest()), data)
    tx.insert(blobs, [{"owner": owner, "digest": label(digest), "size": len(data), "log": log}])
