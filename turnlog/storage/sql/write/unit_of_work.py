"""The unit of work in SQL: runs and sessions are read once, changed in memory, and written together at its end."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import bindparam, func, select

from turnlog.model.records import Interaction, Part, Run, Session, ToolCall
from turnlog.model.states import CallStatus, RunStatus
from turnlog.model.turns import Admission, Job, JournalEntry
from turnlog.model.updates import CallUpdate, RunEnd, RunUpdate
from turnlog.storage.transactions.unit_of_work import UnitOfWork

from .. import payloads
from ..diffs import SqlDiffRows
from ..engines.database import Transaction
from ..lookups import CALLS, StoredCall, read_interaction, read_interactions, read_parts
from ..payloads import Payload
from ..records.decoding import decoded, read_all, read_one, select_records
from ..rows import as_json, job_row, label, session_row
from ..statements import among, literal, matching, unindexed
from ..tables.history import RECEIPT, calls, runs, sessions
from ..tables.turns import jobs
from . import batches, journal
from .batches import TrackedRun

_ERASED_AT_ONCE = 50

_RUNS = (
    select_records(Run, runs.c.key, runs.c.loose)
    .where(matching(runs, "owner"), among(runs.c.id, "ids"))
    .order_by(unindexed(runs.c.key))
)
_LOCK_RUNS = _RUNS.with_for_update()
_LOCK_FREE_RUNS = _RUNS.with_for_update(skip_locked=True)
_LIVE = select(runs.c.id, runs.c.session_id, runs.c.caller_run_id, runs.c.status).where(
    matching(runs, "owner"), runs.c.finished_at.is_(None)
)
_QUEUED = select(func.count()).where(matching(runs, "owner"), runs.c.status == literal(f"'{RunStatus.QUEUED}'"))
_SESSIONS = select_records(Session).where(matching(sessions, "owner"), among(sessions.c.id, "ids"))
_DELETE_SESSIONS = sessions.delete().where(matching(sessions, "owner"), among(sessions.c.id, "ids"))
_CALLS = CALLS.where(matching(calls, "owner"), among(calls.c.id, "ids"))
_RUNNING_CALLS = CALLS.where(matching(calls, "run_key"), calls.c.status == literal(f"'{CallStatus.RUNNING}'"))
_OPEN_JOB = select_records(Job).where(
    matching(jobs, "owner", "session_id"), jobs.c.finished == literal("0"), jobs.c.reads_only.is_(None)
)
_DELETE_JOB = jobs.delete().where(matching(jobs, "owner", "id"))
_DROP_FINISHED_JOBS = jobs.delete().where(
    matching(jobs, "owner"), jobs.c.finished == literal("1"), jobs.c.created_at < bindparam("before")
)


class _Links(NamedTuple):
    session: str | None
    caller: str | None
    status: str


class SqlUnitOfWork(UnitOfWork):
    """Runs are guarded by their rows' locks, and everything else by the owner's lock.

    In the dictionaries of what has been read, `None` stands for a record that does not exist.
    """

    def __init__(self, tx: Transaction, owner: str, *, locked: bool) -> None:
        self.tx, self.owner, self.now, self.topics = tx, owner, tx.db.now, tx.topics
        self._locked = locked
        self._forget()

    def _forget(self) -> None:
        self._runs: dict[str, TrackedRun | None] = {}
        """By the label of their id."""
        self._calls: dict[str, StoredCall | None] = {}
        self._interactions: dict[str, Interaction] = {}
        self._sessions: dict[str, Session | None] = {}
        self._changed_sessions: dict[str, Session] = {}
        self._operations: dict[str, journal.JournalRow | None] = {}
        self._live: dict[str, _Links] | None = None
        """The live runs that have a session or a caller, once any is needed."""

    def flush(self) -> None:
        """Write all that has changed. A `TrackedRun` that was handed out before is stale after this."""
        batches.write(self.tx, self.owner, list(filter(None, self._runs.values())))
        if changed := list(self._changed_sessions.values()):
            self.delete_sessions(self._changed_sessions)
            self.tx.insert(sessions, [session_row(self.owner, session) for session in changed])
        self._forget()

    def preload(self, updates: Sequence[RunUpdate]) -> None:
        """Read the runs, parts and calls that these updates name, with one statement for each table."""
        self._load_runs(label(update.run_id) for update in updates)
        self._load_parts(self.tracked_runs(update.run_id for update in updates if update.appends))
        self._load_calls(each.call.id for update in updates for each in update.calls)

    # Sessions

    def load_sessions(self, ids: Iterable[str]) -> None:
        if not self._locked:
            with self.tx.db.writing(self.owner):
                self._locked = True
        if wanted := dict.fromkeys(name for name in ids if name not in self._sessions):
            self._sessions.update(wanted)
            names = self.tx.array(map(label, wanted))
            for session in read_all(self.tx, Session, _SESSIONS, owner=self.owner, ids=names):
                self._sessions[session.id] = session

    def session(self, session_id: str) -> Session | None:
        self.load_sessions([session_id])
        return self._sessions[session_id]

    def put_session(self, session: Session) -> None:
        if session != self._sessions.get(session.id):
            self._sessions[session.id] = self._changed_sessions[session.id] = session

    def delete_sessions(self, ids: Collection[str]) -> None:
        self.tx.run(_DELETE_SESSIONS, owner=self.owner, ids=self.tx.array(map(label, ids)))
        self._sessions.update(dict.fromkeys(ids))

    def diff_rows(self, session_id: str) -> SqlDiffRows:
        return SqlDiffRows(self.tx, self.owner, session_id)

    # Runs

    def _load_runs(self, labels: Iterable[str], *, wait: bool = True) -> None:
        """Lock and read them. Without `wait`, one that another transaction has locked counts as missing."""
        if wanted := dict.fromkeys(name for name in labels if name not in self._runs):
            self._runs.update(wanted)
            statement = _LOCK_RUNS if wait else _LOCK_FREE_RUNS
            for *row, key, loose in self.tx.all(statement, owner=self.owner, ids=self.tx.array(wanted)):
                run = decoded(self.tx, Run, row)
                self._runs[label(run.id)] = TrackedRun(run, key, bool(loose), stored=run)

    def tracked_runs(self, ids: Iterable[str], *, wait: bool = True) -> list[TrackedRun]:
        labels = dict.fromkeys(map(label, ids))
        self._load_runs(labels, wait=wait)
        return [tracked for name in labels if (tracked := self._runs[name])]

    def _tracked(self, run_id: str) -> TrackedRun:
        """A run that has been read or added here."""
        tracked = self._runs[label(run_id)]
        assert tracked
        return tracked

    def track_new(self, run: Run) -> TrackedRun:
        tracked = self._runs[label(run.id)] = TrackedRun(run, parts={})
        return tracked

    def run(self, run_id: str) -> Run | None:
        if (name := label(run_id)) not in self._runs:
            self._load_runs([name])
        return tracked.run if (tracked := self._runs[name]) else None

    def unlocked_runs(self, ids: Collection[str]) -> list[Run]:
        return [tracked.run for tracked in self.tracked_runs(ids, wait=False)]

    def live_runs(self, *, session_id: str | None = None, caller_run_id: str | None = None) -> list[Run]:
        if session_id:
            return self._live_where("session", label(session_id))
        return self._live_where("caller", label(caller_run_id or ""))

    def queued_runs(self) -> list[Run]:
        return self._live_where("status", RunStatus.QUEUED)

    def _live_where(self, link: str, wanted: str) -> list[Run]:
        if self._live is None:
            rows = self.tx.all(_LIVE, owner=self.owner)
            self._live = {name: _Links(*links) for name, *links in rows if any(links[:2])}
            for each in filter(None, self._runs.values()):
                self._update_live(each.run)
        if not self._live:
            return []
        names = [name for name, links in self._live.items() if getattr(links, link) == wanted]
        self._load_runs(names)
        found = (tracked.run for name in names if (tracked := self._runs[name]))
        return sorted(found, key=lambda run: (run.created_at, run.id))

    def _update_live(self, run: Run) -> None:
        session, caller = run.session_id, run.caller_run_id
        if self._live is None or not (session or caller):
            return
        if run.live:
            self._live[label(run.id)] = _Links(session and label(session), caller and label(caller), run.status)
        else:
            self._live.pop(label(run.id), None)

    def count_queued(self) -> int:
        return int(self.tx.scalar(_QUEUED, owner=self.owner))

    def add_run(self, run: Run, prompt: str | None) -> None:
        tracked = self.track_new(run)
        if prompt is not None:
            tracked.parts = {Part.PROMPT: payloads.store(self.tx, Part.PROMPT, prompt)}
        self._update_live(run)

    def put_run(self, run: Run) -> None:
        tracked = self._tracked(run.id)
        tracked.run = run
        self._update_live(run)

    def erase_runs(self, ids: Sequence[str]) -> None:
        """Remove ended runs and all that is their own. Their sessions stay as they are."""
        self.flush()
        for start in range(0, len(ids), _ERASED_AT_ONCE):
            found = self.tracked_runs(ids[start : start + _ERASED_AT_ONCE])
            self._forget()
            if gone := [tracked.run.id for tracked in found]:
                for log in batches.erase(self.tx, self.owner, found):
                    payloads.drop_log(self.tx, log)
                journal.forget(self.tx, self.owner, gone)
                self.signal(*gone)

    # Tool calls and interactions

    def _load_calls(self, ids: Iterable[str]) -> None:
        if wanted := dict.fromkeys(name for name in ids if name not in self._calls):
            self._calls.update(wanted)
            for row in self.tx.all(_CALLS, owner=self.owner, ids=self.tx.array(map(label, wanted))):
                stored = StoredCall.of(self.tx, row)
                self._calls[stored.call.id] = stored

    def call(self, call_id: str) -> ToolCall | None:
        if call_id not in self._calls:
            self._load_calls([call_id])
        return stored.call if (stored := self._calls[call_id]) else None

    def running_calls(self, run_id: str) -> list[ToolCall]:
        tracked = self._tracked(run_id)
        found = tracked.calls
        if tracked.stored and tracked.stored.tool_call_count:
            stored = (StoredCall.of(self.tx, row) for row in self.tx.all(_RUNNING_CALLS, run_key=tracked.key))
            found = {each.call.id: each for each in stored} | found
            self._calls.update(found)
        return [each.call for each in found.values() if each.call.status is CallStatus.RUNNING]

    def put_call(self, run_id: str, update: CallUpdate) -> None:
        tracked, call = self._tracked(run_id), update.call
        if known := self._calls.get(call.id):
            if call.id not in tracked.calls:
                tracked.replaced_calls.append(known)
            # A key can be made of its row's time, so a call whose time changes needs a new one.
            new = replace(known, call=call, key=known.key if call.started_at == known.call.started_at else None)
        else:
            new = StoredCall(call)
        if update.arguments is not None:
            new.arguments = payloads.store(self.tx, Part.ARGUMENTS, update.arguments, replacing=new.arguments)
        if update.result is not None:
            new.result = payloads.store(self.tx, Part.RESULT, update.result, replacing=new.result)
        self._calls[call.id] = tracked.calls[call.id] = new

    def interaction(self, interaction_id: str) -> Interaction | None:
        return self._interactions.get(interaction_id) or read_interaction(self.tx, self.owner, interaction_id)

    def interactions_of(self, run_id: str, *, only_pending: bool = False) -> list[Interaction]:
        tracked = self._tracked(run_id)
        found = tracked.interactions
        if tracked.stored and tracked.stored.had_interaction:
            stored = read_interactions(self.tx, tracked.key, only_pending=only_pending)
            found = {each.id: each for each in stored} | found
        return [each for each in found.values() if each.answer is None or not only_pending]

    def pending_interactions(self, run_id: str) -> list[Interaction]:
        return self.interactions_of(run_id, only_pending=True)

    def put_interaction(self, run_id: str, interaction: Interaction) -> None:
        self._interactions[interaction.id] = self._tracked(run_id).interactions[interaction.id] = interaction

    # Parts

    def _load_parts(self, tracked_runs: Iterable[TrackedRun]) -> None:
        if wanted := {tracked.key or 0: tracked for tracked in tracked_runs if tracked.parts is None}:
            for key, stored in read_parts(self.tx, list(wanted)).items():
                wanted[key].stored_parts, wanted[key].parts = stored, dict(stored)

    def _parts(self, tracked: TrackedRun) -> dict[str, Payload]:
        self._load_parts([tracked])
        assert tracked.parts is not None
        return tracked.parts

    def part_size(self, run_id: str, part: Part) -> int:
        tracked = self._tracked(run_id)
        parts = self._parts(tracked)
        if part in parts and part not in tracked.appended:
            parts[part] = payloads.repaired(self.tx.db.logs, parts[part])
        return (parts[part].size if part in parts else 0) + len(tracked.appended.get(part, b""))

    def append(self, run_id: str, part: Part, data: bytes) -> None:
        tracked = self._tracked(run_id)
        self._parts(tracked)
        tracked.appended.setdefault(part, bytearray()).extend(data)

    def close_parts(self, run_id: str, end: RunEnd) -> None:
        tracked = self._tracked(run_id)
        parts = self._parts(tracked)
        for part in tracked.stored_parts.keys() - tracked.appended.keys():
            parts[part] = payloads.repaired(self.tx.db.logs, parts[part])
        if end.result is not None:
            parts[Part.RESULT] = payloads.store(self.tx, Part.RESULT, end.result)
        if end.receipt is not None:
            parts[RECEIPT] = Payload(0, None, as_json(end.receipt))

    # Operations and jobs, which are written at once

    def _journal_row(self, run_id: str) -> journal.JournalRow | None:
        if run_id not in self._operations:
            self._operations[run_id] = journal.of_run(self.tx, self.owner, run_id)
        return self._operations[run_id]

    def operation(self, run_id: str) -> JournalEntry | None:
        return row.operation if (row := self._journal_row(run_id)) and row.turn else None

    def follows_leaf(self, run_id: str) -> bool:
        return bool((row := self._journal_row(run_id)) and row.follows_leaf)

    def add_operation(self, operation: JournalEntry, admission: Admission) -> None:
        journal.add(self.tx, self.owner, operation, admission)
        for changed in (operation.run_id, admission.run.continues_run_id or ""):
            self._operations.pop(changed, None)

    def put_operation(self, operation: JournalEntry) -> None:
        journal.update(self.tx, self.owner, operation)
        self._operations.pop(operation.run_id, None)

    def erase_dispatch(self, run_id: str) -> None:
        if row := self._journal_row(run_id):
            self._operations[run_id] = journal.erase_dispatch(self.tx, self.owner, row)

    def open_job(self, session_id: str) -> Job | None:
        job = read_one(self.tx, Job, _OPEN_JOB, owner=self.owner, session_id=label(session_id))
        if job is None or job.result is None:
            return job
        self.put_job(job)  # A damaged one reads as failed. Stored so, it no longer holds its session.
        return None

    def put_job(self, job: Job) -> None:
        self.tx.run(_DELETE_JOB, owner=self.owner, id=label(job.id))
        self.tx.insert(jobs, [job_row(self.owner, job)])

    def drop_finished_jobs(self, added_before: int) -> None:
        self.tx.run(_DROP_FINISHED_JOBS, owner=self.owner, before=added_before)
