"""`start`, `resume` and `status`."""

from dataclasses import replace

import anyio.to_thread

from turnlog.capabilities.history.query.overlay import Overlay
from turnlog.capabilities.history.query.replies.hints import joined
from turnlog.capabilities.history.query.replies.shapes import OperationReply
from turnlog.capabilities.history.query.replies.views import present, session_view
from turnlog.capabilities.history.reader import Reader
from turnlog.model.access import Caller, Scope
from turnlog.model.advice import Advice
from turnlog.model.errors import TurnlogError
from turnlog.model.queries import RunFilter, Window
from turnlog.model.records import Run, Trigger
from turnlog.model.text import first_few
from turnlog.model.turns import Admitted
from turnlog.model.waiting import waits_out_a_drain
from turnlog.storage.contract import Store

from ..admission.arguments import SessionArguments
from ..admission.lookups import find_session
from ..admission.submit import Submitted, Submitter
from ..machines.location import Locator
from ..supervision.supervisor import Supervisor

_DRAINING = "The server is draining before it exits, so this turn waits for its next start."
_NEWS_RUNS = 300
_NEWS_NAMED = 10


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
                    note, await anyio.to_thread.run_sync(_ended_since, self._store, rows, caller, admitted.run)
                )
            reply = await show_turn(
                self._reader, caller, args, run_id, note=note, wait=online, replayed=admitted.replayed
            )
        except TurnlogError as error:
            # It is admitted, so the caller must not take this for a refusal and send it as a new request.
            phrases = "The turn was accepted, so do not send it again. ", Advice.SEE_RUN, f" {run_id}. ", *error.phrases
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


def _ended_since(store: Store, rows: Overlay, caller: Caller, new: Run) -> str | None:
    """A sentence on the runs that have ended since `new`'s conversation last started a turn. It blocks.

    A host cannot be woken, so this is how it hears of them. Nothing is marked as told: each end is named in the reply
    to the first request after it.
    """
    where = RunFilter(conversation_id=new.conversation_id, trigger=(Trigger.SUBAGENT,))
    page = rows.list_runs(caller.owner, where, Window(limit=_NEWS_RUNS, after=(new.created_at, new.id)))
    earlier = [row.run for row in page.rows if row.run.client_id == caller.client_id]
    since = next((run.created_at for run in earlier if run.continues_run_id is None), new.created_at)
    ended = [run for run in reversed(earlier) if since < (run.finished_at or 0) <= new.created_at]
    news = [_named(run) for run in ended if not _was_in_its_reply(store, caller, run)]
    return f"Ended since your last request: {first_few(news, _NEWS_NAMED)}." if news else None


def _was_in_its_reply(store: Store, caller: Caller, run: Run) -> bool:
    """A reply waits for its own run, unless that stops for an answer."""
    turn = None if run.needed_user else store.get_turn(caller.owner, run.id)
    return bool(turn and (run.finished_at or 0) <= (turn.reply_by or 0))


def _named(run: Run) -> str:
    checks = f"checks {run.verdict}" if run.verdict else None
    facts = run.status, run.error.code if run.error else None, checks, "continued" if run.next_run_id else None
    return f"{run.id} ({', '.join(filter(None, facts))})"
