"""`--tools` in the recording process: it lists the three tools, and answers their calls, on its stdout."""

import json
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress

from anyio.from_thread import BlockingPortal, start_blocking_portal

from turnlog.capabilities.history.host_calls.messages import Fields, fields_of
from turnlog.capabilities.history.query.queries import Queries
from turnlog.capabilities.history.query.signals import Signals
from turnlog.capabilities.history.reader import Reader
from turnlog.model.access import Caller
from turnlog.server.tools.history import history_tools

from .added_tools import encoded
from .frames import TOOL_PREFIX
from .traffic import id_in

_CALLER = Caller("", "")
_VERSION = "io.modelcontextprotocol/protocolVersion"


class Answers:
    def __init__(self, portal: BlockingPortal, reader: Reader) -> None:
        self._portal = portal
        self._tools = {tool.name: tool for tool in history_tools(lambda: reader, TOOL_PREFIX)}
        self._running: dict[object, Future[None]] = {}
        self._lock = threading.Lock()
        self._send(json.dumps([tool.listing() for tool in self._tools.values()]).encode() + b"\n")

    def begin(self, request: Fields) -> None:
        request_id = request["id"]
        self._running[request_id] = future = self._portal.start_task_soon(self._answer, request_id, request["params"])
        future.add_done_callback(lambda _: self._running.pop(request_id, None))

    def cancel(self, params: Fields) -> None:
        if future := self._running.get(id_in(params, "requestId")):
            future.cancel()

    async def _answer(self, request_id: object, params: Fields) -> None:
        meta = fields_of(params.get("_meta"))

        async def progress(waited: float, total: float, message: str) -> None:
            if (token := meta.get("progressToken")) is not None:
                news = {"progressToken": token, "progress": waited, "total": total, "message": message}
                self._send(encoded({"method": "notifications/progress", "params": news}))

        result = await self._tools[params["name"]].answer(fields_of(params.get("arguments")), lambda: _CALLER, progress)
        if _VERSION not in meta:  # before protocol 2026-07-28
            del result["resultType"]
        self._send(encoded({"id": request_id, "result": result}))

    def _send(self, line: bytes) -> None:
        with self._lock, suppress(OSError):  # the relay was killed
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()


@contextmanager
def answering(queries: Queries) -> Iterator[Answers]:
    """Leaving it answers the calls that are still open."""
    signals = Signals(queries.store)
    with start_blocking_portal() as portal:
        yield Answers(portal, Reader(queries, signals))
        signals.end_waits()
    signals.close()
