"""One owner's rows, and the log that undoes a failed transaction."""

from collections.abc import Callable, Collection, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from turnlog.model.clock import Clock
from turnlog.model.diffs import StoredDiff
from turnlog.model.machines import Machine
from turnlog.model.records import Interaction, Part, Receipt, Run, Session, ToolCall
from turnlog.model.states import RunStatus, is_live
from turnlog.model.turns import Admission, Job, JournalEntry, Turn
from turnlog.model.updates import CallUpdate, RunEnd
from turnlog.storage.imports import Entry, Mark, Trace
from turnlog.storage.transactions.unit_of_work import UnitOfWork

Name = TypeVar("Name")
Value = TypeVar("Value")


@dataclass(frozen=True, slots=True)
class SessionDiffRows:
    """One session's diffs. It is replaced and never changed, so that a transaction can be undone."""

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


@dataclass(slots=True)
class UndoLog:
    """How to undo the open transaction, and the topics that it will announce."""

    steps: list[Callable[[], object]] = field(default_factory=list)
    topics: set[str] = field(default_factory=set)

    def roll_back(self) -> None:
        while self.steps:
            self.steps.pop()()
        self.topics.clear()


class Table(MutableMapping[Name, Value]):
    """A dictionary whose changes are undone with their transaction. Its order means nothing."""

    def __init__(self, undo_log: UndoLog) -> None:
        self._undo_log = undo_log
        self._rows: dict[Name, Value] = {}

    def __getitem__(self, name: Name) -> Value:
        return self._rows[name]

    def __iter__(self) -> Iterator[Name]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __setitem__(self, name: Name, value: Value) -> None:
        if name in self._rows:
            self._undo_log.steps.append(partial(self._rows.__setitem__, name, self._rows[name]))
        else:
            self._undo_log.steps.append(partial(self._rows.pop, name))
        self._rows[name] = value

    def __delitem__(self, name: Name) -> None:
        self._undo_log.steps.append(partial(self._rows.__setitem__, name, self._rows.pop(name)))


def run_key(run: Run) -> tuple[int, str]:
    return run.created_at, run.id


class Rows(UnitOfWork):
    """One owner's records. A transaction changes them in place, so they are its unit of work too."""

    def __init__(self, undo_log: UndoLog, now: Clock) -> None:
        self._undo_log, self.topics, self.now = undo_log, undo_log.topics, now
        self.runs = Table[str, Run](undo_log)
        self.sessions = Table[str, Session](undo_log)
        self.calls = Table[str, ToolCall](undo_log)
        self.interactions = Table[str, Interaction](undo_log)
        self.parts = Table[tuple[str, Part], bytearray](undo_log)
        self.diffs = Table[str, SessionDiffRows](undo_log)
        self.blobs = Table[str, bytes](undo_log)
        self.jobs = Table[str, Job](undo_log)
        self.machines = Table[str, Machine](undo_log)
        self.marks = Table[tuple[str, str], Mark](undo_log)
        self.imported = Table[str, Entry](undo_log)
        # The rest are keyed by run id.
        self.live = Table[str, None](undo_log)
        self.call_ids = Table[str, tuple[str, ...]](undo_log)
        self.interaction_ids = Table[str, tuple[str, ...]](undo_log)
        self.receipts = Table[str, Receipt](undo_log)
        self.turns = Table[str, Turn](undo_log)
        self.dispatches = Table[str, bytes](undo_log)
        self.operations = Table[str, JournalEntry](undo_log)
        self.admitted_at = Table[str, int](undo_log)
        self.remains = Table[str, Trace](undo_log)
        self.following_leaf = Table[str, None](undo_log)

    def put_text(self, subject_id: str, part: Part, text: str | None) -> None:
        if text is not None:
            self.parts[subject_id, part] = bytearray(text.encode())

    def text(self, subject_id: str, part: Part) -> str | None:
        data = self.parts.get((subject_id, part))
        return None if data is None else data.decode()

    def calls_of(self, run_id: str) -> list[ToolCall]:
        calls = (self.calls[call_id] for call_id in self.call_ids.get(run_id, ()))
        return sorted(calls, key=lambda call: (call.started_at, call.id))

    def interactions_of(self, run_id: str) -> list[Interaction]:
        found = (self.interactions[each] for each in self.interaction_ids.get(run_id, ()))
        return sorted(found, key=lambda interaction: (interaction.created_at, interaction.id))

    def open_jobs(self) -> list[Job]:
        jobs = (job for job in self.jobs.values() if job.result is None)
        return sorted(jobs, key=lambda job: (job.created_at, job.id))

    # The unit of work

    def session(self, session_id: str) -> Session | None:
        return self.sessions.get(session_id)

    def put_session(self, session: Session) -> None:
        self.sessions[session.id] = session

    def diff_rows(self, session_id: str) -> MemoryDiffRows:
        return MemoryDiffRows(self.diffs, session_id)

    def run(self, run_id: str) -> Run | None:
        return self.runs.get(run_id)

    def unlocked_runs(self, ids: Collection[str]) -> list[Run]:
        return [self.runs[run_id] for run_id in ids]

    def live_runs(self, *, session_id: str | None = None, caller_run_id: str | None = None) -> list[Run]:
        """With neither argument, all of them."""
        runs = sorted((self.runs[run_id] for run_id in self.live), key=run_key)
        return [
            run for run in runs if session_id in (None, run.session_id) and caller_run_id in (None, run.caller_run_id)
        ]

    def queued_runs(self) -> list[Run]:
        return [run for run in self.live_runs() if run.status is RunStatus.QUEUED]

    def add_run(self, run: Run, prompt: str | None) -> None:
        self.put_run(run)
        self.put_text(run.id, Part.PROMPT, prompt)

    def put_run(self, run: Run) -> None:
        self.runs[run.id] = run
        if run.live:
            self.live[run.id] = None
        else:
            self.live.pop(run.id, None)

    def call(self, call_id: str) -> ToolCall | None:
        return self.calls.get(call_id)

    def running_calls(self, run_id: str) -> list[ToolCall]:
        return [call for call in self.calls_of(run_id) if is_live(call.status)]

    def put_call(self, run_id: str, update: CallUpdate) -> None:
        call = update.call
        if call.id not in self.calls:
            self.call_ids[run_id] = (*self.call_ids.get(run_id, ()), call.id)
        self.calls[call.id] = call
        self.put_text(call.id, Part.ARGUMENTS, update.arguments)
        self.put_text(call.id, Part.RESULT, update.result)

    def interaction(self, interaction_id: str) -> Interaction | None:
        return self.interactions.get(interaction_id)

    def pending_interactions(self, run_id: str) -> list[Interaction]:
        return [each for each in self.interactions_of(run_id) if each.answer is None]

    def put_interaction(self, run_id: str, interaction: Interaction) -> None:
        if interaction.id not in self.interactions:
            self.interaction_ids[run_id] = (*self.interaction_ids.get(run_id, ()), interaction.id)
        self.interactions[interaction.id] = interaction

    def part_size(self, run_id: str, part: Part) -> int:
        return len(self.parts.get((run_id, part), b""))

    def append(self, run_id: str, part: Part, data: bytes) -> None:
        log = self.parts.setdefault((run_id, part), bytearray())
        self._undo_log.steps.append(partial(log.__delitem__, slice(len(log), None)))
        log += data

    def close_parts(self, run_id: str, end: RunEnd) -> None:
        self.put_text(run_id, Part.RESULT, end.result)
        if end.receipt is not None:
            self.receipts[run_id] = end.receipt

    def count_queued(self) -> int:
        return len(self.queued_runs())

    def operation(self, run_id: str) -> JournalEntry | None:
        return self.operations[run_id] if run_id in self.turns else None

    def follows_leaf(self, run_id: str) -> bool:
        return run_id in self.following_leaf

    def add_operation(self, operation: JournalEntry, admission: Admission) -> None:
        run = admission.run
        self.operations[run.id], self.admitted_at[run.id] = operation, run.created_at
        self.turns[run.id] = admission.turn
        self.dispatches[run.id] = self.dispatches.pop(run.continues_run_id or "", admission.dispatch)
        self.blobs.update(admission.blobs)
        if admission.branch_from is None:
            self.following_leaf[run.id] = None

    def put_operation(self, operation: JournalEntry) -> None:
        self.operations[operation.run_id] = operation

    def erase_dispatch(self, run_id: str) -> None:
        self.dispatches.pop(run_id, None)

    def open_job(self, session_id: str) -> Job | None:
        return next((job for job in self.open_jobs() if job.session_id == session_id and not job.reads_only), None)

    def put_job(self, job: Job) -> None:
        self.jobs[job.id] = job

    def drop_finished_jobs(self, added_before: int) -> None:
        for job in list(self.jobs.values()):
            if job.result is not None and job.created_at < added_before:
                del self.jobs[job.id]
