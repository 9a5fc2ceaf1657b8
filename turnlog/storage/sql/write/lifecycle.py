"""How a run is opened, updated, stopped, sealed and erased, on a ledger."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from turnlog.model.errors import Code, TurnlogError
from turnlog.model.records import Answer, Interaction, Json, Part, Run
from turnlog.model.states import CallStatus, InteractionStatus, OperationStatus, RunStatus, advance
from turnlog.model.updates import Append, CallUpdate, RunEnd, RunUpdate, applies, updated

from .. import payloads
from ..lookups import RECEIPT, StoredCall
from ..payloads import Payload
from ..rows import as_json
from . import batches, journal
from .batches import TrackedRun
from .unit_of_work import UnitOfWork

_ERASED_AT_ONCE = 50


def busy(session_id: str, with_what: str) -> TurnlogError:
    return TurnlogError(Code.BUSY, f"The session {session_id} is busy with {with_what}. Wait for it to end.")


def record(ledger: UnitOfWork, updates: Sequence[RunUpdate]) -> None:
    _load(ledger, updates)
    for update in updates:
        if (opened := update.opened) and ledger.entry(opened.id) is None:
            if opened.session_id and (live := ledger.find_session(opened.session_id).live_run_id):
                raise busy(opened.session_id, live)
            add_run(ledger, opened, update.prompt)
        if entry := ledger.entry(update.run_id):
            _apply(ledger, entry, update)


def add_finished(ledger: UnitOfWork, updates: Sequence[RunUpdate]) -> None:
    """Store runs from the updates that both open and end them, and leave their sessions alone."""
    _load(ledger, updates)
    for update in updates:
        if (opened := update.opened) and ledger.entry(opened.id) is None:
            entry = add_run(ledger, replace(opened, session_id=None), update.prompt)
            _apply(ledger, entry, update)
            entry.run = replace(entry.run, session_id=opened.session_id)


def erase_runs(ledger: UnitOfWork, ids: Collection[str]) -> None:
    """Remove ended runs and all that is their own. Their sessions stay as they are."""
    ledger.flush()
    names = list(ids)
    for start in range(0, len(names), _ERASED_AT_ONCE):
        entries = UnitOfWork(ledger.tx, ledger.owner, locked=True).entries(names[start : start + _ERASED_AT_ONCE])
        if gone := [entry.run.id for entry in entries]:
            for log in batches.erase(ledger.tx, ledger.owner, entries):
                payloads.drop_log(ledger.tx, log)
            journal.forget(ledger.tx, ledger.owner, gone)
            ledger.signal(*gone)


def add_run(ledger: UnitOfWork, run: Run, prompt: str | None) -> TrackedRun:
    entry = ledger.add(run)
    if run.session_id:
        session = ledger.find_session(run.session_id)
        entry.seat = int(session.live_run_id is not None) if run.live else None
        ledger.put_session(
            replace(
                session,
                last_run_id=run.id,
                last_run_status=run.status,
                live_run_id=run.id if run.live else None,
                updated_at=max(session.updated_at, run.created_at),
            )
        )
    if prompt is not None:
        ledger.parts(entry)[Part.PROMPT] = payloads.store(ledger.tx, Part.PROMPT, prompt)
    ledger.put(entry, run)
    ledger.signal(run.machine_id)
    return entry


def stop(ledger: UnitOfWork, entry: TrackedRun) -> None:
    run, now = entry.run, ledger.tx.db.now()
    if not run.live or run.stop_requested_at is not None:
        return
    ledger.put(entry, replace(run, stop_requested_at=now))
    ledger.signal(run.machine_id)
    if run.status is RunStatus.QUEUED:
        _apply(ledger, entry, RunUpdate(run_id=run.id, at=now, end=RunEnd(status=RunStatus.CANCELLED, finished_at=now)))


def derived_fields(ledger: UnitOfWork, entry: TrackedRun) -> Json:
    """The run's fields that follow from its tool calls and interactions."""
    run, stored = entry.run, entry.stored[0] if entry.stored else None
    status = run.status
    if status is not RunStatus.QUEUED:
        status = advance(status, RunStatus.WAITING if ledger.pending(entry) else RunStatus.RUNNING)
    if status is RunStatus.WAITING and run.status is not status:
        ledger.signal(run.machine_id)
    count = (stored.tool_call_count if stored else 0) + len(entry.calls) - len(entry.replaced_calls)
    asked = bool(entry.interactions or (stored and stored.had_interaction))
    return {"status": status, "tool_call_count": count, "had_interaction": asked}


def _load(ledger: UnitOfWork, updates: Sequence[RunUpdate]) -> None:
    ledger.load_runs(update.run_id for update in updates)
    ledger.load_calls(each.call.id for update in updates for each in update.calls)


def _apply(ledger: UnitOfWork, entry: TrackedRun, update: RunUpdate) -> None:
    if not applies(entry.run, update):
        return
    for call in update.calls:
        _put_call(ledger, entry, call)
    for interaction in update.interactions:
        _put_interaction(ledger, entry, interaction)
    for append in update.appends:
        _append(ledger, entry, append)
    if update.resume_command and entry.run.session_id:
        ledger.put_session(replace(ledger.find_session(entry.run.session_id), resume_command=update.resume_command))
    ledger.put(entry, updated(entry.run, update, **derived_fields(ledger, entry)))
    if update.end:
        _seal(ledger, entry, update.end)


def _put_call(ledger: UnitOfWork, entry: TrackedRun, update: CallUpdate) -> None:
    call, tx = update.call, ledger.tx
    if known := ledger.call(call.id):
        if known.call.run_id != entry.run.id:
            return
        if known.call.status is not CallStatus.RUNNING:
            if call.status is CallStatus.RUNNING:
                return
            call = replace(call, status=known.call.status)
        # A key tells its row's time.
        each = replace(known, call=call, key=known.key if call.started_at == known.call.started_at else None)
    else:
        each = StoredCall(call)
    if update.arguments is not None:
        payloads.drop_log(tx, each.arguments.log if each.arguments else None)
        each.arguments = payloads.store(tx, Part.ARGUMENTS, update.arguments)
    if update.result is not None:
        payloads.drop_log(tx, each.result.log if each.result else None)
        each.result = payloads.store(tx, Part.RESULT, update.result)
    ledger.put_call(entry, each)


def _put_interaction(ledger: UnitOfWork, entry: TrackedRun, interaction: Interaction) -> None:
    known = entry.interactions.get(interaction.id) or ledger.interaction(interaction.id)
    if known is None:
        entry.interactions[interaction.id] = interaction
    elif known.answer is None and known.run_id == entry.run.id:
        entry.interactions[known.id] = replace(known, answer=interaction.answer)


def _append(ledger: UnitOfWork, entry: TrackedRun, append: Append) -> None:
    parts, part = ledger.parts(entry), append.part
    if part in parts and part not in entry.appended:
        parts[part] = payloads.repaired(ledger.tx.db.logs, parts[part])
    size = (parts[part].size if part in parts else 0) + len(entry.appended.get(part, b""))
    if append.offset <= size:
        entry.appended.setdefault(part, bytearray()).extend(append.text.encode()[size - append.offset :])


def _seal(ledger: UnitOfWork, entry: TrackedRun, end: RunEnd) -> None:
    run, parts = entry.run, ledger.parts(entry)
    for part in entry.stored_parts.keys() - entry.appended.keys():
        parts[part] = payloads.repaired(ledger.tx.db.logs, parts[part])
    if end.result is not None:
        parts[Part.RESULT] = payloads.store(ledger.tx, Part.RESULT, end.result)
    if end.receipt is not None:
        parts[RECEIPT] = Payload(0, None, as_json(end.receipt))
    for each in ledger.running_calls(entry):
        ledger.put_call(entry, replace(each, call=replace(each.call, status=CallStatus.CANCELLED)))
    for interaction in ledger.pending(entry):
        answer = Answer(status=InteractionStatus.CANCELLED, at=end.finished_at)
        entry.interactions[interaction.id] = replace(interaction, answer=answer)
    ledger.signal(run.machine_id)
    if run.session_id:
        _leave_session(ledger, entry, run.session_id, end.finished_at)
    for child in ledger.live(caller_run_id=run.id):
        stop(ledger, child)


def _leave_session(ledger: UnitOfWork, entry: TrackedRun, session_id: str, at: int) -> None:
    tx, owner, session = ledger.tx, ledger.owner, ledger.find_session(session_id)
    entry.seat = None
    if own := journal.of_run(tx, owner, entry.run.id):
        journal.erase_dispatch(tx, owner, own)
        if own.operation.status is OperationStatus.OPEN:
            journal.settle(tx, owner, own.operation, OperationStatus.FAILED)
            session = replace(session, revision=session.revision + 1)
    # A session has at most one other live run: the turn that this one interrupts, or that interrupts it.
    other = next(iter(ledger.live(session_id=session_id)), None)
    live_run_id = other.run.id if other else None
    ledger.put_session(replace(session, live_run_id=live_run_id, updated_at=max(session.updated_at, at)))
    if other:
        other.seat = 0
        waiting = journal.of_run(tx, owner, other.run.id) if other.run.status is RunStatus.QUEUED else None
        if waiting and waiting.follows_leaf:
            ledger.put(other, replace(other.run, parent_run_id=session.active_run_id))
