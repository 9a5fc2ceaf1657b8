"""The files below one folder, reached without ever following a symlink."""

import errno
import io
import os
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from .file_state import FileState, parents
from .objects import Objects, object_id

_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class Disk:
    def __init__(self, root: Path) -> None:
        self.root = root

    @contextmanager
    def _folder_of(self, path: str, *, make: bool = False) -> Iterator[tuple[int, str]]:
        """The open folder that holds `path`, and its last name."""
        *folders, name = parts = path.split("/")
        if not {"", ".", "..", ".git"}.isdisjoint(parts):
            raise OSError(errno.EINVAL, "not a path inside the workspace")
        descriptor = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for folder in folders:
                if make:
                    with suppress(FileExistsError):
                        os.mkdir(folder, dir_fd=descriptor)
                outer = descriptor
                descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=outer)
                os.close(outer)
            yield descriptor, name
        finally:
            os.close(descriptor)

    @contextmanager
    def opened(self, path: str) -> Iterator[int]:
        """A descriptor for reading whatever is there, unless that is a symlink. `.` is the root."""
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        if path == ".":
            descriptor = os.open(self.root, flags)
        else:
            with self._folder_of(path) as (folder, name):
                descriptor = os.open(name, flags, dir_fd=folder)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def status(self, path: str) -> os.stat_result | None:
        try:
            with self._folder_of(path) as (folder, name):
                return os.stat(name, dir_fd=folder, follow_symlinks=False)
        except OSError as error:
            if error.errno in _ABSENT:
                return None
            raise

    def look(self, path: str) -> FileState | None:
        """The file or symlink there, without its bytes."""
        found = self.status(path)
        if found is None or not (stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)):
            return None
        return FileState.of(found)

    @contextmanager
    def _open(self, path: str, state: FileState) -> Iterator[tuple[IO[bytes], int]]:
        with self._folder_of(path) as (folder, name):
            if state.is_link:
                target = os.fsencode(os.readlink(name, dir_fd=folder))
                yield io.BytesIO(target), len(target)
            else:
                with os.fdopen(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
                    yield file, state.size

    def identify(self, path: str, state: FileState) -> FileState:
        """Add the id of the file's bytes, without saving them."""
        with self._open(path, state) as (source, size):
            return state._replace(oid=object_id(source, size))

    def save(self, path: str, state: FileState, objects: Objects, known: str | None = None) -> FileState:
        """Add the id of the file's bytes, and save them in `objects` unless that id is `known`."""
        with self._open(path, state) as (source, size):
            oid = object_id(source, size)
            if oid != known and not objects.has(oid):
                source.seek(0)
                oid = objects.add(source, size)
        return state._replace(oid=oid)

    def saved(self, path: str, objects: Objects) -> FileState | None:
        """Save the file that is there now, however large."""
        state = self.look(path)
        return state and self.save(path, state, objects)

    def write(self, path: str, state: FileState, content: Iterable[bytes], draft: str) -> None:
        """Replace a file atomically, by writing it under the name `draft` first."""
        present = self.look(path)
        with self._folder_of(path, make=True) as (folder, name):
            try:
                if state.is_link:
                    os.symlink(b"".join(content), draft, dir_fd=folder)
                else:
                    fresh = 0o777 if state.mode & stat.S_IXUSR else 0o666
                    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, fresh, dir_fd=folder)
                    with os.fdopen(descriptor, "wb") as file:
                        if (permissions := _permissions(state, present)) is not None:
                            os.fchmod(descriptor, permissions)
                        file.writelines(content)
                        file.flush()
                        os.fsync(descriptor)
                if (found := self.status(path)) and stat.S_ISDIR(found.st_mode):
                    _remove_empty_folders(folder, name)
                os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=folder)

    def remove(self, path: str) -> None:
        if self.look(path):
            with self._folder_of(path) as (folder, name):
                os.unlink(name, dir_fd=folder)

    def prune(self, path: str, keep: Collection[str]) -> None:
        """Remove the folders above `path` that are empty."""
        for parent in parents(path):
            if parent in keep:
                return
            with suppress(OSError), self._folder_of(parent) as (folder, name):
                os.rmdir(name, dir_fd=folder)

    def obstacle(self, path: str, leaving: Collection[str]) -> str | None:
        """What would still be in the way of a file at `path`, once the files in `leaving` are gone."""
        for parent in parents(path):
            if (found := self.status(parent)) and not stat.S_ISDIR(found.st_mode) and parent not in leaving:
                return parent
        if (found := self.status(path)) is None or self.look(path):
            return None
        if not stat.S_ISDIR(found.st_mode):
            return path
        for child in (self.root / path).iterdir():
            inside = f"{path}/{child.name}"
            if child.name == ".git":
                return inside
            if inside not in leaving and (blocker := inside if self.look(inside) else self.obstacle(inside, leaving)):
                return blocker
        return None


def _permissions(state: FileState, present: FileState | None) -> int | None:
    """The saved permissions, or else those of the file that is replaced, with the right executable bit."""
    if state.mtime:
        return stat.S_IMODE(state.mode)
    if present is None or present.is_link:
        return None
    held = stat.S_IMODE(present.mode)
    if present.git_mode == state.git_mode:
        return held
    return held | (held & 0o444) >> 2 if state.mode & stat.S_IXUSR else held & ~0o111


def _remove_empty_folders(folder: int, name: str) -> None:
    for _, inner, _, descriptor in os.fwalk(name, topdown=False, dir_fd=folder):
        for each in inner:
            os.rmdir(each, dir_fd=descriptor)
    os.rmdir(name, dir_fd=folder)
