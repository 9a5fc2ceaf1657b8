"""Finds a page of calls by their runs' workspace or provider, in the indexes of the calls' figures."""

from functools import cache
from typing import Any

from sqlalchemy import Select, bindparam, select

from turnlog.model.queries import Window

from ..engines.database import Transaction
from ..rows import row_limit
from ..statements import among, literal, matching, unindexed
from ..tables.history import call_figures
from .pages import Selection, from_cursor

_figure = call_figures.c


def keys_near(tx: Transaction, selection: Selection, lead: str, window: Window) -> list[int]:
    """The keys of the window's calls, and perhaps a few more, from the index of the facet `lead`.

    Figures have no id, so each millisecond is taken whole.
    """
    others = tuple(name for name in selection.of_run if name != lead)
    values = {"owner": selection.owner} | {name: tx.array(selection.of_run[name]) for name in others}
    edge_time, keys = _statements(lead, others, window.descending)
    whole, beyond = from_cursor(selection, window), from_cursor(selection, window, 1)
    found: list[int] = []
    for value in selection.of_run[lead]:
        values[lead] = value
        edge = tx.scalar(edge_time, since=beyond.since, until=beyond.until, place=row_limit(window.limit), **values)
        span = {"since": whole.since, "until": whole.until}
        if edge is not None:
            span["since" if window.descending else "until"] = edge
        found += (key for (key,) in tx.all(keys, **span, **values))
    return found


@cache
def _statements(lead: str, others: tuple[str, ...], descending: bool) -> tuple[Select[Any], Select[Any]]:
    time = _figure.started_at
    rows = select(time).where(
        matching(call_figures, "owner", lead),
        _figure.path_index == literal("0"),
        time.between(bindparam("since"), bindparam("until")),
        *(among(unindexed(_figure[name]), name) for name in others),
    )
    edge = rows.order_by(time.desc() if descending else time).limit(literal("1")).offset(bindparam("place"))
    return edge, rows.with_only_columns(_figure.key)
