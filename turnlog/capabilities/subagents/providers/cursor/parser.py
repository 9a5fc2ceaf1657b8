"""Cursor's updates. It reports a failure as the last chunk of its answer, and then ends the turn as usual. No I/O."""

import re
from collections.abc import Iterator

from turnlog.model.clock import wall_clock
from turnlog.model.dialects.failures import model_failure
from turnlog.model.dialects.fields import as_text, first_text
from turnlog.model.errors import Code, Failure
from turnlog.model.events import Event, Logged
from turnlog.model.records import Ask, Json

from ..acp.parser import AcpCall, AcpParser
from . import CURSOR

_DEMANDS = {
    "Please sign in to continue": Code.PROVIDER_AUTH,
    "Upgrade your plan to continue": Code.PROVIDER_RATE_LIMITED,
    "Add a payment method to continue": Code.PROVIDER_RATE_LIMITED,
    "Check your settings to continue": Code.PROVIDER_ERROR,
}
_FAILURE = re.compile(
    rf"Error: (?:Retriable|NonRetriable|ActionRequired)Error\b.*|(?:{'|'.join(_DEMANDS)})\.?", re.DOTALL
)
_MID_SENTENCE = re.compile(r"""(?:[^.!?\s] +|(?<!\S)["'`\u201c\u2018(*_]+)\Z""")
"""The end of words that the next chunk goes on with, as when the model quotes a failure."""
_ASKED_APART = ("fetch", "search")
"""The kinds of call whose permission request has an id of its own."""


class CursorParser(AcpParser):
    label, login = CURSOR.label, CURSOR.login

    def __init__(self, *, resumed: bool = False, read_only: bool = False) -> None:
        super().__init__(resumed=resumed, read_only=read_only)
        self._held = ""
        """A chunk that is a failure if it stays the last one, and otherwise the model's own words."""
        self._tail = ""

    def feed(self, update: Json) -> Iterator[Event]:
        if update.get("sessionUpdate") == "tool_call":
            yield from self._release()
            self._adopt_request(update)
        yield from super().feed(update)

    def feed_text(self, text: str, message_id: object) -> Iterator[Event]:
        if self._held and text.isspace():
            self._held += text
            return
        yield from self._release()
        apart = self.new_message or text.startswith("\n\n") or not _MID_SENTENCE.search(self._tail)
        self._tail = (self._tail + text)[-16:]
        if apart and _FAILURE.fullmatch(text.strip()):
            self._held = text
        else:
            yield from super().feed_text(text, message_id)

    def _release(self) -> Iterator[Event]:
        held, self._held = self._held, ""
        if held:
            yield from super().feed_text(held, None)

    def reported_failure(self) -> Failure | None:
        """To be asked once the last chunk has come."""
        if not (said := self._held.strip()):
            return None
        code = next((code for demand, code in _DEMANDS.items() if demand in said), None)
        passing = said.startswith("Error: RetriableError")
        return model_failure(said, login=CURSOR.login, code=code, now=wall_clock(), passing=passing)

    def close(self) -> Iterator[Event]:
        if self._held:
            yield Logged(f"\n{self._held.strip()}\n")
        yield from super().close()

    def request(self, tool_call: Json, fallback_id: str) -> tuple[list[Event], AcpCall, Ask]:
        if as_text(tool_call.get("toolCallId")) not in self.open_calls:
            unasked = [call for call in self.open_calls.values() if not call.asked]
            if call := _same_call(tool_call, unasked):
                tool_call = {**tool_call, "toolCallId": call.id}
        return super().request(tool_call, fallback_id)

    def _adopt_request(self, update: Json) -> None:
        """If its request came first, the call goes on as the one that the request began."""
        call_id = as_text(update.get("toolCallId"))
        unannounced = [call for call in self.open_calls.values() if call.asked and not call.announced]
        if call_id and call_id not in self.open_calls and (call := _same_call(update, unannounced)):
            self.open_calls[call_id] = self.open_calls.pop(call.id)
            call.id = call_id


def _subject(fields: Json) -> str:
    """The address or the query. A request gives it only at the end of its title."""
    stated = first_text(fields.get("rawInput"), "url", "searchTerm", "query")
    return stated or as_text(fields.get("title")).rpartition(" ")[2]


def _same_call(fields: Json, candidates: list[AcpCall]) -> AcpCall | None:
    """The oldest call of that kind with the same subject, or else the oldest of that kind."""
    kind = fields.get("kind")
    alike = [call for call in candidates if kind in _ASKED_APART and call.fields.get("kind") == kind]
    return max(alike, key=lambda call: _subject(call.fields) == _subject(fields), default=None)
