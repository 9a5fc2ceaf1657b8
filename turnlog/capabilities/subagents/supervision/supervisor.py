"""Takes this machine's runs and jobs from the store, and passes stored stops and answers on to them."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup, TaskStatus

from turnlog.capabilities.history.record.commits import is_passing
from turnlog.model.errors import BUG, TurnlogError
from turnlog.model.events import CANCELLED
from turnlog.model.records import Run, Trigger
from turnlog.model.states import RunStatus
from turnlog.model.turns import Job, JobResult
from turnlog.model.updates import RunEnd, RunUpdate
from turnlog.storage.outbox import Ending

from ..machinery import Machinery
from ..turn.execution import Execution
from .claims import Claimer, Workload
from .notify import Notifier
from .reconcile import reconcile
from .retries import RETRY_SECONDS, persistently

logger = logging.getLogger(__name__)

Subject = TypeVar("Subject")

_BUSY_POLL_SECONDS = 2.0
_IDLE_POLL_SECONDS = 10.0


class Supervisor:
    def __init__(self, parts: Machinery, notifier: Notifier | None) -> None:
        self._parts = parts
        self._notifier = notifier
        self._surveyor = Claimer(parts)
        self._tasks: TaskGroup
        self._executions: dict[str, Execution] = {}
        self._begun: set[str] = set()
        """Kept until a survey no longer lists them, since one that began before their end still does."""
        self._asked: set[str] = set()
        """Kept until they end, since the `serve` that was to take them may go first."""
        self._served = False
        self._seen_live: set[str] = set()
        self._busy = 0
        self._reconciling = False
        self._closing = False
        self._gone = False
        self._round_done = anyio.Event()

    def adopt(self, work_id: str) -> None:
        """This process asked for that run or job, and takes it itself if no `serve` does."""
        self._asked.add(work_id)
        self._wake()

    def tell(self, run_id: str) -> None:
        if self._notifier:
            self._spawn(self._notifier.tell, run_id)

    def reconcile(self) -> list[Run]:
        """It blocks. The next survey tells of the runs that it ended."""
        ended = reconcile(self._parts)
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

    def interrupt(self) -> None:
        """Take no more work, and end the live runs."""
        self._closing = True
        for execution in self._executions.values():
            execution.interrupt()
        self._wake()

    async def drain(self) -> None:
        """Return once nothing is left that needs this process, or `run` has ended."""
        self._wake()
        await self._round_done.wait()
        while not self._gone and (self._busy or (not self._closing and self._owes_work())):
            await self._round_done.wait()

    def _owes_work(self) -> bool:
        return self._parts.publisher.behind or bool(self._asked and not self._served)

    def _wake(self) -> None:
        self._parts.signals.send(self._parts.machine_id)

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
        parts = self._parts
        try:
            async with anyio.create_task_group() as self._tasks:
                with parts.signals.watch(parts.machine_id) as watch:
                    task_status.started()
                    while True:
                        pause = await self._round()
                        self._round_done.set()
                        self._round_done = anyio.Event()
                        await watch.wait(pause)
        finally:
            self._gone = True
            self._round_done.set()

    async def _round(self) -> float:
        """Returns how long to wait for a signal before looking again anyway."""
        asked = frozenset(self._asked)
        try:
            survey = await anyio.to_thread.run_sync(self._surveyor.survey, asked, lambda: self._closing)
            self._asked -= asked - survey.unfinished
            self._served = survey.served
            self._act(survey)
            for execution in [execution for execution in self._executions.values() if execution.waiting]:
                await execution.deliver_answers()
        except TurnlogError as error:
            logger.debug("The store is away: %s", error)
            return RETRY_SECONDS
        except Exception:
            logger.exception("Supervising hit a bug")
            return _BUSY_POLL_SECONDS
        if self._parts.publisher.behind:
            return RETRY_SECONDS
        return _BUSY_POLL_SECONDS if survey.unfinished else _IDLE_POLL_SECONDS

    def _act(self, survey: Workload) -> None:
        lease_id = self._parts.lease.id
        self._begun &= survey.unfinished
        turns = {run.id: run for run in survey.live if run.trigger == Trigger.SUBAGENT}
        for run in turns.values():
            if run.lease_id == lease_id and run.id not in self._begun:
                self._begun.add(run.id)
                self._executions[run.id] = execution = Execution(self._parts, run)
                if self._closing:
                    execution.interrupt()
                self._spawn(self._execute, run.id)
        for run_id, execution in self._executions.items():
            if run_id not in turns or turns[run_id].stop_requested_at is not None:
                execution.abort(CANCELLED)
        for job in survey.jobs:
            if job.id not in self._begun:
                self._begun.add(job.id)
                self._spawn(self._perform, job)
        if survey.orphans and not self._reconciling:
            self._reconciling = True
            self._tasks.start_soon(self._reconcile)
        self._seen_live.update(run.id for run in survey.expired)
        self._notice(turns)

    def _notice(self, turns: dict[str, Run]) -> None:
        gone = set(self._seen_live).difference(turns)
        self._seen_live.difference_update(gone)
        self._seen_live.update(turns)
        for run_id in gone:
            self.tell(run_id)
        if self._notifier:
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
        self.tell(run_id)

    async def _fail(self, run_id: str) -> None:
        parts = self._parts
        end = RunEnd(status=RunStatus.FAILED, finished_at=parts.store.now(), error=BUG)
        ending = Ending(parts.owner, (RunUpdate(run_id=run_id, at=end.finished_at, end=end),))
        await anyio.to_thread.run_sync(parts.publisher.publish, ending)

    async def _perform(self, job: Job) -> None:
        parts = self._parts
        try:
            mine = replace(job, lease_id=parts.lease.id)
            result = await persistently(parts.files.perform, parts.owner, mine, give_up=lambda: self._closing)
        except TurnlogError as error:
            if is_passing(error):
                return  # the next process repeats it
            result = JobResult(error=error.failure)
        except Exception:
            logger.exception("The job %s hit a bug", job.id)
            result = JobResult(error=BUG)
        with suppress(TurnlogError):
            await persistently(parts.store.finish_job, parts.owner, job.id, result, give_up=lambda: self._closing)

    async def _reconcile(self) -> None:
        try:
            await anyio.to_thread.run_sync(self.reconcile)
        except TurnlogError as error:
            logger.debug("The store is away: %s", error)
        except Exception:
            logger.exception("Reconciling hit a bug")
        await anyio.sleep(RETRY_SECONDS)  # what could not be ended must not keep us spinning
        self._reconciling = False
