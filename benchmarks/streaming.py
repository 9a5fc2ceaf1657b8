"""Reads while many turns stream.

Each turn prints ten times a second and makes a tool call every second. Each reader asks five times a second, for a
page of runs, a page of calls, a search, a live run and its output in turn.
"""

import itertools
import random
import shutil
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from turnlog.storage.open import sqlite_path

from . import servers
from .figures import Figure, p99
from .history import BLOCK
from .wire import Refused

_PAUSE_SECONDS = 0.2
_ONE_SECOND = "PRINT 200\nSLEEP 0.1\n" * 10 + "CALLS 1 500\n"


def _requests(run_id):
    return [
        ("list", {}),
        ("listToolCalls", {}),
        ("list", {"query": "error"}),
        ("get", {"id": run_id}),
        ("get", {"id": run_id, "part": "output"}),
    ]


def _reader(wire, run_id, seconds):
    """The seconds that each request took, with `None` for one that failed."""
    draw, taken, end = random.Random(run_id), [], time.monotonic() + seconds
    requests = itertools.cycle(_requests(run_id))
    while not taken or time.monotonic() < end:
        time.sleep(draw.uniform(0, 2 * _PAUSE_SECONDS))
        try:
            taken.append(wire.timed(*next(requests))[0])
        except Refused:
            taken.append(None)
    return taken


def figures(bench):
    size, folder = bench.size, bench.folder()
    copy = shutil.copy(sqlite_path(bench.store(BLOCK)), folder)
    home, go = servers.home_on(folder, f"sqlite:///{copy}", max_running=size.streams), folder / "go"
    script = f"SAY ready\nWAIT {go}\n" + _ONE_SECOND * int(size.seconds + 1)
    with servers.turnlog(home) as server, ThreadPoolExecutor(size.streams // 2) as pool:
        wire = server.wire
        runs = [wire.start(script, operationId=f"stream-{number}") for number in range(size.streams)]
        for run in runs:
            wire.call("get", id=run["id"], part="output", waitSeconds=45)
        go.touch()
        readers = [pool.submit(_reader, server.connect(), run["id"], size.seconds) for run in runs[::2]]
        taken = [seconds for reader in readers for seconds in reader.result()]
        ended = [wire.completed(run) for run in runs]
        assert {run["toolCallCount"] for run in ended} == {int(size.seconds + 1)}
        idle = [wire.timed(*request)[0] for _ in range(size.requests) for request in _requests(runs[0]["id"])]
    work, answered = f"{size.streams} turns streaming, {len(readers)} readers", [each for each in taken if each]
    yield Figure(f"{work}: median read, against idle", statistics.median(answered), "s", statistics.median(idle))
    yield Figure(f"{work}: p99, against the idle median", p99(answered), "s", statistics.median(idle), 10)
    yield Figure(f"{work}: errors", taken.count(None), "", target=0)
