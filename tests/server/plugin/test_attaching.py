"""What `attach` adds to each kind of server, and what it leaves as it was."""

import logging
from contextlib import asynccontextmanager, suppress

import pytest
from mcp.server import MCPServer, Server
from mcp.shared.exceptions import MCPError
from mcp.types import CallToolRequestParams

from tests.capabilities.history.asking import refused
from tests.server.plugin.hosts import ERAS, call, connected, host, latest
from tests.support.stores import OWNER
from turnlog import History, open_store
from turnlog.model.records import Part

OURS = ["history_list", "history_get", "history_listToolCalls"]


async def all_tools(client):
    tools = (page := await client.list_tools()).tools
    while page.next_cursor:
        tools += (page := await client.list_tools(cursor=page.next_cursor)).tools
    return tools


@pytest.mark.parametrize("mode", ERAS)
async def test_each_kind_lists_the_same_three_tools_once(any_host, mode):
    async def ours(server):
        async with connected(server, mode=mode) as client:
            tools = await all_tools(client)
        assert len(tools) == 10
        shown = {"name", "title", "description", "annotations", "input_schema", "output_schema"}
        return [tool.model_dump(include=shown) for tool in tools if tool.name in OURS]

    assert await ours(any_host()[0]) == await ours(host()[0]) != []


async def test_a_run_has_the_name_of_the_server_that_it_was_attached_to(any_host, kind):
    async with connected(any_host()[0]) as client:
        await client.call_tool("echo", {"text": "a"})
        assert (await latest(client))["run"].get("server") == (None if kind == "extension" else "shop")


@pytest.mark.parametrize("server", [object(), "shop", None, MCPServer])
def test_anything_else_is_refused_with_what_is_supported(server):
    with refused("unsupported", "mcp.server.MCPServer, mcp.server.Server or fastmcp.FastMCP"):
        History("memory://").attach(server)


def test_a_server_takes_only_one_history(any_host):
    with refused("conflict", "already has a History"):
        History("memory://").attach(any_host()[0])


async def test_a_low_level_server_keeps_its_lifespan_and_may_get_its_handlers_later():
    @asynccontextmanager
    async def lifespan(server):
        yield "a pool"

    async def call_tool(ctx, params):
        return {"content": [{"type": "text", "text": ctx.lifespan_context}], "resultType": "complete"}

    History("memory://").attach(server := Server("shop", lifespan=lifespan))
    async with connected(server) as client:
        assert [tool.name for tool in await all_tools(client)] == OURS
        with pytest.raises(MCPError, match="Unknown tool"):
            await client.call_tool("pool", {})
        assert (await latest(client))["run"]["error"]["code"] == "not_found"
        server.add_request_handler("tools/call", CallToolRequestParams, call_tool)
        await client.session.call_tool("pool", {})
        assert (await latest(client))["run"]["result"] == "a pool"


async def test_a_middleware_that_is_added_later_still_guards_the_three_tools(any_host, kind):
    async def refuse(ctx, call_next):
        if ctx.method == "tools/call":
            raise MCPError(-32001, "Not you.")
        return await call_next(ctx)

    server, _ = any_host()
    getattr(server, "_mcp_server", server).middleware.append(refuse)
    async with connected(server) as client:
        with pytest.raises(MCPError, match="Not you"):
            await client.call_tool("history_list", {})


async def test_fastmcps_own_middleware_sees_the_three_tools_and_mounted_servers_are_recorded():
    from fastmcp import Client, FastMCP
    from fastmcp.server.middleware import Middleware

    seen = []

    class Watching(Middleware):
        async def on_call_tool(self, context, call_next):
            seen.append(context.message.name)
            return await call_next(context)

    server, child = FastMCP("shop", middleware=[Watching()]), FastMCP("till")
    child.tool(lambda: "12", name="total")
    server.mount(child, "till")
    History("memory://").attach(server)
    async with Client(server) as client:
        await client.call_tool("till_total")
        (row,) = (await client.call_tool("history_list")).structured_content["runs"]
    assert (row["name"], seen) == ("till_total", ["till_total", "history_list"])


async def failed_run(server, store, **arguments):
    """The run's reply and its stored stderr."""
    async with connected(server) as client:
        with suppress(MCPError):
            await client.call_tool("fail", arguments)
        reply = await latest(client)
        run_id, call_id = reply["run"]["id"], reply["toolCalls"][0]["id"]
        parts = [(run_id, part) for part in ("prompt", "result", "output", "stderr")] + [(call_id, "result")]
        shown = [reply, *[await call(client, "history_get", id=each, part=part) for each, part in parts]]
        assert "Traceback" not in str(shown) and "KeyError" not in str(shown)
        assert (await call(client, "history_list", query="KeyError"))["runs"] == []
        assert (await call(client, "history_listToolCalls", query="Traceback"))["toolCalls"] == []
    chunk = store.read_part(OWNER, run_id, Part.STDERR, 0, 1 << 20)
    return chunk and chunk.data.decode()


async def test_a_crash_keeps_its_redacted_traceback_which_no_tool_shows_or_matches(any_host):
    store = open_store("memory://")
    server, _ = any_host(store, tracebacks=True, secrets=["correcthorse"])
    stderr = await failed_run(server, store, how="crash", key="usd correcthorse")
    assert stderr.startswith("Traceback") and ", in fail\n" in stderr
    assert stderr.endswith("KeyError: 'usd [REDACTED]'\n")
    assert await failed_run(server, store, how="politely") is None


async def test_by_default_no_traceback_is_kept(any_host):
    store = open_store("memory://")
    assert await failed_run(any_host(store)[0], store, how="crash") is None


@pytest.mark.parametrize("kind", ["MCPServer", "Server", "FastMCP"])
async def test_an_attached_history_keeps_a_traceback_that_is_not_logged(any_host):
    store = open_store("memory://")
    logging.disable()
    try:
        assert "KeyError" in await failed_run(any_host(store, tracebacks=True)[0], store, how="crash")
    finally:
        logging.disable(logging.NOTSET)
