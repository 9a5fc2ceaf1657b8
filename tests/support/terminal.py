"""`turnlog` on a real pseudo-terminal, which controls it as a user's does."""

import os
import pty
import select
import subprocess
import sys
import termios
import time
from contextlib import contextmanager

from tests.support.server import PATIENCE, TURNLOG

_TAKE_TERMINAL = (
    "import fcntl, os, signal, sys, termios; fcntl.ioctl(2, termios.TIOCSCTTY, 0); "
    "signal.signal(signal.SIGINT, signal.SIG_DFL); "  # tests that were started with `&` ignore it
    "os.execv(sys.argv[1], sys.argv[1:])"
)


class Terminal:
    def __init__(self, process, master):
        self.process = process
        self._master = master
        self._seen = b""
        self._mark = 0

    @property
    def text(self):
        return self._seen.decode(errors="replace").replace("\r\n", "\n")

    def _read(self, deadline):
        """False once the program has closed its end."""
        assert select.select([self._master], [], [], max(0, deadline - time.monotonic()))[0], self.text
        try:
            data = os.read(self._master, 65536)
        except OSError:
            return False
        self._seen += data
        return bool(data)

    def shows(self, text):
        """Wait for it, after what was last waited for."""
        deadline = time.monotonic() + PATIENCE
        while (at := self._seen.find(text.encode(), self._mark)) < 0:
            assert self._read(deadline), f"it ended without {text!r}: {self.text}"
        self._mark = at + len(text.encode())

    def type(self, keys):
        os.write(self._master, keys.encode())

    def ends(self):
        """Its exit code."""
        deadline = time.monotonic() + PATIENCE
        while self._read(deadline):
            pass
        return self.process.wait(PATIENCE)


@contextmanager
def terminal(home, *arguments, columns=80, environment=None, **streams):
    """`streams` replace its stdin or stdout."""
    home.save()
    master, slave = pty.openpty()
    termios.tcsetwinsize(slave, (40, columns))
    command = [sys.executable, "-I", "-S", "-c", _TAKE_TERMINAL, *TURNLOG, *map(str, arguments)]
    options = {"stdin": slave, "stdout": slave, "stderr": slave, "cwd": home.root, "start_new_session": True} | streams
    with subprocess.Popen(
        command, env=home.environment | {"TERM": "xterm"} | (environment or {}), **options
    ) as process:
        os.close(slave)
        try:
            yield Terminal(process, master)
        finally:
            process.kill()
            os.close(master)
