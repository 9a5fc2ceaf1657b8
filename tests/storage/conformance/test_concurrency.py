"""Threads that race, listeners, and closing."""

import queue
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace

from tests.support.contract import outcome
from tests.support.stores import (
    ALL,
    LEASE,
    MACHINE,
    OWNER,
    T0,
    a_call,
    a_job,
    a_session,
    add_run,
    add_turn,
    an_admission,
    an_answer,
    an_interaction,
    finish,
    open_run,
    queue_turn,
    run_ids,
    start_turn,
    update,
    whole_run,
)
from turnlog.model.errors import Code
from turnlog.model.queries import RunFilter
from turnlog.model.records import Part
from turnlog.model.states import RunStatus
from turnlog.model.turns import Admitted, JobResult
from turnlog.model.updates import Append
from turnlog.storage.contract import EVERYTHING

PATIENCE = 60


def race(count, work):
    """The outcomes of `work(0)`, `work(1)` and so on, all let go at once."""
    gun = threading.Barrier(count)

    def runner(place):
        gun.wait(PATIENCE)
        return outcome(work, place)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(runner, range(count)))


def test_identical_submits_become_one_run(store):
    for key in ("key", None):
        admitted = race(12, lambda _, key=key: store.admit_turn(OWNER, an_admission(key=key, fingerprint=f"of {key}")))
        assert len({each.run.id for each in admitted}) == 1
        assert Counter(each.replayed for each in admitted) == {False: 1, True: 11}
    assert len(store.find_ids(OWNER, "ses_", 99)) == len(run_ids(store)) == 2


def test_of_different_follow_ups_one_is_admitted(store):
    session_id = add_turn(store).session_id
    outcomes = race(8, lambda _: store.admit_turn(OWNER, an_admission(session_id)))
    assert [each for each in outcomes if not isinstance(each, Admitted)] == [(Code.BUSY, True)] * 7


def test_a_session_is_either_resumed_or_deleted(store):
    def work(place):
        session_id = f"ses_{place // 2}"
        return store.delete(OWNER, [session_id]) if place % 2 else queue_turn(store, session_id).session_id

    for place in range(4):
        add_turn(store, a_session(f"ses_{place}"))
    outcomes = race(8, work)
    for place in range(4):
        name = f"ses_{place}"
        stands = (*outcomes[2 * place : 2 * place + 2], len(run_ids(store, session_id=name)))
        assert stands in ((name, [], 2), ((Code.NOT_FOUND, False), [name], 0))


def test_each_run_is_claimed_once_and_within_the_slots(store):
    for _ in range(6):
        queue_turn(store)
    views = race(8, lambda place: store.claim_turns(OWNER, MACHINE, f"lease_{place}", 4))
    live = store.live_runs(OWNER)
    assert Counter(run.status for run in live) == {RunStatus.RUNNING: 4, RunStatus.QUEUED: 2}
    assert views == [live] * 8


def test_one_answer_and_one_claim_of_a_job_win(store):
    open_run(store, "run_1")
    update(store, "run_1", interactions=(an_interaction("run_1", "int_1"),))
    answered = race(8, lambda place: store.answer_interaction(OWNER, "int_1", an_answer(message=str(place))))
    assert set(answered) == {store.get_interaction(OWNER, "int_1")}

    job = store.add_job(OWNER, a_job(add_turn(store).session_id))
    assert race(8, lambda place: store.claim_job(OWNER, job.id, f"lease_{place}", None)).count(True) == 1


def test_stop_and_cut_over_against_finish_give_one_end(store):
    for _ in range(5):
        run = start_turn(store)
        steps = (
            lambda run=run: store.request_stop(OWNER, run.id),
            lambda run=run: store.cut_over(OWNER, run.id),
            lambda run=run: finish(store, run.id),
        )
        stopped, committed, ended = race(3, lambda place, steps=steps: steps[place]())
        assert ended.status is (RunStatus.CANCELLED if stopped.live else RunStatus.COMPLETED)
        assert store.get_run(OWNER, run.id) == ended
        session = store.get_session(OWNER, run.session_id)
        assert (session.revision, session.active_run_id) == (1, run.id if committed else None)


def test_readers_never_see_part_of_a_commit(store):
    open_run(store, "run_1")
    turns = threading.Barrier(3)

    def work(place):
        for _ in range(30):
            turns.wait(PATIENCE)
            if place == 0:
                store.record(OWNER, [whole_run(), whole_run()])
                update(store, "run_1", calls=(a_call("run_1", result="x"), a_call("run_1", result="x")))
                continue
            for _ in range(3):
                page = store.list_runs(OWNER, RunFilter(status=(RunStatus.COMPLETED,)), ALL, count=True)
                found = store.get_detail(OWNER, "run_1", chars=0, calls=999, call_chars=1)
                yield (
                    page.total,
                    len(page.rows),
                    found.run.tool_call_count,
                    sum(bool(row.result) for row in found.calls),
                )

    _, first, second = race(3, lambda place: list(work(place)))
    assert len(first + second) == 180
    for total, rows, counted, calls in first + second:
        assert (total, counted, total % 2, counted % 2) == (rows, calls, 0, 0)


def test_close_waits_for_calls_already_entered(store):
    add_run(store, "run_1", prompt="needle")
    entered, go_on = threading.Event(), threading.Event()

    def slowly(text):
        entered.set()
        assert go_on.wait(PATIENCE)
        return text.upper()

    with ThreadPoolExecutor(2) as pool:
        try:
            rewriting = pool.submit(store.rewrite, OWNER, "run_1", slowly)
            assert entered.wait(PATIENCE)
            closing = pool.submit(store.close)
            assert not wait([closing], timeout=0.2).done
            assert outcome(store.get_run, OWNER, "run_1")[0] is Code.STORAGE_UNAVAILABLE
        finally:
            go_on.set()
        assert rewriting.result(PATIENCE) is True
        closing.result(PATIENCE)


class Listener:
    def __init__(self, store):
        self._store = store
        self._heard = queue.SimpleQueue()
        self.unsubscribe = store.subscribe(self._heard.put)

    def topics(self):
        """What was heard since the last time. Two later commits mark the end, as one commit's topics have no order."""
        heard = set()
        marks = set()
        for _ in range(2):
            marks.add(mark := open_run(self._store, owner="marker").id)
            while mark not in heard:
                heard.add(self._heard.get(timeout=PATIENCE))
        return heard - marks - {EVERYTHING}


def test_relayed_runs_never_wake_their_machine_and_outlast_their_callers_end(store):
    turn, relayed = start_turn(store), {"server_id": "5e", "machine_id": MACHINE}
    listener = Listener(store)
    store.record(OWNER, [whole_run(**relayed) for _ in range(200)])
    open_run(store, "run_1", caller_run_id=turn.id, **relayed)
    assert listener.topics() == {"tool"}
    finish(store, turn.id)
    listener.topics()
    update(store, "run_1", interactions=(an_interaction("run_1"),))
    assert finish(store, "run_1", at=store.now() + 1).status is RunStatus.COMPLETED
    assert listener.topics() == {"run_1"}


def test_listeners_hear_the_topics_of_each_commit(store):
    listener = Listener(store)
    asked = an_interaction("run_1", "int_1")
    alone, with_machine = {"run_1"}, {"run_1", MACHINE}
    for step, topics in (
        (lambda: queue_turn(store, a_session("ses_1"), "run_1"), with_machine),
        (lambda: store.claim_turns(OWNER, MACHINE, LEASE, 1), alone),
        (lambda: store.mark_dispatched(OWNER, "run_1", LEASE), alone),
        (lambda: update(store, "run_1", appends=(Append(Part.OUTPUT, 0, "x"),)), alone),
        (lambda: update(store, "run_1", interactions=(asked,)), with_machine),
        (lambda: update(store, "run_1", at=T0 + 1, interactions=(replace(asked, id="int_2"),)), alone),
        (lambda: store.answer_interaction(OWNER, "int_1", an_answer()), with_machine),
        (lambda: store.request_stop(OWNER, "run_1"), with_machine),
        (lambda: finish(store, "run_1"), with_machine),
        (lambda: store.add_job(OWNER, a_job("ses_1", "job_1")), {"job_1", MACHINE}),
        (lambda: store.finish_job(OWNER, "job_1", JobResult()), {"job_1", MACHINE}),
        (lambda: store.claim_turns(OWNER, MACHINE, LEASE, 1), set()),
        (lambda: outcome(store.record, OWNER, [whole_run(), whole_run(session_id="ses_missing")]), set()),
    ):
        step()
        assert listener.topics() == topics


def test_a_listener_hears_after_the_commit_and_until_it_leaves(store):
    seen = queue.SimpleQueue()

    def broken(topic):
        raise RuntimeError

    store.subscribe(broken)
    unsubscribe = store.subscribe(lambda topic: topic.startswith("own") and seen.put(store.get_run(OWNER, topic)))
    witness = Listener(store)
    assert add_run(store, "own_1") == seen.get(timeout=PATIENCE)

    unsubscribe()
    unsubscribe()
    add_run(store, "own_2")
    assert witness.topics() == {"own_1", "own_2"}
    assert seen.empty()
