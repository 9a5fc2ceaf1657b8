"""When a run's tool calls could write, and to which files. No I/O. Times are nanoseconds on the run's clock."""

from collections import deque
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from turnlog.capabilities.history.redaction.redactor import Redactor, storable
from turnlog.model.events import Called, Timing
from turnlog.model.records import ToolCall, ToolKind
from turnlog.model.states import CallStatus, is_live

from .commands import code_of, detaches

FOREVER = 2**63

_READING = (ToolKind.READ, ToolKind.SEARCH, ToolKind.FETCH)


class Certainty(StrEnum):
    RUNNING = "running"
    """The call was running."""
    NEARLY = "nearly"
    """It may have begun a moment before its news came, or have run on for a moment after a kill."""
    PERHAPS = "perhaps"
    """It may have been waiting its turn, or have left a process behind."""


class WritingSpan(NamedTuple):
    certainty: Certainty
    start: int
    end: int = FOREVER


class WritingCall(NamedTuple):
    """A tool call that can write, with the spans of time in which it could. One with no spans never ran."""

    number: int
    spans: tuple[WritingSpan, ...]
    paths: tuple[str, ...] = ()
    """The files that an edit names, as the CLI spelled them. Any other call can write anywhere."""
    command: str = ""
    """Redacted, since the timeline is a file."""
    completed: bool = False

    @property
    def is_open(self) -> bool:
        return bool(self.spans) and self.spans[-1].end == FOREVER

    def until(self, at: int) -> "WritingCall":
        return self._replace(spans=tuple(span._replace(end=min(span.end, at)) for span in self.spans))

    def then(self, certainty: Certainty, at: int, start: int | None = None) -> "WritingCall":
        """The call with its open span closed `at` that time, and a new span with this certainty."""
        return self._replace(spans=(*self.until(at).spans, WritingSpan(certainty, at if start is None else start)))


class Moment(NamedTuple):
    """The present, by the exact clock and by the coarser one that stamps files, which lags behind it."""

    exact: int
    coarse: int


class Calls:
    """Follows the calls of a live run. A call that asks cannot write before it is allowed, which makes it exact."""

    def __init__(self, redactor: Redactor, *, read_only: bool) -> None:
        self.changed: deque[WritingCall] = deque()
        """Each new state of a call, until the timeline has stored it."""
        self.waiting = False
        self.last_end = 0
        """When a call last stopped writing."""
        self._redactor = redactor
        self._read_only = read_only
        self._count = 0
        self._open: dict[str, WritingCall] = {}
        self._asked: set[str] = set()
        self._answered_at = 0

    @property
    def writing(self) -> bool:
        """Whether a call could be writing."""
        return any(call.is_open for call in list(self._open.values()))

    @property
    def only_waiting(self) -> bool:
        """Whether the run waits for a person, with no call that could be writing."""
        return self.waiting and not self.writing

    @property
    def writes_anywhere(self) -> bool:
        """Whether a call is running that accounts for every change."""
        return any(
            call.is_open and not call.paths and call.spans[-1].certainty is Certainty.RUNNING
            for call in self._open.values()
        )

    def feed(self, event: Called, call: ToolCall, now: Moment, earliest: int | None) -> bool:
        """Take news of a call, as the recorder merged it. False if it has no bearing on files.

        `earliest` is given for a new call: the time before which its news would have come sooner.
        """
        if call.kind in _READING or event.timing is Timing.INDIRECT:
            if known := self._open.pop(call.id, None):
                self.changed.append(known._replace(spans=()))
            return False
        known = self._open.get(call.id) if earliest is None else self._begin(event, call, now, earliest)
        if known is None:
            return False
        if call.kind is ToolKind.EDIT:
            known = _naming(known, event.paths or ())
        elif call.kind is ToolKind.EXECUTE and event.title:
            known = known._replace(command=code_of(self._redactor.text(event.title)))
        if is_live(call.status) and event.timing not in (Timing.OVER, Timing.BACKGROUND):
            self._keep(call.id, known)
        else:
            self._end(event, call, known, now)
        return True

    def _begin(self, event: Called, call: ToolCall, now: Moment, earliest: int) -> WritingCall:
        self._count += 1
        start = max(min(earliest, self.last_end) if event.timing is Timing.LATE else earliest, self._answered_at)
        if self._read_only and call.kind is not ToolKind.EDIT:
            return WritingCall(self._count, (WritingSpan(Certainty.PERHAPS, start),))
        lead = WritingSpan(Certainty.NEARLY, start, now.exact)
        return WritingCall(self._count, (lead, WritingSpan(self._unasked, now.coarse)))

    @property
    def _unasked(self) -> Certainty:
        """How sure it is that a call which has not asked for permission is running.

        CLIs announce several calls at once, and those behind a request mostly wait with it.
        """
        return Certainty.PERHAPS if self.waiting or self._read_only else Certainty.RUNNING

    def _end(self, event: Called, call: ToolCall, known: WritingCall, now: Moment) -> None:
        if call.status is CallStatus.DENIED and call.id not in self._asked:
            known = known._replace(spans=())
        known = known.until(now.exact)._replace(completed=call.status is CallStatus.COMPLETED)
        if known.spans:
            self.last_end = now.exact
            if event.timing is Timing.BACKGROUND or detaches(known.command):
                known = known.then(Certainty.PERHAPS, now.exact)
        self._open.pop(call.id, None)
        self._asked.discard(call.id)
        self.changed.append(known)

    def _keep(self, call_id: str, call: WritingCall) -> None:
        self._open[call_id] = call
        self.changed.append(call)

    def ask(self, call_id: str, paths: Iterable[str], now: Moment) -> None:
        if call := self._open.get(call_id):
            call = call.until(now.exact) if call_id in self._asked else call._replace(spans=())
            self._asked.add(call_id)
            self._keep(call_id, _naming(call, paths) if call.paths else call)

    def answer(self, call_id: str, allowed: bool, now: Moment) -> None:
        """Call it just before the CLI gets an answer, or its prompt."""
        self._answered_at = now.coarse
        if allowed and (call := self._open.get(call_id)):
            self._keep(call_id, call.then(Certainty.RUNNING, now.exact, now.coarse))

    def set_waiting(self, waiting: bool, now: Moment) -> None:
        if waiting != self.waiting:
            self.waiting = waiting
            for call_id in self._open.keys() - self._asked:
                self._keep(call_id, self._open[call_id].then(self._unasked, now.exact))


def _naming(call: WritingCall, paths: Iterable[str]) -> WritingCall:
    return call._replace(paths=tuple(dict.fromkeys((*call.paths, *map(storable, paths)))))
