"""The steps of a delegated turn, and the requests that act on a turn or a session."""

from abc import abstractmethod
from collections.abc import Collection
from contextlib import AbstractContextManager
from dataclasses import replace

from turnlog.model import lifecycle, waiting
from turnlog.model.clock import HOUR
from turnlog.model.diffs import SessionDiff
from turnlog.model.errors import Code, Failure, TurnlogError, quoted
from turnlog.model.records import Answer, Interaction, Run, Worktree
from turnlog.model.states import OperationStatus
from turnlog.model.turns import Admission, Admitted, Job, JobResult, JournalEntry, claimable

from ..contract import Store
from . import runs
from .unit_of_work import UnitOfWork


class TurnTransactions(Store):
    """The part of a store that is the same on every backend."""

    @abstractmethod
    def unit_of_work(self, owner: str) -> AbstractContextManager[UnitOfWork]:
        """A transaction that holds the owner's lock. The store's reads on this thread join it."""

    def admit_turn(self, owner: str, admission: Admission) -> Admitted:
        with self.unit_of_work(owner) as work:
            if replayed := self.replay(owner, admission.submit):
                return replayed
            if run := work.run(admission.run.id):
                return Admitted(work.find_session(run.session_id), run, replayed=True)
            return _admit(work, admission)

    def claim_turns(
        self, owner: str, machine_id: str, lease_id: str, max_running: int, only: Collection[str] | None = None
    ) -> list[Run]:
        # Most calls find nothing to start, and those take no lock.
        live = self.live_runs(owner, machine_id)
        if not claimable(live, max_running, only, now=self.now()):
            return live
        with self.unit_of_work(owner) as work:
            live, now = self.live_runs(owner, machine_id), self.now()
            ready = claimable(live, max_running, only, self.open_jobs(owner, machine_id), now)
            chosen = work.unlocked_runs([run.id for run in ready])
            started = {run.id: runs.change(work, run, lifecycle.started(run, lease_id, now)) for run in chosen}
            return [started.get(run.id, run) for run in live]

    def mark_dispatched(self, owner: str, run_id: str, lease_id: str) -> bool:
        with self.unit_of_work(owner) as work:
            run = work.run(run_id)
            if run is None or not lifecycle.may_dispatch(run, lease_id):
                return False
            if run.dispatched_at is None:
                runs.change(work, run, replace(run, dispatched_at=self.now()))
                if not ((turn := self.get_turn(owner, run_id)) and turn.on_limit):
                    work.erase_dispatch(run_id)
            return True

    def cut_over(self, owner: str, run_id: str) -> bool:
        with self.unit_of_work(owner) as work:
            if (operation := work.operation(run_id)) is None:
                return False
            if operation.status is OperationStatus.OPEN:
                work.put_operation(replace(operation, status=OperationStatus.COMMITTED))
                work.put_session(lifecycle.session_after_cut_over(work.find_session(operation.session_id), run_id))
                work.signal(run_id)
            return operation.status is not OperationStatus.FAILED

    def request_stop(self, owner: str, run_id: str) -> Run | None:
        with self.unit_of_work(owner) as work:
            return runs.stop(work, run_id)

    def answer_interaction(self, owner: str, interaction_id: str, answer: Answer) -> Interaction | None:
        with self.unit_of_work(owner) as work:
            interaction = work.interaction(interaction_id)
            if interaction and interaction.answer is None and (run := work.run(interaction.run_id)):
                interaction = replace(interaction, answer=answer)
                work.put_interaction(run.id, interaction)
                runs.change(work, run, replace(run, status=runs.live_status(work, run)))
                work.signal(run.machine_id)
            return interaction

    def set_worktree(self, owner: str, session_id: str, worktree: Worktree | None) -> None:
        with self.unit_of_work(owner) as work:
            if session := work.session(session_id):
                work.put_session(replace(session, worktree=worktree))

    def move_session(self, owner: str, session_id: str, folder: str, resume_command: str | None) -> None:
        with self.unit_of_work(owner) as work:
            if session := work.session(session_id):
                work.put_session(replace(session, folder=folder, resume_command=resume_command))

    def put_diff(self, owner: str, diff: SessionDiff) -> None:
        with self.unit_of_work(owner) as work:
            runs.put_diff(work, diff, self.now())

    def add_job(self, owner: str, job: Job) -> Job:
        with self.unit_of_work(owner) as work:
            if known := self.get_job(owner, job.id):
                return known
            session = None if job.to_server or not job.session_id else work.find_session(job.session_id)
            if not job.reads_only:
                if (other := work.open_job(job.session_id)) and other.request == job.request:
                    return other
                lifecycle.check_job(job, session, other, work.live_runs(session_id=job.session_id))
            work.drop_finished_jobs(self.now() - HOUR)
            work.put_job(job)
            work.signal(job.id, job.machine_id)
            return job

    def claim_job(self, owner: str, job_id: str, lease_id: str, previous: str | None) -> bool:
        with self.unit_of_work(owner) as work:
            job = self.get_job(owner, job_id)
            if job is None or job.result is not None or job.lease_id not in (previous, lease_id):
                return False
            work.put_job(replace(job, lease_id=lease_id))
            work.signal(job_id)
            return True

    def finish_job(self, owner: str, job_id: str, result: JobResult) -> None:
        with self.unit_of_work(owner) as work:
            if (job := self.get_job(owner, job_id)) and job.result is None:
                work.put_job(replace(job, result=result))
                work.signal(job_id, job.machine_id)

    def withdraw_job(self, owner: str, job_id: str, result: JobResult) -> bool:
        with self.unit_of_work(owner):
            if (job := self.get_job(owner, job_id)) is None or job.lease_id or job.result not in (None, result):
                return False
            self.finish_job(owner, job_id, result)
            return True


def _admit(work: UnitOfWork, admission: Admission) -> Admitted:
    if admission.new_session and work.session(admission.new_session.id) is None:
        work.put_session(admission.new_session)
    session = work.find_session(admission.run.session_id)
    live = work.live_runs(session_id=session.id) if session.live_run_id else []
    front = waiting.at_the_front(live)
    lifecycle.check_admission(
        admission,
        session,
        branch=work.run(admission.branch_from) if admission.branch_from else None,
        interruptible=len(front) == 1 and work.operation(front[0].id) is not None,
        job=work.open_job(session.id),
        queued=work.count_queued(),
    )
    if live and not admission.queue:
        _interrupt(work, front[0], live)
        live = []
    waits_on, failure = _dependencies(work, admission.turn.depends_on)
    session, run = lifecycle.admitted(admission, work.find_session(session.id), live, waits_on)
    work.put_session(session)
    run = runs.add(work, run, admission.prompt, live)
    work.add_operation(JournalEntry(admission.submit, run.id, session.id, OperationStatus.OPEN), admission)
    if failure:  # The result is the same whether a dependency fails just before the request or just after it.
        run = runs.cancel(work, run, failure)
    return Admitted(work.find_session(session.id), run, replayed=False)


def _interrupt(work: UnitOfWork, current: Run, live: list[Run]) -> None:
    """Stop the current turn, and cancel those queued behind it, since the new turn takes its place."""
    for name in [run.id for run in live if run is not current]:
        if (queued := work.run(name)) and queued.live:
            runs.cancel(work, queued, waiting.never_sent(current.id, "was interrupted"))
    runs.stop(work, current.id)


def _dependencies(work: UnitOfWork, ids: Collection[str]) -> tuple[list[str], Failure | None]:
    """Those that are still live, and why the turn must not start if one has already ended badly."""
    live, failure = [], None
    for name in ids:
        if (run := runs.latest(work, name)) is None:
            raise TurnlogError(Code.NOT_FOUND, f"There is no run {quoted(name)} to depend on.")
        if run.live:
            live.append(run.id)
        else:
            failure = failure or waiting.dependency_failure(run)
    return live, failure
