"""Clearing up after processes of this machine that died."""

import shutil
from collections.abc import Sequence
from dataclasses import replace

from turnlog.capabilities.history.record.orphans import end_of_dead, last_heard
from turnlog.capabilities.history.record.publication import Publisher, failed_update
from turnlog.capabilities.history.record.recorder import Recorder
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.access import LOCAL_OWNER
from turnlog.model.clock import SteadyClock
from turnlog.model.errors import Failure
from turnlog.model.events import Outcome
from turnlog.model.records import Run, Trigger
from turnlog.model.updates import RunUpdate
from turnlog.storage.contract import Store
from turnlog.storage.folders import StateFolder
from turnlog.storage.leases import Lease

from ..files import Changes, Files
from ..processes.survivors import end_survivors
from ..turn.receipts import closing_update, stored_calls


def reconcile(
    store: Store, publisher: Publisher, files: Files, redactor: Redactor, state: StateFolder, lease: Lease
) -> list[Run]:
    """End the processes of dead leases, replay the outbox, fail what is left of their runs, and finish receipts."""

    def end_processes(runs: Sequence[Run]) -> None:
        if own := {run.id for run in runs if not run.relayed}:
            end_survivors(own)
        for run in runs:
            shutil.rmtree(state.scratch / run.id, ignore_errors=True)

    def closing(run: Run, failure: Failure) -> RunUpdate:
        if run.relayed:
            return end_of_dead(run, failure)
        if run.trigger != Trigger.SUBAGENT:
            return failed_update(run, failure, store.now())
        calls = list(stored_calls(store, LOCAL_OWNER, run.id))
        requests = store.list_interactions(LOCAL_OWNER, run.id)
        # Also for a run that was never dispatched: this clears its opening snapshot away.
        changes = files.close(run)
        if run.dispatched_at is None:
            changes = Changes(files=())
        recorder = Recorder(run, redactor, SteadyClock(store.now, last_heard(run)))
        update = closing_update(recorder, Outcome.failed(failure), changes, calls, requests)
        return replace(update, at=last_heard(run))  # being found dead is no sign of life

    ended = publisher.reconcile(LOCAL_OWNER, state.machine_id(), lease, end_processes=end_processes, closing=closing)
    files.catch_up()
    return [run for run in ended if not run.relayed]  # nobody is notified of tool calls
