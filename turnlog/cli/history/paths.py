"""Paths as they are typed at a terminal, where one may start from the current folder."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from turnlog.model.errors import Code, TurnlogError
from turnlog.model.limits import COUNTED_ROWS

from ..output.terminal import note

if TYPE_CHECKING:
    from turnlog.server.wiring.read_only import CommandHistory


def is_from_here(typed: str) -> bool:
    return f"{typed}/".startswith(("./", "../", "/"))


def from_here(typed: str) -> Path:
    from turnlog.storage.folders import real_path

    try:
        return real_path(typed)
    except FileNotFoundError:
        raise TurnlogError(Code.NOT_FOUND, "The current folder is gone. Give a whole path.") from None


def with_path_from_here(
    history: "CommandHistory", arguments: dict[str, Any], finds_some: Callable[..., bool]
) -> dict[str, Any]:
    """History has a path relative to its run's folder, or whole if it lay outside. So each reading is tried in turn."""
    if not ((typed := arguments["path"]) and is_from_here(typed)):
        return arguments
    readings = partial(_readings, history, typed, arguments["workspace"])
    found = next((each for each in readings() if finds_some(**arguments | each[0])), None)
    filters, meaning = found or next(readings())
    if found is None or not ("workspace" in filters or filters["path"].startswith("/")):
        note(f"{typed} is taken as {meaning}.")
    elif "workspace" in filters:
        root = history.workspaces()[filters["workspace"][0]]
        if _was_touched_without_workspace(history, root, filters["path"]):
            note("Runs that were imported before this was a workspace are left out, until `turnlog import --reparse`.")
    return arguments | filters


def _readings(history: "CommandHistory", typed: str, chosen: tuple[str, ...]) -> Iterator[tuple[dict[str, Any], str]]:
    path = from_here(typed)
    holding = [(root, name) for name, root in history.workspaces().items() if path.is_relative_to(root)]
    for root, name in sorted(holding, reverse=True):
        if not chosen or name in chosen:
            relative = str(path.relative_to(root))
            yield {"path": relative, "workspace": (name,)}, f"{relative} in the workspace {name}"
    for whole in dict.fromkeys((str(path), typed if typed.startswith("/") else str(path))):
        yield {"path": whole}, f"{whole}, which is {'outside the chosen workspace' if holding else 'in no workspace'}"
    for folder in path.parents:
        relative = str(path.relative_to(folder))
        if (not holding and (folder / ".git").exists()) or _was_touched_without_workspace(history, folder, relative):
            yield {"path": relative}, f"{relative} in any run's folder, since the runs in {folder} have no workspace"


def _was_touched_without_workspace(history: "CommandHistory", folder: Path, relative: str) -> bool:
    """As by a run that was imported before its folder became one."""
    from turnlog.model.queries import RunFilter, Window

    rows = history.rows.list_runs(history.owner, RunFilter(path=relative), Window(limit=COUNTED_ROWS)).rows
    return any(row.run.folder == str(folder) and not row.run.workspace for row in rows)
