"""What replies say of where a run is: its address and its machine. The store alone tells that."""

from turnlog.model.access import Caller
from turnlog.model.clock import SECOND, rfc3339
from turnlog.model.machines import Machine
from turnlog.model.records import Json, Run
from turnlog.model.states import RunStatus
from turnlog.storage.contract import Store

_FRESH = SECOND


class Whereabouts:
    """The reader's `Surroundings` in a process that does not delegate. All methods block."""

    def __init__(self, store: Store, owner: str, machine_id: str | None, console_url: str | None) -> None:
        self._store = store
        self._owner = owner
        self._machine_id = machine_id
        self._console_url = console_url
        self._known: tuple[int, dict[str, Machine]] = (0, {})

    def overview(self, caller: Caller) -> Json:
        return {}

    def run_url(self, run_id: str) -> str | None:
        """A process that serves no console points to this machine's, where it has had one."""
        base = self._console_url
        if base is None and (machine := self._machine(self._machine_id)):
            base = machine.console_url
        return base and f"{base}/runs/{run_id}"

    def machine_fields(self, run: Run) -> Json:
        if not (self._store.shared and (machine := self._machine(run.machine_id))):
            return {}
        silent = {"machineLastHeardAt": rfc3339(machine.last_seen_at)} if run.live and self._offline(machine) else {}
        return {"machine": machine.name, **silent}

    def hint(self, run: Run) -> str | None:
        if run.live and (away := self.offline_note(run.machine_id)):
            fate = "stays queued for up to an hour" if run.status is RunStatus.QUEUED else "may or may not be going on"
            return f"{away} This run {fate}."
        return None

    def offline_note(self, machine_id: str | None) -> str | None:
        machine = self._machine(machine_id) if self._store.shared else None
        if machine and self._offline(machine):
            return f"The machine {machine.name} is offline, last heard from at {rfc3339(machine.last_seen_at)}."
        return None

    def _offline(self, machine: Machine) -> bool:
        return machine.id != self._machine_id and not machine.online(self._store.now())

    def _machine(self, machine_id: str | None) -> Machine | None:
        """From a list that is at most a second old, since each row of a page asks."""
        store = self._store
        if not 0 <= store.now() - self._known[0] < _FRESH:
            self._known = (store.now(), {machine.id: machine for machine in store.list_machines(self._owner)})
        return self._known[1].get(machine_id or "")
