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
class PendingUpdate:
    owner: str
    update: RunUpdate
    size: int
    done: bool = False
    refused: bool = False
    """By the store, for good."""


def is_passing(error: BaseException) -> bool:
    """Whether the same call to the store may work later."""
    return isinstance(error, TurnlogError) and error.code is Code.STORAGE_UNAVAILABLE and error.failure.retryable


def write_entries(store: Store, entries: list[PendingUpdate]) -> None:
    """Mark each entry that is done. It blocks, and raises only what `is_passing`."""
    by_owner: dict[str, list[PendingUpdate]] = {}
    for entry in entries:
        by_owner.setdefault(entry.owner, []).append(entry)
    for group in by_owner.values():
        for start in range(0, len(group), _TRANSACTION_UPDATES):
            _write_together(store, group[start : start + _TRANSACTION_UPDATES])


def _write_together(store: Store, entries: list[PendingUpdate]) -> None:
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
        self._dirty: dict[str, tuple[str, Recorder]] = {}
        self._hurried: set[str] = set()
        """The runs that a round before its time is for. The others go on gathering."""
        self._backlog: list[PendingUpdate] = []
        self._work = anyio.Event()
        self._urgent = anyio.Event()
        self._next_round = anyio.Event()
        self._failing = False
        self._own_thread = anyio.CapacityLimiter(1)  # a crowd of readers must not starve the writer
        self.backlog_bytes = 0

    def touch(self, owner: str, recorder: Recorder, *, urgent: bool = False) -> None:
        """The recorder has news. It is committed within half a second; with `urgent`, at once."""
        self._dirty[recorder.run.id] = (owner, recorder)
        self._work.set()
        if urgent or recorder.pending_bytes >= FLUSH_BYTES:
            self._hurry(recorder.run.id)

    def _hurry(self, run_id: str) -> None:
        self._hurried.add(run_id)
        self._work.set()
        self._urgent.set()

    def release(self, recorder: Recorder) -> list[RunUpdate]:
        """Hand back the run's updates that are not known to be committed, and commit no more of them."""
        self._dirty.pop(recorder.run.id, None)
        mine = [entry for entry in self._backlog if entry.update.run_id == recorder.run.id]
        for entry in mine:
            entry.done = True
        self._drop_done()
        return [entry.update for entry in mine]

    async def flush(self, run_id: str) -> None:
        """Commit what is known of that run. A store that is slow or down holds this up for a second at most."""
        behind = run_id in self._dirty or any(entry.update.run_id == run_id for entry in self._backlog)
        if behind and not self._failing:
            self._hurry(run_id)
            with anyio.move_on_after(_PATIENCE_SECONDS):
                await self._next_round.wait()

    async def room(self, recorder: Recorder) -> None:
        """Wait while too much is uncommitted."""
        while self.backlog_bytes > BACKLOG_BYTES or recorder.pending_bytes > 4 * FLUSH_BYTES:
            self._hurry(recorder.run.id)
            await self._next_round.wait()

    async def run(self) -> None:
        while True:
            await self._work.wait()
            due = anyio.current_time() + FLUSH_SECONDS
            while anyio.current_time() < due:
                with anyio.CancelScope(deadline=due) as wait:
                    await (anyio.sleep_forever() if self._failing else self._urgent.wait())
                if wait.cancelled_caught:
                    break
                await self.commit(everything=False)
            await self.commit()

    async def commit(self, *, everything: bool = True) -> None:
        """One round: of all runs, or of the hurried ones."""
        hurried, self._hurried = self._hurried, set()
        for run_id in [each for each in self._dirty if everything or each in hurried]:
            owner, recorder = self._dirty.pop(run_id)
            size = recorder.pending_bytes
            if update := recorder.drain():
                self._backlog.append(PendingUpdate(owner, update, size))
                self.backlog_bytes += size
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
        self._backlog = [entry for entry in self._backlog if not entry.done]
        self.backlog_bytes = sum(entry.size for entry in self._backlog)
