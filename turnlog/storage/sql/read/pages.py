"""Turns a selection into statements, and reads a page or a count. One index leads each statement.

Indexes end in time and not in the id, which keeps them small. The database sorts each millisecond's few rows.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import combinations, product
from typing import Any, NamedTuple

from sqlalchemy import Select, Table, bindparam, exists, func, or_, select

from turnlog.model.queries import Window
from turnlog.model.search import Term

from ..engines.database import Transaction
from ..records.decoding import decoded, read_all, record_columns
from ..rows import EARLIEST, LATEST, bounded, label, row_limit
from ..search import index_of
from ..search.documents import pair_tag, tag
from ..search.index import Search, SearchIndex
from ..statements import Column, among, literal, unindexed
from ..tables.history import runs

_MOST_PAIRS = 16
_SEARCH = "search"


@dataclass(frozen=True, slots=True, eq=False)
class ListedTable:
    """A table that is listed by time and id."""

    table: Table
    kind: type
    time: str
    links: tuple[str, ...]
    """Columns that refer to something, so that few rows share a value. The most selective comes first."""
    facets: tuple[str, ...] = ()
    """Columns with few values, whose pairs have tags."""
    flags: tuple[str, ...] = ()
    """Columns that are 1 in few rows, and else NULL. They have no tags."""


class Shape(NamedTuple):
    """Everything that a statement's SQL depends on, and so the key under which it is cached."""

    listed: ListedTable
    lead: str | None
    """The column whose index is read, or the search index, or with `None` the index on time."""
    single: tuple[str, ...]
    several: tuple[str, ...]
    unset: tuple[str, ...]
    excepting: bool
    of_run: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Selection:
    """The rows of one table that a filter asks for."""

    listed: ListedTable
    owner: str
    wanted: dict[str, Sequence[Any]] = field(default_factory=dict)
    """For each filtered column, the values that a row may have."""
    of_run: dict[str, Sequence[Any]] = field(default_factory=dict)
    """The same for the columns of a call's run."""
    unset: tuple[str, ...] = ()
    """Flags that must be NULL. Most rows pass, so no index is read for them."""
    except_ids: Sequence[str] = ()
    since: int = EARLIEST
    until: int = LATEST
    terms: Sequence[Term] = ()
    """Phrases and tags to search for."""
    run_ids: Sequence[str] = ()
    """For a search among some runs' calls, whose tags name their run by id."""

    @property
    def all_tagged(self) -> bool:
        """Whether the search index can answer it without the rows."""
        return not (self.except_ids or self.unset or self.of_run or self.wanted.keys() & {"id", *self.listed.flags})

    def search(self) -> Search:
        owner = self.owner
        filters = [[tag(owner, "run_id", each) for each in self.run_ids]] if self.run_ids else []
        tagged = {
            name: [(name, value) for value in values]
            for name, values in self.wanted.items()
            if name not in ("id", "key", "run_key", *self.listed.flags)
        }
        alone = dict(tagged)
        for one, other in combinations((name for name in tagged if name in self.listed.facets), 2):
            if len(tagged[one]) * len(tagged[other]) <= _MOST_PAIRS:
                filters.append([pair_tag(owner, *pair) for pair in product(tagged[one], tagged[other])])
                alone = {name: values for name, values in alone.items() if name not in (one, other)}
        filters += ([tag(owner, *each) for each in values] for values in alone.values())
        return Search(owner, self.terms, filters, self.since, self.until)


def wanted(**filters: Sequence[str] | str | None) -> dict[str, Sequence[Any]]:
    """The filters that restrict something, as their columns hold them."""
    return {
        name: [label(values)] if isinstance(values, str) else list(dict.fromkeys(map(label, values)))
        for name, values in filters.items()
        if values
    }


def span(since: int | None, until: int | None) -> dict[str, Any]:
    return {
        "since": EARLIEST if since is None else bounded(since),
        "until": LATEST if until is None else bounded(until),
    }


def branches(tx: Transaction, selection: Selection) -> Iterator[tuple[Shape, dict[str, Any]]]:
    """The shape and values of each statement to run. Together, their rows are the selection.

    An index gives one value's rows in order, so each value of the leading filter is a branch of its own.
    """
    lead = _choose_lead(tx, selection)
    split = lead if lead in selection.wanted and lead not in ("id", "key") else None
    values: dict[str, Any] = {"owner": selection.owner, "since": selection.since, "until": selection.until}
    single, several = [], []
    for name, choices in selection.wanted.items():
        if len(choices) == 1 or name == split:
            single.append(name)
            values[name] = choices[0]
        else:
            several.append(name)
            values[name] = tx.array(choices)
    if selection.except_ids:
        values["except_ids"] = tx.array(map(label, selection.except_ids))
    values |= {name: tx.array(choices) for name, choices in selection.of_run.items()}
    others = selection.unset, bool(selection.except_ids), tuple(selection.of_run)
    shape = Shape(selection.listed, lead, tuple(single), tuple(several), *others)
    if split is None:
        yield shape, values
    else:
        for choice in selection.wanted[split]:
            yield shape, values | {split: choice}


def is_search(tx: Transaction, selection: Selection) -> bool:
    """Whether the search index leads. It has no document for a loose run."""
    if selection.terms:
        return True
    names = selection.wanted
    return len(names) > 1 and index_of(tx).in_time_order and all(name in selection.listed.facets for name in names)


def _choose_lead(tx: Transaction, selection: Selection) -> str | None:
    if is_search(tx, selection):
        return _SEARCH
    by_rarity = (*selection.listed.links, *selection.listed.flags, *selection.wanted)
    return next((name for name in by_rarity if name in selection.wanted), None)


def _column(shape: Shape, name: str) -> Column:
    """Only the leading index's columns are offered to the planner."""
    leading: tuple[str | None, ...] = ("owner", shape.lead, shape.listed.time)
    if shape.lead in (_SEARCH, "key"):
        leading = (shape.lead,)
    elif shape.lead == "id":
        leading = ("owner", "id")
    column = shape.listed.table.c[name]
    return column if name in leading else unindexed(column)


def conditions(shape: Shape) -> list[Column]:
    # A run's key was found by its owner, and the index on it has no owner.
    found = [_column(shape, "owner") == bindparam("owner")] if shape.lead != "run_key" else []
    found.append(_column(shape, shape.listed.time).between(bindparam("since"), bindparam("until")))
    found += [_column(shape, name) == bindparam(name) for name in shape.single]
    found += [among(_column(shape, name), name) for name in shape.several]
    found += [_column(shape, name).is_(None) for name in shape.unset]
    if shape.excepting:
        found.append(~among(unindexed(shape.listed.table.c.id), "except_ids"))
    if shape.of_run:
        own_run = runs.c.key == unindexed(shape.listed.table.c.run_key)
        found.append(exists().where(own_run, *(among(unindexed(runs.c[name]), name) for name in shape.of_run)))
    return found


def _paged(shape: Shape, descending: bool, after: bool) -> Select[Any]:
    rows = select(*record_columns(shape.listed.kind)).where(*conditions(shape))
    if not after:
        return rows
    time, name = unindexed(shape.listed.table.c[shape.listed.time]), unindexed(shape.listed.table.c.id)
    beyond = name < bindparam("after_id") if descending else name > bindparam("after_id")
    return rows.where(or_(time != bindparam("after_time"), beyond))


def _ordered(shape: Shape, rows: Select[Any], descending: bool) -> Select[Any]:
    order = _column(shape, shape.listed.time), _column(shape, "id")
    return rows.order_by(*(column.desc() if descending else column for column in order)).limit(bindparam("limit"))


@lru_cache(maxsize=256)
def _page_statement(shape: Shape, descending: bool, after: bool) -> Select[Any]:
    return _ordered(shape, _paged(shape, descending, after), descending)


@lru_cache(maxsize=128)
def _search_statement(index: SearchIndex, shape: Shape, descending: bool, after: bool) -> Select[Any]:
    return index.page_statement(shape.listed.table, _paged(shape, descending, after), descending=descending)


def from_cursor(selection: Selection, window: Window, skipped: int = 0) -> Selection:
    """Without the times before the window's, nor the first `skipped` milliseconds from its cursor's on."""
    if window.after is None:
        return selection
    at = bounded(window.after[0])
    if window.descending:
        return replace(selection, until=min(selection.until, at - skipped))
    return replace(selection, since=max(selection.since, at + skipped))


def page(tx: Transaction, selection: Selection, window: Window) -> list[Any]:
    """The window's records, in its order."""
    paging: dict[str, Any] = {"limit": row_limit(window.limit)}
    if after := window.after:
        selection = from_cursor(selection, window)
        paging |= {"after_time": bounded(after[0]), "after_id": after[1].encode(errors="replace").decode()}
    records: list[Any] = []
    kind = selection.listed.kind
    for shape, values in branches(tx, selection):
        if shape.lead == _SEARCH:
            statement = _search_statement(index_of(tx), shape, window.descending, bool(after))
            rows = index_of(tx).page(tx, statement, selection.search(), window, values | paging)
            records += [decoded(tx, kind, row) for row in sorted(rows, reverse=window.descending)[: window.limit]]
        else:
            records += read_all(tx, kind, _page_statement(shape, window.descending, bool(after)), **values, **paging)
    return first_of(records, selection.listed, window)


def first_of(records: list[Any], listed: ListedTable, window: Window) -> list[Any]:
    records.sort(key=lambda record: (getattr(record, listed.time), record.id), reverse=window.descending)
    return records[: window.limit]


Build = Callable[[Select[Any]], Select[Any]]


@lru_cache(maxsize=256)
def _built(index: SearchIndex, shape: Shape, build: Build) -> Select[Any]:
    table = shape.listed.table
    rows: Select[Any] = select(literal("1")).select_from(table).where(*conditions(shape))
    return build(index.narrowed(table, rows) if shape.lead == _SEARCH else rows)


def gather(tx: Transaction, selection: Selection, build: Build, **more: Any) -> Iterator[Any]:
    """Run a statement on each branch of the selection. `build` makes it from a SELECT of that branch's rows."""
    if is_search(tx, selection):
        more |= index_of(tx).values(tx, selection.search())
    for shape, values in branches(tx, selection):
        yield from tx.all(_built(index_of(tx), shape, build), **values, **more)


def _counted(rows: Select[Any]) -> Select[Any]:
    return select(func.count()).select_from(rows.limit(bindparam("most")).subquery())


def counted_page(tx: Transaction, selection: Selection, window: Window, most: int) -> tuple[list[Any], int]:
    """The window's records, and how many the whole selection has, up to `most`."""
    first = window.after is None
    if first and is_search(tx, selection) and selection.all_tagged:
        # Looking the terms up is most of a search, and this does it once.
        found = index_of(tx).first_page(tx, selection.listed.table, selection.search(), window, most)
        if found is not None:
            keys, total = found
            return page(tx, replace(selection, wanted={"key": keys}, terms=()), window) if keys else [], total
    records = page(tx, selection, window)
    return records, min(len(records), most) if first and len(records) < window.limit else _count(tx, selection, most)


def _count(tx: Transaction, selection: Selection, most: int) -> int:
    total = 0
    for (found,) in gather(tx, selection, _counted, most=most):
        total += found
        if total >= most:
            return most
    return total


def earliest(tx: Transaction, selection: Selection) -> int | None:
    first = page(tx, selection, Window(limit=1, descending=False))
    return int(getattr(first[0], selection.listed.time)) if first else None
