"""`Files`: everything that delegation does with a session's files."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.errors import Code, Failure, TurnlogError
from turnlog.model.events import Event
from turnlog.model.records import FileChange, Run, Session
from turnlog.model.turns import Job, JobKind, JobResult
from turnlog.storage import crashpoints
from turnlog.storage.contract import Store
from turnlog.storage.folders import StateFolder

from .session_diffs import SessionDiffs
from .snapshots.active_runs import ActiveRuns
from .snapshots.file_state import Edits, named
from .snapshots.folder import SnapshotFolder, remove_tree
from .snapshots.patches import describe
from .snapshots.receipts import Changes, Receipts
from .undo.atomic_edits import AtomicEdits, EditBatch, bookkeeping
from .undo.reverts import Reverts
from .worktrees import applying
from .worktrees.checkouts import WorktreeRecord, Worktrees, run_setup

_WORKTREE_ONLY = "This changed the worktree only. What was applied stays in the workspace until you apply again."


class Files:
    """Every method but `prepare` blocks, and is safe in any thread and beside other processes."""

    def __init__(self, store: Store, state: StateFolder, redactor: Redactor, lease_id: str) -> None:
        self._store = store
        self._state = state = StateFolder(state.root.resolve())
        self._redactor = redactor
        self._active_runs = ActiveRuns(store, state)
        self._atomic_edits = AtomicEdits(state)
        self._worktrees = Worktrees(state)
        self._receipts = Receipts(state, redactor, self._active_runs, self._atomic_edits)
        self._session_diffs = SessionDiffs(state, redactor)
        self._reverts = Reverts(
            store, state, self._active_runs, self._atomic_edits, self._receipts, self._session_diffs, lease_id
        )

    def check_isolation(self, folder: Path) -> str | None:
        """Raise if no worktree can be made from `folder`. Gives a note if it has uncommitted changes."""
        return self._worktrees.check(folder)

    def folder_of(self, session: Session) -> Path:
        """Where the session's agent works. Raises if that is gone."""
        if not session.isolated:
            return _workspace(session)
        record = self._worktrees.existing(session)
        return record.root / record.prefix

    async def prepare(
        self,
        owner: str,
        run: Run,
        session: Session,
        *,
        setup: Sequence[str],
        environment: Mapping[str, str],
        emit: Callable[[Event], None],
    ) -> Path:
        """The run's folder. An isolated session that has no worktree gets one, whole and set up or not at all."""
        if session.worktree or not session.isolated:
            return await run_sync(self.folder_of, session)
        record = await run_sync(self._worktrees.record, session.id)
        # One that is ready may hold work, even if the store never heard of it.
        if not (record and record.ready and record.present):
            try:
                record = await run_sync(lambda: self._worktrees.create(session.id, _workspace(session)))
                crashpoints.reached("worktree.created")
                if setup:
                    await run_setup(setup, record.root / record.prefix, environment, run.id, emit)
                await run_sync(partial(self._worktrees.finish, session.id, record, after_setup=bool(setup)))
            except BaseException as error:
                with anyio.CancelScope(shield=True), suppress(TurnlogError, OSError):
                    await run_sync(self._worktrees.remove, session.id)
                if isinstance(error, OSError):
                    raise TurnlogError(Code.INTERNAL_ERROR, f"The worktree could not be made: {error}.") from error
                raise
        with anyio.CancelScope(shield=True):
            await run_sync(self._store.set_worktree, owner, session.id, record.worktree)
        return record.root / record.prefix

    def begin(self, owner: str, run: Run, folder: Path) -> None:
        """Take the opening snapshot. It never raises: what went wrong comes out in `close`."""
        self._receipts.begin(owner, run, folder)

    def close(self, run: Run, *, late: bool = False, edited: Collection[str] = ()) -> Changes:
        """Take the closing snapshot, `late` after a restart. It never raises, and needs no database.

        `edited` are the paths that the run's tool calls wrote to.
        """
        changes = self._receipts.close(run, late=late, edited=edited)
        with suppress(TurnlogError, OSError):
            return self._session_diffs.after(run, changes)
        return changes

    def perform(self, owner: str, job: Job) -> JobResult:
        """Do a job, or finish it for a process that died. It raises only `storage_unavailable`: then repeat it."""
        try:
            session = self._store.get_session(owner, job.session_id)
            if job.kind is JobKind.DELETE:
                return self._delete(owner, job, session)
            if session is None:
                raise TurnlogError(Code.NOT_FOUND, f"The session {job.session_id} has been deleted.")
            ways = {JobKind.REVERT: self._revert, JobKind.APPLY: self._apply, JobKind.DISCARD: self._discard}
            return ways[job.kind](owner, job, session)
        except TurnlogError as error:
            if error.code is Code.STORAGE_UNAVAILABLE:
                raise
            return JobResult(error=Failure(error.code, self._redactor.text(error.message), error.failure.retryable))
        except OSError as error:
            message = f"The {job.kind} failed: {error}. Remove the cause and try again."
            return JobResult(error=Failure(Code.INTERNAL_ERROR, self._redactor.text(message), retryable=True))

    def _revert(self, owner: str, job: Job, session: Session) -> JobResult:
        result, record = self._reverts.perform(owner, job), self._worktrees.record(session.id)
        if result.files and record and record.applied_commit:
            return replace(result, note=_WORKTREE_ONLY)
        return result

    def _new_work(self, session: Session) -> tuple[WorktreeRecord, applying.Work]:
        objects = SnapshotFolder.of(self._state, session.id).objects
        record = applying.caught_up(self._worktrees.existing(session), Path(session.folder or ""), objects)
        return record, applying.new_work(record, objects)

    def _apply(self, owner: str, job: Job, session: Session) -> JobResult:
        root, workspace = self._worktrees.existing(session).root, _workspace(session).resolve()
        objects = SnapshotFolder.of(self._state, session.id).objects
        with self._active_runs.lock():
            if (earlier := self._atomic_edits.finished(session.id, job.id)) is None:
                self._active_runs.check_idle(owner, job.machine_id, workspace, root)
                self._atomic_edits.recover(workspace, root)
            record, work = self._new_work(session)
            edits = earlier.edits if earlier else applying.plan(work, record, workspace, objects).checked(workspace)
            # Whatever can fail comes before the first write, so that an error always means that nothing was applied.
            notes = [] if edits else ["There was nothing new to apply."]
            if left := list(applying.left_behind(work, record)):
                notes.append(f"Not applied, and still in {record.root}: {'; '.join(left)}.")
            result = JobResult(files=self._listed(session, edits), note=self._redactor.text(" ".join(notes)) or None)
            if earlier is None:
                self._worktrees.stage(session.id, applying.applied(record, work))
                self._atomic_edits.perform(
                    EditBatch(job_id=job.id, session_id=session.id, folder=str(workspace), edits=edits)
                )
            with bookkeeping():
                self._worktrees.promote(session.id)
        return result

    def _discard(self, owner: str, job: Job, session: Session) -> JobResult:
        if not session.isolated:
            raise TurnlogError(
                Code.INVALID_REQUEST, f"{session.id} has no worktree to discard. To undo a run's changes, revert it."
            )
        if session.machine_id != job.machine_id:
            self._store.set_worktree(owner, session.id, None)
            return JobResult(note="Its machine is not known here, so the worktree's files and branch stay there.")
        files: tuple[FileChange, ...] = ()
        notes = []
        try:
            record, work = self._new_work(session)
            files = self._listed(session, work.inside)
            if left := list(applying.left_behind(work, record)):
                notes.append(f"Dropped too: {'; '.join(left)}.")
        except (TurnlogError, OSError):  # a worktree that is broken can still be discarded
            notes.append("Its changes could not be listed." if session.worktree else "It had no worktree.")
        with self._active_runs.lock():
            self._active_runs.check_idle(owner, job.machine_id, self._state.worktrees / session.id)
            self._worktrees.take_away(session.id)
        notes += filter(None, [self._worktrees.remove(session.id)])
        crashpoints.reached("discard.removed")
        self._store.set_worktree(owner, session.id, None)
        return JobResult(files=files, note=self._redactor.text(" ".join(notes)) or None)

    def _delete(self, owner: str, job: Job, session: Session | None) -> JobResult:
        if session:
            if session.isolated:
                self._active_runs.check_idle(owner, job.machine_id, self._state.worktrees / session.id)
            if reason := self.unapplied(session):
                raise TurnlogError(Code.CONFLICT, reason)
            if not self._store.delete(owner, [session.id]) and self._store.get_session(owner, session.id):
                raise TurnlogError(Code.BUSY, f"{session.id} has a live run. Stop it, and then delete the session.")
            crashpoints.reached("delete.stored")
        return JobResult(note=self._forget(job.session_id))

    def _listed(self, session: Session, edits: Edits) -> tuple[FileChange, ...]:
        return describe(edits, SnapshotFolder.of(self._state, session.id).objects, self._redactor).files

    def unapplied(self, session: Session) -> str | None:
        """Why the session must not be deleted: work that exists only in its worktree or on its branch."""
        if session.worktree is None:
            return None
        try:
            found = "; ".join(self._unapplied(session))
        except (TurnlogError, OSError) as error:
            found = f"its worktree could not be checked ({error})"
        message = f"{session.id} has unapplied work: {found}. Apply it, or discard the worktree, and then delete."
        return self._redactor.text(message) if found else None

    def _unapplied(self, session: Session) -> list[str]:
        assert session.worktree
        record = self._worktrees.record(session.id)
        if not Path(session.worktree.path).exists() and record:
            return list(filter(None, [applying.stray_commits(record)]))
        (record, work), objects = self._new_work(session), SnapshotFolder.of(self._state, session.id).objects
        # What the user has brought over in some other way, such as a merge of the branch, is not lost.
        plan = applying.plan(work, record, Path(session.folder or "").resolve(), objects)
        pending = {*plan.edits, *plan.conflicts}
        return [*([f"changes to {named(pending)}"] if pending else []), *applying.left_behind(work, record)]

    def forget(self, session: Session) -> None:
        """Remove the worktree, the branch and the snapshots of a session that has been deleted."""
        self._forget(session.id)

    def _forget(self, session_id: str) -> str | None:
        note = self._worktrees.remove(session_id)
        remove_tree(self._state.sessions / session_id)
        return note


def _workspace(session: Session) -> Path:
    if not session.folder or not Path(session.folder).is_dir():
        raise TurnlogError(
            Code.NOT_FOUND,
            f"The folder of {session.id} ({session.folder or 'none is known'}) does not exist any more. Its history "
            "stays. Bring the folder back, or start a new session.",
        )
    return Path(session.folder)
