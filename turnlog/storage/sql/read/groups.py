"""`group_runs`: the database sums from an index that holds the figures, and percentiles are taken here."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta, tzinfo
from functools import cache
from typing import Any

from pydantic_core import from_json
from sqlalchemy import Select, bindparam, func

from turnlog.model.clock import SECOND
from turnlog.model.queries import Group, GroupBy
from turnlog.model.records import Run, Usage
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
        for key, figures in _by_day(tx, selection, zone) if by is GroupBy.DAY else _by_column(tx, selection, by):
            sums[key].append(figures)
    return [_group(key, sums[key]) for key in sorted(sums, key=lambda key: (key is None, key))]


@cache
def _grouped(name: str) -> Build:
    # SQLite sorts a sixth faster when every key is a text.
    column = func.coalesce(_run[name], literal(f"'{_NO_VALUE}'"))
    return lambda rows: rows.with_only_columns(column, *_FIGURES).group_by(column)


@cache
def _example(name: str) -> Build:
    return lambda rows: (
        rows.with_only_columns(*record_columns(Run))
        .where(unindexed(_run[name]) == bindparam("digest"))
        .limit(literal("1"))
    )


def _by_column(tx: Transaction, selection: Selection, by: GroupBy) -> Iterator[tuple[str | None, Any]]:
    for key, *figures in pages.gather(tx, selection, _grouped(by.value)):
        if key.startswith(DIGESTED):
            row = next(pages.gather(tx, selection, _example(by.value), digest=key))
            yield getattr(decoded(tx, Run, row), by), figures
        else:
            yield None if key == _NO_VALUE else key, figures


def _summed(rows: Select[Any]) -> Select[Any]:
    return rows.with_only_columns(*_FIGURES)


def _by_day(tx: Transaction, selection: Selection, zone: tzinfo) -> Iterator[tuple[str, Any]]:
    """One range of the index for each day that has runs, so nothing is sorted and any zone's rules hold."""
    while (first := pages.earliest(tx, selection)) is not None:
        day = datetime.fromtimestamp(first // SECOND, zone).date()
        last = max(first, _midnight(day + timedelta(days=1), zone) - 1)
        for figures in pages.gather(tx, replace(selection, since=first, until=min(last, selection.until)), _summed):
            yield day.isoformat(), figures
        selection = replace(selection, since=last + 1)


def _midnight(day: date, zone: tzinfo) -> int:
    return round(datetime.combine(day, time(), zone).timestamp()) * SECOND


def _group(key: str | None, sums: list[Any]) -> Group:
    counts, failed, costed, durations, *figures = zip(*sums, strict=True)
    known = [[value for value in values if value is not None] for values in figures]
    inputs, cached, outputs = (int(sum(values)) if values else None for values in known[:3])
    ordered = sorted(from_json(f"[{','.join(filter(None, durations))}]"))
    return Group(
        key=key,
        runs=sum(counts),
        failed=sum(failed),
        usage=Usage(inputs, cached, outputs, round(sum(known[3]), 9) if known[3] else None),
        runs_without_cost=sum(counts) - sum(costed),
        p50_ms=_percentile(ordered, 50),
        p95_ms=_percentile(ordered, 95),
    )


def _percentile(ordered: list[int], percent: int) -> int | None:
    return ordered[(len(ordered) * percent + 99) // 100 - 1] if ordered else None
