"""What runs did to a file, and to the files that its lines were moved from. It blocks."""

import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath

from turnlog.model import limits
from turnlog.model.queries import CallFilter, CallRow, RunFilter, Window
from turnlog.model.records import Part, Run, ToolKind, Trigger
from turnlog.model.states import CallStatus
from turnlog.storage.folders import real_path

from ..paging import walk
from ..sources import Sources
from .arrivals import Arrivals
from .calls import command_in, edits_in_call
from .diffs import edits_in_diff
from .lines import FileEdit, Line, lines_of
from .replay import RunEdits, effects

MOST_RUNS = 2000
_MOST_FILES = 50
_DIFF_BYTES = 8 * limits.MIB
"""A diff that is this long has been cut, and may lack the place that a line was moved from."""
_PAYLOAD_CHARS = 8 * limits.MIB


class Works:
    def __init__(self, sources: Sources, owner: str, workspaces: Mapping[str, Path], wanted: Collection[str]) -> None:
        self.incomplete = False
        """Whether there were too many runs or files to look at them all."""
        self.live: list[str] = []
        self._rows, self._owner, self._workspaces, self._wanted = sources.rows, owner, workspaces, wanted
        self._works: dict[str, RunEdits | None] = {}
        self._files: set[str] = set()
        self._arrivals = Arrivals(sources, owner)
        self._real = cache(lambda folder: str(real_path(folder)))

    @property
    def found(self) -> list[RunEdits]:
        return [work for work in self._works.values() if work]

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
                if run.id not in self._works:
                    self._works[run.id] = self._work(run)
                if work := self._works[run.id]:
                    waiting += self._origins(work, path)

    def placed(self, run: Run, paths: Iterable[str]) -> list[str]:
        """Absolute, and a worktree's as in its workspace. There are none for a run in an unknown place."""
        if run.trigger == Trigger.IMPORT:
            folder = run.folder and self._real(run.folder)
        else:
            folder = str(self._workspaces.get(run.workspace or "", ""))
        relative = (path.removeprefix(f"{run.folder}/") if run.folder else path for path in paths)
        return [posixpath.normpath(posixpath.join(folder, path)) for path in relative] if folder else []

    def _origins(self, work: RunEdits, path: str) -> Iterator[str]:
        yield from (edit.old_path for edit in work.edits if edit.path == path and edit.old_path)
        if len(work.edits) > 1:
            for effect in effects(work.edits, self._wanted).values():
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

    def _work(self, run: Run) -> RunEdits | None:
        if run.live:
            self.live.append(run.id)
            return None

        def all_placed(edits: Iterator[FileEdit]) -> list[FileEdit]:
            names = ((each, self.placed(run, filter(None, (each.path, each.old_path)))) for each in edits)
            return [FileEdit(paths[0], each.hunks, *paths[1:]) for each, paths in names if paths]

        imported = run.trigger == Trigger.IMPORT
        diff = None if imported else self._rows.read_part(self._owner, run.id, Part.DIFF, 0, _DIFF_BYTES)
        if diff is None:
            edits = all_placed(self._edit_calls(run))
        else:
            edits = all_placed(edits_in_diff(diff.data.decode(errors="replace"), self._wanted))
            if (
                edits
                and run.trigger != Trigger.REVERT
                and (run.warning_count or run.damaged or diff.size >= _DIFF_BYTES)
            ):
                edits = self._only_spelled_out(run, edits)
        arrival = self._arrivals.of(run) if edits else None
        return arrival and RunEdits(run, edits, *arrival)

    def _only_spelled_out(self, run: Run, edits: list[FileEdit]) -> list[FileEdit]:
        """A receipt warns whenever its diff may hold others' lines, from a person's edit to a `git pull`.

        So after any warning, a run has written only those lines of its diff that its own calls hold.
        """
        detail = self._rows.get_detail(self._owner, run.id, chars=0, calls=0, call_chars=0)
        warnings = " ".join(detail.receipt.warnings) if detail and detail.receipt else ""
        named = any(posixpath.basename(edit.path) in warnings for edit in edits)
        hunks = (hunk for edit in self._edit_calls(run, trusts_writes=not named) for hunk in edit.hunks)
        own = {text for hunk in hunks for kind, text in hunk if kind == "added"}
        typed = "\n".join(line for row in self._calls(run, ToolKind.EXECUTE) for line in lines_of(command_in(row)))

        def checked(line: Line) -> Line:
            kind, text = line
            doubted = kind == "added" and text in self._wanted and text not in own and text not in typed
            return ("same", text) if doubted else line

        return [replace(edit, hunks=[list(map(checked, hunk)) for hunk in edit.hunks]) for edit in edits]

    def _edit_calls(self, run: Run, *, trusts_writes: bool = False) -> Iterator[FileEdit]:
        looks = cache(lambda: self._calls(run, ToolKind.READ, ToolKind.EXECUTE))

        def earlier(row: CallRow) -> list[CallRow]:
            return [each for each in looks() if _place(each) < _place(row)]

        for row in self._calls(run, ToolKind.EDIT):
            yield from edits_in_call(row, earlier, trusts_writes=trusts_writes)

    def _calls(self, run: Run, *kinds: ToolKind) -> list[CallRow]:
        where = CallFilter(run_id=run.id, kind=kinds, status=(CallStatus.COMPLETED,))
        rows = walk(lambda window: self._rows.list_calls(self._owner, where, window, chars=_PAYLOAD_CHARS), _key)
        return sorted(rows, key=_place)


def _key(row: CallRow) -> tuple[int, str]:
    return row.call.started_at, row.call.id


def _place(row: CallRow) -> tuple[int, int]:
    return row.call.started_at, row.call.position or 0
