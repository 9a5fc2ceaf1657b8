"""Whether, and when, what a run did in a worktree reached its workspace. It blocks."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from turnlog.model.queries import RunFilter, Window
from turnlog.model.records import Run, SessionOutcome, Trigger
from turnlog.model.states import RunStatus

from ..paging import walk_runs
from ..sources import Sources

_SOON_AFTER = Window(limit=200, descending=False)


class WorkArrival(NamedTuple):
    at: int
    worktree: str | None = None
    certain: bool = True


class Arrivals:
    def __init__(self, sources: Sources, owner: str) -> None:
        self._sources = sources
        self._owner = owner
        self._session = cache(lambda name: sources.rows.get_session(owner, name))
        self._runs = cache(lambda name: list(walk_runs(sources.rows, owner, RunFilter(session_id=name))))
        self._turn = cache(lambda name: sources.store.get_turn(owner, name))

    def of(self, run: Run) -> WorkArrival | None:
        """`None` for work that was discarded, or is still only in its worktree."""
        session = self._session(run.session_id) if run.session_id and run.trigger != Trigger.IMPORT else None
        if session and session.damaged:
            return None
        if not (worktree := run.worktree_of or (session and session.worktree_of)):
            return WorkArrival(run.started_at or run.created_at)
        found = self._ways_out(worktree, run)
        best = min(found, key=lambda each: (not each.certain, each.at), default=None)
        return best and best._replace(worktree=worktree)

    def _ways_out(self, session_id: str, run: Run) -> Iterator[WorkArrival]:
        later = [each for each in self._runs(session_id) if each.created_at >= run.created_at or each.id == run.id]
        done = [each for each in later if each.status is RunStatus.COMPLETED]
        if applied := next((each for each in done if each.trigger == Trigger.APPLY), None):
            yield WorkArrival(applied.created_at)
            return
        session = self._session(session_id)
        discarded = not session or (session.landing and session.landing.outcome is SessionOutcome.DISCARDED)
        if any(each.trigger == Trigger.PUBLISH for each in done) or (not discarded and any(map(self._commits, later))):
            yield WorkArrival(run.created_at, certain=False)
        for heir in self._heirs(session_id, run):
            yield from self._ways_out(heir, run)

    def _commits(self, run: Run) -> bool:
        detail = self._sources.rows.get_detail(self._owner, run.id, chars=0, calls=0, call_chars=0)
        return bool(detail and detail.receipt and detail.receipt.commits)

    def _heirs(self, session_id: str, run: Run) -> Iterator[str]:
        """The later sessions whose worktrees began with that one's work, after the run."""
        if not (session := self._session(session_id)):
            return
        where = RunFilter(trigger=(Trigger.SUBAGENT,), workspace=(run.workspace or "",), since=session.created_at)
        for row in self._sources.rows.list_runs(self._owner, where, _SOON_AFTER).rows:
            heir = row.run
            own = heir.worktree_of if heir.worktree_of == heir.session_id and not heir.parent_run_id else None
            if own and (heir.started_at or 0) >= (run.finished_at or 0):
                turn = self._turn(heir.id)
                if turn and turn.starts_from == session_id:
                    yield own
