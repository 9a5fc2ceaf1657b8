"""`group_calls`, from the calls' figures.

The calls of one name, kind and status lie together there, so the database reads each such range without a sort. Their
programs and paths are told apart here, and only the window's groups get percentiles and a latest call.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import tzinfo
from functools import cache, partial
from operator import itemgetter
from typing import Any

from sqlalchemy import Select, and_, bindparam, func, null, select, tuple_

from turnlog.model.calls.groups import call_group, call_place, grouped, keys_by, ranked
from turnlog.model.queries import CallGroup, CallGroupBy, GroupWindow, walk
from turnlog.model.records import ToolCall, ToolKind
from turnlog.model.states import CallStatus

from ..backfill import FIGURES, is_pending
from ..engines.database import Transaction
from ..records.decoding import read_one, select_records
from ..rows import DIGESTED, EARLIEST, LATEST, Values, label
from ..statements import Column, among, joined, literal, matching, unindexed
from ..tables.history import CALL_FACETS, CALL_RUN_FACETS, FIGURES_OF_CALL, call_figures, calls
from . import pages
from .groups import day_of, numbers
from .pages import Selection

_DECODED_AT_ONCE = 5000
_UNTIMED = -1
_FILTERED = {*CALL_FACETS, *CALL_RUN_FACETS, "server_id"}
_OF_EACH_CALL = (CallGroupBy.PROGRAM, CallGroupBy.PATH)
_BETWEEN_KEYS, _NO_KEY = "\t", "\n"
"""No label has either."""

_figure = call_figures.c
_PLACE = (*CALL_FACETS, "started_at")
_FIRST_FROM = (
    select(*_figure[_PLACE])
    .where(matching(call_figures, "owner"), tuple_(*_figure[_PLACE]) >= tuple_(*map(bindparam, _PLACE)))
    .order_by(*_figure[_PLACE])
    .limit(literal("1"))
)
_CALL = select_records(ToolCall).where(matching(calls, "owner", "id"))


class _Tally:
    """Calls by key, as the ranges are read. Starts and durations come as the database has `joined` them."""

    def __init__(self) -> None:
        self.durations: dict[str, list[int]] = defaultdict(list)
        """One for each call, so some are `_UNTIMED`."""
        self.failed = Counter[str]()
        self._latest: list[dict[str, int]] = []

    def add_alike(self, key: str, latest: int, durations: str, *, failed: bool) -> None:
        took = numbers(durations)
        self.durations[key] += took
        self.failed[key] += len(took) * failed
        self._latest.append({key: latest})

    def add_each(self, keys: list[str], starts: str, durations: str, *, failed: bool) -> None:
        by_key, times = self.durations, numbers(starts)
        for key, took in zip(keys, numbers(durations), strict=True):
            by_key[key].append(took)
        self.failed.update(keys if failed else ())
        pairs = zip(keys, times, strict=True)
        self._latest.append(dict(pairs if times == sorted(times) else sorted(pairs, key=itemgetter(1))))

    def latest(self, keys: set[str]) -> dict[str, int]:
        found: dict[str, int] = {}
        for of_range in self._latest:
            found |= {key: max(of_range[key], found.get(key, EARLIEST)) for key in of_range.keys() & keys}
        return found


def group_calls(
    tx: Transaction, selection: Selection, by: CallGroupBy, zone: tzinfo, window: GroupWindow
) -> list[CallGroup]:
    """Where the figures cannot tell which calls are meant, or are not all there yet, each call is decoded."""
    told = not selection.terms and {*selection.wanted, *selection.of_run} <= _FILTERED and not is_pending(tx, FIGURES)
    if told and (groups := _from_figures(tx, selection, by, zone, window)) is not None:
        return groups
    return grouped(walk(partial(pages.page, tx, selection), call_place, page=_DECODED_AT_ONCE), by, zone, window)


def _from_figures(
    tx: Transaction, selection: Selection, by: CallGroupBy, zone: tzinfo, window: GroupWindow
) -> list[CallGroup] | None:
    """`None` if a group's latest call is gone, as when an earlier version has deleted it and left its figures."""
    tally = _read_ranges(tx, selection, by, zone, window)
    counts = {key: len(durations) for key, durations in tally.durations.items()}
    keys = ranked(counts, tally.failed, by, window, none=_NO_KEY)
    latest = tally.latest(set(keys))
    values = {name: tx.array(choices) for name, choices in (selection.wanted | selection.of_run).items()}
    rows = tx.all(_last_ids(by, tuple(values)), owner=selection.owner, times=tx.array(set(latest.values())), **values)
    last_ids = {(at, _NO_KEY if key is None else key): call_id for at, key, call_id in rows}
    groups = []
    for key in keys:
        if (call_id := last_ids.get((latest[key], _NO_KEY if by is CallGroupBy.DAY else key))) is None:
            return None
        spelled, call_id = _spelled(tx, selection.owner, key, call_id, by, zone)
        took = sorted(tally.durations[key])
        groups.append(call_group(spelled, len(took), tally.failed[key], took[bisect_right(took, _UNTIMED) :], call_id))
    return groups


def _read_ranges(tx: Transaction, selection: Selection, by: CallGroupBy, zone: tzinfo, window: GroupWindow) -> _Tally:
    """The calls that have no program or path make the last group, so they are read only if the window reaches it."""
    wanted, tally = selection.wanted | selection.of_run, _Tally()
    filters = {name: tx.array(choices) for name, choices in wanted.items() if name not in CALL_FACETS}
    alike, each = _range_statements(by, tuple(filters))
    ranges = [(key, bounds, bounds["status"] == CallStatus.FAILED) for key, bounds in _ranges(tx, selection, by, zone)]
    for _, bounds, failed in ranges:
        if by is CallGroupBy.PATH or (by is CallGroupBy.PROGRAM and bounds["kind"] == ToolKind.EXECUTE):
            keys, starts, durations = tx.first(each, **bounds, **filters)
            if durations:
                tally.add_each(keys.split(_BETWEEN_KEYS), starts, durations, failed=failed)
    if not window.reverse and len(tally.durations) >= window.start + window.limit:
        return tally
    for key, bounds, failed in ranges:
        latest, durations = tx.first(alike, **bounds, **filters)
        if durations:
            tally.add_alike(key, latest, durations, failed=failed)
    return tally


def _ranges(tx: Transaction, selection: Selection, by: CallGroupBy, zone: tzinfo) -> Iterator[tuple[str, Values]]:
    """One for each wanted name, kind and status that has calls in the span, or for each of its days.

    It comes as the key of those calls that have none of their own, and its bounds.
    """
    owner, wanted = selection.owner, selection.wanted
    facets, since = dict.fromkeys(CALL_FACETS, ""), EARLIEST
    while found := tx.first(_FIRST_FROM, owner=owner, started_at=since, **facets):
        facets, at = dict(zip(CALL_FACETS, found, strict=False)), found[-1]
        if at > selection.until or any(facets[name] not in wanted[name] for name in wanted.keys() & facets):
            since = LATEST + 1
        elif at < selection.since:
            since = selection.since
        else:
            key, last = day_of(at, zone) if by is CallGroupBy.DAY else (facets.get(by, _NO_KEY), LATEST)
            yield key, {"owner": owner, "since": at, "until": min(last, selection.until), **facets}
            since = last + 1


def _passing(by: CallGroupBy, filtered: tuple[str, ...]) -> list[Column]:
    once = [] if by is CallGroupBy.PATH else [_figure.path_index == literal("0")]
    return [*once, *(among(unindexed(_figure[name]), name) for name in filtered)]


@cache
def _range_statements(by: CallGroupBy, filtered: tuple[str, ...]) -> tuple[Select[Any], Select[Any]]:
    """For `add_alike`, of the calls that have no key of their own, and for `add_each`, of the others."""
    in_span = _figure.started_at.between(bindparam("since"), bindparam("until"))
    rows = select().where(matching(call_figures, "owner", *CALL_FACETS), in_span, *_passing(by, filtered))
    key: Column = _figure[by.value] if by in _OF_EACH_CALL else null()
    durations = joined(func.coalesce(_figure.duration_ms, literal(str(_UNTIMED))))
    return (
        rows.where(key.is_(None)).add_columns(func.max(_figure.started_at), durations),
        rows.where(key.is_not(None)).add_columns(joined(key, _BETWEEN_KEYS), joined(_figure.started_at), durations),
    )


@cache
def _last_ids(by: CallGroupBy, filtered: tuple[str, ...]) -> Select[Any]:
    """At each of some times, each key's last id."""
    keys: list[Column] = [] if by is CallGroupBy.DAY else [_figure[by.value]]
    own_figures = and_(*(_figure[name] == unindexed(calls.c[name]) for name in FIGURES_OF_CALL))
    return (
        select(calls.c.started_at, *(keys or [null()]), func.max(calls.c.id))
        .join_from(calls, call_figures, own_figures)
        .where(matching(calls, "owner"), among(calls.c.started_at, "times"), *_passing(by, filtered))
        .group_by(calls.c.started_at, *keys)
    )


def _spelled(
    tx: Transaction, owner: str, key: str, call_id: str, by: CallGroupBy, zone: tzinfo
) -> tuple[str | None, str]:
    """A group's key and its latest call's id. For a digest, they are read from that call."""
    if (key.startswith(DIGESTED) or call_id.startswith(DIGESTED)) and (
        call := read_one(tx, ToolCall, _CALL, owner=owner, id=call_id)
    ):
        return next(
            (each for each in keys_by(by, zone)(call) if each is not None and label(each) == key), None
        ), call.id
    return None if key == _NO_KEY else key, call_id
