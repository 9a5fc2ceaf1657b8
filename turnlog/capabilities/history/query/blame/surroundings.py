"""Whether a line is still where a run left it, or a person has moved it or typed the same elsewhere. No I/O."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

_KEPT = 6
_COMPARED = 2
_LONG_LINE_CHARS = 50

_Side = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class NearbyLines:
    """The lines around one, nearest first and without empty ones, as far as they were seen."""

    above: _Side
    below: _Side

    @staticmethod
    def of(lines: Sequence[str], place: int) -> "NearbyLines":
        def nearest(places: Iterable[int]) -> _Side:
            return tuple(islice(filter(None, map(lines.__getitem__, places)), _KEPT))

        return NearbyLines(nearest(range(place - 1, -1, -1)), nearest(range(place + 1, len(lines))))

    def fit(self, line: str, seen: "NearbyLines") -> bool:
        """Half of the nearest must be there. One will do for a long line, which is seldom typed twice."""
        found = [*_found(self.above, seen.above, str.endswith), *_found(self.below, seen.below, str.startswith)]
        return 2 * sum(found) >= len(found) or (len(line) >= _LONG_LINE_CHARS and any(found))

    def edited(self, line: str, before: "NearbyLines", after: "NearbyLines") -> "NearbyLines | None":
        """After a run's edit nearby, which shows only some of them. `None` if it shows the line somewhere else."""
        shown = NearbyLines(self.above[: len(before.above)], self.below[: len(before.below)])
        if not shown.fit(line, before):
            return None
        return NearbyLines(
            _edited(self.above, before.above, after.above), _edited(self.below, before.below, after.below)
        )


def _found(known: _Side, seen: _Side, has_piece: Callable[[str, str], bool]) -> list[bool]:
    """An edit may begin or end in the middle of a line, so the farthest that it shows may be a piece."""
    near = seen[:_COMPARED]
    return [
        line in near
        or (line == known[-1] and any(has_piece(each, line) for each in near))
        or (bool(near) and near[-1] == seen[-1] and has_piece(line, near[-1]))
        for line in known[:_COMPARED]
    ]


def _edited(known: _Side, before: _Side, after: _Side) -> _Side:
    beyond = known[len(before) :] if known[: len(before)] == before else ()
    return (after + beyond)[:_KEPT]
