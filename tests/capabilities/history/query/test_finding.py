"""What `query` finds beyond prompts and calls, `match`, and ids."""

from dataclasses import replace

import pytest

from tests.capabilities.history.asking import TESTER, refused
from tests.capabilities.history.query.transcripts.test_transcripts import STORY, play
from tests.support.stores import OWNER, T0, a_call, a_session, add_run, open_run, update
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.access import Scope
from turnlog.model.errors import Code, Failure
from turnlog.model.events import Logged, Outcome, Said
from turnlog.model.ids import Prefix, new_id, short


async def found(ask, query, **more):
    return [row["id"] for row in (await ask.list(query=query, order="asc", **more))["runs"]]


async def test_words_and_errors_are_found_but_not_logs_and_not_once_they_are_redacted(store, ask):
    rambling = [Said(f"{'and so on ' * 500} thought{number}", new_message=True) for number in range(20)]
    events = (*STORY, *rambling, Said("Bye.", new_message=True), Logged("Traceback zebra", stderr=True))
    play(store, events, Outcome.failed(Failure(Code.TIMEOUT, "The walrus was slow.")))
    for query, snippet in (("look", "I will look first."), ("walrus", "The walrus was slow.")):
        assert [row["snippet"] for row in (await ask.list(query=query))["runs"]] == [snippet]
    assert await found(ask, "thought10 walrus pytest") == ["run_1"]
    assert await found(ask, "zebra") == await found(ask, "retrying") == []

    store.rewrite(OWNER, "run_1", Redactor(["walrus|thought10"]).text)
    assert await found(ask, "walrus") == await found(ask, "thought10") == []
    assert await found(ask, "slow thought11") == ["run_1"]
    store.delete(OWNER, ["ses_1"])
    add_run(store)
    assert await found(ask, "slow") == await found(ask, "look") == []


@pytest.mark.parametrize("live", [False, True])
async def test_match(store, ask, live):
    def add(id, at, prompt, result):
        calls = [{"id": f"call_{id}_{n}", "result": result if n == 61 else "-"} for n in range(62)]
        if not live:
            return add_run(store, id, at=at, prompt=prompt, calls=calls)
        open_run(store, id, at=at, prompt=prompt)
        return update(store, id, calls=tuple(a_call(id, at=at, **call) for call in calls))

    add("run_1", T0, "We decided on it", "the regexes in src/application.py")
    add("run_2", T0 + 1, "Décide later", "undecided regex")
    for query, match, expected in (
        ("decide regex", None, ["run_2"]),
        ("decide regex", "words", ["run_2"]),
        ("decide regex", "prefix", ["run_1", "run_2"]),
        ("src/app dec", "prefix", ["run_1"]),
        ("sr/application", "prefix", []),
        ("de", "prefix", []),
        ("cided", "prefix", []),
        ("nothing here either regexes later", "any", ["run_1", "run_2"]),
        ("application.src undecided", "any", ["run_2"]),
        ("regexe", "any", []),
        ("*", "prefix", []),
    ):
        reply = await ask.list(query=query, match=match, order="asc")
        assert [row["id"] for row in reply["runs"]] == expected and reply["total"] == len(expected), (query, match)
        assert all(row["snippet"] for row in reply["runs"])
    assert (await ask.list(query="regexe", match="prefix"))["runs"][0]["snippet"] == "the regexes in src/application.py"
    assert (await ask.list(query="regex", match="prefix", groupBy="status"))["groups"][0]["runs"] == 2
    for query, match in (("regex", "prefix"), ("regex regexes", "any")):
        assert await ask.ids(ask.calls, "toolCalls", query=query, match=match, limit=1) == [
            "call_run_2_61",
            "call_run_1_61",
        ]
    for query in (ask.list, ask.calls):
        assert "match prefix" in (await query(query="regexe"))["next"]
        assert "match prefix" not in (await query(query="regexe", since="2999-01-01"))["next"]
    with refused(Code.INVALID_REQUEST, "prefix"):
        await ask.list(query="x", match="prefx")


async def test_an_id_finds_its_thing_whole_or_short(store, ask):
    run, session = new_id(Prefix.RUN, T0), new_id(Prefix.SESSION, T0)
    play(store, STORY, id=run, session=a_session(session))
    other = add_run(store, at=T0 + 1, prompt=f"Look at {run} and run_0123abcd").id
    calls = await ask.ids(ask.calls, "toolCalls", runId=short(run))
    request = store.list_interactions(OWNER, run)[0].id
    for whole, its_calls in ((run, calls), (session, calls), (calls[2], calls[2:]), (request, calls[1:2])):
        assert await ask.get(id=short(whole)) == await ask.get(id=whole)
        for typed in (whole, short(whole), short(whole).upper()):
            assert await found(ask, typed) == [run]
            assert await ask.ids(ask.calls, "toolCalls", query=typed, order="asc") == its_calls
    assert await found(ask, f"{short(run)} pytest") == [run]
    assert await found(ask, f"{short(run)} absent") == await found(ask, run, status="failed") == []
    assert await found(ask, f'"{run}"') == await found(ask, "run_0123abcd") == [other]
    assert "double quotes" in (await ask.list(query=run))["next"] and "next" not in await ask.list(query=session)
    assert [row["id"] for row in (await ask.get(ids=[short(run), other]))["runs"]] == [run, other]
    assert "It fails." in await ask.text(id=short(session), part="transcript", maxChars=500)
    with refused(Code.NOT_FOUND, "run_0123abcd"):
        await ask.get(id="run_0123abcd")


async def test_a_short_id_that_fits_several_is_refused_and_tells_nothing_of_hidden_runs(store, ask):
    own, hidden = (f"run_{digit * 20}0123abcd" for digit in "12")
    add_run(store, own, client_id=TESTER.client_id)
    add_run(store, hidden)
    with refused(Code.INVALID_REQUEST, f"{own}, {hidden}"):
        await ask.get(id="run_0123abcd")
    narrow = replace(TESTER, scopes=frozenset({Scope.AGENTS_READ}))
    assert (await ask.get(narrow, id="run_0123abcd"))["run"]["id"] == own
    for typed in ("run_20123abcd", "run_30123abcd"):
        with refused(Code.FORBIDDEN):
            await ask.get(narrow, id=typed)
