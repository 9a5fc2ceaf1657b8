"""Files that a call did not write but brought in from where no snapshot reaches, so that they may be the only copy."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from turnlog.model.rewriting import MARK

from ..snapshots.file_state import FileState, parents, same
from ..snapshots.unrecorded import LostFiles
from .calls import FOREVER
from .commands import Pipeline, absolute_paths, names, pipelines, transfers
from .timeline import Version
from .writers import Writers

_COPYING = ("mv", "cp", "cat")
_ONLY_READING = ("ls", "stat", "file", "du", "wc", "cat", "head", "tail", "grep", "diff", "echo", "test", "[", "[[")
"""A file that any other program was given earlier in a command is taken for that command's own temporary file."""


class Origins:
    def __init__(self, writers: Writers, losses: LostFiles, unrecorded: list[str]) -> None:
        """`unrecorded` are the ignored files and folders, and the nested repositories, as the run began."""
        self._writers = writers
        self._losses = losses
        self._unrecorded = {path.rstrip("/") for path in unrecorded}
        self._lost_names = {path.rpartition("/")[2] for path in losses.gone}
        lost_at = dict.fromkeys(losses.gone, FOREVER) | losses.overwritten
        self._lost_at = {Path(writers.folder, path): at for path, at in lost_at.items()}
        self._carriers: dict[tuple[int, int], list[Pipeline]] = {}
        self._copies: dict[tuple[int, int], list[tuple[Pipeline, int]]] = {}

    def brought_in(self, before: FileState | None, version: Version) -> bool:
        """Whether the bytes of this version may have existed before the agent's call put them here."""
        path, state, since, until, _, written_at = version
        if state is None or state.size == 0 or (before and same(before._replace(mode=state.mode), state)):
            return False
        if written_at is not None and not self._writers.was_running(written_at):
            return True
        # A copy, or a move followed by an edit, has a new time.
        if (since, until) not in self._carriers:
            commands = list(self._writers.commands(since, until))
            self._carriers[since, until] = [part for each in commands for part in self._carrying(each)]
            self._copies[since, until] = [copy for each in commands for copy in self._copying(each)]
        if any(lost_at >= state.ctime and self._brings(part, path) for part, lost_at in self._copies[since, until]):
            return True
        if before:  # an edit by way of a temporary file looks like a move, so only a lost source counts
            folder, carriers = self._writers.folder, self._carriers[since, until]
            naming = (part for part in carriers if Path(folder, path) in absolute_paths(part.mentions, folder))
            return any(map(self._names_gone, naming))
        named = (self._brings(part, path) for part in self._carriers[since, until])
        return path.rpartition("/")[2] in self._lost_names or any(named)

    def source_of(self, path: str, state: FileState) -> str | None:
        """The unrecorded file that is gone and had this very size and time. Among several, the name decides."""
        alike = self._losses.stamps.get((state.size, state.mtime), [])
        if len(alike) > 1:
            alike = [source for source in alike if source.rpartition("/")[2] == path.rpartition("/")[2]]
        return alike[0] if len(alike) == 1 else None

    def _carrying(self, command: str) -> Iterator[Pipeline]:
        """The pipelines in it that name a file which is gone, or that move one from an unrecorded place."""
        folder, temporary = self._writers.folder, set[Path]()
        for part in pipelines(command):
            moved = (source for source, _ in transfers(part, folder, "mv") if source not in temporary)
            if any(map(self._is_unrecorded, moved)) or self._names_gone(part):
                yield part
            made = () if part.program in _ONLY_READING else part.operands
            temporary.update(absolute_paths((*part.files, *(made[-1:] if part.program in _COPYING else made)), folder))

    def _names_gone(self, part: Pipeline) -> bool:
        return any(names(part.mentions, self._writers.folder, path) for path in self._losses.gone)

    def _copying(self, command: str) -> Iterator[tuple[Pipeline, int]]:
        """The pipelines in it that copy an unrecorded file which was later lost.

        Each comes with the latest time at which that file can have been lost.
        """
        for part in pipelines(command):
            for source, _ in transfers(part, self._writers.folder, *_COPYING):
                yield from ((part, self._lost_at[each]) for each in (source, *source.parents) if each in self._lost_at)
                if MARK in str(source) and self._lost_at:
                    yield part, max(self._lost_at.values())

    def _is_unrecorded(self, place: Path) -> bool:
        if not place.is_relative_to(self._writers.folder):
            return True
        path = str(place.relative_to(self._writers.folder))
        return "$" in path or MARK in path or not self._unrecorded.isdisjoint((path, *parents(path)))

    def _brings(self, part: Pipeline, path: str) -> bool:
        folder = self._writers.folder
        pairs = transfers(part, folder, *_COPYING)
        return names(part.mentions, folder, path) or any(_lands_at(Path(folder, path), *pair) for pair in pairs)


def _lands_at(place: Path, source: Path, target: Path) -> bool:
    """Whether a transfer into a folder can make that file. A part that was redacted may stand for anything."""
    if MARK in str(target):
        return True
    if "$" in str(target):  # only the names can tell
        return place.name in (source.name, target.name)
    if MARK in source.name or "$" in source.name:
        return place.is_relative_to(target)
    name = place.relative_to(target).parts[0] if target in place.parents else None
    return name is not None and (name == source.name or fnmatchcase(name, source.name))
