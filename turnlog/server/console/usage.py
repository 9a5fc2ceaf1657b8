"""Runs, tokens, cost and failures, by day and provider."""

from collections.abc import Callable
from datetime import timedelta

from starlette.responses import Response

from turnlog.capabilities.history.query.replies.shapes import GroupView
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.text import amount, money

from .charts import stacked
from .visit import Visit
from .wording import thousands

_PERIODS = (7, 30, 90)
_COLOURS = 6

Figures = dict[str, float]
"""A figure that no run reported is absent, which is not the same as zero."""

_MEASURES: dict[str, Callable[[float], str]] = {
    "Runs": thousands,
    "Tokens": amount,
    "Cost": money,
    "Failures": thousands,
}


def _figures(group: GroupView, failures: int) -> Figures:
    usage = group.get("usage") or {}
    figures: Figures = {"Runs": group["runs"], "Failures": failures}
    if "inputTokens" in usage or "outputTokens" in usage:
        figures["Tokens"] = (usage.get("inputTokens") or 0) + (usage.get("outputTokens") or 0)
    return figures | ({} if (cost := usage.get("costUsd")) is None else {"Cost": cost})


async def _grouped(visit: Visit, **where: object) -> list[tuple[GroupView, Figures]]:
    groups = (await visit.list_runs(**where))["groups"]
    failed = {each.get("key"): each["runs"] for each in (await visit.list_runs(**where, status="failed"))["groups"]}
    return [(each, _figures(each, failed.get(each.get("key"), 0))) for each in groups]


async def show(visit: Visit) -> Response:
    if (period := visit.number("days") or 30) not in _PERIODS:
        raise TurnlogError(Code.INVALID_REQUEST, f"`days` must be one of {', '.join(map(str, _PERIODS))}.")
    days = [visit.times.today - timedelta(days=back) for back in reversed(range(period))]
    span = {"since": days[0].isoformat(), "until": days[-1].isoformat()}

    async def by_day(provider: str | None) -> dict[str, Figures]:
        groups = await _grouped(visit, groupBy="day", provider=provider, **span)
        return {day: figures for each, figures in groups if (day := each.get("key"))}

    providers = sorted(await _grouped(visit, groupBy="provider", **span), key=lambda each: -each[0]["runs"])
    # By name, so that a provider keeps its colour from one period to the next.
    named = sorted([name for each, _ in providers if (name := each.get("key"))][:_COLOURS])
    series, totals = {name: await by_day(name) for name in named}, await by_day(None)
    return await visit.page(
        "usage.html",
        period=period,
        periods=_PERIODS,
        since=span["since"],
        providers=providers,
        named=named,
        totals=totals,
        measures=_MEASURES,
        charts=[stacked(name, show, days, series, totals) for name, show in _MEASURES.items()],
    )
