"""Which files of a folder a client may see: none outside it, and no `.git`, `.env` or ignored file. It all blocks."""

import os
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from turnlog.model.errors import Code, TurnlogError, quoted
from turnlog.model.folders import ENV_FILE
from turnlog.storage.folders import lies_in, real_path

from ..git.repository import find_repository
from ..git.runner import Git, as_variables, fields, joined, make_private_git, private_git
from ..snapshots.file_state import parents


def _is_private(name: str) -> bool:
    return name.casefold() == ".git" or bool(ENV_FILE.fullmatch(name))


@dataclass(frozen=True, slots=True)
class Visibility:
    """The rules for one folder. They apply from `top`, the workspace or worktree, in which it may lie deep."""

    top: Path
    folder: Path
    state: Path
    """turnlog's own folder, which may lie in a workspace."""
    private: Collection[Path]
    """Copies of files that the workspace ignores."""

    def locate(self, typed: str) -> Path:
        """Where a path leads, with all links followed. A refusal does not tell whether anything is there."""

        def refusal(why: str) -> TurnlogError:
            return TurnlogError(Code.FORBIDDEN, f"{quoted(typed)} is not shown: {why}.")

        found = real_path(self.folder / typed)
        if not found.is_relative_to(self.folder):
            raise refusal("it leads out of the folder. Give a path inside it, such as src/app.py")
        steps = found.relative_to(self.top).parts
        if any(map(_is_private, (*steps, Path(typed).name))):
            raise refusal("`.git` and `.env` files may hold secrets")
        if self._is_state(found):
            raise refusal("it lies in turnlog's own folder")
        if found in self.private:
            raise refusal("git ignores it in the workspace, and such files may hold secrets")
        above = self.top
        for number, step in enumerate(steps):
            # A submodule or a nested repository has rules of its own, and must itself pass those around it.
            if number == len(steps) - 1 or os.path.lexists(self.top.joinpath(*steps[: number + 1], ".git")):
                here = self.top.joinpath(*steps[:number], step)
                if ignored(above, [here.relative_to(above).as_posix()]):
                    raise refusal("git ignores it, and such files may hold secrets")
                above = here
        return found

    def shown(self, folder: Path, names: Collection[str]) -> set[str]:
        """Which entries of a folder that `locate` gave."""
        hidden = {self.state, *self.private}
        names = [name for name in names if not (_is_private(name) or folder / name in hidden)]
        base = next(each for each in (folder, *folder.parents) if each == self.top or os.path.lexists(each / ".git"))
        paths = {(folder / name).relative_to(base).as_posix(): name for name in names}
        return set(names).difference(paths[path] for path in ignored(base, list(paths)))

    def _is_state(self, path: Path) -> bool:
        return lies_in(path, self.state) and not lies_in(self.top, self.state)


def ignored(folder: Path, paths: Sequence[str]) -> set[str]:
    """The paths that git ignores, and that neither are nor hold a tracked file. A plain folder's rules count too."""
    if not paths:
        return set()
    if find_repository(folder) is None:
        with tempfile.TemporaryDirectory() as directory:
            make_private_git(Path(directory))
            either_case = as_variables({"core.ignoreCase": "true"})
            return _matched(private_git(Path(directory), folder, GIT_WORK_TREE=str(folder), **either_case), paths)
    if not (matched := _matched(Git(folder), paths)):
        return matched
    shared = os.path.commonpath(list(matched)) or "."
    tracked = fields(Git(folder).run("--literal-pathspecs", "ls-files", "-z", "--", shared))
    return matched.difference(tracked, *map(parents, tracked))


def _matched(git: Git, paths: Sequence[str]) -> set[str]:
    # With the index, git would take a name such as `[a].log` for a glob, and call it tracked if `a.log` is.
    reply = git.attempt("check-ignore", "--no-index", "-z", "--stdin", stdin=joined([f"./{path}" for path in paths]))
    return set() if reply.code == 1 else {path.removeprefix("./") for path in fields(reply.checked())}
