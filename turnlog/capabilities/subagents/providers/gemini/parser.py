"""Gemini CLI's updates, joined with the arguments and exit codes that only its session file holds. No I/O."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from turnlog.model.clock import wall_clock
from turnlog.model.dialects import gemini as dialect
from turnlog.model.dialects.fields import as_int, as_objects, as_text, dig, first_text, total_usage
from turnlog.model.errors import Code, Failure
from turnlog.model.events import COMPLETED, Called, Event, Logged, Outcome, Reported, Timing
from turnlog.model.records import Ask, AskKind, Json, Usage
from turnlog.model.states import CallStatus

from ..acp import calls
from ..acp.parser import AUTH_REQUIRED, AcpCall, AcpParser
from ..common import RecentIds, id_in, not_enforced
from ..rpc import RpcError
from . import GEMINI

PLAN_TITLE = "Requesting plan approval for: "

NO_ANSWER = Outcome.failed(
    Failure(
        Code.PROVIDER_ERROR,
        "The model gave no answer, or Gemini CLI dropped it as blocked or malformed. Resume to retry.",
    )
)

_ENDED = ("success", "error", "cancelled")
_VERY_LARGE = 1_000_000
_PLACE = re.compile(r"\[(?:in|current working directory) ([^\]]+)\](?: \([^\]]*\))?")
_RUNS_ON = re.compile(r"moved to background|running in background")
_MODE_NOTICE = re.compile(r"\[MODE_UPDATE\] (\w+)")


def facts_in(row: Json, prompt: str) -> Iterator[Json]:
    """What a row of the session file says of the turn.

    That is the `prompt`'s id, a `reply`'s id with its `tokens`, or a call's `id` with some of its fields.
    """
    if row.get("type") == "gemini" and row.get("tokens"):
        yield {"reply": as_text(row.get("id")), "tokens": row["tokens"], "timestamp": row.get("timestamp")}
    for call in as_objects(row.get("toolCalls")):
        ended = call.get("status") in _ENDED
        fact = {name: call.get(name) for name in ("id", "name", "args", "timestamp")} | {"ended": ended}
        # Until it has ended, a call holds the result of the last one that had its id.
        yield fact | next(_responses(call.get("result") if ended else None), {})
    if row.get("type") == "user":
        yield from _responses(row.get("content"))
        if any(part.get("text") == prompt for part in as_objects(row.get("content"))):
            yield {"prompt": as_text(row.get("id")), "timestamp": row.get("timestamp")}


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
        self.counted = False
        """Whether the CLI's own reply gave the turn's usage."""
        self._stored: dict[str, Json] = {}
        """What the file says of the calls that are not joined yet, by key."""
        self._prompted_at = ""
        self._logged = RecentIds()
        self._versions = RecentIds()
        """The states of calls that the file has shown, since it writes a row again for each change."""
        self._joined = RecentIds()
        self._replies = RecentIds()
        self._spent: list[Usage] = []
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

    def describe(self, call: AcpCall) -> Called:
        """A call's id begins with the tool's name."""
        described = super().describe(call)
        name, found, _ = call.id.partition("__")
        return replace(described, name=name) if found else described

    def ask(self, call: AcpCall, asked: Json) -> Ask:
        described, fields = self.describe(call), call.fields | asked
        if described.name == "exit_plan_mode":
            return Ask(kind=AskKind.PLAN, title=first_text(fields, "title"), tool=described.name)
        if described.name == dialect.SHELL:  # its title is the whole command, and its content says where it runs
            place = _PLACE.fullmatch(calls.text_of(fields))
            ask = calls.permission(described, fields, first_text(fields, "title"), place[1] if place else None)
            return replace(ask, detail=calls.text_of(fields) or None)
        ask = super().ask(call, asked)
        return replace(ask, title=f"Enter plan mode: {ask.title}") if described.name == "enter_plan_mode" else ask

    def finish(self, call: AcpCall) -> Iterator[Event]:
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
            if (at := as_text(fact.get("timestamp"))) and at < self._prompted_at:
                continue  # an earlier turn's row, written again because a call has reused one of its ids
            if fact.get("prompt") and not self.turn_id:
                self.turn_id, self._prompted_at = fact["prompt"], at
                # What came before is history, written again.
                self._stored, self._logged, self._spent = {}, RecentIds(), []
            elif "reply" in fact:
                self._count(fact["reply"], fact["tokens"])
            elif call_id := as_text(fact.get("id")):
                self._store(call_id, fact)
        for key in [key for key in self.waiting if "response" in self._stored.get(key, ())]:
            yield from self._join(key)

    def _count(self, reply_id: str, tokens: object) -> None:
        if reply_id not in self._replies:
            self._replies.add(reply_id)
            self._spent = [total_usage([*self._spent, dialect.usage_of(tokens)]) or Usage()]

    def logged_usage(self) -> Usage | None:
        """The finished requests, for a turn that was cut off."""
        return total_usage(self._spent) if self.turn_id and not self._restarted else None

    def _store(self, call_id: str, fact: Json) -> None:
        """The file overwrites a call with the next one that has its id. Each is numbered as the updates' calls are."""
        version = f"{call_id} {fact.get('timestamp')} {fact.get('ended')}"
        if "ended" in fact and version in self._versions:
            return
        self._versions.add(version)
        key = self._logged.latest(call_id)
        answered = key in self._joined or "response" in self._stored.get(key, ())
        if call_id not in self._logged or (answered and "ended" in fact):
            key = self._logged.add(call_id)
        if key not in self._joined:
            self._stored.setdefault(key, {}).update(fact)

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
            if "response" in stored or key == self.ids.latest(id_in(key)):
                yield from self._join(key)
        yield from self.release()
        yield from super().close()

    def release(self) -> Iterator[Event]:
        """Stop waiting for the session file, and end the waiting calls with what is known."""
        for key in list(self.waiting):
            yield from self._join(key)

    def end(self, reply: Json) -> tuple[list[Event], Outcome]:
        events, outcome = super().end(reply)
        self.counted = any(isinstance(event, Reported) and event.usage for event in events)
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
