"""What the relay tells the recording process: its options as it starts it, and then frames on a pipe."""

import os
import struct
import time
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

READ_BYTES = 64 * 1024
"""All that a pipe holds."""
TOOL_PREFIX = "history_"

_HEADER = struct.Struct("!BqI")
_GATHER_SECONDS = 0.01


class Options(NamedTuple):
    command: list[str]
    name: str | None = None
    database: str | None = None
    tools: bool = False


class Frame(IntEnum):
    CLIENT = 1
    """Whole lines from the client."""
    SERVER = 2
    LONG_CLIENT = 3
    """What `lines` keeps of one line that is too long."""
    LONG_SERVER = 4
    STDERR = 5
    QUERY = 6
    """A call of one of the added tools, which the server never sees."""
    GAP = 7
    """Lines are missing here."""
    EXIT = 8
    """The server's exit code, in digits."""


def packed(kind: Frame, data: bytes = b"") -> bytes:
    return _HEADER.pack(kind, time.monotonic_ns(), len(data)) + data


class FrameReader:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._packed_at: int | None = None

    def lag(self) -> int:
        """How many milliseconds ago the relay saw the frame that is being handled. Between frames, 0."""
        if (packed_at := self._packed_at) is None:
            return 0
        # Rounded as the wall clock is, so that frames of one millisecond keep their order.
        now, since = time.time_ns(), time.monotonic_ns() - packed_at
        return now // 1_000_000 - (now - since) // 1_000_000

    def __iter__(self) -> Iterator[tuple[Frame, bytes]]:
        unread = bytearray()
        while chunk := os.read(self._descriptor, READ_BYTES):
            unread += chunk
            while len(unread) >= _HEADER.size:
                kind, packed_at, size = _HEADER.unpack_from(unread)
                if len(unread) < (end := _HEADER.size + size):
                    break
                self._packed_at = packed_at
                yield Frame(kind), bytes(unread[_HEADER.size : end])
                self._packed_at = None
                del unread[:end]
            if not unread and len(chunk) < READ_BYTES // 2:
                time.sleep(_GATHER_SECONDS)  # or each of the relay's writes would pay for waking this process
