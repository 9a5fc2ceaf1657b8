"""Group commits for a program that embeds turnlog. They have their own thread, so any thread or loop may record."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable

from turnlog.model import limits
from turnlog.model.errors import TurnlogError
from turnlog.model.events import Event, Outcome
from turnlog.model.updates import RunUpdate
from turnlog.storage.contract import Store

from .commits import FLUSH_BYTES, FLUSH_SECONDS, PendingUpdate, write_entries
from .recorder import Recorder

logger = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 30.0
PATIENCE_SECONDS = 10.0
BACKLOG_BYTES = 64 * limits.MIB
BACKLOG_UPDATES = 10_000
_LOG_SECONDS = 10.0
_END_BYTES = 300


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


class Writer:
    """Only `flush` and `close` ever wait for the store."""

    def __init__(self, store: Store, losses: Losses) -> None:
        self.losses = losses
        self._store = store
        self._changed = threading.Condition()
        self._live: dict[Recorder, str] = {}
        self._dirty: dict[Recorder, None] = {}
        self._backlog: list[PendingUpdate] = []
        self._deferred: deque[Callable[[], object]] = deque()
        self._deferred_bytes = 0
        self._stepping = threading.Lock()
        self._bytes = 0
        self._rounds_begun = self._rounds_ended = self._round_wanted = 0
        self._failing = self._closing = False
        self._beat_at = time.monotonic() + HEARTBEAT_SECONDS
        self._thread = threading.Thread(target=self._run, name="turnlog-writer", daemon=True)
        self._thread.start()

    @property
    def pending(self) -> bool:
        return self._bytes > 0

    @property
    def full(self) -> bool:
        """Whether nothing new should begin. What has begun can always end."""
        return self._bytes > BACKLOG_BYTES or len(self._backlog) + len(self._deferred) > BACKLOG_UPDATES

    def defer(self, step: Callable[[], object], size: int) -> bool:
        """Have `step`, which holds about `size` bytes, taken just before the next commit. False once it is closed."""
        with self._changed:
            if not self._closing:
                self._deferred.append(step)
                self._deferred_bytes += size + _END_BYTES
                self._grow(size + _END_BYTES)
            return not self._closing

    def add(self, owner: str, update: RunUpdate, size: int) -> None:
        """A whole run, from a deferred step."""
        with self._changed:
            self._backlog.append(PendingUpdate(owner, update, size + _END_BYTES))
            self._grow(size + _END_BYTES)

    def begin(self, owner: str, recorder: Recorder) -> bool:
        with self._changed:
            if self._closing:
                return False
            self._live[recorder] = owner
            self._dirty[recorder] = None
            self._grow(recorder.pending_bytes)
            return True

    def feed(self, recorder: Recorder, *events: Event) -> None:
        """Events for a run that has ended are dropped."""
        with self._changed:
            if recorder in self._live:
                before = recorder.pending_bytes
                self._dirty[recorder] = None
                try:
                    for event in events:
                        recorder.feed(event)
                finally:
                    self._grow(recorder.pending_bytes - before)

    def finish(self, recorder: Recorder, outcome: Outcome) -> None:
        """End the run with the next commit. The first end wins."""
        with self._changed:
            if (owner := self._live.pop(recorder, None)) is not None:
                self._dirty.pop(recorder, None)
                before = recorder.pending_bytes
                update = recorder.finish(outcome)
                added = _END_BYTES + len(update.end.result or "" if update.end else "")
                self._backlog.append(PendingUpdate(owner, update, before + added))
                self._grow(added)

    def release(self, recorder: Recorder, outcome: Outcome) -> tuple[RunUpdate, ...]:
        """End the run, and hand over its updates that are not known to be committed. None if it had ended."""
        with self._changed:
            if self._live.pop(recorder, None) is None:
                return ()
            self._dirty.pop(recorder, None)
            mine = [entry for entry in self._backlog if entry.update.run_id == recorder.run.id]
            self._backlog = [entry for entry in self._backlog if entry.update.run_id != recorder.run.id]
            self._bytes -= recorder.pending_bytes + sum(entry.size for entry in mine)
            return (*(entry.update for entry in mine), recorder.finish(outcome))

    def flush(self) -> None:
        """Wait for one attempt to commit all that is known so far, but not for ever."""
        with self._changed:
            if self.pending and self._thread.is_alive():
                wanted = self._round_wanted = self._rounds_begun + 1
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._rounds_ended >= wanted, PATIENCE_SECONDS)

    def close(self, end: Callable[[str, Recorder], None]) -> bool:
        """`end` is given each run that is still live, with its owner. False if the store has not let go yet."""
        self._take_deferred()
        with self._changed:
            live = list(self._live.items())
        for recorder, owner in live:
            end(owner, recorder)
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join(PATIENCE_SECONDS)
        with self._changed:
            unwritten = {entry.update.run_id for entry in self._backlog if not entry.done}
        self.losses.add(len(unwritten), "the store was unavailable at shutdown")
        return not self._thread.is_alive()

    def _grow(self, size: int) -> None:
        before, self._bytes = self._bytes, self._bytes + size
        if not before or before < FLUSH_BYTES <= self._bytes:
            self._changed.notify_all()

    def _wanted(self) -> bool:
        return self._closing or self._round_wanted > self._rounds_begun

    def _run(self) -> None:
        last = False
        while not last:
            with self._changed:
                idle = self._beat_at - time.monotonic() if self._live else None
                self._changed.wait_for(lambda: self.pending or self._wanted(), idle)
                self._changed.wait_for(
                    lambda: self._wanted() or (self._bytes >= FLUSH_BYTES and not self._failing), FLUSH_SECONDS
                )
                last = self._closing
                self._rounds_begun += 1
            self._take_deferred()
            with self._changed:
                self._gather()
                entries = list(self._backlog)
            self._write(entries)
            with self._changed:
                self._bytes -= sum(entry.size for entry in self._backlog if entry.done)
                self._backlog = [entry for entry in self._backlog if not entry.done]
                self._rounds_ended += 1
                self._changed.notify_all()

    def _take_deferred(self) -> None:
        with self._stepping:
            with self._changed:
                steps, self._deferred = self._deferred, deque()
                size, self._deferred_bytes = self._deferred_bytes, 0
            while steps:
                try:
                    steps.popleft()()  # What it holds goes now, before the host's garbage collector finds it old.
                except Exception as error:
                    logger.debug("A deferred step failed", exc_info=True)
                    self.losses.add(1, f"{type(error).__name__}: {error}")
            with self._changed:
                self._bytes -= size

    def _gather(self) -> None:
        for recorder in self._dirty:
            size = recorder.pending_bytes
            if update := recorder.drain():
                self._backlog.append(PendingUpdate(self._live[recorder], update, size))
        self._dirty.clear()
        if time.monotonic() >= self._beat_at and not self._failing:
            self._beat_at, now = time.monotonic() + HEARTBEAT_SECONDS, self._store.now()
            for recorder, owner in self._live.items():
                self._backlog.append(PendingUpdate(owner, RunUpdate(run_id=recorder.run.id, at=now), _END_BYTES))
                self._bytes += _END_BYTES

    def _write(self, entries: list[PendingUpdate]) -> None:
        try:
            write_entries(self._store, entries)
        except TurnlogError as error:
            if not self._failing:
                logger.warning("Recording is held up, and will go on once the store is back: %s", error)
            self._failing = True
        else:
            self._failing = False
        self.losses.add(sum(entry.refused for entry in entries), "the store refused it")
