"""Which queued turns may start."""

from tests.support.stores import a_run
from turnlog.model import limits
from turnlog.model.access import Access
from turnlog.model.states import RunStatus
from turnlog.model.turns import claimable


def turn(name, status=RunStatus.QUEUED, **fields):
    lease_id = None if status is RunStatus.QUEUED else "lease"
    return a_run(name, **{"trigger": "subagent", "session_id": name, "status": status, "lease_id": lease_id} | fields)


def running(name, **fields):
    return turn(name, RunStatus.RUNNING, **fields)


def chosen(live, slots, only=None):
    return [run.id for run in claimable(live, slots, only)]


def test_the_oldest_fill_the_free_slots():
    live = [running("a"), turn("b"), turn("c"), turn("d")]
    assert [chosen(live, slots) for slots in (1, 3)] == [[], ["b", "c"]]
    assert chosen(live, 2, only=["d"]) == ["d"]


def test_other_runs_hold_no_slot_but_do_hold_their_session():
    live = [
        running("tool", trigger="tool"),
        running("revert", trigger="revert"),
        turn("a", session_id="revert"),
        turn("b"),
    ]
    assert chosen(live, 1) == ["b"]


def test_a_session_starts_one_turn_at_a_time():
    assert chosen([turn("a"), turn("b", session_id="a")], 4) == ["a"]


def test_only_so_many_waiting_runs_hold_no_slot():
    waiting = [turn(f"w{place}", RunStatus.WAITING) for place in range(limits.SLOTLESS_WAITING_RUNS + 1)]
    assert chosen([*waiting[1:], turn("a")], 1) == ["a"]
    assert chosen([*waiting, turn("a")], 1) == []


def test_a_run_lends_its_slot_to_one_child_at_a_time():
    parent, second = running("parent"), turn("second", caller_run_id="parent")
    assert chosen([parent, turn("older"), turn("first", caller_run_id="parent"), second], 1) == ["first"]
    first = running("first", caller_run_id="parent")
    assert chosen([parent, first, second, turn("grandchild", caller_run_id="first")], 1) == ["grandchild"]
    assert chosen([parent, first, second], 2) == ["second"]


def for_folder(name, folder="/shop", **fields):
    return turn(name, folder=folder, needs_folder=True, **fields)


def test_turns_that_wait_for_one_folder_start_one_at_a_time_oldest_first():
    live = [for_folder("a"), for_folder("b", "/shop/src"), for_folder("c", "/shopping"), turn("d", folder="/shop")]
    assert chosen(live, 9) == ["a", "c", "d"]
    assert chosen([*live[:2], for_folder("next", continues_run_id="z")], 9) == ["next"]


def test_only_a_started_turn_that_may_write_there_holds_a_folder():
    harmless = [
        running("reader", folder="/shop", access=Access.READ),
        running("apart", folder="/shop/.state/worktrees/one", worktree_of="one"),
        turn("later", folder="/shop", not_before=5),
    ]
    assert chosen([*harmless, for_folder("a"), for_folder("guest", None, worktree_of="one")], 9) == ["a"]
    assert chosen([turn("asking", RunStatus.WAITING, folder="/"), for_folder("a")], 9) == []


def test_a_child_waits_for_its_siblings_but_never_for_its_callers():
    above = [running("top", folder="/shop"), running("parent", folder="/shop", caller_run_id="top")]
    children = [for_folder(name, caller_run_id="parent") for name in ("first", "second")]
    assert chosen([*above, for_folder("older"), *children], 9) == ["first"]
