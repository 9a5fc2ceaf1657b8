"""Reading every stored record and short text, to find those that are damaged."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from sqlalchemy import LargeBinary, Select, Table, cast, select, tuple_

from turnlog.model.diffs import StoredDiff
from turnlog.model.machines import Machine
from turnlog.model.records import Receipt
from turnlog.model.turns import JournalEntry, Turn
from turnlog.storage.imports import Entry, Trace

from ..engines.database import Database
from ..statements import Column
from ..tables import imports
from ..tables.history import RECEIPT, call_payloads, calls, diffs, parts, runs
from ..tables.turns import machines, operations
from .decoding import TABLES, readable, record_columns, sound

_ROWS_AT_ONCE = 500
_OTHER_RECORDS = (
    (JournalEntry, "the journal entry of ", operations.c.run_id, operations.c.record),
    (Turn, "the settings of ", operations.c.run_id, operations.c.turn),
    (StoredDiff, "a diff of ", diffs.c.session_id, diffs.c.record),
    (Machine, "", machines.c.id, machines.c.record),
    (Entry, "the import entry of ", imports.entries.c.run_id, imports.entries.c.record),
    (Trace, "the trace of the deleted ", imports.remains.c.run_id, imports.remains.c.record),
)


def find_damage(db: Database) -> Iterator[str]:
    """It holds no transaction for longer than a page."""
    rows = partial(_rows, db)
    # SQLite does not check that a text is UTF-8, and reading one as text would hide that it is not.
    raw: Callable[[Column], Column] = (lambda text: text) if db.shared else (lambda text: cast(text, LargeBinary))
    for kind, (table, _) in TABLES.items():
        *key, record = record_columns(kind)
        yield from (row[1] for row in rows(table, select(*key, raw(record))) if not _is_whole(sound(kind, row)))
    for kind, what, name, text in _OTHER_RECORDS:
        for each, data, *_ in rows(text.table, select(name, raw(text)).where(text.is_not(None))):
            if not readable(kind, data):
                yield f"{what}{each}"
    of_run = select(runs.c.id).where(runs.c.key == parts.c.run_key).scalar_subquery()
    for name, part, data, *_ in rows(parts, select(of_run, parts.c.part, raw(parts.c.text))):
        if not (_is_whole(readable(Receipt, data)) if part == RECEIPT else _is_text(data)):
            yield f"the {part} of {name}"
    of_call = select(calls.c.id).where(calls.c.key == call_payloads.c.key).scalar_subquery()
    for row in rows(call_payloads, select(of_call, raw(call_payloads.c.arguments), raw(call_payloads.c.result))):
        if not (_is_text(row[1]) and _is_text(row[2])):
            yield f"the arguments or result of {row[0]}"


def _rows(db: Database, table: Table, wanted: Select[Any]) -> Iterator[Any]:
    """Each row has the table's primary key at its end."""
    key = list(table.primary_key)
    rest = every = wanted.add_columns(*key).order_by(*key).limit(_ROWS_AT_ONCE)
    while True:
        with db.read() as connection:
            page = connection.execute(rest).all()
        yield from page
        if len(page) < _ROWS_AT_ONCE:
            return
        rest = every.where(tuple_(*key) > tuple(page[-1][-len(key) :]))


def _is_whole(record: object) -> bool:
    """A record that decodes may still be a placeholder: a write stores one as it stores any other."""
    return record is not None and not getattr(record, "damaged", False)


def _is_text(data: str | bytes | None) -> bool:
    return not isinstance(data, bytes) or data.decode(errors="replace").encode() == data
