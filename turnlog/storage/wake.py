"""Wake-ups after a commit: within a process, and between the processes of one machine."""

import errno
import logging
import os
import select
import threading
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

from .contract import EVERYTHING
from .folders import private_folder

logger = logging.getLogger(__name__)

# A named pipe holds only 8 KiB on macOS. A reader that finds half of that waiting may have let it fill, and lost some.
_BACKLOG = 4096


class Listeners:
    def __init__(self) -> None:
        self._listeners: dict[object, Callable[[str], None]] = {}

    def add(self, listener: Callable[[str], None]) -> Callable[[], None]:
        token = object()
        self._listeners[token] = listener

        def remove() -> None:
            self._listeners.pop(token, None)

        return remove

    def notify(self, topics: Collection[str]) -> None:
        for listener in list(self._listeners.values()):
            try:
                for topic in topics:
                    listener(topic)
            except Exception:  # the commit stands, and the other listeners must hear of it
                logger.exception("A listener failed")


def pack(topics: Iterable[str], most: int) -> list[bytes]:
    """Topics as messages of whole lines and at most `most` bytes, or `EVERYTHING` where they are too many."""
    lines = [topic.encode(errors="replace") + b"\n" for topic in topics]
    if sum(map(len, lines)) > _BACKLOG // 2 or any(len(line) > most or not line[:-1].isascii() for line in lines):
        lines = [EVERYTHING.encode() + b"\n"]
    messages = [b""]
    for line in lines:
        if len(messages[-1]) + len(line) > most:
            messages.append(b"")
        messages[-1] += line
    return messages


class Pipes:
    """Each process that listens has a named pipe in one folder, and whoever commits writes to all the others."""

    def __init__(self, folder: Path, listeners: Listeners) -> None:
        self._folder = folder
        self._listeners = listeners
        self._name = f"{os.getpid()}-{os.urandom(6).hex()}"
        self._lock = threading.Lock()
        self._open: tuple[int, threading.Thread] | None = None

    def listen(self) -> None:
        with self._lock:
            if self._open:
                return
            # A pipe with no reader counts as a dead process's, so it gets its name only once it has one.
            draft = self._folder / f".{self._name}"
            try:
                private_folder(self._folder)
                os.mkfifo(draft, 0o600)
            except OSError as error:
                logger.warning("Changes by other processes will be seen late, since no pipe can be made: %s", error)
                return
            reader = os.open(draft, os.O_RDONLY | os.O_NONBLOCK)
            writer = os.open(draft, os.O_WRONLY)
            os.set_blocking(reader, True)
            draft.rename(self._folder / self._name)
            thread = threading.Thread(target=self._read, args=(reader,), name="turnlog-wake", daemon=True)
            self._open = (writer, thread)
            thread.start()

    def _read(self, reader: int) -> None:
        rest = b""
        while data := os.read(reader, 1 << 20):
            *lines, rest = (rest + data).split(b"\n")
            topics = dict.fromkeys(line.decode(errors="replace") for line in lines)
            self._listeners.notify([EVERYTHING] if len(data) >= _BACKLOG else topics)
        os.close(reader)

    def notify(self, topics: Collection[str]) -> None:
        try:
            names = [name for name in os.listdir(self._folder) if name != self._name and name[0] != "."]  # noqa: PTH208
        except OSError:
            return
        messages = pack(topics, select.PIPE_BUF) if names else []
        for name in names:
            with suppress(OSError):
                self._write(self._folder / name, messages)

    @staticmethod
    def _write(pipe: Path, messages: list[bytes]) -> None:
        try:
            descriptor = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno == errno.ENXIO:
                pipe.unlink()
            return
        try:
            for message in messages:
                os.write(descriptor, message)
        finally:
            os.close(descriptor)

    def close(self) -> None:
        with self._lock:
            if self._open:
                writer, thread = self._open
                self._open = None
                with suppress(OSError):
                    (self._folder / self._name).unlink()
                os.close(writer)  # The reader now sees the pipe's end.
                thread.join(timeout=1)
