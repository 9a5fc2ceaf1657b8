"""Gemini CLI's updates, joined with the arguments and exit codes that only its session file holds. No I/O."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from turnlog.model.clock import wall_clock
from turnlog.model.dialects import gemini as dialect
from turnlog.model.dialects.fields import as_int, as_objects, as_text, dig, first_text
from turnlog.model.errors import Code, Failure
from turnlog.model.events import COMPLETED, Called, Event, Logged, Outcome, Reported, Timing
from turnlog.model.records import Ask, AskKind, Json, Usage
from turnlog.model.states import CallStatus

from ..acp import calls
from ..acp.parser import AUTH_REQUIRED, AcpParser, Call
from ..common import RecentIds, not_enforced
from ..rpc import RpcError
from . import GEMINI

PLAN_TITLE = "Requesting plan approval for: "

NO_ANSWER = Outcome.failed(
    Failure(
        Code.PROVIDER_ERROR,
        "The model gave no answer, or Gemini CLI dropped it as blocked or malformed. Resume to retry.",
    )
)

_VERY_LARGE = 1_000_000
_PLACE = re.compile(r"\[(?:in|current working directory) ([^\]]+)\](?: \([^\]]*\))?")
_RUNS_ON = re.compile(r"moved to background|running in background")
_MODE_NOTICE = re.compile(r"\[MODE_UPDATE\] (\w+)")


def facts_in(row: Json, prompt: str) -> Iterator[Json]:
    """What a row of the session file says of the turn: the `prompt`'s id, or a call's `id` with some of its fields."""
    for call in as_objects(row.get("toolCalls")):
        yield {name: call.get(name) for name in ("id", "name", "args")}
        yield from _responses(call.get("result"))
    if row.get("type") == "user":
        yield from _responses(row.get("content"))
        if any(part.get("text") == prompt for part in as_objects(row.get("content"))):
            yield {"prompt": as_text(row.get("id"))}


def _responses(parts: object) -> Iterator[Json]:
    for part in as_objects(parts):
        if response := part.get("functionResponse"):
            yield {"id": dig(response, "id"), "response": dig(response, "response") or {}}


def loses_prompt(row: Json) -> bool:
    """Whether a session with this row would lose its first prompt on a load.

    It does once the CLI has merged that prompt into its own opening message, and after a very large output.
    """
    if any(len(first_text(fact["response"], "output")) > _VERY_LARGE for fact in _responses(row.get("content"))):
        return True
    contents = (as_objects(update.get("content")) for update in as_objects(dig(row, "$patch", "updates")))
    return any(len(parts) > 1 and first_text(parts[0], "text").startswith(dialect.CONTEXT) for parts in contents)


class GeminiParser(AcpParser):
    label, login = GEMINI.label, GEMINI.login

    def __init__(self, *, resumed: bool = False, read_only: bool = False) -> None:
        super().__init__(resumed=resumed, read_only=read_only)
        self.turn_id: str | None = None
        self.waiting: dict[str, Called] = {}
        """The ends of the calls that have yet to be found in the file."""
        self._stored: dict[str, Json] = {}
        self._joined = RecentIds()
        self._silent = True
        self._restarted = False
        """Whether an answer broke off and was begun again. The CLI counts the tokens of neither attempt rightly."""

    def feed(self, update: Json) -> Iterator[Event]:
        if dig(update, "_meta", "retry"):
            self.new_message = self._restarted = True
        self._silent = self._silent and "toolCallId" not in update
        yield from super().feed(update)

    def feed_text(self, text: str, message_id: object) -> Iterator[Event]:
        if not (notice := _MODE_NOTICE.fullmatch(text)):
            self._silent = False
            yield from super().feed_text(text, message_id)
        elif notice[1] in ("yolo", "autoEdit"):
            raise not_enforced(GEMINI.label, f"the mode {notice[1]}")
        else:
            yield Logged(f"{text}\n")

    def feed_thought(self, thought: str) -> Iterator[Event]:
        if thought.startswith("[Retry "):
            yield Logged(f"{thought}\n")
            yield Reported(activity=f"Retrying: {thought[:200]}")

    def describe(self, call: Call) -> Called:
        """A call's id begins with the tool's name."""
        described = super().describe(call)
        name, found, _ = call.id.partition("__")
        return replace(described, name=name) if found else described

    def ask(self, call: Call, asked: Json) -> Ask:
        described, fields = self.describe(call), call.fields | asked
        if described.name == "exit_plan_mode":
            return Ask(kind=AskKind.PLAN, title=first_text(fields, "title"), tool=described.name)
        if described.name == dialect.SHELL:  # its title is the whole command, and its content says where it runs
            place = _PLACE.fullmatch(calls.text_of(fields))
            ask = calls.permission(described, fields, first_text(fields, "title"), place[1] if place else None)
            return replace(ask, detail=calls.text_of(fields) or None)
        ask = super().ask(call, asked)
        return replace(ask, title=f"Enter plan mode: {ask.title}") if described.name == "enter_plan_mode" else ask

    def finish(self, call: Call) -> Iterator[Event]:
        for event in super().finish(call):
            if isinstance(event, Called):
                self.waiting[call.key] = replace(
                    event, at=wall_clock(), paths=call.reported.paths if call.reported else None
                )
                if event.status is CallStatus.COMPLETED and call.id.startswith(dialect.SHELL):
                    runs_on = _RUNS_ON.search((event.result or "")[-500:])
                    yield Called(key=call.key, timing=Timing.BACKGROUND if runs_on else Timing.OVER)
                    continue  # it may have failed
            yield event

    def feed_facts(self, facts: Iterable[Json]) -> Iterator[Event]:
        """Take what `facts_in` found in the session file."""
        for fact in facts:
            if fact.get("prompt") and not self.turn_id:
                self.turn_id = fact["prompt"]
                self._stored.clear()  # what came before is history, written again
            elif (key := as_text(fact.get("id"))) and key not in self._joined:
                self._stored.setdefault(key, {}).update(fact)
        for key in [key for key in self.waiting if "response" in self._stored.get(key, ())]:
            yield from self._join(key)

    def _join(self, key: str) -> Iterator[Event]:
        self._joined.add(key)
        seen, stored = self.waiting.pop(key, None), self._stored.pop(key, {})
        name = as_text(stored.get("name"))
        if name:
            started = replace(dialect.call_started(key, name, stored.get("args")), starts=False)
            yield replace(started, paths=None) if seen and seen.paths else started
        if "response" in stored and (name or seen):
            at, shown = (seen.at, seen.result or "") if seen else (None, "")
            yield dialect.call_ended(key, name, stored["response"], at, shown)
        elif seen:
            yield seen

    def close(self) -> Iterator[Event]:
        """A call to a tool that was taken away shows only in the file."""
        for key, stored in list(self._stored.items()):
            if "response" in stored or self.knows(key):
                yield from self._join(key)
        yield from self.release()
        yield from super().close()

    def release(self) -> Iterator[Event]:
        """Stop waiting for the session file, and end the waiting calls with what is known."""
        for key in list(self.waiting):
            yield from self._join(key)

    def end(self, reply: Json) -> tuple[list[Event], Outcome]:
        events, outcome = super().end(reply)
        if models := as_objects(dig(reply, "result", "_meta", "quota", "model_usage")):
            events.append(Reported(model=first_text(models[-1], "model") or None))
        if outcome == COMPLETED and self._silent:
            outcome = NO_ANSWER
        return events, outcome

    def usage(self, figures: Json) -> Usage | None:
        names = {"input": "inputTokens", "output": "outputTokens", "thoughts": "thoughtTokens"}
        tokens = {name: figures.get(own) for name, own in names.items()}
        usage = dialect.usage_of({**tokens, "cached": figures.get("cachedReadTokens", 0)})
        return usage if usage.input_tokens and not self._restarted else None

    def failure(self, error: RpcError) -> Failure:
        """Gemini CLI uses this error code only for a failed login, whatever the message says."""
        if as_int(error.code) == AUTH_REQUIRED:
            error = RpcError({"code": 401, "message": error.message})
        return super().failure(error)
