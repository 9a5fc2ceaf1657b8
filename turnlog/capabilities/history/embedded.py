"""History inside another program: its store, its lease, its writer and its upkeep, opened and closed as one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import tzinfo
from pathlib import Path
from typing import Any, ClassVar

from turnlog.model import limits
from turnlog.model.clock import SteadyClock
from turnlog.model.errors import Code, Failure, TurnlogError
from turnlog.model.events import Event, Outcome
from turnlog.model.ids import Prefix, new_id
from turnlog.model.records import Run
from turnlog.model.states import RunStatus
from turnlog.storage.contract import Store
from turnlog.storage.folders import StateFolder
from turnlog.storage.leases import Lease, Role
from turnlog.storage.open import sqlite_path
from turnlog.storage.outbox import Ending, Outbox

from .open_run import Sink
from .query.queries import Queries
from .query.sources import ServerInfo
from .record import writer
from .record.orphans import HEARTBEAT_SECONDS
from .record.publication import Publisher
from .record.recorder import Recorder
from .redaction.redactor import Redactor
from .upkeep.housekeeper import Housekeeper
from .upkeep.retention import Retention, SessionFiles

# Past either of these nothing new begins. What has begun can always end.
BACKLOG_BYTES = 64 * limits.MIB
BACKLOG_RUNS = 10_000

_STOPPED = Outcome.failed(Failure(Code.INTERRUPTED, "The program that ran this stopped before it ended."))
_BEHIND = "the store is too far behind"


def state_beside(database: str | Store) -> Path | None:
    """The folder for leases and the outbox that goes with a SQLite file."""
    path = sqlite_path(database) if isinstance(database, str) else None
    return path and path.with_name(f"{path.name}.state")


class _RunSink(Sink):
    def __init__(self, history: "Embedded", owner: str, recorder: Recorder) -> None:
        self.redactor, self.clock = history.redactor, recorder.clock
        self._history = history
        self._owner = owner
        self._recorder = recorder

    def has_room(self) -> bool:
        return self._history.has_room()

    def feed(self, *events: Event, **facts: Any) -> None:
        self._history.writer.feed(self._recorder, *events, **facts)

    def end(self, outcome: Outcome) -> None:
        self._history.end_run(self._owner, self._recorder, outcome)


class Embedded(ABC):
    """A history that a program writes to. Opening and closing block.

    With no `state` folder there is no lease, so other hosts go by heartbeats alone.
    """

    role: ClassVar[Role]

    def __init__(
        self,
        store: Store,
        redactor: Redactor,
        *,
        state: Path | None,
        retention: Retention,
        losses: writer.Losses | None = None,
        chore: Callable[[], None] = lambda: None,
        files: Callable[[], SessionFiles] | None = None,
        lag: Callable[[], int] | None = None,
    ) -> None:
        """`files` is for the user's own history, whose sessions have files.

        `lag` is for a program that learns of events late: it tells how many milliseconds ago the current one happened.
        """
        self._lag = lag
        self.store = store
        self.redactor = redactor
        self._lease: Lease | None = None
        self._publisher: Publisher | None = None
        self._machine_id = new_id(Prefix.MACHINE, store.now())
        self._lease_id = f"{new_id(Prefix.LEASE, store.now())}.{self.role}"
        self._closed = False
        if state:
            self._take_lease(StateFolder(state))
        self.writer = writer.Writer(store, losses, heartbeat=HEARTBEAT_SECONDS)
        self._housekeeper = Housekeeper(store, self._machine_id, self._lease, self._publisher, retention, files, chore)

    def _take_lease(self, state: StateFolder) -> None:
        try:
            self._machine_id = state.machine_id()
            self._lease = Lease(state.leases, self.role)
        except OSError as error:
            message = f"The folder {state.root} cannot be used ({error.strerror}). Make it writable, or name another."
            raise TurnlogError(Code.STORAGE_UNAVAILABLE, message, retryable=False) from error
        self._lease_id = self._lease.id
        self._publisher = Publisher(self.store, Outbox(state.outbox))

    def queries(
        self,
        zone: tzinfo,
        prefix: str = "",
        before: Callable[[], object] = lambda: None,
        view: Store | None = None,
        server: ServerInfo | None = None,
    ) -> Queries:
        """Each read first waits, but not for ever, until dead processes' runs have ended and ours are committed.

        With a `view` of the store they read that alone, and not the outbox, which holds anyone's ends.
        """

        def catch_up() -> None:
            before()
            self._housekeeper.reconciled.wait(writer.PATIENCE_SECONDS)
            self.writer.flush()

        store, publisher = (view, None) if view else (self.store, self._publisher)
        return Queries(store, publisher, self.redactor, zone=zone, prefix=prefix, server=server, before_read=catch_up)

    @property
    def _full(self) -> bool:
        return self.writer.backlog_bytes > BACKLOG_BYTES or self.writer.backlog_runs > BACKLOG_RUNS

    @abstractmethod
    def has_room(self) -> bool:
        """Whether a run, a call or a request may begin."""

    @abstractmethod
    def end_run(self, owner: str, recorder: Recorder, outcome: Outcome) -> None: ...

    def begin_run(self, owner: str, prompt: str | None, **fields: Any) -> tuple[str, Sink]:
        """The run's id, and where its events go. `fields` are those of a `Run`, all but the title redacted already."""
        now, lag = self.store.now(), self._lag
        steady = SteadyClock(self.store.now, now)
        clock, now = (lambda: steady() - lag(), now - lag()) if lag else (steady, now)
        run = Run(
            id=new_id(Prefix.RUN, now),
            status=RunStatus.RUNNING,
            created_at=now,
            started_at=now,
            machine_id=self._machine_id,
            lease_id=self._lease_id,
            **fields,
        )
        recorder = Recorder(run, self.redactor, clock, opened=True, prompt=prompt)
        if self._closed or not self._begin(owner, recorder):
            raise TurnlogError(Code.STORAGE_UNAVAILABLE, "This history is closed. Open it again.", retryable=False)
        return run.id, _RunSink(self, owner, recorder)

    def _begin(self, owner: str, recorder: Recorder) -> bool:
        return self.writer.begin(owner, recorder)

    def close(self) -> bool:
        """Live runs end as interrupted. False if a call to the store still hangs, which closing it would wait for."""
        self._closed = True
        self._housekeeper.stop()
        written = self.writer.close(lambda owner, recorder: self.end_run(owner, recorder, _STOPPED))
        stopped = self._housekeeper.join(writer.PATIENCE_SECONDS if written else 0)
        if self._publisher and self._publisher.behind:
            self._publisher.replay()
        if self._lease:
            self._lease.release()
        self.writer.losses.log_rest()
        return written and stopped


class BestEffortHistory(Embedded):
    """For the plugin: nothing waits for the store, and what finds no room is counted as lost."""

    role = Role.PLUGIN

    def has_room(self) -> bool:
        if full := self._full:
            self.writer.losses.add(1, _BEHIND)
        return not full

    def end_run(self, owner: str, recorder: Recorder, outcome: Outcome) -> None:
        self.writer.finish(recorder, outcome)


class DurableHistory(Embedded):
    """For `Logbook`: a run's start and end wait for the disk, and nothing is dropped."""

    role = Role.COMMAND

    def has_room(self) -> bool:
        if self._full and self.writer.flush() and self._full:
            raise TurnlogError(Code.STORAGE_UNAVAILABLE, f"Nothing more can be recorded: {_BEHIND}. Try again later.")
        return True

    def _begin(self, owner: str, recorder: Recorder) -> bool:
        if opening := recorder.drain():
            self.store.record(owner, [opening])
        return super()._begin(owner, recorder)

    def end_run(self, owner: str, recorder: Recorder, outcome: Outcome) -> None:
        if not self._publisher:
            self.writer.finish(recorder, outcome)
            self.writer.flush(recorder.run.id)
        elif (earlier := self.writer.release(recorder)) is not None:
            self._publisher.publish(Ending(owner, (*earlier, recorder.finish(outcome)), recorder.call_count))
