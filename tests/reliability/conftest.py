import itertools
import re
from functools import cached_property

import psutil
import pytest

from tests.reliability import traps
from tests.reliability.watching import is_alive, soon
from tests.support import forks
from tests.support.server import Served, until
from turnlog.auth.tokens import create_token
from turnlog.model.access import ALL_SCOPES
from turnlog.server.wiring.stores import opened_store


class Servers:
    """Real `serve` processes on one home."""

    def __init__(self, home):
        self._home = home
        self._forked = []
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
        """`changes` name functions of `traps`. Its `url` is not known yet."""
        home = self._home
        home.save()
        assert self.token
        log = home.root / f"fork-{next(self._numbers)}.log"
        environment = {name: value for name, value in home.environment.items() if name != "TURNLOG_OWNER_PASSWORD"}
        prepare = [f"{traps.__name__}:{name}" for name in ("crash_points", *changes)]
        with log.open("a") as output:
            forked = forks.start(["serve", "--port", "0"], output, env=environment, cwd=home.root, prepare=prepare)
        self._forked.append(forked)
        self.started.append(Served(psutil.Process(forked.pid), "", log))
        return self.started[-1]

    def start(self, *changes):
        server = self.launch(*changes)
        until(lambda: "MCP URL:" in server.log.read_text() or not is_alive(server.process), "the server to start")
        url = re.search(r"MCP URL:\s+(\S+)", server.log.read_text())
        assert url, server.log.read_text()
        server.url = url[1]
        return server

    def stop(self):
        for forked in self._forked:
            forked.terminate()
        try:
            until(lambda: all(forked.poll() is not None for forked in self._forked), "the servers to stop")
        finally:
            for forked in self._forked:
                forked.kill()
                forked.wait()


@pytest.fixture
def servers(home):
    servers = Servers(home)
    yield servers
    servers.stop()
    for server in servers.started:
        assert "Traceback" not in server.log.read_text(), server.log.read_text()
