"""What it costs to start, and to stay idle."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial

from . import servers
from .figures import Figure, medians, timed
from .wire import Refused

_MEMORY_TARGET = 1.6


def _first_reply(start, tool, **arguments):
    began = time.perf_counter()
    with start() as server:
        server.wire.call(tool, **arguments)
        return time.perf_counter() - began


def _command(home, *command):
    return partial(timed, subprocess.run, command, env=home.environment, capture_output=True, check=True)


def figures(bench):
    home, rounds = servers.home_on(bench.folder(), bench.store(bench.size.runs)), bench.size.starts
    serve, replies = partial(servers.turnlog, home, servers.new_token(home)), home.root / "replies.json"
    with serve() as server:
        replies.write_text(json.dumps([server.wire.call("list")]))
    floor = partial(servers.floor, home.root, "--replies", str(replies))

    ours, bare = medians(rounds, partial(_first_reply, serve, "list"), partial(_first_reply, floor, "reply", number=0))
    yield Figure("From start to the first reply", ours, "s", bare, 1.75)

    empty = servers.home_on(bench.folder())
    with serve() as used, servers.turnlog(empty, "none yet") as new, floor() as plain:
        with suppress(Refused):  # It has answered, so it was this process that made the database and the password.
            new.wire.call("list")
        wire = new.connect(servers.new_token(empty))
        for _ in range(bench.size.requests):
            used.wire.call("list"), wire.call("list"), plain.wire.call("reply", number=0)
        cpu = used.cpu()
        time.sleep(bench.size.seconds)
        yield Figure("Idle CPU", (used.cpu() - cpu) / bench.size.seconds * 100, "% of a core", target=0.5)
        yield Figure("Idle memory, against a bare server", used.megabytes(), "MB", plain.megabytes(), _MEMORY_TARGET)
        yield Figure("Idle memory of the very first `serve`", new.megabytes(), "MB", plain.megabytes(), _MEMORY_TARGET)

    for arguments, code, target, more in (("--help", "pass", 6, 3), ("runs", "import sqlmodel", 2, 1)):
        commands = _command(home, servers.TURNLOG, arguments), _command(home, sys.executable, "-c", code)
        ours, bare = medians(more * rounds, *commands)
        yield Figure(f"`turnlog {arguments}`, against `python -c '{code}'`", ours, "s", bare, target)
