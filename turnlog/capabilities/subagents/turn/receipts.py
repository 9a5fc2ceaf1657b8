"""A run's receipt, built from its tool calls and its snapshots, and never from what the agent says."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from turnlog.capabilities.history.record.receipts import receipt_of, unapproved_calls
from turnlog.capabilities.history.record.recorder import Recorder
from turnlog.model.events import Outcome
from turnlog.model.queries import CallFilter, Window
from turnlog.model.records import Interaction, Part, ToolCall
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


def closing_update(
    recorder: Recorder,
    outcome: Outcome,
    changes: Changes,
    calls: Sequence[ToolCall] | None = None,
    requests: Sequence[Interaction] = (),
) -> RunUpdate:
    """A run's last update, with diffs and receipt. `calls` and `requests` are for a recorder that saw none."""
    if changes.diff is not None:
        recorder.add_part(Part.DIFF, changes.diff)
    recorder.note(diffs=changes.session_diffs)
    counts = recorder.ended_calls if calls is None else Counter(call.status for call in calls)
    unapproved = recorder.unapproved if calls is None else unapproved_calls(requests)
    receipt = receipt_of(recorder.calls if calls is None else calls, counts, unapproved)
    warnings = (*receipt.warnings, *changes.warnings, *recorder.warnings)
    return recorder.finish(outcome, replace(receipt, files=changes.files, warnings=warnings))
