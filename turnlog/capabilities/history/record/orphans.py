"""The runs of embedding programs that died, or that vanished together with their lease, as containers do."""

from turnlog.model.clock import MINUTE
from turnlog.model.errors import Code, Failure
from turnlog.model.records import Run
from turnlog.model.updates import RunUpdate
from turnlog.storage.contract import Store
from turnlog.storage.leases import Role

from .publication import failed_update

HEARTBEAT_SECONDS = 30.0
VANISHED_AFTER = 5 * MINUTE

_DIED = Failure(Code.INTERRUPTED, "The process that ran this died before it ended.")
_VANISHED = Failure(
    Code.INTERRUPTED,
    f"The server that ran this was not heard from for {VANISHED_AFTER // MINUTE} minutes. How it ended is not known.",
)


def last_heard(run: Run) -> int:
    return run.last_activity_at or run.created_at


def cut_off(run: Run, failure: Failure) -> RunUpdate:
    """It ends when it was last heard from: the time until someone noticed is no part of its duration."""
    return failed_update(run, failure, last_heard(run))


def end_of_dead(run: Run, failure: Failure) -> RunUpdate:
    """The last update of a run whose program has died."""
    return cut_off(run, _DIED if failure.code is Code.INTERRUPTED else failure)


class Vanished:
    """Ends the runs of plugin hosts that send no heartbeat. A run must be found silent by two sweeps in a row.

    After an outage of the database every run is silent, and the pause lets their live hosts speak first.
    """

    def __init__(self, store: Store, machine_id: str) -> None:
        self._store = store
        self._machine_id = machine_id
        self._suspects: set[str] = set()

    def sweep(self) -> None:
        suspects, self._suspects = self._suspects, set()  # so a sweep that fails starts the count again
        silent: set[str] = set()
        limit = self._store.now() - VANISHED_AFTER
        for owner in self._store.owners(live=True):
            runs = [run for run in self._store.live_runs(owner) if self._judged(run) and last_heard(run) < limit]
            if ends := [cut_off(run, _VANISHED) for run in runs if run.id in suspects]:
                self._store.record(owner, ends)
            silent.update(run.id for run in runs)
        self._suspects = silent

    def _judged(self, run: Run) -> bool:
        """Whether silence may end this run: only another machine's plugin runs are judged so.

        On this machine a lease tells the truth, and a run with an outbox may yet be published.
        """
        return run.machine_id != self._machine_id and (run.lease_id or "").endswith(f".{Role.PLUGIN}")
