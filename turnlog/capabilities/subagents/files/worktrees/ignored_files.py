"""The ignored files that someone put in a worktree by hand. Those that its runs made can be made again."""

import filecmp
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from turnlog.capabilities.history.query.paging import walk_runs
from turnlog.model.queries import RunFilter
from turnlog.model.records import Run, Session, Trigger
from turnlog.storage.contract import Store

from ..snapshots.unrecorded import take_inventory
from .work import Work


def added_by_hand(store: Store, owner: str, session: Session, work: Work) -> list[str]:
    """Those that last changed while no run was at work there, and of which the workspace has no copy."""
    if not (changed := dict(_change_times(work))):
        return []
    where = RunFilter(trigger=(Trigger.SUBAGENT,), since=session.created_at, until=max(changed.values()))
    runs = (run for run in walk_runs(store, owner, where) if session.id in (run.session_id, run.worktree_of))
    spans = [span for run in runs for span in _working_spans(store, owner, run)]
    outside = (path for path, at in changed.items() if not any(start <= at <= end for start, end in spans))
    return [path for path in outside if not _has_copy(work, path)]


def _change_times(work: Work) -> Iterator[tuple[str, int]]:
    """In milliseconds. A file that has a second name, as in a package manager's store, outlives the worktree."""
    record = work.record
    if not (record.start and record.present):
        return
    for path in take_inventory(str(record.root), record.start.baseline.ignored(), None).entries:
        with suppress(OSError):
            found = os.lstat(record.root / path)
            if stat.S_ISREG(found.st_mode) and found.st_size and found.st_nlink == 1 and path not in work.edits:
                yield path, found.st_ctime_ns // 1_000_000


def _working_spans(store: Store, owner: str, run: Run) -> Iterator[tuple[int, int]]:
    """From its start to its end, less its waits for a person."""
    start, end = run.started_at, run.finished_at
    if start is None or end is None:
        return
    asked = store.list_interactions(owner, run.id) if run.needed_user else ()
    waits = ((each.created_at, each.answer.at if each.answer else end) for each in asked if each.needs_user)
    for asked_at, answered_at in sorted(waits):
        yield start, asked_at
        start = max(start, answered_at)
    yield start, end


def _has_copy(work: Work, path: str) -> bool:
    record = work.record
    with suppress(OSError):
        copy = Path(record.workspace, path.removeprefix(record.prefix))
        return filecmp.cmp(record.root / path, copy, shallow=False)
    return False
