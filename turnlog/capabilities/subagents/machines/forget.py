"""A machine as replies show it, and forgetting one that is not coming back."""

from turnlog.capabilities.history.query.replies.shapes import MachineView
from turnlog.capabilities.history.record.orphans import cut_off, last_heard
from turnlog.model.clock import rfc3339
from turnlog.model.errors import Code, Failure, TurnlogError, unknown
from turnlog.model.machines import Machine
from turnlog.model.records import Run
from turnlog.model.turns import JobResult
from turnlog.storage.contract import Store


def machine_view(machine: Machine, now: int) -> MachineView:
    return {
        "id": machine.id,
        "name": machine.name,
        "online": machine.online(now),
        "lastSeenAt": rfc3339(machine.last_seen_at),
        "workspaces": [workspace.name for workspace in machine.workspaces],
        "providers": [provider.name for provider in machine.providers if not provider.problem],
    }


def forget_machine(store: Store, owner: str, name: str) -> tuple[Machine, list[Run]]:
    """End the live runs and open jobs of a machine that is not coming back, and drop its announcement."""
    machine = _gone(store, owner, name)
    # The name goes after the work, so that this can be repeated. The second pass is for what was admitted meanwhile.
    runs = _end_work(store, owner, machine)
    store.forget_machine(owner, machine.id)
    return machine, runs + _end_work(store, owner, machine)


def _gone(store: Store, owner: str, name: str) -> Machine:
    machines = store.list_machines(owner)
    matches = [machine for machine in machines if name in (machine.name, machine.id)]
    if not matches and name and (runs := store.live_runs(owner, name)):  # it never ran `serve`, so it has no name
        matches = [Machine(id=name, name=name, last_seen_at=max(map(last_heard, runs)))]
    if not matches:
        raise TurnlogError(Code.NOT_FOUND, unknown("machine", name, (machine.name for machine in machines)))
    offline = [machine for machine in matches if not machine.online(store.now())]
    if not offline:
        raise TurnlogError(
            Code.BUSY,
            f"{matches[0].name} was heard from in the last minute. Stop its `turnlog serve`, or if it has just died, "
            "wait a minute.",
        )
    if len(offline) > 1:
        ids = ", ".join(f"{machine.id} (last seen {rfc3339(machine.last_seen_at)})" for machine in offline)
        raise TurnlogError(Code.INVALID_REQUEST, f"Several machines have that name. Give one of their ids: {ids}.")
    return offline[0]


def _end_work(store: Store, owner: str, machine: Machine) -> list[Run]:
    cause = f"The machine {machine.name} was forgotten"
    # Not `interruption`, whose advice is to resume or to send it again: neither can be done without the machine.
    lost = Failure(Code.INTERRUPTED, f"{cause} before this run ended. To go on, start a new session elsewhere.")
    runs = store.live_runs(owner, machine.id)
    store.record(owner, [cut_off(run, lost) for run in runs])
    for job in store.open_jobs(owner, machine.id):
        store.finish_job(owner, job.id, JobResult(error=Failure(Code.INTERRUPTED, f"{cause} before this was done.")))
    return runs
