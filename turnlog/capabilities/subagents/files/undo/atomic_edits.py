"""Changing a set of the user's files, all or nothing, even if the process is killed half-way.

The plan is on disk before the first file is touched. Whoever next wants the folder carries it out, so a turn
never begins on half of it. Everything here happens under `ActiveRuns.lock`.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from turnlog.model.errors import Code, TurnlogError
from turnlog.storage import crashpoints
from turnlog.storage.folders import StateFolder

from ..snapshots.active_runs import share_files
from ..snapshots.disk import Disk
from ..snapshots.file_state import Edit, Edits, named, same
from ..snapshots.folder import SnapshotFolder, load, save
from ..snapshots.objects import Objects


@dataclass(frozen=True, slots=True, kw_only=True)
class EditBatch:
    job_id: str
    session_id: str
    folder: str
    edits: Edits
    kept_folders: list[str] = field(default_factory=list)
    """Folders that stay even if this empties them."""
    failure: str | None = None
    """Set once a write has failed, and the batch is being rolled back."""


@contextmanager
def bookkeeping() -> Iterator[None]:
    """Wraps writes to the state folder after the user's files have changed. If they fail, the job is retried."""
    try:
        yield
    except OSError as error:
        raise TurnlogError(Code.STORAGE_UNAVAILABLE, f"The state folder cannot be written: {error}.") from error


def obstacles(disk: Disk, edits: Mapping[str, Edit]) -> set[str]:
    """What stands where `edits` need a file or a folder, and is not theirs to remove."""
    leaving = {path for path, edit in edits.items() if edit.after is None}
    return {found for path, edit in edits.items() if edit.after and (found := disk.obstacle(path, leaving))}


class AtomicEdits:
    def __init__(self, state: StateFolder) -> None:
        self._state = state
        self._plans = state.root / "rewrites"  # this name is in users' state folders

    def recover(self, *folders: Path) -> None:
        """Finish what a dead process left half done in these folders."""
        for path in sorted(self._plans.glob("[!.]*")):
            batch = load(EditBatch, path)
            if batch and any(share_files(self._state, Path(batch.folder), folder) for folder in folders):
                self._carry_out(batch)

    def finished(self, session_id: str, job_id: str) -> EditBatch | None:
        """What an earlier attempt at this job did. It raises if that failed."""
        if batch := load(EditBatch, self._plans / job_id):
            self._carry_out(batch)
        batch = load(EditBatch, SnapshotFolder.of(self._state, session_id).job(job_id))
        if batch and batch.failure:
            raise TurnlogError(Code.CONFLICT, batch.failure)
        return batch

    def perform(self, batch: EditBatch) -> None:
        objects = SnapshotFolder.of(self._state, batch.session_id).objects
        for before, _ in batch.edits.values():
            if before and before.oid:
                objects.sync(before.oid)
        save(self._plans / batch.job_id, batch, synced=True)
        crashpoints.reached("edits.planned")
        if failure := self._carry_out(batch).failure:
            raise TurnlogError(Code.CONFLICT, failure)
        crashpoints.reached("edits.finished")

    def _carry_out(self, batch: EditBatch) -> EditBatch:
        snapshots, plan = SnapshotFolder.of(self._state, batch.session_id), self._plans / batch.job_id
        if batch.failure is None and (failed := _write(batch, batch.edits, snapshots.objects, keep_going=False)):
            [(path, cause)] = failed.items()
            batch = replace(batch, failure=f"Could not write {named([path])}: {cause.rstrip('.')}.")
            with suppress(OSError):  # a full disk must not keep the files from being put back
                save(plan, batch, synced=True)
        if batch.failure:
            backwards = {path: Edit(after, before) for path, (before, after) in batch.edits.items()}
            failed = _write(batch, backwards, snapshots.objects, keep_going=True)
            outcome = f"These could not be put back: {named(failed)}." if failed else "Nothing was changed."
            batch = replace(batch, failure=f"{batch.failure} {outcome}")
        with bookkeeping():
            save(snapshots.job(batch.job_id), batch, synced=True)
            plan.unlink()
        return batch


def _write(batch: EditBatch, edits: Edits, objects: Objects, *, keep_going: bool) -> dict[str, str]:
    """Make the edits that are not made yet, and give the paths that failed, with the cause.

    It stops at the first failure. With `keep_going` it does not, and skips files that somebody else has changed.
    """
    disk, draft = Disk(Path(batch.folder)), f".turnlog-{batch.job_id}"
    failed: dict[str, str] = {}
    kept = set(batch.kept_folders)
    # Removals come first, since a file may have to make room for a folder, or a folder for a file.
    for path, (before, after) in sorted(edits.items(), key=lambda item: item[1].after is not None):
        try:
            disk.remove(str(Path(path).with_name(draft)))
            found = disk.look(path)
            if same(found := found and disk.identify(path, found), before):
                if after:
                    disk.write(path, after, objects.stream(after), draft)
                else:
                    disk.remove(path)
                crashpoints.reached("edits.file")
            elif not same(found, after) and not keep_going:
                failed[path] = "it was changed meanwhile"
        except OSError as error:
            failed[path] = error.strerror or str(error)
        except TurnlogError as error:
            failed[path] = error.message
        if failed and not keep_going:
            return failed
    for path in (path for path, edit in edits.items() if edit.after is None):
        disk.prune(path, kept)
    return failed
