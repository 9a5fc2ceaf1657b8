"""Bringing a worktree's changes to its workspace, and telling whether any are left."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from turnlog.model.errors import Code, TurnlogError

from ..git.runner import Git, fields
from ..snapshots import capture
from ..snapshots.disk import Disk
from ..snapshots.file_state import Edit, Edits, FileState, effective, named, same
from ..snapshots.git_copies import fetch
from ..snapshots.objects import Objects
from ..snapshots.patches import renames
from ..undo.atomic_edits import obstacles
from ..undo.merging import Unmergeable, merge
from .checkouts import WorktreeRecord


@dataclass(frozen=True, slots=True)
class Work:
    """What is new in a worktree."""

    inside: Edits
    """Relative to the workspace."""
    outside: list[str]
    """Changed files of the repository that lie outside the workspace."""
    repositories: list[str]


@dataclass(frozen=True, slots=True)
class ApplyPlan:
    edits: Edits
    conflicts: list[str]

    def checked(self, workspace: Path) -> Edits:
        if self.conflicts:
            raise TurnlogError(
                Code.CONFLICT,
                f"Nothing was applied: the session's changes conflict with those in {workspace}, in "
                f"{named(self.conflicts)}. Undo your own changes to those files, or commit them and have the agent "
                "merge your branch. Then apply again.",
            )
        return self.edits


def caught_up(record: WorktreeRecord, workspace: Path, objects: Objects) -> WorktreeRecord:
    """The record, updated so that commits that both sides now share, as after a merge, are no longer new work."""
    assert record.start
    git, earlier = Git(record.root), record.shared_commit or record.worktree.base_commit
    users = Git(workspace).commit_of("HEAD") or earlier
    shared = git.attempt("merge-base", "HEAD", users).output.decode().strip() or earlier
    if shared == earlier or git.attempt("merge-base", "--is-ancestor", earlier, shared).code:
        return record
    rows = fields(git.run("diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=all", earlier, shared))
    changed = {path: row[1:].split() for row, path in zip(rows[::2], rows[1::2], strict=True)}
    copies = fetch(sorted({oid for row in changed.values() for oid in row[2:4]}), record.start.baseline, objects)

    def state(mode: str, oid: str) -> FileState | None:
        return copies[oid]._replace(mode=int(mode, 8)) if oid in copies else None

    settled = dict(record.settled)
    for path, (old_mode, new_mode, old_oid, new_oid, _) in changed.items():
        old, new = state(old_mode, old_oid), state(new_mode, new_oid)
        try:
            settled[path] = merge(old, settled.get(path, old), new, objects)
        except Unmergeable:
            settled[path] = new
    return replace(record, settled=settled, shared_commit=shared)


def new_work(record: WorktreeRecord, objects: Objects) -> Work:
    assert record.start
    # A file that was added to git by force is work, though it is ignored.
    added = ("diff-index", "--cached", "-z", "--name-only", "--diff-filter=A", record.worktree.base_commit, "--")
    also = fields(Git(record.root).run(*added))
    difference = capture.compare(record.start, objects, whole=True, also=also)
    edits, disk = dict(difference.edits), Disk(record.root)
    for path, settled in record.settled.items():
        now = disk.look(path)
        edits[path] = Edit(settled, now if same(settled, now) else now and disk.save(path, now, objects))
    # A file that a sparse checkout leaves out has not been deleted.
    left_out = {row[2:] for row in fields(Git(record.root).run("ls-files", "-z", "-t")) if row.startswith("S ")}
    edits = effective({path: edit for path, edit in edits.items() if edit.after or path not in left_out})
    inside = {path.removeprefix(record.prefix): edits[path] for path in edits if path.startswith(record.prefix)}
    return Work(inside, [path for path in edits if not path.startswith(record.prefix)], difference.repositories)


def plan(work: Work, record: WorktreeRecord, workspace: Path, objects: Objects) -> ApplyPlan:
    disk, from_setup = Disk(workspace), set(record.from_setup)
    edits: Edits = {}
    conflicts = []
    for path, (base, theirs) in work.inside.items():
        ours = disk.saved(path, objects)
        if ours is None and record.prefix + path in from_setup:
            base = None
        try:
            edits[path] = Edit(ours, _readable(merge(base, ours, theirs, objects)))
        except Unmergeable:
            conflicts.append(path)
    if deleted := {path for path in conflicts if work.inside[path].after is None}:
        # The user's edits follow a file that the session has renamed.
        for old, new in renames(work.inside, objects).items():
            if old in deleted and new in edits and edits[new].before is None:
                with suppress(Unmergeable):
                    ours = disk.saved(old, objects)
                    edits[new] = Edit(None, merge(work.inside[old].before, ours, work.inside[new].after, objects))
                    edits[old] = Edit(ours, None)
                    conflicts.remove(old)
    edits = effective(edits)
    return ApplyPlan(edits, sorted({*conflicts, *obstacles(disk, edits)}))


def _readable(state: FileState | None) -> FileState | None:
    if state and not state.oid:
        raise Unmergeable
    return state


def applied(record: WorktreeRecord, work: Work) -> WorktreeRecord:
    brought = {record.prefix + path: edit.after for path, edit in work.inside.items()}
    from_setup = [path for path in record.from_setup if path not in brought]
    commit = Git(record.root).commit_of("HEAD")
    return replace(record, settled=record.settled | brought, from_setup=from_setup, applied_commit=commit)


def left_behind(work: Work, record: WorktreeRecord) -> Iterator[str]:
    """Work that `apply` cannot bring."""
    if work.outside:
        yield f"changes outside the workspace ({named(work.outside)})"
    if busy := _repositories_with_work(work, record):
        yield f"commits or changes inside submodules or nested repositories ({named(busy)})"
    if commits := stray_commits(record):
        yield commits


def stray_commits(record: WorktreeRecord) -> str | None:
    """Commits that only the session's branch holds, and that are not checked out in its worktree."""
    if not Path(record.common).is_dir():
        return None
    branch = record.worktree.branch
    checked_out = Git(record.root).commit_of("HEAD") if record.present else None
    known = filter(None, [record.worktree.base_commit, record.applied_commit, checked_out])
    elsewhere = (*known, f"--exclude={branch}", "--branches", "--remotes", "--tags")
    found = record.repository_git.run(
        "rev-list", "-1", "--ignore-missing", f"refs/heads/{branch}", "--not", *elsewhere, "--"
    )
    return f"commits on the branch {branch}" if found else None


def _repositories_with_work(work: Work, record: WorktreeRecord) -> set[str]:
    assert record.start and record.start.baseline.repository
    busy = set()
    for path in work.repositories:
        git = Git(record.root / path)
        if (git.folder / ".git").exists() and (_has_own_commits(git) or git.run("status", "--porcelain")):
            busy.add(path)
    # A submodule's commits lie with the worktree's own git folder, and go with it, checked out or not.
    modules = Path(record.start.baseline.repository.directory, "modules")
    for folder, inner, names in os.walk(modules):
        if "HEAD" in names and "objects" in inner:
            inner[:] = {"modules"}.intersection(inner)
            if _has_own_commits(Git(Path(folder), {"GIT_DIR": folder, "GIT_WORK_TREE": folder})):
                busy.add(str(Path(folder).relative_to(modules)))
    return busy


def _has_own_commits(git: Git) -> bool:
    return bool(git.run("rev-list", "-1", "--ignore-missing", "HEAD", "refs/stash", "--branches", "--not", "--remotes"))
