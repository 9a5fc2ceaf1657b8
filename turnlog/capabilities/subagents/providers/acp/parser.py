"""One turn's ACP updates in, events out. No I/O."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from turnlog.model.clock import wall_clock
from turnlog.model.dialects.failures import cut_short, model_failure, refused
from turnlog.model.dialects.fields import as_int, as_number, as_object, as_text, dig, first_text
from turnlog.model.errors import Code, Failure, quoted
from turnlog.model.events import CANCELLED, COMPLETED, Called, Event, Outcome, Reported, Said, Timing, Warned
from turnlog.model.records import Ask, Json, ToolKind, Usage
from turnlog.model.states import CallStatus

from ..common import RecentIds, not_enforced
from ..rpc import RpcError
from . import calls

AUTH_REQUIRED = -32000

_FIELDS = ("name", "title", "kind", "status", "content", "locations", "rawInput", "rawOutput")
_OPEN_CALLS = 256  # beyond which the oldest is forgotten, so that an agent that ends none cannot fill our memory


@dataclass(slots=True)
class AcpCall:
    """A tool call that has not ended."""

    id: str
    key: str
    """Its id, made unique: some models give every call the same one."""
    fields: Json = field(default_factory=dict)
    """The latest value of each field."""
    reported: Called | None = None
    announced: bool = False
    """Whether an update has named it, and not only a permission request."""
    asked: bool = False
    denied: bool = False


class AcpParser:
    """Parses any agent's updates. A subclass overrides what its CLI does differently."""

    label, login = "The agent", ""

    def __init__(self, *, resumed: bool = False, read_only: bool = False) -> None:
        self.read_only = read_only
        self.cost_before = None if resumed else 0.0
        """What the session had cost before this turn, where that is known."""
        self.cancelling = False
        self._cost: float | None = None
        self.open_calls: dict[str, AcpCall] = {}
        self.ids = RecentIds()
        self._last_end: Json = {}
        self._message_id: object = None
        self.new_message = True

    def feed(self, update: Json) -> Iterator[Event]:
        match update.get("sessionUpdate"):
            case "agent_message_chunk":
                if text := first_text(update.get("content"), "text", "uri"):
                    yield from self.feed_text(text, update.get("messageId"))
            case "agent_thought_chunk":
                yield from self.feed_thought(first_text(update.get("content"), "text"))
            case "tool_call" | "tool_call_update":
                yield from self._update_call(update)
            case "usage_update":
                self._cost = session_cost(update) or self._cost

    def feed_text(self, text: str, message_id: object) -> Iterator[Event]:
        new = self.new_message or message_id not in (None, self._message_id)
        self.new_message, self._message_id = False, message_id or self._message_id
        yield Said(text, new)

    def feed_thought(self, thought: str) -> Iterator[Event]:
        """Thoughts are not recorded."""
        yield from ()

    def describe(self, call: AcpCall) -> Called:
        return calls.started(call.key, call.fields)

    def conclude(self, call: AcpCall) -> Called:
        return calls.ended(call.key, call.fields)

    def ask(self, call: AcpCall, asked: Json) -> Ask:
        """`asked` is what the request itself says of the call, which counts for more than earlier updates."""
        fields = call.fields | asked
        described = self.describe(replace(call, fields=fields))
        command = calls.command_of(fields) if described.kind is ToolKind.EXECUTE else ""
        return calls.permission(described, fields, command, self.folder_of(call, asked))

    def folder_of(self, call: AcpCall, asked: Json) -> str | None:
        """Where its command would start, if that is known."""
        return calls.folder_of(call.fields | asked)

    def request(self, tool_call: Json, fallback_id: str) -> tuple[list[Event], AcpCall, Ask]:
        """Take a permission request, which may be the first mention of its call."""
        asked = {name: tool_call[name] for name in _FIELDS if tool_call.get(name) and name != "status"}
        call_id = as_text(tool_call.get("toolCallId")) or fallback_id
        call = self.open_calls.get(call_id) or self._begin(call_id)
        call.asked = True
        call.fields = asked | {name: value for name, value in call.fields.items() if value}
        return list(self._report(call)), call, self.ask(call, asked)

    def _begin(self, call_id: str) -> AcpCall:
        self.new_message = True
        if len(self.open_calls) >= _OPEN_CALLS:
            del self.open_calls[next(iter(self.open_calls))]
        call = self.open_calls[call_id] = AcpCall(call_id, self.ids.add(call_id))
        return call

    def _update_call(self, update: Json) -> Iterator[Event]:
        if not (call_id := as_text(update.get("toolCallId"))):
            return
        over = as_text(update.get("status")) in calls.ENDS
        call = self.open_calls.get(call_id)
        if call is None and call_id in self.ids and not self._begins_another(update, over):
            yield calls.ended(self.ids.latest(call_id), update)  # its call has ended, or we forgot it
            return
        timing = Timing.LATE if over and call is None else None
        call = call or self._begin(call_id)
        call.announced = True
        call.fields.update({name: update[name] for name in _FIELDS if update.get(name) is not None})
        yield from self._report(call, timing)
        if over:
            if "content" not in update and update.get("rawOutput"):
                call.fields.pop("content", None)
            del self.open_calls[call_id]
            self._last_end = update
            yield from self.finish(call)

    def _begins_another(self, update: Json, over: bool) -> bool:
        """Whether an update under the id of an ended call is a new call. One may be announced only once it is over."""
        whole = bool(update.get("title") or update.get("rawInput")) and update != self._last_end
        return update["sessionUpdate"] == "tool_call" and (not over or whole)

    def _report(self, call: AcpCall, timing: Timing | None = None) -> Iterator[Event]:
        described = self.describe(call)
        if described != call.reported:
            yield replace(described, starts=call.reported is None, timing=timing)
            call.reported = described

    def finish(self, call: AcpCall) -> Iterator[Event]:
        """Agents call a denied or cancelled call `failed`, or even `completed`."""
        end = self.conclude(call)
        if call.denied:
            end = replace(end, status=CallStatus.DENIED)
        elif self.cancelling and end.exit_code != 0:
            end = replace(end, status=CallStatus.CANCELLED)
        yield end
        kind = call.reported.kind if call.reported else None
        if self.read_only and end.status is CallStatus.COMPLETED and kind in (ToolKind.EDIT, ToolKind.EXECUTE):
            raise not_enforced(self.label, f"a finished call of the kind {kind}")

    def close(self) -> Iterator[Event]:
        """Keep what the calls that never ended had printed."""
        while self.open_calls:
            call = self.open_calls.pop(next(iter(self.open_calls)))
            if call.denied:
                yield Called(key=call.key, status=CallStatus.DENIED)
            elif call.fields.get("status") != "pending" and (output := calls.text_of(call.fields)):
                yield Called(key=call.key, result=output)

    def end(self, reply: Json) -> tuple[list[Event], Outcome]:
        """Take the reply to the prompt, which ends the turn."""
        if reply.get("error") is not None:
            return [], Outcome.failed(self.failure(RpcError(reply["error"])))
        result = as_object(reply.get("result"))
        reason = as_text(result.get("stopReason"))
        if reason == "cancelled":
            return [], CANCELLED
        usage = None if self.cancelling else self.usage(as_object(result.get("usage")))
        events: list[Event] = [Reported(usage=usage)] if usage else []
        if reason in ("max_tokens", "max_turn_requests"):
            return events, Outcome.failed(cut_short(reason))
        if reason == "refusal":
            return events, Outcome.failed(refused(reason))
        if reason != "end_turn":
            events.append(
                Warned(f"The agent ended its turn for a reason that turnlog does not know: {quoted(reason)}.")
            )
        return events, COMPLETED

    def usage(self, figures: Json) -> Usage | None:
        """ACP leaves open whether input holds what was cached, and output what was thought. The total settles it."""
        given, output, whole = (as_int(figures.get(f"{name}Tokens")) for name in ("input", "output", "total"))
        read, written, thought = (
            as_int(figures.get(f"{name}Tokens")) or 0 for name in ("cachedRead", "cachedWrite", "thought")
        )
        cost = None
        if self._cost is not None and self.cost_before is not None and self._cost >= self.cost_before:
            cost = round(self._cost - self.cost_before, 10)
        if given is not None and output is not None and given + output > 0:
            readings = {(given + c, output + t) for c in (0, read + written) for t in (0, thought)}
            fitting = [pair for pair in readings if sum(pair) == whole or len(readings) == 1]
            if len(fitting) == 1:
                return Usage(fitting[0][0], as_int(figures.get("cachedReadTokens")), fitting[0][1], cost)
        return None if cost is None else Usage(cost_usd=cost)

    def failure(self, error: RpcError) -> Failure:
        details = as_text(error.data) or first_text(error.data, "details", "message")
        said = error.message if details in error.message else f"{error.message}: {details}"
        number = as_int(error.code)
        return model_failure(
            said,
            login=self.login,
            status=number if number and 400 <= number < 600 else None,
            code=Code.PROVIDER_AUTH if number == AUTH_REQUIRED and "auth" in said.lower() else None,
            now=wall_clock(),
        )


def session_cost(update: Json) -> float | None:
    """What a `usage_update` says that the whole session has cost, in dollars."""
    return as_number(dig(update, "cost", "amount")) if dig(update, "cost", "currency") == "USD" else None
