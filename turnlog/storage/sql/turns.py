"""Delegated turns in SQL."""

from collections.abc import Collection
from dataclasses import replace

from sqlalchemy import func, select

from turnlog.model import limits
from turnlog.model.errors import Code, TurnlogError, quoted
from turnlog.model.records import Answer, Decision, Interaction, Run, Session, Worktree
from turnlog.model.states import InteractionStatus, OperationStatus, RunStatus
from turnlog.model.turns import (
    ROOT,
    Admission,
    Admitted,
    Submit,
    Turn,
    check_same_submit,
    claimable,
    replays_by_content,
)
from turnlog.storage.logs import DamagedLogError

from .base import SqlBase
from .engines.database import Transaction, unavailable
from .history import read_live
from .jobs import open_job
from .lookups import read_run, read_session
from .rows import decode_all, label
from .statements import having, joined_records, literal
from .tables.history import interactions, runs
from .write import journal, lifecycle
from .write.unit_of_work import UnitOfWork

_QUEUED = select(func.count()).where(having(runs, "owner"), runs.c.status == literal(f"'{RunStatus.QUEUED}'"))
_ANSWERED = joined_records(
    select(interactions.c.record).where(
        having(runs, "owner", "session_id"),
        interactions.c.run_key == runs.c.key,
        interactions.c.status != literal(f"'{InteractionStatus.PENDING}'"),
        interactions.c.record.contains(literal(f"'{Decision.ALLOW_SESSION}'")),
    )
)


class SqlTurns(SqlBase):
    def replay(self, owner: str, submit: Submit) -> Admitted | None:
        with self.db.reading() as tx:
            known = journal.find(tx, owner, submit)
            if known is None:
                return None
            found = _replayed(tx, owner, known.run_id)
        if submit.key is None:
            return found if found and replays_by_content(found.run, found.session, self.now()) else None
        check_same_submit(known, submit)
        if found is None:
            raise TurnlogError(
                Code.NOT_FOUND,
                f"The operationId {quoted(submit.key)} became a run that has since been deleted. "
                "Send a new operationId to run it again.",
            )
        return found

    def admit_turn(self, owner: str, admission: Admission) -> Admitted:
        run = admission.run
        with self.ledger(owner) as ledger:
            if replayed := self.replay(owner, admission.submit) or _replayed(ledger.tx, owner, run.id):
                return replayed
            if admission.new_session and ledger.session(admission.new_session.id) is None:
                ledger.put_session(admission.new_session)
            _check(ledger, ledger.find_session(run.session_id), admission)
            if live := ledger.find_session(run.session_id).live_run_id:
                lifecycle.stop(ledger, ledger.entries([live])[0])
            session = ledger.find_session(run.session_id)
            provider, profile = run.provider or session.provider, admission.turn.profile
            ledger.put_session(
                replace(session, provider=provider, access=run.access, workspace=run.workspace, profile=profile)
            )
            parent = admission.branch_from or session.active_run_id
            run = replace(run, parent_run_id=None if parent == ROOT else parent)
            lifecycle.add_run(ledger, run, admission.prompt)
            journal.add(ledger.tx, owner, admission, session.id)
            return Admitted(ledger.find_session(session.id), run, replayed=False)

    def claim_turns(
        self, owner: str, machine_id: str, lease_id: str, max_running: int, only: Collection[str] | None = None
    ) -> list[Run]:
        # Most calls find nothing to start, and those take no lock.
        live = self.live_runs(owner, machine_id)
        if not claimable(live, max_running, only):
            return live
        with self.ledger(owner) as ledger:
            live, now = read_live(ledger.tx, owner, machine_id), self.now()
            chosen = [run.id for run in claimable(live, max_running, only)]
            ledger.load_runs(chosen, wait=False)
            started = {}
            for entry in ledger.entries(chosen):
                run = replace(
                    entry.run, status=RunStatus.RUNNING, lease_id=lease_id, started_at=now, last_activity_at=now
                )
                ledger.put(entry, run)
                started[run.id] = run
            return [started.get(run.id, run) for run in live]

    def get_turn(self, owner: str, run_id: str) -> Turn | None:
        with self.db.reading() as tx:
            entry = journal.of_run(tx, owner, run_id)
        return entry.turn if entry else None

    def get_dispatch(self, owner: str, run_id: str) -> bytes | None:
        # Under the lock, since the file goes as soon as a stop is committed.
        with self.db.writing(owner) as tx:
            entry = journal.of_run(tx, owner, run_id)
            if entry is None or entry.dispatch is None:
                return None
            try:
                return self.db.logs.read(entry.dispatch, 0, entry.dispatch_size)
            except DamagedLogError:
                message = (
                    f"The prompt that {run_id} was to send is gone, as it is after a restore from a backup. "
                    "Check that its work has not been done, then send it again."
                )
                raise unavailable(message, retryable=False) from None

    def get_blob(self, owner: str, digest: str) -> bytes:
        with self.db.reading() as tx:
            data = journal.read_blob(tx, owner, digest)
        if data is None:
            raise unavailable(f"The attachment {quoted(digest)} is missing or damaged. Send it again.", retryable=False)
        return data

    def mark_dispatched(self, owner: str, run_id: str, lease_id: str) -> bool:
        with self.ledger(owner) as ledger:
            entry = ledger.entry(run_id)
            if entry is None or not entry.run.live:
                return False
            if entry.run.lease_id != lease_id or entry.run.stop_requested_at is not None:
                return False
            if entry.run.dispatched_at is None:
                ledger.put(entry, replace(entry.run, dispatched_at=self.now()))
                if own := journal.of_run(ledger.tx, owner, run_id):
                    journal.erase_dispatch(ledger.tx, owner, own)
            return True

    def cut_over(self, owner: str, run_id: str) -> bool:
        with self.ledger(owner) as ledger:
            entry = journal.of_run(ledger.tx, owner, run_id)
            if entry is None or entry.turn is None:
                return False
            operation = entry.operation
            if operation.status is OperationStatus.OPEN:
                journal.settle(ledger.tx, owner, operation, OperationStatus.COMMITTED)
                session = ledger.find_session(operation.session_id)
                ledger.put_session(replace(session, active_run_id=run_id, revision=session.revision + 1))
                ledger.signal(run_id)
            return operation.status is not OperationStatus.FAILED

    def request_stop(self, owner: str, run_id: str) -> Run | None:
        with self.ledger(owner) as ledger:
            entry = ledger.entry(run_id)
            if entry is None:
                return None
            lifecycle.stop(ledger, entry)
            return entry.run

    def answer_interaction(self, owner: str, interaction_id: str, answer: Answer) -> Interaction | None:
        with self.ledger(owner) as ledger:
            interaction = ledger.interaction(interaction_id)
            if interaction is None or interaction.answer is not None:
                return interaction
            [entry] = ledger.entries([interaction.run_id])
            answered = entry.interactions[interaction_id] = replace(interaction, answer=answer)
            ledger.put(entry, replace(entry.run, **lifecycle.derived_fields(ledger, entry)))
            ledger.signal(entry.run.machine_id)
            return answered

    def session_grants(self, owner: str, session_id: str) -> frozenset[str]:
        with self.db.reading() as tx:
            answered = decode_all(Interaction, tx.scalar(_ANSWERED, owner=owner, session_id=label(session_id)))
        remembered = (each for each in answered if each.answer and each.answer.decision is Decision.ALLOW_SESSION)
        return frozenset(grant for each in remembered for grant in each.grants)

    def set_worktree(self, owner: str, session_id: str, worktree: Worktree | None) -> None:
        with self.ledger(owner) as ledger:
            if session := ledger.session(session_id):
                ledger.put_session(replace(session, worktree=worktree))


def _replayed(tx: Transaction, owner: str, run_id: str) -> Admitted | None:
    run = read_run(tx, owner, run_id)
    session = read_session(tx, owner, run.session_id) if run and run.session_id else None
    return Admitted(session, run, replayed=True) if run and session else None


def _check(ledger: UnitOfWork, session: Session, admission: Admission) -> None:
    tx, owner = ledger.tx, ledger.owner
    if (branch := admission.branch_from) and branch != ROOT:
        parent = read_run(tx, owner, branch)
        if parent is None or parent.session_id != session.id:
            message = f"The session {session.id} has no run {quoted(branch)}. Get the session to see its runs."
            raise TurnlogError(Code.NOT_FOUND, message)
    if session.live_run_id:
        live = ledger.live(session_id=session.id)
        if not (admission.interrupt and len(live) == 1 and journal.of_run(tx, owner, session.live_run_id)):
            raise lifecycle.busy(session.id, session.live_run_id)
    if job := open_job(tx, owner, session.id):
        raise lifecycle.busy(session.id, f"a request to {job.kind}")
    if admission.expected_revision not in (None, session.revision):
        raise TurnlogError(
            Code.CONFLICT,
            f"The session is at revision {session.revision}, not {admission.expected_revision}. "
            "Read it again before you go on.",
        )
    if tx.scalar(_QUEUED, owner=owner) >= limits.QUEUED_RUNS:
        raise TurnlogError(
            Code.LIMIT_EXCEEDED,
            f"The limit of {limits.QUEUED_RUNS} queued runs is reached. Wait for some to start, or stop some.",
        )
