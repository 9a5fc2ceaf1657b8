"""The steps of a delegated turn: admit, replay, claim, dispatch, cut over and stop."""

from dataclasses import replace

import pytest

from tests.support.contract import contents, outcome, refused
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
    an_answer,
    an_interaction,
    digest_of,
    finish,
    open_run,
    queue_turn,
    run_ids,
    start_turn,
    text_of,
    update,
)
from turnlog.model import limits
from turnlog.model.access import Access
from turnlog.model.errors import Code, Failure
from turnlog.model.records import Decision, Part, Worktree
from turnlog.model.states import RunStatus
from turnlog.model.turns import ROOT, Admitted, JobResult


def tip(store, session_id="ses_1"):
    session = store.get_session(OWNER, session_id)
    return session.active_run_id, session.revision, session.live_run_id, session.last_run_status


def test_admission_stores_all_that_a_turn_needs(store):
    session = a_session("ses_1", title="t", folder="/f", client_id="c", isolated=True)
    admission = an_admission(session, "run_1", prompt="key is [REDACTED]", dispatch=b"key is \xff7", files=[b"\0", b""])
    turn = replace(admission.turn, model="m", thinking="high", profile="reviewer", from_session_id="ses_0", depth=2)

    admitted = store.admit_turn(OWNER, replace(admission, turn=turn))

    session = replace(session, access=Access.EDIT, profile="reviewer", last_run_status=RunStatus.QUEUED)
    assert admitted == Admitted(replace(session, live_run_id="run_1", last_run_id="run_1"), admission.run, False)
    assert (store.get_session(OWNER, "ses_1"), store.get_run(OWNER, "run_1")) == (admitted.session, admitted.run)
    assert store.get_turn(OWNER, "run_1") == turn
    assert store.get_dispatch(OWNER, "run_1") == b"key is \xff7"
    assert text_of(store, "run_1", Part.PROMPT) == "key is [REDACTED]"
    assert [store.get_blob(OWNER, each.digest) for each in turn.attachments] == [b"\0", b""]
    assert outcome(store.get_blob, OWNER, digest_of(b"other")) == (Code.STORAGE_UNAVAILABLE, False)


def test_no_query_reads_the_dispatch_record(store):
    queue_turn(store, prompt="shown", dispatch=b"hidden")
    assert (len(run_ids(store, query="shown")), run_ids(store, query="hidden")) == (1, [])


def test_the_steps_of_a_turn(store, clock):
    queued = queue_turn(store, a_session("ses_1"), "run_1")
    assert not store.mark_dispatched(OWNER, "run_1", LEASE)

    clock.now = T0 + 10
    running = replace(queued, status=RunStatus.RUNNING, lease_id=LEASE, started_at=T0 + 10, last_activity_at=T0 + 10)
    assert store.claim_turns(OWNER, MACHINE, LEASE, 1) == [running]
    assert store.claim_turns(OWNER, MACHINE, "lease_rival", 1) == [running]
    assert tip(store) == (None, 0, "run_1", RunStatus.RUNNING)

    clock.now = T0 + 20
    assert not store.mark_dispatched(OWNER, "run_1", "lease_rival")
    assert store.get_dispatch(OWNER, "run_1") == b"Fix the bug"
    assert store.mark_dispatched(OWNER, "run_1", LEASE)
    assert store.get_run(OWNER, "run_1") == replace(running, dispatched_at=T0 + 20)
    assert store.get_dispatch(OWNER, "run_1") is None

    assert store.cut_over(OWNER, "run_1")
    update(store, "run_1", interactions=(an_interaction("run_1"),))
    assert tip(store) == ("run_1", 1, "run_1", RunStatus.WAITING)

    finish(store, "run_1", RunStatus.FAILED)
    assert tip(store) == ("run_1", 1, None, RunStatus.FAILED)
    assert not store.mark_dispatched(OWNER, "run_1", LEASE)


def test_a_turn_that_ends_before_its_cut_over_leaves_the_leaf(store):
    add_turn(store, a_session("ses_1"), "run_1")
    start_turn(store, "ses_1", "run_2")
    finish(store, "run_2", RunStatus.FAILED)
    assert not store.cut_over(OWNER, "run_2")
    assert not store.cut_over(OWNER, "run_missing")
    assert tip(store) == ("run_1", 2, None, RunStatus.FAILED)


def test_an_old_run_never_touches_a_newer_one(store):
    add_turn(store, a_session("ses_1"), "run_1")
    start_turn(store, "ses_1", "run_2")
    store.cut_over(OWNER, "run_2")
    before = contents(store)
    assert store.cut_over(OWNER, "run_1")
    finish(store, "run_1", RunStatus.FAILED)
    update(store, "run_1", resume_command="stale")
    store.request_stop(OWNER, "run_1")
    assert contents(store) == before


def test_a_turn_follows_the_leaf_or_its_branch(store):
    add_turn(store, a_session("ses_1"), "run_1")
    assert add_turn(store, "ses_1", "run_2").parent_run_id == "run_1"
    assert add_turn(store, "ses_1", "run_3", branch_from="run_1", expected_revision=2).parent_run_id == "run_1"
    assert add_turn(store, "ses_1", "run_4").parent_run_id == "run_3"
    assert add_turn(store, "ses_1", "run_5", branch_from=ROOT).parent_run_id is None
    assert tip(store) == ("run_5", 5, None, RunStatus.COMPLETED)


def test_the_session_takes_its_latest_turns_settings(store):
    first = an_admission(a_session("ses_1"))
    store.admit_turn(OWNER, replace(first, turn=replace(first.turn, profile="reviewer")))
    store.request_stop(OWNER, first.run.id)
    queue_turn(store, "ses_1", at=T0 + 5000, run={"provider": "pi", "access": Access.READ, "workspace": "blog"})
    session = store.get_session(OWNER, "ses_1")
    assert (session.provider, session.access, session.workspace, session.profile) == ("pi", Access.READ, "blog", None)
    assert (session.created_at, session.updated_at) == (T0, T0 + 5000)


def test_refusals_come_in_order_and_change_nothing(store):
    add_turn(store, a_session("ses_other"), "run_other")
    add_turn(store, a_session("ses_job"))
    store.add_job(OWNER, a_job("ses_job"))
    start_turn(store, a_session("ses_live"))
    waiting = [queue_turn(store) for _ in range(limits.QUEUED_RUNS)]
    before = contents(store)
    stale = {"expected_revision": 9}
    for code, session, fields in (
        (Code.NOT_FOUND, "ses_missing", stale),
        (Code.NOT_FOUND, "ses_live", {"branch_from": "run_other", **stale}),
        (Code.NOT_FOUND, "ses_live", {"branch_from": "run_missing", **stale}),
        (Code.BUSY, "ses_live", stale),
        (Code.BUSY, "ses_job", {"interrupt": True, **stale}),
        (Code.CONFLICT, "ses_live", {"interrupt": True, **stale}),
        (Code.CONFLICT, "ses_other", {"expected_revision": 0}),
        (Code.LIMIT_EXCEEDED, "ses_live", {"interrupt": True}),
        (Code.LIMIT_EXCEEDED, None, {}),
    ):
        with refused(code, str(limits.QUEUED_RUNS) if code is Code.LIMIT_EXCEEDED else None):
            queue_turn(store, session, key="key", files=[b"png"], **fields)
    assert contents(store) == before
    assert outcome(store.get_blob, OWNER, digest_of(b"png")) == (Code.STORAGE_UNAVAILABLE, False)

    assert queue_turn(store, owner="someone else").live
    store.request_stop(OWNER, waiting[0].id)
    assert not store.admit_turn(OWNER, an_admission(key="key")).replayed


def test_a_key_replays_its_run_for_ever(store, clock):
    first = an_admission(a_session("ses_1"), "run_1", key="key", fingerprint="print")
    assert store.replay(OWNER, first.submit) is None
    store.admit_turn(OWNER, first)
    cancelled = store.request_stop(OWNER, "run_1")
    start_turn(store, "ses_1", "run_2")
    clock.now += 1000 * limits.REPLAY_AGE

    expected = Admitted(store.get_session(OWNER, "ses_1"), cancelled, replayed=True)
    assert store.replay(OWNER, first.submit) == expected
    assert store.admit_turn(OWNER, an_admission(key="key", fingerprint="print", run={"client_id": "other"})) == expected
    assert run_ids(store) == ["run_1", "run_2"]
    assert not store.admit_turn(OWNER, an_admission(key="KEY", fingerprint="print")).replayed


def test_a_key_serves_one_request_only(store):
    add_turn(store, a_session("ses_1"), "run_1", key="key", fingerprint="print")
    add_turn(store, a_session("ses_2"))
    with refused(Code.CONFLICT):
        queue_turn(store, key="key", fingerprint="other")
    with refused(Code.INVALID_REQUEST) as caught:
        queue_turn(store, "ses_2", key="key", fingerprint="print")
    assert "run_1" not in caught.value.message and "ses_1" not in caught.value.message


def test_a_key_outlives_its_run_and_content_does_not(store):
    add_turn(store, a_session("ses_1"), "run_1", key="key", fingerprint="keyed")
    add_turn(store, a_session("ses_2"), fingerprint="plain")
    store.delete(OWNER, ["ses_1", "ses_2"])
    with refused(Code.NOT_FOUND):
        queue_turn(store, key="key", fingerprint="keyed")
    assert not store.cut_over(OWNER, "run_1")
    assert not store.admit_turn(OWNER, an_admission(fingerprint="keyed")).replayed
    assert not store.admit_turn(OWNER, an_admission(fingerprint="plain")).replayed


def test_content_replays_while_live_or_just_completed_and_the_leaf(store, clock):
    submit = an_admission(fingerprint="print").submit

    def replayed(**changes):
        found = store.replay(OWNER, replace(submit, **changes))
        return found and found.run.id

    start_turn(store, a_session("ses_1"), "run_1", fingerprint="print")
    assert queue_turn(store, fingerprint="print").id == "run_1"
    assert replayed(client_id="other") is replayed(fingerprint="other") is replayed(key="new") is None

    store.cut_over(OWNER, "run_1")
    finish(store, "run_1", at=T0)
    clock.now = T0 + limits.REPLAY_AGE
    assert replayed() is None
    clock.now -= 1
    assert replayed() == "run_1"

    add_turn(store, "ses_1")
    assert replayed() is None


def test_a_request_whose_work_was_reverted_or_discarded_runs_again(store):
    for name, isolated in (("reverted", False), ("discarded", True)):
        submit = an_admission(fingerprint=name).submit
        run = start_turn(store, a_session(f"ses_{name}", isolated=isolated), fingerprint=name)
        store.set_worktree(OWNER, run.session_id, Worktree("/worktree", "branch", "commit") if isolated else None)
        store.cut_over(OWNER, run.id)
        finish(store, run.id, at=T0)
        assert store.replay(OWNER, submit).run.id == run.id
        if isolated:
            store.set_worktree(OWNER, run.session_id, None)
        else:
            add_run(store, trigger="revert", session_id=run.session_id)
        assert store.replay(OWNER, submit) is None


def test_content_is_matched_on_the_newest_operation(store):
    queue_turn(store, None, "run_1", fingerprint="print")
    newest = an_admission(None, "run_2", at=T0 + 1, key="key", fingerprint="print")
    store.admit_turn(OWNER, newest)
    plain = replace(newest.submit, key=None)
    assert store.replay(OWNER, plain).run.id == "run_2"
    store.request_stop(OWNER, "run_2")
    assert store.replay(OWNER, plain) is None


def test_an_admission_repeated_after_its_run_ended_is_a_replay(store):
    admission = an_admission()
    store.admit_turn(OWNER, admission)
    cancelled = store.request_stop(OWNER, admission.run.id)
    again = store.admit_turn(OWNER, admission)
    assert (again.run, again.replayed, store.get_dispatch(OWNER, cancelled.id)) == (cancelled, True, None)


def test_claims_keep_to_the_machine_the_slots_and_the_choice(store):
    for place in (3, 1, 2, 0):
        queue_turn(store, None, f"run_{place}", at=T0 + place)
    elsewhere = queue_turn(store, a_session(machine_id="mac_other"), "run_elsewhere", at=T0 + 9)

    def claim(lease, slots, only=None):
        return [run.lease_id for run in store.claim_turns(OWNER, MACHINE, lease, slots, only)]

    assert claim("a", 4, only=[]) == [None] * 4
    assert claim("a", 4, only=["run_2", "run_elsewhere"]) == [None, None, "a", None]
    assert claim("b", 2) == ["b", None, "a", None]
    update(store, "run_0", interactions=(an_interaction("run_0"),))
    assert claim("c", 2) == ["b", "c", "a", None]
    finish(store, "run_2")
    assert claim("d", 2) == ["b", "c", "d"]
    assert store.live_runs(OWNER, "mac_other") == [elsewhere]
    assert [run.id for run in store.live_runs(OWNER)] == ["run_0", "run_1", "run_3", "run_elsewhere"]


def test_a_stop_ends_a_queued_run_at_once(store, clock):
    queue_turn(store, a_session("ses_1"), "run_1")
    clock.now += 5
    run = store.request_stop(OWNER, "run_1")
    assert (run.status, run.stop_requested_at, run.finished_at, run.started_at) == ("cancelled", T0 + 5, T0 + 5, None)
    assert tip(store) == (None, 1, None, RunStatus.CANCELLED)
    assert store.get_dispatch(OWNER, "run_1") is None
    assert store.claim_turns(OWNER, MACHINE, LEASE, 4) == []
    assert store.request_stop(OWNER, "run_missing") is None


@pytest.mark.parametrize(("ends_after", "status"), [(0, RunStatus.CANCELLED), (-1, RunStatus.FAILED)])
def test_a_stop_stored_before_the_end_means_cancelled(store, clock, ends_after, status):
    run = start_turn(store)
    clock.now = T0 + 10
    stopped = store.request_stop(OWNER, run.id)
    assert stopped == replace(run, stop_requested_at=T0 + 10)
    clock.now = T0 + 20
    assert store.request_stop(OWNER, run.id) == stopped
    assert not store.mark_dispatched(OWNER, run.id, LEASE)
    assert store.get_run(OWNER, run.id) == stopped

    ended = finish(store, run.id, RunStatus.FAILED, at=T0 + 10 + ends_after, error=Failure(Code.TIMEOUT, "late"))
    assert (ended.status, ended.error is None) == (status, status is RunStatus.CANCELLED)


@pytest.mark.parametrize(("branch_from", "parent"), [(None, "run_2"), ("run_1", "run_1"), (ROOT, None)])
def test_an_interrupting_turn_queues_behind_the_live_one(store, branch_from, parent):
    add_turn(store, a_session("ses_1"), "run_1")
    start_turn(store, "ses_1", "run_2", at=T0 + 1)
    queue_turn(store, "ses_1", "run_3", at=T0 + 2, interrupt=True, branch_from=branch_from)
    assert store.get_run(OWNER, "run_2").stop_requested_at == T0
    assert [run.status for run in store.claim_turns(OWNER, MACHINE, LEASE, 4)] == ["running", "queued"]
    with refused(Code.BUSY):
        queue_turn(store, "ses_1", interrupt=True)

    store.cut_over(OWNER, "run_2")
    assert finish(store, "run_2").status is RunStatus.CANCELLED

    assert tip(store) == ("run_2", 2, "run_3", RunStatus.QUEUED)
    [run] = store.claim_turns(OWNER, MACHINE, LEASE, 4)
    assert (run.id, run.status, run.parent_run_id) == ("run_3", RunStatus.RUNNING, parent)


def test_a_session_stays_live_when_only_the_interrupting_turn_ends(store):
    start_turn(store, a_session("ses_1"), "run_1")
    queue_turn(store, "ses_1", "run_2", at=T0 + 1, interrupt=True)
    store.request_stop(OWNER, "run_2")
    assert tip(store) == (None, 1, "run_1", RunStatus.CANCELLED)
    assert store.delete(OWNER, ["ses_1"]) == []


def test_interrupting_a_queued_turn_replaces_it(store):
    queue_turn(store, a_session("ses_1"), "run_1")
    admitted = store.admit_turn(OWNER, an_admission("ses_1", "run_2", interrupt=True, expected_revision=0))
    assert store.get_run(OWNER, "run_1").status is RunStatus.CANCELLED
    assert admitted.session == store.get_session(OWNER, "ses_1")
    assert tip(store) == (None, 1, "run_2", RunStatus.QUEUED)


def test_only_a_turn_can_be_interrupted(store):
    add_turn(store, a_session("ses_1"))
    job = store.add_job(OWNER, a_job("ses_1"))
    open_run(store, session_id="ses_1", trigger="revert")
    store.finish_job(OWNER, job.id, JobResult())
    with refused(Code.BUSY):
        queue_turn(store, "ses_1", interrupt=True)


def test_grants_are_what_was_allowed_for_the_session(store):
    for session, run_id in ((a_session("ses_1"), "run_1"), ("ses_1", "run_2"), (a_session("ses_2"), "run_3")):
        start_turn(store, session, run_id)
        for decision in (*Decision, None):
            asked = an_interaction(run_id, grants=(f"{run_id} {decision}", f"any {decision}"))
            update(store, run_id, interactions=(asked,))
            if decision:
                store.answer_interaction(OWNER, asked.id, an_answer(decision))
        finish(store, run_id)
    assert store.session_grants(OWNER, "ses_1") == {f"{who} allow_session" for who in ("run_1", "run_2", "any")}


def test_a_worktree_is_set_and_cleared(store):
    add_turn(store, a_session("ses_1", isolated=True))
    before = store.get_session(OWNER, "ses_1")
    for worktree in (Worktree("/w", "turnlog/x", "abc"), None):
        store.set_worktree(OWNER, "ses_1", worktree)
        assert store.get_session(OWNER, "ses_1") == replace(before, worktree=worktree)
