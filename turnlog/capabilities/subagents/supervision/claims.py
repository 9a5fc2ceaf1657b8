"""One look at this machine's runs and jobs, which claims those that are this process's to take. It all blocks.

A `serve` takes everything. With no `serve`, a process takes what it asked for, and a stdio server also takes the work
of askers that died. A command does not, so that it can exit.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from turnlog.capabilities.history.record.publication import Publisher, failed_update
from turnlog.model import limits
from turnlog.model.access import LOCAL_OWNER
from turnlog.model.errors import Code, Failure
from turnlog.model.records import Run
from turnlog.model.turns import Job, claimable
from turnlog.storage import crashpoints
from turnlog.storage.contract import Store
from turnlog.storage.leases import Lease, Role

from ..catalog.targets import Catalog

_NEVER_CLAIMED = Failure(
    Code.TIMEOUT,
    "No turnlog process was there to start this run within an hour, so it was never sent. Send it again.",
    retryable=True,
)


@dataclass(frozen=True, slots=True)
class Workload:
    live: list[Run]
    expired: list[Run]
    """Those that it found too old to start."""
    jobs: list[Job]
    """Those that this process has claimed."""
    unfinished: frozenset[str]
    """The ids of all live runs and open jobs of the machine."""
    served: bool
    """Whether another process takes the machine's work."""
    orphans: bool


class Claimer:
    def __init__(self, store: Store, publisher: Publisher, catalog: Catalog, lease: Lease) -> None:
        self._store = store
        self._publisher = publisher
        self._catalog = catalog
        self._machine_id = catalog.machine_id
        self._lease = lease
        self._in_line: set[str] = set()
        """Queued runs that had not expired when first seen. They wait for a slot, however long that takes."""

    def claim(self, asked: frozenset[str], is_closing: Callable[[], bool]) -> Workload:
        store, owner, lease = self._store, LOCAL_OWNER, self._lease
        if self._publisher.behind:
            self._publisher.replay()
        served = lease.role is not Role.SERVE and lease.another_serves()

        live = store.live_runs(owner, self._machine_id)
        queued = [run for run in live if run.lease_id is None]
        self._in_line = {run.id for run in queued if run.id in self._in_line or not self._has_expired(run)}
        expired = [run for run in queued if run.id not in self._in_line]
        if expired and (served or lease.an_older_serves()):
            expired = []  # that one may have them in line
        if expired:
            self._expire(expired)
            live = store.live_runs(owner, self._machine_id)

        closing = is_closing()  # asked after the read, or a slot that the shutdown has freed would be filled
        takes = not (served or closing or self._publisher.behind)
        mine = {run.id for run in queued if takes and run.id in self._in_line and self._is_mine(run, asked)}
        if claimable(live, self._catalog.config.max_running, mine):
            live = store.claim_turns(owner, self._machine_id, lease.id, self._catalog.config.max_running, mine)
            crashpoints.reached("claim")

        jobs = store.open_jobs(owner, self._machine_id)
        stays = lease.role is not Role.COMMAND
        return Workload(
            live=live,
            expired=expired,
            jobs=[job for job in jobs if self._claim(job, takes and (stays or job.id in asked), closing)],
            unfinished=frozenset(work.id for works in (live, jobs) for work in works),
            served=served,
            orphans=any(run.lease_id and not lease.alive(run.lease_id) for run in live),
        )

    def _asker(self, run: Run) -> str | None:
        """The lease of the process that took the request, if that was on this machine."""
        turn = self._store.get_turn(LOCAL_OWNER, run.id)
        return turn.origin_lease_id if turn and turn.origin_machine_id == self._machine_id else None

    def _has_expired(self, run: Run) -> bool:
        if self._store.now() - run.created_at <= limits.UNCLAIMED_AGE:
            return False
        return not ((asker := self._asker(run)) and self._lease.alive(asker))

    def _expire(self, runs: Sequence[Run]) -> None:
        store = self._store
        updates = [replace(failed_update(run, _NEVER_CLAIMED, store.now()), if_unclaimed=True) for run in runs]
        store.record(LOCAL_OWNER, updates)

    def _is_mine(self, run: Run, asked: frozenset[str]) -> bool:
        lease = self._lease
        if lease.role is Role.SERVE or run.id in asked:
            return True
        return lease.role is Role.STDIO and (asker := self._asker(run)) is not None and not lease.alive(asker)

    def _claim(self, job: Job, wanted: bool, closing: bool) -> bool:
        """A job that was cut off is finished by whoever finds it."""
        if job.lease_id == self._lease.id:
            return True
        free = wanted if job.lease_id is None else not (closing or self._lease.alive(job.lease_id))
        return free and self._store.claim_job(LOCAL_OWNER, job.id, self._lease.id, job.lease_id)
