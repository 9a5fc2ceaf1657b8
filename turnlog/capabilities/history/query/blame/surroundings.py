"""Whether a line is still where a run left it, or a person has moved it or typed the same elsewhere. No I/O."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from turnlog.model.rewriting import MARK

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
        """The next line on each side must be there. Any of the nearest will do for a long line, seldom typed twice."""
        sides = _found(self.above, seen.above, str.endswith), _found(self.below, seen.below, str.startswith)
        return all(side[0] for side in sides if side) or (len(line) >= _LONG_LINE_CHARS and any(map(any, sides)))

    def fit_shown(self, line: str, seen: "NearbyLines") -> bool:
        """By as many of them as a hunk shows."""
        return NearbyLines(self.above[: len(seen.above)], self.below[: len(seen.below)]).fit(line, seen)

    def came_along(self, moved: "NearbyLines") -> bool:
        """Whether most of the nearest are near the line's new place too. Unrelated files share single lines."""
        old, new = ({*each.above[:_COMPARED], *each.below[:_COMPARED]} for each in (self, moved))
        return 2 * len(old & new) > min(len(old), len(new))

    def edited(self, line: str, before: "NearbyLines", after: "NearbyLines") -> "NearbyLines | None":
        """After a run's edit nearby, which shows only some of them. `None` if it shows the line somewhere else."""
        if not self.fit_shown(line, before):
            return None
        sides = (self.above, before.above, after.above), (self.below, before.below, after.below)
        # An edit that shows only a side of which nothing is known may show the line anywhere, so it teaches nothing.
        placed = any(known and shown for known, shown, _ in sides) or not (self.above or self.below)
        return NearbyLines(*(_edited(known, was, now) if placed or not was else known for known, was, now in sides))


class Sightings:
    """What runs found next to each two lines of a file. It shows that a line was not in its place for a while."""

    def __init__(self) -> None:
        self._next: dict[tuple[str, bool, _Side], tuple[int, str]] = {}
        """By file, by whether the two lie above, and by the two, nearest first: the latest step, and its line."""

    def add(self, step: int, path: str, lines: Iterable[str]) -> None:
        """`lines` lay together before that step."""
        shown = list(filter(None, lines))
        for first, second, third in zip(shown, shown[1:], shown[2:], strict=False):
            self._next[path, True, (second, first)] = step, third
            self._next[path, False, (second, third)] = step, first

    def was_away(self, path: str, line: str, since: int, left: NearbyLines, now: NearbyLines) -> bool:
        """Whether a line is back beside two that had another next to them after the step `since`."""
        for is_above, known, seen in ((True, left.above, now.above), (False, left.below, now.below)):
            step, other = self._next.get((path, is_above, known[:2]), (since, ""))
            if step > since and known[:1] == seen[:1] and other not in line:  # an edit may show a piece of it
                return True
        return False


def _found(known: _Side, seen: _Side, has_piece: Callable[[str, str], bool]) -> list[bool]:
    """An edit may begin or end in the middle of a line, so the farthest that it shows may be a piece."""
    near = seen[:_COMPARED]
    return [
        line in near
        or (MARK in line and any(_was_redacted_to(each, line) for each in near))
        or (line == known[-1] and any(has_piece(each, line) for each in near))
        or (bool(near) and near[-1] == seen[-1] and has_piece(line, near[-1]))
        for line in known[:_COMPARED]
    ]


def _was_redacted_to(line: str, stored: str) -> bool:
    """A line that is nothing but a mark could have been any, and so matches none."""
    start, end = stored.partition(MARK)[0], stored.rpartition(MARK)[2]
    return any(map(str.isalnum, start + end)) and line.startswith(start) and line.endswith(end)


def _edited(known: _Side, before: _Side, after: _Side) -> _Side:
    beyond = known[len(before) :] if known[: len(before)] == before else ()
    return (after + beyond)[:_KEPT]
