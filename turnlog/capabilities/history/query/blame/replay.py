"""Plays runs' changes in the order in which they reached the workspace, to see who has a claim to a line. No I/O.

People's changes are not recorded, so a claim holds only while the line stands where runs left it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from turnlog.model.records import Run, Trigger

from .lines import FileEdit
from .surroundings import NearbyLines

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


@dataclass(slots=True)
class Effect:
    """What a run did to one text: the files that gained it, each with the lines beside it, and those that lost it."""

    gained: dict[str, list[NearbyLines]] = field(default_factory=dict)
    lost: list[str] = field(default_factory=list)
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
                    effect.lost.append(edit.path)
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
    def __init__(self, works: Iterable[RunEdits], wanted: Collection[str]) -> None:
        self._claims: dict[Place, list[_Claim]] = {}
        self._removed: dict[Place, tuple[list[_Claim], bool]] = {}
        """The claims that a line had when a run removed it, and whether that was a revert."""
        for work in sorted(works, key=lambda work: (work.at, work.run.created_at, work.run.id)):
            for edit in work.edits:
                if edit.old_path:
                    self._rename(work, edit.old_path, edit.path)
            for text, effect in effects(work.edits, wanted).items():
                self._play(work, text, effect)

    def author(self, names: Iterable[str], lines: Sequence[str], place: int) -> Run | Unknown:
        """Of a line of the file that has had these names."""
        claims = [claim for path in names for claim in self._claims.get((path, lines[place]), ())]
        if not claims:
            return Unknown.NO_RUN
        near = NearbyLines.of(lines, place)
        claims.sort(key=lambda claim: claim.work.at)
        fitting = [claim.work for claim in claims if claim.beside.fit(lines[place], near)]
        if not (works := [work for work in fitting if work.certain] or fitting):
            return Unknown.NO_RUN
        # A diff of the workspace itself proves that the line was not there just before. A worktree's does not.
        if works[-1].worktree and any(work.run.id != works[-1].run.id for work in works):
            return Unknown.SEVERAL
        return works[-1].run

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
                claims = self._moved(before, path, beside)
            elif path in effect.had:
                claims = []
            elif reverts:
                claims = self._removed.get(place, ([], False))[0]
            else:  # to put back a person's line is not to write it
                claims = [] if self._removed.get(place) == ([], False) else [_Claim(work, each) for each in beside]
            self._claims[place] = [*self._claims.get(place, ()), *claims]

    def _follow(self, work: RunEdits, place: Place, before: NearbyLines, after: NearbyLines) -> None:
        """A run that edits beside a line changes its surroundings, and one that finds it elsewhere ends the claim.

        A worktree may be behind the workspace, so what it shows ends none.
        """
        claims = []
        for claim in self._claims.get(place, ()):
            beside = claim.beside.edited(place[1], before, after)
            if beside and (work.certain or claim.work.worktree == work.worktree):
                claims.append(replace(claim, beside=beside))
            elif work.worktree:
                claims.append(claim)
        self._claims[place] = claims

    @staticmethod
    def _moved(before: dict[str, list[_Claim]], path: str, beside: list[NearbyLines]) -> list[_Claim]:
        """A line that is moved keeps its author, if it is clear where it came from."""
        origins = [before[path]] if path in before else list(before.values())
        works = {claim.work.run.id: claim.work for claim in origins[0]} if len(origins) == 1 else {}
        return [_Claim(work, each) for work in works.values() for each in beside]
