"""Whatever a CLI writes or does, its run ends with a true status and keeps what came before. And the limits."""

import asyncio
import gc
import hashlib
import json
import os
import resource
import tracemalloc
from collections import Counter
from contextlib import ExitStack

import anyio.to_thread
import mcp
import pytest

from tests.reliability.watching import LINGER, attachment, guard_of, leftovers, locked, soon, whole
from tests.support import standin
from tests.support.server import TURNLOG, Host
from tests.support.web import http_client, result_of, rpc
from turnlog.capabilities.history.query.replies import hints
from turnlog.capabilities.history.record import known_calls
from turnlog.capabilities.history.record.writer import Writer
from turnlog.capabilities.subagents.providers.conversation import Conversation
from turnlog.capabilities.subagents.turn.recording import BACKLOG_BYTES
from turnlog.model import limits
from turnlog.model.access import LOCAL_OWNER
from turnlog.model.records import Part

ODD = "a\x00b\ud800c\u2028d\x1b[2Je\udcff"
ODD_SCRIPT = "\n".join(
    [
        r"RUN printf 'before\000\377\376\355\240\200after'",
        r"RAW not json \xff\x00\n[1, 2]\n{\"broken\": \n",
        "UPDATE " + json.dumps({"sessionUpdate": "tool_call", "toolCallId": ODD, "title": ODD, "rawInput": {ODD: ODD}}),
        "UPDATE " + json.dumps({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": ODD}}),
    ]
)


def request_line(number):
    call = {"toolCallId": f"c{number}", "kind": "execute", "title": "x", "rawInput": {"command": f"rm {number}"}}
    options = [{"optionId": kind, "kind": kind} for kind in ("allow_once", "reject_once")]
    params = {"toolCall": call, "options": options}
    return json.dumps({"id": f"r{number}", "method": "session/request_permission", "params": params})


async def read_everything(host, run):
    reply = await host.call("get", id=run["id"])
    texts = {part: await whole(host, run, part) for part in ("result", "output", "stderr")}
    for call in reply["toolCalls"]:
        texts[call["name"]] = await whole(host, call, "arguments") + await whole(host, call, "result")
    calls = (await host.call("listToolCalls", runId=run["id"]))["toolCalls"]
    assert [row["id"] for row in (await host.call("list", query="after"))["runs"]] == [run["id"]]
    return reply["run"]["status"], texts, calls


async def test_any_bytes_are_stored_and_read_the_same_over_every_transport(home, servers):
    server = servers.start()
    async with server.host(servers.token) as host:
        run = await host.start(ODD_SCRIPT)
        status, texts, _ = first = await read_everything(host, run)
    assert status == "completed"
    assert [letter for letter in texts["result"] if letter in "abcde"] == list("abcde")
    assert ("before" in texts["bash"], texts["bash"].endswith("after")) == (True, True)
    assert texts["stderr"].count("[not a protocol message]") == 3

    async with server.host(servers.token, mode="legacy") as host:
        assert await read_everything(host, run) == first
    program = mcp.StdioServerParameters(command=TURNLOG[0], args=[*TURNLOG[1:], "stdio"], env=home.environment)
    with (home.root / "stdio.log").open("w") as log:
        async with mcp.Client(mcp.stdio_client(program, errlog=log)) as client:
            assert await read_everything(Host(client), run) == first


@pytest.mark.parametrize("field", ["prompt", "operationId"])
async def test_a_nul_from_a_host_is_taken_like_any_text(home, servers, field):
    arguments = {"operation": "start", "target": "standin", "prompt": "SAY hi", field: "a\x00b"}
    async with http_client(servers.start().base_url) as http:
        for replayed in (False, True):
            reply = await rpc(http, servers.token, "tools/call", {"name": "subagent.session", "arguments": arguments})
            assert result_of(reply)["structuredContent"]["replayed"] is replayed


async def test_a_line_may_have_64_mib_and_no_more(host):
    run = await host.start(f"JUNK {limits.LINE_BYTES}\nSAY kept\nJUNK {limits.LINE_BYTES + 1}\nSAY never")
    assert (run["error"]["code"], "64 MiB" in run["error"]["message"]) == ("limit_exceeded", True)
    assert (await whole(host, run)).startswith("kept")
    assert len(await whole(host, run, "stderr")) < 10_000


async def test_output_is_cut_at_256_mib_and_the_turn_goes_on(host, monkeypatch):
    most, commit = [], Writer._commit

    def measured(writer, recordings):
        most.append(writer.backlog_bytes)
        commit(writer, recordings)

    monkeypatch.setattr(Writer, "_commit", measured)
    run = await host.start(f"PRINT {limits.OUTPUT_BYTES + limits.MIB}\nSAY done")
    assert (run["status"], run["result"]) == ("completed", "done")
    tail = host.runtime.store.read_part(LOCAL_OWNER, run["id"], Part.OUTPUT, limits.OUTPUT_BYTES - 3, 1000)
    assert tail.data.decode().endswith("\n[cut: a run stores at most 256 MiB of output]\n")
    assert tail.size < limits.OUTPUT_BYTES + 100
    assert max(most) < BACKLOG_BYTES
    await host.session("delete", sessionId=run["sessionId"])


async def test_a_long_answer_is_let_go_when_its_turn_ends(host, request):
    gc.disable()
    tracemalloc.start()
    request.addfinalizer(gc.enable)
    request.addfinalizer(tracemalloc.stop)
    await host.start(f"PRINT {3 * limits.MIB}")
    await host.runtime.supervisor.drain()
    parsed = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, json.decoder.__file__)])
    assert sum(trace.size for trace in parsed.traces) < limits.MIB


async def test_a_flood_waits_for_a_locked_database_and_none_of_it_is_lost(home, host):
    size = 3 * BACKLOG_BYTES
    run = await host.begin(f"SAY begun\nWAIT {home.root}/go\nPRINT {size}\nRUN touch through")
    await host.output_shows(run, "begun")
    writer = host.runtime.writer
    with locked(home):
        (home.root / "go").touch()
        await soon(lambda: writer.backlog_bytes > BACKLOG_BYTES)
        for _ in range(2):
            await anyio.to_thread.run_sync(writer.flush)
        assert writer.backlog_bytes < 2 * BACKLOG_BYTES
        assert not (home.shop / "through").exists()
    assert (await host.settled(run))["status"] == "completed"
    page = await host.call("get", id=run["id"], part="output")
    assert page["totalBytes"] == len("begun\n[bash] touch through\n") + size


async def test_a_flood_of_short_lines_does_not_hold_the_event_loop(host, monkeypatch):
    bursts, receive = [0], Conversation._receive

    def counted(conversation, message):
        if bursts[-1] == 0:
            asyncio.get_running_loop().call_soon(bursts.append, 0)
        bursts[-1] += 1
        receive(conversation, message)

    monkeypatch.setattr(Conversation, "_receive", counted)
    run = await host.start("RAW " + r"junk\n" * 20_000 + "\nSAY done")
    assert (run["result"], sum(bursts) > 20_000) == ("done", True)
    assert max(bursts) < 1000


async def test_a_flood_of_calls_is_recorded_whole(host, monkeypatch):
    monkeypatch.setattr(known_calls, "_REMEMBERED", 200)
    run = await host.start("CALLS 3000\nSAY done")
    assert (run["status"], run["toolCallCount"]) == ("completed", 3000)
    assert run["receipt"]["lastCommands"][-1] == {"command": "echo 2999", "exitCode": 0}
    assert (await host.call("listToolCalls", sessionId=run["sessionId"], status="cancelled"))["toolCalls"] == []


async def test_of_a_flood_of_requests_a_hundred_wait_and_the_rest_are_denied(home, host):
    run = await host.begin("RAW " + "".join(f"{request_line(number)}\\n" for number in range(500)) + "\nHANG")
    store = host.runtime.store
    await soon(lambda: len(store.list_interactions(LOCAL_OWNER, run["id"])) == 500)
    answers = [asked.answer for asked in store.list_interactions(LOCAL_OWNER, run["id"])]
    assert Counter(answer and answer.decided_by for answer in answers) == {None: 100, "policy": 400}
    assert (await host.call("get", id=run["id"]))["run"]["pending"]
    assert (await host.session("stop", sessionId=run["sessionId"]))["run"]["status"] == "cancelled"


@pytest.mark.parametrize(
    ("ending", "words"),
    [("EXIT 0", "with 0"), ("EXIT 3", "with 3"), ("EXIT -9", "signal 9"), (r'RAW {"id": 3, "res' "\nEXIT 0", "with 0")],
)
async def test_an_exit_before_the_turns_end_is_a_failure_whatever_its_code(home, host, ending, words):
    run = await host.start(f"RUN {LINGER}\nSAY kept\n{ending}")
    assert (run["status"], run["error"]["code"], run["error"]["retryable"]) == ("failed", "provider_error", False)
    assert (words in run["error"]["message"], run["result"], home.processes()) == (True, "kept", [])


async def test_a_cli_that_closes_its_output_and_lives_on_is_ended(home):
    command = ["sh", "-c", '"$@"; exec sleep 600 >&-', "sh", *standin.command(home.root / "mute")]
    home.config["providers"]["mute"] = {"protocol": "acp", "command": command}
    async with home.host() as host:
        run = await host.start("SAY kept\nEXIT 0", "mute")
        assert (run["error"]["code"], run["result"], home.processes()) == ("provider_error", "kept", [])


async def test_a_silent_cli_is_said_to_be_silent_and_can_be_stopped_though_it_refuses_to_die(home, host, monkeypatch):
    monkeypatch.setattr(hints, "SILENCE", 0)
    run = await host.begin(f"STUBBORN\nRUN trap '' TERM; {LINGER}\nSAY begun\nHANG")
    await host.output_shows(run, "begun")
    assert "silent" in (await host.call("get", id=run["id"]))["next"]
    run = (await host.session("stop", sessionId=run["sessionId"]))["run"]
    assert (run["status"], run["result"], home.processes()) == ("cancelled", "begun", [])


async def test_a_cli_that_refuses_to_exit_after_its_turn_still_completes(home, host):
    run = await host.start("STUBBORN\nSAY done")
    assert (run["status"], run["result"], home.processes()) == ("completed", "done", [])


async def test_a_killed_guard_ends_the_run_and_all_its_processes(home, host):
    run = await host.begin(f"RUN {LINGER}\nSAY begun\nHANG")
    await host.output_shows(run, "begun")
    guard_of(home).kill()
    run = await host.settled(run)
    assert (run["error"]["code"], run["error"]["retryable"], run["result"]) == ("interrupted", False, "begun")
    assert home.processes() == []
    await soon(lambda: not leftovers(home))


async def test_a_suspended_guard_holds_up_no_stop(home, host):
    run = await host.begin(f"RUN {LINGER}\nSAY begun\nHANG")
    await host.output_shows(run, "begun")
    guard_of(home).suspend()
    assert (await host.session("stop", sessionId=run["sessionId"]))["run"]["status"] == "cancelled"
    assert home.processes() == []


async def test_a_server_with_over_a_thousand_open_files_still_guards_its_agents(host):
    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as files:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(usual[0], 2048), usual[1]))
        files.callback(resource.setrlimit, resource.RLIMIT_NOFILE, usual)
        for _ in range(1100):
            files.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        assert (await host.start("SAY hi")).get("result") == "hi"


async def test_the_hundred_and_first_queued_run_is_refused_but_a_retry_is_not(home):
    home.config["max_running"] = 1
    async with home.host() as host:
        await host.output_shows(await host.begin("SAY begun\nHANG"), "begun")
        queued = [await host.begin(f"SAY {number}") for number in range(limits.QUEUED_RUNS)]
        error = await host.refusal("start", target="standin", prompt="SAY one more")
        assert (error["code"], "100 queued" in error["message"]) == ("limit_exceeded", True)
        assert (await host.begin("SAY 0"))["id"] == queued[0]["id"]
        await host.session("stop", sessionId=queued[0]["sessionId"])
        assert (await host.begin("SAY one more"))["status"] == "queued"


async def test_a_prompt_and_attachments_of_exactly_the_limits_arrive_whole(home, servers):
    prompt = "SAY hi\n".ljust(limits.PROMPT_CHARS, "é")
    files = [b"a" * limits.ATTACHMENT_BYTES, b"b" * (limits.ATTACHMENTS_BYTES - limits.ATTACHMENT_BYTES)]
    async with servers.start().host(servers.token) as host:
        assert (await host.start(prompt, attachments=[attachment(file) for file in files]))["result"] == "hi"
    [seen] = standin.journal(home.root / "standin")
    assert seen["text"] == prompt
    assert [file["sha256"] for file in seen["attachments"]] == [hashlib.sha256(file).hexdigest() for file in files]
