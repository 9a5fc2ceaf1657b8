"""Attaching to a server of the `fastmcp` package. Only such a server makes this module load."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from fastmcp import FastMCP
from fastmcp.exceptions import ValidationError
from fastmcp.server.dependencies import get_context
from fastmcp.server.middleware import CallNext, Middleware, MiddlewareContext
from fastmcp.server.providers import Provider
from fastmcp.tools import Tool as FastTool
from fastmcp.tools import ToolResult
from mcp.types import CallToolRequestParams, CallToolResult

from turnlog.model.errors import Code, TurnlogError
from turnlog.server.tools.base import Tool

from .recording import Recording
from .sdk_servers import record_calls


def attach_to_fastmcp(server: FastMCP[Any], recording: Recording, tools: Sequence[Tool]) -> None:
    """The tools are FastMCP's own kind, so that its authorization and its other middleware apply to them."""
    record_calls(server._mcp_server, recording)  # its own middleware sees neither a result's wire form nor elicitations
    server.add_provider(_Lifespan(recording))
    server.add_middleware(_NotingCrashes(recording))
    for tool in tools:
        server.add_tool(_converted(tool, recording))


class _Lifespan(Provider):
    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self._recording = recording

    @asynccontextmanager
    async def lifespan(self) -> AsyncGenerator[None, None]:
        async with self._recording.service.lifespan():
            yield


class _NotingCrashes(Middleware):
    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    async def on_call_tool(
        self, context: MiddlewareContext[CallToolRequestParams], call_next: CallNext[CallToolRequestParams, ToolResult]
    ) -> ToolResult:
        try:
            return await call_next(context)
        except Exception as error:
            if error.__cause__ and not isinstance(error, ValidationError):  # FastMCP wraps a crash in a `ToolError`
                self._recording.crashed(error.__cause__)
            raise


def _converted(tool: Tool, recording: Recording) -> FastTool:
    class HistoryTool(FastTool):
        async def run(self, arguments: dict[str, Any]) -> ToolResult:
            if not (request := get_context().request_context):
                raise TurnlogError(Code.FORBIDDEN, "Only a client's request tells whose history to read.")
            result = await tool.call(request._srctx, arguments, recording.identify)
            return ToolResult.from_mcp_result(CallToolResult.model_validate(result))

    listing = tool.listing()
    return HistoryTool(
        name=tool.name,
        title=tool.title,
        description=tool.description,
        parameters=listing["inputSchema"],
        output_schema=listing["outputSchema"],
        annotations=tool.annotations,
        meta=tool.meta,
    )
