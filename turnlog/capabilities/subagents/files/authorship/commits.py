"""The commits that a run's agent made, and not those that it fetched or checked out, nor a person's."""

import re

from ..git.repository import Head, Repository
from .writers import Writers

_NANOS = 1_000_000_000
_MOST = 200
_MAKES = re.compile(
    r"(?:commit|cherry-pick|revert|am)(?: \(\w+\))?: (?!fast-forward$)"
    r"|(?:rebase|pull)[^:]* \((?:pick|reword|edit|squash|fixup|continue|merge)\): (?!fast-forward$)"
    r"|(?:merge|pull)[^:]*: Merge made by"
)
_ENTRY = re.compile(r"^(\w+) HEAD@\{(\d+)\} (.*)", re.MULTILINE)


def commits_made(repository: Repository, after: Head, began: int, writers: Writers) -> tuple[str, ...]:
    """Oldest first. They are read from HEAD's reflog, whose times are whole seconds."""
    before, moves = repository.head, repository.moves_of_head()
    if not (after.commit and writers.calls) or moves == 0 or (moves is None and after == before):
        return ()
    git, since = repository.git, began // _NANOS
    options = "--no-show-signature", "--date=unix", f"-{moves or 5 * _MOST}", "--format=%H %gd %gs"
    entries = _ENTRY.findall(
        git.attempt("log", "--walk-reflogs", *options, "HEAD", "--").output.decode(errors="replace")
    )
    made = [
        commit
        for commit, at, action in reversed(entries)
        if int(at) >= since
        and _MAKES.match(action)
        and any(writers.commands(max(began, int(at) * _NANOS), (int(at) + 1) * _NANOS))
    ]
    if made and moves is None and before.commit:  # one may be from earlier in the second in which the run began
        new = git.attempt("rev-list", *made, "--not", before.commit, "--").output.decode().split()
        made = [commit for commit in made if commit in new]
    return tuple(dict.fromkeys(made))[-_MOST:]
