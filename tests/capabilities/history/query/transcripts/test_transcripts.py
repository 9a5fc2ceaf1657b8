"""From a source's events, through the recorder and each store, to a transcript."""

import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.capabilities.history.asking import TESTER, length, refused
from tests.support.stores import (
    LEASE,
    OWNER,
    T0,
    SetClock,
    a_run,
    a_session,
    add_run,
    add_turn,
    an_answer,
    queue_turn,
    start_turn,
    whole_run,
)
from turnlog.capabilities.history.query.arguments import GetArguments
from turnlog.capabilities.history.query.overlay import Overlay
from turnlog.capabilities.history.query.queries import Queries
from turnlog.capabilities.history.query.transcripts.items import Call, CheckItem, Prompt, Request, Words
from turnlog.capabilities.history.query.transcripts.turns import TurnRange
from turnlog.capabilities.history.record.recorder import Recorder
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.capabilities.history.upkeep.export import Export
from turnlog.capabilities.history.upkeep.transcript import transcript
from turnlog.model import words
from turnlog.model.access import Caller, Scope
from turnlog.model.errors import Code, Failure
from turnlog.model.events import COMPLETED, Answered, Asked, Called, Logged, Outcome, Said
from turnlog.model.records import Ask, AskKind, Part, ToolKind
from turnlog.model.rewriting import MARK
from turnlog.model.states import CallStatus
from turnlog.storage.memory import MemoryStore

SECRET = "ghp_" + "Zq8X" * 9
ASK = Ask(kind=AskKind.PERMISSION, title="Run it?", command="pytest")


def ran(key, title, result="", code=0, **more):
    start = Called(key=key, name="Bash", kind=ToolKind.EXECUTE, title=title, **more)
    return start, Called(key=key, status=CallStatus.COMPLETED, result=result, exit_code=code)


STORY = (
    Said("I will "),
    Said("look first."),
    *ran("1", "ls", "a.py\nb.py"),
    Logged("[retrying]\n"),
    Said("Now the tests.", new_message=True),
    ran("2", "pytest")[0],
    Asked(key="a", ask=ASK, call_key="2", answer=an_answer(decided_by="phone")),
    ran("2", "pytest", "1 failed", 1)[1],
    *ran("3", "git status", "clean"),
    Said("\n\n", new_message=True),
    Said("It fails.", new_message=True),
    Answered("It fails."),
)
TOLD = ["Fix the bug", "I will look first.", "ls", "Now the tests.", "pytest", "Run it?", "git status", "It fails."]


def as_released(update):
    """The update as 0.1.0 made it."""
    return replace(
        update,
        appends=tuple(each for each in update.appends if each.part is not Part.WORDS),
        calls=tuple(replace(each, call=replace(each.call, position=None)) for each in update.calls),
        interactions=tuple(replace(each, position=None) for each in update.interactions),
    )


def play(store, events, outcome=COMPLETED, *, session=None, id="run_1", change=lambda update: update, **turn):
    """A turn with a commit after each event. All happens in one millisecond, so that only positions can order it."""
    run = start_turn(store, session or a_session("ses_1"), id, **turn)
    store.mark_dispatched(OWNER, run.id, LEASE)
    store.cut_over(OWNER, run.id)
    recorder = Recorder(run, Redactor(), SetClock())
    for event in events:
        recorder.feed(event)
        store.record(OWNER, [change(update) for update in [recorder.drain()] if update])
    if outcome:
        store.record(OWNER, [change(recorder.finish(outcome))])


def turn_page(store, **options):
    return Queries(store, None, Redactor()).turn_page(TESTER, "ses_1", TurnRange(**options))


def told(turn):
    def text(item):
        match item:
            case Prompt() | Words():
                return item.text.text
            case Request():
                return item.interaction.ask.title
        return item.row.call.title

    return [text(item) for item in turn.items]


def fences(page):
    return [token.content for token in MarkdownIt().parse(page) if token.type == "fence"]


async def test_a_turn_is_told_in_its_order_to_tools_console_and_export(store, ask):
    play(store, (*STORY, *ran("4", "ruff", check=True)), Outcome.failed(Failure(Code.TIMEOUT, "Too slow.")))

    (turn,) = turn_page(store).turns
    assert told(turn) == [*TOLD, "ruff"] and turn.note is None
    assert [type(item) for item in turn.items] == [Prompt, Words, Call, Words, Call, Request, Call, Words, CheckItem]

    text = await ask.text(id="run_1", part="transcript")
    assert [line for line in re.sub("_[0-9a-f]{28}", "_ID", text).splitlines() if line not in ("", "```")] == [
        *("## run_1: failed", "2025-06-15T15:06:40.000Z `claude`", "Prompt:", "Fix the bug"),
        *("Agent:", "I will look first.", "- call_ID `Bash` `ls`: completed", "Agent:", "Now the tests."),
        "- call_ID `Bash` `pytest`: failed, exit code 1 `1 failed`",
        "- int_ID permission `pytest`: accepted by `phone`",
        *("- call_ID `Bash` `git status`: completed", "Answer:", "It fails."),
        *("- call_ID check `ruff`: completed", "Error `timeout`:", "Too slow."),
    ]
    assert (await ask.text(id="ses_1", part="transcript")).endswith(text)

    exported = "".join(transcript(Export(Overlay(store), store, OWNER), store.get_session(OWNER, "ses_1")))
    headings = ["Prompt", "Agent", "Tool", "Agent", "Tool", "Permission", "Tool", "Answer", "Check", "Error"]
    assert re.findall(r"^### (\w+)", exported, re.MULTILINE) == headings


def test_an_answer_shows_once_whether_it_was_said_or_not():
    for events, expected in (
        ((Said("Hm."), Answered("Other.")), ["Hm.", "Other."]),
        ((Said("One "), *ran("1", "ls"), Said("two.")), ["One ", "ls", "two."]),
        ((Answered("Only."), *ran("1", "ruff", check=True)), ["Only.", "ruff"]),
        ((Logged("a thought\n"),), []),
    ):
        play(store := MemoryStore(), events)
        assert told(turn_page(store).turns[0])[1:] == expected


async def test_a_live_turn_shows_what_has_been_said_and_how_to_wait(store, ask):
    play(store, (Said(f"The key is {SECRET[:9]}"), Said(f"{SECRET[9:]} and ghp_"), ran("1", "ls")[0]), None)
    assert told(turn_page(store).turns[0])[1:] == [f"The key is {MARK} and ghp_", "ls"]
    for subject in ("run_1", "ses_1"):
        reply = await ask.get(id=subject, part="transcript", waitSeconds=0.01)
        assert "`ls`: running" in reply["text"] and "waitSeconds" in reply["next"] and "nextCursor" not in reply


def test_redacting_again_moves_nothing(store):
    play(store, STORY)
    assert store.rewrite(OWNER, "run_1", Redactor([r"look[^N]*"]).text)
    assert told(turn_page(store).turns[0]) == [each.replace("look first.", MARK) for each in TOLD]


def test_words_past_their_limit_are_cut_and_the_rest_keeps_its_order(monkeypatch):
    monkeypatch.setattr(words, "WORDS_BYTES", 6)
    play(store := MemoryStore(), STORY)
    cut = "I will\n[cut: the rest is in the run's output]\n"
    assert told(turn_page(store).turns[0]) == [TOLD[0], cut, "ls", *TOLD[4:]]


def test_a_turn_of_the_first_release_is_read_back_from_its_output(store):
    long = ran("4", "cat big", "line\n" * 1000)
    play(store, (*long, *STORY), change=as_released)
    (turn,) = turn_page(store).turns
    # Within one millisecond, nothing tells where its request fell.
    assert [each for each in told(turn) if each != "Run it?"] == [TOLD[0], "cat big", *TOLD[1:5], *TOLD[6:]]
    assert "Run it?" in told(turn) and "read back" in turn.note


async def test_an_import_of_the_first_release_has_its_words_last_and_other_logs_are_no_words(store, ask):
    fields = {"output": "First.\nThen.\nDone.", "result": "Done.", "calls": [{"title": "ls"}]}
    add_run(store, "run_1", trigger="import", **fields)
    add_run(store, "run_2", trigger="cron", **fields)
    text = await ask.text(id="run_1", part="transcript")
    assert fences(text) == ["First.\nThen.\n", "Done.\n"] and "was not recorded" in text
    assert fences(await ask.text(id="run_2", part="transcript")) == ["Done.\n"]


async def test_a_session_gives_its_active_branch_and_names_the_others(store, ask):
    add_turn(store, a_session("ses_1"), "run_1")
    add_turn(store, "ses_1", "run_2", at=T0 + 10)
    add_turn(store, "ses_1", "run_3", at=T0 + 20)
    first = await ask.get(id="ses_1", part="transcript", maxChars=560)
    add_turn(store, "ses_1", "run_4", at=T0 + 30, branch_from="run_1")
    add_run(store, "run_undo", at=T0 + 40, trigger="revert", session_id="ses_1")
    add_run(store, "run_sub", at=T0 + 45, trigger="import", session_id="ses_1", caller_run_id="run_4")
    queue_turn(store, "ses_1", "run_5", at=T0 + 50)

    text = await ask.text(id="ses_1", part="transcript")
    assert re.findall(r"^## (\w+)", text, re.MULTILINE) == ["run_1", "run_4", "run_undo", "run_5"]
    assert "- A branch after run_1, with 2 turns: run_2 to run_3\n- A subagent of run_4, with 1 turn: run_sub\n" in text
    assert "## run_3" in (await ask.get(id="ses_1", part="transcript", cursor=first["nextCursor"]))["text"]
    assert [turn.detail.run.id for turn in turn_page(store, last="run_3").turns] == ["run_1", "run_2", "run_3"]
    with refused(Code.NOT_FOUND):
        turn_page(store, last="run_9")


async def test_a_page_reads_only_its_own_turns(store, ask, monkeypatch):
    ids = [f"run_{number:02}" for number in range(30)]
    for number, run_id in enumerate(ids):
        add_turn(store, "ses_1" if number else a_session("ses_1"), run_id, at=T0 + number)
    read, get_detail = [], store.get_detail
    monkeypatch.setattr(store, "get_detail", lambda *given, **more: read.append(given[1]) or get_detail(*given, **more))

    page = turn_page(store, turns=4, items=0)
    assert (read, page.start, page.earlier, page.later) == (ids[-4:], 26, "run_25", None)
    assert all(len(turn.items) == 1 for turn in page.turns)
    page = turn_page(store, last="run_02", turns=4)
    assert (page.start, page.earlier, page.later) == (0, None, "run_03")
    assert [turn_page(store, first=first, turns=4).start for first in ("run_03", "run_28")] == [3, 26]
    read.clear()
    await ask.get(id="ses_1", part="transcript", maxChars=500)
    assert read == ids[: len(read)] and len(read) <= 3


async def test_without_the_scope_a_client_reads_only_its_own_runs(store, ask):
    play(store, STORY)
    own = replace(TESTER, scopes=frozenset({Scope.AGENTS_READ}))
    assert "It fails." in (await ask.get(own, id="run_1", part="transcript"))["text"]
    for caller, subject in ((own, "ses_1"), (Caller("other", "other", scopes=own.scopes), "run_1")):
        with refused(Code.FORBIDDEN):
            await ask.get(caller, id=subject, part="transcript")


PIECES = st.sampled_from(["`", "````", "\n", "# run_x ", '"', "\\", "é🙂", "<b>", "- a", "\x1e", "x" * 150])
TEXTS = st.lists(PIECES, max_size=12).map(lambda pieces: "w" + "".join(pieces))


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(TEXTS, min_size=1, max_size=5), st.integers(500, 1500))
def test_pages_lose_and_repeat_nothing_and_no_text_leaves_its_fence(texts, max_chars):
    events = [each for text in texts for each in (Said(text, True), *ran(str(id(text)), text, text, 1, starts=True))]
    play(store := MemoryStore(), events, id=a_run().id, prompt=texts[0])
    queries, pages, cursor = Queries(store, None, Redactor()), [], None
    while cursor or not pages:
        asked = {"id": "ses_1", "part": "transcript", "maxChars": max_chars, "cursor": cursor}
        reply = queries.get(TESTER, GetArguments.parse(asked))
        assert length(reply) <= max_chars and reply["text"]
        pages.append(reply["text"])
        cursor = reply.get("nextCursor")

    tokens = [token for page in pages for token in MarkdownIt().parse(page)]
    loose = [each.content for token in tokens for each in token.children or [token] if each.type == "text"]
    assert not re.search("[`<é]|run_x|xxx", "".join(loose))
    assert sum(token.type == "heading_open" for token in tokens) == 2
    labelled = [
        token.content
        for before, token in zip(tokens, tokens[2:], strict=False)
        if token.type == "fence" and re.fullmatch("(Prompt|Agent|Answer)(, continued)?:", before.content)
    ]
    assert "".join(labelled).replace("\n", "") == "".join([texts[0], *texts]).replace("\n", "").replace("\x1e", "␞")
    assert "".join(pages).count("- call_") == len(texts)


@pytest.mark.parametrize("count", [199, 450])
async def test_more_calls_than_are_read_at_once(store, ask, count):
    store.record(OWNER, [whole_run("run_1", calls=[{"title": f"step{place}", "at": T0} for place in range(count)])])
    text = await ask.text(id="run_1", part="transcript")
    assert re.findall(r"step(\d+)", text) == [str(place) for place in range(count)]
