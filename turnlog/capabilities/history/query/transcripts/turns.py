"""A session as pages of turns, for the console. Only the page's own turns are read whole. It blocks."""

from dataclasses import dataclass
from itertools import islice

from turnlog.model.access import Caller
from turnlog.model.limits import OUTPUT_BYTES
from turnlog.model.queries import RunDetail
from turnlog.model.records import Session

from ..sources import Sources
from .branches import Branch, branch_of
from .items import Item, RunItems


@dataclass(frozen=True, slots=True)
class ShownTurn:
    detail: RunDetail
    items: list[Item]
    has_more: bool
    """Whether it has more items than these."""
    note: str | None


@dataclass(frozen=True, slots=True)
class TurnPage:
    session: Session
    branch: Branch
    start: int
    """The index of its first turn in `branch.run_ids`."""
    turns: list[ShownTurn]
    earlier: str | None
    later: str | None
    """Each is the `last` of that page, if there is one."""


def whole_detail(sources: Sources, owner: str, run_id: str) -> RunDetail | None:
    return sources.rows.get_detail(owner, run_id, chars=OUTPUT_BYTES, calls=0, call_chars=0)


def read_branch(sources: Sources, owner: str, session: Session, through: str | None) -> Branch:
    return branch_of(sources.rows.list_links(owner, session.id), session.active_run_id, through)


def turn_page(
    sources: Sources, caller: Caller, session_id: str, last: str | None, turns: int, items: int, payload_chars: int
) -> TurnPage:
    session = sources.session(caller, session_id)
    branch = read_branch(sources, caller.owner, session, last)
    ids = branch.run_ids
    if last and last not in ids:
        raise sources.missing("run in this session", last)
    end = ids.index(last) + 1 if last else len(ids)
    start = max(0, end - turns)
    shown = []
    for detail in filter(None, (whole_detail(sources, caller.owner, run_id) for run_id in ids[start:end])):
        read = RunItems(sources.rows, caller.owner, detail, payload_chars)
        found = list(islice(read, items + 1))
        shown.append(ShownTurn(detail, found[:items], len(found) > items, read.note))
    later = ids[min(end + turns, len(ids)) - 1] if end < len(ids) else None
    return TurnPage(session, branch, start, shown, ids[start - 1] if start else None, later)
