"""A run's receipt, built from its tool calls and its snapshots, and never from what the agent says."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from turnlog.capabilities.history.record.receipts import receipt_of, unapproved_calls
from turnlog.capabilities.history.record.recorder import Recorder
from turnlog.model.calls.groups import call_place
from turnlog.model.events import Outcome
from turnlog.model.queries import CallFilter, walk
from turnlog.model.records import Interaction, Part, ToolCall, verdict_of
from turnlog.model.updates import RunUpdate
from turnlog.storage.contract import Store

from ..catalog.config import Workspace
from ..checks.checker import Findings
from ..checks.warnings import tampering, unproven_tests
from ..files import Changes
from ..processes.steps import NOT_FOUND

_PAGE = 1000
_UNCHECKED = Findings()
_NO_SETUP = (
    "A command was not found. A new worktree lacks ignored folders such as .venv and node_modules: "
    'to make them, give the workspace a `setup` in config.toml, such as ["uv", "sync"].'
)


def stored_calls(store: Store, owner: str, run_id: str) -> Iterator[ToolCall]:
    """Oldest first."""
    fetch = partial(store.list_calls, owner, CallFilter(run_id=run_id), chars=0)
    return (row.call for row in walk(fetch, lambda row: call_place(row.call), page=_PAGE))


def _missed_a_program(calls: Sequence[ToolCall], findings: Findings) -> bool:
    return findings.missed_a_program or any(call.exit_code == NOT_FOUND for call in calls)


def closing_update(
    recorder: Recorder,
    outcome: Outcome,
    changes: Changes,
    calls: Sequence[ToolCall] | None = None,
    requests: Sequence[Interaction] = (),
    findings: Findings = _UNCHECKED,
    workspace: Workspace | None = None,
) -> RunUpdate:
    """A run's last update, with diffs and receipt. `calls` and `requests` are for a recorder that saw none."""
    if changes.diff is not None:
        recorder.add_part(Part.DIFF, changes.diff)
    recorder.note(diffs=changes.session_diffs)
    own = [call for call in (recorder.calls if calls is None else calls) if not call.check]
    counts = recorder.ended_calls if calls is None else Counter(call.status for call in own)
    unapproved = recorder.unapproved if calls is None else unapproved_calls(requests)
    receipt = receipt_of(own, counts, unapproved)
    bare = recorder.run.worktree_of and workspace and not workspace.setup
    warnings = (
        *(() if findings.checks else unproven_tests(own)),
        *tampering(changes.files or (), workspace.checks.values() if workspace else ()),
        *receipt.warnings,
        *((_NO_SETUP,) if bare and _missed_a_program(own, findings) else ()),
        *changes.warnings,
        *findings.warnings,
        *recorder.warnings,
    )
    receipt = replace(receipt, files=changes.files, commits=changes.commits, checks=findings.checks, warnings=warnings)
    last = recorder.finish(outcome, receipt)
    return replace(last, end=last.end and replace(last.end, verdict=verdict_of(findings.checks)))
