"""What is read in place of a damaged record: all that its row's other columns say, marked as damaged.

Leaving it out would end a page early, and keep its row from ever being deleted.
"""

from collections.abc import Callable
from typing import Any

from sqlalchemy import func, select

from turnlog.model.errors import Code, Failure
from turnlog.model.records import Answer, Ask, AskKind, Interaction, Receipt, Run, Session, ToolCall, ToolKind, Usage
from turnlog.model.states import CallStatus, InteractionStatus, RunStatus, Verdict
from turnlog.model.turns import Job, JobKind, JobResult

from ..engines.database import Transaction
from ..rows import DIGESTED, Values
from ..statements import literal, matching
from ..tables.history import RUN_FACETS, RUN_LINKS, calls, runs

_MARK = "[damaged record: see `turnlog doctor`]"
_NO_LEASE = "damaged"
"""No process holds it, so a live run is ended as one whose process has died, and is never started again."""
_RUN_TEXTS = {*RUN_FACETS, *RUN_LINKS, "model", "machine_id"} - {"status", "trigger", "had_interaction", "verdict"}

_RUN_ID = select(runs.c.id).where(matching(runs, "key"))
_CALL_COUNT = select(func.count()).where(matching(calls, "run_key"))
_LAST_RUN = (
    select(runs.c.id, runs.c.status, runs.c.provider, runs.c.machine_id)
    .where(matching(runs, "owner", "session_id"))
    .order_by(runs.c.created_at.desc())
    .limit(literal("1"))
)

DAMAGED_RECEIPT = Receipt(warnings=(_MARK,), damaged=True)


def _texts(row: Values, *names: str) -> Values:
    """The values of these columns, but for those that hold only a digest of their text."""
    return {name: row[name] for name in names if row[name] and not row[name].startswith(DIGESTED)}


def _run(tx: Transaction, row: Values) -> Run:
    ended, took = row["finished_at"], row["duration_ms"]
    usage = Usage(row["input_tokens"], row["cached_tokens"], row["output_tokens"], row["cost_usd"])
    return Run(
        id=row["id"],
        status=RunStatus(row["status"]),
        trigger=row["trigger"],
        created_at=row["created_at"],
        title=_MARK,
        started_at=None if took is None else ended - took,
        finished_at=ended,
        tool_call_count=tx.scalar(_CALL_COUNT, run_key=row["key"]),
        had_interaction=bool(row["had_interaction"]),
        needed_user=bool(row["needed_user"]),
        verdict=row["verdict"] and Verdict(row["verdict"]),
        usage=None if usage == Usage() else usage,
        lease_id=_NO_LEASE,
        dispatched_at=row["created_at"],  # it may have been sent, so it is not offered for a retry
        damaged=True,
        **_texts(row, *_RUN_TEXTS),
    )


def _call(tx: Transaction, row: Values) -> ToolCall:
    return ToolCall(
        id=row["id"],
        run_id=tx.scalar(_RUN_ID, key=row["run_key"]),
        name=_texts(row, "name").get("name", "tool"),
        status=CallStatus(row["status"]),
        started_at=row["started_at"],
        kind=ToolKind(row["kind"]),
        title=_MARK,
        damaged=True,
    )


def _interaction(tx: Transaction, row: Values) -> Interaction:
    status = InteractionStatus(row["status"])
    return Interaction(
        id=row["id"],
        run_id=tx.scalar(_RUN_ID, key=row["run_key"]),
        ask=Ask(kind=AskKind.PERMISSION, title=_MARK),
        created_at=row["created_at"],
        answer=None if status is InteractionStatus.PENDING else Answer(status=status, at=row["created_at"]),
        damaged=True,
    )


def _session(tx: Transaction, row: Values) -> Session:
    last = tx.first(_LAST_RUN, owner=row["owner"], session_id=row["id"])
    run_id, status, provider, machine_id = last or (None,) * 4
    return Session(
        id=row["id"],
        created_at=row["created_at"],
        updated_at=row["updated_at"],
        provider=provider or "",
        title=_MARK,
        machine_id=machine_id,
        last_run_id=run_id,
        last_run_status=status and RunStatus(status),
        damaged=True,
        **_texts(row, "workspace", "client_id", "live_run_id"),
    )


def _job(tx: Transaction, row: Values) -> Job:
    """A damaged job reads as one that has failed, since what it asked for is not known."""
    failure = Failure(Code.STORAGE_UNAVAILABLE, "The stored request is damaged. Check whether it was carried out.")
    known = {name: row[name] for name in ("id", "machine_id", "session_id", "created_at")}
    return Job(kind=JobKind.DIFF, client="", client_id="", result=JobResult(error=failure), **known)


PLACEHOLDERS: dict[type, Callable[[Transaction, Values], Any]] = {
    Run: _run,
    ToolCall: _call,
    Interaction: _interaction,
    Session: _session,
    Job: _job,
}
