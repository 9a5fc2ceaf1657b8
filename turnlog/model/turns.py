"""The records that take a delegated turn from its submit to its CLI."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from . import limits
from .advice import OPERATION_ID
from .errors import Code, Failure, TurnlogError, quoted
from .records import FileChange, Run, Session, Trigger
from .states import OperationStatus, RunStatus

ROOT = "root"


@dataclass(frozen=True, slots=True)
class Attachment:
    name: str
    mime_type: str
    digest: str
    """The SHA-256 of its bytes, which names its blob."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Turn:
    """How a delegated run is to be executed. It never changes."""

    origin_machine_id: str
    timeout_seconds: float
    origin_lease_id: str | None = None
    """The process that took the request."""
    model: str | None = None
    """As asked for. The run's is what the CLI reported."""
    thinking: str | None = None
    profile: str | None = None
    from_session_id: str | None = None
    attachments: tuple[Attachment, ...] = ()
    depth: int = 0
    """How deeply it was delegated: 0 if a person asked for it, 1 if that run's agent did, and so on."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Submit:
    """What identifies a request, so that a retry of it is recognised."""

    key: str | None
    """The caller's `operationId`."""
    fingerprint: str
    client_id: str
    session_id: str | None
    """The session that is resumed. A start has none."""


@dataclass(frozen=True, slots=True)
class JournalEntry:
    """The journal entry of one submit. One that has a key outlives its run, so that it never runs again."""

    submit: Submit
    run_id: str
    session_id: str
    status: OperationStatus


Operation = JournalEntry  # its name in 0.1.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Admission:
    submit: Submit
    run: Run
    """Queued, with its `session_id`. The store sets its `parent_run_id`."""
    turn: Turn
    prompt: str
    """Redacted, for history."""
    dispatch: bytes
    """The prompt as it will be sent. No query or export reads it."""
    new_session: Session | None = None
    branch_from: str | None = None
    """A run of the session, or `ROOT`. Without one the turn follows the leaf."""
    expected_revision: int | None = None
    interrupt: bool = False
    blobs: Mapping[str, bytes] = field(default_factory=dict)
    """The attachments' bytes, by digest."""


@dataclass(frozen=True, slots=True)
class Admitted:
    session: Session
    run: Run
    replayed: bool


class JobKind(StrEnum):
    REVERT = "revert"
    APPLY = "apply"
    DISCARD = "discard"
    DELETE = "delete"
    DIFF = "diff"
    """Look at the session's worktree, and store its diff."""


@dataclass(frozen=True, slots=True, kw_only=True)
class JobResult:
    files: tuple[FileChange, ...] = ()
    """What was changed or, in a dry run, would be."""
    run_id: str | None = None
    """The run that records a revert."""
    diff_id: str | None = None
    """The diff that was found, or applied."""
    note: str | None = None
    error: Failure | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    """A stored request for work on a session's files, which only its machine can do."""

    id: str
    kind: JobKind
    machine_id: str
    session_id: str
    created_at: int
    client: str
    client_id: str
    run_id: str | None = None
    """The run to revert."""
    paths: tuple[str, ...] = ()
    """Revert only these files and folders."""
    expected_diff: str | None = None
    """Apply only if the session's diff has this id."""
    dry_run: bool = False
    """Only say what would be done."""
    lease_id: str | None = None
    result: JobResult | None = None

    @property
    def request(self) -> tuple[object, ...]:
        """What it asks for. A job with the same request as its session's unfinished one is a retry of that."""
        return self.kind, self.run_id, frozenset(self.paths), self.expected_diff, self.dry_run

    @property
    def reads_only(self) -> bool:
        """Whether it is a mere question to the session's machine, which may be asked beside anything else."""
        return self.kind is JobKind.DIFF


class OperationIdUsed(TurnlogError):
    """A submit's key already stands for another request, or for a run that is gone."""

    def __init__(self, code: Code, submit: Submit, *why: str) -> None:
        super().__init__(code, "The ", OPERATION_ID, f" {quoted(submit.key or '')} ", *why)


def check_same_submit(known: JournalEntry, submit: Submit) -> None:
    """Refuse a submit that has the key of `known` but is no retry of it."""
    if submit.session_id not in (known.submit.session_id, known.session_id):
        raise OperationIdUsed(Code.INVALID_REQUEST, submit, "cannot be used here. Send a new ", OPERATION_ID, ".")
    if submit.fingerprint != known.submit.fingerprint:
        why = f"was used for a different request, which became {known.run_id}. "
        advice = "Repeat that request exactly to get its run, or send a new ", OPERATION_ID, "."
        raise OperationIdUsed(Code.CONFLICT, submit, why, *advice)


def replays_by_content(run: Run, session: Session, now: int) -> bool:
    """Whether the same request from the same client, with no key, gets this run instead of a new one."""
    if run.live:
        return True
    recent = now - (run.finished_at or 0) < limits.REPLAY_AGE
    # A revert is a later run, though not the leaf. After one, or after a discard, the work is no longer there.
    stands = session.active_run_id == session.last_run_id == run.id and not (session.isolated and not session.worktree)
    return run.status is RunStatus.COMPLETED and recent and stands


def claimable(live: Sequence[Run], max_running: int, only: Collection[str] | None = None) -> list[Run]:
    """Which of one machine's live runs, given oldest first, may start now.

    A run holds a slot while it runs, but lends it to the first run that its agent delegates. Up to
    `SLOTLESS_WAITING_RUNS` waiting runs hold none. A turn that interrupts another starts once that one has ended.
    """
    turns = [run for run in live if run.trigger == Trigger.SUBAGENT]
    started = [run for run in turns if run.lease_id]
    sessions = {run.session_id for run in live if run.lease_id}
    callers = Counter(run.caller_run_id for run in started)
    own = [run for run in started if not callers[run.id]]
    waiting = sum(run.status is RunStatus.WAITING for run in own)
    free = max_running - len(own) + min(waiting, limits.SLOTLESS_WAITING_RUNS)
    lenders = {run.id for run in own}
    chosen = []
    for run in turns:
        if run.lease_id or run.session_id in sessions or (only is not None and run.id not in only):
            continue
        if run.caller_run_id in lenders:
            lenders.remove(run.caller_run_id)
        elif free > 0:
            free -= 1
        else:
            continue
        chosen.append(run)
        sessions.add(run.session_id)
    return chosen
