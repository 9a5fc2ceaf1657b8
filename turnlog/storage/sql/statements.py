"""The few SQL forms that the two dialects spell differently, and shorthands for prebuilt statements."""

from collections.abc import Iterable
from typing import Any, ClassVar

from sqlalchemy import (
    ColumnElement,
    Insert,
    Table,
    TableClause,
    Update,
    and_,
    bindparam,
    literal_column,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.types import NullType

Column = ColumnElement[Any]


class _PerDialect(FunctionElement[Any]):
    inherit_cache = True
    templates: ClassVar[dict[str, str]]
    """The SQL for each dialect, with `{}` for each operand."""


@compiles(_PerDialect)
def _compile(element: _PerDialect, compiler: SQLCompiler, **options: Any) -> str:
    operands = (compiler.process(clause, **options) for clause in element.clauses)
    return element.templates[compiler.dialect.name].format(*operands)


class _Among(_PerDialect):
    inherit_cache = True
    templates: ClassVar = {"sqlite": "({} IN (SELECT value FROM json_each({})))", "postgresql": "({} = ANY({}))"}


class _Unindexed(_PerDialect):
    inherit_cache = True
    templates: ClassVar = {"sqlite": "+{}", "postgresql": "{}"}


class _Joined(_PerDialect):
    inherit_cache = True
    templates: ClassVar = {"sqlite": "group_concat({}, {})", "postgresql": "string_agg({}::text, {})"}


def joined(column: Column, separator: str = ",") -> FunctionElement[Any]:
    """An aggregate: the values that are not NULL, as one text. All those of a statement take the rows in one order."""
    return _Joined(column, literal(f"'{separator}'"))


def among(column: Column, name: str) -> Column:
    """`IN`, with one statement for any number of values. The parameter's value is `Transaction.array(values)`."""
    return _Among(column, bindparam(name, type_=NullType()))


def unindexed(column: Column) -> Column:
    """Keeps SQLite, which has no statistics here, from choosing an index for this column's sake."""
    return _Unindexed(column)


def literal(sql: str) -> Column:
    """A constant in the statement's own text, as the condition of a partial index needs."""
    return literal_column(sql)


def matching(table: Table, *names: str) -> Column:
    """Each of these columns equals the parameter of its name."""
    return and_(*(table.c[name] == bindparam(name) for name in names))


def insert_row(table: TableClause) -> Insert:
    return table.insert().inline().values({column: bindparam(column.name) for column in table.columns})


def update_row(table: Table, by: Iterable[str], names: Iterable[str]) -> Update:
    """Sets the columns `names` in the rows whose columns `by` equal the parameters `at_NAME`."""
    found = (table.c[name] == bindparam(f"at_{name}") for name in by)
    return table.update().where(*found).values({name: bindparam(name) for name in names})
