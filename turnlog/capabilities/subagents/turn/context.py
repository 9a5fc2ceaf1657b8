"""What the agent gets to know of its session: the CLI's own memory as far as that reaches, a digest for the rest."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from turnlog.model.dialects.failures import was_blocked
from turnlog.model.machines import Supports
from turnlog.model.queries import RunFilter, Window
from turnlog.model.records import Context, Native, Run, Trigger
from turnlog.model.turns import Turn
from turnlog.storage.contract import Store

from ..providers.base import Resume
from .digest import compose

_PAGE = 200


@dataclass(frozen=True, slots=True)
class Briefing:
    context: Context
    prompt: str
    resume: Resume | None = None


def latest_turn(store: Store, owner: str, session_id: str) -> Turn | None:
    """That of the session's newest delegated run."""
    where = RunFilter(session_id=session_id, trigger=(Trigger.SUBAGENT,))
    rows = store.list_runs(owner, where, Window(limit=1)).rows
    return store.get_turn(owner, rows[0].run.id) if rows else None


def branch(store: Store, owner: str, leaf_id: str | None) -> Iterator[Run]:
    """From a run back to its root."""
    seen = set()
    while leaf_id and leaf_id not in seen and (run := store.get_run(owner, leaf_id)):
        seen.add(leaf_id)
        yield run
        leaf_id = run.parent_run_id


def _runs_after(store: Store, owner: str, run: Run) -> Iterator[Run]:
    """The later runs of its session, on any branch, oldest first."""
    after = (run.created_at, run.id)
    where = RunFilter(session_id=run.session_id)
    while rows := store.list_runs(owner, where, Window(limit=_PAGE, descending=False, after=after)).rows:
        yield from (row.run for row in rows)
        if len(rows) < _PAGE:
            return
        after = (rows[-1].run.created_at, rows[-1].run.id)


def _reached_cli(run: Run) -> bool:
    return (run.dispatched_at is not None or run.trigger == Trigger.IMPORT) and not was_blocked(run.error)


def _told(store: Store, owner: str, leaf_id: str | None) -> Iterator[Run]:
    """A branch without the prompts that a hook blocked. A digest would carry one past it, or be blocked too."""
    return (run for run in branch(store, owner, leaf_id) if not was_blocked(run.error))


def brief(
    store: Store, owner: str, run: Run, turn: Turn, prompt: str, supports: Supports, is_open: Callable[[Native], bool]
) -> Briefing:
    """It blocks. `supports.resume` off gives the briefing for a CLI that has lost its own file."""
    untold: list[Run] = []
    resume = None
    for earlier in _told(store, owner, run.parent_run_id):
        if supports.resume and earlier.provider == run.provider and earlier.native and _reached_cli(earlier):
            native = earlier.native
            overtaken = any(
                later.native and later.native.session_id == native.session_id and _reached_cli(later)
                for later in _runs_after(store, owner, earlier)
            )
            fork = overtaken or is_open(native)
            if supports.fork or not fork:
                resume = Resume(native, fork)
                break
        untold.append(earlier)

    parent = next(_told(store, owner, run.parent_run_id), None)
    since = (untold[-1] if untold else parent) if parent else None
    reverts = [later for later in _runs_after(store, owner, since) if later.trigger == Trigger.REVERT] if since else []
    reviewed = store.get_session(owner, turn.from_session_id) if turn.from_session_id and not resume else None
    reviewed_runs = list(_told(store, owner, reviewed.active_run_id)) if reviewed else []
    text = compose(store, owner, prompt, untold=untold, reverts=reverts, reviewed=reviewed, reviewed_runs=reviewed_runs)
    context = Context.DIGEST if untold or reviewed else Context.NATIVE if resume else Context.FRESH
    return Briefing(context, text, resume)
