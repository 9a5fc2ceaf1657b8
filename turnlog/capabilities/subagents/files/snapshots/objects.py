"""A session's private copies of file contents, kept as git objects so that git can compare them.

They are written here rather than by git, so that they hold the very bytes that were on disk.
"""

import hashlib
import io
import os
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from turnlog.model.errors import Code, TurnlogError
from turnlog.model.limits import MIB
from turnlog.storage.folders import private_folder

from ..git.runner import Git, make_private_git, private_git
from .file_state import FileState


def _chunks(source: IO[bytes], size: int, kind: str) -> Iterator[bytes]:
    yield f"{kind} {size}\0".encode()
    while size:
        if not (chunk := source.read(min(size, MIB))):
            raise OSError("it shrank while it was read")
        size -= len(chunk)
        yield chunk


def object_id(source: IO[bytes], size: int, kind: str = "blob") -> str:
    digest = hashlib.sha1(usedforsecurity=False)
    for chunk in _chunks(source, size, kind):
        digest.update(chunk)
    return digest.hexdigest()


class Objects:
    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def git(self) -> Git:
        if not (self.directory / "HEAD").exists():
            make_private_git(private_folder(self.directory))
        return private_git(self.directory, self.directory)

    def _path(self, oid: str) -> Path:
        return Path(f"{self.directory}/objects/{oid[:2]}/{oid[2:]}")

    def _packed_mark(self, oid: str) -> Path:
        """An empty file, which says without a call to git that the object is in the pack."""
        return Path(f"{self.directory}/packed/{oid}")

    def has(self, oid: str) -> bool:
        return self._path(oid).exists() or self._packed_mark(oid).exists()

    def loose_bytes(self, oid: str) -> int:
        return path.stat().st_size if (path := self._path(oid)).exists() else 0

    def packed_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.directory.glob("objects/pack/*.pack"))

    def pack(self, names: Mapping[str, str]) -> None:
        """Move these objects, each given with a name, into one new pack with all that is packed already.

        Nothing is removed until the new pack is on disk, so each object can be read at any moment.
        """
        folder, marks = private_folder(self.directory / "objects/pack"), private_folder(self.directory / "packed")
        wanted = {**{mark.name: "" for mark in marks.iterdir()}, **{oid: names[oid] for oid in names if self.has(oid)}}
        rows = "".join(f"{oid} {name}\n" for oid, name in wanted.items()).encode()
        packing = ("pack-objects", "-q", "--threads=1", "--depth=1000", "--window-memory=64m", str(folder / "pack"))
        new = f"pack-{self.git().run(*packing, stdin=rows).decode().strip()}"
        for oid in wanted:
            self._packed_mark(oid).touch(0o600)
            self._path(oid).unlink(missing_ok=True)
        for path in folder.iterdir():
            if path.stem != new:
                path.unlink()

    def add(self, source: IO[bytes], size: int, kind: str = "blob") -> str:
        """Keep the next `size` bytes, and give their id."""
        digest, packer = hashlib.sha1(usedforsecurity=False), zlib.compressobj(1)
        descriptor, name = tempfile.mkstemp(dir=private_folder(self.directory))
        try:
            with os.fdopen(descriptor, "wb") as draft:
                for chunk in _chunks(source, size, kind):
                    digest.update(chunk)
                    draft.write(packer.compress(chunk))
                draft.write(packer.flush())
            path = self._path(digest.hexdigest())
            private_folder(path.parent)
            Path(name).replace(path)
        except BaseException:
            Path(name).unlink(missing_ok=True)
            raise
        return digest.hexdigest()

    def add_bytes(self, data: bytes, kind: str = "blob") -> str:
        oid = object_id(io.BytesIO(data), len(data), kind)
        return oid if self.has(oid) else self.add(io.BytesIO(data), len(data), kind)

    def adopt(self, oid: str, other: "Objects") -> None:
        """Take that object from `other`, if it is there."""
        if not self.has(oid) and other.has(oid):
            private_folder(self._path(oid).parent)
            other._path(oid).replace(self._path(oid))

    def add_tree(self, files: Mapping[str, FileState]) -> str:
        rows: dict[bytes, bytes] = {}
        folders: dict[str, dict[str, FileState]] = defaultdict(dict)
        for path, state in files.items():
            name, _, rest = path.partition("/")
            if rest:
                folders[name][rest] = state
            elif state.oid:
                rows[os.fsencode(name)] = b"%o %s\0%s" % (state.git_mode, os.fsencode(name), bytes.fromhex(state.oid))
        for name, inside in folders.items():
            # git sorts a folder as if its name ended in a slash.
            rows[os.fsencode(name + "/")] = b"40000 %s\0%s" % (os.fsencode(name), bytes.fromhex(self.add_tree(inside)))
        return self.add_bytes(b"".join(rows[name] for name in sorted(rows)), "tree")

    def sync(self, oid: str) -> None:
        if not self._packed_mark(oid).exists():  # git has synced the pack
            with self._path(oid).open("rb") as file:
                os.fsync(file.fileno())

    def stream(self, state: FileState) -> Iterator[bytes]:
        """A saved file's bytes. It raises, at the latest after the last of them, if they are not what was saved."""
        digest, unpacker = hashlib.sha1(usedforsecurity=False), zlib.decompressobj()
        damaged = TurnlogError(Code.CONFLICT, f"A snapshot in {self.directory} is missing or damaged.")
        in_header = True
        if state.oid and self._packed_mark(state.oid).exists():
            data = self.git().attempt("cat-file", "blob", state.oid).output
            if object_id(io.BytesIO(data), len(data)) != state.oid:
                raise damaged
            yield data
            return
        try:
            with self._path(state.oid or "").open("rb") as file:
                while chunk := unpacker.decompress(unpacker.unconsumed_tail or file.read(MIB), MIB):
                    digest.update(chunk)
                    yield chunk.partition(b"\0")[2] if in_header else chunk
                    in_header = False
        except (OSError, zlib.error) as error:
            raise damaged from error
        if digest.hexdigest() != state.oid:
            raise damaged

    def read(self, state: FileState) -> bytes:
        return b"".join(self.stream(state))
