"""turnlog's commands at a fraction of their cost: one server does the imports, and forks a process for each command.

    forks.program()      takes the place of `python -m turnlog` in a command line
    forks.start(...)     takes the place of a `Popen`, with the command's own pid

Such a process has its modules loaded, has no terminal, and is no child of its caller. If that matters, use a new one.
"""

import atexit
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from tests.support import macos
from tests.support.agents import ROOT, bare_environment

from . import client

_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "LD_", "TURNLOG_RUN_ID")
"""Python or the C library reads these only once. Other processes read the last from the environment at `exec`."""


def can_take(environment):
    """Whether a forked process acts on these variables as a new one does."""
    early = {name: value for name, value in environment.items() if name.startswith(_READ_AT_START)}
    return early == {"LANG": "C.UTF-8"}


@cache
def _address():
    """The socket of this process's fork server, which ends when this process does."""
    stack = ExitStack()
    atexit.register(stack.close)
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="turnlog-forks-", dir="/tmp")))  # a short path
    with socket.create_server(str(folder / "socket"), family=socket.AF_UNIX) as listener:
        command = [*macos.PYTHON, "-m", f"{__name__}.server", str(listener.fileno())]
        options = {"stdin": subprocess.PIPE, "pass_fds": [listener.fileno()], "start_new_session": True}
        stack.enter_context(subprocess.Popen(command, cwd=ROOT, env=bare_environment(folder / "home"), **options))
    return str(folder / "socket")


def program(module="turnlog"):
    return (sys.executable, "-I", "-S", client.__file__, _address(), module)


def start(arguments, output, **options):
    """A `Forked` process that reads nothing, and writes both its streams to the open file `output`."""
    with Path(os.devnull).open() as nothing:
        streams = [nothing.fileno(), output.fileno(), output.fileno()]
        return client.Forked(_address(), ["turnlog", *arguments], streams=streams, **options)
