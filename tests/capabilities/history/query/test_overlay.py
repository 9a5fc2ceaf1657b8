"""While an end waits in the outbox, reads give what they will give once it is stored."""

from dataclasses import replace

import pytest

from tests.support.stores import (
    ALL,
    OWNER,
    T0,
    a_call,
    a_run,
    add_turn,
    an_answer,
    an_end,
    an_interaction,
    finish,
    open_run,
    queue_turn,
    start_turn,
    text_of,
    update,
)
from turnlog.capabilities.history.query.overlay import Overlay
from turnlog.capabilities.history.record.publication import Publisher
from turnlog.model.queries import CallFilter, RunFilter, SessionFilter
from turnlog.model.records import Part
from turnlog.model.states import CallStatus, InteractionStatus, RunStatus
from turnlog.model.updates import Append, RunUpdate
from turnlog.storage.contract import Store
from turnlog.storage.memory import MemoryStore
from turnlog.storage.memory.rows import Rows
from turnlog.storage.outbox import Ending, Outbox


@pytest.fixture
def store():
    return MemoryStore(lambda: T0)


@pytest.fixture
def outbox(tmp_path):
    return Outbox(tmp_path)


@pytest.fixture
def publisher(store, outbox):
    return Publisher(store, outbox)


@pytest.fixture
def overlay(store, publisher):
    return Overlay(store, publisher)


def an_ending(run, status=RunStatus.COMPLETED, *, cut_over=False, **fields):
    last = RunUpdate(run_id=run.id, at=T0, end=an_end(status, at=T0 + 5000), **fields)
    return Ending(OWNER, (last,), cut_over=cut_over)


def test_interactions_show_their_unstored_answers(store, outbox, publisher, overlay):
    run, ids = start_turn(store), ["int_c", "int_b", "int_a", "int_0"]
    first, answered, left, new = (an_interaction(run.id, id, at=T0 + at) for at, id in enumerate(ids))
    update(store, run.id, interactions=(first, answered, left))
    store.answer_interaction(OWNER, first.id, an_answer(message="first"))
    late = [an_interaction(run.id, each.id, at=each.created_at, answer=an_answer()) for each in (first, answered)]
    outbox.write(an_ending(run, interactions=(*late, new)))
    shown = overlay.list_interactions(OWNER, run.id)
    assert [each.status for each in shown] == [InteractionStatus.ACCEPTED] * 2 + [InteractionStatus.CANCELLED] * 2
    assert [overlay.get_interaction(OWNER, id) for id in ids] == shown
    assert overlay.get_interaction(OWNER, "int_none") is overlay.get_interaction("another", new.id) is None
    assert publisher.replay()
    assert store.list_interactions(OWNER, run.id) == overlay.list_interactions(OWNER, run.id) == shown


@pytest.mark.parametrize(("by", "needed"), [("policy", False), ("tester", True)])
def test_filters_see_the_interactions_of_an_unstored_end(store, outbox, overlay, by, needed):
    run = open_run(store)
    outbox.write(an_ending(run, interactions=(an_interaction(run.id, answer=an_answer(decided_by=by)),)))
    shown = overlay.get_run(OWNER, run.id)
    assert shown.needed_user is needed
    assert overlay.get_detail(OWNER, run.id, chars=9, calls=9, call_chars=9).run == shown
    for name, value in {"needed_user": needed, "had_interaction": True}.items():
        assert [row.run for row in overlay.list_runs(OWNER, RunFilter(**{name: value}), ALL).rows] == [shown]
        assert overlay.list_runs(OWNER, RunFilter(**{name: not value}), ALL, count=True).total == 0


def test_needed_user_is_true_of_a_store_that_does_not_keep_it(store, overlay, monkeypatch):
    monkeypatch.setattr(store, "run_filters", Store.run_filters)
    monkeypatch.setattr(Rows, "put_run", lambda rows, run, put=Rows.put_run: put(rows, replace(run, needed_user=False)))
    for by in ("policy", "tester"):
        update(store, open_run(store, by).id, interactions=(an_interaction(by, answer=an_answer(decided_by=by)),))
    assert not store.get_run(OWNER, "tester").needed_user
    listed = {row.run.id: row.run for row in overlay.list_runs(OWNER, RunFilter(), ALL).rows}
    assert {name: run.needed_user for name, run in listed.items()} == {"policy": False, "tester": True}
    for name, run in listed.items():
        assert (
            overlay.get_run(OWNER, name) == run == overlay.get_detail(OWNER, name, chars=9, calls=0, call_chars=0).run
        )


def test_an_end_that_can_no_longer_apply_adds_no_interaction(store, outbox, overlay):
    run = open_run(store)
    asked = an_interaction(run.id)
    outbox.write(an_ending(run, interactions=(asked,)))
    finish(store, run.id)
    assert (overlay.get_interaction(OWNER, asked.id), overlay.list_interactions(OWNER, run.id)) == (None, [])


def test_calls_and_output_follow_the_stores_rules(store, outbox, publisher, overlay):
    def read(rows):
        pages = [rows.read_part(OWNER, run.id, Part.OUTPUT, at, 3) for at in range(10)]
        return rows.list_calls(OWNER, CallFilter(), ALL, chars=9), pages

    run = open_run(store)
    calls = a_call(run.id, "call_a", status=CallStatus.DENIED), a_call(run.id, "call_b", status=CallStatus.RUNNING)
    update(store, run.id, calls=calls, appends=(Append(Part.OUTPUT, 0, "one "),))
    appends = Append(Part.OUTPUT, 2, "e two"), Append(Part.OUTPUT, 99, "after a gap")
    outbox.write(an_ending(run, calls=(a_call(run.id, "call_a", result="no"),), appends=appends))
    shown = read(overlay)
    assert publisher.replay()
    assert shown == read(store)
    assert text_of(store, run.id, Part.OUTPUT) == "one two"


@pytest.mark.parametrize("interrupted", [False, True])
@pytest.mark.parametrize("cut_over", ["stored", "unstored", "never"])
def test_a_session_shows_the_leaf_and_revision_of_an_unstored_end(
    store, outbox, publisher, overlay, cut_over, interrupted
):
    first = add_turn(store)
    run = start_turn(store, first.session_id, at=T0 + 1)
    if cut_over == "stored":
        store.cut_over(OWNER, run.id)
    if interrupted:
        queue_turn(store, run.session_id, at=T0 + 2, interrupt=True)
    outbox.write(an_ending(run, cut_over=cut_over == "unstored", resume_command="claude --resume 1"))
    shown = overlay.get_session(OWNER, run.session_id)
    assert (shown.revision, shown.active_run_id) == (2, first.id if cut_over == "never" else run.id)
    assert overlay.list_sessions(OWNER, SessionFilter(), ALL) == [shown]
    assert publisher.replay()
    assert store.get_session(OWNER, run.session_id) == shown


@pytest.mark.parametrize("first", ["session", "end"])
def test_an_end_that_is_stored_during_the_read_counts_once(store, outbox, publisher, overlay, first, monkeypatch):
    def get_session(*arguments):
        before = real(*arguments)
        publisher.replay()
        return before if first == "session" else real(*arguments)

    run, real = start_turn(store), store.get_session
    outbox.write(an_ending(run, RunStatus.FAILED))
    monkeypatch.setattr(store, "get_session", get_session)
    shown = overlay.get_session(OWNER, run.session_id)
    assert (shown.revision, shown.live_run_id) == (1, None)


def test_only_an_owners_ends_that_the_store_lacks_are_unstored(store, outbox, publisher, overlay):
    run = open_run(store)
    assert not overlay.has_unstored_ends(OWNER)
    outbox.write(an_ending(run))
    assert (overlay.has_unstored_ends(OWNER), overlay.has_unstored_ends("another")) == (True, False)
    finish(store, run.id)
    assert not overlay.has_unstored_ends(OWNER)
    outbox.write(an_ending(unopened := a_run(), opened=unopened))
    assert overlay.has_unstored_ends(OWNER)
    assert publisher.replay()
    assert not overlay.has_unstored_ends(OWNER)
