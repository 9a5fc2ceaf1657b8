"""How soon a waiting turn is claimed, and what waiting turns cost an idle server."""

import statistics
import time
from datetime import datetime
from itertools import pairwise

from turnlog.model.limits import QUEUED_RUNS

from . import servers
from .figures import Figure


def _seconds(run, field):
    return datetime.fromisoformat(run[field]).timestamp()


def _gaps(server, home, count):
    """From each end to the start of the next turn. All wait for the folder, and half by `dependsOn` too."""
    wire = server.wire
    runs = [wire.start(f"WAIT {home.root}/go")]
    for place in range(count):
        depends_on = [runs[-1]["id"]] if place % 2 else []
        runs.append(wire.start(f"SAY {place}", queue=True, dependsOn=depends_on))
    (home.root / "go").touch()
    runs = [wire.completed(run) for run in runs]
    return [_seconds(run, "startedAt") - _seconds(before, "finishedAt") for before, run in pairwise(runs)]


def _fill(server):
    """One turn that waits a day for a limit, and as many behind it as the queue takes."""
    first = server.wire.start("SAY later", "limited", onLimit="wait", waitSeconds=45)
    for place in range(QUEUED_RUNS - 1):
        server.wire.start(f"SAY {place}", dependsOn=first["id"])
    assert server.wire.call("list", status="queued")["total"] == QUEUED_RUNS


def figures(bench):
    home, empty = servers.home_on(bench.folder()), servers.home_on(bench.folder())
    (home.root / "limit").write_text("Try again in 24 hours")
    home.add_standin("limited", f"--limited={home.root}/limit")
    with servers.turnlog(home) as server, servers.turnlog(empty) as idle:
        gaps = _gaps(server, home, min(bench.size.turns, QUEUED_RUNS - 1))
        chain = f"In a chain of {len(gaps) + 1} turns, from an end to the next claim"
        yield Figure(f"{chain}: median", statistics.median(gaps), "s")
        yield Figure(f"{chain}: worst", max(gaps), "s", target=0.1)
        _fill(server)
        idle.wire.turn("SAY ok")
        seconds, before = 3 * bench.size.seconds, server.cpu() - idle.cpu()
        time.sleep(seconds)
        added = (server.cpu() - idle.cpu() - before) / seconds * 100
        yield Figure(f"Idle CPU added by {QUEUED_RUNS} waiting turns", added, "% of a core", target=0.1)
