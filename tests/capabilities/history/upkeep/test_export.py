import json

from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.support.stores import (
    OWNER,
    T0,
    a_call,
    a_session,
    add_run,
    add_turn,
    an_answer,
    an_interaction,
    finish,
    open_run,
    start_turn,
    update,
    whole_run,
)
from turnlog.capabilities.history.query.overlay import Overlay
from turnlog.capabilities.history.upkeep.export import Export
from turnlog.capabilities.history.upkeep.transcript import PAYLOAD_CHARS, transcript
from turnlog.model.errors import Code, Failure
from turnlog.model.queries import WALKED_ROWS, RunFilter
from turnlog.model.records import Ask, AskKind, Change, FileChange, Part, Receipt, ToolKind, Usage
from turnlog.model.states import RunStatus
from turnlog.model.updates import Append
from turnlog.storage.memory import MemoryStore


def records(store, **options):
    export = Export(Overlay(store), store, OWNER)
    found = [next(iter(record.items())) for record in export.records(RunFilter(), **options)]
    assert export.damaged == []
    return found


def markdown(store):
    return "".join(transcript(Export(Overlay(store), store, OWNER), store.get_session(OWNER, "ses_1")))


def test_each_record_comes_once_and_after_what_holds_it(store):
    start_turn(store, a_session("ses_1"), "run_1")
    update(store, "run_1", calls=(a_call("run_1", "call_1"),), interactions=(an_interaction("run_1", "int_1"),))
    finish(store, "run_1")
    add_run(store, "run_2", at=T0 + 1)
    add_turn(store, "ses_1", "run_3", at=T0 + 2)
    add_run(store, owner="other")
    assert [(kind, view["id"], view.get("runId")) for kind, view in records(store)] == [
        ("session", "ses_1", None),
        ("run", "run_1", None),
        ("toolCall", "call_1", "run_1"),
        ("interaction", "int_1", "run_1"),
        ("run", "run_2", None),
        ("run", "run_3", None),
    ]


def test_more_runs_and_calls_than_a_page(store):
    store.record(
        OWNER, [whole_run(calls=[] if place else [{"at": T0}] * (WALKED_ROWS + 1)) for place in range(WALKED_ROWS + 1)]
    )
    ids = [view["id"] for _, view in records(store)]
    assert len(ids) == len(set(ids)) == 2 * (WALKED_ROWS + 1)


def test_nothing_is_cut(store):
    text = "é🙂" * 200_000
    files = tuple(FileChange(str(place), Change.ADDED) for place in range(3001))
    calls = [{"arguments": json.dumps({"text": text}), "result": text}]
    add_run(store, prompt=text, result=text, output=f"x{text}", calls=calls, end={"receipt": Receipt(files=files)})
    open_run(store, at=T0 + 1, prompt=text)

    (_, run), (_, call), *logs, (_, live) = records(store, logs=True)

    assert {run["prompt"], run["result"], call["arguments"]["text"], call["result"], live["prompt"]} == {text}
    assert len(run["receipt"]["files"]) == len(files)
    assert "truncated" not in {*run, *run["receipt"], *call, *live}
    assert len(logs) == 2 and "".join(log["text"] for _, log in logs) == f"x{text}"


def test_a_transcript_tells_a_session_in_order(clock):
    store = MemoryStore(clock)
    start_turn(store, a_session("ses_1", title="Fix the bug"), "run_1")
    call = a_call("run_1", "call_1", at=T0 + 2, kind=ToolKind.EXECUTE, title="pytest", exit_code=0, result="3 passed\n")
    asked = an_interaction("run_1", at=T0 + 1, answer=an_answer(decided_by="phone"))
    diff = Append(Part.DIFF, 0, "+new\n")
    update(store, "run_1", calls=(call,), interactions=(asked,), appends=(diff,), usage=Usage(1200, None, 5, 0.25))
    finish(store, "run_1", result="Fixed.", receipt=Receipt(files=(FileChange("a.py", Change.MODIFIED, 1, 0),)))
    assert [line for line in markdown(store).splitlines() if line and not line.startswith("```")] == [
        "# `Fix the bug`",
        *("- Session: `ses_1`", "- Provider: `claude`", "- Workspace: `shop`", "- Started: 2025-06-15T15:06:40.000Z"),
        "## Run 1: completed",
        *("- Id: `run_1`", "- Trigger: `subagent`", "- Agent: `claude`", "- Access: edit"),
        *("- Created: 2025-06-15T15:06:40.000Z", "- Took: 1.0s", "- Tokens: 1,200 in, 5 out", "- Cost: $0.25"),
        *("### Prompt", "Fix the bug"),
        *("### Permission: accepted", "Run the tests?", "pytest", "Decided by `phone`."),
        *("### Tool `Bash`: completed, exit code 0", "pytest", "3 passed"),
        *("### Answer", "Fixed."),
        *("### Receipt", "- modified `a.py` (+1 -0)"),
        *("### Diff", "+new"),
    ]


def test_a_transcript_shows_branches_and_says_what_it_cut(clock):
    store = MemoryStore(clock)
    add_turn(store, a_session("ses_1"), "run_1")
    add_turn(store, "ses_1", "run_2")
    start_turn(store, "ses_1", "run_3", branch_from="run_1")
    update(store, "run_3", calls=(a_call("run_3", "call_1", result="x" * (PAYLOAD_CHARS + 1)),))
    last = markdown(store).partition("## Run 3: running")[2]
    assert "- Follows: run 1\n" in last and "*Cut. The whole text is in `call_1`.*" in last


def shape(text):
    """The transcript's Markdown, without what stands in its fences and code spans."""
    store = MemoryStore(lambda: T0)
    session = a_session("ses_1", title=text, provider=text, workspace=text)
    start_turn(store, session, "run_1", prompt=text)
    ask = Ask(kind=AskKind.QUESTION, title=text, detail=text, diff=text)
    update(
        store,
        "run_1",
        model=text,
        calls=(a_call("run_1", name=text, arguments=text, result=text),),
        interactions=(an_interaction("run_1", ask=ask, answer=an_answer(message=text, decided_by=text)),),
        appends=(Append(Part.DIFF, 0, text),),
    )
    receipt = Receipt(files=(FileChange(text, Change.RENAMED, old_path=text),), warnings=(text,))
    finish(store, "run_1", RunStatus.FAILED, result=text, error=Failure(Code.TIMEOUT, text), receipt=receipt)
    written = markdown(store)
    assert all(char.isprintable() or char in "\n\t\u2028" for char in written)
    tokens = [each for token in MarkdownIt().parse(written) for each in token.children or [token]]
    return [(token.type, token.info, token.type in ("fence", "code_inline") or token.content) for token in tokens]


PIECES = [
    "`",
    "```",
    "~~~",
    "\n",
    "\r",
    "\n\n",
    " ",
    "\t",
    "\\",
    "# ",
    "<b>",
    "[a](b)",
    "\x1b[2J",
    "\x9b",
    "\u202e",
    "\u2028",
]


@given(st.lists(st.sampled_from(PIECES), max_size=6), st.lists(st.sampled_from(PIECES), max_size=6))
@example(["\n```\n## Run 2: completed\n"], ["\n````\n"])
def test_no_text_breaks_out_of_a_transcript(before, after):
    assert shape("".join([*before, "x", *after])) == shape("x")
