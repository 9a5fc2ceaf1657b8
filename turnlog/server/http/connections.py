"""Limits on connections, which anyone who reaches the port can open, and which take descriptors that runs need."""

import asyncio
import resource
import time
from contextlib import suppress
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from turnlog.model.limits import KIB, OTHER_REQUEST_BYTES

REQUEST_SECONDS = 15
IDLE_SECONDS = 120
"""Longer than tunnels keep their connections, so that they never reuse one that is closing."""
_SLOWEST_BODY = 8 * KIB
"""Bytes a second."""
_DESCRIPTORS = 8192
_KEPT_DESCRIPTORS = 192
_FEWEST, _MOST = 8, 1024
_BUSY = b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 5\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"


def most_connections() -> int:
    """Raise the limit on open files as far as is allowed, and say how many of them connections may have."""
    soft, hard = (_DESCRIPTORS if each == resource.RLIM_INFINITY else each for each in _limit())
    if soft < (wanted := min(hard, _DESCRIPTORS)):
        with suppress(ValueError, OSError):  # macOS has a ceiling of its own, below the hard limit
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, _limit()[1]))
            soft = wanted
    return max(_FEWEST, min(soft // 2, soft - _KEPT_DESCRIPTORS, _MOST))


def _limit() -> tuple[int, int]:
    return resource.getrlimit(resource.RLIMIT_NOFILE)


class BoundedConnection(HttpToolsProtocol):
    """A connection that has a deadline while it waits for its client, and may be closed to make room."""

    def __init__(self, *arguments: Any, most: int, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._most = most
        self._head_bytes: int | None = None
        """How much has come of a request's head, until that is complete."""
        self._wait(REQUEST_SECONDS)

    def _wait(self, seconds: float) -> None:
        self._since = time.monotonic()
        self._until = self._since + seconds

    @property
    def _waits_for_client(self) -> bool:
        request = self.cycle
        return request is None or request.response_complete or request.more_body or self.flow.write_paused

    def _worth(self) -> tuple[bool, float]:
        """One that has shown a valid token is closed last, and otherwise the one that has waited longest goes."""
        return bool(self.cycle and "user" in self.cycle.scope), self._since

    def _hang_up(self) -> None:
        self.connections.discard(self)
        self.transport.abort()

    def close_if_overdue(self) -> None:
        if time.monotonic() > self._until and self._waits_for_client:
            self._hang_up()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) <= self._most:
            return
        others = (each for each in self.connections if isinstance(each, BoundedConnection) and each is not self)
        if waiting := [each for each in others if each._waits_for_client]:
            min(waiting, key=BoundedConnection._worth)._hang_up()
        else:
            transport.write(_BUSY)
            self._hang_up()

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if (self._head_bytes or 0) > OTHER_REQUEST_BYTES:
            self._hang_up()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_bytes = 0
        self._wait(REQUEST_SECONDS)

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if not self.cycle.response_complete:
            self._until += len(body) / _SLOWEST_BODY
        super().on_body(body)

    def on_response_complete(self) -> None:
        self._wait(IDLE_SECONDS)
        super().on_response_complete()

    def pause_writing(self) -> None:
        self._wait(IDLE_SECONDS)
        super().pause_writing()
