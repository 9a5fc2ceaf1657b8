"""Undoing what one run did to files, and recording that as a run."""

import time
from dataclasses import replace
from pathlib import Path

from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.records import LANDING_TRIGGERS, Part, Receipt, Run, Trigger
from turnlog.model.states import RunStatus
from turnlog.model.text import counted
from turnlog.model.turns import Job, JobResult
from turnlog.model.updates import Append, RunEnd, RunUpdate
from turnlog.storage.contract import Store
from turnlog.storage.folders import StateFolder

from ..job_runs import run_id_of, run_of
from ..session_diffs import SessionDiffs
from ..snapshots.active_runs import ActiveRuns
from ..snapshots.folder import SnapshotFolder, load, save
from ..snapshots.patches import describe
from ..snapshots.receipts import Changes, Receipts, RunRecord
from .atomic_edits import AtomicEdits, EditBatch, bookkeeping
from .plans import Plan, RevertRefusal, chosen_paths, left_alone, plan


class Reverts:
    def __init__(
        self,
        store: Store,
        state: StateFolder,
        redactor: Redactor,
        active_runs: ActiveRuns,
        atomic_edits: AtomicEdits,
        receipts: Receipts,
        session_diffs: SessionDiffs,
        lease: str,
    ) -> None:
        self._store = store
        self._state = state
        self._redactor = redactor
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
            batch = self._atomic_edits.finished(job.session_id, job.id)
            record = _record_to_revert(run, snapshots)
            chosen = chosen_paths(record, job.paths, snapshots.objects, self._redactor)
            note = self._redactor.text(" ".join(left_alone(record, chosen)))
            if batch is None:
                planned = self._plan(owner, job, record, chosen, snapshots) if record.edits else Plan({}, False)
                if not planned.edits:
                    return JobResult(note=f"{_nothing_to_do(job, record, planned)} {note}".rstrip())
                if job.dry_run:
                    files = describe(planned.edits, snapshots.objects, self._redactor).files
                    return JobResult(files=files, note=note or None)
                snapshots.objects.git().run("version")  # the revert's own receipt needs git, so fail before any write
                batch = EditBatch(
                    job_id=job.id,
                    session_id=job.session_id,
                    folder=record.folder,
                    edits=planned.edits,
                    kept_folders=record.earlier_folders,
                )
                self._atomic_edits.perform(batch)
        with bookkeeping():
            taken_back = sorted({*record.taken_back, *batch.edits})
            save(snapshots.run(run.id), record := replace(record, taken_back=taken_back), synced=True)
            partial = bool(job.paths) and _has_more(run.id, record, snapshots)
            return replace(self._record(owner, job, run, batch, snapshots, partial), note=note or None)

    def _plan(self, owner: str, job: Job, record: RunRecord, chosen: set[str], snapshots: SnapshotFolder) -> Plan:
        run_id, folder = job.run_id or "", Path(record.folder)
        if not folder.is_dir() or folder.resolve() != folder:
            raise RevertRefusal(run_id, f"its folder {folder} is gone or has been moved.")
        self._active_runs.check_idle(owner, job.machine_id, folder)
        if not job.dry_run:
            self._atomic_edits.recover(folder)
        if overlapping := self._receipts.overlapping(record):
            raise RevertRefusal(
                run_id,
                f"it overlapped another run that wrote in the same folder ({', '.join(overlapping)}), and their "
                "changes cannot be told apart. Read its diff, and undo by hand what you do not want.",
            )
        return plan(run_id, record, chosen, snapshots.objects, dry_run=job.dry_run)

    def _record(
        self, owner: str, job: Job, reverted: Run, batch: EditBatch, snapshots: SnapshotFolder, partial: bool
    ) -> JobResult:
        """Record the revert as a run, in one update, so that none is ever left live. Repeating this changes nothing."""
        run_id = run_id_of(job)
        if (record := load(RunRecord, snapshots.run(run_id))) is None:
            record = RunRecord(folder=batch.folder, at=time.time_ns(), edits=batch.edits)
            save(snapshots.run(run_id), record, synced=True)
        run = replace(
            run_of(job, f"Revert: {reverted.title or 'an untitled turn'}", reverted.workspace, reverted.folder),
            trigger_meta={"revertedRunId": reverted.id, **({"partial": True} if partial else {})},
            access=reverted.access,
            lease_id=self._lease_id,
        )
        changes = self._session_diffs.after(run, self._receipts.changes(snapshots, record))
        self._store.record(owner, [_whole_run(run, changes, max(self._store.now(), run.created_at))])
        return JobResult(files=changes.files or (), run_id=run_id)


def _has_more(run_id: str, record: RunRecord, snapshots: SnapshotFolder) -> bool:
    """Whether any of the run's changes are still there, or may be."""
    try:
        return bool(plan(run_id, record, set(record.edits), snapshots.objects, dry_run=True).edits)
    except RevertRefusal:
        return True


def _nothing_to_do(job: Job, record: RunRecord, planned: Plan) -> str:
    if planned.reverted_already:
        return f"{job.run_id} is already reverted: {'those' if job.paths else 'its'} files are as they were before it."
    if record.edits:
        return f"Nothing of {job.run_id} was left to revert."
    return f"{job.run_id} changed no files, so there was nothing to revert."


def _record_to_revert(run: Run, snapshots: SnapshotFolder) -> RunRecord:
    if run.live:
        raise TurnlogError(Code.BUSY, f"{run.id} is still live. Wait for it to end, or stop it, and then try again.")
    if run.trigger in LANDING_TRIGGERS:
        message = f"{run.id} records the session's {run.trigger}, and only a turn or a revert can be reverted."
        raise TurnlogError(Code.UNSUPPORTED, message)
    if run.trigger == Trigger.IMPORT:
        raise TurnlogError(
            Code.UNSUPPORTED,
            f"{run.id} was imported from a CLI's own log, so turnlog has no snapshots of it and cannot revert it.",
        )
    if (record := load(RunRecord, snapshots.run(run.id))) is None:
        if snapshots.opening(run.id).exists():
            raise TurnlogError(Code.BUSY, f"The files of {run.id} are not listed yet. Its receipt says why.")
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
    # Not the title, or a search for the reverted turn's words would find this run too.
    prompt = f"Revert {(run.trigger_meta or {})['revertedRunId']}"
    return RunUpdate(
        run_id=run.id, at=now, opened=run, prompt=prompt, appends=patch, diffs=changes.session_diffs, end=end
    )
