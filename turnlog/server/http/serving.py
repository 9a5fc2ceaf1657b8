"""Listening, serving on uvicorn, and stopping in an order that loses no reply."""

import asyncio
import errno
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import cast

import uvicorn

from turnlog.model.errors import Code, TurnlogError, quoted

from .app import App
from .connections import IDLE_SECONDS, BoundedConnection, most_connections

LAST_REPLIES_SECONDS = 5


def listen(host: str, port: int) -> socket.socket:
    """Port 0 is any free one."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if host == "localhost":  # the default public URL says 127.0.0.1, whichever address the name gives first
            family, address = socket.AF_INET, ("127.0.0.1", port)
        listener = socket.create_server(address, family=family, backlog=2048, dualstack_ipv6=host == "::")
    except (OSError, ValueError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            message = f"Port {port} on {host} is in use. Stop what holds it, or choose another with --port."
        else:
            cause = getattr(error, "strerror", None) or error
            message = f"Cannot listen on {quoted(host)}, port {port}: {cause}. Check --host and --port."
        raise TurnlogError(Code.INVALID_REQUEST, message) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a reply in two writes can wait 40 ms
    return listener


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the caller's. On uvicorn's handler, sse-starlette would cut every reply that is on its way."""
        yield

    async def on_tick(self, counter: int) -> bool:
        """uvicorn calls it ten times a second."""
        if counter % 10 == 0:
            for connection in list(self.server_state.connections):
                cast(BoundedConnection, connection).close_if_overdue()
        return await super().on_tick(counter)

    def hang_up(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()


@asynccontextmanager
async def serving(app: App, listener: socket.socket) -> AsyncIterator[None]:
    """Serves while the block runs. Then it ends the live runs, lets their waiters' replies out, and closes."""
    config = uvicorn.Config(
        app.asgi,
        interface="asgi3",
        http=cast(type[asyncio.Protocol], partial(BoundedConnection, most=most_connections())),
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,  # a URL can hold a secret
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=2 * LAST_REPLIES_SECONDS,
    )
    server = _Server(config)
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield  # the socket already queues connections
    finally:
        try:
            await app.web.runtime.supervisor.shut_down()
        finally:
            app.web.runtime.signals.end_waits()
            app.web.stopping.set()
            server.should_exit = True
            impatience = asyncio.get_running_loop().call_later(LAST_REPLIES_SECONDS, server.hang_up)
            await task
            impatience.cancel()
