"""The runs that an agent delegated on this machine end before its own run does.

They may work in its folder, so its receipt, the reply to a `stop` and a turn that interrupts it all wait for them.
Any that this misses are still asked to stop when the run's end is stored.
"""

import anyio

from turnlog.capabilities.history.query.signals import Signals
from turnlog.capabilities.history.record.publication import Publisher
from turnlog.model.access import LOCAL_OWNER
from turnlog.model.records import Run
from turnlog.storage.contract import Store

from ..supervision.retries import briefly

_STOP_SECONDS = 20


async def end_children(store: Store, publisher: Publisher, signals: Signals, run: Run, *, shutting_down: bool) -> None:
    """In a shutdown, those that this process executes are already ending, as `interrupted`."""

    def stop_them() -> bool:
        live = store.live_runs(LOCAL_OWNER, run.machine_id)
        children = [each for each in live if each.caller_run_id == run.id and not each.relayed]
        for child in children:
            if child.stop_requested_at is None and not (shutting_down and child.lease_id == run.lease_id):
                store.request_stop(LOCAL_OWNER, child.id)
        return bool(children) and not publisher.behind

    with signals.watch(run.machine_id or "") as watch, anyio.move_on_after(_STOP_SECONDS):
        while await briefly(stop_them):
            await watch.wait()
