"""Work in a worktree that `apply` cannot bring, and that would go with it."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from turnlog.model.text import first_few

from ..git.runner import Git, fields
from ..snapshots.file_state import named
from .record import WorktreeRecord
from .work import Work

_NAMED_COMMITS = 5
_REVERTS = re.compile(rb"^This reverts commit ([0-9a-f]+)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class LeftBehind:
    outside: list[str]
    """Changed files of the repository that lie outside the workspace."""
    repositories: set[str]
    branch: str
    commits: list[str]
    """Newest first."""
    commits_in_diff: list[str]
    """Others that only the session holds, newest first. `apply` brings their changes, so they are not in `phrases`."""

    def without_those_of_its_branch(self, record: WorktreeRecord) -> "LeftBehind":
        """For a branch that git would not delete."""
        asked = "rev-list", f"refs/heads/{self.branch}", f"^{record.worktree.base_commit}", "--"
        held = set(record.repository_git.attempt(*asked).output.decode().split())
        commits, in_diff = ([each for each in ids if each not in held] for ids in (self.commits, self.commits_in_diff))
        return replace(self, commits=commits, commits_in_diff=in_diff)

    def phrases(self) -> Iterator[str]:
        if self.outside:
            yield f"changes outside the workspace ({named(self.outside)})"
        if self.repositories:
            yield f"commits or changes inside submodules or nested repositories ({named(self.repositories)})"
        if self.commits:
            names = first_few([commit[:12] for commit in self.commits], _NAMED_COMMITS)
            yield f"commits on the branch {self.branch} or in its worktree that nothing else holds ({names})"


def left_behind(work: Work) -> LeftBehind:
    return LeftBehind(work.outside, _repositories_with_work(work), work.record.worktree.branch, *_own_commits(work))


def _own_commits(work: Work) -> tuple[list[str], list[str]]:
    """The commits that only the session holds: those for which its diff does not stand, and those for which it does.

    Those that were amended or rebased away are reachable only from a reflog, and do not count.
    """
    record = work.record
    if not Path(record.common).is_dir():
        return [], []
    git, branch, head = record.repository_git, record.worktree.branch, record.checkout.current_head().commit
    # A commit is not safe in a detached HEAD or in another session's branch, since both may go soon.
    passing = (f"--exclude={name}" for name in (branch, "turnlog[/-]ses_*"))
    held = [record.worktree.base_commit, record.applied_commit, *passing, "--branches", "--remotes", "--tags"]

    def only_in(tips: list[str | None], *more: str | None) -> list[str]:
        asked = ("rev-list", "--topo-order", "--ignore-missing", *tips, "--not", *held, *more, "--")
        return git.run(*filter(None, asked)).decode().split()

    own = only_in([f"refs/heads/{branch}", head])
    if not (own and head and record.present):
        return own, []
    in_diff = set(only_in([head], record.shared_commit))
    in_diff -= _undone(git, only_in(["--no-merges", head], record.shared_commit), {*work.edits, *record.settled})
    return [commit for commit in own if commit not in in_diff], [commit for commit in own if commit in in_diff]


def _undone(git: Git, commits: list[str], changed: Collection[str]) -> set[str]:
    """Those of `commits`, given newest first, of which nothing is left. `changed` files differ from the start."""
    listed = "".join(f"{commit}\n" for commit in commits).encode()
    if not listed:
        return set()
    messages = git.run("rev-list", "--no-walk", "--format=%B", "--stdin", stdin=listed)
    rows = iter(fields(git.run("diff-tree", "--stdin", "-r", "-z", "--root", "--no-renames", stdin=listed)))
    later: set[tuple[str, str, str]] = set()
    lasting, commit = set(), ""
    for row in rows:
        if not row.startswith(":"):
            commit = row
            continue
        path, (old_mode, new_mode, old_oid, new_oid, _) = next(rows), row[1:].split()
        if path in changed and (path, old_mode, old_oid) not in later:
            lasting.add(commit)
        later.add((path, new_mode, new_oid))
    return set(commits) - lasting | set(map(bytes.decode, _REVERTS.findall(messages)))


def _repositories_with_work(work: Work) -> set[str]:
    record, busy = work.record, set()
    for path in work.repositories:
        git = Git(record.root / path)
        if (git.folder / ".git").exists() and (_has_unpushed_commits(git) or git.run("status", "--porcelain")):
            busy.add(path)
    # A submodule's commits lie with the worktree's own git folder, and go with it, checked out or not.
    modules = Path(record.checkout.directory, "modules")
    for folder, inner, names in os.walk(modules):
        if "HEAD" in names and "objects" in inner:
            inner[:] = {"modules"}.intersection(inner)
            if _has_unpushed_commits(Git(Path(folder), {"GIT_DIR": folder, "GIT_WORK_TREE": folder})):
                busy.add(str(Path(folder).relative_to(modules)))
    return busy


def _has_unpushed_commits(git: Git) -> bool:
    return bool(git.run("rev-list", "-1", "--ignore-missing", "HEAD", "refs/stash", "--branches", "--not", "--remotes"))
