"""Opening, updating, stopping and sealing a run."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from turnlog.model import lifecycle, waiting
from turnlog.model.diffs import SessionDiff
from turnlog.model.errors import Failure
from turnlog.model.records import LANDING_TRIGGERS, Run, Trigger
from turnlog.model.states import OperationStatus, RunStatus
from turnlog.model.turns import Continuation, JournalEntry
from turnlog.model.updates import CallUpdate, RunEnd, RunUpdate, applies, updated

from . import diffs
from .unit_of_work import UnitOfWork


def record(work: UnitOfWork, updates: Iterable[RunUpdate]) -> None:
    for update in updates:
        if (opened := update.opened) and work.run(opened.id) is None:
            if opened.session_id and (session := work.find_session(opened.session_id)).live_run_id:
                if opened.trigger in (Trigger.REVERT, *LANDING_TRIGGERS):
                    lifecycle.check_none_started(session, work.live_runs(session_id=session.id))
                else:
                    lifecycle.check_idle(session)
            add(work, opened, update.prompt)
            for earlier in lifecycle.reverted_by(opened, work.run):
                change(work, earlier, earlier)
        if run := work.run(update.run_id):
            _apply(work, run, update)
            if opened and run.relayed:
                # Nobody can be waiting for its id yet. A burst of ids would be sent as `EVERYTHING`, which wakes every
                # listener.
                work.topics.discard(run.id)
                work.signal(Trigger.TOOL)


def add_finished(work: UnitOfWork, update: RunUpdate) -> None:
    """Store an imported run from the one update that opens and ends it, and leave its session alone."""
    if opened := update.opened:
        run = _apply(work, add(work, replace(opened, session_id=None), update.prompt), update)
        work.put_run(replace(run, session_id=opened.session_id))


def add(work: UnitOfWork, run: Run, prompt: str | None, earlier: Sequence[Run] = ()) -> Run:
    """`earlier` is the live runs of its session that it is queued behind."""
    if run.tool_call_count or run.had_interaction or run.needed_user:  # the store counts these itself
        run = replace(run, tool_call_count=0, had_interaction=False, needed_user=False)
    work.add_run(run, prompt)
    if run.session_id:
        work.put_session(lifecycle.session_with_run(work.find_session(run.session_id), run, earlier))
    work.signal(run.id, _supervisor_of(run))
    return run


def _supervisor_of(run: Run) -> str | None:
    """The topic that wakes the run's supervisor, if it has one."""
    return None if run.relayed else run.machine_id


def change(work: UnitOfWork, before: Run, run: Run) -> Run:
    """Store a changed run, and keep its session's `last_run_status` true."""
    work.put_run(run)
    work.signal(run.id)
    if run.status is not before.status:
        if run.status is RunStatus.WAITING:
            work.signal(_supervisor_of(run))
        if run.session_id:
            work.put_session(lifecycle.session_with_status(work.find_session(run.session_id), run))
    return run


def latest(work: UnitOfWork, run_id: str) -> Run | None:
    """That run, or the last of the turns that continue it."""
    run = work.run(run_id)
    while run and run.next_run_id:
        run = work.run(run.next_run_id)
    return run


def cancel(work: UnitOfWork, queued: Run, why: Failure) -> Run:
    return _apply(work, queued, lifecycle.cancellation(queued, work.now(), why))


def stop(work: UnitOfWork, run_id: str) -> Run | None:
    run = latest(work, run_id)
    if run is None or (asked := lifecycle.asked_to_stop(run, work.now())) is None:
        return run
    stopping, end = asked
    change(work, run, stopping)
    work.signal(run.machine_id)
    return _apply(work, stopping, end) if end else stopping


def put_diff(work: UnitOfWork, diff: SessionDiff, at: int) -> None:
    if session := work.session(diff.session_id):
        if (seen := lifecycle.session_with_diff(session, diff)) != session:
            work.put_session(seen)
        diffs.put(work.diff_rows(diff.session_id), diff, at)


def live_status(work: UnitOfWork, run: Run) -> RunStatus:
    return lifecycle.live_status(run, pending=bool(work.pending_interactions(run.id)))


def _apply(work: UnitOfWork, run: Run, update: RunUpdate) -> Run:
    if not applies(run, update):
        return run
    calls, asked, needed = run.tool_call_count, run.had_interaction, run.needed_user
    for each in update.calls:
        known = work.call(each.call.id)
        if call := lifecycle.merged_call(known, each.call, run.id):
            work.put_call(run.id, each if call is each.call else replace(each, call=call))
            calls += known is None
    for interaction in update.interactions:
        earlier = work.interaction(interaction.id)
        if merged := lifecycle.merged_interaction(earlier, interaction, run.id):
            work.put_interaction(run.id, merged)
            asked, needed = True, needed or merged.needs_user
            if earlier and not merged.needs_user:  # an embedding program's policy answers after the request is stored
                needed = any(each.needs_user for each in work.interactions_of(run.id))
    for append in update.appends:
        if (data := lifecycle.appended_bytes(append, work.part_size(run.id, append.part))) is not None:
            work.append(run.id, append.part, data)
    for diff in update.diffs:
        put_diff(work, diff, update.at)
    if (update.resume_command or update.landing) and run.session_id:
        work.put_session(lifecycle.session_with_update(work.find_session(run.session_id), update))
    status = live_status(work, run)
    after = updated(run, update, status=status, tool_call_count=calls, had_interaction=asked, needed_user=needed)
    change(work, run, after)
    return _seal(work, after, update.end) if update.end else after


def _seal(work: UnitOfWork, run: Run, end: RunEnd) -> Run:
    """Everything that follows from a run's end, in the transaction that stores the end."""
    work.close_parts(run.id, end)
    for call in work.running_calls(run.id):
        work.put_call(run.id, CallUpdate(lifecycle.sealed_call(call)))
    for interaction in work.pending_interactions(run.id):
        work.put_interaction(run.id, lifecycle.sealed_interaction(interaction, end))
    work.signal(_supervisor_of(run))
    if run.session_id:
        _leave_session(work, run, run.session_id)
        if end.continuation and run.next_run_id:
            _continue(work, end.continuation)
        work.erase_dispatch(run.id)
    if run.trigger == Trigger.SUBAGENT:
        run = _tell_waiters(work, run)
    if run.next_run_id and run.stop_requested_at is not None:
        stop(work, run.next_run_id)  # The stop came too late for the run, but is meant for its task.
    for child in work.live_runs(caller_run_id=run.id):
        if not child.relayed:
            stop(work, child.id)
    return run


def _continue(work: UnitOfWork, continuation: Continuation) -> None:
    admission, run = continuation.admission, continuation.run
    session = work.find_session(run.session_id)
    work.put_session(lifecycle.session_with_turn(session, run, continuation.turn))
    add(work, run, continuation.prompt)
    work.add_operation(JournalEntry(admission.submit, run.id, session.id, OperationStatus.OPEN), admission)


def _tell_waiters(work: UnitOfWork, ended: Run) -> Run:
    """Release what waited on the run, point that at its continuation, or cancel it, and so on down the line."""
    failure = None if ended.next_run_id else waiting.dependency_failure(ended)
    queued = work.queued_runs()
    waiters = [run.id for run in queued if ended.id in run.waits_on]
    for run in queued:
        if not (failure and run.id in waiters) and (after := waiting.after_end(run, ended)) != run:
            work.put_run(after)
            if run.id in waiters:
                work.signal(run.id, run.machine_id)
    for name in waiters:
        if failure and (waiter := work.run(name)) and waiter.live:  # An earlier one's end may have ended it.
            cancel(work, replace(waiter, waits_on=(ended.id,)), failure)
    if waiters:
        work.put_run(ended := replace(ended, had_waiters=True))
    return ended


def _leave_session(work: UnitOfWork, run: Run, session_id: str) -> None:
    operation, failed = work.operation(run.id), False
    if operation and (failed := operation.status is OperationStatus.OPEN):
        work.put_operation(replace(operation, status=OperationStatus.FAILED))
    others = work.live_runs(session_id=session_id)
    session = lifecycle.session_after_end(work.find_session(session_id), run, others, operation_failed=failed)
    work.put_session(session)
    # The leaf may have moved since a turn was queued behind this one.
    for other in waiting.at_the_front(others):
        if other.status is RunStatus.QUEUED and work.follows_leaf(other.id):
            change(work, other, replace(other, parent_run_id=session.active_run_id))
