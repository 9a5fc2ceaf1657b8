"""The states of runs, tool calls, interactions and journal entries, their transitions, and the kinds of tool call."""

from collections.abc import Mapping, Set
from enum import StrEnum
from typing import Any, TypeVar


class RunStatus(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


class CallStatus(StrEnum):
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    DENIED = "denied"
    CANCELLED = "cancelled"


class Verdict(StrEnum):
    """What turnlog's own checks made of a run's files. `ERROR`: one could not run, or timed out."""

    PASSED = "passed"
    FAILED = "failed"
    ERROR = "error"


class InteractionStatus(StrEnum):
    PENDING = "pending"
    ACCEPTED = "accepted"
    DECLINED = "declined"
    CANCELLED = "cancelled"
    FAILED = "failed"


class OperationStatus(StrEnum):
    """The state of a journal entry."""

    OPEN = "open"
    COMMITTED = "committed"
    FAILED = "failed"


class ToolKind(StrEnum):
    EXECUTE = "execute"
    READ = "read"
    EDIT = "edit"
    SEARCH = "search"
    FETCH = "fetch"
    OTHER = "other"


State = TypeVar("State", bound=StrEnum)

_RUN_ENDS = {RunStatus.COMPLETED, RunStatus.FAILED, RunStatus.CANCELLED}

# Keyed by type first, since members of different enums that share a word compare equal.
# A state with no row is terminal.
_TRANSITIONS: dict[type[StrEnum], Mapping[Any, Set[StrEnum]]] = {
    RunStatus: {
        RunStatus.QUEUED: {RunStatus.RUNNING, RunStatus.FAILED, RunStatus.CANCELLED},
        RunStatus.RUNNING: {RunStatus.WAITING, *_RUN_ENDS},
        RunStatus.WAITING: {RunStatus.RUNNING, *_RUN_ENDS},
    },
    CallStatus: {CallStatus.RUNNING: set(CallStatus) - {CallStatus.RUNNING}},
    InteractionStatus: {InteractionStatus.PENDING: set(InteractionStatus) - {InteractionStatus.PENDING}},
    OperationStatus: {OperationStatus.OPEN: {OperationStatus.COMMITTED, OperationStatus.FAILED}},
}


def is_live(state: StrEnum) -> bool:
    return state in _TRANSITIONS[type(state)]


def advance(state: State, wanted: State) -> State:
    """`wanted` if the table allows the move, else `state`: the first terminal state wins."""
    return wanted if wanted in _TRANSITIONS[type(state)].get(state, ()) else state
