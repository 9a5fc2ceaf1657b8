"""Plays runs' changes in the order in which they reached the workspace, to see who has a claim to a line. No I/O.

People's changes are not recorded, so a claim holds only while the line stands near one that it was written beside.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from turnlog.model.records import Run, Trigger

from .lines import FileEdit, neighbours

_WRITTEN_BESIDE = 3
_STANDS_NEAR = 6

Place = tuple[str, str]
"""A file and a line's text."""


class Unknown(Enum):
    COMMON = auto()
    NO_RUN = auto()
    SEVERAL = auto()


@dataclass(frozen=True, slots=True)
class Work:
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
    work: Work
    beside: frozenset[str]


@dataclass(slots=True)
class Effect:
    """What a run did to one text: the files that gained it, each with the lines beside it, and those that lost it."""

    gained: dict[str, frozenset[str]] = field(default_factory=dict)
    lost: list[str] = field(default_factory=list)
    had: set[str] = field(default_factory=set)
    """The files that were seen to hold it already."""


def effects(edits: Iterable[FileEdit], wanted: Collection[str]) -> dict[str, Effect]:
    found: dict[str, Effect] = defaultdict(Effect)
    for edit in edits:
        for hunk in edit.hunks:
            for kind, text in hunk:
                if kind == "removed" and text in wanted:
                    found[text].lost.append(edit.path)
            after = [line for line in hunk if line[0] != "removed"]
            texts = [text for _, text in after]
            for place, (kind, text) in enumerate(after):
                if text not in wanted:
                    continue
                effect = found[text]
                if kind == "added":
                    beside = neighbours(texts, place, _WRITTEN_BESIDE)
                    effect.gained[edit.path] = effect.gained.get(edit.path, beside) | beside
                elif edit.path not in effect.gained:
                    effect.had.add(edit.path)
    return found


class Replay:
    def __init__(self, works: Iterable[Work], wanted: Collection[str]) -> None:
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
        near = neighbours(lines, place, _STANDS_NEAR)
        claims.sort(key=lambda claim: claim.work.at)
        fitting = [claim.work for claim in claims if not (claim.beside and near and claim.beside.isdisjoint(near))]
        if not (works := [work for work in fitting if work.certain] or fitting):
            return Unknown.NO_RUN
        # A diff of the workspace itself proves that the line was not there just before. A worktree's does not.
        if works[-1].worktree and any(work.run.id != works[-1].run.id for work in works):
            return Unknown.SEVERAL
        return works[-1].run

    def _rename(self, work: Work, old: str, new: str) -> None:
        for _, text in [place for place in self._claims if place[0] == old]:
            self._claims[new, text] = self._claims[old, text]
            self._take(work, (old, text))

    def _take(self, work: Work, place: Place) -> list[_Claim]:
        """The claims that go with a removed line. Work that may never have arrived can only withdraw its own."""
        claims = self._claims.pop(place, [])
        if work.certain:
            return claims
        self._claims[place] = [claim for claim in claims if claim.work.worktree != work.worktree]
        return [claim for claim in claims if claim.work.worktree == work.worktree]

    def _play(self, work: Work, text: str, effect: Effect) -> None:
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
                claims = [] if self._removed.get(place) == ([], False) else [_Claim(work, beside)]
            self._claims[place] = [*self._claims.get(place, ()), *claims]

    @staticmethod
    def _moved(before: dict[str, list[_Claim]], path: str, beside: frozenset[str]) -> list[_Claim]:
        """A line that is moved keeps its author, if it is clear where it came from."""
        origins = [before[path]] if path in before else list(before.values())
        return [replace(claim, beside=claim.beside | beside) for claim in origins[0]] if len(origins) == 1 else []
