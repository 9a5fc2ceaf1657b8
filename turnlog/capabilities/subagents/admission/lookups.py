"""Finding the session that a request names, and making sure that it is really busy. All of it blocks."""

from collections.abc import Callable
from typing import TypeVar

from pydantic.alias_generators import to_camel

from turnlog.capabilities.history.query.ids import is_short
from turnlog.model.advice import Advice, Argument
from turnlog.model.errors import Code, TurnlogError, quoted
from turnlog.model.ids import NOUNS, Prefix, kind_of, wrong_kind
from turnlog.model.records import Run, Session
from turnlog.storage.contract import Store

from .arguments import SessionArguments

Result = TypeVar("Result")

_KINDS_OF_IDS = {
    **dict.fromkeys(("session_id", "from_session_id"), Prefix.SESSION),
    **dict.fromkeys(("run_id", "parent_run_id", "depends_on"), Prefix.RUN),
    "interaction_id": Prefix.INTERACTION,
}


def check_ids(args: SessionArguments) -> None:
    """An id that is of another kind, or short, is refused as that, and not as one that does not exist."""
    for name, kind in _KINDS_OF_IDS.items():
        given = getattr(args, name) or ()
        for typed in [given] if isinstance(given, str) else given:
            if refusal := wrong_kind(typed, (kind,), to_camel(name)):
                raise refusal
            if is_short(typed):
                why = f"{quoted(typed)} is a short id, but ", Argument(to_camel(name)), " needs a whole one. "
                raise TurnlogError(Code.NOT_FOUND, *why, Advice.FIND_FROM, f" {typed}")
    if args.expected_diff and (prefix := kind_of(args.expected_diff)):
        why = f"{quoted(args.expected_diff)} is the id of a {NOUNS[prefix]}, but ", Argument("expectedDiff"), " needs "
        raise TurnlogError(Code.CONFLICT, *why, "the diffId that comes with a session's diff. Nothing was done.")


def find_session(store: Store, owner: str, session_id: str) -> Session:
    if session := store.get_session(owner, session_id):
        return session
    raise TurnlogError(Code.NOT_FOUND, f"There is no session {quoted(session_id)}. ", Advice.FIND_SESSIONS)


def session_of(store: Store, owner: str, run: Run, args: SessionArguments) -> Session:
    if run.session_id is None:
        raise TurnlogError(
            Code.UNSUPPORTED, f"{run.id} is no agent's turn, so `{args.operation}` does not apply to it."
        )
    if args.session_id not in (None, run.session_id):
        raise TurnlogError(Code.INVALID_REQUEST, f"{run.id} belongs to another session than `sessionId`. Check both.")
    return find_session(store, owner, run.session_id)


def session_named(store: Store, owner: str, args: SessionArguments) -> Session:
    """By `runId`, or else by `sessionId`."""
    if args.run_id is None:
        return find_session(store, owner, args.session_id or "")
    if run := store.get_run(owner, args.run_id):
        return session_of(store, owner, run, args)
    raise TurnlogError(Code.NOT_FOUND, f"There is no run {quoted(args.run_id)}. ", Advice.FIND_RUNS)


def unless_busy(attempt: Callable[[], Result], reconcile: Callable[[], object]) -> Result:
    """The run in the way may be a dead process's, or have its end in the outbox, so look before saying `busy`."""
    try:
        return attempt()
    except TurnlogError as refusal:
        if refusal.code is not Code.BUSY:
            raise
    reconcile()
    return attempt()
