"""Asking this machine's running `serve` to reload or to drain. `wiring/control.py` is the other side."""

import time
from collections.abc import Iterable

from turnlog.capabilities.history.query.subscriptions import subscribed
from turnlog.model import codec
from turnlog.model.access import LOCAL_OWNER
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.ids import Prefix, new_id
from turnlog.model.turns import SERVER_GONE, Job, JobKind, JobResult
from turnlog.storage.contract import Store
from turnlog.storage.folders import StateFolder
from turnlog.storage.leases import is_alive, notes_of_serves, wait_for_end

from ..settings import Settings
from ..wiring.control import InForce
from ..wiring.stores import opened_store

_ANSWER_SECONDS = 60


def running_serves(settings: Settings) -> dict[str, InForce | None]:
    """By lease. `None` stands for one that is just starting, or is of a version that keeps no note."""

    def parsed(note: bytes) -> InForce | None:
        try:
            return codec.decode(InForce, note)
        except ValueError:
            return None

    return {name: parsed(note) for name, note in notes_of_serves(StateFolder(settings.homes.state).leases).items()}


def reload(settings: Settings) -> list[str]:
    """What each server says that it did."""
    serves = _reachable(settings)
    with opened_store(settings) as store:
        return [_ask(settings, store, lease_id, JobKind.RELOAD).note or "" for lease_id in serves]


def drain(settings: Settings) -> tuple[list[str], int]:
    """The servers' leases, and how many turns they still have to see to their end."""
    serves = _reachable(settings)
    with opened_store(settings) as store:
        for lease_id in serves:
            _ask(settings, store, lease_id, JobKind.DRAIN)
        return serves, sum(run.lease_id in serves for run in store.live_runs(LOCAL_OWNER))


def wait_for_exit(settings: Settings, leases: Iterable[str]) -> None:
    for lease_id in leases:
        wait_for_end(StateFolder(settings.homes.state).leases, lease_id)


def _reachable(settings: Settings) -> list[str]:
    serves = running_serves(settings)
    if not serves:
        why = "One whose history is in memory cannot be reached." if settings.store_url.startswith("memory:") else ""
        message = f"No `turnlog serve` is running with the state folder {settings.homes.state}. {why}"
        raise TurnlogError(Code.NOT_FOUND, message.strip())
    for in_force in serves.values():
        if in_force is None:
            message = "The running `turnlog serve` is just starting, or too old to be asked. Try again, or restart it."
            raise TurnlogError(Code.UNSUPPORTED, message)
        if in_force.store != InForce.of(settings).store:
            raise TurnlogError(
                Code.CONFLICT,
                "The running `turnlog serve` has another `database_url`, so it cannot be asked. That change needs a "
                "restart. To drain it first, give this command the old one in TURNLOG_DATABASE_URL.",
            )
    return list(serves)


def _ask(settings: Settings, store: Store, lease_id: str, kind: JobKind) -> JobResult:
    state, now = StateFolder(settings.homes.state), store.now()
    job = Job(
        id=new_id(Prefix.JOB, now),
        kind=kind,
        machine_id=state.machine_id(),
        session_id=lease_id,
        created_at=now,
        client="cli",
        client_id="cli",
    )
    deadline = time.monotonic() + _ANSWER_SECONDS
    with subscribed(store) as changes:
        job = store.add_job(LOCAL_OWNER, job)
        while (result := (store.get_job(LOCAL_OWNER, job.id) or job).result) is None:
            if not is_alive(state.leases, lease_id):
                store.finish_job(LOCAL_OWNER, job.id, JobResult(error=SERVER_GONE))
            elif time.monotonic() > deadline:
                raise TurnlogError(Code.TIMEOUT, f"The server has not answered. It will {kind} when it can.")
            else:
                changes.wait()
    if result.error:
        raise TurnlogError.of(result.error)
    return result
