import pytest

from turnlog.model.states import (
    CallStatus,
    InteractionStatus,
    OperationStatus,
    RunStatus,
    advance,
    is_live,
)


def moves(kind):
    return {(state, wanted) for state in kind for wanted in kind if advance(state, wanted) is not state}


def test_a_runs_moves():
    assert moves(RunStatus) == {
        ("queued", "running"),
        ("running", "waiting"),
        ("waiting", "running"),
        ("running", "completed"),
        ("waiting", "completed"),
        *((live, end) for live in ("queued", "running", "waiting") for end in ("failed", "cancelled")),
    }
    assert tuple(filter(is_live, RunStatus)) == ("queued", "running", "waiting")


@pytest.mark.parametrize("first", [CallStatus.RUNNING, InteractionStatus.PENDING, OperationStatus.OPEN])
def test_the_others_move_once(first):
    kind = type(first)
    assert moves(kind) == {(first, end) for end in kind if end is not first}
    assert [state for state in kind if is_live(state)] == [first]
