"""What importers keep, in memory."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from ..imports import (
    Arrival,
    Entry,
    ImportStore,
    Mark,
    Trace,
    corrected,
    joined,
    nearest,
    sessions_to_correct,
    trace_of,
)
from ..transactions.runs import add_finished
from .base import MemoryBase
from .rows import Rows
from .upkeep import erase_run


class MemoryImportStore(ImportStore):
    def __init__(self, store: MemoryBase) -> None:
        self._store = store

    def marks(self, owner: str, machine_id: str) -> dict[str, Mark]:
        with self._store.reading(owner) as rows:
            return {source: mark for (machine, source), mark in rows.marks.items() if machine == machine_id}

    def entries(self, owner: str, keys: Collection[str]) -> dict[str, Entry]:
        with self._store.reading(owner) as rows:
            return {key: _read(rows, rows.imported[key]) for key in keys if key in rows.imported}

    def entry_near(self, owner: str, conversation: str, at: int) -> Entry | None:
        with self._store.reading(owner) as rows:
            entry = nearest([entry for entry in rows.imported.values() if entry.conversation == conversation], at)
            return entry and _read(rows, entry)

    def traces(self, owner: str, provider: str, since: int, until: int) -> list[Trace]:
        with self._store.reading(owner) as rows:
            present = (trace_of(run) for run in rows.runs.values() if since <= run.created_at <= until)
            gone = (trace for trace in rows.remains.values() if since <= trace.began <= until)
            return [trace for trace in (*present, *gone) if trace and trace.delegated and trace.provider == provider]

    def deleted_until(self, owner: str, conversations: Collection[str]) -> dict[str, int]:
        with self._store.reading(owner) as rows:
            gone = sorted(rows.remains.values(), key=lambda trace: trace.until)
        return {t.conversation: t.until for t in gone if t.conversation and t.conversation in conversations}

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
        with self._store.unit_of_work(owner) as rows:
            for arrival in arrivals:
                _add(rows, arrival)
            rows.imported.update({entry.key: entry for entry in entries})
            rows.marks.update({(machine_id, mark.source): mark for mark in marks})
            _correct(rows, arrivals, {entry.run_id for entry in withdrawals})


def _add(rows: Rows, arrival: Arrival) -> None:
    if arrival.replaces != (arrival.update.run_id in rows.runs):
        return
    if alone := arrival.session:
        session = rows.session(alone.id)
        leaf = rows.run(session.active_run_id or "") if session else None
        rows.put_session(joined(session, alone, leaf.created_at if leaf else None))
    if arrival.replaces:
        erase_run(rows, arrival.update.run_id)
    add_finished(rows, arrival.update)


def _correct(rows: Rows, arrivals: Sequence[Arrival], withdrawals: Collection[str]) -> None:
    withdrawn = {run_id: rows.runs[run_id] for run_id in withdrawals if run_id in rows.runs}
    for run_id in withdrawn:
        erase_run(rows, run_id)
    for key in [key for key, entry in rows.imported.items() if entry.run_id in withdrawn] if withdrawn else ():
        del rows.imported[key]
    for session in filter(None, map(rows.session, sessions_to_correct(arrivals, withdrawn))):
        runs = (run for run in rows.runs.values() if run.session_id == session.id)
        after, changed = corrected(session, runs, withdrawn)
        for run in changed:
            rows.put_run(run)
        if after:
            rows.put_session(after)
        else:
            del rows.sessions[session.id]


def _read(rows: Rows, entry: Entry) -> Entry:
    return replace(entry, deleted=entry.run_id not in rows.runs)
