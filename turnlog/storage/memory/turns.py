"""Delegated turns, jobs and machines in memory."""

import hashlib
from collections.abc import Collection
from dataclasses import replace

from turnlog.model import limits
from turnlog.model.clock import HOUR
from turnlog.model.errors import Code, TurnlogError, quoted
from turnlog.model.machines import Machine
from turnlog.model.records import Answer, Decision, Interaction, Run, Session, Worktree
from turnlog.model.states import OperationStatus, RunStatus, is_live
from turnlog.model.turns import (
    ROOT,
    Admission,
    Admitted,
    Job,
    JobResult,
    JournalEntry,
    Submit,
    Turn,
    check_same_submit,
    claimable,
    replays_by_content,
)

from .base import MemoryBase
from .recording import add_run, busy, find_session, stop, with_children
from .rows import Rows


class MemoryTurns(MemoryBase):
    def replay(self, owner: str, submit: Submit) -> Admitted | None:
        with self.reading(owner) as rows:
            return _by_key(rows, submit) if submit.key is not None else _by_content(rows, submit, self.now())

    def admit_turn(self, owner: str, admission: Admission) -> Admitted:
        run = admission.run
        with self.writing(owner) as rows:
            if replayed := self.replay(owner, admission.submit):
                return replayed
            if run.id in rows.runs:
                return _replayed(rows, rows.runs[run.id])
            if admission.new_session:
                rows.sessions.setdefault(admission.new_session.id, admission.new_session)
            session = find_session(rows, run.session_id)
            _check(rows, session, admission)
            if session.live_run_id:
                stop(rows, session.live_run_id, self.now())
            session = rows.sessions[session.id]
            rows.sessions[session.id] = replace(
                session,
                provider=run.provider or session.provider,
                access=run.access,
                workspace=run.workspace,
                profile=admission.turn.profile,
            )
            parent = admission.branch_from or session.active_run_id
            run = add_run(rows, replace(run, parent_run_id=None if parent == ROOT else parent), admission.prompt)
            if admission.branch_from is None:
                rows.following_leaf[run.id] = None
            rows.turns[run.id] = admission.turn
            rows.dispatches[run.id] = admission.dispatch
            rows.operations[run.id] = JournalEntry(admission.submit, run.id, session.id, OperationStatus.OPEN)
            rows.admitted_at[run.id] = run.created_at
            rows.blobs.update(admission.blobs)
            return Admitted(rows.sessions[session.id], run, replayed=False)

    def claim_turns(
        self, owner: str, machine_id: str, lease_id: str, max_running: int, only: Collection[str] | None = None
    ) -> list[Run]:
        with self.writing(owner) as rows:
            now = self.now()
            for run in claimable(rows.live_runs(machine_id), max_running, only):
                rows.put_run(
                    replace(run, status=RunStatus.RUNNING, lease_id=lease_id, started_at=now, last_activity_at=now)
                )
            return rows.live_runs(machine_id)

    def get_turn(self, owner: str, run_id: str) -> Turn | None:
        with self.reading(owner) as rows:
            return rows.turns.get(run_id)

    def get_dispatch(self, owner: str, run_id: str) -> bytes | None:
        with self.reading(owner) as rows:
            return rows.dispatches.get(run_id)

    def get_blob(self, owner: str, digest: str) -> bytes:
        with self.reading(owner) as rows:
            data = rows.blobs.get(digest)
        if data is None or hashlib.sha256(data).hexdigest() != digest:
            message = f"The attachment {digest} is missing or damaged. Send it again."
            raise TurnlogError(Code.STORAGE_UNAVAILABLE, message, retryable=False)
        return data

    def mark_dispatched(self, owner: str, run_id: str, lease_id: str) -> bool:
        with self.writing(owner) as rows:
            run = rows.runs.get(run_id)
            if run is None or not run.live or run.lease_id != lease_id or run.stop_requested_at is not None:
                return False
            if run.dispatched_at is None:
                rows.put_run(replace(run, dispatched_at=self.now()))
                rows.dispatches.pop(run_id, None)
            return True

    def cut_over(self, owner: str, run_id: str) -> bool:
        with self.writing(owner) as rows:
            operation = rows.operations.get(run_id)
            if operation is None or run_id not in rows.runs:
                return False
            if is_live(operation.status):
                rows.operations[run_id] = replace(operation, status=OperationStatus.COMMITTED)
                session = rows.sessions[operation.session_id]
                rows.sessions[session.id] = replace(session, active_run_id=run_id, revision=session.revision + 1)
                rows.signal(run_id)
            return operation.status is not OperationStatus.FAILED

    def request_stop(self, owner: str, run_id: str) -> Run | None:
        with self.writing(owner) as rows:
            if run_id in rows.runs:
                stop(rows, run_id, self.now())
            return rows.runs.get(run_id)

    def answer_interaction(self, owner: str, interaction_id: str, answer: Answer) -> Interaction | None:
        with self.writing(owner) as rows:
            interaction = rows.interactions.get(interaction_id)
            if interaction is None or interaction.answer is not None:
                return interaction
            rows.interactions[interaction_id] = replace(interaction, answer=answer)
            run = rows.put_run(with_children(rows, rows.runs[interaction.run_id]))
            rows.signal(run.machine_id)
            return rows.interactions[interaction_id]

    def session_grants(self, owner: str, session_id: str) -> frozenset[str]:
        with self.reading(owner) as rows:
            return frozenset(
                grant
                for interaction in rows.interactions.values()
                if interaction.answer and interaction.answer.decision is Decision.ALLOW_SESSION
                if rows.runs[interaction.run_id].session_id == session_id
                for grant in interaction.grants
            )

    def set_worktree(self, owner: str, session_id: str, worktree: Worktree | None) -> None:
        with self.writing(owner) as rows:
            if session := rows.sessions.get(session_id):
                rows.sessions[session_id] = replace(session, worktree=worktree)

    def add_job(self, owner: str, job: Job) -> Job:
        with self.writing(owner) as rows:
            if job.id in rows.jobs:
                return rows.jobs[job.id]
            session = find_session(rows, job.session_id)
            if other := _open_job(rows, session):
                if (other.kind, other.run_id) == (job.kind, job.run_id):
                    return other
                raise busy(session.id, f"a request to {other.kind}")
            if session.live_run_id:
                raise busy(session.id, session.live_run_id)
            for old in list(rows.jobs.values()):
                if old.result is not None and self.now() - old.created_at > HOUR:
                    del rows.jobs[old.id]
            rows.jobs[job.id] = job
            rows.signal(job.id, job.machine_id)
            return job

    def open_jobs(self, owner: str, machine_id: str) -> list[Job]:
        with self.reading(owner) as rows:
            return [job for job in rows.open_jobs() if job.machine_id == machine_id]

    def claim_job(self, owner: str, job_id: str, lease_id: str, previous: str | None) -> bool:
        with self.writing(owner) as rows:
            job = rows.jobs.get(job_id)
            if job is None or job.result is not None or job.lease_id not in (previous, lease_id):
                return False
            rows.jobs[job_id] = replace(job, lease_id=lease_id)
            rows.signal(job_id)
            return True

    def finish_job(self, owner: str, job_id: str, result: JobResult) -> None:
        with self.writing(owner) as rows:
            if (job := rows.jobs.get(job_id)) and job.result is None:
                rows.jobs[job_id] = replace(job, result=result)
                rows.signal(job_id)

    def get_job(self, owner: str, job_id: str) -> Job | None:
        with self.reading(owner) as rows:
            return rows.jobs.get(job_id)

    def announce(self, owner: str, machine: Machine) -> None:
        with self.writing(owner) as rows:
            rows.machines[machine.id] = machine

    def list_machines(self, owner: str) -> list[Machine]:
        with self.reading(owner) as rows:
            return sorted(rows.machines.values(), key=lambda machine: (machine.name, machine.id))

    def forget_machine(self, owner: str, machine_id: str) -> None:
        with self.writing(owner) as rows:
            rows.machines.pop(machine_id, None)


def _replayed(rows: Rows, run: Run) -> Admitted:
    return Admitted(find_session(rows, run.session_id), run, replayed=True)


def _by_key(rows: Rows, submit: Submit) -> Admitted | None:
    known = next((each for each in rows.operations.values() if each.submit.key == submit.key), None)
    if known is None:
        return None
    check_same_submit(known, submit)
    if known.run_id not in rows.runs:
        raise TurnlogError(
            Code.NOT_FOUND,
            f"The operationId {quoted(submit.key or '')} became a run that has since been deleted. "
            "Send a new operationId to run it again.",
        )
    return _replayed(rows, rows.runs[known.run_id])


def _by_content(rows: Rows, submit: Submit, now: int) -> Admitted | None:
    same = [
        (rows.admitted_at[each.run_id], each.run_id)
        for each in rows.operations.values()
        if (each.submit.client_id, each.submit.fingerprint) == (submit.client_id, submit.fingerprint)
    ]
    run = rows.runs.get(max(same)[1]) if same else None
    if run is None or not replays_by_content(run, find_session(rows, run.session_id), now):
        return None
    return _replayed(rows, run)


def _open_job(rows: Rows, session: Session) -> Job | None:
    return next((job for job in rows.open_jobs() if job.session_id == session.id), None)


def _check(rows: Rows, session: Session, admission: Admission) -> None:
    if (branch := admission.branch_from) and branch != ROOT:
        parent = rows.runs.get(branch)
        if parent is None or parent.session_id != session.id:
            message = f"The session {session.id} has no run {quoted(branch)}. Get the session to see its runs."
            raise TurnlogError(Code.NOT_FOUND, message)
    live = rows.live_in(session.id)
    if live and not (admission.interrupt and len(live) == 1 and live[0].id in rows.turns):
        raise busy(session.id, live[-1].id)
    if job := _open_job(rows, session):
        raise busy(session.id, f"a request to {job.kind}")
    if admission.expected_revision not in (None, session.revision):
        raise TurnlogError(
            Code.CONFLICT,
            f"The session is at revision {session.revision}, not {admission.expected_revision}. "
            "Read it again before you go on.",
        )
    if sum(run.status is RunStatus.QUEUED for run in rows.live_runs()) >= limits.QUEUED_RUNS:
        raise TurnlogError(
            Code.LIMIT_EXCEEDED,
            f"The limit of {limits.QUEUED_RUNS} queued runs is reached. Wait for some to start, or stop some.",
        )
