"""Plays runs' changes in the order in which they reached the workspace, to see who has a claim to a line. No I/O.

People's changes are not recorded, so a claim holds only while the line stands where runs left it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from turnlog.model.records import Run, Trigger

from .lines import FileEdit
from .surroundings import NearbyLines, Sightings

Place = tuple[str, str]
"""A file and a line's text."""


class Unknown(Enum):
    COMMON = auto()
    NO_RUN = auto()
    SEVERAL = auto()


@dataclass(frozen=True, slots=True)
class RunEdits:
    """What one run changed, with absolute paths."""

    run: Run
    edits: Sequence[FileEdit]
    at: int
    """When it reached the workspace, or at the earliest could have."""
    worktree: str | None = None
    certain: bool = True
    """False for commits of a worktree, which git may or may not have brought into the workspace."""


@dataclass(frozen=True, slots=True)
class _Claim:
    work: RunEdits
    beside: NearbyLines
    step: int
    """The last of the replay's at which the line was seen."""


@dataclass(slots=True)
class Effect:
    """What a run did to one text: the files that gained it and those that lost it, with the lines beside it."""

    gained: dict[str, list[NearbyLines]] = field(default_factory=dict)
    lost: dict[str, list[NearbyLines]] = field(default_factory=dict)
    had: dict[str, list[tuple[NearbyLines, NearbyLines]]] = field(default_factory=dict)
    """The files that were seen to hold it already, each with the lines beside it before and after each edit."""


def effects(edits: Iterable[FileEdit], wanted: Collection[str]) -> dict[str, Effect]:
    found: dict[str, Effect] = defaultdict(Effect)
    for edit in edits:
        for hunk in edit.hunks:
            old, new = ([text for kind, text in hunk if kind != out] for out in ("added", "removed"))
            was = now = -1
            for kind, text in hunk:
                was, now = was + (kind != "added"), now + (kind != "removed")
                if text not in wanted:
                    continue
                effect = found[text]
                if kind == "removed":
                    effect.lost.setdefault(edit.path, []).append(NearbyLines.of(old, was))
                elif kind == "added":
                    effect.gained.setdefault(edit.path, []).append(NearbyLines.of(new, now))
                else:
                    change = NearbyLines.of(old, was), NearbyLines.of(new, now)
                    if own := effect.gained.get(edit.path):
                        own[:] = [each.edited(text, *change) or each for each in own]
                    else:
                        effect.had.setdefault(edit.path, []).append(change)
    return found


class Replay:
    def __init__(self, works: Iterable[RunEdits], wanted: Collection[str], names: Sequence[str]) -> None:
        """`names` are those that the file has had where no run shows the rename, the present one first."""
        self._names = names
        self._claims: dict[Place, list[_Claim]] = {}
        self._removed: dict[Place, tuple[list[_Claim], bool]] = {}
        """The claims that a line had when a run removed it, and whether that was a revert."""
        self._sightings = Sightings()
        self._step = 0
        claimed = set(names)
        for work in sorted(works, key=lambda work: (work.at, work.run.created_at, work.run.id)):
            self._step += 1
            for edit in work.edits:
                if edit.old_path:
                    self._rename(work, edit.old_path, edit.path)
                    claimed.add(edit.path)
            for text, effect in effects(work.edits, wanted).items():
                self._inherit(text, effect)
                self._play(work, text, effect)
                claimed.update(effect.gained)
            for edit in work.edits:
                for hunk in edit.hunks if edit.path in claimed and not work.worktree else ():
                    self._sightings.add(self._step, edit.path, (text for kind, text in hunk if kind != "added"))

    def author(self, lines: Sequence[str], place: int) -> Run | Unknown:
        line, names = lines[place], self._names
        claims = [claim for path in names for claim in self._claims.get((path, line), ())]
        if not claims:
            return Unknown.NO_RUN
        near = NearbyLines.of(lines, place)
        fitting = [
            claim.work
            for claim in sorted(claims, key=lambda claim: claim.work.at)
            if claim.beside.fit(line, near) and not any(self._was_away(claim, (path, line), near) for path in names)
        ]
        if not (works := [work for work in fitting if work.certain] or fitting):
            return Unknown.NO_RUN
        # A diff of the workspace itself proves that the line was not there just before. A worktree's does not.
        if works[-1].worktree and any(work.run.id != works[-1].run.id for work in works):
            return Unknown.SEVERAL
        return works[-1].run

    def _was_away(self, claim: _Claim, place: Place, near: NearbyLines) -> bool:
        return self._sightings.was_away(*place, claim.step, claim.beside, near)

    def _inherit(self, text: str, effect: Effect) -> None:
        """A line that a run finds under a later name brings along its claims from the earlier ones."""
        for later, path in enumerate(self._names[:-1], 1):
            if path in effect.had or path in effect.lost:
                earlier = [claim for old in self._names[later:] for claim in self._claims.pop((old, text), ())]
                self._claims[path, text] = [*earlier, *self._claims.get((path, text), ())]
                return

    def _rename(self, work: RunEdits, old: str, new: str) -> None:
        for _, text in [place for place in self._claims if place[0] == old]:
            self._claims[new, text] = self._claims[old, text]
            self._take(work, (old, text))

    def _take(self, work: RunEdits, place: Place) -> list[_Claim]:
        """The claims that go with a removed line. Work that may never have arrived can only withdraw its own."""
        claims = self._claims.pop(place, [])
        if work.certain:
            return claims
        self._claims[place] = [claim for claim in claims if claim.work.worktree != work.worktree]
        return [claim for claim in claims if claim.work.worktree == work.worktree]

    def _play(self, work: RunEdits, text: str, effect: Effect) -> None:
        for path, changes in effect.had.items():
            for change in changes:
                self._follow(work, (path, text), *change)
        reverts = work.run.trigger == Trigger.REVERT
        before = {path: self._claims.get((path, text), []) for path in effect.lost}
        for path in before:
            if (taken := self._take(work, (path, text))) or work.certain:
                self._removed[path, text] = taken, reverts
        for path, beside in effect.gained.items():
            place = path, text
            if before:
                claims = self._moved(text, effect, before, path)
            elif path in effect.had:
                claims = []
            elif reverts:
                claims = [replace(claim, step=self._step) for claim in self._removed.get(place, ([], False))[0]]
            elif self._removed.get(place) == ([], False):  # to put back a person's line is not to write it
                claims = []
            else:
                claims = [_Claim(work, each, self._step) for each in beside]
            self._claims[place] = [*self._claims.get(place, ()), *claims]

    def _follow(self, work: RunEdits, place: Place, before: NearbyLines, after: NearbyLines) -> None:
        """A run that edits beside a line changes its surroundings, and one that finds it elsewhere ends the claim.

        A worktree may be behind the workspace, so what it shows ends none.
        """
        claims = []
        for claim in self._claims.get(place, ()):
            beside = None if self._was_away(claim, place, before) else claim.beside.edited(place[1], before, after)
            if beside and (work.certain or claim.work.worktree == work.worktree):
                claims.append(_Claim(claim.work, beside, claim.step if work.worktree else self._step))
            elif work.worktree:
                claims.append(claim)
        self._claims[place] = claims

    def _moved(self, text: str, effect: Effect, before: dict[str, list[_Claim]], path: str) -> list[_Claim]:
        """A line that is moved keeps its author, if it is clear where it came from and the claim still held there."""
        origin, *others = [path] if path in before else before
        held = {
            claim.work.run.id: (claim.work, was)
            for claim in (() if others else before[origin])
            for was in effect.lost[origin]
            if claim.beside.fit_shown(text, was) and not self._was_away(claim, (origin, text), was)
        }
        return [
            _Claim(work, each, self._step)
            for work, was in held.values()
            for each in effect.gained[path]
            if origin == path or was.came_along(each)
        ]
