"""Makes any reply fit `maxChars`.

Room is shared out from the top down: each field first gets a little, in order of need, and the rest is divided
among the fields that want more. Every object in which something was cut or dropped says `truncated: true`.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, TypeVar, cast

from pydantic_core import PydanticSerializationError, to_json

from turnlog.capabilities.history.redaction.redactor import storable
from turnlog.model.records import Json

from .hints import joined
from .shapes import PagedReply

Shape = TypeVar("Shape", bound=Mapping[str, object])
RowsKey = Literal["runs", "groups", "toolCalls", "sessions"]

_FLAG = len(',"truncated":true')
_FIELD_FLOOR = 100
_ROW_FLOOR = 560
_WHOLE_ROW = 1500
"""A row up to this size is not cut, unless it is a tool call: the page ends early instead."""

# When even the short fields do not all fit, these stay longest.
_NEEDED_FIRST = (
    *("id", "status", "code", "operation", "replayed", "key", "nextCursor", "run", "toolCall", "interaction"),
    *("error", "message", "retryable", "session", "next", "pending", "command", "verdict", "result"),
    *("warnings", "checks"),
)
_RANK = {name: rank for rank, name in enumerate(_NEEDED_FIRST)}
_WEIGHT = {"run": 8, "result": 4, "pending": 8, "next": 8, "command": 8, "guide": 4, "receipt": 2, "warnings": 2}
# A part of one of these would be a wrong value, not a shorter one.
_WHOLE_OR_ABSENT = frozenset({"url", "nextCursor", "resumeCommand", "triggerMeta", "usage", "worktree", "resultJson"})
_NEWEST_LAST = frozenset({"toolCalls", "interactions", "lastCommands"})


def encode(value: object) -> str:
    """The JSON that is sent, and so the JSON that is measured."""
    try:
        return to_json(value, inf_nan_mode="null").decode()
    except PydanticSerializationError:  # a lone surrogate, as in the name of a folder
        return storable(json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def size(value: object) -> int:
    return len(encode(value))


def fit(reply: Shape, max_chars: int) -> Shape:
    """The reply itself if it fits, else a cut copy."""
    return reply if size(reply) <= max_chars else cast(Shape, _cut_object(reply, max_chars))


def fit_page(page: Shape, name: RowsKey, *, more: bool, after: Callable[[int], PagedReply], max_chars: int) -> Shape:
    """The page with as many of its rows as fit, and at least one. `after(n)` gives the cursor that follows row `n`."""
    return cast(Shape, _fit_page(dict(page), name, more, after, max_chars))


def _fit_page(head: Json, name: str, more: bool, after: Callable[[int], PagedReply], max_chars: int) -> Json:
    rows = head.pop(name)
    reply = _page(head, name, rows, after(len(rows) - 1) if more else {})
    if size(reply) <= max_chars:
        return reply
    if not rows:
        return _cut_object(reply, max_chars)
    # Cursors of one page differ in length by a few characters at most.
    room = max_chars - size({name: [], **after(len(rows) - 1)}) - 16
    sizes = list(map(size, rows))
    head = fit(head, room - min(sum(sizes) + len(rows) + 1, room // 3))
    kept = _cut_list(rows, room - size(head), sizes, _ROW_FLOOR if name == "toolCalls" else _WHOLE_ROW)
    return _page(head, name, kept, after(len(kept) - 1) if more or len(kept) < len(rows) else {})


def _page(head: Json, name: str, rows: list[Json], tail: PagedReply) -> Json:
    page = {**head, name: rows, **tail}
    if "next" in head and "next" in tail:
        page["next"] = joined(head["next"], tail["next"])
    return page


def _cut(name: str, value: Any, room: int) -> Any:
    if name == "arguments" and not isinstance(value, str):
        value = encode(value)  # the start of their JSON text: an object with less in it would be other arguments
    if name == "output":  # a check's, which ends with what went wrong
        return _cut_text(value[::-1], room)[::-1]
    if isinstance(value, str):
        return _cut_text(value, room)
    if isinstance(value, dict):
        return _cut_object(value, room)
    if isinstance(value, list | tuple):
        return _cut_list(value[::-1], room)[::-1] if name in _NEWEST_LAST else _cut_list(value, room)
    return value


def _cut_text(text: str, room: int) -> str:
    text = text[: max(0, room - 2)]
    while text and (taken := size(text)) > room:
        text = text[: min(len(text) - 1, len(text) * room // taken)]
    return text


def _cut_object(fields: Mapping[str, Any], room: int) -> Json:
    kept: Json = {
        name: value
        for name, value in fields.items()
        if isinstance(value, int | float) or (isinstance(value, str) and len(value) <= _FIELD_FLOOR // 2)
    }
    kept.pop("truncated", None)
    wants = {name: size(value) for name, value in fields.items() if name not in kept and name != "truncated"}
    floors = {name: _floor(name, want) for name, want in wants.items()}
    spare = room - _FLAG - size(kept) - sum(_name_size(name) + floor for name, floor in floors.items())
    if spare < 0:
        wants |= {name: size(value) for name, value in kept.items()}
        kept, floors, spare = {}, {}, room - _FLAG - 2
        for name in sorted((name for name in fields if name in wants), key=lambda name: _RANK.get(name, len(_RANK))):
            floor = _floor(name, wants[name])
            if (cost := _name_size(name) + floor) <= spare:
                floors[name] = floor
                spare -= cost
    weights = [_WEIGHT.get(name, 1) for name in floors]
    shares = _share_out(spare, [wants[name] - floor for name, floor in floors.items()], weights)
    for (name, floor), share in zip(floors.items(), shares, strict=True):
        kept[name] = fields[name] if floor + share >= wants[name] else _cut(name, fields[name], floor + share)
    return {name: kept[name] for name in fields if name in kept} | {"truncated": True}


@lru_cache(maxsize=256)
def _name_size(name: str) -> int:
    """With its colon and a comma."""
    return size(name) + 2


def _floor(name: str, want: int) -> int:
    return want if name in _WHOLE_OR_ABSENT else min(want, _FIELD_FLOOR)


def _cut_list(items: Sequence[Any], room: int, sizes: Sequence[int] = (), least: int = _ROW_FLOOR) -> list[Any]:
    """The first items that fit. Long ones are cut before any is dropped, but not below `least` characters."""
    spare = room - 2
    wants: list[int] = []
    floors: list[int] = []
    for want in sizes or map(size, items):
        floor = min(want, least)
        if floor >= spare:
            if wants or spare < _FIELD_FLOOR // 2:
                break
            floor = spare - 1
        wants.append(want)
        floors.append(floor)
        spare -= floor + 1
    shares = _share_out(spare, [want - floor for want, floor in zip(wants, floors, strict=True)], [1] * len(wants))
    return [
        item if floor + share >= want else _cut("", item, floor + share)
        for item, want, floor, share in zip(items, wants, floors, shares, strict=False)
    ]


def _share_out(spare: int, wants: Sequence[int], weights: Sequence[int]) -> list[int]:
    """Divide the spare room by weight. What one field does not need goes to the others."""
    shares, weight = [0] * len(wants), sum(weights)
    for index in sorted(range(len(wants)), key=lambda index: wants[index] / weights[index]):
        shares[index] = min(wants[index], spare * weights[index] // weight)
        spare -= shares[index]
        weight -= weights[index]
    return shares
