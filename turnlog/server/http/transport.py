"""The SDK's transport behind /mcp, with the two replies that it cannot choose for each request."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from mcp.server import MCPServer
from mcp.server.streamable_http import check_accept_headers
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from turnlog.model.limits import MCP_REQUEST_BYTES

from ..tools.quirks import HTTP_REFUSAL, steps_up_over_http


@asynccontextmanager
async def open_transport(mcp: MCPServer, *, only_json: bool) -> AsyncIterator[ASGIApp]:
    """It streams to a client that accepts event streams, and answers any other in JSON."""
    plain, usual = _manager(mcp, json=True), _manager(mcp, json=only_json)
    # No argument of ours travels in a header, and looking for one walks the tool's whole schema twice a call.
    usual.app.get_tool_input_schema = lambda name: None

    async def transport(scope: Scope, receive: Receive, send: Send) -> None:
        if not (headers := MutableHeaders(scope=scope)).get("accept"):
            headers["accept"] = "application/json"
        _, takes_streams = check_accept_headers(Request(scope))
        manager = usual if takes_streams else plain
        await manager.handle_request(scope, receive, _Refusable(scope, receive, send) if steps_up_over_http() else send)

    async with plain.run(), usual.run():
        yield transport


def _manager(mcp: MCPServer, *, json: bool) -> StreamableHTTPSessionManager:
    mcp.streamable_http_app(  # only for the session manager that it makes: the guards are ours
        stateless_http=True,
        json_response=json,
        max_request_body_size=MCP_REQUEST_BYTES,
        transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),
    )
    return mcp.session_manager


class _Refusable:
    """Sends the SDK's reply, or in its place the `HTTP_REFUSAL` that a tool call has left.

    The SDK begins a stream before it calls the tool, so the status waits for the first bytes of the body.
    """

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        self._start: Message | None = None
        self._refused = False

    async def __call__(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._start = message
            return
        if start := self._start:
            self._start = None
            if refusal := self._scope.get(HTTP_REFUSAL):
                self._refused = True
                await refusal(self._scope, self._receive, self._send)
            else:
                await self._send(start)
        if not self._refused:
            await self._send(message)
