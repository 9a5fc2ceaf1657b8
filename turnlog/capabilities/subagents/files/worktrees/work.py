"""What is new in a worktree, whoever wrote it: all that differs from its start and is not yet settled."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..git.runner import Git, check_version, fields
from ..snapshots import capture
from ..snapshots.disk import Disk
from ..snapshots.file_state import Edit, Edits, FileState, effective, same
from ..snapshots.git_copies import fetch
from ..snapshots.objects import Objects
from ..undo.merging import Unmergeable, merge
from .record import WorktreeRecord


@dataclass(frozen=True, slots=True)
class Work:
    record: WorktreeRecord
    """With the commits that the worktree now shares with its workspace settled."""
    edits: Edits
    """Relative to the repository."""
    repositories: list[str]
    changed: Edits = field(default_factory=dict)
    """All that differs from the start, applied or not, but for what only turnlog's own steps wrote."""

    @property
    def inside(self) -> Edits:
        """The edits in the workspace, relative to it. They are the session's diff, and what `apply` merges."""
        prefix = self.record.prefix
        return {path.removeprefix(prefix): edit for path, edit in self.edits.items() if path.startswith(prefix)}

    @property
    def outside(self) -> list[str]:
        return [path for path in self.edits if not path.startswith(self.record.prefix)]

    @property
    def by_own_steps(self) -> list[str]:
        """The workspace's files that only turnlog's own steps have changed, such as a check that formats them."""
        prefix, paths = self.record.prefix, self.record.overwritten.keys() - self.edits.keys()
        return [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]

    def diff_id(self) -> str:
        """The same whether or not large files were saved."""
        return self._id_of(self.inside, self.record.prefix)

    def contents_id(self) -> str:
        return self._id_of(dict(self.changed), "")

    def _id_of(self, edits: Edits, prefix: str) -> str:
        disk = Disk(self.record.root)
        for path, (before, after) in edits.items():
            if after and not after.oid:
                with suppress(OSError):
                    edits[path] = Edit(before, disk.identify(prefix + path, after))
        return edits_id(effective(edits))


def edits_id(edits: Edits) -> str:
    """It covers each file's name, mode and bytes, before and after. Size and time stand for unknown bytes."""
    sides = {
        path: [state and (state.git_mode, state.oid or (state.size, state.mtime)) for state in edit]
        for path, edit in edits.items()
    }
    return hashlib.sha256(json.dumps(sides, sort_keys=True).encode()).hexdigest()[:32]


def find_work(record: WorktreeRecord, objects: Objects, *, whole: bool) -> Work:
    """It changes nothing but `objects`. With `whole`, files of any size are saved there, as a merge needs."""
    assert record.start
    check_version()
    git, disk = Git(record.root), Disk(record.root)
    # A file that was added to git by force is work, though it is ignored.
    added = ("diff-index", "--cached", "-z", "--name-only", "--diff-filter=A", record.worktree.base_commit, "--")
    forced = fields(git.run(*added))
    difference = capture.compare(record.start, objects, whole=whole, also=forced)
    record, edits = _caught_up(_with_arrivals(record, objects), objects), dict(difference.edits)
    for path, settled in record.settled.items():
        now = disk.look(path)
        edits[path] = Edit(settled, now if same(settled, now) else now and disk.save(path, now, objects))
    workspace = Disk(Path(record.workspace))
    for path, original in record.before_own_steps.items():
        now = edits[path].after
        if same(original, now):  # taking back what a step wrote is no work either
            del edits[path]
        elif original is None and not same(*edits[path]) and not workspace.look(path.removeprefix(record.prefix)):
            edits[path] = Edit(None, now)  # it can only be brought whole
    # A file that a sparse checkout leaves out has not been deleted.
    left_out = {row[2:] for row in fields(git.run("ls-files", "-z", "-t")) if row.startswith("S ")}
    edits = effective({path: edit for path, edit in edits.items() if edit.after or path not in left_out})
    private = set(record.private).difference(forced)
    edits = {path: edit for path, edit in edits.items() if path not in private}
    hidden = private.union(record.before_own_steps).difference(edits)
    changed = {
        path: edit
        for path, edit in difference.edits.items()
        if path not in hidden and (edit.after or path not in left_out)
    }
    return Work(record, edits, difference.repositories, changed)


def arrivals(record: WorktreeRecord, objects: Objects) -> dict[str, list[FileState | None]]:
    """The results of the inherited edits that the workspace has by now, oldest first.

    One that was delivered still counts once the user has edited its lines, but not once they have taken it back.
    """
    workspace = Disk(Path(record.workspace))
    arrived: dict[str, list[FileState | None]] = {}
    for path in record.inherited.keys() - record.before_own_steps:
        with suppress(OSError):  # then it stays work, which hides nothing
            ours = workspace.saved(path.removeprefix(record.prefix), objects)
            for before, after in record.inherited[path]:
                try:
                    there = same(merge(before, ours, after, objects), ours)
                except Unmergeable:
                    there = any(same(after, each) for each in record.delivered.get(path, ()))
                if there:
                    arrived.setdefault(path, []).append(after)
    return arrived


def _with_arrivals(record: WorktreeRecord, objects: Objects) -> WorktreeRecord:
    """The record, updated so that inherited changes which the workspace has by now are no longer new work."""
    return record.with_settled({path: states[-1] for path, states in arrivals(record, objects).items()})


def _caught_up(record: WorktreeRecord, objects: Objects) -> WorktreeRecord:
    """The record, updated so that commits that both sides now share, as after a merge, are no longer new work."""
    assert record.start
    git, earlier = Git(record.root), record.shared_commit or record.worktree.base_commit
    users = Git(Path(record.workspace)).commit_of("HEAD") or earlier
    shared = git.attempt("merge-base", "HEAD", users).output.decode().strip() or earlier
    if shared == earlier or not git.is_ancestor(earlier, shared):
        return record
    rows = fields(git.run("diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=all", earlier, shared))
    changed = {path: row[1:].split() for row, path in zip(rows[::2], rows[1::2], strict=True)}
    copies = fetch(sorted({oid for row in changed.values() for oid in row[2:4]}), record.start.baseline, objects)

    def state(mode: str, oid: str) -> FileState | None:
        return copies[oid]._replace(mode=int(mode, 8)) if oid in copies else None

    settled = {}
    for path, (old_mode, new_mode, old_oid, new_oid, _) in changed.items():
        old, new = state(old_mode, old_oid), state(new_mode, new_oid)
        try:
            settled[path] = merge(old, record.settled.get(path, old), new, objects)
        except Unmergeable:
            settled[path] = new
    return replace(record.with_settled(settled), shared_commit=shared)


def after_own_step(record: WorktreeRecord, written: Edits) -> WorktreeRecord:
    """The record once one of turnlog's own steps has run, with the files settled that only the step changed."""
    originals = {path: edit.before for path, edit in written.items()} | record.before_own_steps
    return replace(
        record,
        settled=record.settled | {path: edit.after for path, edit in written.items()},
        from_setup=[path for path, original in originals.items() if original is None],
        overwritten={path: original for path, original in originals.items() if original},
    )
