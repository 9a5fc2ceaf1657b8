"""Bringing a worktree's changes to its workspace, and telling whether any are left."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from turnlog.model.errors import Code, TurnlogError

from . import snapshots
from .disk import Disk
from .entries import Edit, Edits, Entry, named, real, same
from .git import Git, fields
from .merging import Unmergeable, merge
from .objects import Objects
from .patches import renames
from .rewrites import obstacles
from .worktrees import WorktreeRecord


@dataclass(frozen=True, slots=True)
class Work:
    """What is new in a worktree."""

    inside: Edits
    """Relative to the workspace."""
    outside: list[str]
    """Changed files of the repository that lie outside the workspace."""
    repositories: list[str]


@dataclass(frozen=True, slots=True)
class Plan:
    edits: Edits
    conflicts: list[str]

    def checked(self, workspace: Path) -> Edits:
        if self.conflicts:
            raise TurnlogError(
                Code.CONFLICT,
                f"Nothing was applied: the session's changes conflict with those in {workspace}, in "
                f"{named(self.conflicts)}. Undo or move your own changes there, or have the agent adapt to them, "
                "and apply again.",
            )
        return self.edits


def new_work(record: WorktreeRecord, objects: Objects) -> Work:
    assert record.start
    # A file that was added to git by force is work, though it is ignored.
    added = ("diff-index", "--cached", "-z", "--name-only", "--diff-filter=A", record.worktree.base_commit, "--")
    also = fields(Git(record.root).run(*added))
    difference = snapshots.compare(record.start, objects, whole=True, also=also)
    edits, disk = dict(difference.edits), Disk(record.root)
    for path, settled in record.settled.items():
        now = disk.look(path)
        edits[path] = Edit(settled, now if same(settled, now) else now and disk.save(path, now, objects))
    edits = real(edits)
    inside = {path.removeprefix(record.prefix): edits[path] for path in edits if path.startswith(record.prefix)}
    return Work(inside, [path for path in edits if not path.startswith(record.prefix)], difference.repositories)


def plan(work: Work, record: WorktreeRecord, workspace: Path, objects: Objects) -> Plan:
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
    edits = real(edits)
    return Plan(edits, sorted({*conflicts, *obstacles(disk, edits)}))


def _readable(entry: Entry | None) -> Entry | None:
    if entry and not entry.oid:
        raise Unmergeable
    return entry


def applied(record: WorktreeRecord, work: Work) -> WorktreeRecord:
    brought = {record.prefix + path: edit.after for path, edit in work.inside.items()}
    from_setup = [path for path in record.from_setup if path not in brought]
    commit = Git(record.root).attempt("rev-parse", "-q", "--verify", "HEAD").output.decode().strip()
    return replace(record, settled=record.settled | brought, from_setup=from_setup, applied_commit=commit or None)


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
    known = [record.worktree.base_commit, *filter(None, [record.applied_commit])]
    if record.present:
        known += Git(record.root).attempt("rev-parse", "-q", "--verify", "HEAD").output.decode().split()
    elsewhere = (*known, f"--exclude={branch}", "--branches", "--remotes", "--tags")
    found = record.repository_git.run("rev-list", "-1", "--ignore-missing", f"refs/heads/{branch}", "--not", *elsewhere)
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
