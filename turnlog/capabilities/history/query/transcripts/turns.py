"""A session as pages of turns, for the console. Only the page's own turns are read whole. It blocks."""

from collections import deque
from dataclasses import dataclass
from itertools import islice

from turnlog.model.access import Caller
from turnlog.model.limits import OUTPUT_BYTES
from turnlog.model.queries import GroupBy, RunDetail, RunFilter, TreeLink, Window
from turnlog.model.records import Session, Trigger
from turnlog.model.words import AGENTS

from ..replies import views
from ..replies.shapes import RunRowView, RunView, SessionView
from ..sources import Sources
from .branches import Branch, OtherBranch, branch_of
from .items import Item, Prompt, RunItems

_PAYLOAD_CHARS = 500
_NEARBY = 20
"""The most branches that are named at one fork, and subagents at one turn."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TurnRange:
    """Which turns a page has, of a branch that holds the one that is named. By default, the active branch's latest."""

    first: str | None = None
    """Near the branch's end, earlier turns fill the page."""
    last: str | None = None
    turns: int = 10
    items: int = 100
    """The most of one turn, besides its prompt. They are its latest."""
    from_item: int | None = None
    """Where those of `first` begin instead."""


LATEST = TurnRange()


@dataclass(frozen=True, slots=True, kw_only=True)
class ShownTurn:
    detail: RunDetail
    run: RunView
    items: list[Item]
    items_before: int
    """How many are left out after the prompt."""
    items_after: int
    note: str | None
    siblings: list[RunRowView]
    """At a fork, the first turn of each branch from there, this one too. Oldest first."""
    subagents: list[RunRowView]
    """The first turns of the conversations that the CLI's own subagents had for it."""
    is_subagent: bool
    """Whether it is itself a turn of such a conversation, which is no branch of the session's."""
    has_snapshots: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class TurnPage:
    session: SessionView
    branch: Branch
    start: int
    """The index of its first turn in `branch.run_ids`."""
    turns: list[ShownTurn]
    earlier: str | None
    """The turn before its first, if there is one."""
    later: str | None
    live_elsewhere: list[RunRowView]
    """The session's live and queued turns that are not on this page."""
    has_own_files: bool
    """False once its worktree is discarded, and if it works in another session's."""


@dataclass(frozen=True, slots=True)
class Surroundings:
    """A run's neighbours on its branch."""

    before: str | None = None
    after: str | None = None
    has_snapshots: bool = True


def whole_detail(sources: Sources, owner: str, run_id: str) -> RunDetail | None:
    return sources.rows.get_detail(owner, run_id, chars=OUTPUT_BYTES, calls=0, call_chars=0)


def read_branch(sources: Sources, owner: str, session: Session, through: str | None) -> Branch:
    return branch_of(sources.rows.list_links(owner, session.id), session.active_run_id, through)


def surroundings(sources: Sources, caller: Caller, run_id: str) -> Surroundings:
    run = sources.run(caller, run_id)
    if not (run.session_id and (session := sources.rows.get_session(caller.owner, run.session_id))):
        return Surroundings()
    links = sources.rows.list_links(caller.owner, session.id)
    ids = [None, *branch_of(links, session.active_run_id, run_id).run_ids, None]
    if run_id not in ids:
        return Surroundings()
    place = ids.index(run_id)
    return Surroundings(ids[place - 1], ids[place + 1], run.created_at > _snapshots_since(session, links))


def _snapshots_since(session: Session, links: list[TreeLink]) -> float:
    """The time after which the session's runs still have snapshots, since a discard removes them.

    0.1.0 recorded no discard, so a session that has lost its worktree counts as having none.
    """
    if session.isolated and not session.worktree:
        return float("inf")
    return max((link.created_at for link in links if link.trigger == Trigger.DISCARD), default=-1)


def turn_page(sources: Sources, caller: Caller, session_id: str, span: TurnRange) -> TurnPage:
    owner, session = caller.owner, sources.session(caller, session_id)
    links, named = sources.rows.list_links(owner, session_id), span.first or span.last
    branch = branch_of(links, session.active_run_id, named)
    ids = branch.run_ids
    if named and named not in ids:
        raise sources.missing("run in this session", named)
    end = min(len(ids), ids.index(named) + (span.turns if span.first else 1)) if named else len(ids)
    start, since = max(0, end - span.turns), _snapshots_since(session, links)
    details = filter(None, (whole_detail(sources, owner, run_id) for run_id in ids[start:end]))
    shown = [_shown(sources, owner, detail, span, branch.others, since) for detail in details]
    live = sources.store.live_runs(owner, session.machine_id) if session.live_run_id else []
    elsewhere = [run.id for run in live if run.session_id == session_id and run.id not in ids[start:end]]
    turns = RunFilter(session_id=session_id, trigger=AGENTS)
    return TurnPage(
        session=views.session_view(session, sources.store.group_runs(owner, turns, GroupBy.PROVIDER, sources.zone)),
        branch=branch,
        start=start,
        turns=shown,
        earlier=ids[start - 1] if start else None,
        later=ids[end] if end < len(ids) else None,
        live_elsewhere=_rows(sources, owner, elsewhere),
        has_own_files=bool(session.worktree) or not session.worktree_of,
    )


def _shown(
    sources: Sources, owner: str, detail: RunDetail, span: TurnRange, others: list[OtherBranch], snapshots_since: float
) -> ShownTurn:
    run, read = detail.run, RunItems(sources.rows, owner, detail, _PAYLOAD_CHARS)
    steps = enumerate(item for item in read if not isinstance(item, Prompt))
    if run.id == span.first and span.from_item is not None:
        kept = list(islice(steps, span.from_item, span.from_item + span.items))
    else:
        kept = list(deque(steps, span.items))
    forks = [each for each in others if each.parent_run_id == run.parent_run_id and not each.caller_run_id]
    is_subagent = run.trigger == Trigger.IMPORT and run.caller_run_id is not None
    forked = forks and run.trigger in AGENTS and not is_subagent
    siblings = [run.id, *(each.first_run_id for each in forks[-_NEARBY:])] if forked else []
    subagents = [each.first_run_id for each in others if each.caller_run_id == run.id]
    return ShownTurn(
        detail=detail,
        run=sources.with_location(views.run_view(detail, brief=False), run),
        items=[*([Prompt(detail.prompt)] if detail.prompt else []), *(item for _, item in kept)],
        items_before=kept[0][0] if kept else 0,
        items_after=sum(1 for _ in steps),
        note=read.note,
        siblings=_rows(sources, owner, siblings),
        subagents=_rows(sources, owner, subagents[:_NEARBY]),
        is_subagent=is_subagent,
        has_snapshots=run.created_at > snapshots_since,
    )


def _rows(sources: Sources, owner: str, ids: list[str]) -> list[RunRowView]:
    if not ids:
        return []
    rows = sources.rows.list_runs(owner, RunFilter(ids=tuple(ids)), Window(limit=len(ids), descending=False)).rows
    return [sources.with_location(views.row_view(row.run), row.run) for row in rows]
