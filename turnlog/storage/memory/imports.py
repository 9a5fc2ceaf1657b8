"""What importers keep, in memory."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from turnlog.model.records import Run

from ..imports import Arrival, Entry, ImportStore, Mark, Trace, joined, nearest, remains, trace_of
from ..transactions.runs import add_finished
from .base import MemoryBase
from .rows import Rows, Table
from .unit_of_work import MemoryUnitOfWork
from .upkeep import erase_run


class MemoryImportStore(ImportStore):
    def __init__(self, store: MemoryBase) -> None:
        self._store = store
        self._marks = Table[tuple[str, str, str], Mark](store.journal)
        self._entries = Table[tuple[str, str], Entry](store.journal)
        self._remains = Table[tuple[str, str], Trace](store.journal)

    def marks(self, owner: str, machine_id: str) -> dict[str, Mark]:
        with self._store.reading(owner):
            return {mark.source: mark for key, mark in self._marks.items() if key[:2] == (owner, machine_id)}

    def entries(self, owner: str, keys: Collection[str]) -> dict[str, Entry]:
        with self._store.reading(owner) as rows:
            return {key: _read(rows, self._entries[owner, key]) for key in keys if (owner, key) in self._entries}

    def entry_near(self, owner: str, conversation: str, at: int) -> Entry | None:
        with self._store.reading(owner) as rows:
            owned = (entry for key, entry in self._entries.items() if key[0] == owner)
            entry = nearest([entry for entry in owned if entry.conversation == conversation], at)
            return entry and _read(rows, entry)

    def traces(self, owner: str, provider: str, since: int, until: int) -> list[Trace]:
        with self._store.reading(owner) as rows:
            present = (trace_of(run) for run in rows.runs.values() if since <= run.created_at <= until)
            gone = (trace for trace in self._gone(owner) if since <= trace.began <= until)
            return [trace for trace in (*present, *gone) if trace and trace.delegated and trace.provider == provider]

    def deleted_until(self, owner: str, conversations: Collection[str]) -> dict[str, int]:
        with self._store.reading(owner):
            gone = sorted(self._gone(owner), key=lambda trace: trace.began)
        return {t.conversation: t.began for t in gone if t.conversation and t.conversation in conversations}

    def commit(
        self,
        owner: str,
        machine_id: str,
        arrivals: Sequence[Arrival],
        entries: Sequence[Entry],
        marks: Sequence[Mark],
        written: Callable[[], None] = lambda: None,
    ) -> None:
        with self._store.unit_of_work(owner) as work:
            for arrival in arrivals:
                _add(work, arrival)
            self._entries.update({(owner, entry.key): entry for entry in entries})
            self._marks.update({(owner, machine_id, mark.source): mark for mark in marks})

    def remember(self, owner: str, runs: Iterable[Run]) -> None:
        """Called inside the transaction that deletes these runs."""
        self._remains.update({(owner, trace.run_id): trace for trace in remains(runs)})

    def _gone(self, owner: str) -> list[Trace]:
        return [trace for key, trace in self._remains.items() if key[0] == owner]


def _add(work: MemoryUnitOfWork, arrival: Arrival) -> None:
    if arrival.replaces != (arrival.update.run_id in work.rows.runs):
        return
    if alone := arrival.session:
        session = work.session(alone.id)
        leaf = work.run(session.active_run_id or "") if session else None
        work.put_session(joined(session, alone, leaf.created_at if leaf else None))
    if arrival.replaces:
        erase_run(work, arrival.update.run_id)
    add_finished(work, arrival.update)


def _read(rows: Rows, entry: Entry) -> Entry:
    return replace(entry, deleted=entry.run_id not in rows.runs)
