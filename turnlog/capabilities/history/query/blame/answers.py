"""Blame's answer for the lines of a file, and its wording. It blocks."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from turnlog.model.access import SCOPE_OF_ACCESS, Caller, Scope
from turnlog.model.errors import Code, TurnlogError, quoted
from turnlog.model.records import Run
from turnlog.model.text import counted

from ..replies.hints import UNSTORED_ENDS, joined
from ..sources import Sources
from .files import BlamedFile, read_file
from .lines import is_distinctive, plain
from .renames import earlier_names
from .replay import Replay, Unknown
from .works import Works

_WHY_UNKNOWN = {
    Unknown.COMMON: "it is too common to tell: too short, or more than once in the file",
    Unknown.NO_RUN: "no run in this history is known to have written it there, so a person may have",
    Unknown.SEVERAL: "several runs wrote it in their worktrees, and it cannot be told whose this is",
}
_SEARCHES = 3
_TOO_MANY = "This may be incomplete: too many runs touched this file, so only the latest were compared."


@dataclass(frozen=True, slots=True)
class BlamedLine:
    number: int
    text: str
    """As it is on disk, and so not redacted."""
    author: Run | Unknown

    @property
    def run(self) -> Run | None:
        return None if isinstance(self.author, Unknown) else self.author


@dataclass(frozen=True, slots=True)
class Blame:
    lines: list[BlamedLine]
    note: str | None


def blame(sources: Sources, caller: Caller, chosen: Sequence[str], path: str, line: int | None) -> Blame:
    """Of one line, or of all."""
    if sources.workspaces is None:
        raise TurnlogError(Code.UNSUPPORTED, "Blame works only inside a workspace, and this history has none.")
    if caller.scopes.isdisjoint(SCOPE_OF_ACCESS.values()):
        caller.require(Scope.AGENTS_READ, "ask who wrote a line, which reads the file")
    workspaces = sources.workspaces()
    file = read_file(workspaces, chosen, path)
    if line is not None and line > len(file.lines):
        message = f"There is no line {line}: {quoted(path)} has {counted(len(file.lines), 'line')}."
        raise TurnlogError(Code.INVALID_REQUEST, message)
    places = range(len(file.lines)) if line is None else [line - 1]
    behind = UNSTORED_ENDS if sources.rows.has_unstored_ends(caller.owner) else None
    authors, works = _authors(sources, caller.owner, workspaces, file, places)
    live = f"{works.live[0]} is still live, and its changes count once it has ended." if works.live else None
    return Blame(
        [BlamedLine(place + 1, file.lines[place], authors.get(place, Unknown.COMMON)) for place in places],
        joined(live, behind, _TOO_MANY if works.incomplete else None),
    )


def _authors(
    sources: Sources, owner: str, workspaces: Mapping[str, Path], file: BlamedFile, asked: Sequence[int]
) -> tuple[dict[int, Run | Unknown], Works]:
    """By place, for those of the lines that are not common."""
    lines = list(map(plain, file.lines))
    counts = Counter(lines)

    def distinctive(places: Iterable[int]) -> dict[str, int]:
        return {lines[place]: place for place in places if counts[lines[place]] == 1 and is_distinctive(lines[place])}

    wanted = distinctive(asked)
    works, names = Works(sources, owner, workspaces, wanted), [str(file.path)]
    authors: dict[int, Run | Unknown] = dict.fromkeys(wanted.values(), Unknown.NO_RUN)

    def settled() -> bool:
        """Looks for the authors that are still missing, and says whether all are found."""
        left = {line: place for line, place in wanted.items() if authors[place] is Unknown.NO_RUN}
        if works.any_added(left):
            replay = Replay(works.found(), wanted, names)
            authors.update({place: replay.author(lines, place) for place in left.values()})
        return Unknown.NO_RUN not in authors.values()

    if wanted:
        works.add(names[0])
    for _ in range(_SEARCHES):
        if settled() or not (
            earlier := earlier_names(sources, owner, works, names, list(distinctive(range(len(lines)))))
        ):
            return authors, works
        names += earlier
    settled()
    return authors, works


def author_of(
    sources: Sources, caller: Caller, chosen: Sequence[str], path: str, line: int
) -> tuple[Run | None, str | None]:
    """The run that wrote one line, and what to know about that answer."""
    found = blame(sources, caller, chosen, path, line)
    if isinstance(author := found.lines[0].author, Unknown):
        return None, joined(f"Who wrote line {line} is unknown: {_WHY_UNKNOWN[author]}.", found.note)
    return author, found.note
