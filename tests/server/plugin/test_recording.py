import json
from contextlib import suppress

import anyio
import anyio.to_thread
import pytest
from mcp import Client
from mcp.shared.exceptions import MCPError
from mcp.types import CallToolResult, Implementation

from tests.capabilities.history.asking import refused
from tests.capabilities.history.faults import FaultyStore, eventually
from tests.server.plugin.hosts import ERAS, answering, call, connected, host, latest
from tests.support.stores import OWNER, SetClock, run_ids
from turnlog import History
from turnlog.capabilities.history.host_calls import paused
from turnlog.capabilities.history.record import writer
from turnlog.capabilities.history.upkeep import housekeeper

both_eras = pytest.mark.parametrize("mode", ERAS)


@both_eras
async def test_a_call_is_a_run_that_the_very_next_read_sees(any_host, mode):
    async with connected(any_host()[0], mode=mode, client_info=Implementation(name="desk", version="1")) as client:
        await client.call_tool("echo", {"text": "héllo"}, meta={"openai/session": "chat-1"})
        reply = await latest(client)
        run, (recorded,) = reply["run"], reply["toolCalls"]
        assert [run[name] for name in ("status", "trigger", "name", "result")] == ["completed", "tool", "echo", "héllo"]
        assert (run["client"], run["conversationId"], run["toolCallCount"]) == ("desk", "chat-1", 1)
        assert (recorded["name"], recorded["arguments"], recorded["result"]) == ("echo", {"text": "héllo"}, "héllo")
        assert run["durationMs"] >= recorded["durationMs"] >= 0
        assert (await call(client, "history_list"))["total"] == 1  # and none of these reads


@both_eras
@pytest.mark.parametrize(
    ("tool", "arguments", "code", "saying"),
    [
        ("fail", {"how": "politely"}, "provider_error", "Sold out."),
        ("fail", {"how": "crash"}, "internal_error", "fail"),
        ("echo", {"text": 1}, "invalid_request", "valid string"),
        ("nothing", {}, "not_found", "Unknown tool: "),
    ],
)
async def test_each_kind_of_failure_is_recorded_as_the_client_saw_it(any_host, mode, tool, arguments, code, saying):
    async with connected(any_host()[0], mode=mode) as client:
        with suppress(MCPError):  # a low-level server sends some of these as protocol errors
            assert (await client.call_tool(tool, arguments)).is_error
        reply = await latest(client)
    assert reply["run"]["status"] == reply["toolCalls"][0]["status"] == "failed"
    assert reply["run"]["error"]["code"] == code and saying in reply["run"]["error"]["message"]
    assert reply["toolCalls"][0]["arguments"] == arguments
    assert "k3y" not in str(reply)


@pytest.mark.parametrize("kind", ["extension", "MCPServer", "Server"])  # FastMCP takes it for a crash
async def test_a_protocol_error_is_recorded_and_still_reaches_the_client(any_host):
    async with connected(any_host()[0]) as client:
        with pytest.raises(MCPError, match="Refused"):
            await client.call_tool("fail", {"how": "protocol"})
        assert (await latest(client))["run"]["error"]["message"] == "Refused."


@both_eras
async def test_a_running_call_can_be_seen_and_a_cancelled_one_says_so(any_host, mode):
    began = anyio.Event()

    async def progress(*_):
        began.set()

    async with connected(any_host()[0], mode=mode) as client:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: client.call_tool("hang", {}, progress_callback=progress))
            await began.wait()
            running = await latest(client)
            assert running["run"]["status"] == "running" and "history_get" in running["next"]
            tasks.cancel_scope.cancel()
        reply = await latest(client, waitSeconds=45)
    assert reply["run"]["status"] == reply["toolCalls"][0]["status"] == "cancelled"


@both_eras
async def test_the_elicitations_of_a_call_are_interactions_of_one_run(any_host, mode):
    seen = []

    async def answer(context, params):
        seen.append((await latest(reader))["run"])
        return await answering("accept", colour=f"red{len(seen)}")(context, params)

    server, _ = any_host()
    async with connected(server) as reader, connected(server, mode=mode, elicitation_callback=answer) as client:
        await client.call_tool("paint", {})
        reply = await latest(client)
        assert (await call(client, "history_list"))["total"] == 1
    assert [(run["status"], run["pending"][0]["title"]) for run in seen] == [
        ("waiting", "Which colour?"),
        ("waiting", "Which goes with red1?"),
    ]
    assert (reply["run"]["result"], reply["run"]["hadInteraction"], len(reply["toolCalls"])) == ("red2", True, 1)
    assert [(each["status"], each["message"], each["decidedBy"]) for each in reply["interactions"]] == [
        ("accepted", '{"colour":"red1"}', "mcp"),
        ("accepted", '{"colour":"red2"}', "mcp"),
    ]


@both_eras
@pytest.mark.parametrize(("action", "status"), [("decline", "declined"), ("cancel", "cancelled")])
async def test_a_refused_elicitation_is_recorded(any_host, mode, action, status):
    async with connected(any_host()[0], mode=mode, elicitation_callback=answering(action)) as client:
        assert (await client.call_tool("paint", {})).is_error
        reply = await latest(client)
    assert (reply["run"]["status"], [each["status"] for each in reply["interactions"]]) == ("failed", [status])


async def test_a_call_whose_client_never_comes_back_with_answers_is_cancelled(any_host, monkeypatch):
    monkeypatch.setattr(housekeeper, "UPKEEP_SECONDS", 0.02)
    clock = SetClock()
    store = FaultyStore(clock)
    async with connected(any_host(store)[0], elicitation_callback=answering("accept")) as client:
        await client.session.call_tool("paint", {}, allow_input_required=True)
        assert (await latest(client))["run"]["status"] == "waiting"
        clock.now += paused.UNANSWERED_AFTER + 1
        await anyio.to_thread.run_sync(eventually, lambda: not store.live_runs(OWNER))
        reply = await latest(client)
    assert reply["run"]["status"] == "cancelled"
    assert [(each["status"], each["decidedBy"]) for each in reply["interactions"]] == [("cancelled", "timeout")]


async def test_handlers_in_threads_add_their_own_calls_to_their_own_runs(any_host):
    runs = {}

    async def one(text):
        runs[text] = (await client.call_tool("nested", {"text": text})).content[0].text

    async with connected(any_host()[0]) as client:
        async with anyio.create_task_group() as tasks:
            for count in range(8):
                tasks.start_soon(one, str(count))
        for text, run_id in runs.items():
            recorded = (await call(client, "history_listToolCalls", runId=run_id))["toolCalls"]
            assert [(each["name"], each["result"]) for each in recorded] == [("nested", run_id), ("inner", text)]


async def test_an_excluded_tool_is_not_recorded_and_may_still_use_current(any_host):
    server, history = any_host(exclude=["nest*"], prefix="log_")
    async with connected(server) as client:
        assert (await client.call_tool("nested", {"text": "a"})).content[0].text == "unrecorded"
        await client.call_tool("echo", {"text": "a"})
        assert [row["name"] for row in (await call(client, "log_list"))["runs"]] == ["echo"]
    assert history.lost == 0


async def test_media_are_named_and_not_stored(any_host):
    async with connected(any_host()[0]) as client:
        await client.call_tool("picture", {})
        assert (await latest(client))["run"]["result"] == "A dot:\n[image image/png]"


async def test_secrets_reach_the_tool_and_its_client_but_no_file(any_host, tmp_path):
    text = "ghp_" + "Zq8X" * 9 + " ACME-4711 correcthorse"
    server, _ = any_host(f"sqlite:///{tmp_path}/history.db", redact=[r"ACME-\d+"], secrets=["correcthorse"])
    async with connected(server) as client:
        assert (await client.call_tool("echo", {"text": f"marker {text}"})).content[0].text == f"marker {text}"
        await client.call_tool("nested", {"text": text * 2000}, meta={"openai/session": text})
        await client.call_tool(text, {})
        await client.call_tool("sign_in", {"password": "opensesame"})
        assert (await latest(client))["run"]["result"] == '{"user":"ann","token":"[REDACTED]"}'
        stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()).lower()
    assert b"marker" in stored
    assert not [secret for secret in (b"zq8x", b"acme", b"correcthorse", b"opensesame") if secret in stored]


@pytest.mark.parametrize("url", ["memory://", "sqlite:///{}/history.db"])
async def test_lifespans_share_one_history_and_it_outlasts_them(any_host, url, tmp_path):
    server, _ = any_host(url.format(tmp_path))
    async with connected(server) as first:
        async with connected(server, mode="legacy") as second:
            await second.call_tool("echo", {"text": "a"})
            assert (await call(first, "history_list"))["total"] == 1
        await first.call_tool("echo", {"text": "b"})
    async with connected(server) as third:
        assert (await call(third, "history_list", status="completed"))["total"] == 2


async def test_a_store_that_was_passed_in_is_flushed_and_left_open(any_host):
    store = FaultyStore()
    async with connected(any_host(store)[0], elicitation_callback=answering("accept")) as client:
        await client.call_tool("echo", {"text": "a"})
        await client.session.call_tool("paint", {}, allow_input_required=True)
    assert sorted(store.get_run(OWNER, run_id).status for run_id in run_ids(store)) == ["completed", "failed"]


@pytest.mark.parametrize(
    "options", [{"prefix": "a b"}, {"redact": ["("]}, {"retention": "soon"}, {"timezone": "Mars/Olympus"}]
)
def test_a_bad_option_is_refused_at_once(options):
    with refused("invalid_request"):
        History("memory://", **options)


@pytest.mark.parametrize("shape", [dict, str, list])
async def test_secret_named_fields_leave_a_result_that_has_no_schema(shape):
    server, _ = host()
    value = {"user": "ann", "password": 1234, "credentials": {"pin": "77"}}
    server.tool("whoami")(lambda: {dict: value, str: json.dumps(value), list: [value]}[shape])
    async with Client(server) as client:
        await client.call_tool("whoami", {})
        result = json.loads((await latest(client))["run"]["result"])
    assert result == {"user": "ann", "password": "[REDACTED]", "credentials": {"pin": "[REDACTED]"}}


async def test_a_call_that_is_committed_later_keeps_its_own_times_and_arguments(monkeypatch):
    monkeypatch.setattr(writer, "FLUSH_SECONDS", 3600)
    clock = SetClock()
    server, _ = host(FaultyStore(clock))

    @server.tool()
    async def greedy(order: dict) -> str:
        clock.now += 70
        return order["items"].pop()

    async with Client(server) as client:
        await client.call_tool("greedy", {"order": {"items": ["tea"]}})
        clock.now += 5000
        reply = await latest(client)
    run, (made,) = reply["run"], reply["toolCalls"]
    assert (run["createdAt"], run["durationMs"], run["result"]) == ("2025-06-15T15:06:40.000Z", 70, "tea")
    assert (made["startedAt"], made["durationMs"]) == (run["createdAt"], 70)
    assert made["arguments"] == json.loads(run["prompt"]) == {"order": {"items": ["tea"]}}


async def test_calls_of_one_millisecond_keep_their_order():
    async with Client(host(FaultyStore(SetClock()))[0]) as client:
        for tool in ("echo", "nested"):
            await client.call_tool(tool, {"text": "a"})
        assert [row["name"] for row in (await call(client, "history_list"))["runs"]] == ["nested", "echo"]


async def test_a_result_that_its_tool_changes_later_is_recorded_as_it_was_sent():
    server, _ = host(FaultyStore())
    stock = {"items": ["tea"]}
    server.tool("stock")(lambda: CallToolResult(content=[], structured_content=stock))
    async with Client(server) as client:
        await client.call_tool("stock", {})
        stock["items"].clear()
        assert (await latest(client))["run"]["result"] == '{"items":["tea"]}'
