"""The one rule for removing a session's worktree, which `delete`, `discard`, `prune` and `retention` all follow.

It never goes while a run of any session is live in it, or is to start from it. Only a discard drops work, and it says
what it dropped.
"""

import filecmp
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from turnlog.capabilities.history.query.paging import walk_runs
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.queries import RunFilter
from turnlog.model.records import Run, Session, SessionOutcome, Trigger
from turnlog.storage.contract import Store
from turnlog.storage.folders import StateFolder

from ..snapshots.active_runs import ActiveRuns
from ..snapshots.file_state import named
from ..snapshots.unrecorded import take_inventory
from . import applying
from .checkouts import Worktrees
from .left_behind import left_behind
from .work import Work


class Removal:
    def __init__(
        self, store: Store, state: StateFolder, redactor: Redactor, active_runs: ActiveRuns, worktrees: Worktrees
    ) -> None:
        self._store = store
        self._state = state
        self._redactor = redactor
        self._active_runs = active_runs
        self._worktrees = worktrees

    @contextmanager
    def idle(self, owner: str, session: Session) -> Iterator[None]:
        """Raise `busy` if a run is live in the worktree. None can begin there until the block ends."""
        with self._active_runs.lock():
            root = self._state.worktrees / session.id
            self._active_runs.check_idle(owner, session.machine_id or "", root, removing=True)
            self._check_not_needed(owner, session)
            yield

    def _check_not_needed(self, owner: str, session: Session) -> None:
        for run in self._store.live_runs(owner, session.machine_id or ""):
            turn = self._store.get_turn(owner, run.id) if run.worktree_of else None
            own = self._worktrees.record(run.worktree_of or "") if turn else None
            if turn and turn.starts_from == session.id and not (own and own.ready):
                message = f"{run.id} is to start from the worktree of {session.id}. Wait for it to start, or stop it."
                raise TurnlogError(Code.BUSY, message)

    @contextmanager
    def deleting(self, owner: str, session: Session) -> Iterator[None]:
        """For a block that deletes the session's rows. It raises `busy` or `conflict` if the session has to stay."""
        if session.damaged and (record := self._worktrees.record(session.id)):
            message = f"The record of {session.id} is damaged. Save what you need from {record.root}, then discard it."
            raise TurnlogError(Code.CONFLICT, message)
        if session.worktree is None:
            yield
            return
        with self.idle(owner, session):
            if reason := self._reason_to_keep(owner, session):
                raise TurnlogError(Code.CONFLICT, self._redactor.text(f"{session.id} has unapplied work: {reason}"))
            yield
            if self._store.get_session(owner, session.id) is None:
                self._worktrees.take_away(session.id)

    def _reason_to_keep(self, owner: str, session: Session) -> str | None:
        try:
            work = self._worktrees.remaining_work(session)
            # What the user has brought over in some other way, such as a merge of the branch, is not lost.
            plan, left = applying.plan(work, self._worktrees.objects(session.id)), left_behind(work)
            landing = session.landing
            published = landing and (landing.outcome, landing.contents) == (
                SessionOutcome.PUBLISHED,
                work.contents_id(),
            )
            by_hand = _added_by_hand(self._store, owner, session, work)
        except (TurnlogError, OSError) as error:
            return f"its worktree could not be checked ({error}). Discard the worktree, and then delete."
        pending = set() if published else {*plan.edits, *plan.conflicts}
        found = [f"changes to {named(pending)}"] if pending else []
        found += left.phrases()
        if by_hand:
            found.append(f"ignored files that no run wrote ({named(by_hand)})")
        if not found:
            return None
        advice = f"{'Apply it, or discard' if pending else 'Discard'} the worktree, and then delete."
        if by_hand:
            advice += f" To keep the ignored files, first move them out of {work.record.root}."
        if left.commits:
            advice += f" To keep the commits, first run `git branch NAME {left.commits[0][:12]}`."
        return f"{'; '.join(found)}. {advice}"


def _added_by_hand(store: Store, owner: str, session: Session, work: Work) -> list[str]:
    """The ignored files that a person put in the worktree. Those that its runs made can be made again.

    They are the ones that last changed while no run was at work there, and of which the workspace has no copy.
    """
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
