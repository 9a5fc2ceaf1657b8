"""Estimates of what runs cost, from the owner's own prices. They are made when history is read, and never stored."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ..records import Usage

_MILLION = 1_000_000


class Price(NamedTuple):
    """In US dollars for a million tokens."""

    input: float
    cached: float
    output: float


class Uncosted(NamedTuple):
    """The sums of some runs of one model that `lack_cost`."""

    model: str
    runs: int
    usage: Usage


class Estimate(NamedTuple):
    runs: int
    usd: float


def lacks_cost(usage: Usage) -> bool:
    """Whether it has no reported cost, and all that an estimate needs."""
    return usage.cost_usd is None and usage.input_tokens is not None and usage.output_tokens is not None


@dataclass(frozen=True, slots=True)
class Prices:
    by_model: Mapping[str, Price] = field(default_factory=dict)
    """A name that ends in `*` is for each model that begins so. The exact name wins, and then the longest."""

    def __bool__(self) -> bool:
        return bool(self.by_model)

    def of(self, model: str | None, usage: Usage | None) -> float | None:
        if not (model and usage and lacks_cost(usage) and (price := self._price(model))):
            return None
        read, cached, written = usage.input_tokens or 0, usage.cached_tokens or 0, usage.output_tokens or 0
        return round(
            (max(0, read - cached) * price.input + cached * price.cached + written * price.output) / _MILLION, 10
        )

    def of_all(self, sums: Iterable[Uncosted]) -> Estimate | None:
        known = [(each.runs, usd) for each in sums if (usd := self.of(each.model, each.usage)) is not None]
        return Estimate(sum(runs for runs, _ in known), round(sum(usd for _, usd in known), 9)) if known else None

    def _price(self, model: str) -> Price | None:
        starts = (name for name in self.by_model if name.endswith("*") and model.startswith(name[:-1]))
        return self.by_model.get(model) or self.by_model.get(max(starts, key=len, default=model))


NO_PRICES = Prices()
