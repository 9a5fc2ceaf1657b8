"""A new worktree that starts from the work in another session's. It all blocks.

It has the other's base, commits and files, so that work is its own too: applying the last of a chain brings it all.
"""

from dataclasses import replace
from pathlib import Path

from turnlog.model.errors import Code, TurnlogError

from ..git.runner import Git
from ..snapshots.disk import Disk
from ..snapshots.file_state import Edit, same
from .branches import Base, Wanted
from .checkouts import Worktrees
from .record import WorktreeRecord
from .work import find_work


def create_from(worktrees: Worktrees, session_id: str, folder: Path, wanted: Wanted, source_id: str) -> WorktreeRecord:
    """As `Worktrees.create`. Ignored files, and those that only the other's `setup` wrote, are not taken."""
    source = worktrees.record(source_id)
    if not (source and source.ready and source.present):
        raise TurnlogError(
            Code.DEPENDENCY_FAILED,
            f"This prompt was never sent: it was to start from the worktree of {source_id}, which is gone. "
            "To start from HEAD instead, send the prompt again without that dependency.",
        )
    theirs, ours = worktrees.objects(source_id), worktrees.objects(session_id)
    work = find_work(source, theirs, whole=False)
    base = Base(source.worktree.base_commit, source.base_branch)
    source, record = work.record, worktrees.create(session_id, folder, wanted, base)
    # What the workspace already has of that work is not new here either.
    shared = {path: state for path, state in source.settled.items() if path not in source.before_own_steps}
    there, here = Disk(source.root), Disk(record.root)
    files = {path: there.saved(path, ours) for path in (*shared, *work.edits)}
    inherited = dict(source.inherited)
    for path, edit in work.edits.items():
        if (own := Edit(edit.before, files[path])).saved and path.startswith(source.prefix):
            inherited[path] = [*(each for each in inherited.get(path, ()) if not same(each.after, own.after)), own]
    for state in (*shared.values(), *(state for edits in inherited.values() for edit in edits for state in edit)):
        if state and state.oid and not ours.has(state.oid):
            ours.add_bytes(theirs.read(state))

    # Removals come first, since a file may have to make room for a folder, or a folder for a file.
    for path, state in sorted(files.items(), key=lambda item: item[1] is not None):
        if state is None:
            here.remove(path)
            here.prune(path, ())
        elif not same(state, here.saved(path, ours)):
            here.write(path, state, ours.stream(state), f".turnlog-{session_id}")
    if (head := Git(source.root).commit_of("HEAD")) and head != source.worktree.base_commit:
        git = Git(record.root).without_hooks()
        git.run("update-ref", "HEAD", head)
        git.run("read-tree", "--reset", "HEAD")
    record = replace(
        record, settled=shared, inherited=inherited, delivered=source.delivered, shared_commit=source.shared_commit
    )
    worktrees.keep(session_id, record)
    return record
