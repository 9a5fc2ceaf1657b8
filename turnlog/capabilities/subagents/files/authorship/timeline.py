"""What is seen of a run's files while it is live: its writing calls, and looks at the folder between them.

It is appended to a file beside the opening snapshot, so that it survives a kill.
"""

import errno
import json
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from turnlog.capabilities.history.redaction.redactor import Redactor

from ..snapshots import capture
from ..snapshots.capture import Snapshot
from ..snapshots.disk import Disk
from ..snapshots.file_state import FileState, parents
from ..snapshots.folder import load, parse, save
from ..snapshots.objects import Objects
from ..snapshots.unrecorded import INVENTORY, Inventory, changed_since, take_inventory
from .calls import FOREVER, Calls, Certainty, Moment, WritingCall, WritingSpan

SECOND = 10**9

_FILE = "timeline.jsonl"
_CLOCK_REALTIME_COARSE = 5  # Linux stamps files by this clock. Python has no name for it.
_DYING = 2 * SECOND  # how long a call may run on after the last entry of a process that was killed
_TICK = SECOND // 100


class Phase(StrEnum):
    WORKING = "working"
    WAITING = "waiting"
    """For a person, with no call that could be writing."""
    ENDED = "ended"


class Version(NamedTuple):
    """A file as one look found it, changed since the look before."""

    path: str
    state: FileState | None
    since: int
    until: int
    changed_at: int | None = None
    """When it last changed, if the file system tells. For a file that is gone, the latest that this can have been."""
    written_at: int | None = None
    """When its bytes were written, if that was earlier: it was then moved here, or copied with its time."""


class _TimelineEntry(NamedTuple):
    at: int
    phase: Phase
    looked_at: int
    lost: int
    calls: list[WritingCall]
    versions: list[Version]


class FileClock:
    """The wall clock, by which files are stamped, except that it never runs backwards."""

    def __init__(self, last: int, lost: int = 0) -> None:
        self.lost = lost
        """By how much the wall clock has been set back. Add it to a file's time."""
        self._last = last
        self._lock = threading.Lock()

    def now(self) -> Moment:
        with self._lock:
            coarse = time.clock_gettime_ns(_CLOCK_REALTIME_COARSE) if sys.platform == "linux" else FOREVER
            exact = time.time_ns()
            self.lost = max(self.lost, self._last - exact)
            self._last = exact + self.lost
            return Moment(self._last, max(min(coarse, exact), exact - SECOND) + self.lost)


class Look:
    """Dates the changes that one look at the folder has found."""

    def __init__(self, folder: str, since: int, clock: FileClock) -> None:
        self._disk = Disk(Path(folder))
        self._since, self._until, self._lost = since, clock.now().exact, clock.lost
        self._folders: dict[str, int] = {}

    def version(self, path: str, state: FileState | None) -> Version:
        changed_at = next((at for at in self._change_times(path, state) if at >= self._since), None)
        # A time in whole seconds, or from another machine's clock, says less than the looks themselves.
        if changed_at and (changed_at > self._until or (changed_at - self._lost) % SECOND == 0):
            changed_at = None
        written_at = None
        if state and state.mtime + _TICK < max(state.ctime, (changed_at or 0) - self._lost):
            written_at = state.mtime + self._lost
        return Version(path, state, self._since, self._until, changed_at, written_at)

    def _change_times(self, path: str, state: FileState | None) -> Iterator[int]:
        """Removing a file, or moving a folder with it, leaves a time only on a folder above."""
        if state:
            yield state.ctime + self._lost
        for folder in (*parents(path), ""):
            if folder not in self._folders:
                self._folders[folder] = 0
                with suppress(OSError):
                    self._folders[folder] = (self._disk.root / folder).lstat().st_ctime_ns + self._lost
            yield self._folders[folder]


def copies_in(directory: Path) -> Objects:
    """Where the looks keep their copies of files.

    They are removed with the opening snapshot, once those that a revert needs have been moved out.
    """
    return Objects(directory / "contents")


class Timeline:
    """Its methods block. `calls` belongs to one thread, and only one look is taken at a time."""

    def __init__(self, directory: Path, snapshot: Snapshot, redactor: Redactor, *, read_only: bool) -> None:
        self.calls = Calls(redactor, read_only=read_only)
        self.clock = FileClock(snapshot.seen.at)
        self.looked_at = snapshot.seen.at
        """When the last look began."""
        self.repository = snapshot.baseline.repository
        self._directory = directory
        self._snapshot = snapshot
        self._seen = snapshot.seen
        self._room = capture.TOTAL_BYTES
        self._unsaved = _TimelineEntry(0, Phase.WORKING, self.looked_at, 0, [], [])
        self._looks: deque[tuple[int, list[Version]]] = deque()
        self._ended_at: int | None = None
        self._saving = threading.Lock()

    def look(self) -> None:
        """Note the files that have changed since the last look, with their contents."""
        began, earlier = self.clock.now().exact, self._seen.files
        seen = capture.glance(self._snapshot, copies_in(self._directory), self._seen, self._room)
        folder = self._snapshot.baseline.folder
        changed = {path: state for path, state in seen.files.items() if path not in earlier or earlier[path] != state}
        disk = Disk(Path(folder))
        for path, state in changed.items():
            if state and state.oid:
                self._room -= state.size
                if disk.look(path) != state._replace(oid=None):  # it was written while it was read
                    changed[path] = seen.files[path] = state._replace(oid=None)
        look = Look(folder, self.looked_at, self.clock)
        self._looks.append((began, [look.version(path, state) for path, state in changed.items()]))
        self._seen, self.looked_at = seen, began

    def note_ignored(self, since: int) -> None:
        """Add the ignored files that a person has written since then to those that the run began with."""
        baseline, path = self._snapshot.baseline, self._directory / INVENTORY
        present = take_inventory(baseline.folder, baseline.ignored(), baseline.hidden)
        if added := changed_since(present, baseline.folder, since - self.clock.lost):
            known = load(Inventory, path) or Inventory()
            save(path, Inventory(known.entries | added, known.partial))

    def save(self) -> None:
        """Append what is new, which is also a sign of life. What cannot be written is kept for the next time."""
        with self._saving:
            phase = Phase.ENDED if self._ended_at else Phase.WAITING if self.calls.only_waiting else Phase.WORKING
            at, (_, _, looked_at, _, calls, versions) = self._ended_at or self.clock.now().exact, self._unsaved
            while self._looks:
                looked_at, found = self._looks.popleft()
                versions += found
            while self.calls.changed:
                calls.append(self.calls.changed.popleft())
            latest = list({call.number: call for call in calls}.values())
            self._unsaved = entry = _TimelineEntry(at, phase, looked_at, self.clock.lost, latest, versions)
            line = f"\n{json.dumps(entry)}".encode()  # on a line of its own, even after one that was cut off
            descriptor = os.open(self._directory / _FILE, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            with os.fdopen(descriptor, "ab", buffering=0) as file:
                if file.write(line) != len(line):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            self._unsaved = entry._replace(calls=[], versions=[])

    def end(self) -> None:
        """Call it once the CLI's processes are gone, and again if it failed."""
        self._ended_at = self._ended_at or self.clock.now().exact
        self.save()


@dataclass(frozen=True, slots=True)
class Evidence:
    """A timeline, read back."""

    calls: list[WritingCall]
    looked_at: int
    clock: FileClock
    ended: bool = False
    """False if its process was killed."""
    versions: list[Version] = field(default_factory=list)

    @staticmethod
    def read(directory: Path, began: int) -> "Evidence":
        last = _TimelineEntry(began, Phase.WORKING, began, 0, [], [])
        known: dict[int, WritingCall] = {}
        versions: list[Version] = []
        with suppress(FileNotFoundError), (directory / _FILE).open("rb") as lines:
            for last in filter(None, (parse(_TimelineEntry, line) for line in lines)):
                known |= {call.number: call for call in last.calls}
                versions += last.versions
        ended = last.phase is Phase.ENDED
        calls = [call.until(last.at) if ended else _cut_off(call, last.at) for call in known.values() if call.spans]
        if last.phase is Phase.WORKING:  # it may have gone on to calls that nobody heard of
            calls.append(WritingCall(0, (WritingSpan(Certainty.PERHAPS, last.at),)))
        return Evidence(calls, last.looked_at, FileClock(last.at, last.lost), ended, versions)

    @staticmethod
    def none(began: int) -> "Evidence":
        """For a run that turnlog 0.1.0 began, which kept no timeline: all of it counts as one call."""
        return Evidence([WritingCall(0, (WritingSpan(Certainty.RUNNING, 0),))], began, FileClock(began))


def _cut_off(call: WritingCall, at: int) -> WritingCall:
    if call.is_open and call.spans[-1].certainty is Certainty.RUNNING:
        return call.then(Certainty.NEARLY, at).until(at + _DYING)
    return call
