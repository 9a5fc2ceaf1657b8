"""Runs, tokens, cost and failures, by day and provider. For recorded tool calls, also by server and tool."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date

from starlette.responses import Response

from turnlog.capabilities.history.query.replies.shapes import GroupView
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.filters import RUN_FILTERS
from turnlog.model.records import Trigger
from turnlog.model.text import amount, money

from ..filters import Filters
from ..request import ConsoleRequest
from ..wording import day_name, thousands

_PERIODS = (7, 30, 90)
_COLOURS = 6
_FILLED = 0.72
_ROUNDING = 1e-6

Figures = dict[str, float]
"""A figure that no run reported is absent, which is not the same as zero."""

_ESTIMATED = "Estimated cost"
_MEASURES: dict[str, Callable[[float], str]] = {
    "Runs": thousands,
    "Tokens": amount,
    "Cost": money,
    _ESTIMATED: money,
    "Failures": thousands,
}


ByDay = Mapping[str, Mapping[str, float]]


@dataclass(frozen=True, slots=True)
class Bar:
    series: int | None
    """None is all that no series accounts for."""
    x: float
    y: float
    width: float
    height: float
    label: str
    reading: str
    """All of its day's figures, which a tap shows."""


@dataclass(frozen=True, slots=True)
class Chart:
    """A stacked bar chart. Its geometry is in percent of the plot, so that it fits any width with no script."""

    name: str
    total: str | None
    """None where no run reported this figure."""
    bars: list[Bar]
    scale: list[str]
    """Top, middle and bottom."""
    days: list[str]
    """First, middle and last."""


def _ceiling(most: float) -> float:
    """A round number that has a round half."""
    unit = 10.0 ** math.floor(math.log10(most))
    return next(step * unit for step in (1, 2, 4, 6, 8, 10) if step * unit >= most)


def _stacked_chart(
    name: str, show: Callable[[float], str], days: list[date], series: Mapping[str, ByDay], totals: ByDay
) -> Chart:
    known = [figures[name] for figures in totals.values() if name in figures]
    top = _ceiling(max(*known, 0, 0.02 if show is money else 2))
    slot, bars = 100 / len(days), []
    for place, day in enumerate(days):
        values = [(each, by_day.get(day.isoformat(), {}).get(name, 0)) for each, by_day in series.items()]
        rest = totals.get(day.isoformat(), {}).get(name, 0) - sum(value for _, value in values)
        x, y = (place + (1 - _FILLED) / 2) * slot, 100.0
        stack = [*values, ("other", rest)]
        shares = ", ".join(f"{each} {show(value)}" for each, value in stack if value > _ROUNDING)
        reading = f"{day_name(day)}: {show(sum(value for _, value in stack))}" + (f" ({shares})" if series else "")
        for index, (each, value) in enumerate(stack):
            if value > _ROUNDING:
                y -= (height := 100 * value / top)
                label = f"{day_name(day)}, {each}: {show(value)}"
                bars.append(Bar(index if index < len(values) else None, x, y, slot * _FILLED, height, label, reading))
    return Chart(
        name,
        show(sum(known)) if known else None,
        bars,
        [show(top), show(top / 2), show(0)],
        [day_name(days[index]) for index in (0, len(days) // 2, -1)],
    )


def _figures(group: GroupView) -> Figures:
    usage = group.get("usage") or {}
    figures: Figures = {"Runs": group["runs"], "Failures": group.get("failed") or 0}
    if "inputTokens" in usage or "outputTokens" in usage:
        figures["Tokens"] = (usage.get("inputTokens") or 0) + (usage.get("outputTokens") or 0)
    if (estimate := usage.get("estimatedCostUsd")) is not None:
        figures[_ESTIMATED] = estimate
    return figures | ({} if (cost := usage.get("costUsd")) is None else {"Cost": cost})


async def _grouped(request: ConsoleRequest, **where: object) -> list[tuple[GroupView, Figures]]:
    return [(each, _figures(each)) for each in (await request.list_runs(**where))["groups"]]


async def _tool_calls(request: ConsoleRequest, by: str, **where: object) -> list[GroupView]:
    """The busiest first."""
    groups: list[GroupView] = []
    cursor = None
    while True:
        page = await request.list_runs(groupBy=by, trigger=Trigger.TOOL, cursor=cursor, **where)
        groups += page["groups"]
        if not (cursor := page.get("nextCursor")):
            return sorted(groups, key=lambda each: -each["runs"])


async def show(request: ConsoleRequest) -> Response:
    if (period := request.number("days") or 30) not in _PERIODS:
        raise TurnlogError(Code.INVALID_REQUEST, f"`days` must be one of {', '.join(map(str, _PERIODS))}.")
    days = request.times.last_days(period)
    span = {"since": days[0].isoformat(), "until": days[-1].isoformat()}
    where = span | {"server": Filters(request, {"server": RUN_FILTERS["server"]}).given.get("server")}

    async def by_day(provider: str | None) -> dict[str, Figures]:
        groups = await _grouped(request, groupBy="day", provider=provider, **where)
        return {day: figures for each, figures in groups if (day := each.get("key"))}

    providers = sorted(await _grouped(request, groupBy="provider", **where), key=lambda each: -each[0]["runs"])
    # By name, so that a provider keeps its colour from one period to the next.
    named = sorted([name for each, _ in providers if (name := each.get("key"))][:_COLOURS])
    series, totals = {name: await by_day(name) for name in named}, await by_day(None)
    estimated = any(_ESTIMATED in figures for _, figures in providers)
    measures = {name: show for name, show in _MEASURES.items() if estimated or name != _ESTIMATED}
    return await request.page(
        "usage.html",
        period=period,
        periods=_PERIODS,
        first_day=day_name(days[0]),
        server=where.get("server"),
        servers=await _tool_calls(request, "server", **where),
        tools=await _tool_calls(request, "name", **where),
        providers=providers,
        named=named,
        totals=totals,
        measures=measures,
        charts=[_stacked_chart(name, show, days, series, totals) for name, show in measures.items()],
    )
