"""What a benchmark gives, and the table that shows it."""

import math
import statistics
import time
from dataclasses import dataclass

MB = 1_000_000
HEAD = "| Work | turnlog | Baseline | Ratio | Target | Holds |\n|---|--:|--:|--:|--:|---|"


@dataclass(frozen=True)
class Figure:
    work: str
    value: float
    unit: str
    """Seconds, `s`, are shown in milliseconds where that reads better."""
    baseline: float | None = None
    target: float | None = None
    """The most that the ratio may be, or with no baseline the value."""

    @property
    def score(self):
        return self.value if self.baseline is None else self.value / self.baseline

    @property
    def missed(self):
        return self.target is not None and self.score > self.target

    def _amount(self, value):
        value, unit = (value * 1000, "ms") if self.unit == "s" and value < 1 else (value, self.unit)
        digits = 0 if value == int(value) or abs(value) >= 100 else 1 if abs(value) >= 10 else 2
        return f"{value:,.{digits}f} {unit}".strip()

    def __str__(self):
        compared = self.baseline is not None
        cells = [self.work, self._amount(self.value)]
        cells += (
            [self._amount(self.baseline), f"{self.score:.{2 if self.score >= 0.1 else 3}f}×"] if compared else ["", ""]
        )
        if self.target is None:
            cells += ["", ""]
        else:
            cells.append(f"≤ {self.target:g}×" if compared else f"≤ {self._amount(self.target)}")
            cells.append("**no**" if self.missed else "yes")
        return f"| {' | '.join(cells)} |"


def p99(samples):
    """By nearest rank."""
    return sorted(samples)[math.ceil(len(samples) * 0.99) - 1]


def timed(work, *arguments, **options):
    began = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - began


def medians(rounds, *measures):
    """Each measure's median. They take turns, after one round that warms them up."""
    taken = [[measure() for measure in measures] for _ in range(rounds + 1)][1:]
    return [statistics.median(samples) for samples in zip(*taken, strict=True)]
