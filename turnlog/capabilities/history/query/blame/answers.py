"""Blame's answer for the lines of a file, and its wording. It blocks."""

from collections import Counter
from collections.abc import Mapping, Sequence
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
from .renames import is_earlier_name, vanished_files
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
    wanted = {lines[place]: place for place in asked if counts[lines[place]] == 1 and is_distinctive(lines[place])}
    works, names = Works(sources, owner, workspaces, wanted), [str(file.path)]
    authors: dict[int, Run | Unknown] = dict.fromkeys(wanted.values(), Unknown.NO_RUN)

    def replayed() -> list[str]:
        """Gives the lines that are left."""
        replay = Replay(works.found, wanted)
        left = [place for place, author in authors.items() if author is Unknown.NO_RUN]
        authors.update({place: replay.author(names, lines, place) for place in left})
        return [lines[place] for place in left if authors[place] is Unknown.NO_RUN]

    if wanted:
        works.add(names[0])
    left = replayed()
    if left and len(asked) < len(lines):  # only the whole file tells whether it had another name
        return _authors(sources, owner, workspaces, file, range(len(lines)))
    for _ in range(_SEARCHES):
        gone = [
            path
            for path in dict.fromkeys(vanished_files(sources, owner, works, left) if left else ())
            if path not in names
        ]
        for path in gone:
            works.add(path)
        if not (earlier := [path for path in gone if is_earlier_name(path, names[0], works.found, wanted)]):
            break
        names += earlier
        left = replayed()
    return authors, works


def author_of(
    sources: Sources, caller: Caller, chosen: Sequence[str], path: str, line: int
) -> tuple[Run | None, str | None]:
    """The run that wrote one line, and what to know about that answer."""
    found = blame(sources, caller, chosen, path, line)
    if isinstance(author := found.lines[0].author, Unknown):
        return None, joined(f"Who wrote line {line} is unknown: {_WHY_UNKNOWN[author]}.", found.note)
    return author, found.note
