"""Sessions follow their workspace when its folder is renamed and its `path` is corrected."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from turnlog.model.machines import without_machine
from turnlog.model.records import Session
from turnlog.storage.contract import Store
from turnlog.storage.folders import StateFolder, real_path

from .snapshots.folder import SnapshotFolder, load, save
from .snapshots.receipts import RunRecord


def new_folder(session: Session, workspaces: Mapping[str, Path], state: StateFolder) -> Path | None:
    """Where the session's folder is now, if it has moved. One that is still there stays the session's."""
    old = Path(session.folder or "")
    if not old.is_absolute() or old.is_relative_to(state.worktrees):
        return None
    if old.is_dir():  # a link may lead from the old name to the new one, or the names differ only in case
        new = real_path(old)
        return new if new != old and any(map(new.is_relative_to, workspaces.values())) else None
    workspace = workspaces.get(without_machine(session.workspace))
    if workspace is None or not workspace.is_dir() or old.is_relative_to(workspace):
        return None
    if session.client_id:
        return workspace
    # An imported session may have worked below the workspace, whose old path nothing records.
    lost = sum(not each.exists() for each in old.parents)
    below = (workspace.joinpath(*old.parts[len(old.parts) - count :]) for count in range(lost, -1, -1))
    return next(each for each in below if each.is_dir())


def move(store: Store, state: StateFolder, owner: str, session: Session, folder: Path) -> Session:
    """Point the session and what its reverts need at `folder`. The store comes last, so that this can be repeated."""
    old, new = session.folder or "", str(folder)
    for path in SnapshotFolder.of(state, session.id).runs.glob("[!.]*"):
        if (record := load(RunRecord, path)) and record.folder == old:
            save(path, replace(record, folder=new), synced=True)
    command = session.resume_command
    if command and command.startswith(stale := f"cd {shlex.quote(old)} "):
        command = f"cd {shlex.quote(new)} {command.removeprefix(stale)}"
    store.move_session(owner, session.id, new, command)
    return replace(session, folder=new, resume_command=command)
