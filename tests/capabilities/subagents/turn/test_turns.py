"""The ordinary life of a session, on the stand-in agent."""

import base64
import hashlib
import json

import mcp
from mcp.types import Implementation

from tests.support import standin
from tests.support.agents import ROOT
from turnlog.model.access import LOCAL_OWNER
from turnlog.server.mcp import build_mcp


async def test_a_turn_is_recorded_with_its_answer_calls_usage_and_receipt(home, host):
    reply = await host.session("start", target="standin", prompt="RUN echo hi > made.txt\nRUN exit 3\nSAY done")
    run = await host.settled(reply["run"])

    assert reply["replayed"] is False
    assert (run["status"], run["result"], run["context"], run["access"]) == ("completed", "done", "fresh", "edit")
    assert run["usage"] == {"inputTokens": 100, "cachedTokens": 40, "outputTokens": 20}
    assert [file["path"] for file in run["receipt"]["files"]] == ["made.txt"]
    assert run["receipt"]["lastCommands"][-1] == {"command": "exit 3", "exitCode": 3}
    session = (await host.session("status", sessionId=run["sessionId"]))["session"]
    assert (session["status"], session["revision"], session["activeRunId"]) == ("idle", 1, run["id"])
    assert home.processes() == []


async def test_options_are_inherited_until_they_are_given_again(home, host):
    run = await host.start("SAY a", access="full", model="second", thinking="high")
    assert (await host.resume(run, "SAY b"))["access"] == "full"
    assert (await host.resume(run, "SAY c", access="edit", thinking="low"))["access"] == "edit"
    assert (await host.resume(run, "SAY d"))["access"] == "edit"
    settings = [(entry["model"], entry["thinking"]) for entry in standin.journal(home.root / "standin")]
    assert settings == [("second", "high")] * 2 + [("second", "low")] * 2


async def test_stop_returns_once_the_processes_are_gone_and_succeeds_when_idle(home, host):
    run = await host.begin("RUN setsid nohup sleep 300 > /dev/null 2>&1 &\nSAY up\nSTUBBORN\nHANG")
    await host.output_shows(run, "\nup")
    for _ in range(2):
        reply = await host.session("stop", sessionId=run["sessionId"])
        assert (reply["run"]["status"], reply["session"]["status"], home.processes()) == ("cancelled", "idle", [])
    assert reply["run"]["result"] == "up"


async def test_a_turn_times_out_but_not_while_it_waits(host):
    waiting = await host.start("ASK true\nSAY done", timeoutSeconds=5)
    hung = await host.start("HANG", timeoutSeconds=5.5)
    assert (hung["status"], hung["error"]["code"]) == ("failed", "timeout")
    assert (await host.respond(waiting, "allow"))["result"] == "done"


async def test_runs_queue_for_a_slot_that_a_waiting_run_does_not_hold(home):
    home.config["max_running"] = 1
    async with home.host() as host:
        await host.start("ASK true")
        first = await host.begin(f"SAY up\nWAIT {home.root}/go")
        second, third = await host.begin("SAY second"), await host.begin("SAY third")
        await host.output_shows(first, "up")
        assert (await host.call("get", id=second["id"]))["run"]["status"] == "queued"
        stopped = await host.session("stop", sessionId=third["sessionId"])
        assert (stopped["run"]["status"], "activeRunId" in stopped["session"]) == ("cancelled", False)
        (home.root / "go").touch()
        assert (await host.settled(second))["result"] == "second"
    assert "SAY third" not in home.prompts()


async def test_the_agent_gets_the_true_prompt_and_its_files(home, host):
    secret = "ghp_" + "a1B2" * 9
    files = [
        {"name": "../../shot.png", "mimeType": "image/png", "data": base64.b64encode(b"picture").decode()},
        {"name": "notes.txt", "mimeType": "text/plain", "data": base64.b64encode(b"notes").decode()},
    ]
    run = await host.start(f"use {secret}", attachments=files)

    (received,) = standin.journal(home.root / "standin")
    assert secret in received["text"]
    assert (run["prompt"], run["triggerMeta"]["attachments"]) == ("use [REDACTED]", ["shot.png", "notes.txt"])
    digests = [hashlib.sha256(data).hexdigest() for data in (b"picture", b"notes")]
    assert [each["sha256"] for each in received["attachments"]] == digests


async def test_a_secret_among_a_turns_options_is_in_no_reply_and_no_export(home, host):
    secret = "ghp_" + "a1B2" * 9
    name = f"{secret}-{'x' * 22}.txt"  # as a file's name it is cut, and would no longer be recognised
    files = [{"name": name, "mimeType": "text/plain", "data": ""}]
    request = {"model": secret, "thinking": secret, "operationId": secret, "attachments": files}
    run = await host.start("SAY hi", **request)

    assert (run["model"], run["triggerMeta"]["thinking"]) == ("[REDACTED]", "[REDACTED]")
    assert secret[-20:] not in json.dumps(run) + home.command("export", check=True).stdout
    assert host.runtime.store.get_turn(LOCAL_OWNER, run["id"]).model == secret
    assert (await host.start("SAY hi", **request))["id"] == run["id"]


async def test_delete_takes_the_history_and_never_runs_its_operation_again(home, host):
    start = {"target": "standin", "prompt": "SAY hi", "operationId": "once"}
    run = await host.start(**start)
    live = await host.start("ASK true")
    assert (await host.refusal("delete", sessionId=live["sessionId"]))["code"] == "busy"

    assert (await host.session("delete", sessionId=run["sessionId"]))["deletedSessionId"] == run["sessionId"]

    assert [session["id"] for session in (await host.session("list"))["sessions"]] == [live["sessionId"]]
    assert (await host.reply("get", id=run["id"]))["error"]["code"] == "not_found"
    assert (await host.refusal("start", **start))["code"] == "not_found"
    assert not (home.state / "sessions" / run["sessionId"]).exists()
    assert len(list((home.root / "standin/sessions").iterdir())) == 2


async def test_a_whole_server_runs_on_the_memory_store_and_writes_no_database(home):
    home.config["database_url"] = "memory://"
    async with home.host() as host:
        run = await host.start("RUN true\nSAY hi")
        assert (await host.resume(run, "SEEN true"))["result"] == "yes"
    assert [path.name for path in home.state.rglob("*")] == ["config.toml"]


async def test_the_tool_list_is_small_flat_and_named_for_the_host(home, host):
    tools = (await host.client.list_tools()).tools
    assert [tool.name for tool in tools] == ["list", "get", "listToolCalls", "subagent.session"]
    assert [tool.annotations.read_only_hint for tool in tools] == [True, True, True, False]
    assert not any({"oneOf", "anyOf", "allOf"} & tool.input_schema.keys() for tool in tools)
    listed = [tool.model_dump(by_alias=True, exclude_none=True) for tool in tools]
    assert len(json.dumps(listed, separators=(",", ":"))) < 14_000
    described = await host.call("subagent_session", operation="describe")
    assert described["guide"] == host.client.instructions == (ROOT / "GUIDE.md").read_text()

    async with mcp.Client(build_mcp(host.runtime), client_info=Implementation(name="Cursor", version="1")) as cursor:
        assert (await cursor.list_tools()).tools[-1].name == "subagent_session"
