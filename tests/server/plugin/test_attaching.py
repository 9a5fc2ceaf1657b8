"""What `attach` adds to each kind of server, and what it leaves as it was."""

from contextlib import asynccontextmanager

import pytest
from mcp.server import MCPServer, Server
from mcp.shared.exceptions import MCPError
from mcp.types import CallToolRequestParams

from tests.capabilities.history.asking import refused
from tests.server.plugin.hosts import ERAS, connected, host, latest
from turnlog import History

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
