"""A run's receipt, built from its tool calls and its snapshots, and never from what the agent says."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from turnlog.capabilities.history.record.receipts import receipt_of
from turnlog.capabilities.history.record.recorder import Recorder
from turnlog.model.events import Outcome
from turnlog.model.queries import CallFilter, Window
from turnlog.model.records import Part, ToolCall, ToolKind
from turnlog.model.states import CallStatus
from turnlog.model.updates import RunUpdate
from turnlog.storage.contract import Store

from ..files import Changes

_PAGE = 1000


def stored_calls(store: Store, owner: str, run_id: str) -> Iterator[ToolCall]:
    """Oldest first."""
    window = Window(limit=_PAGE, descending=False)
    while rows := store.list_calls(owner, CallFilter(run_id=run_id), window, chars=0):
        yield from (row.call for row in rows)
        window = replace(window, after=(rows[-1].call.started_at, rows[-1].call.id))


def edited_paths(calls: Iterable[ToolCall]) -> set[str]:
    edits = (call for call in calls if call.kind is ToolKind.EDIT and call.status is CallStatus.COMPLETED)
    return {path for call in edits for path in call.paths}


def closing_update(
    recorder: Recorder, outcome: Outcome, changes: Changes, calls: Sequence[ToolCall] | None = None
) -> RunUpdate:
    """A run's last update, with its diffs and receipt. `calls` is for a recorder that did not see them."""
    if changes.diff is not None:
        recorder.add_part(Part.DIFF, changes.diff)
    recorder.note(diffs=changes.session_diffs)
    counts = recorder.ended_calls if calls is None else Counter(call.status for call in calls)
    receipt = receipt_of(recorder.calls if calls is None else calls, counts)
    warnings = (*receipt.warnings, *changes.warnings, *recorder.warnings)
    return recorder.finish(outcome, replace(receipt, files=changes.files, warnings=warnings))
