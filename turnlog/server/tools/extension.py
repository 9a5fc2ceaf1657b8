"""Mounts turnlog's tools on an `MCPServer`."""

from collections.abc import Sequence

from mcp.server.context import CallNext, HandlerResult
from mcp.server.extension import Extension, ToolBinding
from mcp.types import CallToolRequestParams

from .base import Identify, Request, Tool


class MountedTools(Extension):
    """It answers calls of its tools and their aliases itself, so later extensions do not see those calls."""

    identifier = "io.turnlog/history"

    def __init__(self, tools: Sequence[Tool], identify: Identify) -> None:
        self._tools = tools
        self._identify = identify
        self._answered_here = {name: tool for tool in tools for name in (tool.name, *tool.aliases)}

    def tools(self) -> Sequence[ToolBinding]:
        return [tool.binding(self._identify) for tool in self._tools]

    async def intercept_tool_call(
        self, params: CallToolRequestParams, ctx: Request, call_next: CallNext
    ) -> HandlerResult:
        if tool := self._answered_here.get(params.name):
            return await tool.call(ctx, params.arguments, self._identify)
        return await call_next(ctx)
