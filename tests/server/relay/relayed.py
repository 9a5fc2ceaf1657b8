"""A real `turnlog record` in a scratch home, and the thinnest client on its stdio."""

import itertools
import json
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.server import PATIENCE, TURNLOG
from tests.support.stores import ALL, OWNER
from turnlog import open_store
from turnlog.model.queries import RunFilter

PUPPET = (sys.executable, "-IS", str(Path(__file__).with_name("puppet.py")))
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "desk", "version": "1"}}


class Relayed:
    def __init__(self, process):
        self.process = process
        self._ids = itertools.count(1)

    def send(self, method, params):
        message = {"jsonrpc": "2.0", "id": (request_id := next(self._ids)), "method": method, "params": params}
        self.process.stdin.write(json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()
        return request_id

    def receive(self):
        return json.loads(self.process.stdout.readline())

    def ask(self, method, params):
        request_id, reply = self.send(method, params), self.receive()
        assert reply["id"] == request_id
        return reply.get("result", reply)

    def begin(self, tool="act", /, **arguments):
        return self.send("tools/call", {"name": tool, "arguments": arguments})

    def text(self, tool="act", /, **arguments):
        return self.ask("tools/call", {"name": tool, "arguments": arguments})["content"][0]["text"]

    def history(self, tool, /, **arguments):
        return json.loads(self.text(f"history_{tool}", **arguments))

    def tree(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def recorder(self):
        return next((each for each in self.tree() if "turnlog.server.relay" in each.cmdline()), None)

    def end(self):
        """Its exit code and its stderr, after the end of its input."""
        stderr = self.process.communicate(timeout=PATIENCE)[1]
        return self.process.returncode, stderr.decode()


@contextmanager
def started(home, *arguments, **options):
    home.save()
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*TURNLOG, "record", *map(str, arguments)]
    with subprocess.Popen(command, env=home.environment, cwd=home.root, **pipes | options) as process:
        try:
            yield Relayed(process)
        finally:
            process.kill()
            with suppress(BrokenPipeError):
                process.stdin.close()


@contextmanager
def puppet(home, *flags):
    with started(home, *flags, "--", *PUPPET) as relayed:
        relayed.hello = relayed.ask("initialize", HELLO)
        yield relayed


def own_store(home):
    return closing(open_store(home.settings().store_url))


def runs_in(store, **where):
    """Oldest first."""
    return [row.run for row in store.list_runs(OWNER, RunFilter(**where), ALL).rows]


def part_of(store, run, part):
    chunk = store.read_part(OWNER, run.id, part, 0, 1 << 30)
    return chunk and chunk.data.decode()
