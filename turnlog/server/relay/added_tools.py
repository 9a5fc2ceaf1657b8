"""`--tools` in the relay: it lists the three tools with the server's, and hands their calls to the recording process.

Every other line passes as it is.
"""

import json
import threading
from collections.abc import Callable, Iterable
from typing import Any

from turnlog.capabilities.history.host_calls.methods import CALL, CANCELLED, LIST, with_tools

from .frames import TOOL_PREFIX, Frame
from .lines import LINE_BYTES
from .tap import Tap

Send = Callable[[bytes], None]

_NAMES = [f"{TOOL_PREFIX}{name}" for name in ("list", "get", "listToolCalls")]
_EDITED = ("initialize", "server/discover", LIST)
_LISTING_SECONDS = 10.0
_NO_METHOD = -32601
_NO_TOOLS = {"tools": [], "resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
_UNAVAILABLE = {"code": -32603, "message": "History is not available. The server's log says why."}


class _Editor:
    """Holds each line until it is whole, and sends what `edit` makes of it. A very long one passes unread."""

    def __init__(self, edit: Callable[[bytes], bytes], send: Send) -> None:
        self._edit = edit
        self._send = send
        self._held = bytearray()
        self._passing = False
        self._changed = threading.Condition()

    def feed(self, chunk: bytes) -> None:
        *lines, rest = chunk.split(b"\n")
        for line in lines:
            self._held += line + b"\n"
            self.close()
        self._held += rest
        if self._passing or len(self._held) > LINE_BYTES:
            self._release(bytes(self._held), passing=True)

    def close(self) -> None:
        """End the current line."""
        line = bytes(self._held)
        self._release(line if self._passing else self._edit(line), passing=False)

    def insert(self, line: bytes) -> None:
        """From any thread, between two lines."""
        with self._changed:
            self._changed.wait_for(lambda: not self._passing)
            self._send(line)

    def _release(self, data: bytes, *, passing: bool) -> None:
        self._held.clear()
        with self._changed:
            self._passing = passing
            self._changed.notify_all()
            self._send(data)


class AddedTools:
    def __init__(self, tap: Tap, to_server: Send, to_client: Send) -> None:
        self.from_client = _Editor(self._request, to_server)
        self.from_server = _Editor(self._reply, to_client)
        self._tap = tap
        self._listings: list[dict[str, Any]] = []
        self._listed = threading.Event()
        self._awaited: dict[object, str] = {}
        """The method of each request whose reply is to be edited."""
        self._lock = threading.Lock()
        self._queries: set[object] | None = set()
        """The calls that the recording process has yet to answer. `None` once it has gone."""

    def read_answers(self, lines: Iterable[bytes]) -> None:
        """The first line lists the tools."""
        for number, line in enumerate(line for line in lines if line.endswith(b"\n")):
            if number:
                self._settle(_parsed(line).get("id"))
                self.from_server.insert(line)
            else:
                self._listings = json.loads(line)
                self._listed.set()
        self._listed.set()
        with self._lock:
            unanswered, self._queries = self._queries or set(), None
        for request_id in unanswered:
            self._refuse(request_id)

    def _request(self, line: bytes) -> bytes:
        message = _parsed(line)
        request_id, method, params = message.get("id"), message.get("method"), message.get("params")
        params = params if isinstance(params, dict) else {}
        if method == CANCELLED:
            self._settle(params.get("requestId"))
        elif not isinstance(request_id, int | str):
            pass
        elif method in _EDITED:
            self._awaited[request_id] = method
        elif method == CALL and params.get("name") in _NAMES:
            with self._lock:
                if handed := self._queries is not None and self._tap.add(Frame.QUERY, line):
                    self._queries.add(request_id)
            if not handed:
                self._refuse(request_id)
            return b""
        return line

    def _reply(self, line: bytes) -> bytes:
        message = _parsed(line) if self._awaited else {}
        if "method" in message or not isinstance(request_id := message.get("id"), int | str):
            return line
        method, result, error = self._awaited.pop(request_id, None), message.get("result"), message.get("error")
        if method == LIST and isinstance(error, dict) and error.get("code") == _NO_METHOD:
            result = _NO_TOOLS
        if not (method and isinstance(result, dict)):
            return line
        if method == LIST and isinstance(result.get("tools"), list):
            self._listed.wait(_LISTING_SECONDS)
            edited = with_tools(result, self._listings)
        elif method != LIST and isinstance(offered := result.get("capabilities"), dict):
            edited = result | {"capabilities": {"tools": {}} | offered}
        else:
            return line
        return line if edited == message.get("result") else encoded({"id": request_id, "result": edited})

    def _settle(self, request_id: object) -> None:
        with self._lock:
            if self._queries and isinstance(request_id, int | str):
                self._queries.discard(request_id)

    def _refuse(self, request_id: object) -> None:
        self.from_server.insert(encoded({"id": request_id, "error": _UNAVAILABLE}))


def _parsed(line: bytes) -> dict[str, Any]:
    try:
        return message if isinstance(message := json.loads(line), dict) else {}
    except (ValueError, RecursionError):
        return {}


def encoded(message: dict[str, Any]) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **message}, separators=(",", ":")).encode() + b"\n"
