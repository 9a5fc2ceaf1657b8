"""The owner's view of the machines, and the way to give one up."""

from turnlog.model.clock import rfc3339
from turnlog.model.errors import Code, Failure, TurnlogError, unknown
from turnlog.model.machines import Machine
from turnlog.model.records import Json, Run
from turnlog.model.turns import JobResult
from turnlog.storage.contract import Store

from ..history.publication import failed_update, interruption


def machine_view(machine: Machine, now: int) -> Json:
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
    machines = store.list_machines(owner)
    matches = [machine for machine in machines if name in (machine.name, machine.id)]
    if not matches:
        raise TurnlogError(Code.NOT_FOUND, unknown("machine", name, (machine.name for machine in machines)))
    if len(matches) > 1:
        ids = ", ".join(machine.id for machine in matches)
        raise TurnlogError(Code.INVALID_REQUEST, f"Several machines have that name. Give one of their ids: {ids}.")
    machine = matches[0]
    if machine.online(store.now()):
        raise TurnlogError(
            Code.BUSY,
            f"{machine.name} was heard from in the last minute. Stop its `turnlog serve`, or if it has just died, "
            "wait a minute.",
        )
    store.forget_machine(owner, machine.id)
    cause = f"The machine {machine.name} was forgotten"
    runs = store.live_runs(owner, machine.id)
    store.record(owner, [failed_update(run, interruption(run, cause), store.now()) for run in runs])
    for job in store.open_jobs(owner, machine.id):
        store.finish_job(owner, job.id, JobResult(error=Failure(Code.INTERRUPTED, f"{cause} before this was done.")))
    return machine, runs
