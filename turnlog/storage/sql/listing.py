"""Filters as statements: which index leads, and the page, count or rows that follow from it.

Indexes end in time and not in the id, which keeps them small. The database sorts each millisecond's few rows.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import Select, Table, bindparam, func, or_, select

from turnlog.model.queries import Window

from .database import Transaction
from .index import Search, tag
from .rows import EARLIEST, LATEST, bounded, decode_all, label, row_limit
from .statements import Column, among, joined_records, literal, unindexed

_PROBED_ROWS = 400
_SEARCH = "search"


@dataclass(frozen=True, slots=True, eq=False)
class Listed:
    """A table that is listed by time and id."""

    table: Table
    kind: type
    time: str
    links: tuple[str, ...]
    """Columns whose values each have few rows, the narrowest first."""


class Shape(NamedTuple):
    """All that a statement's text depends on."""

    listed: Listed
    lead: str | None
    """The column whose index is read, or the search index, or with `None` the index on time."""
    single: tuple[str, ...]
    several: tuple[str, ...]
    excepting: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Selection:
    listed: Listed
    owner: str
    wanted: dict[str, Sequence[Any]] = field(default_factory=dict)
    """Column values, any of which will do."""
    except_ids: Sequence[str] = ()
    since: int = EARLIEST
    until: int = LATEST
    terms: Sequence[str] = ()
    """Phrases and tags to search for."""
    run_ids: Sequence[str] = ()
    """For a search among some runs' calls, whose tags name their run by id."""
    leads: list[str | None] = field(default_factory=list, init=False)
    """The leading index, once it is chosen: a page and its count share the choice."""

    def search(self) -> Search:
        filters = [[tag(self.owner, "run_id", each) for each in self.run_ids]] if self.run_ids else []
        for name, values in self.wanted.items():
            if name not in ("id", "key", "run_key"):
                filters.append([tag(self.owner, name, value) for value in values])
        return Search(self.owner, self.terms, filters, self.since, self.until)

    def narrowed(self, **changes: Any) -> "Selection":
        return replace(self, **changes)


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
    """Statements' shapes and values whose rows, together, are the selection's.

    An index gives one value's rows in order, so each value of the leading filter is a branch of its own.
    """
    if not selection.leads:
        selection.leads.append(_SEARCH if selection.terms else _choose_lead(tx, selection))
    lead = selection.leads[0]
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
    shape = Shape(selection.listed, lead, tuple(single), tuple(several), bool(selection.except_ids))
    if split is None:
        yield shape, values
    else:
        for choice in selection.wanted[split]:
            yield shape, values | {split: choice}


def _choose_lead(tx: Transaction, selection: Selection) -> str | None:
    listed, names = selection.listed, selection.wanted
    for link in listed.links:
        if link in names:
            return link
    if len(names) <= 1:
        return next(iter(names), None)

    def density(name: str) -> int:
        """The further back one must go for so many rows, the fewer there are to pass over."""
        probe = _probe(listed, name)
        times = (tx.scalar(probe, owner=selection.owner, value=value, until=selection.until) for value in names[name])
        return max(EARLIEST if at is None else int(at) for at in times)

    return min(names, key=density)


@lru_cache(maxsize=64)
def _probe(listed: Listed, name: str) -> Select[Any]:
    columns = listed.table.c
    time = columns[listed.time]
    return (
        select(time)
        .where(columns.owner == bindparam("owner"), columns[name] == bindparam("value"), time <= bindparam("until"))
        .order_by(time.desc())
        .limit(literal("1"))
        .offset(literal(str(_PROBED_ROWS)))
    )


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
    if shape.excepting:
        found.append(~among(unindexed(shape.listed.table.c.id), "except_ids"))
    return found


def _paged(shape: Shape, columns: Sequence[Column], descending: bool, after: bool) -> Select[Any]:
    rows = select(*columns).where(*conditions(shape))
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
    return joined_records(_ordered(shape, _paged(shape, [shape.listed.table.c.record], descending, after), descending))


@lru_cache(maxsize=128)
def _search_statement(index: Any, shape: Shape, descending: bool, after: bool) -> Select[Any]:
    table = shape.listed.table
    rows = _paged(shape, [table.c[shape.listed.time], table.c.id, table.c.record], descending, after)
    statement: Select[Any] = index.page_statement(table, rows, descending=descending)
    return statement


def page(tx: Transaction, selection: Selection, window: Window) -> list[Any]:
    """The window's records, in its order."""
    paging: dict[str, Any] = {"limit": row_limit(window.limit)}
    if after := window.after:
        at = bounded(after[0])
        edge = {"until": min(selection.until, at)} if window.descending else {"since": max(selection.since, at)}
        selection = selection.narrowed(**edge)
        paging |= {"after_time": at, "after_id": after[1].encode(errors="replace").decode()}
    records: list[Any] = []
    for shape, values in branches(tx, selection):
        if selection.terms:
            statement = _search_statement(tx.db.index, shape, window.descending, bool(after))
            rows = tx.db.index.page(tx, statement, selection.search(), window, values | paging)
            joined = ",".join(row[2] for row in sorted(rows, reverse=window.descending)[: window.limit])
        else:
            joined = tx.scalar(_page_statement(shape, window.descending, bool(after)), **values, **paging)
        records += decode_all(selection.listed.kind, joined)
    return first_of(records, selection.listed, window)


def first_of(records: list[Any], listed: Listed, window: Window) -> list[Any]:
    records.sort(key=lambda record: (getattr(record, listed.time), record.id), reverse=window.descending)
    return records[: window.limit]


Build = Callable[[Select[Any]], Select[Any]]


@lru_cache(maxsize=256)
def _built(index: Any, shape: Shape, build: Build) -> Select[Any]:
    table = shape.listed.table
    rows: Select[Any] = select(literal("1")).select_from(table).where(*conditions(shape))
    return build(index.narrowed(table, rows) if shape.lead == _SEARCH else rows)


def gather(tx: Transaction, selection: Selection, build: Build, **more: Any) -> Iterator[Any]:
    """The rows, for each branch, of the statement that `build` makes from one that selects the selection's."""
    if selection.terms:
        more |= tx.db.index.values(selection.search())
    for shape, values in branches(tx, selection):
        yield from tx.all(_built(tx.db.index, shape, build), **values, **more)


def _counted(rows: Select[Any]) -> Select[Any]:
    return select(func.count()).select_from(rows.limit(bindparam("most")).subquery())


def count(tx: Transaction, selection: Selection, most: int) -> int:
    if selection.terms and not selection.except_ids and "id" not in selection.wanted:
        quick = tx.db.index.count(tx, selection.listed.table, selection.search(), most)
        if quick is not None:
            return quick
    total = 0
    for (found,) in gather(tx, selection, _counted, most=most):
        total += found
        if total >= most:
            return most
    return total


def earliest(tx: Transaction, selection: Selection) -> int | None:
    first = page(tx, selection, Window(limit=1, descending=False))
    return int(getattr(first[0], selection.listed.time)) if first else None
