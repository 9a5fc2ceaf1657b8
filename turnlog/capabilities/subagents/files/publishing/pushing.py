"""Pushing a session's work: to its own branch only, never by force, and with no secret."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from turnlog.model.advice import FORCE_IT
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.text import first_few
from turnlog.storage import crashpoints

from ..git.remotes import Remote, login_fix
from ..snapshots.folder import load, save
from ..undo.atomic_edits import bookkeeping
from ..worktrees.record import WorktreeRecord
from .committing import Committer
from .secrets import find_secrets, messages

_USUAL_DEFAULTS = ("main", "master")
_NAMED_SECRETS = 10
_SUBJECT_CHARS = 100


class PullRequest(StrEnum):
    WANTED = "wanted"
    ASKED = "asked"
    """The command was started, and nobody saw it end."""
    OPEN = "open"


@dataclass(frozen=True, slots=True)
class Published:
    """What has been pushed for a worktree. It is first saved just before the first push."""

    pull_request: PullRequest
    url: str | None = None


class Push:
    def __init__(self, committer: Committer, remote: Remote, record: WorktreeRecord, path: Path) -> None:
        """It asks the remote for its branches, and raises if the session may not push there."""
        self._committer, self._attempt, self._remote = committer, committer.attempt, remote
        self._git = replace(committer.git, variables={**committer.git.variables, "GIT_NO_REPLACE_OBJECTS": "1"})
        self._record, self._path = record, path
        self._scanned: set[str] = set()
        self.branch = record.goes_on_with or record.worktree.branch
        self.published = load(Published, path)
        self._branches = branches = remote.branches()
        moved = branches.aliases.get(self.branch, self.branch)
        if moved in ([branches.default] if branches.default else _USUAL_DEFAULTS):
            raise TurnlogError(
                Code.FORBIDDEN,
                f"Nothing was done: {self.branch} is the default branch of {remote.name}, to which turnlog never "
                "pushes. Use `commit` or `apply`, or start a session with another `branch`.",
            )
        known = [name for name in (record.base_branch, branches.default, *_USUAL_DEFAULTS) if name in branches.tips]
        self.base = next((name for name in known if name != self.branch), None) or record.base_branch or ""
        remote.fetch(branches, self.branch, self.base, branches.default)

    def keep(self, published: Published) -> None:
        self.published = published
        with bookkeeping():
            save(self._path, published, synced=True)

    def check(self, tip: str, draft: str | None = None) -> list[str]:
        """The commits that the remote lacks, newest first. It raises if they must not be pushed."""
        git, theirs = self._git, self._branches.tips.get(self.branch)
        if theirs and not (self.published or self._record.goes_on_with):
            agents_own = git.is_ancestor(theirs, tip) and not git.is_ancestor(theirs, self._record.worktree.base_commit)
            if not agents_own:
                raise TurnlogError(
                    Code.CONFLICT,
                    f"Nothing was pushed: {self._remote.name} has a branch {self.branch} that is not this worktree's. "
                    "To add to it, start a session with it as both `base` and `branch`.",
                )
        if theirs and not git.is_ancestor(theirs, tip):
            raise TurnlogError(
                Code.CONFLICT,
                f"Nothing was pushed: {self.branch} on {self._remote.name} has commits that the session lacks, and "
                f"turnlog never forces a push. Have the agent run `git merge {theirs}`, and publish again.",
            )
        there = "".join(f"^{commit}\n" for commit in self._branches.tips.values())
        asked = ("rev-list", "--topo-order", "--ignore-missing", "--stdin")
        lacking = git.run(*asked, stdin=f"{tip}\n{there}".encode()).decode().split()
        self._scan([commit for commit in lacking if commit not in self._scanned], draft)
        return lacking

    def _scan(self, commits: Sequence[str], draft: str | None) -> None:
        found = find_secrets(self._git, commits, self._attempt.redactor, self._record.private)
        self._scanned.update(commits)
        if not found:
            return
        places = [f"{'not yet committed' if commit == draft else commit[:12]}: {where}" for commit, where in found]
        facts = f"There is a secret in what the remote lacks ({first_few(places, _NAMED_SECRETS, '; ')})."
        if not self._attempt.job.force:
            advice = f"Take it out, of every commit that has it, or {FORCE_IT} if it is no secret."
            raise TurnlogError(Code.CONFLICT, f"Nothing was pushed. {facts} {advice}")
        if any(commit != draft for commit, _ in found):
            self._attempt.note(f"It was forced. {facts}")

    def send(self, tip: str) -> None:
        attempt, theirs = self._attempt, self._branches.tips.get(self.branch)
        lacking = self.check(tip)
        if self.published is None:
            self.keep(Published(PullRequest.OPEN if theirs and self._record.goes_on_with else PullRequest.WANTED))
        if theirs != tip:
            subjects = ((commit, text.partition("\n")[0]) for commit, text in messages(self._git, lacking).items())
            sent = [f"{commit[:12]} {attempt.redactor.text(subject)[:_SUBJECT_CHARS]}" for commit, subject in subjects]
            attempt.keep(replace(attempt.progress, sent=sent))
            if not self._committer.run_git(
                self._remote.push_arguments(tip, self.branch), options=self._remote.settings()
            ):
                fix = login_fix(attempt.progress.commands[-1].output)
                advice = fix or "Remove the cause, and publish again."
                raise attempt.failed("The push failed.", advice, Code.FORBIDDEN if fix else Code.CONFLICT)
            crashpoints.reached("publish.pushed")
        attempt.keep(replace(attempt.progress, pushed=True))
