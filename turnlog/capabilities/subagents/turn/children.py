"""The runs that an agent delegated on this machine end before its own run does.

They may work in its folder, so its receipt, the reply to a `stop` and a turn that interrupts it all wait for them.
Any that this misses are still asked to stop when the run's end is stored.
"""

import anyio

from ..machinery import Machinery
from ..supervision.retries import briefly

_STOP_SECONDS = 20


async def end_children(parts: Machinery, run_id: str, *, shutting_down: bool) -> None:
    """In a shutdown, those that this process plays are already ending, as `interrupted`."""
    store, owner = parts.store, parts.owner

    def stop_them() -> bool:
        children = [run for run in store.live_runs(owner, parts.machine_id) if run.caller_run_id == run_id]
        for child in children:
            if child.stop_requested_at is None and not (shutting_down and child.lease_id == parts.lease.id):
                store.request_stop(owner, child.id)
        return bool(children) and not parts.publisher.behind

    with parts.signals.watch(parts.machine_id) as watch, anyio.move_on_after(_STOP_SECONDS):
        while await briefly(stop_them):
            await watch.wait()
