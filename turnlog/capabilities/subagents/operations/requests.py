"""Checking and storing what acts on a session: a stop, an answer, or a job on its files. All of it blocks."""

from collections.abc import Callable
from dataclasses import replace

from turnlog.model.access import Access, Caller
from turnlog.model.advice import Advice
from turnlog.model.errors import Code, TurnlogError, quoted
from turnlog.model.ids import Prefix, new_id
from turnlog.model.records import AskKind, Decision, Interaction, Run, Session, Trigger
from turnlog.model.turns import Job, JobKind

from ..admission.permissions import Permissions
from ..admission.submit import find_session, unless_busy
from ..approvals.pending import answer_of
from ..machinery import Machinery
from .arguments import SessionArguments


def _session_of(parts: Machinery, run: Run, args: SessionArguments) -> Session:
    if run.session_id is None:
        raise TurnlogError(
            Code.UNSUPPORTED, f"{run.id} is no agent's turn, so `{args.operation}` does not apply to it."
        )
    if args.session_id not in (None, run.session_id):
        raise TurnlogError(Code.INVALID_REQUEST, "That belongs to another session. Leave `sessionId` out.")
    return find_session(parts.store, parts.owner, run.session_id)


def _session_named(parts: Machinery, args: SessionArguments) -> Session:
    if args.run_id is None:
        return find_session(parts.store, parts.owner, args.session_id or "")
    if run := parts.store.get_run(parts.owner, args.run_id):
        return _session_of(parts, run, args)
    raise TurnlogError(Code.NOT_FOUND, f"There is no run {quoted(args.run_id)}. {Advice.FIND_RUNS}")


def request_stop(
    parts: Machinery, caller: Caller, args: SessionArguments, stop_here: Callable[[str], bool]
) -> tuple[Session, list[Run]]:
    """The session, and the turns that were asked to stop. `stop_here` stops a run if this process is playing it."""
    store, owner = parts.store, parts.owner

    def stop(run: Run) -> Run | None:
        try:
            return store.request_stop(owner, run.id)
        except TurnlogError:
            if stop_here(run.id):  # it may be this very agent that is filling the disk
                return run
            raise

    authority = Permissions.of(caller, parts)
    authority.require(Access.READ, "stop a turn")
    session = _session_named(parts, args)
    authority.require_for(session)
    live = store.live_runs(owner, session.machine_id) if session.live_run_id else []
    # Newest first, or a turn that waits to interrupt another would start.
    turns = [run for run in reversed(live) if run.session_id == session.id and run.trigger == Trigger.SUBAGENT]
    return session, [stopped for run in turns if args.run_id in (None, run.id) and (stopped := stop(run))]


def answer(parts: Machinery, caller: Caller, args: SessionArguments) -> Run:
    """Store the answer, and return the run that it is for. The same answer again is a retry, and succeeds."""
    store, owner, decision = parts.store, parts.owner, args.decision or Decision.DENY
    authority = Permissions.of(caller, parts)
    interaction = store.get_interaction(owner, args.interaction_id or "")
    run = interaction and store.get_run(owner, interaction.run_id)
    if authority.agent and run and authority.agent.id == run.id:
        raise TurnlogError(Code.FORBIDDEN, "An agent cannot answer its own request. Its user does.")
    authority.require(Access.READ if decision is Decision.DENY else Access.FULL, f"answer `{decision}`")
    if not (interaction and run):
        raise TurnlogError(
            Code.NOT_FOUND,
            f"There is no interaction {quoted(args.interaction_id or '')}. A waiting run lists its own in `pending`.",
        )
    authority.require_for(_session_of(parts, run, args))
    if interaction.ask.kind is AskKind.QUESTION and decision is not Decision.DENY and not args.message:
        raise TurnlogError(Code.INVALID_REQUEST, "This is a question. Give its answer as `message`, or `deny` it.")
    given = answer_of(decision, args.message and parts.redactor.text(args.message), caller.client, store.now())
    stands = (store.answer_interaction(owner, interaction.id, given) or interaction).answer
    if stands is None or (stands.decision, stands.message) != (given.decision, given.message):
        raise TurnlogError(Code.CONFLICT, _already_answered(replace(interaction, answer=stands)))
    return run


def _already_answered(interaction: Interaction) -> str:
    by = f" by {interaction.answer.decided_by}" if interaction.answer and interaction.answer.decided_by else ""
    return f"{interaction.id} was already {interaction.status}{by}. {Advice.SEE_RUN} {interaction.run_id}"


def add_job(parts: Machinery, caller: Caller, args: SessionArguments, reconcile: Callable[[], object]) -> Job:
    store, owner, kind = parts.store, parts.owner, JobKind(args.operation)
    authority = Permissions.of(caller, parts)
    authority.require(Access.READ if kind in (JobKind.DELETE, JobKind.DISCARD) else Access.EDIT, str(kind))
    session = _session_named(parts, args)
    authority.require_for(session)
    machine_id = session.machine_id or parts.machine_id
    if machine_id != parts.machine_id and all(machine.id != machine_id for machine in parts.catalog.machines()):
        if kind not in (JobKind.DELETE, JobKind.DISCARD):
            raise TurnlogError(Code.NOT_FOUND, "That session's machine is not known here. Run `turnlog serve` on it.")
        machine_id = parts.machine_id  # its files are out of reach, but its history is not
    now = store.now()
    job = Job(
        id=new_id(Prefix.JOB, now),
        kind=kind,
        machine_id=machine_id,
        session_id=session.id,
        created_at=now,
        client=caller.client,
        client_id=caller.client_id,
        run_id=args.run_id,
    )
    return unless_busy(lambda: store.add_job(owner, job), reconcile)
