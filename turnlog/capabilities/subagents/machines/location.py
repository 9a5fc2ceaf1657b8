"""A run's console address and machine, for replies. It needs only the store, so light commands can use it."""

from turnlog.capabilities.history.query.replies.shapes import Description, RunLocation
from turnlog.capabilities.history.query.replies.views import present
from turnlog.model.clock import SECOND, rfc3339
from turnlog.model.limits import UNCLAIMED_AGE
from turnlog.model.machines import Machine
from turnlog.model.queries import RunFilter, Window
from turnlog.model.records import Run, Trigger
from turnlog.model.states import RunStatus
from turnlog.model.waiting import could_start_at, obstacle, waiting_for
from turnlog.storage.contract import Store

_FRESH = SECOND
_STARTED = RunFilter(status=(RunStatus.RUNNING, RunStatus.WAITING), trigger=(Trigger.SUBAGENT,))
_MOST_STARTED = Window(limit=2000)


def why_offline(machine: Machine) -> str:
    return f"The machine {machine.name} is offline, last heard from at {rfc3339(machine.last_seen_at)}."


class Locator:
    """The reader's `ServerInfo` in a process that does not delegate. All methods block."""

    def __init__(self, store: Store, owner: str, machine_id: str | None, console_url: str | None) -> None:
        self._store = store
        self._owner = owner
        self._machine_id = machine_id
        self._console_url = console_url
        self._known: tuple[int, dict[str | None, Machine | None]] = (0, {})

    def overview(self) -> Description:
        return {}

    def location(self, run: Run) -> RunLocation:
        """A process that serves no console points to this machine's, where it has had one."""
        base = self._console_url
        if base is None and (here := self._machine(self._machine_id)):
            base = here.console_url
        fields = RunLocation(url=f"{base}/runs/{run.id}" if base else None)
        if self._store.shared and (machine := self._machine(run.machine_id)):
            fields["machine"] = machine.name
            if run.live and self._offline(machine):
                fields["machineLastHeardAt"] = rfc3339(machine.last_seen_at)
        elif self._store.shared and run.live and run.machine_id != self._machine_id:
            fields["machine"] = run.machine_id  # it has never run `serve`, and `machines forget` takes this id
        if run.status is RunStatus.QUEUED:
            fields["waitingFor"] = self._waiting_for(run)
        return present(fields)

    def _waiting_for(self, run: Run) -> str:
        store, now = self._store, self._store.now()
        if (held_by := obstacle(run, (), (), now)) is None:
            # Not `live_runs`, since each queued row of a page asks, and that would read them all.
            everywhere = store.list_runs(self._owner, _STARTED, _MOST_STARTED).rows
            started = [row.run for row in everywhere if row.run.machine_id == run.machine_id]
            held_by = obstacle(run, started, store.open_jobs(self._owner, run.machine_id or ""), now)
        if held_by is None and (self.offline_note(run.machine_id) or self.is_draining(run.machine_id)):
            return "the next start of `turnlog serve` on its machine"
        return waiting_for(run, held_by)

    def hint(self, run: Run) -> str | None:
        if not (run.live and (away := self.offline_note(run.machine_id))):
            return None
        if run.status is not RunStatus.QUEUED:
            return f"{away} This run may or may not be going on. A stop or an answer is kept until it is back."
        if run.waits_on or could_start_at(run) > self._store.now():
            return f"{away} Once this run could start, it stays queued for up to an hour."
        machine = self._machine(run.machine_id)
        if machine and machine.serving and run.created_at <= machine.last_seen_at:
            return f"{away} This run was waiting for a slot there, and may start when it is back."
        if self._store.now() - could_start_at(run) > UNCLAIMED_AGE:
            return f"{away} This run has been queued for over an hour, so it will never start. Stop it."
        return f"{away} This run stays queued for up to an hour."

    def offline_note(self, machine_id: str | None) -> str | None:
        machine = self._machine(machine_id) if self._store.shared else None
        return why_offline(machine) if machine and self._offline(machine) else None

    def is_draining(self, machine_id: str | None) -> bool:
        machines, now = self._store.list_machines(self._owner), self._store.now()
        return any(machine.id == machine_id and machine.draining and machine.online(now) for machine in machines)

    def _offline(self, machine: Machine) -> bool:
        return machine.id != self._machine_id and not machine.online(self._store.now())

    def _machine(self, machine_id: str | None) -> Machine | None:
        """Each answer is kept for a second, since each row of a page asks."""
        now, (since, known) = self._store.now(), self._known
        if not 0 <= now - since < _FRESH:
            since, known = now, {}
        if machine_id not in known:
            known = known | {machine_id: None} | {each.id: each for each in self._store.list_machines(self._owner)}
            self._known = (since, known)
        return known[machine_id]
