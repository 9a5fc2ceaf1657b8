"""`stop` and `respond`. Each stores a row, which the process that has the run then acts on."""

from dataclasses import replace

import anyio.from_thread
import anyio.to_thread

from turnlog.capabilities.history.query.chains import continuations
from turnlog.capabilities.history.query.replies.hints import joined
from turnlog.capabilities.history.query.replies.shapes import OperationReply
from turnlog.capabilities.history.query.signals import Signals
from turnlog.capabilities.history.reader import Reader
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.access import Access, Caller
from turnlog.model.advice import Advice, Argument
from turnlog.model.errors import Code, Failure, TurnlogError, quoted
from turnlog.model.records import AskKind, Decision, Interaction, Run, Session, Trigger
from turnlog.model.turns import JobKind, JobResult
from turnlog.storage.contract import Store

from ..admission.arguments import SessionArguments
from ..admission.lookups import session_named, session_of
from ..admission.permissions import Permissions
from ..approvals.pending import answer_of, decider
from ..approvals.session_patterns import covers_line, obvious_pattern
from ..machines.location import Locator
from ..supervision.supervisor import Supervisor
from .turns import show_turn

_STOP_SECONDS = 30


class Steering:
    def __init__(
        self,
        store: Store,
        machine_id: str,
        reader: Reader,
        signals: Signals,
        redactor: Redactor,
        supervisor: Supervisor,
        locator: Locator,
    ) -> None:
        self._store = store
        self._machine_id = machine_id
        self._reader = reader
        self._signals = signals
        self._redactor = redactor
        self._supervisor = supervisor
        self._locator = locator

    async def stop(self, caller: Caller, args: SessionArguments) -> tuple[OperationReply, str | None]:
        """The reply, and what became of the session's unfinished job."""
        session, runs = await anyio.to_thread.run_sync(self._request_stop, caller, args)
        news, goes_on = None, False
        if not args.run_id:
            news, goes_on = await anyio.to_thread.run_sync(self._stop_job, caller.owner, session)
        offline = await anyio.to_thread.run_sync(self._locator.offline_note, session.machine_id)

        def ended() -> bool:
            now = (self._reader.queries.rows.get_run(caller.owner, run.id) for run in runs)
            return not any(run and run.live for run in now)

        stopped = await self._signals.until(ended, [run.id for run in runs], 0 if offline else _STOP_SECONDS)
        for run in runs:
            if run.machine_id == self._machine_id:
                self._supervisor.notify(run.id)
        note = None if stopped else "The stop is stored, but the run has not ended yet."
        if session.live_run_id and args.run_id and not runs:
            note = "That run had already ended, so the session's later turn goes on. To stop it, leave `runId` out."
        shown = session.live_run_id or session.last_run_id
        if args.run_id:
            shown = runs[0].id if runs else args.run_id
        reply = await show_turn(self._reader, caller, args, shown, note=joined(news, note), wait=False)
        return reply | {"queued": True} if goes_on else reply, news

    def _stop_job(self, owner: str, session: Session) -> tuple[str | None, bool]:
        """What there is to say about the session's unfinished job, and whether that goes on."""
        jobs = self._store.open_jobs(owner, session.machine_id or self._machine_id)
        if (job := next((job for job in jobs if job.session_id == session.id and not job.reads_only), None)) is None:
            return None, False
        if job.kind in (JobKind.COMMIT, JobKind.PUBLISH):
            news = f"The {job.kind} was stopped before it began, and did nothing."
            if self._store.withdraw_job(owner, job.id, JobResult(error=Failure(Code.INTERRUPTED, news))):
                return news, False
        return f"The session's {job.kind} cannot be stopped any more, and goes on.", True

    def _request_stop(self, caller: Caller, args: SessionArguments) -> tuple[Session, list[Run]]:
        """The session, and the turns that were asked to stop."""
        store, owner = self._store, caller.owner

        def stop(run: Run) -> Run | None:
            try:
                return store.request_stop(owner, run.id)
            except TurnlogError:
                # It may be this very agent that is filling the disk.
                if anyio.from_thread.run_sync(self._supervisor.stop, run.id):
                    return run
                raise

        permissions = Permissions.of(caller, store, self._machine_id)
        permissions.require(Access.READ, "stop a turn")
        session = session_named(store, owner, args)
        permissions.require_for(session)
        live = store.live_runs(owner, session.machine_id) if session.live_run_id else []
        turns = [run for run in live if run.session_id == session.id and run.trigger == Trigger.SUBAGENT]
        if args.run_id and (named := store.get_run(owner, args.run_id)):
            task = {run.id for run in continuations(store, owner, named)}
            turns = [run for run in turns if run.id in task]
        # From the back of the queue, or a turn would start as the one before it ends.
        turns.sort(key=lambda run: (bool(run.waits_on), run.created_at), reverse=True)
        return session, [stopped for run in turns if (stopped := stop(run))]

    async def respond(self, caller: Caller, args: SessionArguments) -> OperationReply:
        run = await anyio.to_thread.run_sync(self._answer, caller, args)
        offline = await anyio.to_thread.run_sync(self._locator.offline_note, run.machine_id)
        return await show_turn(self._reader, caller, args, run.id, wait=not offline)

    def _answer(self, caller: Caller, args: SessionArguments) -> Run:
        """Store the answer, and return the run that it is for. The same answer again is a retry, and succeeds."""
        store, owner, decision = self._store, caller.owner, args.decision or Decision.DENY
        permissions = Permissions.of(caller, store, self._machine_id)
        interaction = store.get_interaction(owner, args.interaction_id or "")
        run = interaction and store.get_run(owner, interaction.run_id)
        if permissions.agent and run and permissions.agent.id == run.id:
            raise TurnlogError(Code.FORBIDDEN, "An agent cannot answer its own request. Its user does.")
        permissions.require(Access.READ if decision is Decision.DENY else Access.FULL, f"answer `{decision}`")
        if not (interaction and run):
            asked = quoted(args.interaction_id or "")
            raise TurnlogError(
                Code.NOT_FOUND, f"There is no interaction {asked}. A waiting run lists its own in `pending`."
            )
        permissions.require_for(session_of(store, owner, run, args))
        if interaction.ask.kind is AskKind.QUESTION and decision is not Decision.DENY and not args.message:
            raise TurnlogError(
                Code.INVALID_REQUEST, "This is a question. Give its answer as ", Argument("message"), ", or `deny` it."
            )
        message = args.message and self._redactor.text(args.message)
        given = answer_of(decision, message, decider(caller.client), store.now())
        if args.pattern:
            given = replace(given, pattern=self._checked(args.pattern, interaction, run))
        stands = (store.answer_interaction(owner, interaction.id, given) or interaction).answer
        if stands is None or replace(stands, at=given.at, decided_by=given.decided_by) != given:
            raise _already_answered(replace(interaction, answer=stands))
        return run

    def _checked(self, pattern: str, interaction: Interaction, run: Run) -> str:
        command, folder = interaction.ask.command, run.folder or ""
        if not command:
            problem = " is for commands, and this request is no command. Leave it out."
        elif self._redactor.text(pattern) != pattern:
            problem = " holds what looks like a secret, which is never stored. Put a `*` in its place."
        else:
            try:
                if covers_line(pattern, command, folder):
                    return pattern
                other = obvious_pattern(command, folder)
                advice = f"{quoted(other)} would." if other else "Leave it out to allow just this command."
                problem = f" {quoted(pattern)} does not cover {quoted(command)}. {advice}"
            except ValueError as error:
                problem = f" is no command pattern: {error}."
        raise TurnlogError(Code.INVALID_REQUEST, Argument("pattern"), problem)


def _already_answered(interaction: Interaction) -> TurnlogError:
    by = f" by {interaction.answer.decided_by}" if interaction.answer and interaction.answer.decided_by else ""
    settled = f"{interaction.id} was already {interaction.status}{by}. "
    return TurnlogError(Code.CONFLICT, settled, Advice.SEE_RUN, f" {interaction.run_id}")
