"""What importers keep, in SQL."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from turnlog.model.records import Run, Session, Trigger

from ..imports import (
    Arrival,
    Entry,
    ImportStore,
    Mark,
    Trace,
    corrected,
    joined,
    remains,
    sessions_to_correct,
    trace_of,
)
from ..transactions.runs import add_finished
from .base import SqlBase
from .records.decoding import read_all, readable, select_records
from .rows import as_json, label
from .statements import among, matching
from .tables import imports as tables
from .tables.history import runs
from .write.unit_of_work import SqlUnitOfWork

_OWNER, _AT = sa.bindparam("owner", type_=sa.Text), sa.bindparam("at", type_=sa.BigInteger)
_entries, _remains = tables.entries.c, tables.remains.c

_MARKS = sa.select(*tables.marks.c["source", "stamp", "progress"]).where(
    tables.marks.c.owner == _OWNER, tables.marks.c.machine_id == sa.bindparam("machine_id")
)
_ENTRIES = (
    sa.select(*_entries["record", "key", "conversation", "at", "run_id"], runs.c.session_id, runs.c.id)
    .outerjoin(runs, (runs.c.owner == _entries.owner) & (runs.c.id == _entries.run_id))
    .where(_entries.owner == _OWNER)
)
_BY_KEY = _ENTRIES.where(among(_entries["key"], "keys"))
_IN_CONVERSATION = _ENTRIES.where(_entries.conversation == sa.bindparam("conversation")).limit(1)
_LAST_BEFORE = _IN_CONVERSATION.where(_entries.at <= _AT).order_by(_entries.at.desc())
_FIRST = _IN_CONVERSATION.order_by(_entries.at)
_SPAN = sa.bindparam("since", type_=sa.BigInteger), sa.bindparam("until", type_=sa.BigInteger)
# The provider is tested afterwards, so that the trigger's index is the one that gets used.
_DELEGATED = select_records(Run).where(
    runs.c.owner == _OWNER, runs.c.trigger == Trigger.SUBAGENT.value, runs.c.created_at.between(*_SPAN)
)
_GONE = sa.select(_remains.record).where(_remains.owner == _OWNER, _remains.began.between(*_SPAN))
_GONE_FROM = sa.select(*_remains["conversation", "began", "record"]).where(
    _remains.owner == _OWNER, among(_remains.conversation, "keys")
)
_IN_SESSION = select_records(Run).where(matching(runs, "owner", "session_id"))
_FORGET = tables.entries.delete().where(matching(tables.entries, "owner", "conversation", "run_id"))


class SqlImportStore(ImportStore):
    def __init__(self, store: SqlBase) -> None:
        self._store = store
        self._db = store.db

    def marks(self, owner: str, machine_id: str) -> dict[str, Mark]:
        with self._db.read() as conn:
            return {row[0]: Mark(*row) for row in conn.execute(_MARKS, {"owner": owner, "machine_id": machine_id})}

    def entries(self, owner: str, keys: Collection[str]) -> dict[str, Entry]:
        with self._db.reading() as tx:
            return {entry.key: entry for entry in map(_entry, tx.all(_BY_KEY, owner=owner, keys=tx.array(keys)))}

    def entry_near(self, owner: str, conversation: str, at: int) -> Entry | None:
        values = {"owner": owner, "conversation": conversation}
        with self._db.read() as conn:
            row = conn.execute(_LAST_BEFORE, {**values, "at": at}).first() or conn.execute(_FIRST, values).first()
        return None if row is None else _entry(row)

    def traces(self, owner: str, provider: str, since: int, until: int) -> list[Trace]:
        values = {"owner": owner, "since": since, "until": until}
        with self._db.reading() as tx:
            present = [trace_of(run) for run in read_all(tx, Run, _DELEGATED, **values)]
            gone = [readable(Trace, record) for (record,) in tx.all(_GONE, **values)]
        return [trace for trace in (*present, *gone) if trace and trace.delegated and trace.provider == provider]

    def deleted_until(self, owner: str, conversations: Collection[str]) -> dict[str, int]:
        with self._db.reading() as tx:
            rows = tx.all(_GONE_FROM, owner=owner, keys=tx.array(conversations))
        ends = ((name, trace.until if (trace := readable(Trace, record)) else began) for name, began, record in rows)
        return dict(sorted(ends))

    def commit(
        self,
        owner: str,
        machine_id: str,
        arrivals: Sequence[Arrival],
        entries: Sequence[Entry],
        marks: Sequence[Mark],
        written: Callable[[], None] = lambda: None,
        withdrawals: Sequence[Entry] = (),
    ) -> None:
        entry_rows = [
            {"key": e.key, "conversation": e.conversation, "at": e.at, "run_id": e.run_id, "record": as_json(e)}
            for e in entries
        ]
        mark_rows = [
            {"machine_id": machine_id, "source": mark.source, "stamp": mark.stamp, "progress": mark.progress}
            for mark in marks
        ]
        with self._db.writing(owner) as tx, tx.postponing_fts():
            if arrivals or withdrawals:
                with self._store.unit_of_work(owner) as work:
                    _add(work, arrivals)
                    _correct(work, arrivals, withdrawals)
            _upsert(tx.connection, tables.entries, owner, entry_rows)
            for entry in withdrawals:
                tx.run(_FORGET, owner=owner, conversation=entry.conversation, run_id=entry.run_id)
            _upsert(tx.connection, tables.marks, owner, mark_rows)
            written()


def remember(conn: sa.Connection, owner: str, deleted: Iterable[Run]) -> None:
    """Keep what stops an import from bringing these runs back. Call it in the transaction that deletes them."""
    rows = [
        {"run_id": trace.run_id, "conversation": trace.conversation, "began": trace.began, "record": as_json(trace)}
        for trace in remains(deleted)
    ]
    _upsert(conn, tables.remains, owner, rows)


def _add(work: SqlUnitOfWork, arrivals: Sequence[Arrival]) -> None:
    names = {arrival.session.id for arrival in arrivals if arrival.session}
    sessions: dict[str, Session | None] = {name: work.session(name) for name in names}
    leaves = [session.active_run_id for session in sessions.values() if session and session.active_run_id]
    found = work.tracked_runs([*leaves, *(arrival.update.run_id for arrival in arrivals)])
    created = {each.run.id: each.run.created_at for each in found}
    stored = set(created)
    updates = {}
    for arrival in arrivals:
        update = arrival.update
        if update.opened is None or arrival.replaces != (update.run_id in created):
            continue
        if alone := arrival.session:
            session = sessions[alone.id]
            sessions[alone.id] = joined(session, alone, created.get(session.active_run_id or "") if session else None)
        updates[update.run_id], created[update.run_id] = update, update.opened.created_at
    for session in filter(None, sessions.values()):
        work.put_session(session)
    work.erase_runs([run_id for run_id in updates if run_id in stored])
    work.preload(list(updates.values()))
    for update in updates.values():
        add_finished(work, update)


def _correct(work: SqlUnitOfWork, arrivals: Sequence[Arrival], withdrawals: Sequence[Entry]) -> None:
    withdrawn = {each.run.id: each.run for each in work.tracked_runs(entry.run_id for entry in withdrawals)}
    if not (names := sessions_to_correct(arrivals, withdrawn)) and not withdrawn:
        return
    work.erase_runs(list(withdrawn))
    for session in filter(None, map(work.session, names)):
        left = read_all(work.tx, Run, _IN_SESSION, owner=work.owner, session_id=label(session.id))
        after, changed = corrected(session, left, withdrawn)
        for run in changed:
            if locked := work.run(run.id):  # a live run may have changed since it was read
                work.put_run(replace(locked, parent_run_id=run.parent_run_id, caller_run_id=run.caller_run_id))
        if after:
            work.put_session(after)
        else:
            work.delete_sessions([session.id])


def _entry(row: Sequence[Any]) -> Entry:
    """The row's entry. If its record is damaged, the columns say enough to keep its turn from being imported twice."""
    record, key, conversation, at, run_id, session_id, stored = row
    entry = readable(Entry, record)
    if entry is None or entry.key != key:
        entry = Entry(key=key, conversation=conversation, at=at, run_id=run_id, session_id=session_id)
    return replace(entry, deleted=stored is None)


def _upsert(conn: sa.Connection, table: sa.Table, owner: str, rows: list[dict[str, Any]]) -> None:
    if rows:
        insert = sqlite.insert(table) if conn.dialect.name == "sqlite" else postgresql.insert(table)
        changed = {column.name: insert.excluded[column.name] for column in table.columns if not column.primary_key}
        statement = insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=changed)
        conn.execute(statement, [{"owner": owner, **row} for row in rows])
