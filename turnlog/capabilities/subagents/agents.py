"""`subagent.session`: the operations that the tool, the command line and the console all call."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

import anyio.to_thread

from turnlog.model.access import Caller

from ..history.query.queries import Queries
from ..history.query.replies.shapes import Description, OperationReply
from ..history.query.replies.truncation import fit
from ..history.reader import Reader
from .admission.arguments import Operation, SessionArguments
from .admission.lookups import check_ids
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
        self._handlers: dict[Operation, Handler] = {
            Operation.DESCRIBE: self._describe,
            Operation.LIST: self._list,
            Operation.STATUS: turns.status,
            Operation.RESPOND: steering.respond,
        }
        self._with_notes = {
            **dict.fromkeys((Operation.START, Operation.RESUME), turns.submit),
            **dict.fromkeys((Operation.REVERT, Operation.APPLY, Operation.DISCARD, Operation.DELETE), jobs.submit),
            **dict.fromkeys((Operation.COMMIT, Operation.PUBLISH), jobs.submit),
            Operation.STOP: steering.stop,
        }

    async def perform(self, caller: Caller, args: SessionArguments) -> OperationReply:
        """The reply to one operation. A refusal raises `TurnlogError`."""
        return (await self.perform_with_note(caller, args))[0]

    async def perform_with_note(self, caller: Caller, args: SessionArguments) -> tuple[OperationReply, str | None]:
        """For a surface that words its own advice: also the news in the reply's `next`, without the tools' advice."""
        check_ids(args)
        if caller.call_key and not caller.run_id:
            caller = replace(caller, run_id=self._supervisor.run_with_call(caller.call_key))
        if handler := self._with_notes.get(args.operation):
            return await handler(caller, args)
        return await self._handlers[args.operation](caller, args), None

    async def choices(self) -> Description:
        """What `describe` gives, for a form: without git's status, for which every machine would have to be asked."""
        return await anyio.to_thread.run_sync(lambda: self._overview.overview(with_git=False))

    async def _describe(self, caller: Caller, args: SessionArguments) -> OperationReply:
        overview = await anyio.to_thread.run_sync(self._overview.overview)
        reply: OperationReply = {**OperationReply(operation=args.operation), **overview}
        return fit(reply, args.max_chars)

    async def _list(self, caller: Caller, args: SessionArguments) -> OperationReply:
        workspaces = [args.workspace] if args.workspace else []
        return await self._reader.read(
            Queries.list_sessions, caller, workspaces, args.limit, args.cursor, args.max_chars
        )
