"""Who can have made a change, by its time and its path."""

import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import StrEnum

from ..snapshots.file_state import parents
from .calls import Certainty, WritingCall, WritingSpan
from .commands import absolute_paths, names, words_in
from .timeline import Version


class Author(StrEnum):
    AGENT = "agent"
    OTHER = "other"
    """Anyone but the agent, such as the user."""
    UNKNOWN = "unknown"


class _Times:
    """The union of some spans."""

    def __init__(self, spans: Iterable[WritingSpan]) -> None:
        self._starts: list[int] = []
        self._ends: list[int] = []
        for _, start, end in sorted(spans, key=lambda span: span.start):
            if self._ends and start <= self._ends[-1]:
                self._ends[-1] = max(self._ends[-1], end)
            else:
                self._starts.append(start)
                self._ends.append(end)

    def meet(self, start: int, end: int) -> bool:
        index = bisect_left(self._ends, start)
        return index < len(self._starts) and self._starts[index] <= end


class Writers:
    """A run's writing calls, arranged for looking up."""

    def __init__(self, calls: list[WritingCall], folder: str) -> None:
        self.calls = calls
        self.folder = folder
        self._commands = [call for call in calls if call.command]
        free = [span for call in calls if not call.paths for span in call.spans]
        self._running = _Times(span for span in free if span.certainty is Certainty.RUNNING)
        self._perhaps = _Times(span for span in free if span.certainty is Certainty.PERHAPS)
        self._possibly = _Times(free)
        self._any_call = _Times(s for call in calls for s in call.spans if s.certainty is not Certainty.PERHAPS)
        self._edits: dict[str, list[WritingSpan]] = defaultdict(list)
        for call in calls:
            for place in absolute_paths(call.paths, folder):
                for spelling in {str(place), os.path.realpath(place)}:
                    self._edits[spelling.casefold()] += call.spans

    def author_of(self, version: Version) -> Author:
        path, state, since, until, changed_at, _ = version
        end = changed_at or until
        if not self.could_write(path, since, end):
            return Author.OTHER
        start = changed_at if state and changed_at else since
        if state and not changed_at and self._perhaps.meet(since, until):
            return Author.UNKNOWN
        return Author.AGENT if self.wrote(path, start, end) else Author.UNKNOWN

    def could_write(self, path: str, start: int, end: int) -> bool:
        return self._possibly.meet(start, end) or any(self._edits_of(path, start, end))

    def wrote(self, path: str, start: int, end: int) -> bool:
        """Whether a change in that time is taken for the agent's."""
        if self._running.meet(start, end):
            return True
        if any(span.certainty is not Certainty.PERHAPS for span in self._edits_of(path, start, end)):
            return True
        near = self.commands(start, end, Certainty.NEARLY) if self._any_call.meet(start, end) else ()
        return any(names(words_in(command), self.folder, path) for command in near)

    def is_an_edits_own(self, version: Version) -> bool:
        """Whether it was made during an edit that named its file, and while no command was running."""
        start, end = version.changed_at or version.since, version.changed_at or version.until
        return any(self._edits_of(version.path, start, end)) and not self._running.meet(start, end)

    def was_running(self, at: int) -> bool:
        """Whether any writing call was running at that time, whichever files it could write."""
        return self._any_call.meet(at, at)

    def commands(self, start: int, end: int, *only: Certainty) -> Iterator[str]:
        for call in self._commands:
            if any(span.certainty in (only or Certainty) for span in _meeting(call.spans, start, end)):
                yield call.command

    def _edits_of(self, path: str, start: int, end: int) -> Iterator[WritingSpan]:
        for place in (path, *parents(path)) if self._edits else ():
            yield from _meeting(self._edits.get(f"{self.folder}/{place}".casefold(), ()), start, end)


def _meeting(spans: Iterable[WritingSpan], start: int, end: int) -> Iterator[WritingSpan]:
    return (span for span in spans if span.start <= end and start <= span.end)
