"""The geometry of a stacked bar chart, in percent of its plot, so that it fits any width with no script."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date

from .wording import day_name

ByDay = Mapping[str, Mapping[str, float]]
_FILLED = 0.72
_ROUNDING = 1e-6


@dataclass(frozen=True, slots=True)
class Bar:
    series: int | None
    """None is all that no series accounts for."""
    x: float
    y: float
    width: float
    height: float
    label: str


@dataclass(frozen=True, slots=True)
class Chart:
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


def stacked(
    name: str, show: Callable[[float], str], days: list[date], series: Mapping[str, ByDay], totals: ByDay
) -> Chart:
    known = [figures[name] for figures in totals.values() if name in figures]
    top = _ceiling(max(*known, 0, 0.02 if name == "Cost" else 2))
    slot, bars = 100 / len(days), []
    for place, day in enumerate(days):
        values = [(each, by_day.get(day.isoformat(), {}).get(name, 0)) for each, by_day in series.items()]
        rest = totals.get(day.isoformat(), {}).get(name, 0) - sum(value for _, value in values)
        x, y = (place + (1 - _FILLED) / 2) * slot, 100.0
        for index, (each, value) in enumerate([*values, ("other", rest)]):
            if value > _ROUNDING:
                y -= (height := 100 * value / top)
                label = f"{day_name(day)}, {each}: {show(value)}"
                bars.append(Bar(index if index < len(values) else None, x, y, slot * _FILLED, height, label))
    return Chart(
        name,
        show(sum(known)) if known else None,
        bars,
        [show(top), show(top / 2), show(0)],
        [day_name(days[index]) for index in (0, len(days) // 2, -1)],
    )
