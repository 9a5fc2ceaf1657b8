"""A session's own worktree and branch: making them, the workspace's `copy` and `setup`, and removing them."""

import glob
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from turnlog.capabilities.subagents.processes.steps import run_step
from turnlog.model.errors import Code, TurnlogError, quoted
from turnlog.model.events import Called, Event
from turnlog.model.limits import MIB
from turnlog.model.records import Session, Worktree
from turnlog.storage.folders import StateFolder, private_folder, write_synced
from turnlog.storage.leases import locked

from ..git.repository import Repository, find_repository
from ..git.runner import Git
from ..reading.visibility import ignored
from ..snapshots import capture
from ..snapshots.disk import Disk
from ..snapshots.file_state import FileState
from ..snapshots.folder import SnapshotFolder, load, remove_tree, save
from ..snapshots.objects import Objects
from . import branches
from .branches import Base, Wanted
from .record import WorktreeRecord
from .work import Work, arrivals, find_work

_CHECKOUT_SECONDS = 1800
SETUP_SECONDS = 600
_SETUP_CALL = "turnlog-setup"


def _origin(folder: Path) -> tuple[Repository, str]:
    repository = find_repository(folder.resolve())
    if repository is None:
        git_errors = Git(folder).attempt("rev-parse", "--show-toplevel").errors
        cause = f"git said: {git_errors}" if git_errors else "the repository around it ignores it"
        raise TurnlogError(
            Code.UNSUPPORTED,
            f"A worktree needs a git repository, and {folder} has none that can be used ({cause}). Use isolation "
            "none, or run `git init` there and commit.",
        )
    if repository.head.commit is None:
        raise TurnlogError(
            Code.UNSUPPORTED,
            f"A worktree starts from HEAD, and the git repository {repository.top} has no commit yet. Commit first, "
            "or use isolation none.",
        )
    return repository, repository.head.commit


def refuse_guest(session: Session) -> None:
    """For what is done to a worktree's work as a whole, which is for the session that it was made for."""
    if session.guest_of:
        message = f"{session.id} works in the worktree of {session.guest_of}. Give that session's id instead."
        raise TurnlogError(Code.INVALID_REQUEST, message)


class Worktrees:
    def __init__(self, state: StateFolder) -> None:
        self._state = state

    def _records(self, session_id: str) -> Path:
        return SnapshotFolder.of(self._state, session_id).worktree

    def objects(self, session_id: str) -> Objects:
        return SnapshotFolder.of(self._state, session_id).objects

    def session_in(self, folder: str | Path | None) -> str | None:
        """The id of the session whose worktree holds this folder, or did."""
        path = Path(folder or "")
        return path.relative_to(self._state.worktrees).parts[0] if self._state.worktrees in path.parents else None

    def check(self, folder: Path, wanted: Wanted) -> str | None:
        repository, commit = _origin(folder)
        branches.check(repository, wanted)
        if wanted.base:
            return None
        if not repository.is_dirty(self._state.root):
            return None
        return f"The workspace has uncommitted changes, which the worktree lacks: it starts from HEAD ({commit[:12]})."

    def record(self, session_id: str) -> WorktreeRecord | None:
        return load(WorktreeRecord, self._records(session_id) / "record.json")

    def keep(self, session_id: str, record: WorktreeRecord) -> None:
        save(self._records(session_id) / "record.json", record, synced=True)

    def stage(self, session_id: str, record: WorktreeRecord) -> None:
        """Keep the record that is to hold once an apply has succeeded, which another process may have to finish."""
        save(self._records(session_id) / "staged.json", record, synced=True)

    def promote(self, session_id: str) -> None:
        folder = self._records(session_id)
        with suppress(FileNotFoundError):
            (folder / "staged.json").replace(folder / "record.json")

    def existing(self, session: Session) -> WorktreeRecord:
        refuse_guest(session)
        if session.worktree is None:
            cause = "was discarded, or has not been made" if session.isolated else "was not asked for at its start"
            raise TurnlogError(Code.INVALID_REQUEST, f"{session.id} has no worktree: it {cause}.")
        record = self.record(session.id)
        if record is None or not record.present:
            raise TurnlogError(
                Code.NOT_FOUND,
                f"The worktree {session.worktree.path} of {session.id} is missing: it was removed outside turnlog. "
                f"The history stays, and any commits are on the branch {session.worktree.branch}. Discard the "
                "worktree to go on in a new one, or start a new session.",
            )
        if not (record.start and Path(record.checkout.directory).is_dir()):
            raise TurnlogError(
                Code.NOT_FOUND,
                f"The repository {record.common} no longer knows the worktree of {session.id}: it was moved or "
                "replaced. If it was moved, correct the workspace's `path`. Otherwise the session's files are still "
                f"in {record.root}: copy what you want, and then discard it.",
            )
        return replace(record, workspace=session.folder or "")

    def work(self, session: Session, *, whole: bool) -> Work:
        return find_work(self.existing(session), self.objects(session.id), whole=whole)

    def remaining_work(self, session: Session) -> Work:
        """Like `work`, but a worktree that was removed by hand has only its commits left."""
        if (record := self.record(session.id)) and record.start and not record.root.exists():
            return Work(record, {}, [])
        return self.work(session, whole=True)

    def link(self, session_id: str, workspace: Path) -> None:
        """Note where the workspace is. If its repository has moved along, point the worktree at that."""
        record = self.record(session_id)
        if not (record and record.start):
            return
        if workspace.is_dir() and (moved := find_repository(workspace)):
            own = Path(moved.common, "worktrees", Path(record.checkout.directory).name)
            if str(own) != record.checkout.directory and own.is_dir():
                if record.present:
                    # `git worktree repair` would also rewrite the user's other worktrees.
                    write_synced(record.root / ".git", os.fsencode(f"gitdir: {own}\n"))
                checkout = replace(record.checkout, directory=str(own), common=moved.common)
                start = replace(record.start, baseline=replace(record.start.baseline, repository=checkout))
                record = replace(record, common=moved.common, start=start)
        self.keep(session_id, replace(record, workspace=str(workspace)))

    def create(self, session_id: str, folder: Path, wanted: Wanted, base: Base | None = None) -> WorktreeRecord:
        """At `base`, or the one that is wanted. The caller removes it again if this, or anything after it, fails."""
        self.remove(session_id)
        repository, _ = _origin(folder)
        branches.check(repository, wanted)
        base = base or branches.find_base(repository, wanted)
        snapshots, root = SnapshotFolder.of(self._state, session_id), private_folder(self._state.worktrees) / session_id
        remove_tree(snapshots.runs)  # these are the records of a discarded worktree
        # git trips over another worktree that is half made, and a record must never name a branch that is another's.
        # The slow part, the checkout, needs no lock.
        with locked(self._state.locks / "worktrees.lock"):
            branch = branches.local_name(repository.git, session_id, wanted, base.branch)
            record = WorktreeRecord(
                worktree=Worktree(str(root), branch, base.commit),
                common=repository.common,
                prefix=repository.prefix,
                workspace=str(folder),
                base_branch=base.branch,
                goes_on_with=base.branch if branches.goes_on(wanted, base.branch) else None,
            )
            self.keep(session_id, record)
            adding = ("worktree", "add", "--no-checkout", "--no-track", "-b", branch, str(root), base.commit)
            repository.git.without_hooks().run(*adding)
        checkout = ("read-tree", "--reset", "-u", "--no-recurse-submodules", "HEAD")
        Git(root).without_hooks().run(*checkout, seconds=_CHECKOUT_SECONDS)
        (root / record.prefix).mkdir(parents=True, exist_ok=True)
        start = capture.take(root, snapshots.worktree / "start", snapshots.objects, self._state.root)
        record = replace(record, start=start)
        self.keep(session_id, record)
        return record

    def finish(self, session_id: str, private: list[str]) -> None:
        """Mark it ready."""
        with locked(self._state.locks / "worktrees.lock"):  # against `note_deliveries`
            record = self.record(session_id)
            assert record
            self.keep(session_id, replace(record, ready=True, private=private))

    def note_deliveries(self, workspace: str) -> None:
        """After an apply there, tell each worktree that started from another's work how much of that has arrived."""
        for root in self._state.worktrees.iterdir():
            with suppress(TurnlogError, OSError), locked(self._state.locks / "worktrees.lock"):
                record = self.record(root.name)
                if not (record and record.inherited and record.present and record.workspace == workspace):
                    continue
                if (delivered := record.delivered | arrivals(record, self.objects(root.name))) != record.delivered:
                    self.keep(root.name, replace(record, delivered=delivered))

    def take_away(self, session_id: str) -> None:
        """Move the worktree aside with one rename. `remove`, which may take long, does the rest."""
        with suppress(OSError):
            (self._state.worktrees / session_id).rename(self._records(session_id) / "discarded")

    def remove(self, session_id: str) -> str | None:
        """Remove whatever there is of worktree and branch. Says so if the branch has to stay."""
        remove_tree(self._state.worktrees / session_id)
        record, note = self.record(session_id), None
        if record and Path(record.common).is_dir():
            git, branch = record.repository_git.without_hooks(), record.worktree.branch
            with locked(self._state.locks / "worktrees.lock"):
                git.attempt("worktree", "remove", "--force", "--force", record.worktree.path)
                if git.commit_of(f"refs/heads/{branch}"):
                    refusal = git.attempt("branch", "-D", branch)
                    note = f"The branch {branch} stays. git said: {refusal.errors}" if refusal.code else None
        remove_tree(self._records(session_id))
        return note


async def run_setup(
    command: Sequence[str], folder: Path, environment: Mapping[str, str], run_id: str, emit: Callable[[Event], None]
) -> None:
    line, call = shlex.join(command), Called(key=_SETUP_CALL, name="setup")
    step = await run_step(call, command, folder, environment, seconds=SETUP_SECONDS, run_id=run_id, emit=emit)
    if error := step.not_started:
        raise TurnlogError(error.code, f"The workspace's setup (`{line}`) did not start. {error.message}") from error
    if (code := step.exit_code) != 0:
        late = step.timed_out
        what = f"took more than {SETUP_SECONDS} seconds" if late else f"failed with exit code {code}"
        raise TurnlogError(
            Code.TIMEOUT if late else Code.PROVIDER_ERROR,
            f"The workspace's setup (`{line}`) {what}, so the worktree was removed and the agent was not started. "
            "Its output is in this run's tool calls. Resume the session to try again.",
        )


def copy_in(patterns: Sequence[str], record: WorktreeRecord) -> tuple[list[str], list[str]]:
    """Bring in the workspace's `copy`: files that git does not, such as `.env`. It blocks.

    What the worktree has already stays. It gives the copies that are `private`, and a warning for each entry that
    named no file.
    """
    workspace, disk, copied, warnings = Path(record.workspace), Disk(record.root), [], []
    for pattern in patterns:
        # A name such as `[id].env` means itself first. `Path.glob` would not try that.
        found = [pattern] if (workspace / pattern).exists() else _matches(pattern, workspace)
        files = [name for name in map(Path, found) if ".git" not in name.parts and (workspace / name).is_file()]
        for name in files:
            path = record.prefix + name.as_posix()
            if not (disk.status(path) or disk.obstacle(path, ())):
                _copy(workspace / name, disk, path)
                copied.append(name.as_posix())
        if not found:
            warnings.append(f"The workspace's `copy` setting names {quoted(pattern)}, but it has no such file.")
        elif not files:
            warnings.append(
                f"The workspace's `copy` takes files, and {quoted(pattern)} is none. Name them, as in `certs/*`. "
                "For an environment use `setup`: a copied one would point at the workspace."
            )
    try:
        private = ignored(workspace, copied)
    except TurnlogError:  # git cannot tell for a file behind a link
        private = set(copied)
    return sorted(record.prefix + name for name in private), warnings


def _matches(pattern: str, folder: Path) -> list[str]:
    return sorted(glob.glob(pattern, root_dir=folder, recursive=True, include_hidden=True))  # noqa: PTH207


def _copy(source: Path, disk: Disk, path: str) -> None:
    """A link's bytes are copied, so that an edit in the worktree cannot reach the user's own file."""
    state = FileState.of(source.stat())
    with source.open("rb") as file:
        disk.write(path, state, iter(partial(file.read, MIB), b""), ".turnlog-copy")
