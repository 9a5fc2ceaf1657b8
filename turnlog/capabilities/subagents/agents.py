"""`subagent.session`: the operations that the tool, the command line and the console all call."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

import anyio.to_thread

from turnlog.model.access import Caller

from ..history.query.queries import Queries
from ..history.query.replies.shapes import OperationReply
from ..history.query.replies.truncation import fit
from ..history.reader import Reader
from .admission.arguments import Operation, SessionArguments
from .catalog.describe import Overview
from .operations.jobs import Jobs
from .operations.steering import Steering
from .operations.turns import Turns
from .supervision.supervisor import Supervisor

Handler = Callable[[Caller, SessionArguments], Awaitable[OperationReply]]


class Agents:
    def __init__(
        self, reader: Reader, overview: Overview, supervisor: Supervisor, turns: Turns, steering: Steering, jobs: Jobs
    ) -> None:
        self._reader = reader
        self._overview = overview
        self._supervisor = supervisor
        self.submit = turns.submit
        self._handlers: dict[Operation, Handler] = {
            Operation.DESCRIBE: self._describe,
            Operation.LIST: self._list,
            Operation.START: turns.start_or_resume,
            Operation.RESUME: turns.start_or_resume,
            Operation.STATUS: turns.status,
            Operation.RESPOND: steering.respond,
            Operation.STOP: steering.stop,
            Operation.REVERT: jobs.perform,
            Operation.APPLY: jobs.perform,
            Operation.DISCARD: jobs.perform,
            Operation.DELETE: jobs.perform,
        }

    async def perform(self, caller: Caller, args: SessionArguments) -> OperationReply:
        """The reply to one operation. A refusal raises `TurnlogError`."""
        if caller.call_key and not caller.run_id:
            caller = replace(caller, run_id=self._supervisor.run_with_call(caller.call_key))
        return await self._handlers[args.operation](caller, args)

    async def _describe(self, caller: Caller, args: SessionArguments) -> OperationReply:
        overview = await anyio.to_thread.run_sync(self._overview.overview)
        reply: OperationReply = {**OperationReply(operation=args.operation), **overview}
        return fit(reply, args.max_chars)

    async def _list(self, caller: Caller, args: SessionArguments) -> OperationReply:
        workspaces = [args.workspace] if args.workspace else []
        return await self._reader.read(
            Queries.list_sessions, caller, workspaces, args.limit, args.cursor, args.max_chars
        )
