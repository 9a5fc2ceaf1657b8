"""Copying from the repository the earlier contents of files that turned out to change.

A snapshot only points at git's copy of a clean file. Once the file has changed, that copy is made our own, so
no later `git gc` can take it away.
"""

from collections.abc import Mapping
from pathlib import Path

from turnlog.model.limits import MIB

from .baseline import Baseline
from .file_state import Edit, Edits, FileState
from .objects import Objects

_TEXT_BYTES = 64 * MIB


def copy_from_git(edits: Edits, baseline: Baseline, objects: Objects) -> Edits:
    """The same edits, with each file's exact bytes in `objects`, or else with the file marked as not saved."""
    states = [state for edit in edits.values() for state in edit if state]
    wanted = {state.oid for state in states if state.oid and (state.size < 0 or not objects.has(state.oid))}
    if not wanted:
        return edits
    copies = fetch(sorted(wanted), baseline, objects)
    unmeasured = [path for path, edit in edits.items() if edit.before and edit.before.size < 0]
    sizes = baseline.sizes(unmeasured) if unmeasured else {}

    def own(path: str, state: FileState | None) -> FileState | None:
        if state is None or state.oid not in wanted:
            return state
        if (copy := copies.get(state.oid)) is None:
            return state if state.size >= 0 and objects.has(state.oid) else state._replace(oid=None)
        if state.size >= 0:
            return state
        return _as_on_disk(copy._replace(mode=state.mode), sizes.get(path, 0), objects)

    return {path: Edit(own(path, before), own(path, after)) for path, (before, after) in edits.items()}


def fetch(oids: list[str], baseline: Baseline, objects: Objects) -> Mapping[str, FileState]:
    """Our own copies of those blobs that the repository still has, by their ids there."""
    copies: dict[str, FileState] = {}
    if not (baseline.repository and Path(baseline.repository.common).is_dir()):
        return copies
    with baseline.git.start("cat-file", "--batch", stdin="\n".join([*oids, ""]).encode()) as running:
        for oid in oids:
            match running.output.readline().split():
                case [_, b"blob", size]:
                    copies[oid] = FileState(0, objects.add(running.output, int(size)), int(size))
                    running.output.readline()
    return copies


def _as_on_disk(copy: FileState, size: int, objects: Objects) -> FileState:
    """Undo git's conversion of line endings. The size that the file had on disk tells whether there was one."""
    if size in (0, copy.size % 2**32):
        return copy
    if size <= _TEXT_BYTES and copy.size < size:
        expanded = objects.read(copy).replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
        if len(expanded) == size:
            return copy._replace(oid=objects.add_bytes(expanded), size=size)
    return copy._replace(oid=None, size=size)
