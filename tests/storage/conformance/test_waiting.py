"""Turns that wait: for their session, their dependencies, their folder and their time. And continuations."""

from dataclasses import replace

import pytest

from tests.support.contract import contents
from tests.support.stores import (
    LEASE,
    MACHINE,
    OWNER,
    T0,
    a_job,
    a_session,
    add_run,
    add_turn,
    an_admission,
    an_end,
    finish,
    queue_turn,
    start_turn,
    text_of,
    update,
)
from turnlog.model import limits
from turnlog.model.clock import HOUR, MINUTE
from turnlog.model.errors import Code, Failure, TurnlogError
from turnlog.model.records import Part, Verdict
from turnlog.model.states import RunStatus
from turnlog.model.turns import Continuation, JobKind, JobResult, Turn
from turnlog.model.waiting import Area, could_start_at

LIMITED = Failure(Code.PROVIDER_RATE_LIMITED, "Later.")


def a_turn(**fields):
    return Turn(origin_machine_id=MACHINE, timeout_seconds=60, **fields)


def depending_on(store, *runs, name=None, session=None, **fields):
    return queue_turn(store, session, name, turn=a_turn(depends_on=tuple(run.id for run in runs)), **fields)


def behind(store, run, name=None, **fields):
    return queue_turn(store, run.session_id, name, queue=True, **fields)


def claim(store, machine=MACHINE):
    """The ids of the turns that start now."""
    queued = {run.id for run in store.live_runs(OWNER) if run.lease_id is None}
    return [run.id for run in store.claim_turns(OWNER, machine, LEASE, 10) if run.lease_id and run.id in queued]


def now_of(store, run):
    return store.get_run(OWNER, run.id)


def continuation(run, name="run_next", **fields):
    own = {"continues_run_id": run.id, "parent_run_id": run.id, "provider": "codex"} | fields
    queued = an_admission(run.session_id, name, at=T0 + 1000, run=own).run
    return Continuation(run=queued, turn=a_turn(on_limit=("codex",)), prompt="Go on.")


def hand_over(store, run, name="run_next", **fields):
    return finish(store, run.id, RunStatus.FAILED, error=LIMITED, continuation=continuation(run, name, **fields))


def test_a_sessions_queue_runs_in_order_each_after_the_last(store):
    first = start_turn(store, None, "run_a")
    second, third = behind(store, first, "run_b"), behind(store, first, "run_c")
    assert (second.waits_on, third.waits_on, claim(store)) == (("run_a",), ("run_b",), [])
    for run, following in ((first, second), (second, third)):
        assert store.get_session(OWNER, run.session_id).live_run_id == run.id
        store.cut_over(OWNER, run.id)
        assert finish(store, run.id).had_waiters
        assert claim(store) == [following.id]
        assert now_of(store, following).parent_run_id == run.id


@pytest.mark.parametrize(
    ("end", "named"),
    [
        ({"status": RunStatus.FAILED, "error": LIMITED}, "failed (provider_rate_limited)"),
        ({"status": RunStatus.CANCELLED}, "was stopped"),
        ({"verdict": Verdict.FAILED}, "checks that did not pass"),
        ({"verdict": Verdict.ERROR}, "checks that did not pass"),
    ],
)
def test_a_bad_end_cancels_all_that_waited_on_it_and_names_the_cause(store, end, named):
    cause, other = start_turn(store, None, "run_cause", run={"folder": "/shop"}), start_turn(store)
    queued, direct = behind(store, cause), depending_on(store, other, cause)
    indirect = depending_on(store, queued, direct)
    for_folder = queue_turn(store, run={"folder": "/shop", "needs_folder": True})
    finish(store, cause.id, **end)
    late = depending_on(store, cause)
    for run in (now_of(store, each) for each in (queued, direct, indirect, late)):
        assert (run.status, run.error.code, run.started_at) == (RunStatus.CANCELLED, Code.DEPENDENCY_FAILED, None)
        assert "run_cause" in run.error.message and named in run.error.message
        assert store.get_dispatch(OWNER, run.id) is None
        assert store.get_session(OWNER, run.session_id).live_run_id is None
    assert claim(store) == [for_folder.id]


def test_the_longest_queue_is_cancelled_in_one_transaction(store):
    first = start_turn(store)
    for place in range(limits.QUEUED_RUNS):
        behind(store, first, at=T0 + place)
    finish(store, first.id, RunStatus.FAILED)
    assert store.live_runs(OWNER) == []


def test_a_turn_starts_once_all_its_dependencies_have_completed_and_its_machine_is_told(store):
    done, one, two = add_turn(store), start_turn(store), start_turn(store)
    waiter = depending_on(store, done, one, two, session=a_session(machine_id="mac_box"))
    finish(store, one.id, verdict=Verdict.PASSED)
    assert claim(store, "mac_box") == []
    topics = set()
    store.subscribe(topics.add)
    finish(store, two.id)
    assert {waiter.id, "mac_box"} <= topics
    assert claim(store, "mac_box") == [waiter.id]


def test_a_dependency_that_does_not_exist_stores_nothing(store):
    before = contents(store, OWNER)
    with pytest.raises(TurnlogError, match="run_gone") as refusal:
        queue_turn(store, turn=a_turn(depends_on=("run_gone",)))
    assert (refusal.value.code, contents(store, OWNER)) == (Code.NOT_FOUND, before)


def test_stopping_a_queued_turn_cancels_only_what_is_behind_it(store):
    first = start_turn(store, None, "run_a")
    second, third, fourth = (behind(store, first, f"run_{name}") for name in "bcd")
    store.request_stop(OWNER, third.id)
    assert now_of(store, fourth).error.code is Code.DEPENDENCY_FAILED
    assert store.get_session(OWNER, first.session_id).live_run_id == first.id
    assert behind(store, first).waits_on == (second.id,)


def test_an_interrupt_takes_the_place_of_the_whole_queue(store):
    first = start_turn(store, None, "run_a")
    queued = [behind(store, first, name) for name in ("run_b", "run_c")]
    instead = queue_turn(store, first.session_id, "run_d", interrupt=True)
    assert [now_of(store, run).error.code for run in queued] == [Code.DEPENDENCY_FAILED] * 2
    assert behind(store, first).waits_on == (instead.id,)
    finish(store, first.id)
    assert claim(store) == [instead.id]


def test_a_continuation_is_stored_once_with_the_end_and_goes_before_what_waited(store):
    first = start_turn(store, None, "run_a", prompt="the true task", turn=a_turn(on_limit=("codex",)))
    queued, dependant = behind(store, first, "run_b"), depending_on(store, first)
    assert store.mark_dispatched(OWNER, first.id, LEASE) and store.cut_over(OWNER, first.id)
    assert hand_over(store, first).next_run_id == "run_next"
    stored = contents(store, OWNER)
    hand_over(store, first)
    assert contents(store, OWNER) == stored

    session = store.get_session(OWNER, first.session_id)
    assert (session.live_run_id, session.last_run_id, session.provider) == ("run_next", queued.id, "claude")
    assert now_of(store, queued).waits_on == now_of(store, dependant).waits_on == ("run_next",)
    assert (store.get_dispatch(OWNER, first.id), store.get_dispatch(OWNER, "run_next")) == (None, b"the true task")
    assert text_of(store, "run_next", Part.PROMPT) == "Go on."
    late = depending_on(store, first, at=T0 + 1)
    assert claim(store) == ["run_next"]
    store.cut_over(OWNER, "run_next")
    finish(store, "run_next")
    assert store.get_dispatch(OWNER, "run_next") is None
    assert set(claim(store)) == {queued.id, dependant.id, late.id}
    assert now_of(store, queued).parent_run_id == "run_next"


def test_a_session_with_nothing_queued_takes_its_continuations_provider(store):
    first = start_turn(store)
    hand_over(store, first)
    session = store.get_session(OWNER, first.session_id)
    assert (session.last_run_id, session.last_run_status, session.provider) == ("run_next", "queued", "codex")


def test_a_stop_that_wins_drops_the_continuation_and_a_later_one_stops_it(store):
    early, late, after = (start_turn(store) for _ in range(3))
    for run in (early, late):
        store.request_stop(OWNER, run.id)
    assert (hand_over(store, early, "run_x").status, store.get_run(OWNER, "run_x")) == (RunStatus.CANCELLED, None)
    shown = an_end(RunStatus.FAILED, error=LIMITED, continuation=continuation(late, "run_y"), settled=True)
    assert update(store, late.id, end=shown).next_run_id == "run_y"
    hand_over(store, after, "run_z")
    assert store.request_stop(OWNER, after.id).id == "run_z"
    assert store.live_runs(OWNER) == []


def test_the_same_request_is_replayed_while_its_continuation_is_live(store):
    first = start_turn(store, fingerprint="same")
    hand_over(store, first)
    assert queue_turn(store, fingerprint="same").id == first.id


def test_a_turn_waits_for_its_time_on_the_stores_clock(store, clock):
    hand_over(store, start_turn(store), not_before=T0 + HOUR)
    clock.now = T0 + HOUR - 1
    assert claim(store) == []
    clock.now += 1
    assert claim(store) == ["run_next"]


def test_the_queues_hour_counts_from_when_a_turn_could_start(store):
    there = {"folder": "/shop", "needs_folder": True}
    first = start_turn(store, run=there)
    waiters = [behind(store, first), queue_turn(store, run=there), queue_turn(store)]
    elsewhere = queue_turn(store, a_session(machine_id="mac_box"))
    update(store, first.id, at=T0 + MINUTE, end=an_end(at=T0 + 5 * HOUR))  # found dead long after its last sign
    times = [could_start_at(now_of(store, run)) - T0 for run in (*waiters, elsewhere)]
    assert times == [5 * HOUR, 5 * HOUR, MINUTE, 0]


def test_an_unstarted_turn_keeps_no_revert_or_apply_out_but_waits_for_it(store):
    blocker = start_turn(store)
    session = add_turn(store).session_id
    waiter = depending_on(store, blocker, session=session)
    for kind in (JobKind.DISCARD, JobKind.DELETE):
        with pytest.raises(TurnlogError, match="has queued turns"):
            store.add_job(OWNER, a_job(session, kind=kind))
    assert store.delete(OWNER, [session]) == []
    job = store.add_job(OWNER, a_job(session, kind=JobKind.REVERT, areas=(Area("/shop"),)))
    beside, apart = (queue_turn(store, run={"folder": folder}) for folder in ("/shop/src", "/shopping"))
    finish(store, blocker.id)
    assert claim(store) == [apart.id]
    add_run(store, trigger="revert", session_id=session)
    stands = store.get_session(OWNER, session)
    assert (stands.live_run_id, stands.last_run_id) == (waiter.id, waiter.id)
    store.finish_job(OWNER, job.id, JobResult())
    assert claim(store) == [waiter.id, beside.id]


def test_a_request_to_a_server_needs_no_session(store):
    job = store.add_job(OWNER, a_job("lease_one.serve", kind=JobKind.RELOAD))
    assert store.add_job(OWNER, replace(job, id="job_again")) == job
    with pytest.raises(TurnlogError, match="busy with an earlier reload"):
        store.add_job(OWNER, a_job("lease_one.serve", kind=JobKind.DRAIN))
    assert store.open_jobs(OWNER, MACHINE) == [job]
