"""Imports turnlog once, and forks a process for each connection to the given socket, until its stdin closes."""

import gc
import importlib
import json
import os
import pkgutil
import runpy
import select
import signal
import socket
import sys
import threading
from contextlib import suppress

from turnlog.cli import COMMANDS

from .client import send_number

_LOADED = (
    *(f"turnlog.cli.{module}" for section in COMMANDS.values() for module, _ in section.values()),
    "alembic.command",
    "httptools",
    "uvloop",
    "turnlog.server.console",
    "turnlog.server.wiring.runtime",
    "turnlog.server.http.app",
    "turnlog.server.http.serving",
    "turnlog.storage.sql.auth",
    "turnlog.storage.sql.engines.postgres",
    "turnlog.storage.sql.engines.sqlite",
    "turnlog.storage.sql.store",
)


def _accept(listener):
    """Returns only in a new process, with a connection of its own."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        connection, _ = listener.accept()
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return connection
        connection.close()
    os._exit(0)


def _watch(pid, connection):
    """Tell the client the pid and then the exit code. It never returns."""

    def kill_when_abandoned():
        try:
            connection.recv(1)
        finally:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    try:
        threading.Thread(target=kill_when_abandoned).start()
        try:
            send_number(connection, pid)
        finally:
            status = os.waitpid(pid, 0)[1]
        send_number(connection, os.waitstatus_to_exitcode(status))
    finally:
        os._exit(0)


def _take_streams(streams):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    # The old objects remember whether their files could seek and were terminals.
    sys.stdin = sys.__stdin__ = os.fdopen(0, errors=sys.stdin.errors, newline="\n", closefd=False)
    sys.stdout = sys.__stdout__ = os.fdopen(1, "w", errors=sys.stdout.errors, closefd=False)
    sys.stderr = sys.__stderr__ = os.fdopen(2, "w", buffering=1, errors=sys.stderr.errors, closefd=False)


def _run(arguments, environment, folder, prepare):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for name in prepare:
        pkgutil.resolve_name(name)()
    module, *sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__", alter_sys=True)


def main():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits it ignored
    gc.disable()
    for module in _LOADED:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    with socket.socket(fileno=int(sys.argv[1])) as listener:
        connection = _accept(listener)
    with connection:
        streams = socket.recv_fds(connection, 1, 3)[1]
        with connection.makefile("rb") as lines:
            order = json.loads(lines.readline())
        if pid := os.fork():
            for stream in streams:
                os.close(stream)
            _watch(pid, connection)
    _take_streams(streams)
    _run(**order)


if __name__ == "__main__":
    main()
