"""Finding the session that a request names, and making sure that it is really busy. All of it blocks."""

from collections.abc import Callable
from typing import TypeVar

from turnlog.model.advice import Advice
from turnlog.model.errors import Code, TurnlogError, quoted
from turnlog.model.records import Run, Session
from turnlog.storage.contract import Store

from .arguments import SessionArguments

Result = TypeVar("Result")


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
        raise TurnlogError(Code.INVALID_REQUEST, "That belongs to another session. Leave `sessionId` out.")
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
