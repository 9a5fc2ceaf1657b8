"""What the agent gets to know of its session: the CLI's own memory as far as that reaches, a digest for the rest."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from turnlog.capabilities.history.query.chains import predecessors, whole_task
from turnlog.capabilities.history.query.overlay import Overlay
from turnlog.capabilities.history.query.texts.session_diffs import DiffFinder
from turnlog.model.access import Access
from turnlog.model.dialects.failures import was_blocked
from turnlog.model.machines import Supports
from turnlog.model.queries import RunFilter, Window
from turnlog.model.records import Context, Native, Run, Session, Trigger
from turnlog.model.turns import Turn
from turnlog.storage.contract import Store

from ..answers.schemas import instruction
from ..providers.base import Resume
from .digest import compose

_PAGE = 200


@dataclass(frozen=True, slots=True)
class Briefing:
    context: Context
    prompt: str
    resume: Resume | None = None
    has_task: bool = False
    """Whether the agent has had the task and its attachments already."""


def latest_turn(store: Store, owner: str, session: Session) -> Turn | None:
    """The `Turn` of the session's last delegated run."""
    if session.last_run_id and (turn := store.get_turn(owner, session.last_run_id)):
        return turn
    where = RunFilter(session_id=session.id, trigger=(Trigger.SUBAGENT,))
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
    """The runs of its session, on any branch, that began after it.

    A run that waited may have begun after one that was made later, but never before an earlier task of its session.
    """
    first = [run, *predecessors(store, owner, run)][-1]
    after = (first.created_at, first.id)
    where = RunFilter(session_id=run.session_id)
    while rows := store.list_runs(owner, where, Window(limit=_PAGE, descending=False, after=after)).rows:
        yield from (row.run for row in rows if _began(row.run) > _began(run))
        if len(rows) < _PAGE:
            return
        after = (rows[-1].run.created_at, rows[-1].run.id)


def _began(run: Run) -> tuple[int, str]:
    return max(run.started_at or 0, run.created_at), run.id


def _reached_cli(run: Run) -> bool:
    return (run.dispatched_at is not None or run.trigger == Trigger.IMPORT) and not was_blocked(run.error)


def _told(store: Store, owner: str, leaf_id: str | None) -> Iterator[Run]:
    """A branch without the prompts that a hook blocked. A digest would carry one past it, or be blocked too."""
    return (run for run in branch(store, owner, leaf_id) if not was_blocked(run.error))


def brief(
    store: Store,
    owner: str,
    run: Run,
    turn: Turn,
    task: str,
    continuing: str | None,
    supports: Supports,
    is_open: Callable[[Native], bool],
) -> Briefing:
    """It blocks. `supports.resume` off gives the briefing for a CLI that has lost its own file.

    `continuing` is a continuation's own words. An agent that remembers the task gets only those, and any other gets
    them before the task.
    """
    untold: list[Run] = []
    resume, remembered, has_task = None, None, False
    same_task = {earlier.id for earlier in predecessors(store, owner, run)}
    for earlier in _told(store, owner, run.parent_run_id):
        if supports.resume and earlier.provider == run.provider and earlier.native and _reached_cli(earlier):
            native = earlier.native
            overtaken = any(
                later.native and later.native.session_id == native.session_id and _reached_cli(later)
                for later in _runs_after(store, owner, earlier)
            )
            fork = overtaken or is_open(native)
            if supports.fork or not fork:
                resume, remembered, has_task = Resume(native, fork), earlier, earlier.id in same_task
                break
        untold.append(earlier)

    parent = next(_told(store, owner, run.parent_run_id), None)
    since = (untold[-1] if untold else parent) if parent else None
    dependencies = [] if has_task else [_task_of(store, owner, name) for name in turn.depends_on]
    known = [*([since] if since else []), *(chain[0] for chain in dependencies if chain and chain[0].session_id)]
    reverts = [later for each in known for later in _runs_after(store, owner, each) if later.trigger == Trigger.REVERT]
    reviewed, reviewed_runs = _to_review(store, owner, run, turn, remembered)
    in_review = {each.id for each in reviewed_runs}
    dependencies = [chain for chain in dependencies if not (chain and chain[-1].id in in_review)]
    begun = continuing if run.parent_run_id in same_task else None
    prompt, note = (begun, None) if begun and (has_task or not task) else (task, begun)
    asked_form = instruction(turn.result_schema) if turn.result_schema else None
    text = compose(
        store,
        owner,
        prompt,
        untold=untold,
        reverts=reverts,
        reviewed=reviewed,
        reviewed_runs=reviewed_runs,
        reviewed_before=remembered is not None,
        previous=parent,
        dependencies=dependencies,
        note="\n\n".join(filter(None, (note, asked_form))),
    )
    context = Context.DIGEST if untold or reviewed else Context.NATIVE if resume else Context.FRESH
    return Briefing(context, text, resume, has_task)


def _to_review(
    store: Store, owner: str, reviewer: Run, turn: Turn, remembered: Run | None
) -> tuple[Session | None, list[Run]]:
    """The session of a second opinion and its turns, as far as they are news to an agent that remembers that run."""
    if (session := store.get_session(owner, turn.from_session_id) if turn.from_session_id else None) is None:
        return None, []
    told = _told(store, owner, session.active_run_id)
    runs = [run for run in told if turn.sees_others or run.client_id == reviewer.client_id]
    if remembered is None:
        return session, runs
    began = _began(remembered)[0]
    runs = [run for run in runs if run.live or (run.finished_at or 0) > began]
    # What an agent that may write has changed itself is no news to it.
    seen_at = (remembered.dispatched_at if remembered.access is Access.READ else remembered.finished_at) or began
    diff = next(DiffFinder(Overlay(store), store).newest_first(owner, session.id), None)
    return (session, runs) if runs or (diff and diff.at > seen_at) else (None, [])


def _task_of(store: Store, owner: str, run_id: str) -> list[Run]:
    """All the runs of that run's task. Empty if it has been deleted."""
    return whole_task(store, owner, run) if (run := store.get_run(owner, run_id)) else []
