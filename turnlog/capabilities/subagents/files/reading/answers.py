"""This machine's answers to the jobs that ask about its folders. It all blocks."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.folders import FilePage, FileRequest, GitStatus
from turnlog.storage.folders import StateFolder, real_path

from ..git.repository import find_repository
from .pages import read_page
from .visibility import Visibility

_STATUS_SECONDS = 2
_AT_ONCE = 8


def file_page(
    request: FileRequest,
    folder: Path,
    workspaces: Collection[Path],
    state: StateFolder,
    redactor: Redactor,
    private: Collection[Path],
) -> FilePage:
    """The folder must lie in one of the workspaces or in a worktree. An imported session's may be anywhere."""
    folder = real_path(folder)
    tops = [top for top in map(real_path, workspaces) if folder.is_relative_to(top)]
    if state.worktrees in folder.parents:
        tops = [state.worktrees / folder.relative_to(state.worktrees).parts[0]]
    if not tops:
        message = f"The folder {folder} lies in no workspace, so its files are not shown."
        raise TurnlogError(Code.FORBIDDEN, f"{message} Add a [workspaces.NAME] table with that `path` to config.toml.")
    if not folder.is_dir():
        message = f"The folder {folder} is gone. If it was moved, correct the workspace's `path` in config.toml."
        raise TurnlogError(Code.NOT_FOUND, message)
    top = max(tops, key=lambda top: len(top.parts))
    return read_page(Visibility(top, folder, state.root, private), request, redactor)


def git_statuses(workspaces: Collection[Path], state: StateFolder, redactor: Redactor) -> dict[str, GitStatus]:
    """By path, of those that are in a repository."""

    def status(folder: Path) -> GitStatus | None:
        found = None
        with suppress(TurnlogError, OSError):
            if repository := find_repository(folder):
                branch = redactor.label(repository.head.branch)
                found = GitStatus(branch, None)
                found = GitStatus(branch, repository.is_dirty(state.root, seconds=_STATUS_SECONDS))
        return found

    with ThreadPoolExecutor(_AT_ONCE) as threads:
        pairs = zip(workspaces, threads.map(status, workspaces), strict=True)
        return {str(folder): found for folder, found in pairs if found}
