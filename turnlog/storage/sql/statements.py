"""The few SQL forms that the two dialects spell differently, and shorthands for prebuilt statements."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Insert,
    Select,
    Table,
    TableClause,
    Update,
    and_,
    bindparam,
    literal_column,
    select,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.types import NullType

Column = ColumnElement[Any]


class _Among(FunctionElement[Any]):
    inherit_cache = True


class _Unindexed(FunctionElement[Any]):
    inherit_cache = True


class _Joined(FunctionElement[Any]):
    inherit_cache = True


def _operands(element: FunctionElement[Any], compiler: SQLCompiler, options: dict[str, Any]) -> list[str]:
    return [compiler.process(clause, **options) for clause in element.clauses]


@compiles(_Among, "sqlite")
def _among_sqlite(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    return "({} IN (SELECT value FROM json_each({})))".format(*_operands(element, compiler, options))


@compiles(_Among, "postgresql")
def _among_postgres(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    return "({} = ANY({}))".format(*_operands(element, compiler, options))


@compiles(_Unindexed, "sqlite")
def _unindexed_sqlite(element: _Unindexed, compiler: SQLCompiler, **options: Any) -> str:
    return "+" + _operands(element, compiler, options)[0]


@compiles(_Unindexed, "postgresql")
def _unindexed_postgres(element: _Unindexed, compiler: SQLCompiler, **options: Any) -> str:
    return _operands(element, compiler, options)[0]


@compiles(_Joined, "sqlite")
def _joined_sqlite(element: _Joined, compiler: SQLCompiler, **options: Any) -> str:
    return "group_concat({})".format(*_operands(element, compiler, options))


@compiles(_Joined, "postgresql")
def _joined_postgres(element: _Joined, compiler: SQLCompiler, **options: Any) -> str:
    return "string_agg({}::text, ',')".format(*_operands(element, compiler, options))


def joined(column: Column) -> Column:
    """An aggregate: the values with commas between them, in any order."""
    return _Joined(column)


def among(column: Column, name: str) -> Column:
    """`IN`, with one statement for any number of values. The parameter's value is `Transaction.array(values)`."""
    return _Among(column, bindparam(name, type_=NullType()))


def unindexed(column: Column) -> Column:
    """Keeps SQLite, which has no statistics here, from choosing an index for this column's sake."""
    return _Unindexed(column)


def literal(sql: str) -> Column:
    """A constant in the statement's own text, as the condition of a partial index needs."""
    return literal_column(sql)


def having(table: Table, *names: str) -> Column:
    """Each of these columns equals the parameter of its name."""
    return and_(*(table.c[name] == bindparam(name) for name in names))


def insert_row(table: TableClause) -> Insert:
    return table.insert().inline().values({column: bindparam(column.name) for column in table.columns})


def update_row(table: Table, by: Iterable[str], names: Iterable[str]) -> Update:
    """It takes a row's own values, and the columns `by` once more as `at_NAME`."""
    found = (table.c[name] == bindparam(f"at_{name}") for name in by)
    return table.update().where(*found).values({name: bindparam(name) for name in names})


def joined_records(rows: Select[Any]) -> Select[Any]:
    """The rows' `record`s as one value, in any order. The driver lets go of the GIL for each row that it reads."""
    return select(joined(rows.subquery().c.record))
