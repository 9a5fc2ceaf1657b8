"""JSON-RPC over a link, for the drivers whose CLI speaks it."""

import itertools
from collections.abc import Callable
from typing import Any

import anyio

from turnlog.model.records import Json

from .base import Link

METHOD_NOT_FOUND = -32601


class RpcError(Exception):
    """The CLI answered a call with an error."""

    def __init__(self, error: object) -> None:
        fields = error if isinstance(error, dict) else {"message": error}
        self.code = fields.get("code")
        self.message = str(fields.get("message", ""))
        self.data = fields.get("data")
        super().__init__(self.message)


class Rpc:
    """Sends requests, and matches their replies. The CLI's ids overlap ours, so a reply is told by having no method."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._ids = itertools.count(1)
        self._open: dict[int, Callable[[Json], None]] = {}

    def request(self, method: str, params: Json, on_reply: Callable[[Json], None]) -> None:
        """`on_reply` gets the whole reply, before any later message is handled."""
        number = next(self._ids)
        self._open[number] = on_reply
        self._link.post({"jsonrpc": "2.0", "id": number, "method": method, "params": params})

    async def call(self, method: str, params: Json) -> Any:
        """The call's result. Raises `RpcError`."""
        reply: Json = {}
        replied = anyio.Event()

        def keep(message: Json) -> None:
            reply.update(message)
            replied.set()

        self.request(method, params, keep)
        await replied.wait()
        if reply.get("error") is not None:
            raise RpcError(reply["error"])
        return reply.get("result")

    def notify(self, method: str, params: Json) -> None:
        self._link.post({"jsonrpc": "2.0", "method": method, "params": params})

    def respond(self, request_id: object, result: Json) -> None:
        self._link.post({"jsonrpc": "2.0", "id": request_id, "result": result})

    def refuse(self, request_id: object) -> None:
        error = {"code": METHOD_NOT_FOUND, "message": "Method not found"}
        self._link.post({"jsonrpc": "2.0", "id": request_id, "error": error})

    def take_reply(self, message: Json) -> bool:
        """Deliver the message if it is a reply. False leaves a request or a notification to the driver."""
        if "method" in message:
            return False
        number = message.get("id")
        if isinstance(number, int) and (on_reply := self._open.pop(number, None)):
            on_reply(message)
        return True
