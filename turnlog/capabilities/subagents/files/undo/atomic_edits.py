"""Changing a set of the user's files, all or nothing, even if the process is killed half-way.

The plan is on disk before the first file is touched. Whoever next wants the folder carries it out, so a turn
never begins on half of it. Everything here happens under `Activity.lock`.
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
    """Why it is being taken back."""


@contextmanager
def owed() -> Iterator[None]:
    """For bookkeeping after the files have changed. If it fails, the job has not: it is to be performed again."""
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
        self._plans = state.root / "rewrites"

    def settle(self, *folders: Path) -> None:
        """Finish what a dead process left half done in these folders."""
        for path in sorted(self._plans.glob("[!.]*")):
            rewrite = load(EditBatch, path)
            if rewrite and any(share_files(self._state, Path(rewrite.folder), folder) for folder in folders):
                self._carry_out(rewrite)

    def finished(self, session_id: str, job_id: str) -> EditBatch | None:
        """What an earlier attempt at this job did. It raises if that failed."""
        if rewrite := load(EditBatch, self._plans / job_id):
            self._carry_out(rewrite)
        rewrite = load(EditBatch, SnapshotFolder.of(self._state, session_id).job(job_id))
        if rewrite and rewrite.failure:
            raise TurnlogError(Code.CONFLICT, rewrite.failure)
        return rewrite

    def perform(self, rewrite: EditBatch) -> None:
        objects = SnapshotFolder.of(self._state, rewrite.session_id).objects
        for before, _ in rewrite.edits.values():
            if before and before.oid:
                objects.sync(before.oid)
        save(self._plans / rewrite.job_id, rewrite, synced=True)
        crashpoints.reached("rewrite.planned")
        if failure := self._carry_out(rewrite).failure:
            raise TurnlogError(Code.CONFLICT, failure)
        crashpoints.reached("rewrite.finished")

    def _carry_out(self, rewrite: EditBatch) -> EditBatch:
        shelf, plan = SnapshotFolder.of(self._state, rewrite.session_id), self._plans / rewrite.job_id
        if rewrite.failure is None and (stuck := _write(rewrite, rewrite.edits, shelf.objects, persist=False)):
            [(path, cause)] = stuck.items()
            rewrite = replace(rewrite, failure=f"Could not write {named([path])}: {cause.rstrip('.')}.")
            with suppress(OSError):  # a full disk must not keep the files from being put back
                save(plan, rewrite, synced=True)
        if rewrite.failure:
            backwards = {path: Edit(after, before) for path, (before, after) in rewrite.edits.items()}
            stuck = _write(rewrite, backwards, shelf.objects, persist=True)
            outcome = f"These could not be put back: {named(stuck)}." if stuck else "Nothing was changed."
            rewrite = replace(rewrite, failure=f"{rewrite.failure} {outcome}")
        with owed():
            save(shelf.job(rewrite.job_id), rewrite, synced=True)
            plan.unlink()
        return rewrite


def _write(rewrite: EditBatch, edits: Edits, objects: Objects, *, persist: bool) -> dict[str, str]:
    """Make the edits that are not made yet, and give the paths that failed, with the cause.

    It stops at the first, unless it is to `persist`: then a file that somebody else has changed is left to them.
    """
    disk, draft = Disk(Path(rewrite.folder)), f".turnlog-{rewrite.job_id}"
    stuck: dict[str, str] = {}
    kept = set(rewrite.kept_folders)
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
                crashpoints.reached("rewrite.file")
            elif not same(found, after) and not persist:
                stuck[path] = "it was changed meanwhile"
        except OSError as error:
            stuck[path] = error.strerror or str(error)
        except TurnlogError as error:
            stuck[path] = error.message
        if stuck and not persist:
            return stuck
    for path in (path for path, edit in edits.items() if edit.after is None):
        disk.prune(path, kept)
    return stuck
