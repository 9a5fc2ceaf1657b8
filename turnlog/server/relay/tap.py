"""The relay's end of the pipe to the recording process. No method waits for that process, but `close`."""

import json
import os
import select
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress

from .frames import Frame, Options, packed

BACKLOG_BYTES = 32 * 1024 * 1024
PATIENCE_SECONDS = 45.0
"""Longer than the recording process waits for a store that hangs."""

_HEAD_START_SECONDS = 1.0
_STDERR_GAP = b"\n[turnlog: some is missing here, since recording fell too far behind]\n"


class Tap:
    """A frame is in the pipe before its bytes are passed on, so a host that kills the relay next loses nothing.

    What finds the pipe full waits in a bounded backlog.
    """

    def __init__(self, options: Options) -> None:
        self.replied = threading.Event()
        """Set it after the server's first reply. Until then the recording process would only slow the server."""
        self._options = options
        self._reader, self._writer = os.pipe()
        os.set_blocking(self._writer, False)
        self._changed = threading.Condition()
        self._backlog = bytearray()
        self._gaps: set[Frame] = set()
        """The kinds of frame that already mark the current gap."""
        self._wanted = options.tools
        """Whether the recording process is needed. A server that nobody has spoken to has no calls."""
        self._closing = self._gone = False
        self._process: subprocess.Popen[bytes] | None = None
        self._threads: list[threading.Thread] = []

    def start(self, read_answers: Callable[[Iterable[bytes]], None] | None) -> None:
        """`read_answers` is given the recording process's lines, which end when that does."""
        self._spawn(self._run, read_answers)

    def add(self, kind: Frame, data: bytes) -> bool:
        """False if it is dropped."""
        with self._changed:
            if self._gone:
                return False
            # The server's stderr gives way first.
            room = BACKLOG_BYTES // 2 if kind is Frame.STDERR else BACKLOG_BYTES
            if len(self._backlog) > room and kind is not Frame.EXIT:
                self._mark_gap(kind)
                return False
            was_behind = bool(self._backlog)
            self._backlog += packed(kind, data)
            self._gaps.discard(Frame.STDERR if kind is Frame.STDERR else Frame.GAP)
            if not was_behind:
                self._write()
            if self._backlog or not self._wanted:
                self._wanted |= kind in (Frame.CLIENT, Frame.LONG_CLIENT)
                self._changed.notify()
            return True

    def close(self) -> None:
        """Wait for the last commit."""
        self.replied.set()
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._threads[0].join(PATIENCE_SECONDS)
        if self._process:
            self._process.kill()  # only if it still hangs
        for thread in self._threads:
            thread.join(1)

    def _spawn(self, work: Callable[..., None], argument: object) -> None:
        self._threads.append(thread := threading.Thread(target=work, args=(argument,), daemon=True))
        thread.start()

    def _mark_gap(self, dropped: Frame) -> None:
        kind, data = (Frame.STDERR, _STDERR_GAP) if dropped is Frame.STDERR else (Frame.GAP, b"")
        if kind not in self._gaps:
            self._gaps.add(kind)
            self._backlog += packed(kind, data)

    def _write(self) -> None:
        try:
            del self._backlog[: os.write(self._writer, self._backlog)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self._gone = True
            self._backlog.clear()
            self._changed.notify()

    def _run(self, read_answers: Callable[[Iterable[bytes]], None] | None) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._wanted or self._closing)
        if not self._wanted:
            return
        if not self._options.tools:  # with them, the host's first `tools/list` needs that process
            self.replied.wait(_HEAD_START_SECONDS)
        process = self._process = self._launch()
        if read_answers:
            self._spawn(read_answers, (process and process.stdout) or ())
        while self._more_to_write():
            select.select([], [self._writer], [])
            with self._changed:
                self._write()
        os.close(self._writer)
        if process and process.wait() < 0:  # otherwise it has said what went wrong
            warn("its recording process was killed")

    def _more_to_write(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._backlog or self._closing or self._gone)
            self._gone |= not self._backlog
            return bool(self._backlog)

    def _launch(self) -> subprocess.Popen[bytes] | None:
        try:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", __package__, json.dumps(self._options)],
                stdin=self._reader,
                stdout=subprocess.PIPE if self._options.tools else subprocess.DEVNULL,
                start_new_session=True,  # it outlasts a host that kills the relay's group, just long enough to commit
            )
        except OSError as error:
            warn(f"its recording process cannot start ({error.strerror})")
            return None
        finally:
            os.close(self._reader)


def warn(cause: str) -> None:
    with suppress(OSError):
        os.write(2, f"turnlog: the server goes on, but nothing more is recorded: {cause}\n".encode(errors="replace"))
