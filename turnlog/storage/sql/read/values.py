"""`run_values`: one step through a column's index for each value, however many runs have it."""

from functools import cache
from typing import Any

from sqlalchemy import ScalarSelect, Select, select

from turnlog.model.records import Run

from ..engines.database import Transaction
from ..records.decoding import read_one, select_records
from ..rows import DIGESTED
from ..statements import Column, literal, matching
from ..tables.history import runs


def run_values(tx: Transaction, owner: str, field: str) -> list[str]:
    values = []
    for (value,) in tx.all(_labels(field), owner=owner):
        if value.startswith(DIGESTED):
            value = getattr(read_one(tx, Run, _example(field), owner=owner, **{field: value}), field, None)
        values.append(value)
    return sorted(filter(None, values))


@cache
def _labels(field: str) -> Select[Any]:
    def after(value: Column) -> ScalarSelect[Any]:
        later = select(runs.c[field]).where(matching(runs, "owner"), runs.c[field] > value)
        return later.order_by(runs.c[field]).limit(literal("1")).correlate_except(runs).scalar_subquery()

    steps = select(after(literal("''")).label("value")).cte("steps", recursive=True)
    steps = steps.union_all(select(after(steps.c.value)).where(steps.c.value.is_not(None)))
    return select(steps.c.value).where(steps.c.value.is_not(None))


@cache
def _example(field: str) -> Select[Any]:
    return select_records(Run).where(matching(runs, "owner", field)).limit(literal("1"))
