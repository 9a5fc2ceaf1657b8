"""Sums of tool calls by group, and the order of calls and of groups."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, tzinfo
from functools import lru_cache
from typing import TypeVar

from ..clock import MINUTE, SECOND
from ..filters import CallGroupBy
from ..queries import CallGroup, GroupWindow, Key, percentile
from ..records import ToolCall
from ..states import CallStatus
from .programs import program_run_by

GroupKey = TypeVar("GroupKey", bound=str | None)


def call_place(call: ToolCall) -> Key:
    return call.started_at, call.id


def keys_by(by: CallGroupBy, zone: tzinfo) -> Callable[[ToolCall], Sequence[str | None]]:
    @lru_cache(maxsize=1)
    def day(minute: int) -> str:
        return datetime.fromtimestamp(minute * MINUTE // SECOND, zone).date().isoformat()

    match by:
        case CallGroupBy.PROGRAM:
            return lambda call: [program_run_by(call)]
        case CallGroupBy.PATH:
            return lambda call: list(dict.fromkeys(call.paths)) or (None,)
        case CallGroupBy.DAY:
            return lambda call: [day(call.started_at // MINUTE)]
    return lambda call: [str(getattr(call, by))]


def grouped(calls: Iterable[ToolCall], by: CallGroupBy, zone: tzinfo, window: GroupWindow) -> list[CallGroup]:
    """A call with several paths counts for each, and once for those that redaction has made alike."""
    keys_of = keys_by(by, zone)
    counts, failed = Counter[str | None](), Counter[str | None]()
    durations: dict[str | None, list[int]] = defaultdict(list)
    latest: dict[str | None, Key] = {}
    for call in calls:
        place, took = call_place(call), call.duration_ms
        for key in keys_of(call):
            counts[key] += 1
            failed[key] += call.status is CallStatus.FAILED
            latest[key] = max(latest.get(key, place), place)
            if took is not None:
                durations[key].append(took)
    return [
        call_group(key, counts[key], failed[key], sorted(durations[key]), latest[key][1])
        for key in ranked(counts, failed, by, window, none=None)
    ]


def ranked(
    calls: Mapping[GroupKey, int],
    failed: Mapping[GroupKey, int],
    by: CallGroupBy,
    window: GroupWindow,
    *,
    none: GroupKey,
) -> list[GroupKey]:
    """The window's keys. Days are in order. Others go by failures, then calls, the most first, and `none` last."""
    first, wanted = heapq.nlargest if window.reverse else heapq.nsmallest, window.start + window.limit
    if by is CallGroupBy.DAY:
        return first(wanted, calls, key=str)[window.start :]
    places = ((key == none, -failed.get(key, 0), -count, key) for key, count in calls.items())
    return [key for *_, key in first(wanted, places)[window.start :]]


def call_group(key: str | None, calls: int, failed: int, ordered_ms: Sequence[int], latest_id: str) -> CallGroup:
    return CallGroup(
        key=key,
        calls=calls,
        failed=failed,
        total_ms=sum(ordered_ms) if ordered_ms else None,
        p50_ms=percentile(ordered_ms, 50),
        p95_ms=percentile(ordered_ms, 95),
        latest_call_id=latest_id,
    )
