"""A call is recorded on the writer's thread, and nobody can tell."""

import threading

import pytest
from mcp import Client, types

from tests.capabilities.history.faults import FaultyStore
from tests.server.plugin.hosts import call, connected, host, latest
from tests.support.stores import OWNER, SetClock, run_ids
from turnlog.capabilities.history import embedded
from turnlog.capabilities.history.host_calls.calls import HostCall
from turnlog.capabilities.history.record import writer
from turnlog.server.plugin.deferred import LARGEST_COPY


@pytest.fixture(autouse=True)
def commits_only_for_a_read(monkeypatch):
    monkeypatch.setattr(writer, "FLUSH_SECONDS", 3600)


@pytest.fixture
def beginners(monkeypatch):
    """The thread on which each call began to be recorded. One with the text `poison` fails to."""
    threads, begin = [], HostCall.__init__

    def noting(self, history, paused, caller, params, *rest, **server):
        threads.append(threading.current_thread().name)
        if params["arguments"] == {"text": "poison"}:
            raise ValueError("this call is no good")
        begin(self, history, paused, caller, params, *rest, **server)

    monkeypatch.setattr(HostCall, "__init__", noting)
    return threads


async def test_small_calls_are_left_to_the_writer_and_share_one_commit(any_host, beginners):
    store = FaultyStore()
    async with connected(any_host(store)[0]) as client:
        for text in ("a", "b", "x" * LARGEST_COPY):
            await client.call_tool("echo", {"text": text})
        assert beginners == [threading.current_thread().name]
        assert (await call(client, "history_list", status="completed"))["total"] == 3
    assert (beginners[1:], store.commits) == (["turnlog-writer"] * 2, 1)


async def test_a_call_that_cannot_be_recorded_is_counted_once_and_takes_no_other_with_it(beginners):
    server, history = host(FaultyStore())
    async with Client(server) as client:
        for tool in ("echo", "nested"):
            for text in ("poison", "fine"):
                assert not (await client.call_tool(tool, {"text": text})).is_error
        assert (await call(client, "history_list", status="completed"))["total"] == 2
    assert history.lost == 2


async def test_calls_of_one_millisecond_keep_their_order_whichever_is_recorded_first():
    async with Client(host(FaultyStore(SetClock()))[0]) as client:
        for tool in ("echo", "nested"):
            await client.call_tool(tool, {"text": "a"})
        assert [row["name"] for row in (await call(client, "history_list"))["runs"]] == ["nested", "echo"]


async def test_a_call_that_outlasts_a_commit_has_its_own_times():
    store = FaultyStore(clock := SetClock())
    server, history = host(store)

    @server.tool()
    def slow() -> str:
        clock.now += 30
        history._recording.service.opened.history.writer.flush()
        (running,) = store.live_runs(OWNER)
        clock.now += 40
        return str(clock.now - running.started_at)

    async with Client(server) as client:
        await client.call_tool("slow", {})
        clock.now += 5000
        reply = await latest(client)
    assert (reply["run"]["result"], reply["run"]["durationMs"], reply["toolCalls"][0]["durationMs"]) == ("70", 70, 70)


async def test_a_result_that_its_tool_changes_later_is_recorded_as_it_was_sent():
    server, _ = host(FaultyStore())
    stock = {"items": ["tea"]}
    server.tool("stock")(lambda: types.CallToolResult(content=[], structured_content=stock))
    async with Client(server) as client:
        await client.call_tool("stock", {})
        stock["items"].clear()
        assert (await latest(client))["run"]["result"] == '{"items":["tea"]}'


async def test_media_take_no_room_while_they_wait_for_a_commit(monkeypatch):
    monkeypatch.setattr(embedded, "BACKLOG_BYTES", 2 * LARGEST_COPY)
    store = FaultyStore()
    server, history = host(store)
    image = types.ImageContent(type="image", data="A" * LARGEST_COPY, mime_type="image/png")
    server.tool("photo")(lambda: types.CallToolResult(content=[image]))
    async with Client(server) as client:
        for _ in range(5):
            await client.call_tool("photo", {})
    assert (len(run_ids(store)), history.lost) == (5, 0)
