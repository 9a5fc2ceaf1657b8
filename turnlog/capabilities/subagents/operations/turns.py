"""`start`, `resume` and `status`."""

from dataclasses import replace

import anyio.to_thread

from turnlog.capabilities.history.query.replies.hints import joined
from turnlog.capabilities.history.query.replies.shapes import OperationReply
from turnlog.capabilities.history.query.replies.views import present, session_view
from turnlog.capabilities.history.reader import Reader
from turnlog.model.access import Caller, Scope
from turnlog.model.advice import Advice
from turnlog.model.errors import TurnlogError
from turnlog.model.turns import Admitted
from turnlog.model.waiting import waits_out_a_drain
from turnlog.storage.contract import Store

from ..admission.arguments import SessionArguments
from ..admission.lookups import find_session
from ..admission.submit import Submitted, Submitter
from ..machines.location import Locator
from ..supervision.supervisor import Supervisor
from .news import ended_since

_DRAINING = "The server is draining, so this turn waits for its next start."


async def show_turn(
    reader: Reader,
    caller: Caller,
    args: SessionArguments,
    run_id: str | None,
    *,
    note: str | None = None,
    wait: bool = True,
    replayed: bool | None = None,
) -> OperationReply:
    """An operation's reply: that run with its session, or the named session alone if it has no run."""
    head = OperationReply(operation=args.operation)
    if replayed is not None:
        head["replayed"] = replayed
    if run_id:
        seconds = args.wait if wait else 0
        return await reader.show_turn(
            caller, run_id, wait_seconds=seconds, max_chars=args.max_chars, head=head, note=note
        )
    session = await anyio.to_thread.run_sync(find_session, reader.queries.store, caller.owner, args.session_id or "")
    return present(head | {"session": session_view(session), "next": note})


class Turns:
    def __init__(
        self, store: Store, reader: Reader, submitter: Submitter, supervisor: Supervisor, locator: Locator
    ) -> None:
        self._store = store
        self._reader = reader
        self._submitter = submitter
        self._supervisor = supervisor
        self._locator = locator

    async def submit(self, caller: Caller, args: SessionArguments) -> tuple[OperationReply, str | None]:
        def admit() -> tuple[Submitted, bool]:
            submitted = self._submitter.submit(caller, args)
            run = submitted.admitted.run
            if waits_out_a_drain(run) and self._locator.is_draining(run.machine_id):
                return replace(submitted, note=joined(submitted.note, _DRAINING)), False
            return submitted, self._locator.offline_note(run.machine_id) is None

        submitted, online = await self._supervisor.accept(admit, lambda done: done[0].admitted.run.id)
        admitted = submitted.admitted
        run_id, note = admitted.run.id, joined(submitted.note, _replay_note(admitted, args))
        try:
            if admitted.run.conversation_id:
                rows = self._reader.queries.rows
                note = joined(
                    note, await anyio.to_thread.run_sync(ended_since, self._store, rows, caller, admitted.run)
                )
            reply = await show_turn(
                self._reader, caller, args, run_id, note=note, wait=online, replayed=admitted.replayed
            )
        except TurnlogError as error:
            # It is admitted, so the caller must not take this for a refusal and send it as a new request.
            phrases = "The turn was admitted. ", Advice.SEE_RUN, f" {run_id}. ", *error.phrases
            raise TurnlogError(error.code, *phrases, retryable=False) from error
        return reply, submitted.note

    async def status(self, caller: Caller, args: SessionArguments) -> OperationReply:
        def newest() -> str | None:
            session = self._store.get_session(caller.owner, args.session_id or "")
            run_id = session and (session.live_run_id or session.last_run_id)
            run = self._store.get_run(caller.owner, run_id) if run_id else None
            if not (run and run.client_id == caller.client_id):
                caller.require(Scope.HISTORY_READ, "see the status of another client's turn")
            return run.id if run else None

        return await show_turn(self._reader, caller, args, await anyio.to_thread.run_sync(newest))


def _replay_note(admitted: Admitted, args: SessionArguments) -> str | None:
    if not admitted.replayed:
        return None
    how = "This operationId was already used" if args.operation_id else "The same request was just made"
    return f"{how}, so this is that run. To run it again, send a new operationId."
