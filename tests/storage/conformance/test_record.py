"""`record`: how updates change a run and its children."""

from dataclasses import replace

import pytest

from tests.support.contract import contents, refused
from tests.support.stores import (
    OWNER,
    T0,
    a_call,
    a_job,
    a_run,
    add_run,
    add_turn,
    an_answer,
    an_end,
    an_interaction,
    finish,
    open_run,
    queue_turn,
    run_ids,
    start_turn,
    text_of,
    update,
    whole_run,
)
from turnlog.model.access import Access
from turnlog.model.errors import Code, Failure
from turnlog.model.queries import Chunk, Excerpt
from turnlog.model.records import (
    Answer,
    Ask,
    AskKind,
    Change,
    CommandRun,
    Context,
    Decision,
    FileChange,
    Native,
    Part,
    Receipt,
    ToolKind,
    Usage,
)
from turnlog.model.states import CallStatus, InteractionStatus, RunStatus
from turnlog.model.updates import Append, RunUpdate

ODD = "it's \"100%\" _\\ \u2028 é 日本 🙂\r\n\x1b[0m'); --"
LARGE = "".join(f"{number} é🙂\n" for number in range(60_000))


def detail(store, run_id, *, chars=100, calls=100, call_chars=100):
    return store.get_detail(OWNER, run_id, chars=chars, calls=calls, call_chars=call_chars)


def test_every_field_comes_back_as_it_went_in(store):
    texts = ("name", "title", "parent_run_id", "caller_run_id", "conversation_id", "provider", "model", "workspace")
    texts += ("client", "client_id", "activity", "folder", "machine_id", "lease_id", "trigger")
    run = a_run(
        "run_1",
        **{name: f"{name} {ODD}" for name in texts},
        trigger_meta={"nested": [1, 2.5, None, True, {"é": ODD}]},
        access=Access.FULL,
        context=Context.DIGEST,
        last_activity_at=T0 + 1,
        usage=Usage(5_000_000_000, 0, 3, 0.123456789),
        native=Native("s", "/p", "t", "c"),
        dispatched_at=T0 + 2,
    )
    call = a_call(
        "run_1",
        name=ODD,
        status=CallStatus.FAILED,
        kind=ToolKind.EXECUTE,
        provider="codex",
        title=ODD,
        exit_code=3_221_225_477,
        paths=("b", ODD, "a"),
        finished_at=T0 + 9,
        arguments='{"a": 1}',
        result=ODD,
    )
    ask = Ask(
        kind=AskKind.PLAN,
        title=ODD,
        tool="t",
        tool_kind=ToolKind.EDIT,
        command=ODD,
        paths=("p",),
        diff="+",
        detail=ODD,
        options=("y", "n"),
    )
    answer = an_answer(Decision.DENY, message=ODD, decided_by="policy")
    interaction = an_interaction("run_1", ask=ask, call_id=call.call.id, grants=("g", "h"), answer=answer)
    files = (FileChange("new", Change.RENAMED, 1, 0, "old"), FileChange(ODD, Change.ADDED))
    receipt = Receipt(
        files=files, last_commands=(CommandRun(ODD, -9),), failed_calls=1, denied_calls=2, warnings=("w",)
    )
    error = Failure(Code.PROVIDER_RATE_LIMITED, ODD, True, T0 + 99)

    assert update(store, "run_1", opened=run, prompt=ODD) == run
    update(store, "run_1", calls=(call,), interactions=(interaction,))
    finish(store, "run_1", RunStatus.FAILED, at=T0 + 10, error=error, result=ODD, receipt=receipt)

    found = detail(store, "run_1")
    assert found.run == replace(
        run,
        status=RunStatus.FAILED,
        finished_at=T0 + 10,
        last_activity_at=T0 + 10,
        error=error,
        activity=None,
        tool_call_count=1,
        had_interaction=True,
        warning_count=1,
    )
    assert found.run.status is RunStatus.FAILED and found.run.access is Access.FULL
    assert (found.prompt, found.result, found.receipt) == (Excerpt(ODD, True), Excerpt(ODD, True), receipt)
    [row] = found.calls
    assert (row.call, row.arguments, row.result) == (call.call, Excerpt('{"a": 1}', True), Excerpt(ODD, True))
    assert found.interactions == (interaction,) == (store.get_interaction(OWNER, interaction.id),)


def test_absent_is_not_the_same_as_empty(store):
    add_run(store, "run_absent", calls=[{}])
    add_run(
        store,
        "run_empty",
        prompt="",
        result="",
        output="",
        calls=[{"arguments": "", "result": ""}],
        end={"receipt": Receipt(files=())},
    )
    add_run(store, "run_untracked", end={"receipt": Receipt()})
    for run_id, text, chunk in (("run_absent", None, None), ("run_empty", Excerpt("", True), Chunk(b"", 0))):
        found = detail(store, run_id)
        assert {found.prompt, found.result, found.calls[0].arguments, found.calls[0].result} == {text}
        assert {store.read_part(OWNER, run_id, part, 0, 9) for part in (Part.PROMPT, Part.RESULT, Part.OUTPUT)} == {
            chunk
        }
    receipts = [detail(store, run_id).receipt for run_id in ("run_absent", "run_empty", "run_untracked")]
    assert receipts == [None, Receipt(files=()), Receipt()]


def test_what_an_update_leaves_out_stays(store):
    open_run(store, "run_1")
    said = {"model": "m", "usage": Usage(1), "native": Native("n"), "context": Context.FRESH, "folder": "/f"}
    first = update(store, "run_1", at=T0 + 5, activity="retrying", **said)
    assert first == a_run("run_1", last_activity_at=T0 + 5, activity="retrying", **said)
    assert update(store, "run_1", at=T0 + 2) == first
    assert update(store, "run_1", activity="") == replace(first, activity=None)


def test_an_update_for_a_missing_or_sealed_run_is_dropped(store):
    add_run(store, "run_sealed", result="first", output="out")
    before = contents(store)
    for run_id in ("run_sealed", "run_missing"):
        update(
            store,
            run_id,
            at=T0 + 9999,
            model="late",
            calls=(a_call(run_id),),
            interactions=(an_interaction(run_id),),
            appends=(Append(Part.OUTPUT, 3, "more"),),
            end=an_end(RunStatus.FAILED, result="second"),
        )
    assert contents(store) == before


def test_opening_a_run_again_keeps_the_first(store):
    first = open_run(store, "run_1", prompt="first", name="first")
    assert open_run(store, "run_1", prompt="second", name="second") == first
    assert text_of(store, "run_1", Part.PROMPT) == "first"


def test_a_batch_is_applied_in_order(store):
    def output(offset, text, **fields):
        return RunUpdate(run_id="run_1", at=T0, appends=(Append(Part.OUTPUT, offset, text),), **fields)

    store.record(OWNER, [])
    store.record(
        OWNER, [output(0, "x"), output(0, "a", opened=a_run("run_1")), output(1, "b", end=an_end()), output(2, "c")]
    )
    assert text_of(store, "run_1", Part.OUTPUT) == "ab"


@pytest.mark.parametrize("fault", ["refused", "impossible"])
def test_a_batch_that_fails_changes_nothing(store, fault):
    live = start_turn(store)
    queued = queue_turn(store)
    update(store, live.id, appends=(Append(Part.OUTPUT, 0, "kept "),))
    before = contents(store)
    batch = [
        whole_run("run_new", prompt="needle", output=LARGE),
        RunUpdate(
            run_id=live.id,
            at=T0,
            calls=(a_call(live.id, result=LARGE),),
            interactions=(an_interaction(live.id),),
            appends=(Append(Part.OUTPUT, 5, LARGE), Append(Part.STDERR, 0, "lost")),
            end=an_end(),
        ),
    ]
    if fault == "refused":
        with refused(Code.NOT_FOUND):
            store.record(OWNER, [*batch, whole_run(session_id="ses_missing")])
    else:
        with pytest.raises(ValueError, match="cannot end"):
            store.record(OWNER, [*batch, RunUpdate(run_id=queued.id, at=T0, end=an_end())])

    assert contents(store) == before
    assert run_ids(store, query="needle") == []
    update(store, live.id, appends=(Append(Part.OUTPUT, 5, "and more"),))
    assert text_of(store, live.id, Part.OUTPUT) == "kept and more"


def test_a_call_is_replaced_by_id_and_keeps_its_first_end(store):
    open_run(store, "run_1")

    def put(status, **fields):
        assert update(store, "run_1", calls=(a_call("run_1", "call_1", status=status, **fields),)).tool_call_count == 1
        [row] = detail(store, "run_1").calls
        return row.call.status, row.call.title, row.arguments.text, row.result and row.result.text

    assert put(CallStatus.RUNNING, title="a", arguments="{}") == ("running", "a", "{}", None)
    assert put(CallStatus.RUNNING, title="b", arguments="[]") == ("running", "b", "[]", None)
    assert put(CallStatus.DENIED, title="b", result="no") == ("denied", "b", "[]", "no")
    assert put(CallStatus.RUNNING, title="stale", arguments="0") == ("denied", "b", "[]", "no")
    assert put(CallStatus.FAILED, title="c", result="why") == ("denied", "c", "[]", "why")


def test_one_run_cannot_change_anothers_children(store):
    for run_id in ("run_1", "run_2"):
        open_run(store, run_id)
    update(store, "run_1", calls=(a_call("run_1", "call_1"),), interactions=(an_interaction("run_1", "int_1"),))
    before = contents(store)
    answered = an_interaction("run_2", "int_1", answer=an_answer())
    update(store, "run_2", calls=(a_call("run_2", "call_1", result="other"),), interactions=(answered,))
    update(store, "run_2", calls=(a_call("run_1", "call_1", result="other"),))
    assert contents(store) == before


def test_a_run_waits_while_any_interaction_is_pending(store):
    open_run(store, "run_1")
    first, second = an_interaction("run_1", "int_b"), an_interaction("run_1", "int_a", at=T0 + 1)
    run = update(store, "run_1", interactions=(second, first))
    assert (run.status, run.had_interaction) == (RunStatus.WAITING, True)

    allowed = replace(first, answer=an_answer())
    assert store.answer_interaction(OWNER, first.id, an_answer()) == allowed
    assert store.get_run(OWNER, "run_1").status is RunStatus.WAITING

    denied = replace(second, answer=an_answer(Decision.DENY))
    assert update(store, "run_1", interactions=(denied,)).status is RunStatus.RUNNING

    assert store.answer_interaction(OWNER, second.id, an_answer()) == denied
    run = update(store, "run_1", interactions=(second, replace(first, answer=denied.answer)))
    assert (run.status, run.had_interaction) == (RunStatus.RUNNING, True)
    assert store.list_interactions(OWNER, "run_1") == [allowed, denied]
    assert store.answer_interaction(OWNER, "int_missing", an_answer()) is None


@pytest.mark.parametrize(
    ("deciders", "needed"),
    [([], False), (["policy", "policy"], False), (["tester", "policy"], True), (["policy", "timeout"], True)],
)
@pytest.mark.parametrize("pending_first", [False, True])
def test_a_run_needed_its_user_unless_policy_gave_every_answer(store, deciders, needed, pending_first):
    open_run(store, "run_1")
    for by in deciders:
        asked = an_interaction("run_1")
        if pending_first:
            assert update(store, "run_1", interactions=(asked,)).needed_user
        update(store, "run_1", interactions=(replace(asked, answer=an_answer(decided_by=by)),))
    assert finish(store, "run_1").needed_user is needed


def test_only_what_lies_past_the_stored_size_is_appended(store):
    open_run(store, "run_1")
    for part in (Part.OUTPUT, Part.STDERR, Part.DIFF, Part.SESSION_DIFF):
        steps = [
            (1, "gap", None),
            (0, "é", "é"),
            (0, "é", "é"),
            (0, "éa日", "éa日"),
            (7, "gap", "éa日"),
            (2, "a", "éa日"),
        ]
        for offset, text, expected in [*steps, (6, part, f"éa日{part}")]:
            update(store, "run_1", appends=(Append(part, offset, text),))
            assert text_of(store, "run_1", part) == expected


def test_parts_are_read_by_byte_range(store):
    open_run(store, "run_1", prompt=LARGE)
    offset = 0
    for text in (LARGE[:10], LARGE[10:3000], LARGE[3000:]):
        update(store, "run_1", appends=(Append(Part.OUTPUT, offset, text), Append(Part.STDERR, offset, text)))
        offset += len(text.encode())
    update(store, "run_1", calls=(a_call("run_1", "call_1", arguments=LARGE, result=LARGE),))
    finish(store, "run_1", result=LARGE)

    data = LARGE.encode()
    parts = [("run_1", part) for part in (Part.PROMPT, Part.RESULT, Part.OUTPUT, Part.STDERR)]
    for subject, part in [*parts, ("call_1", Part.ARGUMENTS), ("call_1", Part.RESULT)]:
        for start, size in ((0, 0), (0, 3), (3, 5), (7, 300_000), (offset - 2, 9), (offset, 9), (offset + 5, 9)):
            assert store.read_part(OWNER, subject, part, start, size) == Chunk(data[start : start + size], offset)
    for subject, part in (("run_1", Part.ARGUMENTS), ("call_1", Part.OUTPUT), ("run_1", Part.DIFF), ("x", Part.RESULT)):
        assert store.read_part(OWNER, subject, part, 0, 9) is None


@pytest.mark.parametrize("text", ["é🙂日本語", LARGE], ids=["small", "large"])
def test_excerpts_count_characters(store, text):
    add_run(store, "run_1", prompt=text, result=text, calls=[{"arguments": text, "result": text}])
    for chars in (0, 2, len(text) - 1, len(text), len(text) + 1):
        found = detail(store, "run_1", chars=chars, call_chars=chars)
        excerpts = {found.prompt, found.result, found.calls[0].arguments, found.calls[0].result}
        assert excerpts == {Excerpt(text[:chars], chars >= len(text))}


def test_a_detail_has_the_latest_children_and_all_that_are_pending(store):
    open_run(store, "run_1")
    calls = tuple(a_call("run_1", f"call_{at}", at=T0 + at) for at in (3, 0, 2, 1))
    asked = [an_interaction("run_1", f"int_{at}", at=T0 + at, answer=an_answer() if at else None) for at in range(4)]
    update(store, "run_1", calls=calls, interactions=tuple(asked))
    found = detail(store, "run_1", calls=2)
    assert [row.call.id for row in found.calls] == ["call_2", "call_3"]
    assert [each.id for each in found.interactions] == ["int_0", "int_2", "int_3"]
    found = detail(store, "run_1", calls=0)
    assert (found.calls, found.interactions, found.run.tool_call_count) == ((), (asked[0],), 4)
    assert detail(store, "run_missing") is None


def test_an_end_seals_the_runs_children(store):
    run = start_turn(store)
    calls = (a_call(run.id, "call_a", status=CallStatus.RUNNING), a_call(run.id, "call_b", finished_at=T0))
    asked = (an_interaction(run.id, "int_a"), an_interaction(run.id, "int_b", answer=an_answer()))
    update(store, run.id, calls=calls, interactions=asked)

    assert finish(store, run.id, at=T0 + 7).status is RunStatus.COMPLETED

    found = detail(store, run.id)
    assert [row.call for row in found.calls] == [replace(calls[0].call, status=CallStatus.CANCELLED), calls[1].call]
    cancelled = replace(asked[0], answer=Answer(status=InteractionStatus.CANCELLED, at=T0 + 7))
    assert found.interactions == (cancelled, asked[1])
    assert store.answer_interaction(OWNER, "int_a", an_answer()) == cancelled
    assert store.get_dispatch(OWNER, run.id) is None
    assert store.live_runs(OWNER) == []


def test_an_end_for_an_unclaimed_run_spares_one_that_was_claimed_meanwhile(store):
    claimed, queued = start_turn(store), queue_turn(store)
    for run in (claimed, queued):
        update(store, run.id, end=an_end(RunStatus.FAILED), if_unclaimed=True)
    assert store.get_run(OWNER, claimed.id) == claimed
    assert store.get_session(OWNER, claimed.session_id).live_run_id == claimed.id
    assert store.get_run(OWNER, queued.id).status is RunStatus.FAILED


def test_an_end_stops_the_runs_that_it_called(store, clock):
    caller = start_turn(store)
    running = start_turn(store, run={"caller_run_id": caller.id})
    queued = queue_turn(store, run={"caller_run_id": caller.id})
    below_queued = start_turn(store, run={"caller_run_id": queued.id})
    below_running = start_turn(store, run={"caller_run_id": running.id})
    ended = add_turn(store, run={"caller_run_id": caller.id})
    clock.now += 2000

    finish(store, caller.id)

    def stands(run):
        run = store.get_run(OWNER, run.id)
        return run.status, run.stop_requested_at

    assert stands(queued) == (RunStatus.CANCELLED, clock.now)
    assert stands(running) == stands(below_queued) == (RunStatus.RUNNING, clock.now)
    assert stands(below_running) == (RunStatus.RUNNING, None)
    assert store.get_run(OWNER, ended.id) == ended


def test_a_run_opened_in_a_session_moves_neither_leaf_nor_revision(store):
    turn = add_turn(store)
    idle = store.get_session(OWNER, turn.session_id)
    store.add_job(OWNER, a_job(idle.id))
    for _ in range(2):
        open_run(store, "run_revert", at=T0 + 5000, session_id=idle.id)
    live = replace(idle, last_run_id="run_revert", last_run_status=RunStatus.RUNNING, updated_at=T0 + 5000)
    assert store.get_session(OWNER, idle.id) == replace(live, live_run_id="run_revert")

    with refused(Code.BUSY):
        open_run(store, session_id=idle.id)

    update(store, "run_revert", resume_command="claude --resume x", end=an_end(RunStatus.FAILED, at=T0 + 6000))
    assert store.get_session(OWNER, idle.id) == replace(
        live, last_run_status=RunStatus.FAILED, updated_at=T0 + 6000, resume_command="claude --resume x"
    )
