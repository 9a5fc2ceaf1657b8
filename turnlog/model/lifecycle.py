"""The rules of a run's life: how each step changes a run, its children and its session, and when it is refused.

They are pure functions. `storage.transactions` applies them for every store, and history's overlay applies them
to ends that are not stored yet. What an update does to a run's own fields is `updates.updated`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import reduce

from . import limits
from .advice import OPERATION_ID, Argument
from .diffs import SessionDiff
from .errors import Code, Failure, TurnlogError, quoted
from .records import LANDING_TRIGGERS, Answer, Interaction, Landing, Run, Session, SessionOutcome, ToolCall, Trigger
from .states import CallStatus, InteractionStatus, RunStatus, advance, is_live
from .turns import (
    ROOT,
    Admission,
    Admitted,
    Continuation,
    Job,
    JobKind,
    JournalEntry,
    OperationIdUsed,
    Submit,
    Turn,
    check_same_submit,
    replays_by_content,
)
from .updates import Append, RunEnd, RunUpdate
from .waiting import at_the_front, last_in_line

# A run's children


def merged_call(known: ToolCall | None, call: ToolCall, run_id: str) -> ToolCall | None:
    """The call to store for this run, or `None` to drop the update. A call keeps its first terminal status."""
    if known is None:
        return call
    if known.run_id != run_id:
        return None
    if is_live(known.status):
        return call
    return None if is_live(call.status) else replace(call, status=known.status)


def merged_interaction(known: Interaction | None, interaction: Interaction, run_id: str) -> Interaction | None:
    """The interaction to store for this run, or `None` to drop the update. Only its first answer changes it."""
    if known is None:
        return interaction
    return replace(known, answer=interaction.answer) if known.run_id == run_id and known.answer is None else None


def appended_bytes(append: Append, size: int) -> bytes | None:
    """What an append adds to a part of `size` bytes, or `None` if it would leave a gap and is dropped."""
    return append.text.encode()[size - append.offset :] if append.offset <= size else None


def sealed_call(call: ToolCall) -> ToolCall:
    """The call once its run has ended. If it was running, its own end was never seen, so it gets no time."""
    return replace(call, status=advance(call.status, CallStatus.CANCELLED))


def sealed_interaction(interaction: Interaction, end: RunEnd) -> Interaction:
    """The interaction once its run has ended."""
    cancelled = Answer(status=InteractionStatus.CANCELLED, at=end.finished_at)
    return replace(interaction, answer=interaction.answer or cancelled)


# A run


def started(run: Run, lease_id: str, now: int) -> Run:
    now = max(now, run.created_at)
    return replace(run, status=RunStatus.RUNNING, lease_id=lease_id, started_at=now, last_activity_at=now)


def may_dispatch(run: Run, lease_id: str) -> bool:
    return run.live and run.lease_id == lease_id and run.stop_requested_at is None


def live_status(run: Run, *, pending: bool) -> RunStatus:
    """A run that has started is `waiting` exactly while one of its interactions is pending."""
    if run.status is RunStatus.QUEUED:
        return run.status
    return advance(run.status, RunStatus.WAITING if pending else RunStatus.RUNNING)


def asked_to_stop(run: Run, now: int) -> tuple[Run, RunUpdate | None] | None:
    """`None` if a stop changes nothing. A queued run has no process to end it, so its end comes with it."""
    if not run.live or run.stop_requested_at is not None:
        return None
    return replace(run, stop_requested_at=now), cancellation(run, now) if run.status is RunStatus.QUEUED else None


def cancellation(queued: Run, now: int, why: Failure | None = None) -> RunUpdate:
    end = RunEnd(status=RunStatus.CANCELLED, finished_at=now, error=why)
    return RunUpdate(run_id=queued.id, at=now, end=end, if_unclaimed=True)


def revocations(queued: Sequence[Run], now: int) -> list[RunUpdate]:
    """The ends of these turns, given oldest first, whose client has lost its access. Each names that as its cause."""
    why = Failure(Code.FORBIDDEN, "This prompt was never sent, since the client that asked for it has lost its access.")
    return [cancellation(run, now, why) for run in reversed(queued)]


# A session


def next_time(session: Session | None, now: int) -> int:
    """The `created_at` of its next run. Runs are listed by that, so it rises even after the clock was set back."""
    return max(now, session.updated_at + 1) if session else now


def _current(live: Sequence[Run]) -> str | None:
    """A session's `live_run_id`, given its live runs, oldest first."""
    return front[-1].id if (front := at_the_front(live)) else None


def _goes_ahead(session: Session, run: Run) -> bool:
    """A continuation or a revert comes before the turns that wait in its session."""
    return bool(session.live_run_id and (run.continues_run_id or run.trigger == Trigger.REVERT))


def session_with_run(session: Session, run: Run, earlier: Sequence[Run] = ()) -> Session:
    """The session once this run is added to it. `earlier` is the live runs that it may be queued behind."""
    if not (_goes_ahead(session, run) or run.trigger in LANDING_TRIGGERS):
        session = replace(session, last_run_id=run.id, last_run_status=run.status)
    live_run_id = _current([*earlier, run]) if run.live else session.live_run_id
    return replace(session, live_run_id=live_run_id, updated_at=max(session.updated_at, run.created_at))


def session_with_turn(session: Session, run: Run, turn: Turn) -> Session:
    """A session has the settings of its last turn."""
    if _goes_ahead(session, run):
        return session
    provider = run.provider or session.provider
    return replace(session, provider=provider, access=run.access, workspace=run.workspace, profile=turn.profile)


def session_with_continuation(session: Session, continuation: Continuation) -> Session:
    """The session once the continuation is added. `session` must have the end of the run that it continues."""
    return session_with_run(session_with_turn(session, continuation.run, continuation.turn), continuation.run)


def session_with_status(session: Session, run: Run) -> Session:
    """The session once the status of one of its runs has changed."""
    return replace(session, last_run_status=run.status) if session.last_run_id == run.id else session


def session_with_update(session: Session, update: RunUpdate) -> Session:
    session = reduce(session_with_diff, update.diffs, session)
    session = session_with_landing(session, update.landing) if update.landing else session
    return replace(session, resume_command=update.resume_command or session.resume_command)


def session_after_cut_over(session: Session, run_id: str) -> Session:
    return replace(session, active_run_id=run_id, revision=session.revision + 1)


def session_after_end(session: Session, ended: Run, still_live: Sequence[Run], *, operation_failed: bool) -> Session:
    """The session once a run has left it. `still_live` is its other live runs, oldest first.

    An operation fails if its run ends before the cut-over. That raises the revision, as the cut-over would have.
    """
    return replace(
        session_with_status(session, ended),
        live_run_id=_current(still_live),
        updated_at=max(session.updated_at, ended.finished_at or 0),
        revision=session.revision + operation_failed,
    )


# Admitting turns and jobs


def no_session(session_id: str | None) -> TurnlogError:
    message = f"There is no session {quoted(session_id or '')}. List the sessions to find its id."
    return TurnlogError(Code.NOT_FOUND, message)


class SessionHasLiveRun(TurnlogError):
    """The kind of `busy` that `queue` and `interrupt` get past."""


class StaleRevision(TurnlogError):
    """The kind of `conflict` in which a session has gone on since its caller read it."""


def _busy(session: Session, with_what: str) -> str:
    return f"The session {session.id} is busy with {with_what}. Wait for it to end."


def check_idle(session: Session) -> None:
    if session.live_run_id:
        raise TurnlogError(Code.BUSY, _busy(session, session.live_run_id))


def check_none_started(session: Session, live: Sequence[Run]) -> None:
    """A turn that has not started holds no folder, so it is in the way of no work on the session's files."""
    if started := next((run for run in live if run.status is not RunStatus.QUEUED), None):
        raise TurnlogError(Code.BUSY, _busy(session, started.id))


def check_job(job: Job, session: Session | None, unfinished: Job | None, live: Sequence[Run]) -> None:
    """A request to a server has no session."""
    if session is None:
        if unfinished:
            raise TurnlogError(Code.BUSY, f"The server is still busy with an earlier {unfinished.kind}. Try again.")
        return
    check_no_job(session, unfinished)
    check_none_started(session, live)
    if live and job.kind in (JobKind.DISCARD, JobKind.DELETE):
        message = f"The session {session.id} has queued turns, first {session.live_run_id}. Stop it to cancel them."
        raise TurnlogError(Code.BUSY, message)


def check_no_job(session: Session, unfinished: Job | None) -> None:
    if unfinished:
        raise TurnlogError(Code.BUSY, _busy(session, f"a request to {unfinished.kind}"))


def replay_of(
    submit: Submit, known: JournalEntry, found: Admitted | None, now: int, last: Run | None = None
) -> Admitted | None:
    """What a submit gets that matches `known`. `found` is that operation's run, unless it has been deleted.

    `last` is the last of the turns that continue that run. The task stands or falls with it.
    """
    if submit.key is None:
        return found if found and replays_by_content(last or found.run, found.session, now) else None
    check_same_submit(known, submit)
    if found is None:
        why = "became a run that has since been deleted. Send a new ", OPERATION_ID, " to run it again."
        raise OperationIdUsed(Code.NOT_FOUND, submit, *why)
    return found


def check_admission(
    admission: Admission, session: Session, *, branch: Run | None, interruptible: bool, job: Job | None, queued: int
) -> None:
    """Raise the first refusal that applies.

    `branch` is the stored run that `branch_from` names, `interruptible` whether the session has only one live run
    at its front, which is a turn, `job` its unfinished job, and `queued` the number of the owner's queued runs.
    """
    if (name := admission.branch_from) and name != ROOT and (branch is None or branch.session_id != session.id):
        message = f"The session {session.id} has no run {quoted(name)}. Get the session to see its runs."
        raise TurnlogError(Code.NOT_FOUND, message)
    if session.live_run_id and not (admission.queue or (admission.interrupt and interruptible)):
        ways = "use ", Argument("queue"), " to run after it, or ", Argument("interrupt"), " to stop it first."
        busy = f"The session {session.id} is busy with {session.live_run_id}. Wait for it to end, or "
        raise SessionHasLiveRun(Code.BUSY, busy, *ways)
    if not admission.queue:
        check_no_job(session, job)
    if admission.expected_revision not in (None, session.revision):
        raise StaleRevision(
            Code.CONFLICT,
            f"The session is at revision {session.revision}, not {admission.expected_revision}. "
            "Read it again before you go on.",
        )
    if queued >= limits.QUEUED_RUNS:
        raise TurnlogError(
            Code.LIMIT_EXCEEDED,
            f"The limit of {limits.QUEUED_RUNS} queued runs is reached. Wait for some to start, or stop some.",
        )


def admitted(
    admission: Admission, session: Session, earlier: Sequence[Run], dependencies: Sequence[str]
) -> tuple[Session, Run]:
    """The session with the turn's settings, and the turn's run with its parent and what it waits on.

    `earlier` is the session's live runs that it is queued behind, and `dependencies` those of its own that are live.
    """
    behind = last_in_line(earlier)
    run = replace(admission.run, waits_on=tuple(dict.fromkeys((*behind, *dependencies))))
    parent = admission.branch_from or (behind[-1] if behind else session.active_run_id)
    return session_with_turn(session, run, admission.turn), replace(
        run, parent_run_id=None if parent == ROOT else parent
    )


def session_with_landing(session: Session, landing: Landing) -> Session:
    return replace(session, landing=landing, newer_work=False)


def outlives_discard(session: Session, *, drops_work: bool) -> bool:
    """Discarding a worktree whose work has all been applied, published or merged only tidies up."""
    if session.landing is None or session.newer_work:
        return False
    return session.landing.outcome in (SessionOutcome.APPLIED, SessionOutcome.PUBLISHED) or not drops_work


def session_with_diff(session: Session, diff: SessionDiff) -> Session:
    """The session once its machine has looked at its files."""
    if diff.session_id != session.id:
        return session
    if session.worktree and diff.branch:
        session = replace(session, worktree=replace(session.worktree, branch=diff.branch))
    if session.landing and diff.contents:
        session = replace(session, newer_work=diff.contents != session.landing.contents)
    return session


class _Effect(Enum):
    WHOLE = auto()
    PART = auto()
    NONE = auto()


def _own_effect(revert: Run) -> _Effect:
    return _Effect.PART if (revert.trigger_meta or {}).get("partial") else _Effect.WHOLE


def reverted_by(revert: Run, find: Callable[[str], Run | None]) -> Iterator[Run]:
    """The runs whose `reverted_by` a new revert changes. Reverting a revert brings that one's run back, and so on."""
    effect = _own_effect(revert)
    while revert.trigger == Trigger.REVERT and (run := find((revert.trigger_meta or {}).get("revertedRunId", ""))):
        if (by := revert.id if effect is _Effect.WHOLE else None) != run.reverted_by and not run.damaged:
            yield replace(run, reverted_by=by)
        effect = {_Effect.WHOLE: _Effect.NONE, _Effect.PART: _Effect.PART, _Effect.NONE: _own_effect(run)}[effect]
        revert = run
