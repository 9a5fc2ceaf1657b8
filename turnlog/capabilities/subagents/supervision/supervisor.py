"""Takes this machine's runs and jobs from the store, and passes stored stops and answers on to them."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup, TaskStatus

from turnlog.capabilities.history.query.signals import Signals
from turnlog.capabilities.history.record.commits import is_temporary
from turnlog.capabilities.history.record.publication import Publisher
from turnlog.model.access import LOCAL_OWNER
from turnlog.model.clock import SECOND
from turnlog.model.errors import BUG, Code, TurnlogError
from turnlog.model.events import CANCELLED
from turnlog.model.records import Run, Trigger
from turnlog.model.states import RunStatus
from turnlog.model.turns import Job, JobResult
from turnlog.model.updates import RunEnd, RunUpdate
from turnlog.storage.contract import Store
from turnlog.storage.outbox import Ending

from ..files import Files
from ..turn.execution import Execution
from .claims import Claimer, Workload
from .notify import Notifier
from .retries import RETRY_SECONDS, persistently

logger = logging.getLogger(__name__)

Subject = TypeVar("Subject")

_BUSY_POLL_SECONDS = 2.0
_IDLE_POLL_SECONDS = 10.0


class Supervisor:
    def __init__(
        self,
        *,
        store: Store,
        signals: Signals,
        publisher: Publisher,
        files: Files,
        machine_id: str,
        lease_id: str,
        claimer: Claimer,
        execution_of: Callable[[Run], Execution],
        reconcile: Callable[[], list[Run]],
        notifier: Notifier,
        control: Callable[[Job], JobResult],
    ) -> None:
        self._store = store
        self._signals = signals
        self._publisher = publisher
        self._files = files
        self._machine_id = machine_id
        self._lease_id = lease_id
        self._claimer = claimer
        self._execution_of = execution_of
        self._end_orphans = reconcile
        self._notifier = notifier
        self._control = control
        self.drained = anyio.Event()
        """Set once `turnlog drain` has been asked for and this process has nothing left to do."""
        self._tasks: TaskGroup
        self._executions: dict[str, Execution] = {}
        self._begun: set[str] = set()
        """The work that this process has started.

        An id stays until a round no longer lists it: a round that began before its end would start it again.
        """
        self._asked: set[str] = set()
        """The work that this process stored. An id stays until its end, since the `serve` may exit first."""
        self._parked: frozenset[str] = frozenset()
        self._served = False
        self._seen_live: set[str] = set()
        self._busy = 0
        self._reconciling = False
        self._closing = False
        self._gone = False
        self._round_done = anyio.Event()

    async def accept(self, store_work: Callable[[], Subject], id_of: Callable[[Subject], str]) -> Subject:
        """Store a run or a job, which this process then takes itself if no `serve` does."""
        if self._closing:
            raise TurnlogError(Code.BUSY, "turnlog is shutting down. Send this again once it is back.")
        # A request that is cancelled half-way must not leave work stored that nobody takes.
        with anyio.CancelScope(shield=True):
            stored = await anyio.to_thread.run_sync(store_work)
            self._asked.add(id_of(stored))
            self._wake()
        return stored

    def notify(self, run_id: str) -> None:
        if self._notifier.is_set_up:
            self._spawn(self._notifier.tell, run_id)

    def reconcile(self) -> list[Run]:
        """It blocks. The next round notifies of the runs that it ended."""
        ended = self._end_orphans()
        self._seen_live.update([run.id for run in ended])
        return ended

    def stop(self, run_id: str) -> bool:
        """Stop a run with no stored request. False unless this process is playing it."""
        if execution := self._executions.get(run_id):
            execution.abort(CANCELLED)
        return execution is not None

    def run_with_call(self, key: str) -> str | None:
        """Which of the runs that this process is playing has announced a tool call with this id of its CLI's."""
        return next((run_id for run_id, execution in self._executions.items() if execution.has_call(key)), None)

    async def shut_down(self) -> None:
        """Take no more work, and return once the live runs have ended as `interrupted` and their processes gone."""
        self._closing = True
        for execution in self._executions.values():
            execution.interrupt()
        await self.drain()
        self._signals.end_waits()  # for runs that are queued, or another process's

    async def drain(self) -> None:
        """Return once nothing is left that needs this process, or `run` has ended."""
        self._wake()
        await self._round_done.wait()
        while not self._gone and (self._busy or (not self._closing and self._owes_work())):
            await self._round_done.wait()

    def _owes_work(self) -> bool:
        return self._publisher.behind or bool(self._asked - self._parked and not self._served)

    def _wake(self) -> None:
        self._signals.send(self._machine_id)

    def _spawn(self, work: Callable[[Subject], Awaitable[None]], subject: Subject) -> None:
        async def counted() -> None:
            try:
                await work(subject)
            except Exception:
                logger.exception("Supervising hit a bug")
            finally:
                self._busy -= 1
                self._wake()

        self._busy += 1
        self._tasks.start_soon(counted)

    async def run(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        try:
            async with anyio.create_task_group() as self._tasks:
                with self._signals.subscribe(self._machine_id) as changes:
                    task_status.started()
                    while True:
                        pause = await self._round()
                        self._round_done.set()
                        self._round_done = anyio.Event()
                        await changes.wait(pause)
        finally:
            self._gone = True
            self._round_done.set()

    async def _round(self) -> float:
        """Returns how long to wait for a signal before looking again anyway."""
        asked = frozenset(self._asked)
        try:
            workload = await anyio.to_thread.run_sync(self._claimer.claim, asked, lambda: self._closing)
            self._asked = (self._asked - asked) | workload.asked
            self._parked, self._served = workload.parked, workload.served
            self._act(workload)
            for execution in [execution for execution in self._executions.values() if execution.waiting]:
                await execution.deliver_answers()
        except TurnlogError as error:
            logger.debug("The store is away: %s", error)
            return RETRY_SECONDS
        except Exception:
            logger.exception("Supervising hit a bug")
            return _BUSY_POLL_SECONDS
        if self._publisher.behind:
            return RETRY_SECONDS
        if workload.draining and not self._busy:
            self.drained.set()
        pause = _BUSY_POLL_SECONDS if workload.active or self._files.behind else _IDLE_POLL_SECONDS
        return min(pause, (workload.due_at - self._store.now()) / SECOND) if workload.due_at else pause

    def _act(self, workload: Workload) -> None:
        self._begun &= workload.unfinished
        turns = {run.id: run for run in workload.live if run.trigger == Trigger.SUBAGENT}
        for run in turns.values():
            if run.lease_id == self._lease_id and run.id not in self._begun:
                self._begun.add(run.id)
                self._executions[run.id] = execution = self._execution_of(run)
                if self._closing:
                    execution.interrupt()
                self._spawn(self._execute, run.id)
        for run_id, execution in self._executions.items():
            if run_id not in turns or turns[run_id].stop_requested_at is not None:
                execution.abort(CANCELLED)
        for job in workload.jobs:
            if job.id not in self._begun:
                self._begun.add(job.id)
                self._spawn(self._perform, job)
        if (workload.orphans or self._files.behind) and not self._reconciling:
            self._reconciling = True
            self._tasks.start_soon(self._reconcile)
        self._seen_live.update(workload.ended)
        self._notice(turns)

    def _notice(self, turns: dict[str, Run]) -> None:
        gone = set(self._seen_live).difference(turns)
        self._seen_live.difference_update(gone)
        self._seen_live.update(turns)
        for run_id in gone:
            self.notify(run_id)
        if self._notifier.is_set_up:
            for run in turns.values():
                if run.status is RunStatus.WAITING and run.id in self._executions:
                    self._tasks.start_soon(self._notifier.tell, run.id)

    async def _execute(self, run_id: str) -> None:
        try:
            await self._executions[run_id].run()
        except Exception:
            logger.exception("Publishing %s hit a bug", run_id)
            await self._fail(run_id)
        finally:
            del self._executions[run_id]
        self.notify(run_id)

    async def _fail(self, run_id: str) -> None:
        end = RunEnd(status=RunStatus.FAILED, finished_at=self._store.now(), error=BUG)
        ending = Ending(LOCAL_OWNER, (RunUpdate(run_id=run_id, at=end.finished_at, end=end),))
        await anyio.to_thread.run_sync(self._publisher.publish, ending)

    async def _perform(self, job: Job) -> None:
        try:
            mine = replace(job, lease_id=self._lease_id)
            work = self._control if job.to_server else partial(self._files.perform, LOCAL_OWNER)
            result = await persistently(work, mine, give_up=lambda: self._closing)
        except TurnlogError as error:
            if is_temporary(error):
                return  # the next process repeats it
            result = JobResult(error=error.failure)
        except Exception:
            logger.exception("The job %s hit a bug", job.id)
            result = JobResult(error=BUG)
        with suppress(TurnlogError):
            await persistently(self._store.finish_job, LOCAL_OWNER, job.id, result, give_up=lambda: self._closing)

    async def _reconcile(self) -> None:
        try:
            await anyio.to_thread.run_sync(self.reconcile)
        except (TurnlogError, OSError) as error:
            logger.debug("Clearing up after dead turnlog processes has to wait: %s", error)
        except Exception:
            logger.exception("Reconciling hit a bug")
        await anyio.sleep(RETRY_SECONDS)  # what could not be ended must not keep us spinning
        self._reconciling = False
