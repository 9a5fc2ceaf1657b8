"""What became of a session's work, and whether a run has been reverted. These are pure rules."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from enum import Enum, auto

from .diffs import SessionDiff
from .records import Landing, Run, Session, SessionOutcome, Trigger


def session_with_landing(session: Session, landing: Landing) -> Session:
    return replace(session, landing=landing, newer_work=False)


def outlives_discard(session: Session, *, drops_work: bool) -> bool:
    """Discarding a worktree whose work has all been applied, published or merged only tidies up."""
    if session.landing is None or session.newer_work:
        return False
    return session.landing.outcome in (SessionOutcome.APPLIED, SessionOutcome.PUBLISHED) or not drops_work


def session_with_diff(session: Session, diff: SessionDiff) -> Session:
    """The session once its machine has looked at its files."""
    if diff.session_id != session.id:
        return session
    if session.worktree and diff.branch:
        session = replace(session, worktree=replace(session.worktree, branch=diff.branch))
    if session.landing and diff.contents:
        session = replace(session, newer_work=diff.contents != session.landing.contents)
    return session


class _Effect(Enum):
    WHOLE = auto()
    PART = auto()
    NONE = auto()


def _own_effect(revert: Run) -> _Effect:
    return _Effect.PART if (revert.trigger_meta or {}).get("partial") else _Effect.WHOLE


def reverted_by(revert: Run, find: Callable[[str], Run | None]) -> Iterator[Run]:
    """The runs whose `reverted_by` a new revert changes. Reverting a revert brings that one's run back, and so on."""
    effect = _own_effect(revert)
    while revert.trigger == Trigger.REVERT and (run := find((revert.trigger_meta or {}).get("revertedRunId", ""))):
        if (by := revert.id if effect is _Effect.WHOLE else None) != run.reverted_by and not run.damaged:
            yield replace(run, reverted_by=by)
        effect = {_Effect.WHOLE: _Effect.NONE, _Effect.PART: _Effect.PART, _Effect.NONE: _own_effect(run)}[effect]
        revert = run
