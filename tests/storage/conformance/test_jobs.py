"""Stored requests for work on a session's files, and machines' announcements."""

from dataclasses import replace

from tests.support.contract import refused
from tests.support.stores import MACHINE, OWNER, T0, a_job, a_session, add_turn, finish, queue_turn, start_turn
from turnlog.model.access import Access
from turnlog.model.clock import HOUR
from turnlog.model.errors import Code, Failure
from turnlog.model.machines import Machine, ProfileInfo, ProviderInfo, Supports, WorkspaceInfo
from turnlog.model.records import Change, FileChange
from turnlog.model.turns import JobKind, JobResult


def test_a_session_has_one_unfinished_job(store):
    with refused(Code.NOT_FOUND):
        store.add_job(OWNER, a_job("ses_1"))
    run = start_turn(store, a_session("ses_1"))
    with refused(Code.BUSY):
        store.add_job(OWNER, a_job("ses_1"))
    finish(store, run.id)

    job = a_job("ses_1", kind=JobKind.REVERT, run_id="run_a")
    assert store.add_job(OWNER, job) == job == store.get_job(OWNER, job.id)
    assert store.add_job(OWNER, replace(job, id="job_same")) == job
    details = {"run_id": "run_b"}, {"dry_run": True}, {"paths": ("a",)}, {"expected_diff": "abc"}
    for other in ({"kind": JobKind.APPLY, "run_id": None}, *details):
        with refused(Code.BUSY):
            store.add_job(OWNER, replace(job, id="job_other", **other))

    store.finish_job(OWNER, job.id, JobResult())
    assert store.add_job(OWNER, job).result == JobResult()
    assert store.add_job(OWNER, replace(job, id="job_again")).id == "job_again"


def test_a_job_that_only_reads_is_never_refused_and_keeps_nothing_out(store):
    run = queue_turn(store, a_session("ses_1"))
    early = [store.add_job(OWNER, a_job("ses_1", name, kind=JobKind.DIFF)) for name in ("job_a", "job_b")]
    store.request_stop(OWNER, run.id)
    add_turn(store, "ses_1")
    change = store.add_job(OWNER, a_job("ses_1", "job_c"))
    late = store.add_job(OWNER, a_job("ses_1", "job_d", kind=JobKind.DIFF))
    assert store.open_jobs(OWNER, MACHINE) == [*early, change, late]


def test_a_job_is_claimed_by_compare_and_set(store):
    job = store.add_job(OWNER, a_job(add_turn(store).session_id))
    assert not store.claim_job(OWNER, job.id, "a", "nobody")
    assert store.claim_job(OWNER, job.id, "a", None)
    assert not store.claim_job(OWNER, job.id, "b", None)
    assert store.claim_job(OWNER, job.id, "b", "a")
    assert not store.claim_job(OWNER, job.id, "c", "a")
    assert store.get_job(OWNER, job.id) == replace(job, lease_id="b")
    store.finish_job(OWNER, job.id, JobResult())
    assert not store.claim_job(OWNER, job.id, "c", "b")
    assert not store.claim_job(OWNER, "job_missing", "c", None)


def test_only_a_job_that_nobody_has_claimed_is_withdrawn(store):
    waiting, begun = (store.add_job(OWNER, a_job(add_turn(store).session_id, name)) for name in ("job_a", "job_b"))
    store.claim_job(OWNER, begun.id, "a", None)
    asked, stopped = (waiting.id, waiting.id, begun.id, "job_missing"), JobResult(note="stopped")
    assert [store.withdraw_job(OWNER, job_id, stopped) for job_id in asked] == [True, True, False, False]
    assert [store.get_job(OWNER, job.id).result for job in (waiting, begun)] == [stopped, None]
    assert not store.claim_job(OWNER, waiting.id, "a", None)


def test_the_first_result_wins_and_outlives_the_session(store):
    session_id = add_turn(store).session_id
    job = store.add_job(OWNER, a_job(session_id, kind=JobKind.DELETE))
    assert store.delete(OWNER, [session_id]) == [session_id]
    files = (FileChange("a", Change.DELETED, 0, 2),)
    result = JobResult(files=files, run_id="run_r", note="n", error=Failure(Code.CONFLICT, "why"))
    store.finish_job(OWNER, job.id, result)
    store.finish_job(OWNER, job.id, JobResult(note="second"))
    assert store.get_job(OWNER, job.id) == replace(job, result=result)


def test_open_jobs_are_the_machines_own_oldest_first(store):
    for name, at, machine in (("b", 1, MACHINE), ("a", 2, MACHINE), ("done", 0, MACHINE), ("far", 0, "mac_other")):
        store.add_job(OWNER, a_job(add_turn(store).session_id, f"job_{name}", at=T0 + at, machine_id=machine))
    store.finish_job(OWNER, "job_done", JobResult())
    assert [job.id for job in store.open_jobs(OWNER, MACHINE)] == ["job_b", "job_a"]


def test_old_finished_jobs_are_dropped_when_one_is_added(store, clock):
    for name, at in (("old", T0), ("recent", T0 + 2), ("unfinished", T0)):
        store.add_job(OWNER, a_job(add_turn(store).session_id, name, at=at))
    store.finish_job(OWNER, "old", JobResult())
    store.finish_job(OWNER, "recent", JobResult())
    clock.now = T0 + HOUR + 1
    store.add_job(OWNER, a_job(add_turn(store).session_id, at=clock.now))
    assert [name for name in ("old", "recent", "unfinished") if store.get_job(OWNER, name)] == ["recent", "unfinished"]


def test_machines_are_replaced_by_id_and_listed_by_name(store):
    desk = Machine(
        id=MACHINE,
        name="desk",
        last_seen_at=T0,
        serving=False,
        workspaces=(WorkspaceInfo(name="shop", path="/shop", max_access=Access.FULL),),
        providers=(ProviderInfo(name="pi", supports=Supports(access=(Access.READ,)), tested=True, version="1"),),
        profiles=(ProfileInfo(name="reviewer", provider="pi", access=Access.READ),),
    )
    twin, upper = Machine(id="mac_Twin", name="desk", last_seen_at=T0), Machine(id="mac_z", name="Z", last_seen_at=T0)
    for machine in (replace(desk, name="old"), twin, upper, desk):
        store.announce(OWNER, machine)
    assert store.list_machines(OWNER) == [upper, twin, desk]

    run = queue_turn(store)
    store.forget_machine(OWNER, MACHINE)
    assert store.list_machines(OWNER) == [upper, twin]
    assert store.live_runs(OWNER, MACHINE) == [run]
