"""Starting turnlog and the floor in the same way, each in a scratch home."""

import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import psutil

from tests.support.agents import ROOT, bare_environment
from tests.support.server import PATIENCE, Home
from turnlog.auth.tokens import create_token
from turnlog.model.access import ALL_SCOPES
from turnlog.server.wiring.stores import opened_store

from .bare import TOKEN
from .figures import MB
from .wire import Wire

TURNLOG = str(Path(sys.executable).with_name("turnlog"))


class Server:
    def __init__(self, process, port, token, stack):
        self.process = psutil.Process(process.pid)
        self.port, self._token, self._stack = port, token, stack
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                self.wire = self.connect()
                return
            except ConnectionRefusedError:
                if process.poll() is not None or time.monotonic() > deadline:
                    raise
                time.sleep(0.002)

    def connect(self, token=None):
        return self._stack.enter_context(closing(Wire(self.port, token or self._token)))

    def megabytes(self):
        return self.process.memory_info().rss / MB

    def cpu(self):
        """Its own seconds, without its children's."""
        return sum(self.process.cpu_times()[:2])


@contextmanager
def _serving(command, environment, token):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with ExitStack() as stack:
        log = stack.enter_context(tempfile.TemporaryFile("w+"))
        process = subprocess.Popen(command(str(port)), env=environment, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=log)
        stack.enter_context(process)
        stack.callback(process.terminate)
        try:
            yield Server(process, port, token, stack)
        except Exception as error:
            log.seek(0)
            error.add_note(f"The server on port {port} logged: {log.read() or 'nothing'}")
            raise


def floor(folder, *options):
    environment = bare_environment(folder / "home")
    return _serving(lambda port: [sys.executable, "-m", "benchmarks.bare", port, *options], environment, TOKEN)


def home_on(folder, url=None, **config):
    """With the default password, which the first `serve` makes."""
    home = Home(folder)
    home.forked = False
    del home.environment["TURNLOG_OWNER_PASSWORD"]
    home.config |= config | ({"database_url": url} if url else {})
    return home


def new_token(home):
    with opened_store(home.settings()) as store:
        return create_token(store, "tests", ALL_SCOPES)


def turnlog(home, token=None):
    token = token or new_token(home)
    home.save()
    return _serving(lambda port: [TURNLOG, "serve", "--port", port], home.environment, token)
