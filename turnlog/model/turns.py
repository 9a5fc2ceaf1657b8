"""The records that take a delegated turn from its submit to its CLI."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from . import limits
from .advice import OPERATION_ID
from .errors import Code, Failure, TurnlogError, quoted
from .folders import FilePage, FileRequest, GitStatus
from .records import FileChange, Json, Run, Session, Trigger
from .spending.caps import Caps
from .states import OperationStatus, RunStatus
from .waiting import Area, obstacle

ROOT = "root"
WAIT = "wait"
"""The entry of `on_limit` that names no target."""


@dataclass(frozen=True, slots=True)
class Attachment:
    name: str
    mime_type: str
    digest: str
    """The SHA-256 of its bytes, which names its blob."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Assignee:
    """Who a turn is given to."""

    provider: str
    profile: str | None = None
    model: str | None = None
    thinking: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class LimitProgress:
    """What `on_limit` has done so far for one task."""

    limited: tuple[Assignee, ...] = ()
    """Who has met a limit, one for each provider."""
    passed_over: tuple[str, ...] = ()
    """The providers that have met one since the last wait."""
    waits: int = 0
    since: int | None = None
    """When the first limit was met."""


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
    sees_others: bool = True
    """Whether its client may be told of other clients' turns in that session."""
    attachments: tuple[Attachment, ...] = ()
    depth: int = 0
    """How deeply it was delegated: 0 if a person asked for it, 1 if that run's agent did, and so on."""
    depends_on: tuple[str, ...] = ()
    """As asked for. The run's `waits_on` has what is still to end."""
    starts_from: str | None = None
    """The session whose worktree holds the work that this one's new worktree begins with."""
    on_limit: tuple[str, ...] = ()
    """Targets and `WAIT`. With any, the dispatch record lasts until the run ends, for an agent that takes over."""
    asked_on_limit: tuple[str, ...] | None = None
    """Set if `on_limit` is a request's, and not a profile's or a workspace's. Later turns inherit only this."""
    progress: LimitProgress = LimitProgress()
    skip_checks: bool = False
    expects_checks: bool = False
    """Whether its workspace had checks for the process that took the request. The one that runs it may differ."""
    fix_rounds: int = 0
    """How many fix rounds its task may use."""
    asked_fix_rounds: int | None = None
    """Set if `fix_rounds` is a request's, and not from settings. Later turns inherit only this."""
    fix_round: int = 0
    """The number of the fix round that it is, or that it continues. 0 for the turn that was asked for."""
    caps: Caps = field(default_factory=Caps)
    result_schema: Json | None = None
    """With its texts redacted, as an answer's are."""
    rejected_answer: str | None = None
    """The SHA-256 of the answer that this fix round sends back."""
    reply_by: int | None = None
    """Until when the request's reply waited for the run."""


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
    """Queued, with its `session_id`. The store sets its `parent_run_id` and `waits_on`."""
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
    queue: bool = False
    """Go behind the session's live runs."""
    blobs: Mapping[str, bytes] = field(default_factory=dict)
    """The attachments' bytes, by digest."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Continuation:
    """A turn that turnlog stores with a run's end, to go on with that run's task.

    It passes through the outbox, so it holds no true prompt: the store hands it its predecessor's dispatch record.
    """

    run: Run
    """Queued, with its `continues_run_id` and its `parent_run_id`."""
    turn: Turn
    prompt: str
    """turnlog's own words to the agent, redacted."""

    @property
    def admission(self) -> Admission:
        run = self.run
        submit = Submit(key=None, fingerprint=run.id, client_id=run.client_id or "", session_id=run.session_id)
        parent = run.parent_run_id or ROOT
        return Admission(submit=submit, run=run, turn=self.turn, prompt=self.prompt, dispatch=b"", branch_from=parent)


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
    COMMIT = "commit"
    PUBLISH = "publish"
    DIFF = "diff"
    """Look at the session's worktree, and store its diff."""
    FILE = "file"
    """Read a page of a file of the session or, without one, of a workspace."""
    GIT_STATUS = "git status"
    RELOAD = "reload"
    DRAIN = "drain"


SERVER_GONE = Failure(Code.INTERRUPTED, "The server exited before it could do this.")


@dataclass(frozen=True, slots=True, kw_only=True)
class JobResult:
    files: tuple[FileChange, ...] = ()
    """What was changed or, in a dry run, would be."""
    run_id: str | None = None
    """The run that records a revert, a commit or a publish."""
    diff_id: str | None = None
    """The diff that was found, or applied."""
    commit: str | None = None
    pushed: tuple[str, ...] = ()
    """The commits that the remote lacked, each with its subject."""
    pushed_to: str | None = None
    """The remote's branch, which need not have the name of the worktree's."""
    url: str | None = None
    """The pull request's."""
    page: FilePage | None = None
    statuses: dict[str, GitStatus] = field(default_factory=dict)
    """By each workspace's path."""
    note: str | None = None
    error: Failure | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    """A stored request for work on a session's files, which only its machine can do, or to one running `serve`."""

    id: str
    kind: JobKind
    machine_id: str
    session_id: str
    """For a request to a server, that server's lease. Empty in a question about workspaces."""
    created_at: int
    client: str
    client_id: str
    run_id: str | None = None
    """The run to revert."""
    paths: tuple[str, ...] = ()
    """Revert only these files and folders."""
    expected_diff: str | None = None
    """Go ahead only if the session's diff has this id."""
    dry_run: bool = False
    """Only say what would be done."""
    force: bool = False
    """Land the work whatever its verdict, and push it whatever redaction finds."""
    message: str | None = None
    """A commit's, redacted."""
    file: FileRequest | None = None
    workspaces: tuple[str, ...] = ()
    """The paths of those that a question is about."""
    areas: tuple[Area, ...] = ()
    """Where it may change files."""
    lease_id: str | None = None
    result: JobResult | None = None

    @property
    def request(self) -> tuple[object, ...]:
        """What it asks for. A job with the same request as its session's unfinished one is a retry of that."""
        return self.kind, self.run_id, frozenset(self.paths), self.expected_diff, self.dry_run, self.force, self.message

    @property
    def reads_only(self) -> bool:
        """Whether it is a mere question to the session's machine, which may be asked beside anything else."""
        return self.kind in (JobKind.DIFF, JobKind.FILE, JobKind.GIT_STATUS)

    @property
    def to_server(self) -> bool:
        return self.kind in (JobKind.RELOAD, JobKind.DRAIN)

    def holds_up(self, run: Run) -> bool:
        """Whether that turn must not start while this job is unfinished."""
        there = self.session_id == run.session_id or any(area.overlaps(Area.of(run)) for area in self.areas)
        return there and not self.reads_only


def areas_of(kind: JobKind, session: Session) -> tuple[Area, ...]:
    """Where a job of that kind may change files."""
    own = Area(session.folder, session.worktree_of)
    if kind in (JobKind.REVERT, JobKind.COMMIT, JobKind.PUBLISH):
        return (own,)
    worktree = (own,) if session.isolated else ()
    return (*worktree, Area(session.folder)) if kind is JobKind.APPLY else worktree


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
    if run.live or (run.next_run_id and session.live_run_id):
        return True
    recent = now - (run.finished_at or 0) < limits.REPLAY_AGE
    # A revert is a later run, though not the leaf. After one, or after a discard, the work is no longer there.
    stands = session.active_run_id == session.last_run_id == run.id and not (session.isolated and not session.worktree)
    return run.status is RunStatus.COMPLETED and recent and stands


def claimable(
    live: Sequence[Run], max_running: int, only: Collection[str] | None = None, jobs: Sequence[Job] = (), now: int = 0
) -> list[Run]:
    """Which of one machine's live runs, given oldest first, may start now. `jobs` are its unfinished ones.

    Of those that have no `obstacle`, continuations go first, and then the oldest.
    A run holds a slot while it runs, but lends it to the first run that its agent delegates. Up to
    `SLOTLESS_WAITING_RUNS` waiting runs hold none.
    """
    turns = [run for run in live if run.trigger == Trigger.SUBAGENT]
    started = [run for run in turns if run.lease_id]
    in_the_way = [run for run in live if run.lease_id]
    callers = Counter(run.caller_run_id for run in started)
    own = [run for run in started if not callers[run.id]]
    waiting = sum(run.status is RunStatus.WAITING for run in own)
    free = max_running - len(own) + min(waiting, limits.SLOTLESS_WAITING_RUNS)
    lenders = {run.id for run in own}
    chosen = []
    for run in sorted(turns, key=lambda run: run.continues_run_id is None):
        if run.lease_id or (only is not None and run.id not in only) or obstacle(run, in_the_way, jobs, now):
            continue
        if run.caller_run_id in lenders:
            lenders.remove(run.caller_run_id)
        elif free > 0:
            free -= 1
        else:
            continue
        chosen.append(run)
        in_the_way.append(run)
    return chosen
