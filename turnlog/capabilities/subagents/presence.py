"""A `serve` tells the store that its machine is there and what it offers; and the owner's way to take that back."""

import logging
from contextlib import suppress
from dataclasses import replace

import anyio
import anyio.to_thread

from turnlog.model.clock import SECOND
from turnlog.model.errors import Code, Failure, TurnlogError, unknown
from turnlog.model.machines import HEARTBEAT, Machine
from turnlog.model.records import Run
from turnlog.model.turns import JobResult
from turnlog.storage.contract import Store

from ..history.publication import failed_update, interruption
from .machinery import Machinery

logger = logging.getLogger(__name__)


def announce(parts: Machinery, *, serving: bool = True, ask_versions: bool = False) -> None:
    """It blocks. A store that is away is told at the next heartbeat."""
    with suppress(TurnlogError):
        machine = parts.catalog.this_machine(ask_versions=ask_versions)
        parts.store.announce(parts.owner, replace(machine, serving=serving))


async def keep_announcing(parts: Machinery) -> None:
    """Other machines cannot ask our CLIs for their versions, so with a shared store we do."""
    while True:
        await anyio.sleep(HEARTBEAT / SECOND)
        try:
            await anyio.to_thread.run_sync(lambda: announce(parts, ask_versions=parts.store.shared))
        except Exception:
            logger.exception("Announcing this machine hit a bug")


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
