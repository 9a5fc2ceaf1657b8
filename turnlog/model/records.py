"""What history holds. Records are slim: their long texts are read apart, as a `Part`."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass
from enum import StrEnum
from typing import Any

from .access import Access
from .errors import Failure
from .states import CallStatus, InteractionStatus, RunStatus, is_live
from .states import ToolKind as ToolKind
from .states import Verdict as Verdict

Json = dict[str, Any]


class Trigger(StrEnum):
    """The triggers that turnlog uses itself. An embedding program may choose any other word."""

    SUBAGENT = "subagent"
    IMPORT = "import"
    TOOL = "tool"
    REVERT = "revert"
    APPLY = "apply"
    DISCARD = "discard"
    COMMIT = "commit"
    PUBLISH = "publish"


LANDING_TRIGGERS = (Trigger.APPLY, Trigger.DISCARD, Trigger.COMMIT, Trigger.PUBLISH)
"""In a session, such a run records what was done with its work. It is no turn, and never the session's last run."""


class SessionOutcome(StrEnum):
    APPLIED = "applied"
    COMMITTED = "committed"
    PUBLISHED = "published"
    DISCARDED = "discarded"


class Context(StrEnum):
    FRESH = "fresh"
    NATIVE = "native"
    DIGEST = "digest"


HAS_RESULT_SCHEMA = "hasResultSchema"
"""The key in `trigger_meta` of a turn whose answer must be JSON."""


class FixStop(StrEnum):
    """Why no further fix round follows a run."""

    PASSED = "passed"
    ROUNDS_USED = "rounds_used"
    NO_CHANGE = "no_change"
    CHECK_ERROR = "check_error"
    CAP_REACHED = "cap_reached"
    NOT_CHECKED = "not_checked"


class Part(StrEnum):
    """A long text of a run, or `ARGUMENTS` (as JSON) and `RESULT` of a tool call."""

    PROMPT = "prompt"
    RESULT = "result"
    OUTPUT = "output"
    STDERR = "stderr"
    DIFF = "diff"
    SESSION_DIFF = "session_diff"
    """The whole session's patch after this run, which 0.1.0 stored with each run that changed files."""
    ARGUMENTS = "arguments"
    WORDS = "words"
    """All that the agent said, as `words` describes. It is read through a transcript."""


FILE_KINDS = (ToolKind.READ, ToolKind.EDIT, ToolKind.SEARCH)


class AskKind(StrEnum):
    PERMISSION = "permission"
    QUESTION = "question"
    PLAN = "plan"


class Decision(StrEnum):
    ALLOW = "allow"
    ALLOW_SESSION = "allow_session"
    DENY = "deny"


class Change(StrEnum):
    ADDED = "added"
    MODIFIED = "modified"
    DELETED = "deleted"
    RENAMED = "renamed"


@dataclass(frozen=True, slots=True)
class Usage:
    """One run's own usage. `input_tokens` includes the cached ones. A figure is exact or absent."""

    input_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None


@dataclass(frozen=True, slots=True)
class Native:
    """Where a run lies in the CLI's own store."""

    session_id: str
    path: str | None = None
    turn_id: str | None = None
    """The CLI's own id for this turn's prompt, as its log spells it."""
    checkpoint: str | None = None
    """What the CLI needs in order to fork just after this turn."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Run:
    id: str
    status: RunStatus
    trigger: str
    created_at: int
    trigger_meta: Json | None = None
    name: str | None = None
    title: str | None = None
    session_id: str | None = None
    parent_run_id: str | None = None
    caller_run_id: str | None = None
    conversation_id: str | None = None
    provider: str | None = None
    model: str | None = None
    workspace: str | None = None
    server: str | None = None
    """The name of the MCP server whose tool was called."""
    server_id: str | None = None
    """Set by `turnlog record` alone. Unlike its name, a server cannot choose it."""
    client: str | None = None
    client_id: str | None = None
    access: Access | None = None
    context: Context | None = None
    started_at: int | None = None
    finished_at: int | None = None
    last_activity_at: int | None = None
    untimed: bool = False
    """Whether it was imported from a log that does not show when it ended. `finished_at` is then only its start."""
    tool_call_count: int = 0
    check_call_count: int = 0
    """How many of those are turnlog's checks, and not the agent's."""
    warning_count: int | None = None
    """Its receipt's. 0.1.0's runs have it only if it is not 0."""
    had_interaction: bool = False
    needed_user: bool = False
    """Whether any of its interactions `needs_user`."""
    usage: Usage | None = None
    shared_usage: Usage | None = None
    """What its session used around it that an imported log assigns to no one run. It shows only in totals."""
    error: Failure | None = None
    activity: str | None = None
    """What a live run is held up by, such as a CLI that is retrying."""
    folder: str | None = None
    native: Native | None = None
    machine_id: str | None = None
    lease_id: str | None = None
    """The process that executes or records it. A queued run has none until it is claimed."""
    dispatched_at: int | None = None
    stop_requested_at: int | None = None
    verdict: Verdict | None = None
    """Absent when nothing was checked."""
    must_pass: bool = False
    """Set on a fix round for failed checks, and on its continuations."""
    structured: bool = False
    """Whether its result is JSON that was validated by the turn's `result_schema`."""
    worktree_of: str | None = None
    """The session in whose worktree it works."""
    revocable: bool = False
    """Whether its client has a token, and so must still have access when the turn starts."""
    waits_on: tuple[str, ...] = ()
    """The live runs that must complete before it starts. If it ends first, those that it was still waiting on."""
    needs_folder: bool = False
    """Whether it starts only while no other run may write in its folder."""
    not_before: int | None = None
    ready_at: int | None = None
    """When the last run that may have held it up ended. A queued turn expires counting from then."""
    had_waiters: bool = False
    """Whether any turn was waiting on it when it ended."""
    continues_run_id: str | None = None
    next_run_id: str | None = None
    """The turn that turnlog stored, with this one's end, to go on with its task."""
    reverted_by: str | None = None
    """The revert that took back the last of its changes, unless that was reverted in turn."""
    damaged: bool = False
    """It stands in for a stored record that cannot be read, and holds only what is known without that."""

    @property
    def live(self) -> bool:
        return is_live(self.status)

    @property
    def fails_checks(self) -> bool:
        """Of a run that has ended. One that `must_pass` fails them without a verdict too."""
        return self.verdict is not Verdict.PASSED if self.verdict else self.must_pass

    @property
    def agent_call_count(self) -> int:
        return self.tool_call_count - self.check_call_count

    @property
    def relayed(self) -> bool:
        """Whether `turnlog record` records it. Such a run is no work for a supervisor, and cannot be stopped."""
        return self.server_id is not None

    @property
    def duration_ms(self) -> int | None:
        if self.started_at is None or self.finished_at is None or self.untimed:
            return None
        return max(0, self.finished_at - self.started_at)

    @property
    def counted_usage(self) -> Usage | None:
        """What it adds to totals."""
        if self.usage is None or self.shared_usage is None:
            return self.usage or self.shared_usage
        pairs = zip(astuple(self.usage), astuple(self.shared_usage), strict=True)
        return Usage(*(shared if own is None else own + (shared or 0) for own, shared in pairs))


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolCall:
    id: str
    run_id: str
    name: str
    status: CallStatus
    started_at: int
    kind: ToolKind = ToolKind.OTHER
    position: int | None = None
    """How many messages, calls and interactions of its run came before it. 0.1.0 did not record that."""
    provider: str | None = None
    title: str | None = None
    """For a shell command, the command."""
    exit_code: int | None = None
    paths: tuple[str, ...] = ()
    """Relative to the run's folder where they lie inside it."""
    finished_at: int | None = None
    """Absent when the call's end was never seen."""
    check: bool = False
    """Whether it is one of turnlog's checks, and not the agent's."""
    new_file: bool = False
    """The CLI said, apart from the call's result, that the file which it wrote did not exist."""
    context_kept: bool = False
    """Of a write: the CLI's log shows that the agent had been given nothing but the stored prompts and calls."""
    damaged: bool = False

    @property
    def duration_ms(self) -> int | None:
        return None if self.finished_at is None else max(0, self.finished_at - self.started_at)


@dataclass(frozen=True, slots=True, kw_only=True)
class Ask:
    """What an agent or a tool wants from its user."""

    kind: AskKind
    title: str
    tool: str | None = None
    tool_kind: ToolKind = ToolKind.OTHER
    command: str | None = None
    """Exactly what would run, without the shell wrapper that a CLI puts around it."""
    folder: str | None = None
    """Where the command would start, if that is known. It is for policy and not stored: `detail` tells the user."""
    paths: tuple[str, ...] = ()
    """Every file that would be touched."""
    diff: str | None = None
    detail: str | None = None
    """The plan, the whole question, or the arguments of a tool that is neither command nor edit."""
    options: tuple[str, ...] = ()
    takes_reason: bool = True
    """Whether the reply can carry a denial's reason. If not, a user's reason goes with the session's next prompt."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Answer:
    status: InteractionStatus
    at: int
    decision: Decision | None = None
    message: str | None = None
    decided_by: str | None = None
    """A client's name, `policy` or `timeout`."""
    pattern: str | None = None
    """An `allow` pattern that `allow_session` adds for the rest of the session."""


PATTERN_GRANT = "pattern:"
"""Begins a grant that is a pattern, and not a digest."""


def granted_by(answer: Answer, grants: tuple[str, ...]) -> tuple[str, ...]:
    if answer.decision is not Decision.ALLOW_SESSION:
        return ()
    return (*grants, PATTERN_GRANT + answer.pattern) if answer.pattern else grants


@dataclass(frozen=True, slots=True, kw_only=True)
class Interaction:
    id: str
    run_id: str
    ask: Ask
    created_at: int
    call_id: str | None = None
    position: int | None = None
    """As a tool call's."""
    grants: tuple[str, ...] = ()
    """Digests of the true command or files, which `allow_session` remembers. `ask` is redacted."""
    answer: Answer | None = None
    damaged: bool = False

    @property
    def status(self) -> InteractionStatus:
        return self.answer.status if self.answer else InteractionStatus.PENDING

    @property
    def granted(self) -> tuple[str, ...]:
        """What its answer allows for the rest of its session."""
        return granted_by(self.answer, self.grants) if self.answer else ()

    @property
    def needs_user(self) -> bool:
        """True of all that policy did not answer, also if it timed out or was cancelled."""
        return self.answer is None or self.answer.decided_by != "policy"

    @property
    def deferred_reason(self) -> str | None:
        """Why a user denied it, if the agent could not be told at once. Policy's reasons hold for one turn only."""
        answer = self.answer
        if self.ask.takes_reason or answer is None or answer.decided_by in ("policy", "timeout"):
            return None
        return answer.message if answer.decision is Decision.DENY else None


@dataclass(frozen=True, slots=True)
class FileChange:
    """`added` and `removed` count lines, and are absent for a binary file."""

    path: str
    change: Change
    added: int | None = None
    removed: int | None = None
    old_path: str | None = None
    not_by_agent: bool = False
    """It changed during the run, but only while no tool call could have written it."""


@dataclass(frozen=True, slots=True)
class CommandRun:
    command: str
    exit_code: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Check:
    name: str
    status: Verdict
    call_id: str
    """In an earlier run, if the verdict is carried."""
    exit_code: int | None = None
    output: str | None = None
    """The end of it, unless it passed."""


def verdict_of(checks: Iterable[Check]) -> Verdict | None:
    """One failure answers the question, whatever became of the other checks."""
    found = {check.status for check in checks}
    return next((each for each in (Verdict.FAILED, Verdict.ERROR, Verdict.PASSED) if each in found), None)


@dataclass(frozen=True, slots=True, kw_only=True)
class Receipt:
    files: tuple[FileChange, ...] | None = None
    """Absent when files were not tracked, which is not the same as none having changed."""
    commits: tuple[str, ...] = ()
    """The hashes of those that it made, oldest first. An imported run's are as short as git printed them."""
    last_commands: tuple[CommandRun, ...] = ()
    failed_calls: int = 0
    denied_calls: int = 0
    checks: tuple[Check, ...] = ()
    fix_stop: FixStop | None = None
    warnings: tuple[str, ...] = ()
    damaged: bool = False


@dataclass(frozen=True, slots=True)
class Worktree:
    path: str
    branch: str
    """In a session's record, the one that is checked out, or `HEAD` if none is."""
    base_commit: str


@dataclass(frozen=True, slots=True)
class Landing:
    """The last thing that was done with a session's work."""

    outcome: SessionOutcome
    at: int
    by: str
    """A client's name."""
    contents: str
    """What the work then was, as in `SessionDiff`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Session:
    id: str
    created_at: int
    updated_at: int
    provider: str
    title: str | None = None
    profile: str | None = None
    workspace: str | None = None
    machine_id: str | None = None
    folder: str | None = None
    """Where it was started: the workspace's folder, or an imported session's own. Never its worktree."""
    access: Access | None = None
    """The access of its latest turn."""
    client_id: str | None = None
    isolated: bool = False
    """Whether it works in a worktree. `worktree` is still `None` before its first turn, and after a discard."""
    worktree: Worktree | None = None
    branch: str | None = None
    """The name that was asked for its worktree's branch."""
    base: str | None = None
    """What was asked for its worktree to start from."""
    landing: Landing | None = None
    newer_work: bool = False
    """Whether its files, when last seen, differed from those of its `landing`."""
    guest_of: str | None = None
    """The other session in whose worktree it works, as a second opinion does."""
    queues_for_folder: bool = False
    """Whether it was started with `queue`. Its queued follow-ups then wait for the folder too."""
    revision: int = 0
    active_run_id: str | None = None
    """The leaf: the run that the next turn follows."""
    live_run_id: str | None = None
    """Its newest live run that is not queued behind another."""
    last_run_id: str | None = None
    """The run that was added last, unless that went ahead of queued turns."""
    last_run_status: RunStatus | None = None
    resume_command: str | None = None
    damaged: bool = False

    @property
    def worktree_of(self) -> str | None:
        """The session in whose worktree it works."""
        return self.id if self.isolated else self.guest_of
