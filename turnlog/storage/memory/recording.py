"""How a run in memory is opened, updated, stopped and sealed."""

from dataclasses import replace

from turnlog.model.errors import Code, TurnlogError
from turnlog.model.records import Answer, Interaction, Part, Run, Session
from turnlog.model.states import CallStatus, InteractionStatus, OperationStatus, RunStatus, advance, is_live
from turnlog.model.updates import Append, CallUpdate, RunEnd, RunUpdate, applies, updated

from .rows import Rows


def find_session(rows: Rows, session_id: str | None) -> Session:
    if session_id is None or session_id not in rows.sessions:
        raise TurnlogError(Code.NOT_FOUND, f"There is no session {session_id}. List the sessions to find its id.")
    return rows.sessions[session_id]


def busy(session_id: str, with_what: str) -> TurnlogError:
    return TurnlogError(Code.BUSY, f"The session {session_id} is busy with {with_what}. Wait for it to end.")


def add_run(rows: Rows, run: Run, prompt: str | None) -> Run:
    if run.session_id:
        session = rows.sessions[run.session_id]
        rows.sessions[session.id] = replace(
            session,
            last_run_id=run.id,
            live_run_id=run.id if run.live else None,
            updated_at=max(session.updated_at, run.created_at),
        )
    rows.put_text(run.id, Part.PROMPT, prompt)
    rows.signal(run.machine_id)
    return rows.put_run(run)


def apply(rows: Rows, update: RunUpdate, now: int) -> None:
    if (opened := update.opened) and opened.id not in rows.runs:
        if opened.session_id and (live := find_session(rows, opened.session_id).live_run_id):
            raise busy(opened.session_id, live)
        add_run(rows, opened, update.prompt)
    run = rows.runs.get(update.run_id)
    if run is None or not applies(run, update):
        return
    for call in update.calls:
        _put_call(rows, run, call)
    for interaction in update.interactions:
        _put_interaction(rows, run, interaction)
    for append in update.appends:
        _append(rows, run, append)
    if update.resume_command and run.session_id:
        rows.sessions[run.session_id] = replace(rows.sessions[run.session_id], resume_command=update.resume_command)
    run = rows.put_run(updated(with_children(rows, run), update))
    if update.end:
        _seal(rows, run, update.end, now)


def add_finished(rows: Rows, update: RunUpdate, now: int) -> None:
    """Store a run from the one update that opens and ends it, and leave its session alone."""
    if opened := update.opened:
        apply(rows, replace(update, opened=replace(opened, session_id=None)), now)
        rows.runs[opened.id] = replace(rows.runs[opened.id], session_id=opened.session_id)


def with_children(rows: Rows, run: Run) -> Run:
    """The run with the fields that follow from its tool calls and interactions."""
    interactions = rows.interactions_of(run.id)
    status = run.status
    if status is not RunStatus.QUEUED:
        pending = any(interaction.answer is None for interaction in interactions)
        status = advance(status, RunStatus.WAITING if pending else RunStatus.RUNNING)
    if status is RunStatus.WAITING and run.status is not status:
        rows.signal(run.machine_id)
    calls = len(rows.call_ids.get(run.id, ()))
    return replace(run, status=status, tool_call_count=calls, had_interaction=bool(interactions))


def stop(rows: Rows, run_id: str, now: int) -> None:
    run = rows.runs[run_id]
    if not run.live or run.stop_requested_at is not None:
        return
    rows.put_run(replace(run, stop_requested_at=now))
    rows.signal(run.machine_id)
    if run.status is RunStatus.QUEUED:
        apply(rows, RunUpdate(run_id=run_id, at=now, end=RunEnd(status=RunStatus.CANCELLED, finished_at=now)), now)


def _put_call(rows: Rows, run: Run, update: CallUpdate) -> None:
    call = update.call
    if (known := rows.calls.get(call.id)) is None:
        rows.call_ids[run.id] = (*rows.call_ids.get(run.id, ()), call.id)
    elif known.run_id != run.id:
        return
    elif not is_live(known.status):
        if is_live(call.status):
            return
        call = replace(call, status=known.status)
    rows.calls[call.id] = call
    rows.put_text(call.id, Part.ARGUMENTS, update.arguments)
    rows.put_text(call.id, Part.RESULT, update.result)


def _put_interaction(rows: Rows, run: Run, interaction: Interaction) -> None:
    if (known := rows.interactions.get(interaction.id)) is None:
        rows.interaction_ids[run.id] = (*rows.interaction_ids.get(run.id, ()), interaction.id)
        rows.interactions[interaction.id] = interaction
    elif known.run_id == run.id and known.answer is None:
        rows.interactions[known.id] = replace(known, answer=interaction.answer)


def _append(rows: Rows, run: Run, append: Append) -> None:
    size = len(rows.parts.get((run.id, append.part), b""))
    if append.offset <= size:
        rows.extend(run.id, append.part, append.text.encode()[size - append.offset :])


def _seal(rows: Rows, run: Run, end: RunEnd, now: int) -> None:
    rows.put_text(run.id, Part.RESULT, end.result)
    if end.receipt is not None:
        rows.receipts[run.id] = end.receipt
    for call in rows.calls_of(run.id):
        if is_live(call.status):
            rows.calls[call.id] = replace(call, status=CallStatus.CANCELLED)
    for interaction in rows.interactions_of(run.id):
        if interaction.answer is None:
            answer = Answer(status=InteractionStatus.CANCELLED, at=end.finished_at)
            rows.interactions[interaction.id] = replace(interaction, answer=answer)
    rows.dispatches.pop(run.id, None)
    rows.following_leaf.pop(run.id, None)
    rows.signal(run.machine_id)
    if run.session_id:
        _leave_session(rows, run, rows.sessions[run.session_id], end.finished_at)
    for child in rows.live_runs():
        if child.caller_run_id == run.id:
            stop(rows, child.id, now)


def _leave_session(rows: Rows, run: Run, session: Session, at: int) -> None:
    operation = rows.operations.get(run.id)
    if operation and is_live(operation.status):
        rows.operations[run.id] = replace(operation, status=OperationStatus.FAILED)
        session = replace(session, revision=session.revision + 1)
    # A session has at most one other live run: the turn that this one interrupts, or that interrupts it.
    other = next(iter(rows.live_in(session.id)), None)
    rows.sessions[session.id] = replace(
        session, live_run_id=other.id if other else None, updated_at=max(session.updated_at, at)
    )
    if other and other.status is RunStatus.QUEUED and other.id in rows.following_leaf:
        rows.put_run(replace(other, parent_run_id=session.active_run_id))
