"""A frozen copy of git's index, and which files differ from it.

The copy lies in a repository of our own, so a commit or a checkout in mid-turn does not move it, and the
user's settings, hooks and filters do not apply. A folder that is no repository has an empty one.
"""

import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from turnlog.model.errors import Code, TurnlogError
from turnlog.model.limits import MIB
from turnlog.storage.folders import private_folder

from ..git.repository import Repository
from ..git.runner import Git, Running, as_variables, fields, joined, make_private_git, private_git
from .file_state import FileState, parents

MOST_FILES = 100_000
_LISTING_BYTES = 16 * MIB
_LISTING_SECONDS = 20
_GITLINK = "160000"
_FEW_PATHS = 100
_SIZES = re.compile(rb"([^\0]+)\0(?:  .*\n){4}  size: (\d+)\t.*\n")


@dataclass(frozen=True, slots=True)
class Listing:
    differing: dict[str, FileState | None]
    """Paths that may not be as in the index, with what the index has for them."""
    repositories: list[str]
    """Submodules and nested repositories, which git does not look into."""
    folders: list[str]
    """Folders that hold no tracked file."""
    git_errors: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Baseline:
    directory: str
    folder: str
    repository: Repository | None
    hidden: str | None
    """turnlog's own state folder, where it lies inside `folder`."""

    def freeze(self) -> None:
        directory = private_folder(Path(self.directory))
        make_private_git(directory, self.repository.object_format if self.repository else "sha1")
        if self.repository is None:
            return
        source = Path(self.repository.directory)
        with suppress(FileNotFoundError):
            shutil.copyfile(Path(self.repository.common, "info/exclude"), directory / "info/exclude")
        with suppress(FileNotFoundError), (source / "index").open("rb") as index:
            (directory / "index").write_bytes(index.read())
            # git distrusts the entries that are as new as the index file, so its time must be kept.
            written = os.fstat(index.fileno()).st_mtime_ns
            os.utime(directory / "index", ns=(written, written))
        for shared in source.glob("sharedindex.*"):
            shutil.copyfile(shared, directory / shared.name)

    @property
    def _prefix(self) -> str:
        return self.repository.prefix if self.repository else ""

    @property
    def git(self) -> Git:
        variables = {"GIT_WORK_TREE": self.repository.top if self.repository else self.folder}
        if self.repository:
            if (objects := Path(self.repository.common, "objects")).is_dir():
                variables["GIT_OBJECT_DIRECTORY"] = str(objects)
            settings = {name: value for name, value in self.repository.settings.items() if name != "core.autocrlf"}
            variables |= as_variables(settings)
        return private_git(Path(self.directory), Path(self.folder), **variables)

    @property
    def _others(self) -> list[str]:
        others = ["ls-files", "-z", "--others", "--exclude-standard"]
        if self.hidden:
            others.append("--exclude=/" + re.sub(r"([\\*?\[ ])", r"\\\1", self._prefix + self.hidden))
        return others

    def listing(self, *, with_folders: bool = False) -> Listing:
        git, others = self.git, self._others
        # Asking for folders hides the files in them, but often there are none, and one walk is enough.
        with git.start(*others, *(["--directory"] if with_folders else []), seconds=_LISTING_SECONDS) as walk:
            differing = dict(self._modified()) if self.repository else {}
            untracked, git_errors = self._paths(walk)
        folders = [path.rstrip("/") for path in untracked if path.endswith("/")] if with_folders else []
        # Nor does git name a folder that has taken the place of a tracked file.
        folders += [path for path in differing if with_folders and Path(self.folder, path).is_dir()]
        if folders:
            with git.start(*others, seconds=_LISTING_SECONDS) as walk:
                untracked, git_errors = self._paths(walk)
        differing |= {path: None for path in untracked if not path.endswith("/")}
        if self.hidden:
            differing = {path: state for path, state in differing.items() if not path.startswith(self.hidden + "/")}
        nested = {path.rstrip("/") for path in untracked if path.endswith("/")}.union(self._submodules())
        return Listing(differing, sorted(nested), self._folders_below(folders, untracked), git_errors)

    def _modified(self) -> Iterator[tuple[str, FileState | None]]:
        reply = self.git.attempt("diff-files", "-z", "-0", "--relative", "--ignore-submodules=all", "--", ".")
        rows = fields(reply.checked())
        found = [(path, *row[1:].split()[0:3:2]) for row, path in zip(rows[::2], rows[1::2], strict=True)]
        if reply.errors:
            # It passes over files that it cannot reach, such as those behind a symlink that points at itself.
            for row in fields(self.git.run("ls-files", "-z", "-t", "--stage", "--deleted")):
                if row.startswith("R "):
                    found.append((row.partition("\t")[2], *row.split()[1:3]))
        for path, mode, oid in found:
            if mode != _GITLINK:
                yield path, FileState(int(mode, 8), oid) if int(mode, 8) else None

    def _paths(self, walk: Running) -> tuple[list[str], str]:
        reply = walk.reply(_LISTING_BYTES)
        paths = fields(reply.checked())
        if reply.cut or len(paths) > MOST_FILES:
            raise TurnlogError(
                Code.LIMIT_EXCEEDED,
                f"the folder has too many files that git neither tracks nor ignores (the limit is {MOST_FILES:,}). "
                "List some in a .gitignore file.",
            )
        return paths, reply.errors

    def _submodules(self) -> Iterator[str]:
        if self.repository and (modules := Path(self.repository.top, ".gitmodules")).is_file():
            listed = self.git.attempt("config", "-z", "--file", str(modules), "--get-regexp", r"\.path$").output
            for path in (setting.partition("\n")[2] for setting in fields(listed)):
                inside = path.startswith(self._prefix) and not path.startswith("/") and ".." not in path.split("/")
                if inside and Path(self.repository.top, path, ".git").exists():
                    yield path.removeprefix(self._prefix)

    def _folders_below(self, tops: list[str], untracked: list[str]) -> list[str]:
        """`tops` and the folders in them, without walking through those that are full of ignored files."""
        used = {".", *(parent for path in untracked for parent in parents(path.rstrip("/")))} if tops else set()
        found = list(tops)
        for folder in found:
            with suppress(OSError), os.scandir(Path(self.folder, folder)) as scan:
                children = list(scan)
                inner = [child.name for child in children if child.is_dir(follow_symlinks=False)]
                if len(found) < MOST_FILES and (folder in used or len(inner) == len(children)):
                    found += [f"{folder}/{name}".removeprefix("./") for name in inner if name != ".git"]
        return found

    def sizes(self, paths: Collection[str]) -> dict[str, int]:
        """How long tracked files were on disk when git last saw them, modulo 2**32."""
        wanted = paths if len(paths) <= _FEW_PATHS else ()
        listed = self.git.run("--literal-pathspecs", "ls-files", "-z", "--debug", "--", *wanted)
        return {os.fsdecode(path): int(size) for path, size in _SIZES.findall(listed)}

    def oids(self) -> list[str]:
        """The ids of the tracked files' contents."""
        return [row.split()[1] for row in fields(self.git.run("ls-files", "-z", "--stage"))]

    def ignored(self) -> list[str]:
        """The files that are ignored now, and with a slash the folders that are ignored whole."""
        with self.git.start(*self._others, "--ignored", "--directory", seconds=_LISTING_SECONDS) as walk:
            paths = fields(walk.reply(_LISTING_BYTES).checked())
        # git also names a folder that merely has nothing else in it.
        holders = {f"{parent}/" for path in paths for parent in parents(path.rstrip("/"))}
        return [path for path in paths if path not in holders and path != "./"]

    def ignored_among(self, paths: list[str]) -> list[str]:
        reply = self.git.attempt("check-ignore", "-z", "--stdin", stdin=joined([f"./{path}" for path in paths]))
        return [path.removeprefix("./") for path in fields(reply.output)]
