"""A turn as a parser reads it from a log, and its tool calls."""

from collections import defaultdict, deque
from dataclasses import dataclass, field, replace

from turnlog.model.dialects.fields import total_usage
from turnlog.model.errors import Failure
from turnlog.model.events import COMPLETED, Called, Event, Outcome, Said, Warned
from turnlog.model.records import Json, Usage

ONLY_A_FILE = "[file]"
"""The prompt of a message that has an attached file, but neither words nor an image."""


@dataclass(frozen=True, slots=True)
class Bookmark:
    """Where a turn begins, and all that the parser knew there. It outlives deleted history, so it holds no message."""

    offset: int
    line: int
    context: Json


class LoggedCalls:
    """A turn's tool calls. Some models give every call one id, so each gets a key of its own."""

    def __init__(self) -> None:
        self.started: dict[str, Called] = {}
        """The start event of each, by key."""
        self._latest: dict[str, str] = {}
        self._running: dict[str, deque[str]] = defaultdict(deque)
        self._overdue: set[str] = set()
        self._ended_early: set[str] = set()

    def __len__(self) -> int:
        return len(self.started)

    def __contains__(self, call_id: str) -> bool:
        return call_id in self._latest

    def next_request(self) -> None:
        """The model was asked again. A result with a reused id is now the new call's, not that of one still running."""
        self._running = defaultdict(deque, {call_id: keys for call_id, keys in self._running.items() if keys})
        self._overdue = set(self._running)

    def add(self, call: Called) -> Called:
        """Begin a call, and give its event with the call's own key in place of the log's id."""
        call_id = call.key
        key = f"{call_id} #{len(self)}" if call_id in self.started else call_id
        self._latest[call_id] = key
        if call_id in self._overdue:
            self._overdue.remove(call_id)
            self._running[call_id].clear()
        if call_id in self._ended_early:
            self._ended_early.remove(call_id)
        else:
            self._running[call_id].append(key)
        self.started[key] = call if key == call_id else replace(call, key=key)
        return self.started[key]

    def running(self, call_id: str) -> Called | None:
        """The start of the oldest call with this id that has no result yet."""
        return self.started[keys[0]] if (keys := self._running.get(call_id)) else None

    def repeats(self, call: Called) -> bool:
        """Whether this is the start of a call that is running, logged once more."""
        running = self.running(call.key)
        return running is not None and (running.name, running.arguments) == (call.name, call.arguments)

    def any_running(self) -> bool:
        return any(self._running.values())

    def name_of(self, call_id: str) -> str:
        call = self.running(call_id) or self.started.get(self._latest.get(call_id, call_id))
        return (call.name or "") if call else ""

    def end(self, call_id: str) -> str:
        """The key of the call that a result with this id belongs to. Its start may be logged after it."""
        if keys := self._running.get(call_id):
            return keys.popleft()
        if call_id not in self._latest:
            self._ended_early.add(call_id)
        return self._latest.get(call_id, call_id)


@dataclass(slots=True, kw_only=True)
class LoggedTurn:
    key: str
    """The same in every copy of the turn, however much of it has been written."""
    at: int
    session: str
    bookmark: Bookmark
    aliases: list[str] = field(default_factory=list)
    """More keys, for copies that lose the first."""
    end_key: str | None = None
    """A key made from its last row, for copies that lose its beginning."""
    cut_off: bool = False
    """Whether the log lacks its beginning."""
    absorbed: list[str] = field(default_factory=list)
    """The keys of its later rows that look like prompts. If one was imported as a turn, that run is withdrawn."""
    parent: str | None = None
    """The key of the turn that it follows."""
    caller: str | None = None
    """For a sub-agent's turn, the session that delegated."""
    origin: str | None = None
    """The session that its own was forked from."""
    copied: bool = False
    """Whether it is known to have been taken over from another session."""
    folder: str | None = None
    visited: set[str] = field(default_factory=set)
    """The folders that its shell was in."""
    turn_id: str | None = None
    checkpoint: str | None = None
    prompt: str | None = None
    model: str | None = None
    events: list[Event] = field(default_factory=list)
    calls: LoggedCalls = field(default_factory=LoggedCalls)
    usage: dict[str, Usage] = field(default_factory=dict)
    """By request, since a log may repeat a request's figures."""
    shared_usage: list[Usage] = field(default_factory=list)
    """What the session used that is no turn's own. See `Run.shared_usage`."""
    cost: float | None = None
    """Set where the log gives a cost for the turn, but not for its requests."""
    outcome: Outcome | None = None
    last_at: int = 0
    false_times: bool = False
    """Whether its start is a guess, or its rows bear the time at which they were copied."""
    rows: int = 0
    amends: bool = False
    """Whether the parser has given this turn before, and has since learnt more of it."""

    @property
    def keys(self) -> list[str]:
        return [self.key, *self.aliases, *filter(None, [self.end_key])]

    @property
    def timed(self) -> bool:
        """Whether the log shows how long it took."""
        return not self.false_times and self.last_at > self.at

    def touch(self, at: int | None) -> None:
        self.rows += 1
        if at and at > self.last_at:
            self.last_at = at

    def say(self, text: str) -> None:
        if text.strip():
            self.events.append(Said(text, new_message=True))

    def steer(self, text: str) -> None:
        """Keep what the user added while the agent was working."""
        self.prompt = f"{self.prompt}\n\n{text}" if self.prompt else text

    def refuse_steering(self, failure: Failure) -> None:
        """A message that was blocked while the agent was working does not end the turn."""
        self.events.append(Warned(f"A message that was typed during this turn was not sent. {failure.message}"))
        self.touch(None)

    def start(self, call: Called) -> str:
        """Begin a call whose `key` is the log's id, and give the key of its own."""
        self.events.append(started := self.calls.add(call))
        return started.key

    def finish(self, call: Called) -> None:
        """End the call that has this event's `key` as the log's id."""
        key = self.calls.end(call.key)
        self.events.append(call if key == call.key else replace(call, key=key))

    def total(self) -> Usage | None:
        """A turn that did not complete may have a request that was cut off without figures. The others still count."""
        requests = [usage for usage in self.usage.values() if self.outcome is COMPLETED or usage != Usage()]
        usage = total_usage(requests)
        return replace(usage, cost_usd=self.cost) if usage and self.cost else usage

    def end(self, failure: Failure | None = None) -> None:
        self.outcome = Outcome.failed(failure) if failure else COMPLETED
