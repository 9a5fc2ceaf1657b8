"""`group_calls`: the database sums the calls' figures, and percentiles are taken here.

It sums a day at a time, since SQLite sorts the rows to group them, and many small sorts are quicker than a large one.
"""

from collections import defaultdict
from datetime import tzinfo
from functools import cache, partial
from typing import Any

from sqlalchemy import Select, bindparam, func, select

from turnlog.model.calls import call_group, call_place, grouped, keys_by
from turnlog.model.queries import CallGroup, CallGroupBy, walk
from turnlog.model.records import ToolCall
from turnlog.model.states import CallStatus

from ..backfill import FIGURES, is_pending
from ..engines.database import Transaction
from ..records.decoding import read_one, select_records
from ..rows import DIGESTED, label
from ..statements import Column, among, joined, literal, matching
from ..tables.history import call_figures, calls
from . import pages
from .groups import NO_VALUE, days, ordered
from .pages import Selection

_DECODED_AT_ONCE = 5000
_NONE = literal(f"'{NO_VALUE}'")

_figure = call_figures.c
_FILTERED = {"name", "kind", "status", "provider", "workspace", "server_id"}
_CALL = select_records(ToolCall).where(matching(calls, "owner", "id"))


def group_calls(tx: Transaction, selection: Selection, by: CallGroupBy, zone: tzinfo) -> list[CallGroup]:
    """Where the figures cannot tell which calls are meant, or are not all there yet, each call is decoded."""
    wanted = selection.wanted | selection.of_run
    if selection.terms or not wanted.keys() <= _FILTERED or is_pending(tx, FIGURES):
        return list(grouped(walk(partial(pages.page, tx, selection), call_place, page=_DECODED_AT_ONCE), by, zone))
    values = {"owner": selection.owner} | {name: tx.array(choices) for name, choices in wanted.items()}
    of_a_day, at_times = _statements(by, tuple(wanted))
    sums: dict[str, list[Any]] = defaultdict(list)
    for day, span in days(tx, selection, zone):
        for row in tx.all(of_a_day, since=span.since, until=span.until, **values):
            sums[day if by is CallGroupBy.DAY else row[0]].append(row)
    last_times = tx.array({rows[-1][1] for rows in sums.values()})
    last_ids = {(key, at): call_id for key, at, call_id in tx.all(at_times, times=last_times, **values)}
    groups = []
    for key, rows in sums.items():
        _, _, counts, failed, durations = zip(*rows, strict=True)
        spelled, latest_id = _spelled(tx, selection.owner, key, last_ids[rows[-1][:2]], by, zone)
        groups.append(call_group(spelled, sum(counts), sum(failed), ordered(durations), latest_id))
    return groups


@cache
def _statements(by: CallGroupBy, filtered: tuple[str, ...]) -> tuple[Select[Any], Select[Any]]:
    """One for each key's last time and sums in a span, and one for each key's last id at given times."""
    # A day's rows are one group, and all of them have the same owner.
    key: Column = _figure.owner if by is CallGroupBy.DAY else func.coalesce(_figure[by.value], _NONE)
    rows = select(key).where(matching(call_figures, "owner"), *(among(_figure[name], name) for name in filtered))
    if by is not CallGroupBy.PATH:
        rows = rows.where(_figure.path_index == literal("0"))
    failed = func.count().filter(_figure.status == literal(f"'{CallStatus.FAILED}'"))
    sums = rows.add_columns(func.max(_figure.started_at), func.count(), failed, joined(_figure.duration_ms))
    last = rows.add_columns(_figure.started_at, func.max(_figure.id)).where(among(_figure.started_at, "times"))
    in_span = _figure.started_at.between(bindparam("since"), bindparam("until"))
    return sums.where(in_span).group_by(key), last.group_by(_figure.started_at, key)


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
    return None if key == NO_VALUE else key, call_id
