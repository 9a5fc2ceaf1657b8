"""The one writer: a thread that commits the updates of all live runs together, and keeps them until they are stored."""

import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from turnlog.model import limits
from turnlog.model.errors import TurnlogError
from turnlog.model.events import Event, Outcome
from turnlog.model.updates import RunUpdate
from turnlog.storage import crashpoints
from turnlog.storage.contract import Store

from .commits import commit
from .recorder import Recorder

logger = logging.getLogger(__name__)

FLUSH_BYTES = 256 * limits.KIB
FLUSH_SECONDS = 0.5
PATIENCE_SECONDS = 10.0
"""The longest that anyone waits for a store that hangs."""
_TRANSACTION_UPDATES = 1000
_LOG_SECONDS = 10.0


class Losses:
    """Counts what could not be recorded, and logs it without flooding the log."""

    def __init__(self) -> None:
        self.count = 0
        self._lock = threading.Lock()
        self._logged = 0
        self._quiet_until = 0.0

    def add(self, count: int, why: str) -> None:
        with self._lock:
            self.count += count
            if not count or time.monotonic() < self._quiet_until:
                return
            self._logged, self._quiet_until = self.count, time.monotonic() + _LOG_SECONDS
        logger.warning("History could not record something: %s. Lost so far: %d", why, self._logged)

    def log_rest(self) -> None:
        if self.count > self._logged:
            self._logged = self.count
            logger.warning("History could not record everything. Lost in all: %d", self.count)


@dataclass(slots=True)
class _Recording:
    """One run in the writer's care.

    It has at most one update on its way to the store. Later events gather in its recorder, which can therefore
    still make up for that update if the store refuses it.
    """

    owner: str
    recorder: Recorder
    sent: RunUpdate | None = None
    sent_bytes: int = 0
    ending: tuple[Outcome, int] | None = None
    """How and when it ended, until its last update is made."""
    ended: bool = False


class Writer:
    """Any thread or event loop may call it. Only `flush` and `close` wait for the store.

    With `heartbeat`, each live run is given a sign of life every so many seconds.
    """

    def __init__(self, store: Store, losses: Losses | None = None, *, heartbeat: float = math.inf) -> None:
        self.losses = losses or Losses()
        self.backlog_bytes = 0
        """Roughly how much is not committed yet."""
        self.failing = False
        """Whether the last commit found the store unavailable."""
        self._store = store
        self._heartbeat = heartbeat
        self._changed = threading.Condition()
        self._runs: dict[str, _Recording] = {}
        self._behind: dict[str, _Recording] = {}
        """The runs that have something to commit."""
        self._urgent: set[str] = set()
        """The runs to commit before the next regular round. The others go on gathering."""
        self._due = math.inf
        self._beat_at = time.monotonic() + heartbeat
        self._rounds_begun = self._rounds_ended = 0
        self._closing = self._closed = False
        self._thread = threading.Thread(target=self._run, name="turnlog-writer", daemon=True)
        self._thread.start()

    @property
    def backlog_runs(self) -> int:
        return len(self._behind)

    def is_behind(self, run_id: str) -> bool:
        return run_id in self._behind

    def begin(self, owner: str, recorder: Recorder) -> bool:
        """From here on, change the recorder only through this writer. False once the writer is closed."""
        with self._changed:
            if self._closing:
                return False
            if not self._runs:
                self._beat_at = time.monotonic() + self._heartbeat
            recording = self._runs[recorder.run.id] = _Recording(owner, recorder)
            self._grew(recording, 0)
            return True

    def feed(self, recorder: Recorder, *events: Event, urgent: bool = False, **facts: Any) -> None:
        """Commit these within half a second, or with `urgent` at once. `facts` are those of `Recorder.note`.

        What comes after the run's end is dropped.
        """
        with self._changed:
            if not (recording := self._live(recorder)):
                return
            before = recorder.pending_bytes
            try:
                for event in events:
                    recorder.feed(event)
                if facts:
                    recorder.note(**facts)
            finally:
                self._grew(recording, before, urgent=urgent)

    def finish(self, recorder: Recorder, outcome: Outcome) -> None:
        """End the run with the next commit. The first end wins."""
        with self._changed:
            if recording := self._live(recorder):
                recording.ending, recording.ended = (outcome, recorder.clock()), True
                self._grew(recording, recorder.pending_bytes)

    def release(self, recorder: Recorder) -> tuple[RunUpdate, ...] | None:
        """Give a live run back to a caller that will store its end, with the update that may not be committed."""
        with self._changed:
            if not (recording := self._live(recorder)):
                return None
            del self._runs[recorder.run.id]
            self._behind.pop(recorder.run.id, None)
            self.backlog_bytes -= recorder.pending_bytes + recording.sent_bytes
            return (recording.sent,) if recording.sent else ()

    def flush(self, run_id: str | None = None, patience: float | None = None) -> bool:
        """Wait for one attempt to commit that run, or all of them. False if none was left to make."""
        with self._changed:
            if self._closed or not (self.is_behind(run_id) if run_id else self._behind):
                return False
            if run_id:
                self._urgent.add(run_id)
            else:
                self._due = 0
            self._changed.notify_all()
            wanted = self._rounds_begun + 1
            self._changed.wait_for(lambda: self._closed or self._rounds_ended >= wanted, patience or PATIENCE_SECONDS)
            return True

    def close(self, end: Callable[[str, Recorder], None] = lambda owner, recorder: None) -> bool:
        """`end` is given each run that is still live, with its owner. False if a call to the store still hangs."""
        with self._changed:
            live = [recording for recording in self._runs.values() if not recording.ended]
        for recording in live:
            end(recording.owner, recording.recorder)
        with self._changed:
            self._closing, self._due = True, 0
            self._changed.notify_all()
        self._thread.join(PATIENCE_SECONDS)
        self.losses.add(self.backlog_runs, "the store was unavailable at shutdown")
        return not self._thread.is_alive()

    def _live(self, recorder: Recorder) -> _Recording | None:
        recording = self._runs.get(recorder.run.id)
        return None if recording is None or recording.ended else recording

    def _grew(self, recording: _Recording, before: int, *, urgent: bool = False) -> None:
        """Schedule the commit of a recorder that had `before` pending bytes."""
        recorder = recording.recorder
        self.backlog_bytes += recorder.pending_bytes - before
        self._behind[recorder.run.id] = recording
        if (urgent or recorder.pending_bytes >= FLUSH_BYTES) and not self.failing:
            self._urgent.add(recorder.run.id)
            self._changed.notify_all()
        if self._due == math.inf:
            self._due = time.monotonic() + FLUSH_SECONDS
            self._changed.notify_all()

    def _run(self) -> None:
        while not self._closed:
            with self._changed:
                while not self._urgent and (pause := self._next_round() - time.monotonic()) > 0:
                    self._changed.wait(None if pause == math.inf else pause)
                last = self._closing
                self._rounds_begun += 1
                chosen = self._choose()
            try:
                # A run's update from a failed round goes first, and what has gathered behind it second.
                for _ in range(2 if self.failing else 1):
                    self._commit(chosen)
                self.failing = False
            except TurnlogError as error:
                if not self.failing:
                    logger.warning("Recording is held up, and will go on once the store is back: %s", error)
                self.failing = True
            except Exception:
                logger.exception("Recording hit a bug, and will be tried again")
                self.failing = True
            with self._changed:
                if self._behind:
                    self._due = min(self._due, time.monotonic() + FLUSH_SECONDS)
                self._rounds_ended += 1
                self._closed = last
                self._changed.notify_all()

    def _next_round(self) -> float:
        return min(self._due, self._beat_at if self._runs else math.inf)

    def _choose(self) -> list[_Recording]:
        """The runs of this round."""
        urgent, self._urgent, now = self._urgent, set(), time.monotonic()
        if now < self._next_round() and not self.failing:
            return [self._behind[run_id] for run_id in urgent if run_id in self._behind]
        if now >= self._beat_at:
            self._beat_at = now + self._heartbeat
            for recording in self._runs.values():
                if not (recording.ended or recording.sent):
                    before = recording.recorder.pending_bytes
                    recording.recorder.beat()
                    self._grew(recording, before)
        self._due = math.inf
        return list(self._behind.values())

    def _commit(self, recordings: list[_Recording]) -> None:
        by_owner: dict[str, list[tuple[_Recording, RunUpdate]]] = {}
        for recording in recordings:
            if update := self._next_update(recording):
                by_owner.setdefault(recording.owner, []).append((recording, update))
        for owner, all_of_owner in by_owner.items():
            for start in range(0, len(all_of_owner), _TRANSACTION_UPDATES):
                batch = all_of_owner[start : start + _TRANSACTION_UPDATES]
                refused = commit(self._store, owner, [update for _, update in batch])
                crashpoints.reached("record")
                for each in refused.values():
                    each.log()
                self.losses.add(len(refused), "the store refused it")
                with self._changed:
                    for recording, update in batch:
                        self._settle(recording, update, refused=update.run_id in refused)

    def _next_update(self, recording: _Recording) -> RunUpdate | None:
        recorder = recording.recorder
        with self._changed:
            if recorder.run.id not in self._behind:
                return None
            if not recording.sent:
                recording.sent_bytes, ending, recording.ending = recorder.pending_bytes, recording.ending, None
                recording.sent = recorder.finish(ending[0], at=ending[1]) if ending else recorder.drain()
            if not recording.sent:
                del self._behind[recorder.run.id]
            return recording.sent

    def _settle(self, recording: _Recording, update: RunUpdate, *, refused: bool) -> None:
        recorder = recording.recorder
        if update.run_id not in self._runs:  # it was released meanwhile
            return
        self.backlog_bytes -= recording.sent_bytes
        recording.sent, recording.sent_bytes = None, 0
        if refused:
            recorder.mark_gap(update)
        if update.end:
            del self._runs[update.run_id]
        if not (recorder.pending_bytes or recording.ending):
            del self._behind[update.run_id]
