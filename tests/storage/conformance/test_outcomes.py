"""A session's outcome, and a run's `reverted_by`."""

from dataclasses import replace

from tests.support.stores import OWNER, T0, a_session, add_turn, run_ids, whole_run
from turnlog.model.diffs import SessionDiff
from turnlog.model.records import Landing, SessionOutcome


def test_a_landing_changes_no_turn_and_other_contents_are_newer_work(store):
    add_turn(store, a_session("ses_1"))
    before, landing = store.get_session(OWNER, "ses_1"), Landing(SessionOutcome.COMMITTED, T0, "phone", "a")
    commit = replace(whole_run(session_id="ses_1", trigger="commit"), landing=landing)
    store.record(OWNER, [commit])
    assert store.get_session(OWNER, "ses_1") == replace(before, landing=landing)
    for contents, newer in (("a", False), ("b", True), (None, True), ("a", False)):
        store.put_diff(OWNER, SessionDiff(session_id="ses_1", id="same", text="", contents=contents))
        store.record(OWNER, [commit])
        assert store.get_session(OWNER, "ses_1").newer_work is newer


def test_a_revert_marks_its_run_and_a_revert_of_that_clears_the_mark(store):
    add_turn(store, a_session("ses_1"), "run_0", result="needle")
    for number, partial, marks in (
        (1, False, ["run_1"]),
        (2, False, [None, "run_2"]),
        (3, False, ["run_1", None, "run_3"]),
        (4, True, [None, None, None, None]),
    ):
        meta = {"revertedRunId": f"run_{number - 1}", "partial": partial}
        store.record(OWNER, [whole_run(f"run_{number}", session_id="ses_1", trigger="revert", trigger_meta=meta)])
        assert [store.get_run(OWNER, f"run_{each}").reverted_by for each in range(number)] == marks
    assert run_ids(store, query="needle") == ["run_0"]
