"""Runs Core statements straight on the driver's connection, which history's reads and writes do for speed.

Each short cut here was measured against SQLAlchemy's own way, on SQLite:

- A statement is compiled once and skips `Connection.execute`, with which a served read takes 7% more CPU and
  recording 16% more.
- Values are put in order by an `itemgetter`. With `Compiled.construct_params`, recording takes 6% more CPU.
- SQLite inserts rows in groups. Its `executemany` lets go of the GIL for each row, so beside a busy thread, such as
  a plugin's host, it takes over 1.3 s to store 200 runs, where groups take 0.4 s.
- An import postpones its changes to SQLite's search index, and makes them in a few large statements while the next
  logs are parsed. Without that it takes 18% longer.

Values reach the driver as they are, so a statement can use no type that converts them, and no expanding `IN`.
Code that is not called often, such as sign-in, uses `Transaction.connection` as usual.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain
from operator import itemgetter
from typing import Any
from weakref import WeakKeyDictionary

from sqlalchemy import ClauseElement, Connection, TableClause

from ..statements import insert_row

Binder = Callable[[Mapping[str, Any]], Any]
"""Makes the driver's parameters from named values."""

_GROUP, _FTS_GROUP = 20, 2048
_FEW_DOCUMENTS = 128
"""Up to this many are added row by row, since a group is padded to its full size."""
_COMPILED: dict[str, WeakKeyDictionary[ClauseElement, tuple[str, Binder]]] = defaultdict(WeakKeyDictionary)
_insert_row = cache(insert_row)


def _binder(constants: dict[str, Any], order: Sequence[str] | None) -> Binder:
    """`order` is for a driver that takes its parameters by position."""
    arranged: Binder = dict
    if order is not None:
        arranged = itemgetter(*order) if len(order) > 1 else lambda values: [values[name] for name in order]
    return (lambda values: arranged({**constants, **values})) if constants else arranged


@cache
def _insert_group(table: TableClause, size: int, *, padded: bool = False) -> tuple[str, Binder]:
    """`OR FAIL` spares SQLite a journal for the statement: a failure rolls the whole transaction back anyway."""
    names = table.c.keys()
    columns, row = ",".join(f'"{name}"' for name in names), f"({','.join('?' * len(names))})"
    rows = f"VALUES {','.join([row] * size)}"
    source = f"SELECT * FROM ({rows}) WHERE column1 IS NOT NULL" if padded else rows
    return f"INSERT OR FAIL INTO {table.name} ({columns}) {source}", itemgetter(*names)


def _padded_groups(table: TableClause, rows: Sequence[Mapping[str, Any]], size: int) -> Iterator[tuple[str, list[Any]]]:
    """Statements of one size, since the driver keeps each statement with its last values."""
    sql, bound = _insert_group(table, size, padded=True)
    for start in range(0, len(rows), size):
        values = [*chain.from_iterable(map(bound, rows[start : start + size]))]
        yield sql, values + [None] * (size * len(table.c) - len(values))


class StatementRunner:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.driver: Any = connection.connection.driver_connection
        self._compiled = _COMPILED[connection.dialect.name]
        self._postponed: list[tuple[str, list[Any]]] | None = None

    def compiled(self, statement: ClauseElement) -> tuple[str, Binder]:
        known = self._compiled.get(statement)
        if known is None:
            compiled: Any = statement.compile(dialect=self.connection.dialect)
            constants = {name: bind.value for bind, name in compiled.bind_names.items() if not bind.required}
            known = self._compiled[statement] = (compiled.string, _binder(constants, compiled.positiontup))
        return known

    def run(self, statement: ClauseElement, **values: Any) -> Any:
        sql, bound = self.compiled(statement)
        return self.driver.execute(sql, bound(values))

    def all(self, statement: ClauseElement, **values: Any) -> list[Any]:
        rows: list[Any] = self.run(statement, **values).fetchall()
        return rows

    def first(self, statement: ClauseElement, **values: Any) -> Any:
        rows = self.run(statement, **values).fetchall()
        return rows[0] if rows else None

    def scalar(self, statement: ClauseElement, **values: Any) -> Any:
        rows = self.run(statement, **values).fetchall()
        return rows[0][0] if rows else None

    def many(self, statement: ClauseElement, rows: Collection[Mapping[str, Any]]) -> None:
        """Run it once for each row."""
        if rows:
            sql, bound = self.compiled(statement)
            self.driver.cursor().executemany(sql, map(bound, rows))

    def insert(self, table: TableClause, rows: Sequence[Mapping[str, Any]]) -> None:
        """Each row must have a value for every column."""
        grouped = len(rows) - len(rows) % _GROUP if self.connection.dialect.name == "sqlite" else 0
        for start in range(0, grouped, _GROUP):
            sql, bound = _insert_group(table, _GROUP)
            self.driver.execute(sql, [*chain.from_iterable(map(bound, rows[start : start + _GROUP]))])
        self.many(_insert_row(table), rows[grouped:])

    def insert_into_fts(self, table: TableClause, rows: Sequence[Mapping[str, Any]], *, grouped: bool = False) -> None:
        """FTS5 writes a segment for each group, so groups are large, and need more room than single rows."""
        if self._postponed is not None:
            self._postponed += _padded_groups(table, rows, _FTS_GROUP)
        elif grouped and len(rows) > _FEW_DOCUMENTS:
            for sql, values in _padded_groups(table, rows, _FTS_GROUP):
                self.driver.execute(sql, values)
        else:
            self.many(_insert_row(table), rows)

    @contextmanager
    def postponing_fts(self) -> Iterator[None]:
        """The search index changes only as this block ends, so nothing inside it may search."""
        self._postponed = []
        try:
            yield
        finally:
            postponed, self._postponed = self._postponed, None
        for sql, values in postponed:
            self.driver.execute(sql, values)
