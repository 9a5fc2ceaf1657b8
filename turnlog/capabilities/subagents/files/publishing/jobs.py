"""The jobs `commit` and `publish`. All of it blocks."""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from turnlog.capabilities.history.query.replies.hints import joined
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.capabilities.subagents.catalog.config import Workspace
from turnlog.model.advice import FORCE_IT
from turnlog.model.errors import Code, Failure, TurnlogError
from turnlog.model.machines import without_machine
from turnlog.model.records import Session, SessionOutcome
from turnlog.model.text import counted
from turnlog.model.turns import Job, JobKind, JobResult
from turnlog.storage.contract import Store
from turnlog.storage.folders import StateFolder, private_folder

from ..git.remotes import Remote
from ..git.repository import Repository, find_repository
from ..git.runner import Git
from ..job_runs import JobRun, file_lines, run_id_of
from ..session_diffs import SessionDiffs
from ..snapshots.active_runs import ActiveRuns
from ..snapshots.file_state import named
from ..snapshots.folder import SnapshotFolder, load, remove_tree, save
from ..snapshots.receipts import Receipts, RunRecord
from ..undo.atomic_edits import AtomicEdits, bookkeeping
from ..verdicts import Verdicts
from ..worktrees.branches import return_to_own_branch
from ..worktrees.checkouts import Worktrees, refuse_guest
from ..worktrees.left_behind import left_behind
from ..worktrees.work import Work
from . import staging
from .attempt import Attempt
from .committing import Committer
from .hooks import HookChanges, HookFolders, find_hooks
from .pull_requests import body_of, open_pull_request
from .pushing import Push

_LISTED_COMMITS = 20
_STALE = (
    "Nothing was done: the session's diff is not the expected one. Its files have changed since that was read. "
    "Read the diff again, and then {kind}."
)


@dataclass(frozen=True, slots=True)
class _Committed:
    """The last commit of a session that has no worktree, and all the runs that it and earlier ones hold."""

    commit: str | None = None
    runs: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class _Rewritten:
    """A diff that was committed, and what the user's hooks made of it. A retry still expects the first."""

    expected: str | None
    found: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Publishing:
    store: Store
    state: StateFolder
    redactor: Redactor
    active_runs: ActiveRuns
    atomic_edits: AtomicEdits
    receipts: Receipts
    worktrees: Worktrees
    diffs: SessionDiffs
    verdicts: Verdicts
    environment: Callable[[], Mapping[str, str]]

    def perform(self, owner: str, job: Job, session: Session, folder: Path, workspace: Workspace | None) -> JobResult:
        """`folder` is where the session's agent works. No turn starts there while the job is unfinished."""
        refuse_guest(session)
        if job.kind is JobKind.PUBLISH:
            _check_can_publish(session, workspace)
        with self.active_runs.lock():
            self.active_runs.check_idle(owner, job.machine_id, folder)
            self.atomic_edits.recover(folder)
        if (repository := find_repository(folder.resolve())) is None:
            raise TurnlogError(Code.UNSUPPORTED, f"{folder} is in no git repository. Run `git init` there.")
        return _Job(self, owner, job, session, repository, workspace).perform()


def _check_can_publish(session: Session, workspace: Workspace | None) -> None:
    if not (workspace and workspace.remote):
        name = without_machine(session.workspace or "NAME")
        raise TurnlogError(
            Code.UNSUPPORTED,
            f'`publish` is off in that workspace. Its owner turns it on with `remote = "origin"` under '
            f"[workspaces.{name}] in config.toml, and reloads any server. `commit` needs no setting.",
        )
    if not session.isolated:
        raise TurnlogError(
            Code.INVALID_REQUEST,
            f"{session.id} has no branch of its own to push, since it has no worktree. Use `commit`, and push by hand.",
        )


class _Job:
    def __init__(
        self,
        publishing: Publishing,
        owner: str,
        job: Job,
        session: Session,
        repository: Repository,
        where: Workspace | None,
    ) -> None:
        self._publishing, self._owner, self._job, self._session = publishing, owner, job, session
        self._repository, self._workspace = repository, where
        self._snapshots = snapshots = SnapshotFolder.of(publishing.state, session.id)
        self._attempt = Attempt(
            job, snapshots.job(job.id), publishing.environment(), publishing.redactor, publishing.store.now
        )
        self._git = Git(Path(repository.top), inherited=self._attempt.environment).without_hooks()
        self._committer = Committer(self._attempt, repository, self._git, None)
        self._push: Push | None = None
        self._tip: str | None = None
        """The commit that holds the session's work, once there is one."""
        self._left_over = False
        """Whether the worktree has work that the job's commit lacks."""

    def perform(self) -> JobResult:
        attempt = self._attempt
        try:
            if not attempt.progress.failure:
                self._work()
        except TurnlogError as error:
            if error.code is Code.STORAGE_UNAVAILABLE or not (attempt.progress.commands or attempt.progress.commit):
                raise
            made = f"The work is committed, as {commit[:12]}. " if (commit := attempt.progress.commit) else ""
            failure = Failure(error.code, attempt.redactor.text(made + error.message))
            attempt.keep(replace(attempt.progress, failure=failure))
        return self._conclude()

    def _look(self) -> Work | None:
        return self._publishing.worktrees.work(self._session, whole=False) if self._session.isolated else None

    def _check_diff(self, work: Work | None) -> None:
        found = work.diff_id() if work else self._publishing.diffs.of_runs(self._session.id)[0]
        expected, rewritten = self._job.expected_diff, load(_Rewritten, self._snapshots.worktree / "rewritten.json")
        if expected not in (None, found) and rewritten != _Rewritten(expected, found):
            raise TurnlogError(Code.CONFLICT, _STALE.format(kind=self._job.kind))

    def _work(self) -> None:
        attempt, job, work = self._attempt, self._job, self._look()
        folder = Path(self._repository.top, self._repository.prefix)
        # If a process died after it had made this job's commit, the job has passed these checks already.
        if not (made := self._committer.finish()):
            self._check_diff(work)
        checked = self._publishing.verdicts.gate(self._owner, self._session, folder, force=job.force or made)
        attempt.note(checked)
        self._committer = replace(self._committer, hooks=self._hooks(work))
        if work and job.kind is JobKind.PUBLISH and self._workspace:
            remote = Remote(self._workspace.remote or "", self._git, work.record.users_checkout)
            self._push = Push(self._committer, remote, work.record, self._snapshots.worktree / "published.json")
        if not made:
            self._commit(work)
        if work and attempt.progress.commit:
            self._after_hooks()
        if attempt.progress.commit:
            attempt.note(more := self._unlike_checked(folder, work, told=bool(checked)))
            checked = joined(checked, more)
        self._tip = self._find_tip(work)
        if work and (left := "; ".join(replace(left_behind(work), commits=[]).phrases())):
            attempt.note(f"Not committed, and still in {work.record.root}: {left}.")
        if self._push and self._tip and self._workspace:
            self._push.send(self._tip)
            last = self._publishing.verdicts.deciding(self._session, folder)
            body = body_of(self._publishing.store, self._owner, self._session, last.run_id if last else None, checked)
            # In the user's own checkout, so that it runs none of the session's files.
            open_pull_request(attempt, self._push, self._workspace.pull_request, Path(self._session.folder or ""), body)

    def _after_hooks(self) -> None:
        """Note what the user's hooks changed in the worktree, whether or not they added it to the commit."""
        work, expected = self._look(), self._job.expected_diff
        assert work
        if left := staging.of_worktree(self._git, work).whole:
            self._left_over = True
            self._attempt.note(f"Changed while the commit was made, as by a hook, and not in it: {named(left)}.")
        elif expected not in (None, found := work.diff_id()):
            with bookkeeping():
                save(self._snapshots.worktree / "rewritten.json", _Rewritten(expected, found), synced=True)

    def _unlike_checked(self, folder: Path, work: Work | None, *, told: bool) -> str | None:
        """A warning if the commit is not what the checks passed. With `told`, the gate has had its say.

        A hook may have rewritten files, and the commit holds only the session's changes, where the checks saw all.
        """
        verdicts, session = self._publishing.verdicts, self._session
        if verdicts.last(session) is None:
            return None
        rewritten = None if told else verdicts.gate(self._owner, session, folder, force=True)
        others = work.by_own_steps if work else staging.still_uncommitted(self._git, self._repository)
        return joined(rewritten, verdicts.left_out(session, others, "commit"))

    def _hooks(self, work: Work | None) -> Path | None:
        place, environment = HookFolders.of(self._repository, work.record if work else None), self._attempt.environment
        hooks = find_hooks(place, environment)
        changed = HookChanges(self._snapshots, environment).still_changed(place, hooks, work.changed if work else ())
        if not changed:
            return hooks.folder
        facts = f"git's hooks were changed during the session ({named(changed)})."
        if not self._job.force:
            advice = f"turnlog never runs such a hook. Restore them, or {FORCE_IT} to skip all hooks."
            raise TurnlogError(Code.CONFLICT, f"Nothing was done: {facts} {advice}")
        self._attempt.note(f"No hook was run, since {facts}")
        return None

    def _earlier(self) -> _Committed:
        return load(_Committed, self._snapshots.root / "committed.json") or _Committed()

    def _commit(self, work: Work | None) -> None:
        git, repository, parent = self._git, self._repository, self._git.commit_of("HEAD")
        if work and not parent:
            advice = f"Have the agent switch back to {work.record.worktree.branch}."
            raise TurnlogError(Code.CONFLICT, f"The worktree has checked out a branch with no commit. {advice}")
        if work:
            selection = staging.of_worktree(git, work)
        else:
            _, runs = self._publishing.diffs.of_runs(self._session.id)
            if not runs:
                self._attempt.note("turnlog has no snapshots of the session's runs, so it knows no changes of theirs.")
            selection = staging.of_runs(git, repository, runs, self._earlier().runs, self._snapshots.objects)
            self._check_own(runs, selection)
        remove_tree(drafts := self._snapshots.root / "staging")  # what a killed process left
        with tempfile.TemporaryDirectory(dir=private_folder(drafts)) as scratch:
            tree = staging.stage(git, repository, selection, parent, index := Path(scratch, "index"))
            if work and self._job.expected_diff:  # what was staged is then what was read
                self._check_diff(self._look())
            # A secret is easier to take out before it is committed.
            if self._push and tree and parent:
                self._push.check(draft := self._committer.draft(tree, parent), draft)
            if work:
                return_to_own_branch(work.record)
            if tree:
                self._committer.commit(selection, parent, index)

    def _check_own(self, runs: Mapping[str, RunRecord], selection: staging.CommitSelection) -> None:
        """Two runs whose commands were running at once in one folder are both credited with what either wrote."""
        taken, committed = {*selection.whole, *selection.in_part}, self._earlier().runs
        shared = {
            path: other
            for run_id, record in runs.items()
            if run_id not in committed
            for path, other in self._publishing.receipts.shared_changes(record).items()
            if self._repository.prefix + path in taken
        }
        if not shared:
            return
        others = ", ".join(sorted(set(shared.values())))
        facts = f"The changes to {named(shared)} may be those of {others}, which worked in the folder at the same time."
        if not self._job.force:
            advice = f"Commit those files yourself and then the rest, or {FORCE_IT} to take them too."
            raise TurnlogError(Code.CONFLICT, f"Nothing was committed. {facts} {advice}")
        self._attempt.note(f"It was forced. {facts}")

    def _find_tip(self, work: Work | None) -> str | None:
        if work:
            head = self._git.commit_of("HEAD")
            return None if head == work.record.worktree.base_commit else head
        if commit := self._attempt.progress.commit:
            _, runs = self._publishing.diffs.of_runs(self._session.id)
            with bookkeeping():
                save(self._snapshots.root / "committed.json", _Committed(commit, list(runs)), synced=True)
        return commit or self._earlier().commit

    def _conclude(self) -> JobResult:
        publishing, job, session, progress = self._publishing, self._job, self._session, self._attempt.progress
        work, files, tip = self._look(), self._committer.files(), self._tip or progress.commit
        contents = work.contents_id() if work else publishing.diffs.of_runs(session.id)[0]
        if self._left_over:
            contents = f"commit {progress.commit}"  # no state of the files has this id, so they are newer work
        outcome = SessionOutcome.PUBLISHED if progress.pushed else SessionOutcome.COMMITTED if tip else None
        if not (progress.commit or progress.sent is not None) and (landing := session.landing):
            known = landing.contents == contents and landing.outcome in (outcome, SessionOutcome.PUBLISHED)
            outcome = None if known else outcome
        if not (work or progress.commit):
            outcome = None
        branch = self._push.branch if self._push and progress.pushed else None
        url = self._push.published.url if self._push and self._push.published else None
        sent = progress.sent if progress.pushed else None
        note = " ".join(progress.notes)
        if not (progress.commit or progress.commands or progress.failure or outcome):
            note = f"There was nothing new to {job.kind}. {note}".rstrip()
        recorded = progress.commit or progress.commands or outcome
        if recorded:
            done = (
                progress.commit and f"Committed {counted(len(files), 'file')} as {progress.commit[:12]}.",
                sent is not None and f"Pushed {counted(len(sent), 'commit')} to {branch}.",
                url,
                note,
            )
            facts = {"commit": tip, "branch": branch and publishing.redactor.text(branch), "url": url}
            JobRun(
                title=f"{job.kind.capitalize()}: {job.message}",
                result=publishing.redactor.text(" ".join(each for each in done if each)) or None,
                error=progress.failure,
                outcome=outcome,
                contents=contents,
                facts={name: value for name, value in facts.items() if value},
                lines=[*file_lines(files), *(progress.sent or ())],
                commands=progress.commands,
                commit=progress.commit,
            ).record(publishing.store, self._owner, job, session)
            self._attempt.keep(replace(progress, commands=[]))  # history has them, where they can be redacted anew
        if work:
            publishing.diffs.keep(self._owner, session.id, work)
        if sent and len(sent) > _LISTED_COMMITS:
            sent = [*sent[:_LISTED_COMMITS], f"and {len(sent) - _LISTED_COMMITS} more, in the run's output"]
        return JobResult(
            files=files,
            run_id=run_id_of(job) if recorded else None,
            commit=tip,
            pushed=tuple(sent or ()),
            pushed_to=branch,
            url=url,
            note=note or None,
            error=progress.failure,
        )
