"""`subagent.session`: the operations that the tool, the command line and the console all call."""

import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import anyio
import anyio.from_thread
import anyio.to_thread
from anyio.abc import TaskStatus

from turnlog.capabilities.history.query.overlay import Overlay
from turnlog.capabilities.history.query.replies.hints import joined
from turnlog.capabilities.history.query.replies.truncation import fit
from turnlog.capabilities.history.query.replies.views import file_view, present, session_view
from turnlog.capabilities.history.query.signals import SLOW_POLL_SECONDS
from turnlog.model.access import Caller, Scope
from turnlog.model.advice import Advice
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.machines import ProviderInfo
from turnlog.model.records import Json
from turnlog.model.turns import Admitted, Job, JobKind, JobResult
from turnlog.storage.leases import Role

from ..history.reader import Reader
from .admission.submit import Submitted, find_session, submit
from .catalog.describe import Overview
from .catalog.targets import Place, places_on
from .machinery import Machinery
from .machines.heartbeat import announce, keep_announcing
from .operations import requests
from .operations.arguments import Operation, SessionArguments
from .supervision.notify import Notifier
from .supervision.retries import RETRY_SECONDS
from .supervision.supervisor import Supervisor

logger = logging.getLogger(__name__)

_STOP_SECONDS = 30
_LONGEST_PAUSE_SECONDS = 60
_NOTIFY_CHARS = 12_000

Found = TypeVar("Found")
Chore = Callable[[], Coroutine[Any, Any, None]]


class Agents:
    def __init__(self, parts: Machinery, reader: Reader, overview: Overview) -> None:
        self._parts = parts
        self._reader = reader
        self._overview = overview
        self._rows = Overlay(parts.store, parts.publisher)
        self._supervisor = Supervisor(parts, Notifier(parts, self._show_to_owner) if parts.config.notify else None)
        self._closing = False

    @asynccontextmanager
    async def supervising(self, chores: Sequence[Chore] = ()) -> AsyncIterator[None]:
        """Reconcile, then take work, with the chores beside it. On the way out, live runs end as `interrupted`."""
        parts, serves = self._parts, self._parts.lease.role is Role.SERVE
        await anyio.to_thread.run_sync(self._supervisor.reconcile)
        raised = None
        async with anyio.create_task_group() as tasks:
            # Shielded, so that live runs are ended and published even when the block is cancelled.
            background = anyio.CancelScope(shield=True)
            with anyio.CancelScope(shield=True):
                await tasks.start(self._supervise, background, chores)
            try:
                yield
            except Exception as error:  # noqa: BLE001 - raised below as itself, not in the task group's wrapper
                raised = error
            finally:
                with anyio.CancelScope(shield=True):
                    await self.shut_down()
                background.cancel()
        if serves and not parts.lease.another_serves():
            await anyio.to_thread.run_sync(partial(announce, parts, serving=False))
        if raised:
            raise raised

    async def _supervise(
        self, scope: anyio.CancelScope, chores: Sequence[Chore], *, task_status: TaskStatus[None]
    ) -> None:
        parts = self._parts
        with scope:
            async with anyio.create_task_group() as tasks:
                for chore in (parts.commits.run, *chores):
                    tasks.start_soon(_keep_going, chore)
                await tasks.start(self._supervisor.run)
                if parts.lease.role is Role.SERVE:
                    await anyio.to_thread.run_sync(announce, parts)
                    tasks.start_soon(keep_announcing, parts)
                task_status.started()

    async def shut_down(self) -> None:
        """Take no more turns, and return once the live ones have ended as `interrupted` and their processes gone."""
        self._closing = True
        self._supervisor.interrupt()
        await self._supervisor.drain()
        self._parts.signals.end_waits()  # for runs that are queued, or another process's

    async def drain(self) -> None:
        """Return once the work that needs this process has ended by itself."""
        await self._supervisor.drain()

    def providers(self) -> tuple[ProviderInfo, ...]:
        """This machine's, with the versions that are known without running anything. It blocks."""
        return self._parts.installed.all(ask=False)

    def places_here(self) -> list[Place]:
        """This machine's workspaces, with those of a `serve` that runs here. It blocks."""
        places = places_on(self._parts.catalog.machines())
        return [place for place in places if place.machine.id == self._parts.machine_id]

    async def perform(self, caller: Caller, args: SessionArguments) -> Json:
        """The reply to one operation. A refusal raises `TurnlogError`."""
        if caller.call_key and not caller.run_id:
            caller = replace(caller, run_id=self._supervisor.run_with_call(caller.call_key))
        head: Json = {"operation": args.operation}
        match args.operation:
            case Operation.DESCRIBE:
                return fit(head | await anyio.to_thread.run_sync(self._overview.overview), args.max_chars)
            case Operation.LIST:
                return await self._reader.list_sessions(
                    caller, args.workspace, args.limit, args.cursor, args.max_chars, head
                )
            case Operation.START | Operation.RESUME:
                return (await self.submit(caller, args))[0]
            case Operation.STATUS:
                return await self._status(caller, args, head)
            case Operation.RESPOND:
                run = await anyio.to_thread.run_sync(requests.answer, self._parts, caller, args)
                offline = await anyio.to_thread.run_sync(self._overview.offline_note, run.machine_id)
                return await self._show(caller, run.id, args, head, wait=not offline)
            case Operation.STOP:
                return await self._stop(caller, args, head)
            case _:
                return await self._job(caller, args, head)

    async def _show(
        self,
        caller: Caller,
        run_id: str,
        args: SessionArguments,
        head: Json,
        note: str | None = None,
        *,
        wait: bool = True,
    ) -> Json:
        seconds = args.wait if wait else 0
        return await self._reader.show_turn(
            caller, run_id, wait_seconds=seconds, max_chars=args.max_chars, head=head, note=note
        )

    async def _show_to_owner(self, run_id: str) -> Json:
        caller = Caller("notify", "notify", self._parts.owner)
        return await self._reader.show_turn(caller, run_id, wait_seconds=0, max_chars=_NOTIFY_CHARS, head={})

    async def _store_work(self, store: Callable[[], Found], id_of: Callable[[Found], str]) -> Found:
        """A request that is cancelled half-way must not leave work stored that nobody takes."""
        if self._closing:
            raise TurnlogError(Code.BUSY, "turnlog is shutting down. Send this again once it is back.")
        with anyio.CancelScope(shield=True):
            stored = await anyio.to_thread.run_sync(store)
            self._supervisor.adopt(id_of(stored))
        return stored

    async def submit(self, caller: Caller, args: SessionArguments) -> tuple[Json, str | None]:
        """The reply to `start` or `resume`, and the part of its `next` that is news and not how to poll."""

        def admit() -> tuple[Submitted, bool]:
            submitted = submit(self._parts, caller, args, self._supervisor.reconcile)
            return submitted, self._overview.offline_note(submitted.admitted.run.machine_id) is None

        submitted, online = await self._store_work(admit, lambda done: done[0].admitted.run.id)
        admitted = submitted.admitted
        note = joined(submitted.note, _replay_note(admitted, args))
        try:
            head = {"operation": args.operation, "replayed": admitted.replayed}
            return await self._show(caller, admitted.run.id, args, head, note, wait=online), note
        except TurnlogError as error:
            # It is admitted, so the caller must not take this for a refusal and send it as a new request.
            message = f"The turn was admitted. {Advice.SEE_RUN} {admitted.run.id}. {error.message}"
            raise TurnlogError(error.code, message, retryable=False) from error

    async def _status(self, caller: Caller, args: SessionArguments, head: Json) -> Json:
        def newest() -> str | None:
            session = self._parts.store.get_session(caller.owner, args.session_id or "")
            run_id = session and (session.live_run_id or session.last_run_id)
            run = self._parts.store.get_run(caller.owner, run_id) if run_id else None
            if not (run and run.client_id == caller.client_id):
                caller.require(Scope.HISTORY_READ, "see the status of another client's turn")
            return run.id if run else None

        return await self._show_session(caller, await anyio.to_thread.run_sync(newest), args, head)

    async def _show_session(
        self,
        caller: Caller,
        run_id: str | None,
        args: SessionArguments,
        head: Json,
        note: str | None = None,
        *,
        wait: bool = True,
    ) -> Json:
        if run_id:
            return await self._show(caller, run_id, args, head, note, wait=wait)
        session = await anyio.to_thread.run_sync(find_session, self._parts.store, caller.owner, args.session_id or "")
        return head | {"session": session_view(session)}

    async def _stop(self, caller: Caller, args: SessionArguments, head: Json) -> Json:
        def stop_here(run_id: str) -> bool:
            return anyio.from_thread.run_sync(self._supervisor.stop, run_id)

        session, runs = await anyio.to_thread.run_sync(requests.request_stop, self._parts, caller, args, stop_here)
        offline = await anyio.to_thread.run_sync(self._overview.offline_note, session.machine_id)

        def ended() -> bool:
            now = (self._rows.get_run(caller.owner, run.id) for run in runs)
            return not any(run and run.live for run in now)

        stopped = await self._until(ended, [run.id for run in runs], 0 if offline else _STOP_SECONDS)
        for run in runs:
            if run.machine_id == self._parts.machine_id:
                self._supervisor.tell(run.id)
        note = None if stopped else "The stop is stored, but the run has not ended yet."
        if session.live_run_id and args.run_id and not runs:
            note = "That run had already ended, so the session's later turn goes on. To stop it, leave `runId` out."
        return await self._show_session(caller, args.run_id or session.last_run_id, args, head, note, wait=False)

    async def _job(self, caller: Caller, args: SessionArguments, head: Json) -> Json:
        parts = self._parts
        add = partial(requests.add_job, parts, caller, args, self._supervisor.reconcile)
        job = await self._store_work(add, lambda job: job.id)
        offline = await anyio.to_thread.run_sync(self._overview.offline_note, job.machine_id)

        def result() -> JobResult | None:
            return (parts.store.get_job(parts.owner, job.id) or job).result

        # Unlike a turn, a job has no handle to poll, so `waitSeconds` cannot shorten the wait.
        done = await self._until(result, [job.id], 0 if offline else max(args.wait, _STOP_SECONDS))
        if done and done.error:
            raise TurnlogError.of(done.error)
        return fit(head | await anyio.to_thread.run_sync(self._job_reply, job, done, offline), args.max_chars)

    def _job_reply(self, job: Job, done: JobResult | None, offline: str | None) -> Json:
        session = self._rows.get_session(self._parts.owner, job.session_id)
        reply: Json = {"session": session_view(session)} if session else {}
        if done is None:
            queued = f"The {job.kind} is queued and not done yet. {Advice.REPEAT} to wait for it: it happens once."
            return reply | {"queued": True, "next": joined(offline, queued)}
        if job.kind is JobKind.DELETE:
            reply = {"deletedSessionId": job.session_id}
        else:
            reply["files"] = [file_view(file) for file in done.files]
        undo = f"{Advice.UNDO} {done.run_id}" if done.run_id else None
        return reply | present({"runId": done.run_id, "next": joined(done.note, undo)})

    async def _until(self, look: Callable[[], Found], topics: list[str], seconds: float) -> Found:
        """Look until something is found, or the time is up."""
        deadline, signals = anyio.current_time() + seconds, self._parts.signals
        with signals.watch(*topics) as watch:
            while True:
                last = signals.waits_ended or anyio.current_time() >= deadline
                if (found := await anyio.to_thread.run_sync(look)) or last:
                    return found
                await watch.wait(min(deadline - anyio.current_time(), SLOW_POLL_SECONDS))


async def _keep_going(chore: Chore) -> None:
    """A bug in one must not cancel the supervisor beside it, whose runs would then never be published."""
    pause = RETRY_SECONDS
    while True:
        try:
            return await chore()
        except Exception:
            logger.exception("A background task hit a bug, and will be started again")
        await anyio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def _replay_note(admitted: Admitted, args: SessionArguments) -> str | None:
    if not admitted.replayed:
        return None
    how = "This operationId was already used" if args.operation_id else "The same request was just made"
    return f"{how}, so this is that run. To run it again, send a new operationId."
