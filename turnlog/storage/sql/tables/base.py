"""What every table has in common."""

from typing import Any

from sqlalchemy import BigInteger, Double, Float, Integer, MetaData, Table, Text
from sqlalchemy.orm import registry
from sqlmodel import AutoString, SQLModel
from sqlmodel.main import SQLModelMetaclass

_NAMES = {
    "pk": "pk_%(table_name)s",
    "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    "uq": "uq_%(table_name)s_%(column_0_N_name)s",
    "fk": "fk_%(table_name)s_%(column_0_N_name)s",
}

TEXT = Text().with_variant(Text(collation="C"), "postgresql")
INTEGER = BigInteger().with_variant(Integer(), "sqlite")
_PORTABLE: dict[type, Any] = {AutoString: TEXT, Integer: INTEGER, Float: Double()}


class _Portable(SQLModelMetaclass):
    """Makes a `str` sort bytewise and an `int` hold 64 bits in PostgreSQL too, as they do in SQLite."""

    def __init__(cls, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        if options.get("table"):
            for column in vars(cls)["__table__"].columns:
                column.type = _PORTABLE.get(type(column.type), column.type)


class Row(SQLModel, registry=registry(metadata=MetaData(naming_convention=_NAMES)), metaclass=_Portable):
    """The base of every table. A plugin's host may use SQLModel and the same database, so the metadata is
    turnlog's own, and each table's name begins with `turnlog_`.
    """

    model_config = {"defer_build": True}  # no row is ever validated, and building validators is slow


def table_of(model: type[Row]) -> Table:
    table: Table = vars(model)["__table__"]
    return table
