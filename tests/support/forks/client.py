"""Asks the fork server for a process. Run as a program, it hands over its own arguments, variables, folder and streams.

It imports only the standard library, so that it starts quickly.
"""

import json
import os
import select
import signal
import socket
import sys
from contextlib import suppress

_NUMBER_BYTES = 4


def send_number(connection, number):
    connection.sendall(number.to_bytes(_NUMBER_BYTES, signed=True))


class Forked:
    """`python -m ARGUMENTS`, with the methods of a `Popen`. It is killed if this process dies first.

    `streams` are the descriptors of its stdin, stdout and stderr. It first calls each `module:function` in `prepare`.
    """

    def __init__(self, address, arguments, *, env, cwd, streams, prepare=()):
        self.returncode = None
        self._connection = socket.socket(socket.AF_UNIX)
        self._connection.connect(address)
        order = {"arguments": arguments, "environment": env, "folder": cwd, "prepare": prepare}
        socket.send_fds(self._connection, [b"\0"], streams)
        self._connection.sendall(json.dumps(order, default=str).encode() + b"\n")
        self.pid = self._receive_number()

    def _receive_number(self):
        if not (data := self._connection.recv(_NUMBER_BYTES, socket.MSG_WAITALL)):
            raise ConnectionError("The fork server has died.")
        return int.from_bytes(data, signed=True)

    def _has_ended(self, timeout):
        if self.returncode is None:
            watch = select.poll()
            watch.register(self._connection, select.POLLIN)
            if watch.poll(timeout and timeout * 1000):
                with self._connection:
                    self.returncode = self._receive_number()
        return self.returncode is not None

    def poll(self):
        return self.returncode if self._has_ended(0) else None

    def wait(self, timeout=None):
        if not self._has_ended(timeout):
            from subprocess import TimeoutExpired

            raise TimeoutExpired("turnlog", timeout)
        return self.returncode

    def send_signal(self, number):
        if not self._has_ended(0):
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


if __name__ == "__main__":
    forked = Forked(sys.argv[1], sys.argv[2:], env=dict(os.environ), cwd=os.getcwd(), streams=[0, 1, 2])  # noqa: PTH109
    signal.signal(signal.SIGTERM, lambda number, _: os.kill(forked.pid, number))
    if (code := forked.wait()) < 0:
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    sys.exit(code)
