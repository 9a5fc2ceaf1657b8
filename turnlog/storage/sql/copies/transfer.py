"""Copying a SQLite history into PostgreSQL, beside whatever is there.

What the target already has is passed over, so the copy can be killed and repeated, and several machines can each
bring their own history.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from sqlalchemy import Table, func, select, tuple_
from sqlalchemy.dialects.postgresql import insert

from turnlog.model.errors import Code, TurnlogError
from turnlog.model.limits import MIB
from turnlog.model.records import Run
from turnlog.storage.contract import Store
from turnlog.storage.logs import DamagedLogError

from ..engines.database import Transaction
from ..lookups import StoredCall, read_calls, read_interactions, read_parts
from ..records.decoding import decoded, select_records
from ..rows import label
from ..statements import among, matching
from ..store import SqlStore
from ..tables import all_tables, table_of
from ..tables.auth import PasswordTable
from ..tables.history import backfills, call_figures, call_payloads, calls, chunks, interactions, parts, runs, sessions
from ..tables.turns import blobs

_RUNS_AT_ONCE = 50
_ROWS_AT_ONCE = 500
_PIECE_BYTES = 4 * MIB

_OF_RUNS = (calls, interactions, parts)
_KEYED = {runs, call_figures, call_payloads, chunks, backfills, *_OF_RUNS}
"""Each database has its own keys, so these tables are written through a unit of work and not row by row."""

_RUNS = select_records(Run, runs.c.key).where(matching(runs, "owner")).order_by(runs.c.created_at)
_named = matching(runs, "owner") & among(runs.c.id, "ids")
_COUNTS = {runs: select(func.count()).where(_named)}
_COUNTS |= {table: select(func.count()).where(_named, table.c.run_key == runs.c.key) for table in _OF_RUNS}


@dataclass(slots=True)
class Copied:
    counts: Counter[str] = field(default_factory=Counter)
    """The source's rows by table. Each was then found in the target."""
    damaged: list[str] = field(default_factory=list)
    """What the source's own logs and records lack."""
    outdated: int = 0
    """How many calls, requests and parts the target lacks of runs that have grown since an earlier copy."""
    kept_password: bool = False
    """Whether the target has another owner password, which stays."""


def copy_history(source: Store, target: Store, on_runs: Callable[[int], None] = lambda _: None) -> Copied:
    """`on_runs` hears how many runs are done so far."""
    if not isinstance(source, SqlStore) or source.shared or not isinstance(target, SqlStore) or not target.shared:
        raise TurnlogError(Code.UNSUPPORTED, "A copy goes from SQLite to PostgreSQL. Between two servers, use pg_dump.")
    copied = Copied()
    with source.db.reading() as tx:
        if source.owners(live=True):
            message = "The history has live runs. Let them end or stop them, stop `turnlog serve`, and copy again."
            raise TurnlogError(Code.BUSY, message)
        for table in all_tables().sorted_tables:
            if table not in _KEYED:
                _copy_table(tx, target, table, copied)
        for owner in source.owners():
            for batch in _batches(tx.run(_RUNS, owner=owner), _RUNS_AT_ONCE):
                _copy_runs(tx, target, owner, {row[-1]: decoded(tx, Run, row) for row in batch}, copied)
                on_runs(copied.counts["runs"])
        if source.needs_backfill():
            target.restart_backfill()
    return copied


def _batches(rows: Iterator[Any], size: int) -> Iterator[list[Any]]:
    while batch := list(islice(rows, size)):
        yield batch


def _copy_table(tx: Transaction, target: SqlStore, table: Table, copied: Copied) -> None:
    keys = list(table.primary_key)
    statement = insert(table).on_conflict_do_nothing()
    if table is sessions:
        newer = (statement.excluded.updated_at > table.c.updated_at) & table.c.live_run_id.is_(None)
        statement = insert(table).on_conflict_do_update(index_elements=keys, set_=dict(statement.excluded), where=newer)
    for batch in _batches(iter(tx.connection.execute(select(table)).mappings()), _ROWS_AT_ONCE):
        present = select(func.count()).where(tuple_(*keys).in_([[row[key.name] for key in keys] for row in batch]))
        with target.db.write() as connection:
            if table is table_of(PasswordTable) and connection.scalar(select(func.count()).select_from(table)):
                copied.kept_password = not connection.scalar(present)
                continue
            if table is blobs:
                for log, size in connection.execute(statement.returning(table.c.log, table.c.size), batch).all():
                    _copy_log(tx, target, log, size, copied)
            else:
                connection.execute(statement, batch)
            _check(table, len(batch), connection.scalar(present) or 0, copied)


def _copy_runs(tx: Transaction, target: SqlStore, owner: str, batch: dict[int, Run], copied: Copied) -> None:
    run_parts, run_calls = read_parts(tx, list(batch)), defaultdict(list)
    for each in read_calls(tx, batch):
        run_calls[each.run_key].append(StoredCall(each.call, each.arguments, each.result))
    with target.unit_of_work(owner) as work:
        known = {each.run.id for each in work.tracked_runs(run.id for run in batch.values())}
        for key, run in batch.items():
            if run.id in known:
                continue
            tracked = work.track_new(run)
            tracked.parts = run_parts[key]
            tracked.calls = {each.call.id: each for each in run_calls[key]}
            tracked.interactions = {each.id: each for each in read_interactions(tx, key)}
            records: list[Any] = [run, *tracked.interactions.values(), *(each.call for each in run_calls[key])]
            copied.damaged += [
                f"{each.id} lacks its texts, as its record is damaged" for each in records if each.damaged
            ]
            of_calls = (payload for each in run_calls[key] for payload in (each.arguments, each.result))
            for payload in (*run_parts[key].values(), *of_calls):
                if payload and payload.log:
                    _copy_log(tx, target, payload.log, payload.size, copied)
        work.flush()
        new, earlier = ([label(run.id) for run in batch.values() if (run.id in known) is old] for old in (False, True))
        for table, count in _COUNTS.items():
            here, there = (each.scalar(count, owner=owner, ids=each.array(new)) for each in (tx, work.tx))
            _check(table, here, there, copied)
            here, there = (each.scalar(count, owner=owner, ids=each.array(earlier)) for each in (tx, work.tx))
            copied.counts[_name_of(table)] += min(here, there)
            copied.outdated += max(0, here - there)


def _copy_log(tx: Transaction, target: SqlStore, name: str, size: int, copied: Copied) -> None:
    damage = None
    for offset in range(0, size, _PIECE_BYTES):
        try:
            target.db.logs.write(name, offset, tx.db.logs.read(name, offset, min(_PIECE_BYTES, size - offset)))
        except DamagedLogError as error:
            damage = damage or str(error)
    if damage:
        copied.damaged.append(damage)


def _check(table: Table, expected: int, found: int, copied: Copied) -> None:
    if found < expected:
        raise TurnlogError(
            Code.CONFLICT,
            f"Of {expected} rows of {table.name}, the target has only {found}: it holds other rows under the same "
            "ids or keys. The SQLite history is unchanged. Copy it into an empty database.",
        )
    copied.counts[_name_of(table)] += expected


def _name_of(table: Table) -> str:
    return table.name.removeprefix("turnlog_")
