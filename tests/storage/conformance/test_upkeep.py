"""Footprints, deleting and rewriting."""

import json

import pytest

from tests.support.contract import contents, outcome
from tests.support.stores import (
    ALL,
    OWNER,
    T0,
    a_call,
    a_session,
    add_run,
    add_turn,
    an_answer,
    an_interaction,
    digest_of,
    finish,
    open_run,
    run_ids,
    start_turn,
    text_of,
    update,
)
from turnlog.model.errors import Code, Failure
from turnlog.model.queries import CallFilter
from turnlog.model.records import Ask, AskKind, Change, CommandRun, FileChange, Part, Receipt
from turnlog.model.states import RunStatus
from turnlog.model.updates import Append
from turnlog.storage.contract import Footprint
from turnlog.storage.memory import MemoryStore

LOGS = (Part.OUTPUT, Part.STDERR, Part.DIFF, Part.SESSION_DIFF)


def run_with(store, word, session=None, run_id="run_1"):
    """A turn that holds `word` in every text."""
    large = f"{word} {'é filler ' * 30_000} {word}"
    run = {"title": word, "trigger_meta": {"why": [word]}}
    start_turn(store, session or a_session("ses_1", title=word), run_id, prompt=word, run=run)
    ask = Ask(kind=AskKind.PLAN, title=word, command=word, paths=(word,), diff=word, detail=word, options=(word,))
    calls = [
        a_call(
            run_id,
            f"call_{run_id}_{len(text) > 99}",
            title=word,
            paths=(word,),
            arguments=json.dumps({"text": [text, 1]}, ensure_ascii=False, separators=(",", ":")),
            result=text,
        )
        for text in (word, large)
    ]
    asked = an_interaction(run_id, f"int_{run_id}", ask=ask, answer=an_answer(message=word))
    update(store, run_id, calls=tuple(calls), interactions=(asked,))
    # The word is split between two flushes.
    update(store, run_id, appends=tuple(Append(part, 0, large[:2]) for part in LOGS))
    update(store, run_id, appends=tuple(Append(part, len(large[:2].encode()), large[2:]) for part in LOGS))
    files = (FileChange(word, Change.RENAMED, old_path=word),)
    receipt = Receipt(files=files, last_commands=(CommandRun(word),), warnings=(word,))
    finish(store, run_id, RunStatus.FAILED, result=large, error=Failure(Code.PROVIDER_ERROR, word), receipt=receipt)


def test_a_footprint_is_an_idle_session_or_an_ended_run_without_one(store):
    add_turn(store, a_session("ses_1"), prompt="é", result="abc", files=[b"12345"])
    add_turn(store, "ses_1", at=T0 + 5, prompt="d", result=None, files=[b"12345", b"6"])
    calls = [{"arguments": "{}", "result": "é" * 100_000}]
    add_run(store, "run_1", took=7, workspace="blog", prompt="p", output="é" * 200_000, calls=calls)
    open_run(store)
    start_turn(store, add_turn(store).session_id)
    assert store.footprints(OWNER, ALL) == [
        Footprint("run_1", T0 + 7, "blog", runs=1, size=600_003),
        Footprint("ses_1", T0 + 1005, "shop", runs=2, size=12),
    ]


def test_deleting_removes_all_of_a_session_and_nothing_else(store):
    run_with(store, "kept", a_session("ses_kept"), "run_kept")
    before = contents(store)
    run_with(store, "needle")
    run_with(store, "needle", "ses_1", "run_2")
    add_run(store, "run_lone", prompt="needle", output="x")

    assert store.delete(OWNER, ["ses_1", "missing", "run_lone", "ses_1"]) == ["ses_1", "run_lone"]
    store.compact()

    assert contents(store) == before
    assert run_ids(store, query="needle") == run_ids(store, path="needle") == []
    assert store.list_calls(OWNER, CallFilter(query="needle"), ALL, chars=0) == []
    assert store.get_turn(OWNER, "run_1") is store.get_interaction(OWNER, "int_run_1") is None
    assert text_of(store, "run_1", Part.OUTPUT) is text_of(store, "call_run_1_True", Part.RESULT) is None

    add_run(store, "run_1", prompt="fresh", output="new", calls=[{}])
    assert (run_ids(store, query="needle"), text_of(store, "run_1", Part.OUTPUT)) == ([], "new")


def test_what_is_live_or_part_of_a_session_is_passed_over(store):
    add_turn(store, a_session("ses_idle"), "run_of_idle")
    add_turn(store, a_session("ses_live"), "run_of_live")
    start_turn(store, "ses_live", "run_turn")
    open_run(store, "run_lone")
    before = contents(store)
    assert store.delete(OWNER, ["run_of_idle", "ses_live", "run_of_live", "run_turn", "run_lone"]) == []
    assert store.delete(OWNER, []) == []
    assert contents(store) == before


def test_a_blob_goes_with_its_last_run(store):
    add_turn(store, a_session("ses_1"), files=[b"shared", b"own"])
    add_turn(store, a_session("ses_2"), files=[b"shared"])
    gone = (Code.STORAGE_UNAVAILABLE, False)
    for session_id, expected in (("ses_1", [b"shared", gone]), ("ses_2", [gone, gone])):
        store.delete(OWNER, [session_id])
        store.compact()
        assert [outcome(store.get_blob, OWNER, digest_of(data)) for data in (b"shared", b"own")] == expected


def test_a_rewrite_reaches_every_text_and_the_index(store, clock):
    expected = MemoryStore(clock)
    run_with(expected, 'a "pin"')
    run_with(store, "needle")

    assert store.rewrite(OWNER, "run_1", lambda text: text.replace("needle", 'a "pin"'))
    store.compact()

    assert contents(store) == contents(expected)
    assert run_ids(store, query="needle") == run_ids(store, path="needle") == []
    assert run_ids(store, query="pin") == run_ids(store, path='a "pin"') == ["run_1"]
    assert [len(store.list_calls(OWNER, CallFilter(query=word), ALL, chars=0)) for word in ("needle", "pin")] == [0, 2]


def test_a_rewrite_passes_over_what_is_clean_live_or_missing(store):
    add_run(store, "run_clean", prompt="hay", calls=[{"arguments": '{ "spaced" : 1.0 }'}])
    open_run(store, "run_live", prompt="needle")
    before = contents(store)
    for run_id in ("run_clean", "run_live", "run_missing"):
        assert not store.rewrite(OWNER, run_id, lambda text: text.replace("needle", "pin"))
    assert contents(store) == before


def test_a_rewrite_that_fails_changes_nothing(store):
    run_with(store, "needle")
    before = contents(store)
    seen = []

    def fail_late(text):
        seen.append(len(text) > 1000)
        if sum(seen) == 5:
            raise ZeroDivisionError
        return text.replace("needle", "pin")

    with pytest.raises(ZeroDivisionError):
        store.rewrite(OWNER, "run_1", fail_late)
    assert contents(store) == before


def test_a_receipt_without_files_is_amended_once_and_then_found_by_path(store):
    add_run(store, "run_late", calls=[{"result": "needle"}], end={"receipt": Receipt(warnings=("not yet",))})
    live, calls = open_run(store), contents(store)["calls"]
    receipt = Receipt(
        files=(FileChange("src/app.py", Change.ADDED, 1, 0), FileChange("x", Change.ADDED, not_by_agent=True))
    )
    for run_id in ("run_late", live.id, "run_missing"):
        store.amend_receipt(OWNER, run_id, receipt, "+line\n")
    store.amend_receipt(OWNER, "run_late", Receipt(files=()), "")
    found = contents(store)
    assert (found["run_late"]["detail"].receipt, found[live.id]["detail"].receipt) == (receipt, None)
    assert (text_of(store, "run_late", Part.DIFF), found["calls"]) == ("+line\n", calls)
    assert run_ids(store, path="src") == run_ids(store, query="needle") == ["run_late"]
