"""The changed files of a receipt: a snapshot as a run begins, and what differs from it when the run ends."""

import logging
import os
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.diffs import SessionDiff
from turnlog.model.errors import Code, TurnlogError, quoted
from turnlog.model.records import FileChange, Run
from turnlog.storage.folders import StateFolder

from ..git.repository import Head
from ..undo.atomic_edits import AtomicEdits
from . import capture
from .active_runs import ActiveRun, ActiveRuns
from .capture import Difference, Seen, Snapshot
from .file_state import Edits, named, parents
from .folder import SnapshotFolder, load, remove_tree, save
from .patches import describe

log = logging.getLogger(__name__)

_LATE = "The closing snapshot was only taken after a restart, so the files may include changes made after the run."


@dataclass(frozen=True, slots=True)
class Changes:
    """Redacted, and fit to be stored."""

    files: tuple[FileChange, ...] | None
    """`None` when files were not tracked."""
    warnings: tuple[str, ...] = ()
    diff: str | None = None
    session_diffs: tuple[SessionDiff, ...] = ()
    """Added by `SessionDiffs`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class RunRecord:
    """What a run changed: all that its revert needs."""

    folder: str
    at: int
    edits: Edits
    earlier_folders: list[str] = field(default_factory=list)
    """Folders above its new files that were there before it, though no tracked file shows it."""
    met: tuple[ActiveRun, ...] = ()
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class _Opening:
    snapshot: Snapshot | None
    problem: str | None = None


class Receipts:
    def __init__(
        self, state: StateFolder, redactor: Redactor, active_runs: ActiveRuns, atomic_edits: AtomicEdits
    ) -> None:
        self._state = state
        self._redactor = redactor
        self._active_runs = active_runs
        self._atomic_edits = atomic_edits

    def begin(self, owner: str, run: Run, folder: Path) -> None:
        snapshots = SnapshotFolder.of(self._state, run.session_id or run.id)
        directory = snapshots.opening(run.id)
        try:
            folder = folder.resolve()
            with self._active_runs.lock():
                self._atomic_edits.recover(folder)
                self._active_runs.enter(owner, run, folder)
            earlier = load(Seen, snapshots.seen)
            opening = _Opening(capture.take(folder, directory, snapshots.objects, self._state.root, earlier))
        except Exception as error:  # noqa: BLE001 - no trouble with files may fail the turn
            opening = _Opening(None, _cause(error))
        with suppress(OSError):
            save(directory / "opening.json", opening)

    def close(self, run: Run, *, late: bool, edited: Collection[str]) -> Changes:
        snapshots = SnapshotFolder.of(self._state, run.session_id or run.id)
        try:
            # A process may have died between closing the run and publishing its end.
            record = load(RunRecord, snapshots.run(run.id)) or self._record(run, snapshots, late, edited)
            return self.changes(snapshots, record)
        except Exception as error:  # noqa: BLE001 - no trouble with files may lose the turn's end
            return Changes(None, (self._redactor.text(f"Files were not tracked: {_cause(error)}"),))
        finally:
            with suppress(OSError):
                self._active_runs.leave(run.id)
            with suppress(OSError):
                remove_tree(snapshots.opening(run.id))

    def _record(self, run: Run, snapshots: SnapshotFolder, late: bool, edited: Collection[str]) -> RunRecord:
        opening = load(_Opening, snapshots.opening(run.id) / "opening.json")
        if opening is None or (snapshot := opening.snapshot) is None:
            problem = opening and opening.problem
            raise TurnlogError(Code.NOT_FOUND, problem or "no snapshot was taken at the start of the run.")
        baseline = snapshot.baseline
        if not Path(baseline.folder).is_dir():
            raise TurnlogError(Code.NOT_FOUND, f"the folder {baseline.folder} is gone.")
        difference = capture.compare(snapshot, snapshots.objects)
        warnings = [_LATE] if late else []
        if baseline.repository:
            warnings += _moves(baseline.repository.head, baseline.repository.current_head())
        above = {parent for path, edit in difference.edits.items() if not edit.before for parent in parents(path)}
        record = RunRecord(
            folder=baseline.folder,
            at=time.time_ns(),
            edits=difference.edits,
            earlier_folders=sorted(above.intersection(snapshot.folders)),
            met=self._active_runs.met(run.id),
            warnings=(*warnings, *_gaps(difference), *_unwatched(snapshot, difference.edits, edited)),
        )
        save(snapshots.run(run.id), record)
        if difference.seen.files:
            save(snapshots.seen, difference.seen)
        return record

    def changes(self, snapshots: SnapshotFolder, record: RunRecord) -> Changes:
        warnings = list(record.warnings)
        if overlapping := self.overlapping(record):
            warnings.append(
                f"Another run was live in the same folder ({', '.join(overlapping)}) and may have been writing, so "
                "some of these changes may be its own."
            )
        patch = describe(record.edits, snapshots.objects, self._redactor)
        return Changes(patch.files, tuple(map(self._redactor.text, warnings)), patch.text)

    def overlapping(self, record: RunRecord) -> list[str]:
        """The runs that overlapped this one, except those whose snapshots show no change in its folder."""
        overlapping = []
        for writer in record.met if record.edits else ():
            theirs = load(RunRecord, SnapshotFolder.of(self._state, writer.session_id).run(writer.run_id))
            if theirs is None or any(Path(theirs.folder, path).is_relative_to(record.folder) for path in theirs.edits):
                overlapping.append(writer.run_id)
        return overlapping


def _moves(before: Head, after: Head) -> Iterator[str]:
    def place(head: Head) -> str:
        return quoted(head.branch) if head.branch else "a detached HEAD"

    def commit(head: Head) -> str:
        return head.commit[:12] if head.commit else "no commit"

    if before.branch != after.branch:
        yield f"The branch changed during the run, from {place(before)} to {place(after)}."
    if before.commit != after.commit:
        yield (
            f"A commit was made or HEAD was moved during the run, from {commit(before)} to {commit(after)}. "
            "A revert restores files, not commits."
        )


def _gaps(difference: Difference) -> Iterator[str]:
    if unsaved := [path for path, edit in difference.edits.items() if not edit.saved]:
        yield (
            "These files changed but could not be snapshotted (too large, too many, unreadable, or no longer in git), "
            f"so the diff leaves them out: {named(unsaved)}."
        )
    if difference.unignored:
        yield f"These files were ignored when the run began, and were not snapshotted: {named(difference.unignored)}."
    if difference.repositories:
        yield f"Submodules and nested repositories were not snapshotted: {named(difference.repositories)}."
    if difference.git_errors:
        yield f"Some files may not have been snapshotted. git said: {difference.git_errors}"


def _unwatched(snapshot: Snapshot, edits: Edits, edited: Collection[str]) -> Iterator[str]:
    """Warnings of changes that snapshots miss. New ignored files are left out, since any build writes many."""
    folder = Path(snapshot.baseline.folder)
    places = {Path(os.path.realpath(folder / path)) for path in edited if path not in edits}
    inside = [str(place.relative_to(folder)) for place in places if folder in place.parents]
    ignored = snapshot.baseline.ignored_among(inside) if inside else []
    gone = [path for path in snapshot.ignored if not os.path.lexists(folder / path)]
    for what, paths in (
        ("Ignored files were deleted or moved", gone),
        ("Ignored files were edited", [path for path in ignored if path not in edits]),
        ("Files outside the folder were edited", [str(place) for place in places if not place.is_relative_to(folder)]),
    ):
        if paths:
            yield f"{what}. They were not snapshotted, so a revert does not restore them: {named(paths)}."


def _cause(error: Exception) -> str:
    if isinstance(error, TurnlogError):
        return error.message
    if not isinstance(error, OSError):
        log.error("A snapshot failed", exc_info=error)
    return f"{error}."
