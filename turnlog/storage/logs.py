"""Append-only logs, which hold what is too long for a row: output, large payloads, attachments, prompts in transit.

A row in the database holds each log's name and size. A log is written before its row, so a kill can leave a log
that is longer than its row says, or that no row names, and never the reverse.
"""

# Making a `Path` costs more than the system call that it is for, and every commit of output comes here.
# ruff: noqa: PTH116, PTH123, PTH208

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

from turnlog.model.limits import MIB

from .folders import private_folder

SEGMENT_BYTES = 8 * MIB

DISPATCH = "dispatch"
BLOBS = "blobs"
TEXTS = "logs"


class DamagedLogError(Exception):
    """Some of the bytes that the log's row promises are not there."""


def new_name(folder: str, label: str = "") -> str:
    """A name for a log in one of the three folders above.

    No name is used twice, so a log that is being removed is never one that is being written.
    """
    unique = os.urandom(12).hex()
    return f"{folder}/{unique}" if folder == DISPATCH else f"{folder}/{unique[:2]}/{label}.{unique[2:]}"


class Logs(ABC):
    transactional: bool
    """Whether a change is part of the transaction that is open on this thread."""

    @abstractmethod
    def write(self, name: str, offset: int, data: bytes) -> None:
        """`offset` is the log's size according to its row."""

    @abstractmethod
    def read(self, name: str, offset: int, size: int) -> bytes:
        """Exactly `size` bytes, or `DamagedLogError`."""

    @abstractmethod
    def read_past(self, name: str, size: int) -> bytes:
        """What the log holds past `size`."""

    @abstractmethod
    def remove(self, name: str) -> None: ...


class FileLogs(Logs):
    """Each log is a private folder of segments, and each segment is named by the offset of its first byte."""

    transactional = False

    def __init__(self, root: Path) -> None:
        self.root = root

    def write(self, name: str, offset: int, data: bytes) -> None:
        if not (starts := self._starts(name)):
            private_folder(self.root / name)
        start = max((start for start in starts if start <= offset), default=offset)
        # A short segment is left short. Writing past its end would fill the loss with zeros, and hide it.
        if offset - start >= SEGMENT_BYTES or _size(self._segment(name, start)) < offset - start:
            start = offset
        rest = memoryview(data)
        while rest:
            descriptor = os.open(self._segment(name, start), os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                while rest and offset - start < SEGMENT_BYTES:
                    written = os.pwrite(descriptor, rest[: SEGMENT_BYTES - (offset - start)], offset - start)
                    rest, offset = rest[written:], offset + written
            finally:
                os.close(descriptor)
            start = offset

    def read(self, name: str, offset: int, size: int) -> bytes:
        data = self._read(name, offset, offset + size) if size else b""
        if len(data) < size:
            raise DamagedLogError(f"{self.root / name} lacks its bytes from {offset + len(data)} on")
        return data

    def read_past(self, name: str, size: int) -> bytes:
        last = max(self._starts(name), default=0)
        return self._read(name, size, 1 << 62) if last + _size(self._segment(name, last)) > size else b""

    def _read(self, name: str, offset: int, end: int) -> bytes:
        """As much as is there without a gap."""
        starts = self._starts(name)
        pieces = []
        for start, following in zip(starts, [*starts[1:], end], strict=False):
            if start <= offset < min(following, end):
                try:
                    with open(self._segment(name, start), "rb") as segment:
                        segment.seek(offset - start)
                        pieces.append(segment.read(min(following - offset, end - offset, SEGMENT_BYTES)))
                except FileNotFoundError:
                    break
                offset += len(pieces[-1])
        return b"".join(pieces)

    def _segment(self, name: str, start: int) -> str:
        return f"{self.root}/{name}/{start:012d}"

    def _starts(self, name: str) -> list[int]:
        try:
            return sorted(int(each) for each in os.listdir(f"{self.root}/{name}") if each.isdecimal())
        except FileNotFoundError:
            return []

    def remove(self, name: str) -> None:
        shutil.rmtree(self.root / name, ignore_errors=True)

    def names(self, folder: str) -> Iterator[str]:
        for path in (self.root / folder).glob("*" if folder == DISPATCH else "*/*"):
            yield path.relative_to(self.root).as_posix()


def _size(path: str) -> int:
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return 0
