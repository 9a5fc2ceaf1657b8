"""Paths as they are typed at a terminal, where one may start from the current folder."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from turnlog.model.errors import Code, TurnlogError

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
    readings = list(_readings(history, typed, arguments["workspace"]))
    found = next((each for each in readings if finds_some(**arguments | each[0])), None)
    filters, meaning = found or readings[0]
    if found is None or not ("workspace" in filters or filters["path"].startswith("/")):
        note(f"{typed} is taken as {meaning}.")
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
    if not holding and (top := next((each for each in path.parents if (each / ".git").exists()), None)):
        yield (
            {"path": str(path.relative_to(top))},
            f"{path.relative_to(top)} in any run's folder, since it is in no workspace",
        )
