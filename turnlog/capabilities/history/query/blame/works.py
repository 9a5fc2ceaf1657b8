"""What runs did to a file, and to the files that its lines were moved from. It blocks."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath

from turnlog.model import limits
from turnlog.model.queries import RunFilter, Window
from turnlog.model.records import Part, Run, ToolKind, Trigger
from turnlog.storage.folders import real_path

from ..sources import Sources
from .arrivals import Arrivals
from .calls import command_in
from .conversations import Conversations
from .diffs import edits_in_diff
from .lines import FileEdit, Line, lines_of
from .replay import RunEdits, effects

MOST_RUNS = 2000
_MOST_FILES = 50
_DIFF_BYTES = 8 * limits.MIB
"""A diff that is this long has been cut, and may lack the place that a line was moved from."""


class Works:
    def __init__(self, sources: Sources, owner: str, workspaces: Mapping[str, Path], wanted: Collection[str]) -> None:
        self.incomplete = False
        """Whether there were too many runs or files to look at them all."""
        self.live: list[str] = []
        self._rows, self._owner, self._workspaces, self._wanted = sources.rows, owner, workspaces, wanted
        self._edits: dict[str, tuple[Run, list[FileEdit]]] = {}
        self._added: dict[str, set[str]] = defaultdict(set)
        self._files: set[str] = set()
        self._arrivals = Arrivals(sources, owner)
        self._conversations = Conversations(sources.rows, owner)
        self._real = cache(lambda folder: str(real_path(folder)))

    def found(self) -> list[RunEdits]:
        """The work that reached the workspace."""
        arrived = ((run, edits, self._arrivals.of(run)) for run, edits in self._edits.values() if edits)
        return [RunEdits(run, edits, *arrival) for run, edits, arrival in arrived if arrival]

    def any_added(self, lines: Collection[str]) -> bool:
        return any(not added.isdisjoint(lines) for added in self._added.values())

    def added_to(self, files: Iterable[str]) -> set[str]:
        """The lines that any run added to these files, also before a rename that its diff or edits show."""
        renames = {(edit.path, edit.old_path) for _, edits in self._edits.values() for edit in edits if edit.old_path}
        names = list(files)
        for name in names:
            names += [old for new, old in renames if new == name and old not in names]
        return {line for name in names for line in self._added.get(name, ())}

    def add(self, file: str) -> None:
        waiting = [file]
        for path in waiting:
            if path in self._files:
                continue
            if len(self._files) == _MOST_FILES:
                self.incomplete = True
                return
            self._files.add(path)
            for run in self._runs_on(path):
                if self._is_unread(run, path):
                    self._edits[run.id] = run, self._read(run)
                waiting += self._origins(self._edits[run.id][1], path)

    def placed(self, run: Run, paths: Iterable[str]) -> list[str]:
        """Absolute, and a worktree's as in its workspace. There are none for a run in an unknown place."""
        if run.trigger == Trigger.IMPORT:
            folder = run.folder and self._real(run.folder)
        else:
            folder = str(self._workspaces.get(run.workspace or "", ""))
        relative = (path.removeprefix(f"{run.folder}/") if run.folder else path for path in paths)
        return [posixpath.normpath(posixpath.join(folder, path)) for path in relative] if folder else []

    def _is_unread(self, run: Run, path: str) -> bool:
        """Of a diff only some files are kept, so a file that is followed later may need a second reading."""
        if run.id not in self._edits:
            return True
        partly_kept = run.trigger != Trigger.IMPORT and not run.live
        return partly_kept and all(path not in (edit.path, edit.old_path) for edit in self._edits[run.id][1])

    def _origins(self, edits: list[FileEdit], path: str) -> Iterator[str]:
        yield from (edit.old_path for edit in edits if edit.path == path and edit.old_path)
        if len(edits) > 1:
            for effect in effects(edits, self._wanted).values():
                yield from effect.lost if path in effect.gained else ()

    def _runs_on(self, path: str) -> Iterator[Run]:
        """An imported run's paths are relative to its own folder, which can be any above the file, or are whole."""
        for name, root in self._workspaces.items():
            if path.startswith(f"{root}/"):
                triggers = Trigger.SUBAGENT, Trigger.REVERT
                yield from self._latest(
                    RunFilter(path=path.removeprefix(f"{root}/"), workspace=(name,), trigger=triggers)
                )
        names = PurePosixPath(path).parts
        for spelling in (posixpath.join(*names[start:]) for start in range(len(names))):
            runs = self._latest(RunFilter(path=spelling, trigger=(Trigger.IMPORT,)))
            yield from (run for run in runs if self.placed(run, [spelling]) == [path])

    def _latest(self, where: RunFilter) -> list[Run]:
        rows = self._rows.list_runs(self._owner, where, Window(limit=MOST_RUNS + 1)).rows
        self.incomplete |= len(rows) > MOST_RUNS
        return [row.run for row in rows[:MOST_RUNS]]

    def _read(self, run: Run) -> list[FileEdit]:
        if run.live:
            self.live.append(run.id)
            return []
        imported = run.trigger == Trigger.IMPORT
        diff = None if imported else self._rows.read_part(self._owner, run.id, Part.DIFF, 0, _DIFF_BYTES)
        if diff is None:
            shown = self._conversations.edits(run)
        else:
            followed = [path.removeprefix(f"{self._workspaces.get(run.workspace or '')}/") for path in self._files]
            shown = edits_in_diff(diff.data.decode(errors="replace"), self._wanted, followed)
        names = ((each, self.placed(run, filter(None, (each.path, each.old_path)))) for each in shown)
        edits = [FileEdit(paths[0], each.hunks, *paths[1:]) for each, paths in names if paths]
        for edit in edits:
            self._added[edit.path].update(edit.added)
        doubtful = diff and (run.warning_count or run.damaged or diff.size >= _DIFF_BYTES)
        if doubtful and run.trigger != Trigger.REVERT and any(line in self._wanted for e in edits for line in e.added):
            return self._only_spelled_out(run, edits)
        return edits

    def _only_spelled_out(self, run: Run, edits: list[FileEdit]) -> list[FileEdit]:
        """A receipt warns whenever its diff may hold others' lines, from a person's edit to a `git pull`.

        So after any warning, a run has written only those lines of its diff that its own calls hold.
        """
        detail = self._rows.get_detail(self._owner, run.id, chars=0, calls=0, call_chars=0)
        warnings = " ".join(detail.receipt.warnings) if detail and detail.receipt else ""
        named = any(posixpath.basename(edit.path) in warnings for edit in edits)
        own = {line for edit in self._conversations.edits(run, trusts_writes=not named) for line in edit.added}
        commands = self._conversations.calls(run, ToolKind.EXECUTE)
        typed = "\n".join(line for row in commands for line in lines_of(command_in(row)))

        def checked(line: Line) -> Line:
            kind, text = line
            doubted = kind == "added" and text in self._wanted and text not in own and text not in typed
            return ("same", text) if doubted else line

        return [replace(edit, hunks=[list(map(checked, hunk)) for hunk in edit.hunks]) for edit in edits]
