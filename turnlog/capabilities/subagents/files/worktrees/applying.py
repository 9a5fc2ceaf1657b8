"""Merging a worktree's work into its workspace."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from turnlog.model.errors import Code, TurnlogError

from ..snapshots.disk import Disk
from ..snapshots.file_state import Edit, Edits, FileState, effective, named
from ..snapshots.objects import Objects
from ..snapshots.patches import renames
from ..undo.atomic_edits import obstacles
from ..undo.merging import Unmergeable, merge
from .left_behind import LeftBehind
from .record import WorktreeRecord
from .work import Work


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


def plan(work: Work, objects: Objects) -> ApplyPlan:
    disk, inside = Disk(Path(work.record.workspace)), work.inside
    edits: Edits = {}
    conflicts = []
    for path, (base, theirs) in inside.items():
        ours = disk.saved(path, objects)
        try:
            edits[path] = Edit(ours, _readable(merge(base, ours, theirs, objects)))
        except Unmergeable:
            conflicts.append(path)
    if deleted := {path for path in conflicts if inside[path].after is None}:
        # The user's edits follow a file that the session has renamed.
        for old, new in renames(inside, objects).items():
            if old in deleted and new in edits and edits[new].before is None:
                with suppress(Unmergeable):
                    ours = disk.saved(old, objects)
                    edits[new] = Edit(None, merge(inside[old].before, ours, inside[new].after, objects))
                    edits[old] = Edit(ours, None)
                    conflicts.remove(old)
    edits = effective(edits)
    return ApplyPlan(edits, sorted({*conflicts, *obstacles(disk, edits)}))


def _readable(state: FileState | None) -> FileState | None:
    if state and not state.oid:
        raise Unmergeable
    return state


def applied(work: Work, left: LeftBehind) -> WorktreeRecord:
    """The record once the work is applied. Commits that the diff did not stand for stay the session's own."""
    record = work.record.with_settled({work.record.prefix + path: edit.after for path, edit in work.inside.items()})
    commit = record.applied_commit if left.commits else record.checkout.current_head().commit
    return replace(record, applied_diff=work.diff_id(), applied_commit=commit)
