"""The unit of work on one owner's rows in memory."""

from collections.abc import Collection

from turnlog.model.clock import Clock
from turnlog.model.records import Interaction, Part, Run, Session, ToolCall
from turnlog.model.states import RunStatus, is_live
from turnlog.model.turns import Admission, Job, JournalEntry
from turnlog.model.updates import CallUpdate, RunEnd

from ..transactions.unit_of_work import UnitOfWork
from .rows import Rows


class MemoryUnitOfWork(UnitOfWork):
    def __init__(self, rows: Rows, now: Clock, topics: set[str]) -> None:
        self.rows, self.now, self.topics = rows, now, topics

    def session(self, session_id: str) -> Session | None:
        return self.rows.sessions.get(session_id)

    def put_session(self, session: Session) -> None:
        self.rows.sessions[session.id] = session

    def run(self, run_id: str) -> Run | None:
        return self.rows.runs.get(run_id)

    def unlocked_runs(self, ids: Collection[str]) -> list[Run]:
        return [self.rows.runs[run_id] for run_id in ids]

    def live_runs(self, *, session_id: str | None = None, caller_run_id: str | None = None) -> list[Run]:
        if session_id:
            return [run for run in self.rows.live_runs() if run.session_id == session_id]
        return [run for run in self.rows.live_runs() if run.caller_run_id == caller_run_id]

    def add_run(self, run: Run, prompt: str | None) -> None:
        self.put_run(run)
        self.rows.put_text(run.id, Part.PROMPT, prompt)

    def put_run(self, run: Run) -> None:
        self.rows.runs[run.id] = run
        if run.live:
            self.rows.live[run.id] = None
        else:
            self.rows.live.pop(run.id, None)

    def call(self, call_id: str) -> ToolCall | None:
        return self.rows.calls.get(call_id)

    def running_calls(self, run_id: str) -> list[ToolCall]:
        return [call for call in self.rows.calls_of(run_id) if is_live(call.status)]

    def put_call(self, run_id: str, update: CallUpdate) -> None:
        rows, call = self.rows, update.call
        if call.id not in rows.calls:
            rows.call_ids[run_id] = (*rows.call_ids.get(run_id, ()), call.id)
        rows.calls[call.id] = call
        rows.put_text(call.id, Part.ARGUMENTS, update.arguments)
        rows.put_text(call.id, Part.RESULT, update.result)

    def interaction(self, interaction_id: str) -> Interaction | None:
        return self.rows.interactions.get(interaction_id)

    def pending_interactions(self, run_id: str) -> list[Interaction]:
        return [each for each in self.rows.interactions_of(run_id) if each.answer is None]

    def put_interaction(self, run_id: str, interaction: Interaction) -> None:
        if interaction.id not in self.rows.interactions:
            self.rows.interaction_ids[run_id] = (*self.rows.interaction_ids.get(run_id, ()), interaction.id)
        self.rows.interactions[interaction.id] = interaction

    def part_size(self, run_id: str, part: Part) -> int:
        return len(self.rows.parts.get((run_id, part), b""))

    def append(self, run_id: str, part: Part, data: bytes) -> None:
        self.rows.extend(run_id, part, data)

    def close_parts(self, run_id: str, end: RunEnd) -> None:
        self.rows.put_text(run_id, Part.RESULT, end.result)
        if end.receipt is not None:
            self.rows.receipts[run_id] = end.receipt

    def count_queued(self) -> int:
        return sum(run.status is RunStatus.QUEUED for run in self.rows.live_runs())

    def operation(self, run_id: str) -> JournalEntry | None:
        return self.rows.operations[run_id] if run_id in self.rows.turns else None

    def follows_leaf(self, run_id: str) -> bool:
        return run_id in self.rows.following_leaf

    def add_operation(self, operation: JournalEntry, admission: Admission) -> None:
        rows, run = self.rows, admission.run
        rows.operations[run.id], rows.admitted_at[run.id] = operation, run.created_at
        rows.turns[run.id], rows.dispatches[run.id] = admission.turn, admission.dispatch
        rows.blobs.update(admission.blobs)
        if admission.branch_from is None:
            rows.following_leaf[run.id] = None

    def put_operation(self, operation: JournalEntry) -> None:
        self.rows.operations[operation.run_id] = operation

    def erase_dispatch(self, run_id: str) -> None:
        self.rows.dispatches.pop(run_id, None)

    def open_job(self, session_id: str) -> Job | None:
        return next((job for job in self.rows.open_jobs() if job.session_id == session_id), None)

    def put_job(self, job: Job) -> None:
        self.rows.jobs[job.id] = job

    def drop_finished_jobs(self, added_before: int) -> None:
        for job in list(self.rows.jobs.values()):
            if job.result is not None and job.created_at < added_before:
                del self.rows.jobs[job.id]
