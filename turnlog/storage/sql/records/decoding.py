"""Records from their rows. One that does not decode, or disagrees with its row's id or time, is damaged."""

from contextlib import suppress
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from pydantic import TypeAdapter
from sqlalchemy import Select, Table, select

from turnlog.model.codec import decode
from turnlog.model.records import Interaction, Run, Session, ToolCall
from turnlog.model.turns import Job

from ..engines.database import Transaction, unavailable
from ..rows import label
from ..statements import Column, joined, matching
from ..tables.history import calls, interactions, runs, sessions
from ..tables.turns import jobs
from .placeholders import PLACEHOLDERS

Record = TypeVar("Record")


class RecordTable(NamedTuple):
    table: Table
    time: str = "created_at"


TABLES: dict[type, RecordTable] = {
    Run: RecordTable(runs),
    ToolCall: RecordTable(calls, "started_at"),
    Interaction: RecordTable(interactions),
    Session: RecordTable(sessions),
    Job: RecordTable(jobs),
}
_ROW = {kind: select(table).where(matching(table, "owner", "id")) for kind, (table, _) in TABLES.items()}


def record_columns(kind: type) -> tuple[Column, ...]:
    """The four columns with which each row that is given to this module begins."""
    table, time = TABLES[kind]
    return table.c[time], table.c.id, table.c.owner, table.c.record


def select_records(kind: type, *more: Column) -> Select[Any]:
    return select(*record_columns(kind), *more)


def readable(kind: type[Record], text: str | bytes | None) -> Record | None:
    """`None` if it is missing or damaged. For the kinds of record that have no placeholder."""
    with suppress(ValueError):
        return decode(kind, text or "")
    return None


def sound(kind: type[Record], row: Any) -> Record | None:
    record: Any = readable(kind, row[3])
    return record if record and (getattr(record, TABLES[kind].time), label(record.id)) == (row[0], row[1]) else None


def decoded(tx: Transaction, kind: type[Record], row: Any) -> Record:
    """The row's record, or its placeholder."""
    if record := sound(kind, row):
        return record
    if (whole := tx.first(_ROW[kind], owner=row[2], id=row[1])) is None:
        raise unavailable(f"The database is damaged at {row[1]!r}. Restore it from a backup.", retryable=False)
    placeholder: Record = PLACEHOLDERS[kind](tx, dict(zip(TABLES[kind].table.c.keys(), whole, strict=True)))
    return placeholder


def read_one(tx: Transaction, kind: type[Record], rows: Select[Any], /, **values: Any) -> Record | None:
    row = tx.first(rows, **values)
    return None if row is None else decoded(tx, kind, row)


def read_all(tx: Transaction, kind: type[Record], rows: Select[Any], /, **values: Any) -> list[Record]:
    """The statement's records, in any order. They are decoded in one step, and one by one only after damage."""
    texts, keys = tx.first(_joined(rows), **values)
    any_kind: type = kind
    with suppress(ValueError):
        records: list[Record] = _list_adapter(any_kind).validate_json(f"[{texts or ''}]")
        key_of = attrgetter(TABLES[kind].time, "id")
        if ",".join([f"{time}{name}" for time, name in map(key_of, records)]) == (keys or ""):
            return records
    return [decoded(tx, kind, row) for row in tx.all(rows, **values)]


@lru_cache(maxsize=512)
def _joined(rows: Select[Any]) -> Select[Any]:
    time, name, _, record = rows.subquery().c
    return select(joined(record), joined(time.op("||")(name)))


@cache
def _list_adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(list[kind])
