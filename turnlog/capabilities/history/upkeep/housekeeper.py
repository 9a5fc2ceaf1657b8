"""The background thread of an embedded history: it ends dead processes' runs, enforces retention and backfills."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError

from turnlog.model.access import LOCAL_OWNER
from turnlog.model.clock import SECOND
from turnlog.model.errors import TurnlogError
from turnlog.model.records import Run
from turnlog.storage.contract import Store
from turnlog.storage.leases import Lease

from ..record.orphans import HEARTBEAT_SECONDS, Vanished, end_of_dead
from ..record.publication import Publisher
from .backfill import backfill_for
from .retention import INTERVAL, Retention, SessionFiles, enforce

logger = logging.getLogger(__name__)

UPKEEP_SECONDS = 5.0
SWEEP_SECONDS = HEARTBEAT_SECONDS


def _is_alone(run: Run) -> bool:
    """Whether it has no session. One that has is left to a supervisor, which also ends its processes."""
    return run.session_id is None


class Housekeeper:
    def __init__(
        self,
        store: Store,
        machine_id: str,
        lease: Lease | None,
        publisher: Publisher | None,
        retention: Retention,
        files: Callable[[], SessionFiles] | None,
        chore: Callable[[], None],
    ) -> None:
        self.reconciled = threading.Event()
        """Set after the first look for dead processes."""
        self._store = store
        self._machine_id = machine_id
        self._lease = lease
        self._publisher = publisher
        self._retention = retention
        self._files = files
        self._chore = chore
        self._last_problem = ""
        self._backfilled = False
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="turnlog-upkeep", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()

    def join(self, seconds: float) -> bool:
        self._thread.join(seconds)
        return not self._thread.is_alive()

    def _run(self) -> None:
        vanished = Vanished(self._store, self._machine_id)
        sweep_at = prune_at = 0.0
        while True:
            self._attempt(self._reconcile)
            self.reconciled.set()
            self._attempt(self._chore)
            if time.monotonic() >= sweep_at:
                self._attempt(vanished.sweep)
                sweep_at = time.monotonic() + SWEEP_SECONDS
            if not self._retention.keeps_all and time.monotonic() >= prune_at:
                prune_at = time.monotonic() + INTERVAL / SECOND
                self._attempt(self._prune)
            next_round = time.monotonic() + UPKEEP_SECONDS
            if not (self._backfilled or self._stopping.is_set()):
                self._attempt(self._backfill)
            if self._stopping.wait(max(0, next_round - time.monotonic())):
                return

    def _backfill(self) -> None:
        self._backfilled = not backfill_for(self._store, UPKEEP_SECONDS, self._stopping.wait)

    def _reconcile(self) -> None:
        if self._publisher and self._lease:
            self._publisher.replay()
            for owner in self._store.owners(live=True):
                self._publisher.reconcile(owner, self._machine_id, self._lease, only=_is_alone, closing=end_of_dead)
            self._lease.remove_dead()

    def _prune(self) -> None:
        """In the user's own history, as its supervisors do. Any other owner there has a retention of its own."""
        owner, files = (LOCAL_OWNER, self._files()) if self._files else (None, None)
        enforce(self._store, self._retention, owner=owner, files=files, on_deleted=self._give_up_if_stopping)

    def _give_up_if_stopping(self, _: object) -> None:
        if self._stopping.is_set():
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
