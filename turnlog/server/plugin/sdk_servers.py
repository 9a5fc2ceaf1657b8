"""Attaching to the SDK's two servers. Every Python server has a low-level one inside, where its calls are recorded."""

import logging
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any

from mcp.server import MCPServer, Server
from mcp.server.context import HandlerResult
from mcp.server.extension import RequestHandler
from mcp.server.mcpserver.exceptions import UnexpectedToolError
from mcp.shared.exceptions import MCPError
from mcp.types import INVALID_PARAMS, CallToolRequestParams, ListToolsResult, PaginatedRequestParams

from turnlog.capabilities.history.host_calls.methods import CALL, LIST, with_tools
from turnlog.model.errors import Code, TurnlogError
from turnlog.server.tools.base import Request, Tool
from turnlog.server.tools.extension import MountedTools

from .recording import Recording, wire


def record_calls(server: Server[Any], recording: Recording) -> None:
    if MountedTools.identifier in server.extensions:
        raise TurnlogError(Code.CONFLICT, f"The server {server.name} already has a History. Give it only one.")
    server.extensions[MountedTools.identifier] = {}
    server.middleware.append(partial(recording.around, server=recording.service.redactor.label(server.name)))


def attach_to_mcp_server(server: MCPServer[Any], recording: Recording, tools: Sequence[Tool]) -> None:
    inner = server._lowlevel_server  # the SDK has no public way to add a lifespan to a server that exists
    record_calls(inner, recording)
    _add_lifespan(inner, recording)
    for binding in (tool.binding(recording.identify) for tool in tools):
        server.add_tool(binding.fn, meta=binding.meta, **binding.kwargs)
    call_tool = server.call_tool

    async def noting_crashes(*arguments: Any, **named: Any) -> Any:
        try:
            return await call_tool(*arguments, **named)
        except UnexpectedToolError as error:
            recording.crashed(error.__cause__ or error)
            raise

    server.call_tool = noting_crashes  # type: ignore[method-assign]


@contextmanager
def logged_crashes(recording: Recording) -> Iterator[None]:
    """An extension never gets hold of its `MCPServer`, so it learns of a crash only as that is logged."""

    def note(record: logging.LogRecord) -> bool:
        if record.exc_info and isinstance(error := record.exc_info[1], UnexpectedToolError):
            recording.crashed(error.__cause__ or error)
        return True

    logger = logging.getLogger(MCPServer.__module__)
    logger.addFilter(note)
    try:
        yield
    finally:
        logger.removeFilter(note)


def attach_to_low_level(server: Server[Any], recording: Recording, tools: Sequence[Tool]) -> None:
    record_calls(server, recording)
    _add_lifespan(server, recording)
    if not server.get_request_handler(LIST):
        server.add_request_handler(LIST, PaginatedRequestParams, _list_no_tools)
    if not server.get_request_handler(CALL):
        server.add_request_handler(CALL, CallToolRequestParams, _call_no_tool)
    by_name, listings = {tool.name: tool for tool in tools}, [tool.listing() for tool in tools]

    async def adding_tools(handler: RequestHandler, request: Request, params: Any) -> HandlerResult:
        if request.method == CALL and (tool := by_name.get(params.name)):
            return await tool.call(request, params.arguments, recording.identify)
        result = await handler(request, params)
        if request.method == LIST and isinstance(result, ListToolsResult | dict):
            return ListToolsResult.model_validate(with_tools(wire(result, exclude_unset=True), listings))
        return result

    # Unlike a middleware, a wrapper lies inside all of the server's own checks. Unlike a handler, it is never replaced.
    server._handler_wrappers.append(adding_tools)


def _add_lifespan(server: Server[Any], recording: Recording) -> None:
    own = server.lifespan

    @asynccontextmanager
    async def lifespan(server: Server[Any]) -> AsyncIterator[Any]:
        async with own(server) as state, recording.service.lifespan():
            yield state

    server.lifespan = lifespan


async def _list_no_tools(request: Request, params: PaginatedRequestParams) -> ListToolsResult:
    return ListToolsResult(tools=[])


async def _call_no_tool(request: Request, params: CallToolRequestParams) -> HandlerResult:
    raise MCPError(INVALID_PARAMS, f"Unknown tool: {params.name}")
