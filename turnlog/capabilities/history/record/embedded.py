"""History inside another program: its store, its lease, its writer and its upkeep, opened and closed as one."""

import json
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

from turnlog.model.clock import SECOND, Clock
from turnlog.model.errors import Code, Failure, TurnlogError
from turnlog.model.events import Called, Event, Outcome
from turnlog.model.ids import Prefix, new_id
from turnlog.model.records import Run
from turnlog.model.states import RunStatus
from turnlog.model.updates import RunUpdate
from turnlog.storage.contract import Store
from turnlog.storage.folders import StateFolder
from turnlog.storage.leases import Lease, Role
from turnlog.storage.open import sqlite_path
from turnlog.storage.outbox import Ending, Outbox

from ..open_run import OpenCall, OpenRun, Sink
from ..query.overlay import Overlay
from ..redaction.redactor import Redactor
from ..upkeep import retention as pruning
from .orphans import Vanished, cut_off
from .publication import Publisher
from .recorder import Recorder
from .writer import HEARTBEAT_SECONDS, PATIENCE_SECONDS, Losses, Writer

logger = logging.getLogger(__name__)

UPKEEP_SECONDS = 5.0
SWEEP_SECONDS = HEARTBEAT_SECONDS

_DIED = Failure(Code.INTERRUPTED, "The process that ran this died before it ended.")
_STOPPED = Outcome.failed(Failure(Code.INTERRUPTED, "The program that ran this stopped before it ended."))
_BEHIND = "the store is too far behind"
_OWN_CALL = "own"


def end_of_dead(run: Run, failure: Failure) -> RunUpdate:
    """The last update of a run whose host has died."""
    return cut_off(run, _DIED if failure.code is Code.INTERRUPTED else failure)


def state_beside(database: str | Store) -> Path | None:
    """The folder for leases and the outbox that goes with a SQLite file."""
    path = sqlite_path(database) if isinstance(database, str) else None
    return path and path.with_name(f"{path.name}.state")


class _Recorded(Sink):
    def __init__(self, history: "Embedded", owner: str, recorder: Recorder) -> None:
        self.redactor, self.clock = history.redactor, history.store.now
        self._history = history
        self._owner = owner
        self._recorder = recorder

    def admits(self) -> bool:
        return self._history.has_room()

    def feed(self, *events: Event) -> None:
        self._history.writer.feed(self._recorder, *events)

    def end(self, outcome: Outcome) -> None:
        self._history.end_run(self._owner, self._recorder, outcome)


class Embedded:
    """With `published`, a run's start and end wait for the disk, and nothing is dropped. Without, nothing waits.

    With no `state` folder there is no lease, so other hosts go by heartbeats alone. Opening and closing block.
    """

    def __init__(
        self,
        store: Store,
        redactor: Redactor,
        *,
        state: Path | None,
        published: bool,
        retention: pruning.Retention,
        losses: Losses,
        chore: Callable[[], None] = lambda: None,
    ) -> None:
        self.store = store
        self.redactor = redactor
        self._published = published
        self._retention = retention
        self._chore = chore
        self._last_problem = ""
        self._lease: Lease | None = None
        self._publisher: Publisher | None = None
        self._machine_id = new_id(Prefix.MACHINE, store.now())
        self._lease_id = f"{new_id(Prefix.LEASE, store.now())}.{Role.PLUGIN}"
        if state:
            self._settle_in(StateFolder(state))
        self.rows = Overlay(store, self._publisher if published else None)
        self.writer = Writer(store, losses)
        self._vanished = Vanished(store, self._machine_id)
        self._closing = threading.Event()
        self._reconciled = threading.Event()
        self._upkeep = threading.Thread(target=self._keep_up, name="turnlog-upkeep", daemon=True)
        self._upkeep.start()

    def _settle_in(self, state: StateFolder) -> None:
        try:
            self._machine_id = state.machine_id()
            self._lease = Lease(state.leases, Role.COMMAND if self._published else Role.PLUGIN)
        except OSError as error:
            message = f"The folder {state.root} cannot be used ({error.strerror}). Make it writable, or name another."
            raise TurnlogError(Code.STORAGE_UNAVAILABLE, message, retryable=False) from error
        self._lease_id = self._lease.id
        self._publisher = Publisher(self.store, Outbox(state.outbox))

    @property
    def behind(self) -> bool:
        return self.writer.pending or not self._reconciled.is_set()

    def catch_up(self) -> None:
        """Before a read: wait, but not for ever, until dead processes' runs have ended and ours are committed."""
        self._reconciled.wait(PATIENCE_SECONDS)
        self.writer.flush()

    def has_room(self) -> bool:
        if not self.writer.full:
            return True
        if not self._published:
            self.writer.losses.add(1, _BEHIND)
            return False
        self.writer.flush()
        if self.writer.full:
            raise TurnlogError(Code.STORAGE_UNAVAILABLE, f"Nothing more can be recorded: {_BEHIND}. Try again later.")
        return True

    def new_run(self, at: int, **fields: Any) -> Run:
        """One of this process's, not yet recorded."""
        return Run(
            id=new_id(Prefix.RUN, at),
            status=RunStatus.RUNNING,
            created_at=at,
            started_at=at,
            machine_id=self._machine_id,
            lease_id=self._lease_id,
            **fields,
        )

    def begin_run(self, owner: str, prompt: str | None, **fields: Any) -> OpenRun:
        """`fields` are those of a `Run`. Their texts, but for the title, must be redacted already."""
        if not self.has_room():
            return OpenRun()
        run = self.new_run(self.store.now(), **fields)
        return OpenRun(run.id, self._begin(owner, run, prompt, self.store.now))

    def begin_call(self, owner: str, run: Run, name: str, arguments: str, clock: Clock) -> tuple[OpenRun, OpenCall]:
        """A run and its own tool call, after the fact. They found room when they began, and do not ask again."""
        sink = self._begin(owner, run, arguments, clock)
        sink.feed(Called(key=_OWN_CALL, name=name, arguments=json.loads(arguments)))
        return OpenRun(run.id, sink), OpenCall(sink, _OWN_CALL)

    def _begin(self, owner: str, run: Run, prompt: str | None, clock: Clock) -> Sink:
        recorder = Recorder(run, self.redactor, clock, opened=True, prompt=prompt)
        if self._published and not self._closing.is_set() and (opening := recorder.drain()):
            self.store.record(owner, [opening])
            recorder.note()  # wakes the writer, which owes each live run a heartbeat
        if not self.writer.begin(owner, recorder):
            raise TurnlogError(Code.STORAGE_UNAVAILABLE, "This history is closed. Open it again.", retryable=False)
        return _Recorded(self, owner, recorder)

    def end_run(self, owner: str, recorder: Recorder, outcome: Outcome) -> None:
        if not (self._published and self._publisher):
            self.writer.finish(recorder, outcome)
            if self._published:
                self.writer.flush()
        elif updates := self.writer.release(recorder, outcome):
            self._publisher.publish(Ending(owner, updates, recorder.call_count))

    def close(self) -> bool:
        """Live runs end as interrupted. False if a call to the store still hangs, which closing it would wait for."""
        self._closing.set()
        written = self.writer.close(lambda owner, recorder: self.end_run(owner, recorder, _STOPPED))
        self._upkeep.join(PATIENCE_SECONDS if written else 0)
        if self._publisher and self._publisher.behind:
            self._publisher.replay()
        if self._lease:
            self._lease.release()
        self.writer.losses.log_rest()
        return written and not self._upkeep.is_alive()

    def _reconcile(self) -> None:
        if self._publisher and self._lease:
            self._publisher.replay()
            for owner in self.store.owners(live=True):
                self._publisher.reconcile(owner, self._machine_id, self._lease, closing=end_of_dead)
            self._lease.remove_dead()

    def _keep_up(self) -> None:
        sweep_at = prune_at = 0.0
        while True:
            self._attempt(self._reconcile)
            self._reconciled.set()
            self._attempt(self._chore)
            if time.monotonic() >= sweep_at:
                self._attempt(self._vanished.sweep)
                sweep_at = time.monotonic() + SWEEP_SECONDS
            if not self._retention.keeps_all and time.monotonic() >= prune_at:
                prune_at = time.monotonic() + pruning.INTERVAL / SECOND
                self._attempt(lambda: pruning.enforce(self.store, self._retention, on_deleted=self._stop_if_closing))
            if self._closing.wait(UPKEEP_SECONDS):
                return

    def _stop_if_closing(self, _: object) -> None:
        if self._closing.is_set():
            raise CancelledError

    def _attempt(self, step: Callable[[], None]) -> None:
        try:
            step()
        except CancelledError:
            pass
        except (TurnlogError, OSError) as error:
            if str(error) != self._last_problem:
                logger.warning("The upkeep of history failed, and will be tried again: %s", error)
            self._last_problem = str(error)
        except Exception:
            logger.exception("The upkeep of history failed, and will be tried again")
