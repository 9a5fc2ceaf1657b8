"""A small server with the plugin, whose tools end in every way that a tool can."""

import json
from typing import Annotated

import anyio
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Elicit, Image, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.exceptions import MCPError
from mcp.types import ElicitResult
from pydantic import BaseModel

from turnlog import History

ERAS = ["legacy", "auto"]


class Choice(BaseModel):
    colour: str


class Account(BaseModel):
    user: str
    token: str


def first_question() -> Elicit[Choice]:
    return Elicit("Which colour?", Choice)


def second_question(first: Annotated[Choice, Resolve(first_question)]) -> Elicit[Choice]:
    return Elicit(f"Which goes with {first.colour}?", Choice)


def answering(action, **content):
    async def callback(context, params):
        return ElicitResult(action=action, content=content or None)

    return callback


def host(database="memory://", *, server_options=None, **options):
    history = History(database, **options)
    server = MCPServer("shop", extensions=[history], **server_options or {})

    @server.tool()
    async def echo(text: str) -> str:
        return text

    @server.tool()
    def nested(text: str) -> str:
        with history.current().tool_call("inner", {"text": text}) as call:
            call.result = text
        return history.current().id or "unrecorded"

    @server.tool()
    async def sign_in(password: str) -> Account:
        return Account(user="ann", token="t1")

    @server.tool()
    async def picture():
        return ["A dot:", Image(data=b"not really a png", format="png")]

    @server.tool()
    async def fail(how: str) -> str:
        raise {"politely": ToolError("Sold out."), "protocol": MCPError(-32001, "Refused.")}.get(how, KeyError("k3y"))

    @server.tool()
    async def hang(ctx: Context) -> str:
        await ctx.report_progress(1)
        await anyio.sleep_forever()

    @server.tool()
    async def paint(second: Annotated[Choice, Resolve(second_question)]) -> str:
        return second.colour

    return server, history


async def call(client, tool, **arguments):
    """The structured result, which the text must repeat."""
    result = await client.call_tool(tool, arguments)
    assert json.loads(result.content[0].text) == result.structured_content
    assert result.is_error == ("error" in result.structured_content)
    return result.structured_content


async def latest(client, **arguments):
    (row,) = (await call(client, "history_list", limit=1))["runs"]
    return await call(client, "history_get", id=row["id"], **arguments)
