"""One pass over this machine's runs and jobs, to claim those that this process should take. It all blocks.

A `serve` takes everything. With no `serve`, a process takes what it asked for, and a stdio server also takes the work
of askers that died. A command does not, so that it can exit, unless its own turn waits on that work.
Whoever asked for a turn has asked for its continuations too.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from turnlog.capabilities.history.query.chains import latest
from turnlog.capabilities.history.record.publication import Publisher, failed_update
from turnlog.model import limits
from turnlog.model.access import LOCAL_OWNER, Access
from turnlog.model.errors import Code, Failure
from turnlog.model.ids import Prefix
from turnlog.model.lifecycle import revocations
from turnlog.model.records import Run
from turnlog.model.turns import SERVER_GONE, Job, JobResult, claimable
from turnlog.model.updates import RunUpdate
from turnlog.model.waiting import Area, could_start_at, is_parked, obstacle, waits_out_a_drain, with_all_ahead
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
    ended: list[str]
    """The runs that it found too old to start, or no longer allowed to."""
    jobs: list[Job]
    """Those that this process has claimed."""
    unfinished: frozenset[str]
    """The ids of all live runs and open jobs of the machine."""
    asked: frozenset[str]
    """The unfinished ones that this process asked for."""
    parked: frozenset[str]
    """Those of `asked` that wait for a time or for another machine, which is not worth staying for."""
    active: bool
    """Whether anything is under way or could start. If not, only a signal or `due_at` brings work."""
    due_at: int | None
    """When the next turn that waits for a time may start."""
    served: bool
    """Whether another process takes the machine's work."""
    orphans: bool
    draining: bool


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

        live, jobs = store.live_runs(owner, self._machine_id), store.open_jobs(owner, self._machine_id)
        now = store.now()
        if ends := [*self._revocations(live, now), *self._expiries(live, _ready(live, jobs, now), served, now)]:
            store.record(owner, ends)
            live = store.live_runs(owner, self._machine_id)
        asked = self._still_asked(asked, live, jobs)

        closing = is_closing()  # asked after the read, or a slot that the shutdown has freed would be filled
        draining = self._catalog.draining
        takes = not (served or closing or self._publisher.behind)
        ready = _ready(live, jobs, now)
        mine = self._mine(ready, live, asked) if takes else set()
        if claimable(live, self._catalog.config.max_running, mine, jobs, now):
            live = store.claim_turns(owner, self._machine_id, lease.id, self._catalog.config.max_running, mine)
            crashpoints.reached("claim")

        by_id = {run.id: run for run in live}
        own = [run for run in live if run.id in asked]

        def wants(job: Job) -> bool:
            return lease.role is not Role.COMMAND or job.id in asked or any(map(job.holds_up, own))

        return Workload(
            live=live,
            ended=[end.run_id for end in ends],
            jobs=[job for job in jobs if self._claim(job, takes and wants(job), closing)],
            unfinished=frozenset(work.id for works in (live, jobs) for work in works),
            asked=asked,
            parked=frozenset(run.id for run in own if is_parked(run, by_id, now)),
            active=bool(jobs or ready or any(run.lease_id and not run.relayed for run in live)),
            due_at=min((run.not_before for run in live if run.not_before and run.not_before > now), default=None),
            served=served,
            draining=draining,
            orphans=any(run.lease_id and not lease.alive(run.lease_id) for run in live),
        )

    def _asker(self, run: Run) -> str | None:
        """The lease of the process that took the request, if that was on this machine."""
        turn = self._store.get_turn(LOCAL_OWNER, run.id)
        return turn.origin_lease_id if turn and turn.origin_machine_id == self._machine_id else None

    def _has_live_asker(self, run: Run) -> bool:
        return (asker := self._asker(run)) is not None and self._lease.alive(asker)

    def _revocations(self, live: Sequence[Run], now: int) -> list[RunUpdate]:
        """A revocation cancels what is queued at that moment, but a turn that has started may be continued later."""
        if not (queued := [run for run in live if run.revocable and run.lease_id is None]):
            return []
        connected = {connection.client.id for connection in self._store.auth.connections()}
        return revocations([run for run in queued if run.client_id not in connected], now)

    def _expiries(self, live: Sequence[Run], ready: Sequence[Run], served: bool, now: int) -> list[RunUpdate]:
        old = [run for run in ready if run.id not in self._in_line and now - could_start_at(run) > limits.UNCLAIMED_AGE]
        expired = [run for run in old if not self._has_live_asker(run)]
        self._in_line = {run.id for run in live if run.lease_id is None} - {run.id for run in expired}
        if expired and (served or self._lease.an_older_serves()):
            # That `serve` may be keeping them queued for a slot.
            return []
        return [replace(failed_update(run, _NEVER_CLAIMED, now), if_unclaimed=True) for run in expired]

    def _still_asked(self, asked: frozenset[str], live: Sequence[Run], jobs: Sequence[Job]) -> frozenset[str]:
        """`asked` brought up to date: what has ended is dropped, and a turn that continues it takes its place."""
        unfinished = frozenset(work.id for works in (live, jobs) for work in works)
        gone = [name for name in asked - unfinished if name.startswith(Prefix.RUN)]
        ended = (self._store.get_run(LOCAL_OWNER, name) for name in gone if self._lease.role is not Role.SERVE)
        last = (latest(self._store, LOCAL_OWNER, run) for run in ended if run)
        return (asked & unfinished) | {run.id for run in last if run.live and run.machine_id == self._machine_id}

    def _mine(self, ready: Sequence[Run], live: Sequence[Run], asked: frozenset[str]) -> set[str]:
        """A turn that waits for its folder stays behind an older one that another process is about to take."""
        lease, ready = self._lease, [run for run in ready if run.id in self._in_line]
        if lease.role is Role.SERVE:
            return {run.id for run in ready if not (self._catalog.draining and waits_out_a_drain(run))}
        needed = with_all_ahead(asked, {run.id: run for run in live})
        mine, others = set[str](), list[Area]()
        for run in sorted(ready, key=lambda run: run.continues_run_id is None):
            asker = lease.id if run.id in asked else self._asker(run)
            elsewhere = asker is not None and asker != lease.id and lease.alive(asker)
            adopted = asker is not None and not elsewhere and (lease.role is Role.STDIO or run.id in needed)
            if elsewhere and run.access is not Access.READ:
                others.append(Area.of(run))
            elif adopted and not (run.needs_folder and any(map(Area.of(run).overlaps, others))):
                mine.add(run.id)
        return mine

    def _claim(self, job: Job, wanted: bool, closing: bool) -> bool:
        """A job that was cut off is finished by whoever finds it."""
        if job.lease_id == self._lease.id:
            return True
        if job.to_server:
            if not self._lease.alive(job.session_id):
                self._store.finish_job(LOCAL_OWNER, job.id, JobResult(error=SERVER_GONE))
            return job.session_id == self._lease.id and self._store.claim_job(LOCAL_OWNER, job.id, job.session_id, None)
        free = wanted if job.lease_id is None else not (closing or self._lease.alive(job.lease_id))
        return free and self._store.claim_job(LOCAL_OWNER, job.id, self._lease.id, job.lease_id)


def _ready(live: Sequence[Run], jobs: Sequence[Job], now: int) -> list[Run]:
    """The queued runs that need only a slot."""
    started = [run for run in live if run.lease_id]
    return [run for run in live if run.lease_id is None and obstacle(run, started, jobs, now) is None]
