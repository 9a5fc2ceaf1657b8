"""The changed files of a receipt: a snapshot as a run begins, and what differs from it when the run ends."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.access import Access
from turnlog.model.diffs import SessionDiff
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.records import FileChange, Run
from turnlog.storage.folders import StateFolder

from ..authorship.commits import commits_made
from ..authorship.origins import Origins
from ..authorship.steps import Step, attribute
from ..authorship.timeline import Evidence, Timeline, copies_in
from ..authorship.writers import Author, Writers
from ..undo.atomic_edits import AtomicEdits
from . import capture, caveats
from .active_runs import ActiveRun, ActiveRuns
from .capture import Seen, Snapshot
from .file_state import Edits, parents, same
from .folder import SnapshotFolder, load, remove_tree, save
from .patches import describe
from .unrecorded import INVENTORY, Inventory, LostFiles, losses_since, take_inventory

logger = logging.getLogger(__name__)

_LATE = "The closing snapshot was only taken after a restart, so the files may include changes made after the run."
_DELAYED = "The closing snapshot could only be taken later, so the files may include changes made after the run."


@dataclass(frozen=True, slots=True)
class Changes:
    """Redacted, and fit to be stored."""

    files: tuple[FileChange, ...] | None
    """`None` when files were not tracked."""
    warnings: tuple[str, ...] = ()
    diff: str | None = None
    session_diffs: tuple[SessionDiff, ...] = ()
    """Added by `SessionDiffs`."""
    commits: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class RunRecord:
    """What a run changed: all that its revert needs."""

    folder: str
    at: int
    edits: Edits
    """What the agent changed, or may have."""
    steps: dict[str, list[Step]] = field(default_factory=dict)
    """The history of those `edits` that are not the agent's alone."""
    others: Edits = field(default_factory=dict)
    """What changed meanwhile, but not by the agent."""
    named: list[str] = field(default_factory=list)
    """The `edits` that the agent made only by edits that named the file, and by no command."""
    taken_back: list[str] = field(default_factory=list)
    """The files that a revert of this run has restored."""
    earlier_folders: list[str] = field(default_factory=list)
    """Folders above its new files that were there before it, though no tracked file shows it."""
    met: tuple[ActiveRun, ...] = ()
    commits: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def agents_steps(self, path: str) -> list[Step]:
        """The changes to that file that the agent made, or may have."""
        steps = self.steps.get(path) or ([Step(Author.AGENT, *self.edits[path])] if path in self.edits else [])
        return [step for step in steps if step.author is not Author.OTHER]


@dataclass(frozen=True, slots=True)
class _Opening:
    snapshot: Snapshot | None
    problem: str | None = None
    has_timeline: bool = False
    """False if turnlog 0.1.0 took it."""


class Postponed(Exception):
    """The closing snapshot cannot be taken for now. The opening one is kept. Its text is the cause."""


class Receipts:
    def __init__(
        self, state: StateFolder, redactor: Redactor, active_runs: ActiveRuns, atomic_edits: AtomicEdits
    ) -> None:
        self._state = state
        self._redactor = redactor
        self._active_runs = active_runs
        self._atomic_edits = atomic_edits

    def begin(self, owner: str, run: Run, folder: Path) -> Timeline | None:
        snapshots = self._snapshots(run)
        directory = snapshots.opening(run.id)
        try:
            folder = folder.resolve()
            with self._active_runs.lock():
                self._atomic_edits.recover(folder)
                self._active_runs.enter(owner, run, folder)
            earlier = load(Seen, snapshots.seen)
            snapshot = capture.take(folder, directory, snapshots.objects, self._state.root, earlier)
            if roots := snapshot.unrecorded:
                save(directory / INVENTORY, take_inventory(str(folder), roots, snapshot.baseline.hidden))
            save(directory / "opening.json", _Opening(snapshot, has_timeline=True))
        except Exception as error:  # noqa: BLE001 - no trouble with files may fail the turn
            with suppress(OSError):
                save(directory / "opening.json", _Opening(None, _cause(error)))
            return None
        return Timeline(directory, snapshot, self._redactor, read_only=run.access is Access.READ)

    def close(self, run: Run, timeline: Timeline | None, *, again: bool = False) -> Changes:
        """Raises only `Postponed`, after which it is called `again`. The opening snapshot stays until `clear`."""
        snapshots = self._snapshots(run)
        try:
            # A process may have died between closing the run and publishing its end.
            if (record := load(RunRecord, snapshots.run(run.id))) is None:
                if timeline:
                    timeline.end()
                record = self._record(run, snapshots, again)
            return self.changes(snapshots, record)
        except Exception as error:  # no trouble with files may lose the turn's end
            cause = self._redactor.text(_cause(error))
            # git does not say in a way that can be relied on what it was short of, so it gets a second try.
            of_git = isinstance(error, TurnlogError) and error.code in (Code.INTERNAL_ERROR, Code.TIMEOUT)
            if (isinstance(error, OSError) and error.errno in capture.EXHAUSTED) or (of_git and not again):
                raise Postponed(cause) from error
            return Changes(None, (f"Files were not tracked: {cause}",))

    def clear(self, run: Run) -> None:
        with suppress(OSError):
            remove_tree(self._snapshots(run).opening(run.id))
        with suppress(OSError):
            self._active_runs.leave(run.id)

    def _snapshots(self, run: Run) -> SnapshotFolder:
        return SnapshotFolder.of(self._state, run.session_id or run.id)

    def _record(self, run: Run, snapshots: SnapshotFolder, delayed: bool) -> RunRecord:
        directory, objects = snapshots.opening(run.id), snapshots.objects
        opening = load(_Opening, directory / "opening.json")
        if opening is None or (snapshot := opening.snapshot) is None:
            problem = opening and opening.problem
            raise TurnlogError(Code.NOT_FOUND, problem or "no snapshot was taken at the start of the run.")
        folder, repository = snapshot.baseline.folder, snapshot.baseline.repository
        if not Path(folder).is_dir():
            raise TurnlogError(Code.NOT_FOUND, f"the folder {folder} is gone.")
        began = snapshot.seen.at
        evidence = Evidence.read(directory, began) if opening.has_timeline else Evidence.none(began)
        difference, writers = capture.compare(snapshot, objects), Writers(evidence.calls, folder)
        inventory = load(Inventory, directory / INVENTORY) if evidence.calls else None
        losses = losses_since(inventory, folder) if inventory else LostFiles()
        origins = Origins(writers, losses, snapshot.unrecorded)
        found = attribute(snapshot, difference, evidence, writers, origins, objects, copies_in(directory))
        above = {parent for path, edit in found.edits.items() if not edit.before for parent in parents(path)}
        head = repository and repository.current_head()
        record = RunRecord(
            folder=folder,
            at=time.time_ns(),
            edits=found.edits,
            steps=found.steps,
            others=found.others,
            named=found.named,
            earlier_folders=sorted(above.intersection(snapshot.folders)),
            met=tuple(writer for writer in self._active_runs.met(run.id) if self._may_have_written(writer, folder)),
            commits=commits_made(repository, head, began, writers) if repository and head else (),
            warnings=(
                *([_DELAYED] if delayed else [] if evidence.ended else [_LATE]),
                *(caveats.of_head(repository.head, head) if repository and head else ()),
                *caveats.of_authorship(found),
                *caveats.of_snapshots(difference, found.edits),
                *caveats.of_unrecorded(snapshot, losses, writers, found.edits),
            ),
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
        others = describe(record.others, snapshots.objects, self._redactor).files
        files = (*patch.files, *(replace(file, not_by_agent=True) for file in others))
        return Changes(files, tuple(map(self._redactor.text, warnings)), patch.text, commits=record.commits)

    def overlapping(self, record: RunRecord) -> list[str]:
        """The runs that overlapped this one, except those whose agents changed nothing in its folder."""
        met = record.met if record.edits or record.others else ()
        return [writer.run_id for writer in met if self._may_have_written(writer, record.folder)]

    def _may_have_written(self, writer: ActiveRun, folder: str) -> bool:
        theirs = self._record_of(writer)
        return theirs is None or any(Path(theirs.folder, path).is_relative_to(folder) for path in theirs.edits)

    def _record_of(self, writer: ActiveRun) -> RunRecord | None:
        """`None` while it is live, and once its session is deleted."""
        return load(RunRecord, SnapshotFolder.of(self._state, writer.session_id).run(writer.run_id))

    def shared_changes(self, record: RunRecord) -> dict[str, str]:
        """The files whose changes may be those of a run that overlapped this one, each with that run."""
        shared = {}
        for writer in record.met:
            theirs = self._record_of(writer)
            their_paths = {Path(theirs.folder, path): path for path in theirs.edits} if theirs else {}
            for path in record.edits:
                their_path = their_paths.get(Path(record.folder, path), "")
                if path in record.named and not (theirs and their_path in theirs.named):
                    continue
                pairs = product(record.agents_steps(path), theirs.agents_steps(their_path) if theirs else ())
                if theirs is None or any(same(a.before, b.before) or same(a.after, b.after) for a, b in pairs):
                    shared[path] = writer.run_id
        return shared


def _cause(error: Exception) -> str:
    if isinstance(error, TurnlogError):
        return error.message
    if not isinstance(error, OSError):
        logger.error("A snapshot failed", exc_info=error)
    return f"{error}."
