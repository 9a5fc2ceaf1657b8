"""Group commits: the updates of many recorders go to the store together, and are kept until it has them."""

import logging
from dataclasses import dataclass

import anyio
import anyio.to_thread

from turnlog.model import limits
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.updates import RunUpdate
from turnlog.storage import crashpoints
from turnlog.storage.contract import Store

from .recorder import Recorder

logger = logging.getLogger(__name__)

FLUSH_BYTES = 256 * limits.KIB
FLUSH_SECONDS = 0.5
BACKLOG_BYTES = 8 * limits.MIB
_PATIENCE_SECONDS = 1.0
_TRANSACTION_UPDATES = 1000


@dataclass(slots=True)
class Entry:
    owner: str
    update: RunUpdate
    size: int
    done: bool = False
    refused: bool = False
    """By the store, for good."""


def is_passing(error: BaseException) -> bool:
    """Whether the same call to the store may work later."""
    return isinstance(error, TurnlogError) and error.code is Code.STORAGE_UNAVAILABLE and error.failure.retryable


def write_entries(store: Store, entries: list[Entry]) -> None:
    """Mark each entry that is done. It blocks, and raises only what `is_passing`."""
    by_owner: dict[str, list[Entry]] = {}
    for entry in entries:
        by_owner.setdefault(entry.owner, []).append(entry)
    for group in by_owner.values():
        for start in range(0, len(group), _TRANSACTION_UPDATES):
            _write_together(store, group[start : start + _TRANSACTION_UPDATES])


def _write_together(store: Store, entries: list[Entry]) -> None:
    try:
        store.record(entries[0].owner, [entry.update for entry in entries])
    except Exception as error:
        if is_passing(error):
            raise
        if len(entries) > 1:  # one bad update must not take the others with it
            for entry in entries:
                _write_together(store, [entry])
        else:
            entries[0].refused = True
            logger.exception("An update of %s could not be recorded", entries[0].update.run_id)
    crashpoints.reached("record")
    for entry in entries:
        entry.done = True


class GroupCommit:
    """Belongs to one event loop, in which `run` must be running."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._dirty: dict[Recorder, str] = {}
        self._backlog: list[Entry] = []
        self._work = anyio.Event()
        self._urgent = anyio.Event()
        self._next_round = anyio.Event()
        self._failing = False
        self._own_thread = anyio.CapacityLimiter(1)  # a crowd of readers must not starve the writer
        self.backlog_bytes = 0
        self.lost = 0
        """Updates that the store refused for good."""

    def touch(self, owner: str, recorder: Recorder, *, urgent: bool = False) -> None:
        """The recorder has news. It is committed within half a second; with `urgent`, at once."""
        self._dirty[recorder] = owner
        self._work.set()
        if urgent or recorder.pending_bytes >= FLUSH_BYTES:
            self._urgent.set()

    def add(self, owner: str, update: RunUpdate, size: int) -> None:
        """Queue an update that is already made, such as a last one. `size` is roughly its bytes."""
        self._backlog.append(Entry(owner, update, size))
        self.backlog_bytes += size
        self._work.set()
        if self.backlog_bytes >= FLUSH_BYTES:
            self._urgent.set()

    def release(self, recorder: Recorder) -> list[RunUpdate]:
        """Hand back the run's updates that are not known to be committed, and commit no more of them."""
        self._dirty.pop(recorder, None)
        mine = [entry for entry in self._backlog if entry.update.run_id == recorder.run.id]
        for entry in mine:
            entry.done = True
        self._drop_done()
        return [entry.update for entry in mine]

    async def flush(self) -> None:
        """Commit what is known so far. A store that is slow or down holds this up for a second at most."""
        if (self._dirty or self._backlog) and not self._failing:
            self._work.set()
            self._urgent.set()
            with anyio.move_on_after(_PATIENCE_SECONDS):
                await self._next_round.wait()

    async def room(self, recorder: Recorder) -> None:
        """Wait while too much is uncommitted."""
        while self.backlog_bytes > BACKLOG_BYTES or recorder.pending_bytes > 4 * FLUSH_BYTES:
            self._work.set()
            self._urgent.set()
            await self._next_round.wait()

    async def run(self) -> None:
        while True:
            await self._work.wait()
            with anyio.move_on_after(FLUSH_SECONDS):
                await (anyio.sleep_forever() if self._failing else self._urgent.wait())
            await self.commit()

    async def commit(self) -> None:
        """One round. Call it once more after `run` was cancelled."""
        dirty, self._dirty = self._dirty, {}
        for recorder, owner in dirty.items():
            size = recorder.pending_bytes
            if update := recorder.drain():
                self.add(owner, update, size)
        self._work, self._urgent = anyio.Event(), anyio.Event()
        this_round, self._next_round = self._next_round, anyio.Event()
        try:
            if self._backlog:
                await anyio.to_thread.run_sync(
                    write_entries, self._store, list(self._backlog), limiter=self._own_thread
                )
            self._failing = False
        except TurnlogError as error:
            if not self._failing:
                logger.warning("Recording is held up, and will go on once the store is back: %s", error)
            self._failing = True
            self._work.set()
        finally:
            self._drop_done()
            this_round.set()

    def _drop_done(self) -> None:
        self.lost += sum(entry.refused for entry in self._backlog)
        self._backlog = [entry for entry in self._backlog if not entry.done]
        self.backlog_bytes = sum(entry.size for entry in self._backlog)
