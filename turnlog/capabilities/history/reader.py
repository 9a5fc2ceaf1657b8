"""The three queries, for async callers: scopes, keeping slow reads off the event loop, and waiting."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, tzinfo
from functools import partial
from typing import Concatenate, ParamSpec, TypeVar

import anyio
import anyio.to_thread

from turnlog.model.access import Caller, Scope
from turnlog.model.records import Json, Part
from turnlog.storage import haste
from turnlog.storage.contract import Store

from .query import details, listings, parts
from .query.arguments import GetArguments, ListArguments, ListToolCallsArguments
from .query.overlay import Overlay
from .query.replies.hints import Hints
from .query.signals import SLOW_POLL_SECONDS, Signals
from .query.sources import NotYet, Sources
from .query.sources import Surroundings as Surroundings
from .redaction.redactor import Redactor

Progress = Callable[[float, float, str], Awaitable[None]]
on_progress: ContextVar[Progress | None] = ContextVar("on_progress", default=None)
"""Told the seconds waited, the most that will be, and what is going on, every few seconds of a wait."""

_PROGRESS_SECONDS = 5.0
_THREADS = 16

Reply = TypeVar("Reply")
More = ParamSpec("More")


def read_get(sources: Sources, caller: Caller, arguments: GetArguments, may_wait: bool) -> Json | NotYet:
    """One look at what `get` asks for. It blocks."""
    return (parts.get_part if arguments.part else details.get)(sources, caller, arguments, may_wait)


class Reader:
    def __init__(
        self,
        rows: Overlay,
        store: Store,
        signals: Signals,
        redactor: Redactor,
        *,
        zone: tzinfo = UTC,
        flush: Callable[[], Awaitable[None]] | None = None,
        flush_log: Callable[[str], Awaitable[None]] | None = None,
        surroundings: Surroundings | None = None,
        prefix: str = "",
        owns_loop: bool = False,
    ) -> None:
        """`flush` commits what this process has recorded, before each read; `flush_log`, that of one run before
        the end of its log is read. `prefix` is that of the tools' names. With `owns_loop`, quick reads are made on
        the event loop. A host's own loop is never put at the mercy of our disk.
        """
        self._sources = Sources(rows, store, redactor, zone, Hints(prefix), surroundings)
        self._signals = signals
        self._in_haste = owns_loop and store.hasty
        self._flush = flush
        self._flush_log = flush_log
        # Its own threads: reads that hang on a slow store must not use up those of a host's tools.
        self._threads = anyio.CapacityLimiter(_THREADS)

    async def list_runs(self, caller: Caller, arguments: ListArguments) -> Json:
        caller.require(Scope.HISTORY_READ, "list runs")
        return await self._read(
            partial(listings.list_runs, self._sources, caller, arguments), long=bool(arguments.group_by)
        )

    async def list_tool_calls(self, caller: Caller, arguments: ListToolCallsArguments) -> Json:
        caller.require(Scope.HISTORY_READ, "list tool calls")
        return await self._read(partial(listings.list_tool_calls, self._sources, caller, arguments))

    async def get(self, caller: Caller, arguments: GetArguments) -> Json:
        look = partial(read_get, self._sources, caller, arguments)
        if self._flush_log and arguments.id and arguments.part in (Part.OUTPUT, Part.STDERR):
            stored = await self._await(look, 0)
            if not parts.ends_live_log(stored):  # a commit would add nothing to this page
                return stored
            await self._flush_log(arguments.id)
        return await self._await(look, arguments.wait_seconds)

    async def show_turn(
        self, caller: Caller, run_id: str, *, wait_seconds: float, max_chars: int, head: Json, note: str | None = None
    ) -> Json:
        """`head`, `session`, `run` and `next`, which begins with `note`. The caller's right to it is not checked."""
        look = partial(details.show_turn, self._sources, caller, run_id, max_chars, head, note)
        return await self._await(look, wait_seconds)

    async def list_sessions(
        self,
        caller: Caller,
        workspace: str | Sequence[str] | None,
        limit: int,
        cursor: str | None,
        max_chars: int,
        head: Json,
    ) -> Json:
        """Newest first. Without `history:read`, the caller's own."""
        names = (workspace,) if isinstance(workspace, str) else workspace or ()
        return await self._read(
            partial(listings.list_sessions, self._sources, caller, names, limit, cursor, max_chars, head)
        )

    async def view(
        self,
        caller: Caller,
        read: Callable[Concatenate[Sources, Caller, More], Reply],
        *args: More.args,
        **named: More.kwargs,
    ) -> Reply:
        """One of the reads in `viewing` and `patches`."""
        caller.require(Scope.HISTORY_READ, "read history")
        return await self._read(partial(read, self._sources, caller, *args, **named), long=True)

    async def _read(self, read: Callable[[], Reply], *, long: bool = False) -> Reply:
        if self._flush:
            await self._flush()
        if self._in_haste and not long:
            with suppress(haste.TooSlowError):
                return haste.attempt(read)
        return await anyio.to_thread.run_sync(read, limiter=self._threads)

    async def _await(self, look: Callable[[bool], Json | NotYet], seconds: float) -> Json:
        began, report_at = anyio.current_time(), 0.0
        reply = await self._read(partial(look, seconds > 0))
        while isinstance(reply, NotYet):
            run_ids = reply.run_ids
            with self._signals.watch(*run_ids) as watch:
                while True:
                    # Each look comes after the watch began, so no change can fall between the two.
                    may_wait = anyio.current_time() - began < seconds and not self._signals.waits_ended
                    reply = await self._read(partial(look, may_wait))
                    if not isinstance(reply, NotYet) or reply.run_ids != run_ids:
                        break
                    waited = anyio.current_time() - began
                    if waited >= report_at and (report := on_progress.get()):
                        report_at = waited + _PROGRESS_SECONDS
                        await report(round(waited, 3), seconds, reply.news)
                    await watch.wait(min(SLOW_POLL_SECONDS, seconds - waited))
        return reply
