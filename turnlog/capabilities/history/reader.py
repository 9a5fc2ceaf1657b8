"""`Queries` for async callers. It adds two things: threads, and waiting that holds no thread."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Concatenate, ParamSpec, TypeVar

import anyio
import anyio.to_thread

from turnlog.model.access import Caller

from .query.arguments import GetArguments, ListArguments, ListToolCallsArguments
from .query.queries import Queries
from .query.replies.shapes import CallsReply, GetReply, ListReply, OperationReply
from .query.signals import Signals
from .query.sources import NotYet
from .query.subscriptions import SLOW_POLL_SECONDS

Progress = Callable[[float, float, str], Awaitable[None]]
on_progress: ContextVar[Progress | None] = ContextVar("on_progress", default=None)
"""Told the seconds waited, the most that will be, and what is going on, every few seconds of a wait."""

_PROGRESS_SECONDS = 5.0
_THREADS = 16

Reply = TypeVar("Reply")
More = ParamSpec("More")


class Reader:
    def __init__(self, queries: Queries, signals: Signals) -> None:
        self.queries = queries
        self._signals = signals
        # Its own threads: reads that hang on a slow store must not use up those of a host's tools.
        self._threads = anyio.CapacityLimiter(_THREADS)

    async def read(
        self, query: Callable[Concatenate[Queries, More], Reply], *args: More.args, **named: More.kwargs
    ) -> Reply:
        """Call a method of `Queries` on a thread."""
        return await anyio.to_thread.run_sync(partial(query, self.queries, *args, **named), limiter=self._threads)

    async def list_runs(self, caller: Caller, arguments: ListArguments) -> ListReply:
        return await self.read(Queries.list_runs, caller, arguments)

    async def list_tool_calls(self, caller: Caller, arguments: ListToolCallsArguments) -> CallsReply:
        return await self.read(Queries.list_tool_calls, caller, arguments)

    async def get(self, caller: Caller, arguments: GetArguments) -> GetReply:
        return await self._await(partial(self.queries.try_get, caller, arguments), arguments.wait_seconds)

    async def show_turn(
        self,
        caller: Caller,
        run_id: str,
        *,
        wait_seconds: float,
        max_chars: int,
        head: OperationReply,
        note: str | None = None,
    ) -> OperationReply:
        read = partial(self.queries.try_show_turn, caller, run_id, max_chars, head, note)
        return await self._await(read, wait_seconds)

    async def _await(self, read: Callable[[bool], Reply | NotYet], seconds: float) -> Reply:
        began, report_at = anyio.current_time(), 0.0
        reply = await anyio.to_thread.run_sync(read, seconds > 0, limiter=self._threads)
        while isinstance(reply, NotYet):
            run_ids = reply.run_ids
            with self._signals.subscribe(*run_ids) as changes:
                while True:
                    # Each read comes after the subscription began, so no change can fall between the two.
                    may_wait = anyio.current_time() - began < seconds and not self._signals.waits_ended
                    reply = await anyio.to_thread.run_sync(read, may_wait, limiter=self._threads)
                    if not isinstance(reply, NotYet) or reply.run_ids != run_ids:
                        break
                    waited = anyio.current_time() - began
                    if waited >= report_at and (report := on_progress.get()):
                        report_at = waited + _PROGRESS_SECONDS
                        await report(round(waited, 3), seconds, reply.progress)
                    await changes.wait(min(SLOW_POLL_SECONDS, seconds - waited))
        return reply
