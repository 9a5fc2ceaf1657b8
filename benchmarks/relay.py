"""`turnlog record`, beside a direct connection and a bare Python relay, on a published TypeScript server."""

import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import UTC
from functools import partial
from pathlib import Path

import psutil

from tests.server.relay.relayed import HELLO, PUPPET, Relayed, own_store, runs_in
from tests.support.agents import pinned
from tests.support.server import until
from turnlog.model.access import LOCAL_OWNER
from turnlog.model.queries import GroupBy, RunFilter

from . import servers
from .figures import MB, Figure, medians, timed

_BURSTS = 5
_RECORD = (servers.TURNLOG, "record", "--")
_BARE_RELAY = (sys.executable, str(Path(__file__).with_name("byte_relay.py")))


@contextmanager
def _connected(home, *command):
    began = time.perf_counter()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=home.environment, cwd=home.root, **pipes) as process:
        client = Relayed(process)
        client.ask("initialize", HELLO)
        client.first_reply = time.perf_counter() - began
        yield client


def _wait_for_commit(store, client):
    """So that what is measured next starts level."""
    client.text("echo", message=(mark := f"mark{time.time_ns()}"))
    until(lambda: runs_in(store, query=mark))


def _round_trips(bench, home, store):
    calls, server = 5 * bench.size.requests, pinned("mcp-server-everything")

    def burst(client):
        seconds = statistics.median(timed(client.text, "echo", message=str(number)) for number in range(calls))
        if client is clients[0]:
            _wait_for_commit(store, client)
        return seconds

    with ExitStack() as stack:
        clients = [stack.enter_context(_connected(home, *way, server)) for way in (_RECORD, _BARE_RELAY, ())]
        ours, relayed, direct = medians(_BURSTS, *(partial(burst, client) for client in clients))
    (group,) = store.group_runs(LOCAL_OWNER, RunFilter(), GroupBy.STATUS, UTC)
    assert (group.key, group.runs) == ("completed", (_BURSTS + 1) * (calls + 1))
    yield Figure("A call through `record`, against a bare relay", ours, "s", relayed, 1.5)
    yield Figure("A call through `record`, against a direct connection", ours, "s", direct)


def _first_reply(home, *way):
    with _connected(home, *way, *PUPPET) as client:
        return client.first_reply


def _added_memory(home, store, size):
    """The peak of the relay and its recording process together, over what they had before."""
    began = store.now()
    with _connected(home, *_RECORD, *PUPPET) as client, ThreadPoolExecutor(1) as pool:

        def megabytes():
            return sum(each.memory_info().rss for each in ours) / MB

        def large_call():
            assert len(client.text("large", text="word ", times=size // 5)) == size
            until(lambda: runs_in(store, name=("large",), status=("completed",), since=began))

        _wait_for_commit(store, client)
        ours = [psutil.Process(client.process.pid), client.recorder()]
        before = peak = megabytes()
        done = pool.submit(large_call)
        while not done.done():
            time.sleep(0.002)
            peak = max(peak, megabytes())
        done.result()
    return peak - before


def figures(bench):
    home = servers.home_on(bench.folder())
    with own_store(home) as store:
        yield from _round_trips(bench, home, store)
        ours, direct = medians(bench.size.starts, partial(_first_reply, home, *_RECORD), partial(_first_reply, home))
        yield Figure("What `record` adds before the server's first reply", ours - direct, "s", target=0.15)
        for size in (bench.size.output_megabytes * MB // 10, bench.size.output_megabytes * MB):
            added = _added_memory(home, store, size)
            yield Figure(f"Memory added in `record` by a result of {size / MB:g} MB", added, "MB", target=50)
