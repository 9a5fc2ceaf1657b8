"""One owner's runs and sessions during one write: read once, changed in memory, and written together at its end."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import select

from turnlog.model.codec import decode
from turnlog.model.errors import Code, TurnlogError, quoted
from turnlog.model.records import Interaction, Run, Session
from turnlog.model.states import CallStatus, InteractionStatus

from ..engines.database import Transaction
from ..lookups import CALLS, StoredCall, read_parts
from ..payloads import Payload
from ..rows import label, session_row
from ..statements import among, having, insert_row, literal, unindexed
from ..tables.history import calls, interactions, runs, sessions
from . import batches
from .batches import TrackedRun

_ENTRIES = (
    select(runs.c.key, runs.c.seat, runs.c.loose, runs.c.record)
    .where(having(runs, "owner"), among(runs.c.id, "ids"))
    .order_by(unindexed(runs.c.key))
)
_LOCK_RUNS = _ENTRIES.with_for_update()
_LOCK_FREE_RUNS = _ENTRIES.with_for_update(skip_locked=True)
_LIVE = select(runs.c.id, runs.c.session_id, runs.c.caller_run_id).where(
    having(runs, "owner"), runs.c.finished_at.is_(None)
)
_SESSIONS = select(sessions.c.record).where(having(sessions, "owner"), among(sessions.c.id, "ids"))
_DELETE_SESSIONS = sessions.delete().where(having(sessions, "owner"), among(sessions.c.id, "ids"))
_INSERT_SESSION = insert_row(sessions)
_CALLS = CALLS.where(having(calls, "owner"), among(calls.c.id, "ids"))
_RUNNING_CALLS = CALLS.where(having(calls, "run_key"), calls.c.status == literal(f"'{CallStatus.RUNNING}'"))
_INTERACTION = select(interactions.c.record).where(having(interactions, "owner", "id"))
_PENDING = select(interactions.c.record).where(
    having(interactions, "run_key"), interactions.c.status == literal(f"'{InteractionStatus.PENDING}'")
)


class _Links(NamedTuple):
    session: str | None
    caller: str | None


def _links(run: Run) -> _Links:
    return _Links(run.session_id and label(run.session_id), run.caller_run_id and label(run.caller_run_id))


class UnitOfWork:
    """Runs are guarded by their rows' locks, and everything else by the owner's."""

    def __init__(self, tx: Transaction, owner: str, *, locked: bool) -> None:
        self.tx = tx
        self.owner = owner
        self._locked = locked
        self._runs: dict[str, TrackedRun | None] = {}
        """By label."""
        self._calls: dict[str, StoredCall | None] = {}
        self._sessions: dict[str, Session | None] = {}
        self._changed_sessions: dict[str, Session] = {}
        self._live: dict[str, _Links] | None = None
        """Only those that have a link."""

    def signal(self, *topics: str | None) -> None:
        self.tx.topics.update(filter(None, topics))

    def load_runs(self, ids: Iterable[str], *, wait: bool = True) -> None:
        """Lock and read them. Without `wait`, one that another transaction has locked counts as missing."""
        self._load(map(label, ids), wait=wait)

    def _load(self, labels: Iterable[str], *, wait: bool = True) -> None:
        wanted = dict.fromkeys(name for name in labels if name not in self._runs)
        if not wanted:
            return
        self._runs.update(wanted)
        statement = _LOCK_RUNS if wait else _LOCK_FREE_RUNS
        for key, seat, loose, record in self.tx.all(statement, owner=self.owner, ids=self.tx.array(wanted)):
            run = decode(Run, record)
            self._runs[label(run.id)] = TrackedRun(run, key, seat, bool(loose), stored=(run, seat))

    def entry(self, run_id: str) -> TrackedRun | None:
        name = label(run_id)
        if name not in self._runs:
            self._load([name])
        return self._runs[name]

    def entries(self, ids: Collection[str]) -> list[TrackedRun]:
        self.load_runs(ids)
        return [entry for entry in map(self.entry, dict.fromkeys(ids)) if entry]

    def runs(self, ids: Collection[str]) -> dict[str, Run]:
        return {entry.run.id: entry.run for entry in self.entries(ids)}

    def add(self, run: Run) -> TrackedRun:
        entry = self._runs[label(run.id)] = TrackedRun(run, parts={})
        return entry

    def put(self, entry: TrackedRun, run: Run) -> None:
        """Change a run, and keep what its session says of it true."""
        before, entry.run = entry.run, run
        if self._live is not None:
            self._note_life(run)
        if run.session_id and run.status is not before.status:
            session = self.session(run.session_id)
            if session and session.last_run_id == run.id:
                self.put_session(replace(session, last_run_status=run.status))
        self.tx.topics.add(run.id)

    def _note_life(self, run: Run) -> None:
        assert self._live is not None
        if not (run.session_id or run.caller_run_id):
            return
        if run.live:
            self._live[label(run.id)] = _links(run)
        else:
            self._live.pop(label(run.id), None)

    def live(self, *, session_id: str | None = None, caller_run_id: str | None = None) -> list[TrackedRun]:
        """The live runs of a session, or those that a run called, oldest first."""
        if self._live is None:
            rows = self.tx.all(_LIVE, owner=self.owner)
            self._live = {name: _Links(*links) for name, *links in rows if any(links)}
            for entry in filter(None, self._runs.values()):
                self._note_life(entry.run)
        if not self._live:
            return []
        place, wanted = (0, label(session_id)) if session_id else (1, label(caller_run_id or ""))
        names = [name for name, links in self._live.items() if links[place] == wanted]
        self._load(names)
        found = filter(None, (self._runs[name] for name in names))
        return sorted(found, key=lambda entry: (entry.run.created_at, entry.run.id))

    def parts(self, entry: TrackedRun) -> dict[str, Payload]:
        if entry.parts is None:
            key = entry.key or 0
            entry.stored_parts = read_parts(self.tx, [key])[key]
            entry.parts = dict(entry.stored_parts)
        return entry.parts

    def load_calls(self, ids: Iterable[str]) -> None:
        if wanted := dict.fromkeys(name for name in ids if name not in self._calls):
            self._calls.update(wanted)
            for row in self.tx.all(_CALLS, owner=self.owner, ids=self.tx.array(map(label, wanted))):
                each = StoredCall.of(row)
                self._calls[each.call.id] = each

    def call(self, call_id: str) -> StoredCall | None:
        """After `load_calls`."""
        return self._calls[call_id]

    def put_call(self, entry: TrackedRun, each: StoredCall) -> None:
        name = each.call.id
        if (known := self._calls.get(name)) and name not in entry.calls:
            entry.replaced_calls.append(known)
        self._calls[name] = entry.calls[name] = each

    def running_calls(self, entry: TrackedRun) -> list[StoredCall]:
        found = entry.calls
        if entry.stored and entry.stored[0].tool_call_count:
            stored = list(map(StoredCall.of, self.tx.all(_RUNNING_CALLS, run_key=entry.key)))
            self._calls.update((each.call.id, each) for each in stored if each.call.id not in entry.calls)
            found = {each.call.id: each for each in stored} | found
        return [each for each in found.values() if each.call.status is CallStatus.RUNNING]

    def interaction(self, interaction_id: str) -> Interaction | None:
        """As it is stored."""
        record = self.tx.scalar(_INTERACTION, owner=self.owner, id=label(interaction_id))
        return None if record is None else decode(Interaction, record)

    def pending(self, entry: TrackedRun) -> list[Interaction]:
        found = entry.interactions
        if entry.stored and entry.stored[0].had_interaction:
            stored = (decode(Interaction, record) for (record,) in self.tx.all(_PENDING, run_key=entry.key))
            found = {each.id: each for each in stored} | found
        return [each for each in found.values() if each.answer is None]

    def load_sessions(self, ids: Iterable[str]) -> None:
        if not self._locked:
            with self.tx.db.writing(self.owner):
                self._locked = True
        if wanted := dict.fromkeys(name for name in ids if name not in self._sessions):
            self._sessions.update(wanted)
            for (record,) in self.tx.all(_SESSIONS, owner=self.owner, ids=self.tx.array(map(label, wanted))):
                session = decode(Session, record)
                self._sessions[session.id] = session

    def session(self, session_id: str) -> Session | None:
        self.load_sessions([session_id])
        return self._sessions[session_id]

    def find_session(self, session_id: str | None) -> Session:
        session = self.session(session_id) if session_id else None
        if session is None:
            message = f"There is no session {quoted(session_id or '')}. List the sessions to find its id."
            raise TurnlogError(Code.NOT_FOUND, message)
        return session

    def put_session(self, session: Session) -> None:
        if session != self._sessions.get(session.id):
            self._sessions[session.id] = self._changed_sessions[session.id] = session

    def delete_sessions(self, ids: Collection[str]) -> None:
        self.tx.run(_DELETE_SESSIONS, owner=self.owner, ids=self.tx.array(map(label, ids)))
        self._sessions.update(dict.fromkeys(ids))

    def flush(self) -> None:
        """Write all that has changed. Entries that were handed out before are stale after it."""
        batches.write(self.tx, self.owner, list(filter(None, self._runs.values())))
        if changed := list(self._changed_sessions.values()):
            self.delete_sessions(self._changed_sessions)
            self.tx.many(_INSERT_SESSION, [session_row(self.owner, session) for session in changed])
        self._runs, self._calls, self._sessions, self._changed_sessions, self._live = {}, {}, {}, {}, None
