"""One small server with the plugin, written on each kind of Python server. Its tools end in every way that a tool can.

python -m tests.server.plugin.hosts KIND [DATABASE]
"""

import json
import sys
from typing import Annotated

import anyio
import anyio.to_thread
from mcp import Client, types
from mcp.server import MCPServer, Server
from mcp.server.mcpserver import Context, Elicit, Image, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel

from turnlog import History

ERAS = ["legacy", "auto"]
KINDS = ["extension", "MCPServer", "Server", "FastMCP"]


class Choice(BaseModel):
    colour: str


class Account(BaseModel):
    user: str
    token: str


def answering(action, **content):
    async def callback(context, params):
        return types.ElicitResult(action=action, content=content or None)

    return callback


def _plain_tools(history, polite_error):
    """Those that need nothing of their server."""

    async def echo(text: str) -> str:
        return text

    def nested(text: str) -> str:
        with history.current().tool_call("inner", {"text": text}) as call:
            call.result = text
        return history.current().id or "unrecorded"

    async def sign_in(password: str) -> Account:
        return Account(user="ann", token="t1")

    async def fail(how: str, key: str = "k3y") -> str:
        errors = {"politely": polite_error("Sold out."), "protocol": MCPError(-32001, "Refused.")}
        raise errors.get(how, KeyError(key))

    return [echo, nested, sign_in, fail]


def _first_question() -> Elicit[Choice]:
    return Elicit("Which colour?", Choice)


def _second_question(first: Annotated[Choice, Resolve(_first_question)]) -> Elicit[Choice]:
    return Elicit(f"Which goes with {first.colour}?", Choice)


async def _paint(session, version, responses, state):
    """The same two questions, for a server that has no resolvers. It gives a colour, `None` or the next round."""
    schema, colours = Choice.model_json_schema(), state.split() if state else []
    answer = responses["colour"] if responses else None
    while True:
        if answer and answer.action != "accept":
            return None
        colours += [answer.content["colour"]] if answer else []
        if len(colours) == 2:
            return colours[1]
        message = f"Which goes with {colours[0]}?" if colours else "Which colour?"
        if version in MODERN_PROTOCOL_VERSIONS:
            ask = types.ElicitRequest(params=types.ElicitRequestFormParams(message=message, requested_schema=schema))
            return types.InputRequiredResult(input_requests={"colour": ask}, request_state=" ".join(colours) or None)
        answer = await session.elicit_form(message, schema, related_request_id=None)


def _mcp_server(history, **options):
    server = MCPServer("shop", **options)

    async def picture():
        return ["A dot:", Image(data=b"not really a png", format="png")]

    async def hang(ctx: Context) -> str:
        await ctx.report_progress(1)
        await anyio.sleep_forever()

    async def paint(second: Annotated[Choice, Resolve(_second_question)]) -> str:
        return second.colour

    for tool in (*_plain_tools(history, ToolError), picture, hang, paint):
        server.add_tool(tool)
    return server


def _low_level(history):
    plain = {tool.__name__: tool for tool in _plain_tools(history, LookupError)}
    names = [*plain, "picture", "hang", "paint"]

    def text(value, **more):
        return types.CallToolResult(content=[types.TextContent(type="text", text=value)], **more)

    async def list_tools(ctx, params):
        """In pages of four."""
        start = int(params.cursor or 0)
        tools = [types.Tool(name=name, input_schema={"type": "object"}) for name in names[start : start + 4]]
        return types.ListToolsResult(tools=tools, next_cursor=None if start else "4")

    async def call_tool(ctx, params):
        match params.name, params.arguments or {}:
            case "echo", arguments if not isinstance(arguments.get("text"), str):
                raise MCPError(types.INVALID_PARAMS, "text: Input should be a valid string")
            case "nested", arguments:
                return text(await anyio.to_thread.run_sync(plain["nested"], arguments["text"]))
            case "sign_in", arguments:
                account = await plain["sign_in"](**arguments)
                return text(account.model_dump_json(), structured_content=account.model_dump())
            case "fail", {"how": "politely"}:
                return text("Sold out.", is_error=True)
            case name, arguments if name in plain:
                return text(await plain[name](**arguments))
            case "picture", _:
                image = Image(data=b"not really a png", format="png").to_image_content()
                return types.CallToolResult(content=[*text("A dot:").content, image])
            case "hang", _:
                await ctx.session.report_progress(1)
                await anyio.sleep_forever()
            case "paint", _:
                found = await _paint(ctx.session, ctx.protocol_version, params.input_responses, params.request_state)
                return text(found) if isinstance(found, str) else found or text("No colour.", is_error=True)
        return text(f"Unknown tool: {params.name}", is_error=True)

    return Server("shop", on_list_tools=list_tools, on_call_tool=call_tool)


def _fastmcp(history, **options):
    import fastmcp
    from fastmcp.utilities.types import Image

    server = fastmcp.FastMCP("shop", mask_error_details=True, **options)

    async def picture():
        return ["A dot:", Image(data=b"not really a png", format="png")]

    async def hang(ctx: fastmcp.Context) -> str:
        await ctx.session.report_progress(1)
        await anyio.sleep_forever()

    async def paint(ctx: fastmcp.Context) -> str | types.InputRequiredResult:
        version = ctx.request_context.protocol_version
        if found := await _paint(ctx.session, version, ctx.input_responses, ctx.request_state):
            return found
        raise fastmcp.exceptions.ToolError("No colour.")

    for tool in (*_plain_tools(history, fastmcp.exceptions.ToolError), picture, hang, paint):
        server.add_tool(tool)
    return server


def host(database="memory://", *, kind="extension", server_options=None, **options):
    """With no `database`, a low-level server has no history."""
    history = History(database or "memory://", **options)
    if kind == "extension":
        return _mcp_server(history, extensions=[history], **server_options or {}), history
    server = {"MCPServer": _mcp_server, "Server": _low_level, "FastMCP": _fastmcp}[kind](
        history, **server_options or {}
    )
    if database:
        history.attach(server)
    return server, history


def connected(server, **options):
    """The SDK's in-memory client, which takes a FastMCP only by the low-level server inside it."""
    return Client(getattr(server, "_mcp_server", server), **options)


async def call(client, tool, **arguments):
    """The structured result, which the text must repeat."""
    result = await client.call_tool(tool, arguments)
    assert json.loads(result.content[0].text) == result.structured_content
    assert result.is_error == ("error" in result.structured_content)
    return result.structured_content


async def latest(client, **arguments):
    (row,) = (await call(client, "history_list", limit=1))["runs"]
    return await call(client, "history_get", id=row["id"], **arguments)


async def _serve_stdio(server):
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    made, _ = host("".join(sys.argv[2:]), kind=sys.argv[1])
    if isinstance(made, Server):
        anyio.run(_serve_stdio, made)
    else:
        made.run(**{"show_banner": False} if sys.argv[1] == "FastMCP" else {})
