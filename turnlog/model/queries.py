"""What can be asked of a store, and the rows that come back. `filters` declares the filters of runs and calls."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import NamedTuple, TypeVar

from .clock import SECOND
from .filters import CallFilter as CallFilter
from .filters import CallGroupBy as CallGroupBy
from .filters import GroupBy as GroupBy
from .filters import RunFilter as RunFilter
from .records import Interaction, Receipt, Run, ToolCall, Usage

WALKED_ROWS = 200

Row = TypeVar("Row")
Key = tuple[int, str]
"""A row's place: its time, then its id compared bytewise. Sort and cursor share this one order."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Window:
    """One page: up to `limit` rows that come strictly after `after`."""

    limit: int
    descending: bool = True
    after: Key | None = None

    def page(self, rows: Iterable[Row], key: Callable[[Row], Key]) -> list[Row]:
        """Python orders strings by code point, which is the bytewise order of their UTF-8."""
        if (after := self.after) is not None:
            rows = [row for row in rows if (key(row) < after if self.descending else key(row) > after)]
        return sorted(rows, key=key, reverse=self.descending)[: self.limit]


@dataclass(frozen=True, slots=True, kw_only=True)
class SessionFilter:
    workspace: tuple[str, ...] = ()
    client_id: str | None = None


@dataclass(frozen=True, slots=True)
class Excerpt:
    """The start of a text, and whether that is all of it."""

    text: str
    whole: bool

    @staticmethod
    def of(text: str, chars: int) -> "Excerpt":
        return Excerpt(text[:chars], len(text) <= chars)


@dataclass(frozen=True, slots=True)
class Chunk:
    """Some bytes of a part's UTF-8, which may begin or end inside a character, and the part's whole size."""

    data: bytes
    size: int


@dataclass(frozen=True, slots=True)
class RunRow:
    run: Run
    snippet: str | None = None
    """Why it matched a query."""


@dataclass(frozen=True, slots=True)
class RunPage:
    rows: list[RunRow]
    total: int | None = None
    """The matches, counted up to `limits.COUNTED_ROWS + 1`."""


class TreeLink(NamedTuple):
    """As much of a run as places it in its session's tree."""

    created_at: int
    id: str
    trigger: str
    parent_run_id: str | None
    caller_run_id: str | None

    @staticmethod
    def of(run: Run) -> "TreeLink":
        return TreeLink(run.created_at, run.id, run.trigger, run.parent_run_id, run.caller_run_id)


@dataclass(frozen=True, slots=True)
class CallRow:
    call: ToolCall
    arguments: Excerpt | None = None
    result: Excerpt | None = None
    snippet: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class RunDetail:
    """A run and what belongs to it, as of one moment."""

    run: Run
    prompt: Excerpt | None = None
    result: Excerpt | None = None
    receipt: Receipt | None = None
    calls: tuple[CallRow, ...] = ()
    """The latest, oldest first."""
    interactions: tuple[Interaction, ...] = ()
    """The latest and all that are pending, oldest first."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Group:
    key: str | None
    """`None` gathers the runs that have no such value. A day is `YYYY-MM-DD`."""
    runs: int
    usage: Usage
    """Each figure sums the runs that have it, and is absent where none has."""
    runs_without_cost: int
    p50_ms: int | None
    p95_ms: int | None
    """By nearest rank, over the runs that have a duration."""
    failed: int | None = None
    """Absent from a store that is older than this field."""


@dataclass(frozen=True, slots=True, kw_only=True)
class CallGroup:
    key: str | None
    calls: int
    failed: int
    total_ms: int | None
    p50_ms: int | None
    p95_ms: int | None
    """All three are of the calls that have a duration."""
    latest_call_id: str


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupWindow:
    """Up to `limit` groups of calls, from the place `start` in their order or its reverse."""

    limit: int
    start: int = 0
    reverse: bool = False


def percentile(ordered: Sequence[int], percent: int) -> int | None:
    """By nearest rank."""
    return ordered[(len(ordered) * percent + 99) // 100 - 1] if ordered else None


def group_key(run: Run, by: GroupBy, zone: tzinfo) -> str | None:
    if by is GroupBy.DAY:
        return datetime.fromtimestamp(run.created_at // SECOND, zone).date().isoformat()
    value = getattr(run, by)
    return None if value is None else str(value)


def walk(
    fetch: Callable[[Window], Sequence[Row]],
    key: Callable[[Row], Key],
    after: Key | None = None,
    page: int = WALKED_ROWS,
) -> Iterator[Row]:
    """Oldest first. No transaction stays open between pages, so rows may be changed or deleted on the way."""
    while True:
        rows = fetch(Window(limit=page, descending=False, after=after))
        yield from rows
        if len(rows) < page:
            return
        after = key(rows[-1])
