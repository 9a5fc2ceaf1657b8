"""What the recorder hands to a store. Texts here are storable and redacted. Applying one twice is harmless."""

from dataclasses import dataclass, replace
from typing import Any

from .diffs import SessionDiff
from .errors import Failure
from .records import Context, Interaction, Json, Landing, Native, Part, Receipt, Run, ToolCall, Usage, Verdict
from .states import RunStatus, advance, is_live
from .turns import Continuation


@dataclass(frozen=True, slots=True)
class CallUpdate:
    """A tool call as it now stands. A payload that is `None` keeps what is stored."""

    call: ToolCall
    arguments: str | None = None
    result: str | None = None


@dataclass(frozen=True, slots=True)
class Append:
    """More of a run's output, stderr or diffs, from byte `offset` of its UTF-8 on."""

    part: Part
    offset: int
    text: str


@dataclass(frozen=True, slots=True, kw_only=True)
class RunEnd:
    status: RunStatus
    finished_at: int
    error: Failure | None = None
    result: str | None = None
    receipt: Receipt | None = None
    verdict: Verdict | None = None
    structured: bool = False
    continuation: Continuation | None = None
    """Dropped if the run ends as `cancelled`."""
    settled: bool = False
    """Whether the status is final. If not, a stop that was stored by `finished_at` makes it `cancelled`."""

    def with_warning(self, warning: str) -> "RunEnd":
        receipt = self.receipt
        return replace(self, receipt=receipt and replace(receipt, warnings=(*receipt.warnings, warning)))


@dataclass(frozen=True, slots=True, kw_only=True)
class RunUpdate:
    """All that has happened to one run since its last update. What is `None` stays as it is."""

    run_id: str
    at: int
    """When the run last showed life."""
    opened: Run | None = None
    """Creates a run that is no delegated turn, with `prompt`, unless it exists."""
    prompt: str | None = None
    calls: tuple[CallUpdate, ...] = ()
    interactions: tuple[Interaction, ...] = ()
    appends: tuple[Append, ...] = ()
    model: str | None = None
    server: str | None = None
    usage: Usage | None = None
    native: Native | None = None
    context: Context | None = None
    folder: str | None = None
    activity: str | None = None
    """An empty one clears it."""
    check_call_count: int | None = None
    resume_command: str | None = None
    """For the run's session."""
    landing: Landing | None = None
    """Likewise."""
    diffs: tuple[SessionDiff, ...] = ()
    """With an end: the diff of the run's session, and of the session in whose worktree it worked."""
    end: RunEnd | None = None
    if_unclaimed: bool = False
    """Drop the update if a process has claimed the run meanwhile."""


def applies(run: Run, update: RunUpdate) -> bool:
    return run.live and not (update.if_unclaimed and run.lease_id)


def settled(update: RunUpdate, run: Run) -> RunUpdate:
    """The update with its end made final: `cancelled` if `run` has been asked to stop, whatever comes later.

    An end is shown from the outbox before it is stored, so a stop that is committed in between must not change it.
    """
    if (end := update.end) is None:
        return update
    if run.stop_requested_at is not None:
        end = replace(end, status=RunStatus.CANCELLED, error=None, continuation=None)
    return replace(update, end=replace(end, settled=True))


def updated(run: Run, update: RunUpdate, **derived: Any) -> Run:
    """The run after an update. `derived` gives the fields that depend on its tool calls and interactions."""
    if not applies(run, update):
        return run
    changes: Json = derived | {
        "last_activity_at": max(update.at, run.last_activity_at or 0),
        "model": update.model or run.model,
        "server": update.server or run.server,
        "usage": update.usage or run.usage,
        "native": update.native or run.native,
        "context": update.context or run.context,
        "folder": update.folder or run.folder,
        "activity": run.activity if update.activity is None else update.activity or None,
        "check_call_count": max(update.check_call_count or 0, run.check_call_count),
    }
    if update.end:
        changes |= _ended(run, update.end)
    return replace(run, **changes)


def _ended(run: Run, end: RunEnd) -> Json:
    stopped = not end.settled and run.stop_requested_at is not None and run.stop_requested_at <= end.finished_at
    status = advance(run.status, RunStatus.CANCELLED if stopped else end.status)
    if is_live(status):
        raise ValueError(f"a {run.status} run cannot end as {end.status}")
    continued = end.continuation if status is not RunStatus.CANCELLED else None
    return {
        "status": status,
        "finished_at": end.finished_at,
        "error": None if stopped else end.error,
        "activity": None,
        "verdict": end.verdict,
        "structured": end.structured and status is RunStatus.COMPLETED,
        "warning_count": len(end.receipt.warnings) if end.receipt else None,
        "next_run_id": continued.run.id if continued else None,
    }
