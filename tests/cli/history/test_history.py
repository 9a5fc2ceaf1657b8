"""`runs`, `show`, `calls` and `usage` on a stored history."""

import re
import subprocess
import sys
from functools import partial

import anyio.to_thread
import pytest

from tests.support import stores
from tests.support.stores import T0, a_run, an_interaction, update
from turnlog.model.access import LOCAL_OWNER
from turnlog.model.errors import Code, Failure
from turnlog.model.records import Ask, AskKind, Change, FileChange, Part, Receipt, ToolKind, Usage
from turnlog.model.states import CallStatus, RunStatus
from turnlog.model.updates import Append, RunEnd, RunUpdate
from turnlog.storage.folders import StateFolder
from turnlog.storage.outbox import Ending, Outbox

add_run = partial(stores.add_run, owner=LOCAL_OWNER)
HOSTILE = "[link=x]a[/link]\x1b]52;c;eA==\x07\x9b2J\u202e\r\x08"


@pytest.fixture
def two(store):
    migrate = {"title": "alembic upgrade head", "kind": ToolKind.EXECUTE, "status": CallStatus.FAILED, "exit_code": 3}
    edit = {"name": "Edit", "kind": ToolKind.EDIT, "paths": ("src/a.py",)}
    failed = {"status": RunStatus.FAILED, "error": Failure(Code.PROVIDER_ERROR, "It broke.")}
    return (
        add_run(store, provider="codex", workspace="shop", usage=Usage(1200, 0, 30), calls=[migrate], end=failed),
        add_run(store, at=T0 + 5000, provider="claude", client="me", usage=Usage(5, 0, 5, 0.25), calls=[edit]),
    )


async def test_json_is_what_the_tools_reply(host, turnlog):
    run = await host.start("RUN echo hi\nWRITE a.txt x")
    call = (await host.call("listToolCalls"))["toolCalls"][0]
    for words, reply in {
        "runs": await host.call("list"),
        "runs echo hi": await host.call("list", query="echo hi"),
        "usage --by day": await host.call("list", groupBy="day"),
        f"calls --run {run['id']}": await host.call("listToolCalls", runId=run["id"]),
        f"show {run['id']}": await host.call("get", id=run["id"]),
        f"show {run['sessionId']}": await host.call("get", id=run["sessionId"]),
        f"show {call['id']}": await host.call("get", id=call["id"]),
        f"show {run['id']} --part diff": await host.call("get", id=run["id"], part="diff"),
        "agents ls": await host.session("list"),
    }.items():
        assert await anyio.to_thread.run_sync(turnlog.json, *words.split()) == reply, words


@pytest.mark.parametrize(
    ("words", "which"),
    [
        ("runs --status FAILED", [0]),
        ("runs -p codex -p claude --order asc", [0, 1]),
        ("runs -w shop", [0]),
        ("runs --client me", [1]),
        ("runs --path src", [1]),
        ("runs --asked", []),
        ("runs --not-asked", [1, 0]),
        ("runs --until 2001-01-01", []),
        ("runs upgrade alembic", [0]),
        ("calls --kind edit", [1]),
        ("calls --status failed --name Bash", [0]),
        ("calls alembic", [0]),
    ],
)
def test_filters(turnlog, two, words, which):
    assert re.findall(r"run_\w+", turnlog(*words.split()).stdout) == [two[index].id for index in which]


def test_usage_sums_only_what_was_reported(turnlog, two):
    assert turnlog("usage").stdout.replace("\t", "|").splitlines() == [
        "PROVIDER|RUNS|INPUT|CACHED|OUTPUT|COST|NO COST|ESTIMATED|P50|P95|FAILED|RATE",
        "claude|1|5|0|5|$0.25|||1.0s|1.0s|0|0%",
        "codex|1|1200|0|30||1||1.0s|1.0s|1|100%",
        "total|2|1205|0|35|$0.25|1||||1|50.0%",
    ]


def test_runs_name_the_server_whose_tool_was_called(turnlog, store):
    add_run(store, trigger="tool", name="search", server="mail")
    titles, row = (line.split("\t") for line in turnlog("runs").stdout.splitlines())
    assert dict(zip(titles, row, strict=True))["SERVER"] == "mail"


def test_a_page_full_of_recorded_calls_says_how_to_find_the_agents_runs(store, turnlog):
    turn = stores.add_turn(store, owner=LOCAL_OWNER)
    for place in range(1, 4):
        add_run(store, at=T0 + place, server="mail", server_id="one")
    assert "pass trigger subagent" in turnlog.json("runs", "-n", 2)["next"]
    assert turnlog("runs", "-n", 2).stderr.endswith("add --trigger subagent.\n")
    assert re.findall(r"run_\w+", turnlog("runs", "--trigger", "subagent").stdout) == [turn.id]
    assert "subagent" not in turnlog("runs").stderr + turnlog("runs", "-n", 2, "--server", "mail").stderr


def test_a_limit_spans_pages_and_the_cursor_goes_on(store, turnlog):
    wholes = [stores.whole_run(at=T0 - place) for place in range(230)]
    store.record(LOCAL_OWNER, wholes)
    first = turnlog("runs", "-n", 220)
    assert first.stderr.startswith("220 of 230.")
    rest = turnlog("runs", first.stderr.split()[-1])
    assert re.findall(r"run_\w+", first.stdout + rest.stdout) == [whole.run_id for whole in wholes] and not rest.stderr
    assert list(turnlog.json("runs", "-n", 500)) == ["total", "runs"]


def test_an_id_is_found_by_any_unique_part(store, turnlog):
    one, other = "run_" + "0" * 12 + "aaaa0000abcd1234", "run_" + "0" * 12 + "abcd1234bbbb0000"
    add_run(store, one, calls=[{"id": "call_" + one[4:]}])
    add_run(store, other)
    for typed, meant in {"bbbb": other, "run_abcd1234": one, " RUN_000000000000AA": one, other[:-2]: other}.items():
        assert turnlog.json("show", typed)["run"]["id"] == meant
    assert turnlog.json("calls", "--run", "aaaa")["toolCalls"][0]["runId"] == one
    several = turnlog("show", "abcd1234", code=1).stderr
    assert "fits several" in several and one in several and other in several
    for typed in ("ffff", "", "%", "ses_aaaa", "run_" + "f" * 28):
        assert turnlog.json("show", typed, code=1)["error"]["code"] == "not_found"


def test_advice_names_flags_but_leaves_a_files_keys_alone(home, turnlog):
    assert turnlog("runs", "--since", "soon", code=1).stderr.startswith("Error: --since: ")
    home.config["path"] = "shop"
    assert "`path` belongs under" in turnlog("runs", code=1).stderr


@pytest.mark.parametrize("typed", ["`since`", "operationId", "Call list to find runs.", "`describe`"])
def test_what_was_typed_is_never_reworded(turnlog, typed):
    assert turnlog("runs", "--since", typed, code=1).stderr.startswith(f"Error: --since: {typed!r} is not")


def test_a_bound_that_is_broken_is_told_by_its_flag(turnlog):
    assert "Error: --timeout should be" in turnlog("agents", "run", "standin", "hi", "--timeout", 0, code=1).stderr
    assert "Error: --since lies after --until" in turnlog("runs", "--since", "1d", "--until", "7d", code=1).stderr


def test_advice_names_commands_in_place_of_tools(turnlog):
    assert turnlog("show", "run_" + "f" * 28, code=1).stderr.endswith("`turnlog runs` lists the runs.\n")
    assert "Give --cursor as it was printed" in turnlog("runs", "--cursor", "x", code=1).stderr
    assert "`turnlog agents ls`" in turnlog("agents", "stop", "ses_" + "f" * 28, code=1).stderr
    assert "No run has the workspace 'shpo'" in turnlog("runs", "-w", "shpo").stderr


def test_a_call_with_no_title_is_told_by_its_arguments(store, turnlog):
    add_run(store, calls=[{"arguments": '{"item":"tea"}'}])
    assert '{"item": "tea"}' in turnlog("calls").stdout


def test_no_command_passes_on_control_characters(store, turnlog):
    file = FileChange(path=f"{HOSTILE}\nforged", change=Change.ADDED)
    end = {"error": Failure(Code.PROVIDER_ERROR, HOSTILE), "receipt": Receipt(files=(file,), warnings=(HOSTILE,))}
    texts = dict.fromkeys(("title", "prompt", "result", "output", "provider", "model", "workspace", "client"), HOSTILE)
    call = dict.fromkeys(("name", "title", "arguments", "result"), HOSTILE)
    run = add_run(store, **texts, calls=[call], end=end | {"status": RunStatus.FAILED})
    live = a_run()
    ask = Ask(kind=AskKind.QUESTION, title=HOSTILE, command=HOSTILE, diff=HOSTILE, paths=(HOSTILE,), options=(HOSTILE,))
    request = an_interaction(live.id, ask=ask)
    store.record(LOCAL_OWNER, [RunUpdate(run_id=live.id, at=T0, opened=live, interactions=(request,))])
    shows = [f"show {subject}" for subject in (run.id, "call_", live.id, request.id, f"{run.id} --part output")]
    for words in ("runs", "runs link", "calls", "usage --by model", *shows):
        printed = turnlog(*words.split()).output
        assert "[link=x]a[/link]" in printed and "\nforged" not in printed, words
        assert re.sub("[\n\t]", "", printed).isprintable(), words


def test_a_part_is_printed_whole_and_exactly_when_asked(store, turnlog):
    patch, live = "+é \x1b[1m\r\n" * 30_000, a_run()
    store.record(LOCAL_OWNER, [RunUpdate(run_id=live.id, at=T0, opened=live)])
    assert turnlog("show", live.id, "--part", "output").stderr == "There is no output.\n"
    update(store, live.id, owner=LOCAL_OWNER, appends=(Append(Part.DIFF, 0, patch),))
    stores.finish(store, live.id, owner=LOCAL_OWNER)
    assert turnlog("show", live.id, "--part", "diff", "--raw").stdout_bytes == patch.encode()
    escaped = turnlog("show", live.id, "--part", "diff")
    assert escaped.stdout == "+é \\x1b[1m\\r\n" * 30_000 and "--raw" in escaped.stderr
    assert "A run has no part arguments" in turnlog("show", live.id, "--part", "arguments", code=1).stderr


def test_an_end_that_is_not_published_yet_is_seen(home, store, turnlog):
    live = a_run()
    store.record(LOCAL_OWNER, [RunUpdate(run_id=live.id, at=T0, opened=live)])
    end = RunEnd(status=RunStatus.COMPLETED, finished_at=T0 + 1, result="kept")
    Outbox(StateFolder(home.state).outbox).write(Ending(LOCAL_OWNER, (RunUpdate(run_id=live.id, at=T0, end=end),)))
    assert live.id in turnlog("runs", "--status", "completed").stdout
    assert turnlog("show", live.id, "--part", "result", "--follow").stdout == "kept"


def test_a_plugins_history_is_read_and_its_dead_hosts_run_ended(home, turnlog):
    program = (
        "import os; from turnlog import Logbook\n"
        "with Logbook('sqlite:///history.db', owner='ada') as book, book.run('cron', 'Check'):\n"
        "    book.list(); os._exit(1)"
    )
    died = subprocess.run([sys.executable, "-c", program], env=home.environment, capture_output=True)
    assert died.stderr == b""
    assert "Choose from: ada" in turnlog("runs", "--database", "history.db").stderr
    (run,) = turnlog.json("runs", "--database", "history.db", "--owner", "ada")["runs"]
    assert (run["title"], run["status"], run["error"]["code"]) == ("Check", "failed", "interrupted")
    assert turnlog.json("runs")["runs"] == []
    assert "no file" in turnlog("calls", "--database", "histroy.db", code=1).stderr


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [("runs --since 03/04", 1, "since"), ("runs --status done", 2, "done"), ("calls --cursor x", 1, "cursor")],
)
def test_with_json_a_refusal_is_json_too(turnlog, words, code, said):
    error = turnlog.json(*words.split(), code=code)["error"]
    assert (error["code"], error["retryable"]) == ("invalid_request", False) and said in error["message"]
