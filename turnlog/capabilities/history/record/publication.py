"""Getting a run's end into the store whatever fails, and ending the runs of processes that died."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from turnlog.model.errors import Code, Failure, TurnlogError
from turnlog.model.records import Run
from turnlog.model.states import RunStatus
from turnlog.model.updates import RunEnd, RunUpdate, settled
from turnlog.storage import crashpoints
from turnlog.storage.contract import Store
from turnlog.storage.leases import Lease
from turnlog.storage.outbox import Ending, Outbox

from .commits import commit

logger = logging.getLogger(__name__)


def interruption(run: Run, cause: str) -> Failure:
    """Only what never reached its CLI may be sent again."""
    if run.session_id is None:
        return Failure(Code.INTERRUPTED, f"{cause} before the run ended.")
    if run.dispatched_at is None and run.continues_run_id:  # to send the task again would repeat its earlier turns
        return Failure(Code.INTERRUPTED, f"{cause} before this turn began. Resume the session to go on with its task.")
    if run.dispatched_at is None:
        return Failure(Code.INTERRUPTED, f"{cause} before the prompt was sent. Send it again.", retryable=True)
    if run.check_call_count:
        when = "during the checks, when the agent had finished. Resume the session to have its work checked."
        return Failure(Code.INTERRUPTED, f"{cause} {when}")
    return Failure(
        Code.INTERRUPTED, f"{cause} during the turn. Read the receipt for what was done, then resume the session."
    )


def failed_update(run: Run, failure: Failure, at: int) -> RunUpdate:
    """The end of a run that no recorder has in hand."""
    end = RunEnd(status=RunStatus.FAILED, finished_at=at, error=failure)
    return RunUpdate(run_id=run.id, at=run.last_activity_at or run.created_at, end=end)


class Publisher:
    """All methods block. Replay only ever ends a live run, so it is safe from any process and revives nothing."""

    def __init__(self, store: Store, outbox: Outbox) -> None:
        self._store = store
        self._outbox = outbox
        self._held: dict[str, Ending] = {}
        self._read: dict[str, Ending] = {}

    @property
    def behind(self) -> bool:
        """Whether this process has ended a run that the store has refused so far."""
        return bool(self._held)

    def keep_answer(self, run_id: str, answer: str) -> None:
        """Make a redacted answer durable ahead of its run's end. Whoever ends the run then has it as the result."""
        try:
            self._outbox.write_answer(run_id, answer)
        except OSError as error:
            logger.warning("The answer of %s could not be written to the outbox: %s", run_id, error)

    def _with_answer(self, ending: Ending) -> Ending:
        *earlier, last = ending.updates
        if last.end and last.end.result is None and (answer := self._outbox.read_answer(ending.run_id)):
            return replace(ending, updates=(*earlier, replace(last, end=replace(last.end, result=answer))))
        return ending

    def publish(self, ending: Ending) -> bool:
        """False if the store cannot take it yet: reads then see it through `unpublished`, and `replay` retries."""
        ending = self._with_answer(ending)
        try:
            self._outbox.write(ending)
        except OSError as error:
            logger.warning("The end of %s could not be written to the outbox: %s", ending.run_id, error)
        crashpoints.reached("outbox")
        if self._commit(ending):
            return True
        logger.warning("The end of %s is kept until the store can take it", ending.run_id)
        self._held[ending.run_id] = ending
        return False

    def unpublished(self) -> dict[str, Ending]:
        """The ends that the store may not have yet, of any process on this machine, by run id. It never fails."""
        found = {}
        for run_id in self._outbox.run_ids():
            try:
                if ending := self._read.get(run_id) or self._held.get(run_id) or self._outbox.read(run_id):
                    found[run_id] = ending
            except (ValueError, OSError):
                continue
        self._read = found
        return found | self._held

    def replay(self) -> bool:
        """Commit what is unpublished. True if nothing is left."""
        written = self._outbox.run_ids()
        for run_id, ending in self._held.copy().items():
            if run_id not in written:  # the disk may be back before the database is
                with suppress(OSError):
                    self._outbox.write(ending)
        return all([self._commit(ending) for ending in self.unpublished().values()])  # noqa: C419 - try every one

    def _commit(self, ending: Ending) -> bool:
        try:
            if ending.cut_over:
                self._store.cut_over(ending.owner, ending.run_id)
            refused = commit(self._store, ending.owner, ending.updates).get(ending.run_id)
        except TurnlogError as error:
            logger.debug("Could not publish %s: %s", ending.run_id, error)
            return False
        if refused and not (refused.lost and ending.run_id in self._held):  # not at every replay
            refused.log()
        if refused and refused.lost:
            self._held[ending.run_id] = ending
            return False
        crashpoints.reached("publish")
        self._outbox.remove(ending.run_id)
        self._held.pop(ending.run_id, None)
        return True

    def reconcile(
        self,
        owner: str,
        machine_id: str,
        lease: Lease,
        *,
        only: Callable[[Run], bool] = lambda run: True,
        end_processes: Callable[[Sequence[Run]], None] = lambda runs: None,
        closing: Callable[[Run, Failure], RunUpdate] | None = None,
    ) -> list[Run]:
        """End this machine's runs whose process has died, and return them as they were.

        `only` picks the runs to judge, and `closing` makes a run's last update.
        """
        with lease.reconciling():
            live = self._store.live_runs(owner, machine_id)
            orphans = [run for run in live if run.lease_id and only(run) and not lease.alive(run.lease_id)]
            if orphans:
                end_processes(orphans)
                crashpoints.reached("reconcile-processes")
            self.replay()
            for orphan in orphans:
                # Read again: its process may have published it just before it went, or the replay has.
                run = self._store.get_run(owner, orphan.id)
                if run and run.live and (failure := self._why_lost(run)):
                    update = closing(run, failure) if closing else failed_update(run, failure, self._store.now())
                    self.publish(Ending(owner, (settled(update, run),)))
                    crashpoints.reached("reconcile-run")
            lease.remove_dead()
            self._outbox.sweep()
            return orphans

    def _why_lost(self, run: Run) -> Failure | None:
        """The failure to end a dead process's run with, or `None` if its true end is waiting to be stored."""
        if run.id in self._held:
            return None
        try:
            return None if self._outbox.read(run.id) else interruption(run, "turnlog was stopped")
        except ValueError:
            kept = self._outbox.set_aside(run.id)
            return Failure(
                Code.STORAGE_UNAVAILABLE,
                f"The run ended, but the file that held its end is damaged ({kept}). "
                "Read its output and receipt for what was done, then resume the session.",
            )
        except OSError as error:
            logger.warning("The end of %s cannot be read from the outbox yet: %s", run.id, error)
            return None
