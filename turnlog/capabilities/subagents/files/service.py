"""`Files`: everything that delegation does with a session's files."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from turnlog.capabilities.history.query.replies.hints import joined
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.access import Access
from turnlog.model.advice import Argument
from turnlog.model.errors import Code, Failure, TurnlogError
from turnlog.model.events import Event, Warned
from turnlog.model.machines import without_machine
from turnlog.model.records import Run, Session
from turnlog.model.turns import Job, JobKind, JobResult
from turnlog.storage import crashpoints
from turnlog.storage.contract import Store
from turnlog.storage.folders import StateFolder, real_path

from ..catalog.config import AgentsConfig, Workspace
from ..processes.environment import child_environment
from . import moves
from .authorship.timeline import Timeline
from .closing import Closing
from .git.remotes import Remote, users_environment
from .git.runner import Git
from .job_runs import run_id_of
from .publishing.hooks import HookChanges, HookFolders
from .publishing.jobs import Publishing
from .reading.pages import file_page, git_statuses
from .session_diffs import SessionDiffs
from .snapshots.active_runs import ActiveRuns
from .snapshots.folder import SnapshotFolder, remove_tree
from .snapshots.receipts import Changes, Postponed, Receipts
from .undo.atomic_edits import AtomicEdits
from .undo.reverts import Reverts
from .verdicts import Verdicts
from .worktree_jobs import WorktreeJobs
from .worktrees.branches import Wanted
from .worktrees.checkouts import Worktrees, copy_in, run_setup
from .worktrees.inheriting import create_from
from .worktrees.own_steps import OwnSteps
from .worktrees.record import WorktreeRecord
from .worktrees.removal import Removal

_WORKTREE_ONLY = "A revert changes the worktree only. What was applied stays in the workspace until you apply again."


class Files:
    """Every method but `prepare` blocks, and is safe in any thread and beside other processes."""

    def __init__(
        self,
        store: Store,
        state: StateFolder,
        redactor: Redactor,
        lease_id: str,
        workspaces: Callable[[], Mapping[str, Path]] = dict,
        config: Callable[[], AgentsConfig | None] = lambda: None,
    ) -> None:
        self._store = store
        self._state = state = StateFolder(real_path(state.root))
        self._redactor = redactor
        self._workspaces = workspaces
        self._config = config
        self._active_runs = active_runs = ActiveRuns(store, state)
        self._worktrees = worktrees = Worktrees(state)
        self._own_steps = OwnSteps(worktrees, active_runs)
        self._removal = removal = Removal(store, state, redactor, active_runs, worktrees)
        self._session_diffs = diffs = SessionDiffs(store, state, redactor, worktrees)
        atomic_edits = AtomicEdits(state)
        self._receipts = Receipts(state, redactor, active_runs, atomic_edits)
        self._closing = Closing(store, state, active_runs, self._receipts, diffs)
        self._reverts = Reverts(store, state, redactor, active_runs, atomic_edits, self._receipts, diffs, lease_id)
        self.verdicts = Verdicts(store, state)
        self._worktree_jobs = WorktreeJobs(
            store, redactor, active_runs, atomic_edits, worktrees, removal, diffs, self.verdicts
        )
        self._publishing = Publishing(
            store=store,
            state=state,
            redactor=redactor,
            active_runs=active_runs,
            atomic_edits=atomic_edits,
            receipts=self._receipts,
            worktrees=worktrees,
            diffs=diffs,
            verdicts=self.verdicts,
            environment=self._users_environment,
        )

    def _users_environment(self) -> dict[str, str]:
        return users_environment(child_environment(config) if (config := self._config()) else os.environ)

    def _workspace_of(self, session: Session) -> Workspace | None:
        """The workspace at the session's folder. If several share that folder, the one with the session's name."""
        known = config.workspaces.values() if (config := self._config()) else ()
        found = [each for each in known if each.path == Path(session.folder or "")]
        name = without_machine(session.workspace)
        return next((each for each in found if each.name == name), found[0] if found else None)

    def _wanted(self, session: Session, folder: Path) -> Wanted:
        remote = None
        if session.base and (workspace := self._workspace_of(session)) and workspace.remote:
            remote = Remote(workspace.remote, Git(folder, inherited=self._users_environment()).without_hooks())
        return Wanted(branch=session.branch, base=session.base, remote=remote)

    def follow(self, owner: str, session: Session) -> Session:
        """One of this machine's sessions, moved to where its workspace is now."""
        if folder := moves.new_folder(session, self._workspaces(), self._state):
            session = moves.move(self._store, self._state, owner, session, folder)
        if not session.worktree_of and (host_id := self._worktrees.session_in(session.folder)):
            session = replace(session, guest_of=host_id)  # neither 0.1.0 nor an import notes this
        # A second opinion may have been queued before the worktree that it is for was made.
        early = session.guest_of and not (session.active_run_id or self._worktrees.session_in(session.folder))
        if early and (host := self._worktrees.record(session.guest_of or "")) and host.ready:
            session = moves.move(self._store, self._state, owner, session, host.root / host.prefix)
        if (record := self._worktrees.record(session.id)) and record.ready and record.workspace != session.folder:
            with suppress(OSError), self._active_runs.lock():
                self._worktrees.link(session.id, Path(session.folder or ""))
        return session

    def check_isolation(self, folder: Path, session: Session | None = None) -> str | None:
        """Raise if no worktree can be made from `folder`. Gives a note if it has uncommitted changes."""
        return self._worktrees.check(folder, self._wanted(session, folder) if session else Wanted())

    def own_folder(self, owner: str, session: Session) -> Path:
        """The session's `folder`. Raises if that is gone."""
        if session.folder and Path(session.folder).is_dir():
            return Path(session.folder)
        if (host_id := self._worktrees.session_in(session.folder)) is None:
            raise TurnlogError(
                Code.NOT_FOUND,
                f"The folder {session.folder or 'of that session'} is gone. If it was moved, correct the workspace's "
                "`path` in config.toml and run `turnlog reload`. Otherwise restore it, or start a new session.",
            )
        gone = f"That session worked in the worktree of {host_id}, which is gone. Its history stays."
        if self._store.get_session(owner, host_id) is None:
            raise TurnlogError(Code.NOT_FOUND, f"{gone} To go on in the workspace, start a new session.")
        advice = " To go on, start a new session with ", Argument("fromSessionId"), f" {host_id}."
        raise TurnlogError(Code.NOT_FOUND, gone, *advice)

    def folder_of(self, owner: str, session: Session) -> Path:
        """Where the session's agent works. Raises if that is gone."""
        if session.guest_of and not (session.active_run_id or self._worktrees.session_in(session.folder)):
            raise TurnlogError(
                Code.NOT_FOUND,
                f"That session is to work in the worktree of {session.guest_of}, which has not been made. "
                "Resume that one first, or start a new session.",
            )
        if not session.isolated:
            return self.own_folder(owner, session)
        record = self._worktrees.existing(session)
        return record.root / record.prefix

    def why_gone(self, owner: str, session: Session) -> str | None:
        """Why the session has no folder to work in. One that only has to follow its workspace has one."""
        if moves.new_folder(session, self._workspaces(), self._state):
            return None
        try:
            (self.folder_of if session.worktree else self.own_folder)(owner, session)
        except TurnlogError as error:
            return error.message
        return None

    async def prepare(
        self,
        owner: str,
        run: Run,
        session: Session,
        *,
        setup: Sequence[str],
        environment: Mapping[str, str],
        emit: Callable[[Event], None],
        starts_from: str | None = None,
        copy: Sequence[str] = (),
    ) -> Path:
        """The run's folder. An isolated session that has no worktree gets one, whole and set up or not at all.

        That begins with the work in the worktree of the session `starts_from`.
        """
        if session.worktree or not session.isolated:
            await run_sync(self._look_at_host, owner, session)
            return await run_sync(self.folder_of, owner, session)
        record = await run_sync(self._worktrees.record, session.id)
        # One that is ready may hold work, even if the store never heard of it.
        if not (record and record.ready and record.present):
            try:
                record = await run_sync(self._create_worktree, owner, session, starts_from)
                crashpoints.reached("worktree.created")
                private: list[str] = []
                if copy:
                    async with self.own_step(record.root):
                        private, warnings = await run_sync(copy_in, copy, record)
                    for warning in warnings:
                        emit(Warned(warning))
                if setup:
                    async with self.own_step(record.root):
                        await run_setup(setup, record.root / record.prefix, environment, run.id, emit)
                await run_sync(self._worktrees.finish, session.id, private)
            except BaseException as error:
                with anyio.CancelScope(shield=True), suppress(TurnlogError, OSError):
                    await run_sync(self._worktrees.remove, session.id)
                if isinstance(error, OSError):
                    raise TurnlogError(Code.INTERNAL_ERROR, f"The worktree could not be made: {error}.") from error
                raise
        with anyio.CancelScope(shield=True):
            await run_sync(self._store.set_worktree, owner, session.id, record.worktree)
        return record.root / record.prefix

    def _create_worktree(self, owner: str, session: Session, starts_from: str | None) -> WorktreeRecord:
        folder = self.own_folder(owner, session)
        if starts_from:
            record = create_from(self._worktrees, session.id, folder, self._wanted(session, folder), starts_from)
            self.verdicts.inherit(session, starts_from)
            return record
        return self._worktrees.create(session.id, folder, self._wanted(session, folder))

    def _look_at_host(self, owner: str, session: Session) -> None:
        """Store the diff of the worktree in which a reviewer is about to work. Its digest reads the store."""
        host_id = self._worktrees.session_in(session.folder)
        if host := self._store.get_session(owner, host_id) if host_id else None:
            with suppress(TurnlogError, OSError):
                self._look(owner, self.follow(owner, host))

    def own_step(self, folder: Path, run: Run | None = None) -> AbstractAsyncContextManager[None]:
        """For a step of turnlog's own, such as `setup`. What only it writes in a worktree is not the session's work.

        With the `run`, which has begun, that also holds after a kill.
        """
        return self._own_steps.during(folder, self._step_note(run) if run else None)

    def _step_note(self, run: Run) -> Path:
        return SnapshotFolder.of(self._state, run.session_id or run.id).opening(run.id) / "step.json"

    def begin(self, owner: str, run: Run, folder: Path) -> Timeline | None:
        """Take the opening snapshot. It never raises: what went wrong comes out in `close`."""
        timeline = self._receipts.begin(owner, run, folder)
        if run.access is not Access.READ and timeline and (repository := timeline.repository):
            with suppress(TurnlogError, OSError):
                worktree = self._worktrees.record(self._worktrees.session_in(folder) or run.session_id or "")
                self._hook_changes(run).begin(run.id, HookFolders.of(repository, worktree))
        return timeline

    def _hook_changes(self, run: Run) -> HookChanges:
        session_id = self._worktrees.session_in(run.folder) or run.worktree_of or run.session_id or ""
        return HookChanges(SnapshotFolder.of(self._state, session_id), self._users_environment())

    def settle(self, run: Run, timeline: Timeline | None) -> None:
        """Take the closing snapshot ahead of `close`, so that what is written from now on is not the run's change."""
        with suppress(Postponed):
            self._receipts.close(run, timeline)

    def close(self, run: Run, timeline: Timeline | None = None) -> Changes:
        """Take the closing snapshot, after a restart with no `timeline`. It never raises, and needs no database."""
        with suppress(TurnlogError, OSError):
            self._hook_changes(run).end(run.id)
        with suppress(TurnlogError, OSError):
            self._own_steps.recover(self._step_note(run))
        return self._closing.close(run, timeline)

    @property
    def behind(self) -> bool:
        """Whether this process has had to postpone a receipt, which `catch_up` finishes."""
        return self._closing.behind

    def catch_up(self) -> None:
        self._closing.catch_up()

    def perform(self, owner: str, job: Job) -> JobResult:
        """Do a job, or finish it for a process that died. It raises only `storage_unavailable`: then repeat it."""
        try:
            if job.kind is JobKind.GIT_STATUS:
                return JobResult(statuses=git_statuses(self._asked_about(job), self._state, self._redactor))
            if job.kind is JobKind.FILE and not job.session_id:
                return self._read(job, Path(job.workspaces[0]))
            session = self._store.get_session(owner, job.session_id)
            if session and session.machine_id == job.machine_id:
                session = self.follow(owner, session)
            if job.kind is JobKind.DELETE:
                with self._store.making_room():
                    return self._delete(owner, job, session)
            if session is None:
                raise TurnlogError(Code.NOT_FOUND, f"The session {job.session_id} has been deleted.")
            ways = {
                JobKind.REVERT: self._revert,
                JobKind.APPLY: self._apply,
                JobKind.COMMIT: self._commit,
                JobKind.PUBLISH: self._commit,
                JobKind.DISCARD: self._worktree_jobs.discard,
                JobKind.DIFF: self._diff,
                JobKind.FILE: self._file,
            }
            with self._store.making_room() if job.kind is JobKind.DISCARD else nullcontext():
                return ways[job.kind](owner, job, session)
        except TurnlogError as error:
            if error.code is Code.STORAGE_UNAVAILABLE:
                raise
            return JobResult(error=Failure(error.code, self._redactor.text(error.message), error.failure.retryable))
        except OSError as error:
            message = f"The {job.kind} failed: {error}. Remove the cause and try again."
            return JobResult(error=Failure(Code.INTERNAL_ERROR, self._redactor.text(message), retryable=True))

    def _revert(self, owner: str, job: Job, session: Session) -> JobResult:
        self.catch_up()
        result, record = self._reverts.perform(owner, job), self._worktrees.record(session.id)
        if result.run_id:
            with suppress(TurnlogError):  # the folder may have gone since
                self.verdicts.note_revert(session, self.folder_of(owner, session), job, result.run_id)
        if result.files and record and record.was_applied:
            return replace(result, note=joined(result.note, _WORKTREE_ONLY))
        return result

    def _apply(self, owner: str, job: Job, session: Session) -> JobResult:
        record, workspace = self._worktrees.existing(session), self.own_folder(owner, session).resolve()
        hooks = HookChanges(SnapshotFolder.of(self._state, session.id), self._users_environment())
        hooks.begin(run_id_of(job), HookFolders.of(record.checkout, record))
        try:
            return self._worktree_jobs.apply(owner, job, session, workspace)
        finally:
            with suppress(TurnlogError, OSError):
                hooks.end(run_id_of(job))

    def _commit(self, owner: str, job: Job, session: Session) -> JobResult:
        self.catch_up()
        folder = self.folder_of(owner, session)
        return self._publishing.perform(owner, job, session, folder, self._workspace_of(session))

    def _diff(self, owner: str, job: Job, session: Session) -> JobResult:
        return JobResult(diff_id=self._look(owner, session))

    def _file(self, owner: str, job: Job, session: Session) -> JobResult:
        return self._read(job, self.folder_of(owner, session))

    def _read(self, job: Job, folder: Path) -> JobResult:
        assert job.file
        record = self._worktrees.record(host) if (host := self._worktrees.session_in(folder)) else None
        private = [record.root / path for path in record.private] if record else []
        page = file_page(job.file, folder, self._asked_about(job), self._state, self._redactor, private)
        return JobResult(page=page)

    def _asked_about(self, job: Job) -> list[Path]:
        """The folders that a job may look at.

        A job that was claimed from the store may come from any machine, so it gets only this one's own workspaces.
        """
        own = self._workspaces().values()
        return [path for path in map(Path, job.workspaces) if job.lease_id is None or path in own]

    def _look(self, owner: str, session: Session) -> str:
        """Store the worktree's diff as it is now. It takes no lock, so it neither waits for a run nor holds one up."""
        try:
            return self._session_diffs.keep(owner, session.id, self._worktrees.work(session, whole=False))
        finally:
            if self._store.get_session(owner, session.id) is None:  # it saved files while the session was deleted
                self._forget(session.id)

    def _delete(self, owner: str, job: Job, session: Session | None) -> JobResult:
        if session:
            with self._removal.deleting(owner, session):
                if not self._store.delete(owner, [session.id]) and self._store.get_session(owner, session.id):
                    raise TurnlogError(Code.BUSY, f"{session.id} has a live run. Stop it, and then delete the session.")
                crashpoints.reached("delete.stored")
        return JobResult(note=self._forget(job.session_id))

    def deleting(self, owner: str, session: Session) -> AbstractContextManager[None]:
        """For a block that deletes the session's rows. It raises `busy` or `conflict` if the session has to stay."""
        return self._removal.deleting(owner, self.follow(owner, session) if session.worktree else session)

    def forget(self, session: Session) -> None:
        """Remove the worktree, the branch and the snapshots of a session that has been deleted."""
        self._forget(session.id)

    def _forget(self, session_id: str) -> str | None:
        note = self._worktrees.remove(session_id)
        remove_tree(self._state.sessions / session_id)
        return note
