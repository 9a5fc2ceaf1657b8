"""`History` itself: its options, and the two ways in which a server takes it."""

import os
import re
import sys
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from fnmatch import translate
from functools import partial
from pathlib import Path
from typing import Any

from mcp.server import MCPServer, Server
from mcp.server.context import CallNext, HandlerResult
from mcp.types import CallToolRequestParams

from turnlog.capabilities.history.open_run import OpenRun
from turnlog.capabilities.history.query.times import find_zone
from turnlog.capabilities.history.reader import Reader
from turnlog.capabilities.history.redaction.redactor import Redactor, one_or_many
from turnlog.capabilities.history.upkeep.retention import Retention
from turnlog.model.errors import Code, TurnlogError, quoted
from turnlog.server.tools.base import Identify, Request, Tool
from turnlog.server.tools.history import history_tools
from turnlog.storage.contract import Store

from ..tools.extension import MountedTools
from . import sdk_servers
from .callers import OwnerRule, identify
from .recording import Recording
from .service import Service

_PREFIX = re.compile(r"[A-Za-z0-9_.-]{0,48}")


class History(MountedTools):
    """Records each call of a server's tools as a run, and adds three tools that query them.

    Give it a server with `attach`, or pass it to `MCPServer(extensions=[...])`.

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
        tracebacks: Keep a crash's traceback as the run's `stderr`, which no tool shows.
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
        tracebacks: bool = False,
    ) -> None:
        if not _PREFIX.fullmatch(prefix):
            message = f"The prefix {quoted(prefix)} cannot begin a tool's name. Use up to 48 letters, digits, _ and -."
            raise TurnlogError(Code.INVALID_REQUEST, message)
        self._recording: Recording | None = None
        identify_caller = caller or partial(identify, rule=owner)
        if isinstance(database, Reader):
            super().__init__([*history_tools(lambda: database, prefix), *tools], identify_caller)
            return
        redactor, kept, zone = Redactor(redact, secrets), Retention.parse(retention), find_zone(timezone)
        service = Service(database, redactor, kept, zone, prefix, Path(state) if state else None)
        super().__init__([*history_tools(service.reader, prefix), *tools], identify_caller)
        unrecorded = [*map(translate, one_or_many(exclude)), *map(re.escape, self._answered_here)]
        self._recording = Recording(service, identify_caller, re.compile("|".join(unrecorded)).fullmatch, tracebacks)
        for tool in self._tools:  # the host's other extensions, such as its rate limits, see these calls too
            del self._answered_here[tool.name]

    @property
    def lost(self) -> int:
        """How many runs, tool calls and other updates could not be recorded."""
        return self._recording.service.losses.count if self._recording else 0

    def current(self) -> OpenRun:
        """The run of the tool call that is being handled. Where there is none, one that records nothing."""
        call = self._recording and self._recording.current.get()
        return call.run if call else OpenRun()

    def attach(self, server: object) -> None:
        """Record an `MCPServer`, a low-level `Server` or a `FastMCP`, and add the tools. Call it before that starts."""
        if not self._recording:
            raise TurnlogError(Code.UNSUPPORTED, "A History that was given a Reader goes into `extensions=[...]`.")
        fastmcp = sys.modules.get("fastmcp")  # whoever has such a server has imported it
        if isinstance(server, MCPServer):
            sdk_servers.attach_to_mcp_server(server, self._recording, self._tools)
        elif isinstance(server, Server):
            sdk_servers.attach_to_low_level(server, self._recording, self._tools)
        elif fastmcp and isinstance(server, fastmcp.FastMCP):
            from .fastmcp_server import attach_to_fastmcp

            attach_to_fastmcp(server, self._recording, self._tools)
        else:
            given = f"the class {server.__name__}" if isinstance(server, type) else f"a {type(server).__name__}"
            raise TurnlogError(
                Code.UNSUPPORTED,
                f"History cannot be attached to {given}. It takes an instance of mcp.server.MCPServer, "
                "mcp.server.Server or fastmcp.FastMCP. Run any other stdio server under `turnlog record`.",
            )

    def extension_lifespan(self) -> AbstractAsyncContextManager[Any]:
        return _running(self._recording) if self._recording else nullcontext()

    async def intercept_tool_call(
        self, params: CallToolRequestParams, ctx: Request, call_next: CallNext
    ) -> HandlerResult:
        if not self._recording or params.name in self._answered_here:
            return await super().intercept_tool_call(params, ctx, call_next)
        return await self._recording.around(ctx, call_next)


@asynccontextmanager
async def _running(recording: Recording) -> AsyncIterator[None]:
    with sdk_servers.logged_crashes(recording):
        async with recording.service.lifespan():
            yield
