"""Records as JSON, for the outbox and for columns that hold a whole record."""

from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter

Record = TypeVar("Record")


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def encode(record: object) -> bytes:
    kind: type = type(record)
    return _adapter(kind).dump_json(record, exclude_defaults=True)


def decode(kind: type[Record], data: bytes | str) -> Record:
    """Raises `ValueError` for data that is not such a record."""
    any_kind: type = kind
    record: Record = _adapter(any_kind).validate_json(data)
    return record
