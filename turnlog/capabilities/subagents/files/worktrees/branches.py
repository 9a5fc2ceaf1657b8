"""Where a session's worktree starts, and on which branch."""

import os
import re
from dataclasses import dataclass

from turnlog.model.errors import Code, TurnlogError, quoted

from ..git.remotes import Remote
from ..git.repository import Repository
from ..git.runner import Git
from .record import WorktreeRecord

_BRANCH = re.compile(r"refs/(?:heads|remotes/[^/]+)/(.+)")


@dataclass(frozen=True, slots=True, kw_only=True)
class Wanted:
    branch: str | None = None
    base: str | None = None
    remote: Remote | None = None
    """Where else a `base` may be."""


@dataclass(frozen=True, slots=True)
class Base:
    commit: str
    branch: str | None


def _is_branch_name(git: Git, name: str) -> bool:
    plain = not name.startswith(("-", "refs/")) and name not in ("HEAD", "@")
    return plain and git.attempt("check-ref-format", f"refs/heads/{name}").code == 0


def _is_taken(git: Git, name: str) -> bool:
    """git cannot have both a branch and branches below it."""
    names = os.fsdecode(git.run("for-each-ref", "--format=%(refname:lstrip=2)/", "refs/heads")).splitlines()
    return any(each.startswith(f"{name}/") or f"{name}/".startswith(each) for each in names)


def _local_base(repository: Repository, wanted: Wanted) -> tuple[str | None, str | None]:
    """The commit and the branch that the base names here. One that is not here may still be the remote's branch."""
    git, base = repository.git, wanted.base
    if base is None:
        return repository.head.commit, repository.head.branch
    # No name that git can be asked for starts with a dash.
    commit = None if base.startswith("-") else git.commit_of(f"{base}^{{commit}}")
    if commit:
        named = _BRANCH.match(os.fsdecode(git.attempt("rev-parse", "--verify", "--symbolic-full-name", base).output))
        return commit, named[1] if named and named[1] != "HEAD" else None
    if wanted.remote and _is_branch_name(git, base):
        return None, base.removeprefix(f"{wanted.remote.name}/")
    raise _no_base(base, "")


def _no_base(base: str, more: str) -> TurnlogError:
    return TurnlogError(Code.NOT_FOUND, f"The `base` {quoted(base)} is no commit or branch of the repository{more}.")


def goes_on(wanted: Wanted, base_branch: str | None) -> bool:
    """Whether the session is to add to its base's branch, as to a pull request's."""
    return bool(wanted.base and wanted.branch and wanted.branch == base_branch)


def check(repository: Repository, wanted: Wanted) -> None:
    """Raise what can be told without the remote."""
    if wanted.branch and not _is_branch_name(repository.git, wanted.branch):
        advice = "Use one such as fix/refunds, with no spaces and no dash at its start."
        raise TurnlogError(Code.INVALID_REQUEST, f"{quoted(wanted.branch)} cannot be a branch's name. {advice}")
    _, base_branch = _local_base(repository, wanted)
    if wanted.branch:
        local_name(repository.git, "", wanted, base_branch)


def find_base(repository: Repository, wanted: Wanted) -> Base:
    """To go on with a branch, the remote's commits count, unless the local branch has them all."""
    (commit, branch), remote = _local_base(repository, wanted), wanted.remote
    if remote and branch and (commit is None or goes_on(wanted, branch)):
        remote.fetch(branches := remote.branches(), branch)
        if (theirs := branches.tips.get(branch)) and not (commit and repository.git.is_ancestor(theirs, commit)):
            commit = theirs
    if commit is None:
        raise _no_base(wanted.base or "HEAD", ", or of its remote")
    return Base(commit, branch)


def local_name(git: Git, session_id: str, wanted: Wanted, base_branch: str | None) -> str:
    """It is always a new branch, since it goes with the worktree."""
    if wanted.branch and not _is_taken(git, wanted.branch):
        return wanted.branch
    if wanted.branch and not goes_on(wanted, base_branch):
        raise TurnlogError(
            Code.CONFLICT,
            f"The branch {quoted(wanted.branch)} exists, or its name clashes with one that does. Choose another "
            "`branch`, or give it as `base` too, to go on with it.",
        )
    # git cannot have both a branch `turnlog` and branches below it.
    return f"turnlog{'-' if git.commit_of('refs/heads/turnlog') else '/'}{session_id}"


def return_to_own_branch(record: WorktreeRecord) -> None:
    """Bring the session's branch to what is checked out, and check it out, so that a commit moves no other branch."""
    own, head = record.worktree.branch, record.checkout.current_head()
    git = Git(record.root).without_hooks()
    if git.attempt("symbolic-ref", "-q", f"refs/heads/{own}").code == 0:
        message = f"The session's branch {own} has been made another name for a branch, which a commit would move."
        raise TurnlogError(Code.CONFLICT, f"{message} Use `apply` instead.")
    if head.branch == own:
        return
    tip = git.commit_of(f"refs/heads/{own}")
    if not head.commit or (tip not in (None, record.worktree.base_commit) and not git.is_ancestor(tip, head.commit)):
        raise TurnlogError(
            Code.CONFLICT,
            f"The worktree has left the session's branch {own}, and what it has checked out lacks commits of that. "
            f"Have the agent switch back to {own} and merge its work there.",
        )
    git.run("branch", "--force", "--no-track", own, head.commit)
    git.run("symbolic-ref", "HEAD", f"refs/heads/{own}")
