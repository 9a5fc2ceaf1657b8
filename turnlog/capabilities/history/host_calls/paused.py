"""Calls that wait for their client to come back with answers."""

import hashlib
import threading
from typing import Generic, Protocol, TypeVar

from turnlog.model.access import Caller
from turnlog.model.clock import MINUTE

from .messages import Fields, fields_of

UNANSWERED_AFTER = 10 * MINUTE
"""As long as the SDK, by default, lets a client take between two rounds of a call."""
MOST_PAUSED = 1000


class _Abandonable(Protocol):
    def abandon(self) -> None: ...


Call = TypeVar("Call", bound=_Abandonable)


class PausedCalls(Generic[Call]):
    """From protocol 2026-07-28 on, a call that needs input returns, and is sent again with the answers.

    The rounds are one run. They are matched by what the client must repeat, so the host's own state is not touched.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls: dict[Call, tuple[bytes, int]] = {}

    def keep(self, call: Call, caller: Caller, params: Fields, state: object, now: int) -> None:
        with self._lock:
            self._calls[call] = _round_key(caller, params, state), now
        self.expire(now)

    def take(self, caller: Caller, params: Fields) -> Call | None:
        if params.get("inputResponses") is None and params.get("requestState") is None:
            return None
        wanted = _round_key(caller, params, params.get("requestState"))
        with self._lock:
            # The newest: a client that starts the same call again has given up on the earlier one.
            call = next((call for call, (key, _) in reversed(self._calls.items()) if key == wanted), None)
            if call:
                del self._calls[call]
            return call

    def expire(self, now: int) -> None:
        with self._lock:
            over = len(self._calls) - MOST_PAUSED
            calls = enumerate(self._calls.items())
            expired = [call for index, (call, (_, since)) in calls if index < over or now - since > UNANSWERED_AFTER]
            for call in expired:
                del self._calls[call]
        for call in expired:
            call.abandon()


def _round_key(caller: Caller, params: Fields, state: object) -> bytes:
    arguments = sorted(fields_of(params.get("arguments")).items())
    repeated = caller.owner, caller.client_id, params["name"], arguments, state
    return hashlib.sha256(ascii(repeated).encode()).digest()
