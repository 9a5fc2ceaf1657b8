"""`group_runs`: the database sums from an index that holds the figures, and percentiles are taken here."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta, tzinfo
from functools import cache
from itertools import chain
from typing import Any

from pydantic_core import from_json
from sqlalchemy import Select, bindparam, func

from turnlog.model.clock import SECOND
from turnlog.model.queries import Group, GroupBy, percentile
from turnlog.model.records import Run, Usage
from turnlog.model.spending.prices import Uncosted
from turnlog.model.states import RunStatus

from ..engines.database import Transaction
from ..records.decoding import decoded, record_columns
from ..rows import DIGESTED
from ..statements import joined, literal, unindexed
from ..tables.history import runs
from . import pages
from .pages import Build, Selection

_run = runs.c
_FIGURES = (
    func.count(),
    func.count().filter(unindexed(_run.status) == literal(f"'{RunStatus.FAILED}'")),
    func.count(_run.cost_usd),
    joined(_run.duration_ms),
    *(func.sum(column) for column in (_run.input_tokens, _run.cached_tokens, _run.output_tokens, _run.cost_usd)),
)
_NO_VALUE = "\x01"
"""Stands for NULL. `rows.label` never gives it."""


def group_runs(tx: Transaction, selections: Sequence[Selection], by: GroupBy, zone: tzinfo) -> list[Group]:
    sums: dict[str | None, list[Any]] = defaultdict(list)
    for selection in selections:
        for key, figures in _by_key(tx, selection, by, zone, _summed):
            sums[key].append(figures)
    return [_group(key, sums[key]) for key in sorted(sums, key=lambda key: (key is None, key))]


def sum_uncosted(
    tx: Transaction, selections: Sequence[Selection], by: GroupBy, zone: tzinfo
) -> Iterator[tuple[str | None, Uncosted]]:
    for selection in selections:
        for key, (model, count, *tokens) in _by_key(tx, selection, by, zone, _uncosted):
            usage = Usage(*(None if each is None else int(each) for each in tokens))
            yield key, Uncosted(_spelled(tx, selection, "model", model), count, usage)


def _summed(rows: Select[Any]) -> Select[Any]:
    return rows.with_only_columns(*_FIGURES)


def _uncosted(rows: Select[Any]) -> Select[Any]:
    tokens = _run.input_tokens, _run.cached_tokens, _run.output_tokens
    known = (column.is_not(None) for column in (_run.model, _run.input_tokens, _run.output_tokens))
    sums = rows.with_only_columns(_run.model, func.count(), *map(func.sum, tokens))
    return sums.where(_run.cost_usd.is_(None), *known).group_by(_run.model)


@cache
def _grouped(name: str, sums: Build) -> Build:
    # SQLite sorts a sixth faster when every key is a text.
    column = func.coalesce(_run[name], literal(f"'{_NO_VALUE}'"))
    return lambda rows: sums(rows).add_columns(column).group_by(column)


@cache
def _example(name: str) -> Build:
    return lambda rows: (
        rows.with_only_columns(*record_columns(Run))
        .where(unindexed(_run[name]) == bindparam("digest"))
        .limit(literal("1"))
    )


def _spelled(tx: Transaction, selection: Selection, name: str, label: str) -> str:
    if not label.startswith(DIGESTED):
        return label
    row = next(pages.gather(tx, selection, _example(name), digest=label))
    return str(getattr(decoded(tx, Run, row), name))


def _by_key(
    tx: Transaction, selection: Selection, by: GroupBy, zone: tzinfo, sums: Build
) -> Iterator[tuple[str | None, Any]]:
    if by is GroupBy.DAY:
        yield from _by_day(tx, selection, zone, sums)
        return
    for *figures, key in pages.gather(tx, selection, _grouped(by.value, sums)):
        yield None if key == _NO_VALUE else _spelled(tx, selection, by.value, key), figures


def _by_day(tx: Transaction, selection: Selection, zone: tzinfo, sums: Build) -> Iterator[tuple[str, Any]]:
    """One range of time for each day that has rows, so nothing is sorted and any zone's rules hold."""
    while (first := pages.earliest(tx, selection)) is not None:
        day, last = day_of(first, zone)
        for figures in pages.gather(tx, replace(selection, since=first, until=min(last, selection.until)), sums):
            yield day, figures
        selection = replace(selection, since=last + 1)


def day_of(at: int, zone: tzinfo) -> tuple[str, int]:
    """The date, and that day's last moment."""
    day = datetime.fromtimestamp(at // SECOND, zone).date()
    return day.isoformat(), max(at, _midnight(day + timedelta(days=1), zone) - 1)


def _midnight(day: date, zone: tzinfo) -> int:
    return round(datetime.combine(day, time(), zone).timestamp()) * SECOND


def numbers(listed: str | None) -> list[int]:
    """Parse the comma-separated integers that `joined` gives."""
    found: list[int] = from_json(f"[{listed or ''}]")
    return found


def _group(key: str | None, sums: list[Any]) -> Group:
    counts, failed, costed, durations, *figures = zip(*sums, strict=True)
    known = [[value for value in values if value is not None] for values in figures]
    inputs, cached, outputs = (int(sum(values)) if values else None for values in known[:3])
    took = sorted(chain.from_iterable(map(numbers, durations)))
    return Group(
        key=key,
        runs=sum(counts),
        failed=sum(failed),
        usage=Usage(inputs, cached, outputs, round(sum(known[3]), 9) if known[3] else None),
        runs_without_cost=sum(counts) - sum(costed),
        p50_ms=percentile(took, 50),
        p95_ms=percentile(took, 95),
    )
