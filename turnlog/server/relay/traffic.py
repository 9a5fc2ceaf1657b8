"""Follows the messages between a client and a server, and gives each tool call's to the rules that record it."""

import codecs
import signal
from collections.abc import Callable

from turnlog.capabilities.history.embedded import Embedded
from turnlog.capabilities.history.host_calls.calls import HostCall, begin_call
from turnlog.capabilities.history.host_calls.messages import Fields, conversation_in, fields_of
from turnlog.capabilities.history.host_calls.methods import CALL, CANCELLED, ELICIT
from turnlog.capabilities.history.host_calls.paused import PausedCalls
from turnlog.model.access import Caller
from turnlog.model.errors import Code, Failure

_CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
_SERVER_INFO = "io.modelcontextprotocol/serverInfo"
_BEHIND = "recording fell too far behind"
_LOST_TRACK = Failure(Code.INTERRUPTED, f"How this call ended is not known, since {_BEHIND}.")


class Traffic:
    def __init__(
        self,
        history: Embedded,
        paused: PausedCalls[HostCall],
        *,
        name: str | None,
        default_name: str,
        server_id: str,
        caller_run_id: str | None,
    ) -> None:
        """Without a `name` the server has the one that it gives itself, and `default_name` until it does."""
        self._history, self._paused = history, paused
        self._server_id, self._caller_run_id = server_id, caller_run_id
        self._server, self._named = history.redactor.label(name or default_name), bool(name)
        self._client = ""
        self._calls: dict[object, list[HostCall]] = {}
        """By request id, oldest first: a careless client may use one twice."""
        self._asking: dict[object, HostCall] = {}
        """By the id of the server's elicitation."""
        self._stderr = codecs.getincrementaldecoder("utf-8")("replace")

    def from_client(self, message: Fields) -> None:
        method, params, request_id = message.get("method"), fields_of(message.get("params")), id_in(message)
        if method == "initialize":
            self._client = _name_in(params.get("clientInfo")) or ""
        elif method == CALL and request_id is not None:
            self._begin(request_id, params)
        elif method == CANCELLED and (call := self._take(id_in(params, "requestId"))):
            call.cancelled()
        elif method is None and (call := self._asking.pop(request_id, None)):
            if "result" in message:
                call.answer(request_id, fields_of(message["result"]))
            else:
                call.drop(request_id, "failed")

    def from_server(self, message: Fields) -> None:
        method, params, request_id = message.get("method"), fields_of(message.get("params")), id_in(message)
        if method == ELICIT and request_id is not None:
            self._ask(request_id, params)
        elif method == CANCELLED and (call := self._asking.pop(asked := id_in(params, "requestId"), None)):
            call.drop(asked, "cancelled")
        elif method is None and message.get("error") is not None:
            if call := self._take(request_id):
                call.refused(fields_of(message["error"]))
        elif method is None and "result" in message:
            self._learn_name(result := fields_of(message["result"]))
            if call := self._take(request_id):
                call.returned(result)

    def stderr(self, data: bytes) -> None:
        """Nothing tells which call wrote it, so each that is open gets it."""
        text = self._stderr.decode(data)
        self._for_open_calls(lambda call: call.log(text))

    def exited(self, code: int) -> None:
        how = f"was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
        self._fail_all(Failure(Code.INTERRUPTED, f"The server {how} before it answered."))

    def lost_track(self) -> None:
        self._history.writer.losses.add(1, _BEHIND)
        self._fail_all(_LOST_TRACK)

    def _begin(self, request_id: object, params: Fields) -> None:
        meta = fields_of(params.get("_meta"))
        client = _name_in(meta.get(_CLIENT_INFO)) or self._client
        # No client of turnlog's own server has such an id, so none can read these runs as its own.
        caller = Caller(client, f"record:{client}", conversation_id=conversation_in(meta), run_id=self._caller_run_id)
        server = {"server": self._server, "server_id": self._server_id}
        if call := begin_call(self._history, self._paused, caller, params, **server):
            self._calls.setdefault(request_id, []).append(call)

    def _take(self, request_id: object) -> HostCall | None:
        if not (calls := self._calls.get(request_id)):
            return None
        if len(calls) == 1:
            del self._calls[request_id]
        return calls.pop(0)

    def _ask(self, request_id: object, params: Fields) -> None:
        """On stdio nothing ties a question to its call. It goes to the newest one that has none open."""
        newest_first = [call for calls in self._calls.values() for call in calls][::-1]
        if call := min(newest_first, key=lambda call: call.waiting, default=None):
            self._asking[request_id] = call
            call.ask(request_id, params)

    def _learn_name(self, result: Fields) -> None:
        if self._named:
            return
        if name := _name_in(result.get("serverInfo") or fields_of(result.get("_meta")).get(_SERVER_INFO)):
            self._server, self._named = self._history.redactor.label(name), True
            self._for_open_calls(lambda call: call.name_server(name))

    def _fail_all(self, failure: Failure) -> None:
        self._for_open_calls(lambda call: call.failed(failure))
        self._calls.clear()
        self._asking.clear()

    def _for_open_calls(self, step: Callable[[HostCall], None]) -> None:
        for calls in self._calls.values():
            for call in calls:
                step(call)


def id_in(fields: Fields, name: str = "id") -> int | float | str | None:
    return value if type(value := fields.get(name)) in (int, float, str) else None


def _name_in(info: object) -> str | None:
    return name if isinstance(name := fields_of(info).get("name"), str) else None
