"""The extension itself: what it adds to a server, and how it wraps the server's own tools."""

import itertools
import logging
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from contextvars import ContextVar
from fnmatch import translate
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from mcp.server import OutgoingMiddleware
from mcp.server.context import CallNext, HandlerResult
from mcp.types import CallToolRequestParams, InputRequiredResult

from turnlog.capabilities.history.open_run import OpenRun
from turnlog.capabilities.history.query.times import find_zone
from turnlog.capabilities.history.reader import Reader
from turnlog.capabilities.history.redaction.redactor import Redactor, one_or_many
from turnlog.capabilities.history.upkeep.retention import Retention
from turnlog.model.access import Caller
from turnlog.model.errors import Code, TurnlogError, quoted
from turnlog.server.tools.base import Identify, Request, Tool
from turnlog.server.tools.history import history_tools
from turnlog.storage.contract import Store

from ..tools.extension import MountedTools
from .callers import OwnerRule, identify
from .calls import ELICIT, HostCall
from .service import Service

logger = logging.getLogger(__name__)

Value = TypeVar("Value")

_PREFIX = re.compile(r"[A-Za-z0-9_.-]{0,48}")
_current: ContextVar[tuple["History", HostCall] | None] = ContextVar("current_call", default=None)


class History(MountedTools):
    """Records each call of a server's tools as a run, and adds three tools that query them.

    Args:
        database: `sqlite:///history.db`, `postgresql://...`, `memory://`, or a `Store`, which stays yours to close.
            A `Reader` mounts the tools alone, for a server that does its own recording.
        prefix: Put before `list`, `get` and `listToolCalls`.
        exclude: Names of tools that are not recorded. They may hold `*` and `?`.
        owner: Whose history a request belongs to: a name, or a function of the request. By default the token's
            issuer and subject, else its client, and `local` without auth.
        redact: RE2 patterns of more secrets to remove.
        secrets: Exact values to remove.
        retention: How much each owner keeps, such as `90d`, `5GB` or `90d, 5GB`. By default everything.
        timezone: The IANA zone of plain dates and of days. By default the machine's.
        state: A folder in which this machine's processes prove that they are alive. By default beside a SQLite file.
        caller: Tells the whole `Caller` from a request, in place of `owner`.
        tools: More tools to mount, under their own names. They are not recorded.
    """

    def __init__(
        self,
        database: str | Store | Reader,
        *,
        prefix: str = "history_",
        exclude: Iterable[str] = (),
        owner: OwnerRule = None,
        redact: Iterable[str] = (),
        secrets: Iterable[str] = (),
        retention: str | None = None,
        timezone: str | None = None,
        state: str | os.PathLike[str] | None = None,
        caller: Identify | None = None,
        tools: Sequence[Tool] = (),
    ) -> None:
        if not _PREFIX.fullmatch(prefix):
            message = f"The prefix {quoted(prefix)} cannot begin a tool's name. Use up to 48 letters, digits, _ and -."
            raise TurnlogError(Code.INVALID_REQUEST, message)
        self._service: Service | None = None
        identify_caller = caller or partial(identify, rule=owner)
        if isinstance(database, Reader):
            super().__init__([*history_tools(lambda: database, prefix), *tools], identify_caller)
        else:
            redactor, kept, zone = Redactor(redact, secrets), Retention.parse(retention), find_zone(timezone)
            self._service = Service(database, redactor, kept, zone, prefix, Path(state) if state else None)
            super().__init__([*history_tools(self._service.reader, prefix), *tools], identify_caller)
            for tool in self._tools:  # the host's other extensions, such as its rate limits, see these calls too
                del self._answered_here[tool.name]
        unrecorded = [*map(translate, one_or_many(exclude)), *(re.escape(tool.name) for tool in self._tools)]
        self._excluded = re.compile("|".join(unrecorded)).fullmatch

    @property
    def lost(self) -> int:
        """How many runs, tool calls and other updates could not be recorded."""
        return self._service.losses.count if self._service else 0

    def current(self) -> OpenRun:
        """The run of the tool call that is being handled. Where there is none, one that records nothing."""
        current = _current.get()
        return current[1].run if current and current[0] is self else OpenRun()

    def extension_lifespan(self) -> AbstractAsyncContextManager[Any]:
        return self._service.lifespan() if self._service else nullcontext()

    async def intercept_tool_call(
        self, params: CallToolRequestParams, ctx: Request, call_next: CallNext
    ) -> HandlerResult:
        if not self._service or params.name in self._answered_here or self._excluded(params.name):
            return await super().intercept_tool_call(params, ctx, call_next)
        begun = self._safely(self._begin, self._service, params, ctx)
        if not begun:
            return await call_next(ctx)
        call, pause = begun
        token = _current.set((self, call))
        try:
            if ctx.session.can_send_request:
                result = await OutgoingMiddleware(self._elicitations(call))(ctx, call_next)
            else:
                result = await call_next(ctx)
        except BaseException as error:
            self._safely(call.raised, error)
            raise
        finally:
            _current.reset(token)
        self._safely(pause if isinstance(result, InputRequiredResult) else call.returned, result)
        return result

    def _begin(
        self, service: Service, params: CallToolRequestParams, request: Request
    ) -> tuple[HostCall, Callable[[InputRequiredResult], None]] | None:
        """The call's run, and what keeps it for its next round."""
        opened = service.opened
        if not opened:
            service.losses.add(1, "its server's lifespan is not running")
            return None
        caller: Caller = self._identify(request)
        if call := opened.paused.take(caller, params):
            call.go_on(params)
        elif opened.history.has_room():
            call = HostCall(opened.history, caller, params)
        else:
            return None

        def pause(result: InputRequiredResult) -> None:
            call.pause(result)
            opened.paused.keep(call, caller, params, result.request_state, opened.history.store.now())

        return call, pause

    def _elicitations(self, call: HostCall) -> Callable[..., Any]:
        """Before protocol 2026-07-28 a server asks its client in the middle of a call."""
        keys = itertools.count()

        async def watch(message: Any, send: Callable[..., Any]) -> HandlerResult:
            if message.method != ELICIT:
                return await send(message)  # type: ignore[no-any-return]
            key = str(next(keys))
            self._safely(call.ask, key, message.params)
            try:
                response: HandlerResult = await send(message)
            except BaseException as error:
                self._safely(call.drop, key, "failed" if isinstance(error, Exception) else "cancelled")
                raise
            self._safely(call.answer, key, response)
            return response

        return watch

    def _safely(self, step: Callable[..., Value], *arguments: object) -> Value | None:
        """A failure to record never fails the host's tool."""
        try:
            return step(*arguments)
        except Exception as error:
            logger.debug("A call could not be recorded", exc_info=True)
            if self._service:
                cause = error.__cause__ or error  # such as what an `owner` function raised
                self._service.losses.add(1, f"{type(cause).__name__}: {cause}")
            return None
