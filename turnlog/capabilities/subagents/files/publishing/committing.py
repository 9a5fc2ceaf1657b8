"""Making a commit as the user, with their hooks and their signature."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from turnlog.model.errors import Code, TurnlogError
from turnlog.model.records import Change, FileChange
from turnlog.storage import crashpoints

from ..git.repository import Repository
from ..git.runner import Git, fields
from ..snapshots.file_state import readable
from .attempt import Attempt
from .staging import CommitSelection, update_index

TRAILER = "Turnlog-Session"
_ENDS_IN_TRAILERS = re.compile(r"\n\n(?:[\w-]+: .+\n)+\Z")
_CHANGES = {"A": Change.ADDED, "D": Change.DELETED}


@dataclass(frozen=True, slots=True)
class Committer:
    attempt: Attempt
    repository: Repository
    git: Git
    """It runs no hook."""
    hooks: Path | None
    """The folder of the hooks that may run, if any may."""

    def run_git(self, arguments: Sequence[str], stdin: str = "", options: Sequence[str] = (), **variables: str) -> bool:
        """Run a command that has hooks, and say whether it succeeded."""
        settings = ("-c", f"core.hooksPath={self.hooks or os.devnull}", "-c", "core.fsmonitor=false")
        variables = variables if self.hooks else {**self.git.variables, **variables}
        command, shown = ("git", *settings, *options, *arguments), ("git", *arguments)
        step = self.attempt.run(arguments[0], command, self.git.folder, variables, stdin=stdin, shown=shown)
        return step.exit_code == 0

    @property
    def _trailer(self) -> str:
        return f"{TRAILER}: {self.attempt.job.session_id}"

    def draft(self, tree: str, parent: str) -> str:
        """A commit of that tree which no branch has, to be looked at before the real one is made."""
        nobody = ("-c", "user.name=turnlog", "-c", "user.email=turnlog@localhost")
        return self.git.run(*nobody, "commit-tree", "--no-gpg-sign", "-p", parent, tree).decode().strip()

    def commit(self, selection: CommitSelection, parent: str | None, index: Path) -> None:
        attempt, message = self.attempt, f"{(self.attempt.job.message or '').strip()}\n"
        message += f"{self._trailer}\n" if _ENDS_IN_TRAILERS.search(message) else f"\n{self._trailer}\n"
        attempt.keep(replace(attempt.progress, selection=selection, parent=parent))
        if self.git.commit_of("HEAD") != parent:  # the staged tree would undo that commit
            raise TurnlogError(Code.BUSY, "Someone else has just made a commit there. Try again.")
        succeeded = self.run_git(("commit", "--cleanup=whitespace", "--file=-"), message, GIT_INDEX_FILE=str(index))
        crashpoints.reached("commit.made")
        if not self.finish(succeeded=succeeded):
            raise attempt.failed("git made no commit.", "Remove the cause, and try again.")

    def finish(self, *, succeeded: bool = False) -> bool:
        """Whether the job's commit is made, by this process or one that died. If so, do what follows from that."""
        progress = self.attempt.progress
        if progress.commit or not progress.selection:
            return bool(progress.commit)
        since = [f"^{progress.parent}"] if progress.parent else []
        found = self.git.attempt("rev-list", "-1", "--fixed-strings", f"--grep={self._trailer}", "HEAD", *since, "--")
        commit = found.output.decode().strip()
        if succeeded and not commit and (head := self.git.commit_of("HEAD")) and head != progress.parent:
            commit = head
            self.attempt.note(f"A hook took the {TRAILER} trailer out of the message.")
        if not commit:
            return False
        try:
            update_index(self.git, progress.selection, self._changes(commit))
        except TurnlogError as error:
            self.attempt.note(f"The index still shows the commit's files as changed: `git reset` them. {error.message}")
        self.attempt.keep(replace(self.attempt.progress, commit=commit))
        return True

    def _changes(self, commit: str) -> dict[str, Change]:
        rows = fields(self.git.run("diff-tree", "-r", "-z", "--root", "--no-commit-id", "--name-status", commit))
        return {path: _CHANGES.get(kind, Change.MODIFIED) for kind, path in zip(rows[::2], rows[1::2], strict=True)}

    def files(self) -> tuple[FileChange, ...]:
        """Those of the job's commit."""
        changes = self._changes(commit) if (commit := self.attempt.progress.commit) else {}
        shown = (self.attempt.redactor.text(readable(path.removeprefix(self.repository.prefix))) for path in changes)
        return tuple(map(FileChange, shown, changes.values()))
