"""Undoing what one run did to files, and recording that as a run."""

import time
from pathlib import Path

from turnlog.model.errors import Code, TurnlogError
from turnlog.model.ids import Prefix, derived_id
from turnlog.model.queries import CallFilter, Window
from turnlog.model.records import Part, Receipt, Run, ToolKind, Trigger
from turnlog.model.states import CallStatus, RunStatus
from turnlog.model.text import counted
from turnlog.model.turns import Job, JobResult
from turnlog.model.updates import Append, RunEnd, RunUpdate
from turnlog.storage.contract import Store
from turnlog.storage.folders import StateFolder

from ..session_diffs import SessionDiffs
from ..snapshots.active_runs import ActiveRuns
from ..snapshots.disk import Disk
from ..snapshots.file_state import Edit, named, same
from ..snapshots.folder import SnapshotFolder, load, save
from ..snapshots.receipts import Changes, Receipts, RunRecord
from .atomic_edits import AtomicEdits, EditBatch, bookkeeping, obstacles

_WRITING = (ToolKind.EXECUTE, ToolKind.EDIT, ToolKind.OTHER)
_NOT_DENIED = tuple(status for status in CallStatus if status is not CallStatus.DENIED)


class Reverts:
    def __init__(
        self,
        store: Store,
        state: StateFolder,
        active_runs: ActiveRuns,
        atomic_edits: AtomicEdits,
        receipts: Receipts,
        session_diffs: SessionDiffs,
        lease: str,
    ) -> None:
        self._store = store
        self._state = state
        self._active_runs = active_runs
        self._atomic_edits = atomic_edits
        self._receipts = receipts
        self._session_diffs = session_diffs
        self._lease_id = lease

    def perform(self, owner: str, job: Job) -> JobResult:
        run = self._store.get_run(owner, job.run_id or "")
        if run is None:
            raise TurnlogError(Code.NOT_FOUND, f"The run {job.run_id} has been deleted.")
        snapshots = SnapshotFolder.of(self._state, job.session_id)
        with self._active_runs.lock():
            if (batch := self._atomic_edits.finished(job.session_id, job.id)) is None:
                record = _record_to_revert(run, snapshots)
                if not record.edits:
                    return JobResult(note=f"{run.id} changed no files, so there was nothing to revert.")
                if (batch := self._plan(owner, job, record, snapshots)) is None:
                    return JobResult(note=f"{run.id} is already reverted: its files are as they were before it.")
                self._atomic_edits.perform(batch)
        with bookkeeping():
            return self._record(owner, job, run, batch, snapshots)

    def _plan(self, owner: str, job: Job, record: RunRecord, snapshots: SnapshotFolder) -> EditBatch | None:
        def refuse(why: str) -> TurnlogError:
            return TurnlogError(Code.CONFLICT, f"{job.run_id} was not reverted, and nothing was touched: {why}")

        folder = Path(record.folder)
        if not folder.is_dir() or folder.resolve() != folder:
            raise refuse(f"its folder {folder} is gone or has been moved.")
        self._active_runs.check_idle(owner, job.machine_id, folder)
        self._atomic_edits.recover(folder)
        if overlapping := self._writers(owner, job.run_id or "", self._receipts.overlapping(record)):
            raise refuse(
                f"it overlapped another run that wrote in the same folder ({', '.join(overlapping)}), and their "
                "changes cannot be told apart. Read its diff, and undo by hand what you do not want."
            )
        if lost := [path for path, (before, _) in record.edits.items() if before and not before.oid]:
            raise refuse(f"the earlier contents of {named(lost)} could not be snapshotted. Undo the rest by hand.")
        disk = Disk(folder)
        edits = {path: Edit(disk.saved(path, snapshots.objects), before) for path, (before, _) in record.edits.items()}
        if all(same(*edit) for edit in edits.values()):
            return None
        if changed := [path for path, edit in edits.items() if not same(edit.before, record.edits[path].after)]:
            raise refuse(f"{named(changed)} changed since. Revert the later runs first, or undo those changes.")
        if blocking := obstacles(disk, edits):
            raise refuse(f"{named(blocking)} stands where a file or folder has to go. Move it away, and try again.")
        snapshots.objects.git().run("version")  # the revert's own receipt needs git, so fail before any write
        kept = record.earlier_folders
        return EditBatch(job_id=job.id, session_id=job.session_id, folder=record.folder, edits=edits, kept_folders=kept)

    def _writers(self, owner: str, run_id: str, overlapping: list[str]) -> list[str]:
        """Drop the overlapping runs that made no writing call, if this run's own calls can account for the changes."""
        if overlapping and self._may_have_written(owner, run_id):
            return [other for other in overlapping if self._may_have_written(owner, other)]
        return overlapping

    def _may_have_written(self, owner: str, run_id: str) -> bool:
        run = self._store.get_run(owner, run_id)
        if run is None or (run.error and run.error.code is Code.INTERRUPTED):
            return True  # its last calls may not have been recorded
        where = CallFilter(run_id=run_id, kind=_WRITING, status=_NOT_DENIED)
        return bool(self._store.list_calls(owner, where, Window(limit=1), chars=0))

    def _record(self, owner: str, job: Job, reverted: Run, batch: EditBatch, snapshots: SnapshotFolder) -> JobResult:
        """Record the revert as a run, in one update, so that none is ever left live. Repeating this changes nothing."""
        run_id = derived_id(Prefix.RUN, job.created_at, job.id)
        if (record := load(RunRecord, snapshots.run(run_id))) is None:
            record = RunRecord(folder=batch.folder, at=time.time_ns(), edits=batch.edits)
            save(snapshots.run(run_id), record, synced=True)
        run = Run(
            id=run_id,
            status=RunStatus.RUNNING,
            trigger=Trigger.REVERT,
            trigger_meta={"revertedRunId": reverted.id},
            title=f"Revert {reverted.id}",
            created_at=job.created_at,
            started_at=job.created_at,
            session_id=job.session_id,
            workspace=reverted.workspace,
            client=job.client,
            client_id=job.client_id,
            access=reverted.access,
            folder=reverted.folder,
            machine_id=job.machine_id,
            lease_id=self._lease_id,
        )
        changes = self._session_diffs.after(run, self._receipts.changes(snapshots, record))
        self._store.record(owner, [_whole_run(run, changes, max(self._store.now(), run.created_at))])
        return JobResult(files=changes.files or (), run_id=run_id)


def _record_to_revert(run: Run, snapshots: SnapshotFolder) -> RunRecord:
    if run.live:
        raise TurnlogError(Code.BUSY, f"{run.id} is still live. Wait for it to end, or stop it, and then try again.")
    if run.trigger == Trigger.IMPORT:
        raise TurnlogError(
            Code.UNSUPPORTED,
            f"{run.id} was imported from a CLI's own log, so turnlog has no snapshots of it and cannot revert it.",
        )
    if (record := load(RunRecord, snapshots.run(run.id))) is None:
        raise TurnlogError(
            Code.UNSUPPORTED,
            f"{run.id} cannot be reverted, since there are no snapshots of it: its files were not tracked (its "
            "receipt says why), or its worktree was discarded.",
        )
    return record


def _whole_run(run: Run, changes: Changes, now: int) -> RunUpdate:
    patch = (Append(Part.DIFF, 0, changes.diff or ""),)
    end = RunEnd(
        status=RunStatus.COMPLETED,
        finished_at=now,
        result=f"Restored {counted(len(changes.files or ()), 'file')}.",
        receipt=Receipt(files=changes.files, warnings=changes.warnings),
    )
    return RunUpdate(
        run_id=run.id, at=now, opened=run, prompt=run.title, appends=patch, diffs=changes.session_diffs, end=end
    )
