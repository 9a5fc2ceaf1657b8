"""Keeps the work of recording a call out of its caller's wait.

Before the reply, a call's messages are only copied and timed. The writer's thread gives them to `HostCall` just before
its next commit, many in a row, which also takes a fraction of the CPU that it takes between two requests.
"""

import marshal
import threading
from dataclasses import dataclass
from typing import Any

from turnlog.capabilities.history.embedded import Embedded, Start
from turnlog.capabilities.history.host_calls.calls import HostCall, begin_call
from turnlog.capabilities.history.host_calls.messages import Fields
from turnlog.capabilities.history.host_calls.paused import PausedCalls, is_later_round, needs_input
from turnlog.model.access import Caller
from turnlog.model.clock import Clock
from turnlog.model.limits import KIB

LARGEST_COPY = 16 * KIB
"""A larger message is recorded at once. It may be mostly media, which would fill the backlog and are never stored."""


def defer_call(
    history: Embedded, paused: PausedCalls[HostCall], caller: Caller, params: Fields, server: str | None
) -> "DeferredCall | HostCall | None":
    """As `begin_call`, which it leaves what cannot wait."""
    if isinstance(params.get("name"), str) and not is_later_round(params) and (request := _copy(params)):
        return DeferredCall(history, paused, caller, request, server) if history.has_room() else None
    return begin_call(history, paused, caller, params, server=server)


def begun(call: "DeferredCall | HostCall | None") -> HostCall | None:
    return call.begin() if isinstance(call, DeferredCall) else call


@dataclass(slots=True)
class _HeldClock:
    """It stands at `at`, and runs once that is `None`."""

    running: Clock
    at: int | None

    def __call__(self) -> int:
        return self.running() if (at := self.at) is None else at


class DeferredCall:
    """A `HostCall` that begins when the writer or anyone else needs it, with the times at which things happened."""

    def __init__(
        self, history: Embedded, paused: PausedCalls[HostCall], caller: Caller, request: bytes, server: str | None
    ) -> None:
        self._history, self._paused, self._caller, self._server = history, paused, caller, server
        self._start = history.start()
        self._request: bytes | None = request
        self._reply: tuple[bytes, int] | None = None
        self._call: HostCall | None = None
        self._lock = threading.Lock()
        if not self._expect(request):
            self.begin()

    def returned(self, result: Fields) -> None:
        with self._lock:
            if self._request and not needs_input(result) and (reply := _copy(result)):
                self._reply = reply, self._start.clock()
                if self._expect(self._request, reply):
                    return
                self._reply = None
        if call := self.begin():
            call.returned(result)

    def begin(self) -> HostCall | None:
        """It is tried once. After that has raised, it gives `None`."""
        with self._lock:
            request, reply, self._request, self._reply = self._request, self._reply, None, None
            if request:
                clock = _HeldClock(self._start.clock, self._start.at)
                start, params = Start(self._start.run_id, self._start.at, clock), _restored(request)
                self._call = HostCall(self._history, self._paused, self._caller, params, start, server=self._server)
                if reply:
                    clock.at = reply[1]
                    self._call.returned(_restored(reply[0]))
                clock.at = None
            return self._call

    def _expect(self, request: bytes, reply: bytes = b"") -> bool:
        """The arguments count twice, since they will also be the run's prompt."""
        return self._history.writer.expect(self._start.run_id, self.begin, 2 * len(request) + len(reply))


def _copy(message: Fields) -> bytes | None:
    """What its owner cannot change. Unlike JSON, `marshal` keeps each plain value exactly, and refuses others."""
    try:
        data = marshal.dumps(message)  # type: ignore[arg-type]
    except ValueError:
        return None
    return data if len(data) <= LARGEST_COPY else None


def _restored(data: bytes) -> Any:
    return marshal.loads(data)
