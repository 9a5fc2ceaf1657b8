"""Lenient access to a CLI's JSON: a value that is missing, or of another type, reads as empty."""

import json
import math
import re
from collections.abc import Iterable
from typing import Any

from ..events import Called
from ..records import Json, ToolKind, Usage

_LARGEST = 2**53
_PATCHED = re.compile(r"^[ \t]*\*\*\* (?:(?:Add|Update|Delete) File|Move to):(.+)$", re.MULTILINE)


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def object_in(text: str | bytes) -> Json:
    """The object that this JSON text holds."""
    try:
        return as_object(json.loads(text))
    except (ValueError, RecursionError):
        return {}


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def as_objects(value: object) -> list[Json]:
    return [item for item in as_list(value) if isinstance(item, dict)]


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_number(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return value if abs(value) < _LARGEST and math.isfinite(value) else None


def as_int(value: object) -> int | None:
    number = as_number(value)
    return int(number) if number is not None and number == int(number) else None


def dig(value: object, *keys: str) -> object:
    for key in keys:
        value = as_object(value).get(key)
    return value


def first_text(fields: object, *keys: str) -> str:
    """The first of these fields that holds text."""
    return next(filter(None, (as_text(dig(fields, key)) for key in keys)), "")


def content_text(content: object) -> str:
    """A string as it is, or the text of a list of content blocks. An image is named, and its bytes left out."""
    if isinstance(content, str):
        return content
    texts = ("[image]" if block.get("type") == "image" else as_text(block.get("text")) for block in as_objects(content))
    return "\n".join(filter(None, texts))


def patched_paths(patch: str) -> tuple[str, ...]:
    """The files that a patch in the `*** Begin Patch` format touches."""
    return tuple(path.strip() for path in _PATCHED.findall(patch))


def call_start(
    key: str, name: str, kind: ToolKind, title: str, arguments: object, paths: tuple[str, ...], at: int | None
) -> Called:
    """The event for the start of a tool call, with `None` for whatever is empty."""
    return Called(
        key=key,
        starts=True,
        name=name or None,
        kind=kind,
        title=title or None,
        arguments=arguments,
        paths=paths or None,
        at=at,
    )


def total(figures: Iterable[int | None]) -> int | None:
    """The sum, unless a part is unknown."""
    parts = list(figures)
    return None if None in parts else sum(filter(None, parts))


def total_usage(parts: Iterable[Usage]) -> Usage | None:
    """The sum of some requests' usage. A figure that one of them lacks is absent."""
    usages = list(parts)
    if not usages:
        return None
    costs = [usage.cost_usd for usage in usages]
    summed = Usage(
        total(usage.input_tokens for usage in usages),
        total(usage.cached_tokens for usage in usages),
        total(usage.output_tokens for usage in usages),
        None if None in costs else round(sum(filter(None, costs)), 10),
    )
    return None if summed == Usage() else summed
