import itertools
import json
import re
import subprocess
from contextlib import suppress
from functools import cached_property

import psutil
import pytest

from tests.reliability.watching import is_alive, soon
from tests.support import macos
from tests.support.agents import bare_environment
from tests.support.server import Served, until
from turnlog.auth.tokens import create_token
from turnlog.model.access import ALL_SCOPES
from turnlog.server.wiring.stores import opened_store


@pytest.fixture(scope="session")
def forks(request, tmp_path_factory):
    command = [*macos.PYTHON, "-m", "tests.reliability.forks"]
    environment = bare_environment(tmp_path_factory.mktemp("forks"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=request.config.rootpath, env=environment, **pipes) as process:
        yield process


class Servers:
    """Real `serve` processes on one home."""

    def __init__(self, home, forks):
        self._home = home
        self._forks = forks
        self._numbers = itertools.count()
        self.started = []

    @cached_property
    def token(self):
        with opened_store(self._home.settings()) as store:
            return create_token(store, "tests", ALL_SCOPES)

    def arm(self, point):
        """The next server to reach this crash point dies there."""
        (self._home.root / f"crash-{point}").touch()

    async def crash_of(self, server):
        """Wait until it has died at the armed point, and disarm that."""
        await soon(lambda: not is_alive(server.process), "the crash")
        [armed] = self._home.root.glob("crash-*")
        armed.unlink()
        assert armed.with_name(armed.name.replace("crash", "died")).exists(), server.log.read_text()

    def launch(self, *changes):
        """`changes` name functions of `forks`. Its `url` is not known yet."""
        home = self._home
        home.save()
        assert self.token
        log = home.root / f"fork-{next(self._numbers)}.log"
        log.touch()
        environment = {name: value for name, value in home.environment.items() if name != "TURNLOG_OWNER_PASSWORD"}
        order = {"environment": environment, "folder": home.root, "log": log, "changes": changes}
        print(json.dumps(order, default=str), file=self._forks.stdin, flush=True)
        self.started.append(Served(psutil.Process(int(self._forks.stdout.readline())), "", log))
        return self.started[-1]

    def start(self, *changes):
        server = self.launch(*changes)
        until(lambda: "MCP URL:" in server.log.read_text() or not is_alive(server.process), "the server to start")
        url = re.search(r"MCP URL:\s+(\S+)", server.log.read_text())
        assert url, server.log.read_text()
        server.url = url[1]
        return server


@pytest.fixture
def servers(home, forks):
    servers = Servers(home, forks)
    yield servers
    for server in servers.started:
        with suppress(psutil.NoSuchProcess):
            server.process.terminate()
    try:
        until(lambda: not any(is_alive(server.process) for server in servers.started), "the servers to stop")
    finally:
        for server in servers.started:
            with suppress(psutil.NoSuchProcess):
                server.process.kill()
    for server in servers.started:
        assert "Traceback" not in server.log.read_text(), server.log.read_text()
