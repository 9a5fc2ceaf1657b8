"""A tool that adds two numbers, on the floor's server with and without the plugin.

The calls come back to back in bursts. The caller's wait is the median call's, beside which earlier calls are being
committed. The CPU includes every commit.
"""

import sqlite3
import statistics
from contextlib import closing
from functools import partial

from . import servers
from .figures import Figure, medians
from .wire import HANDSHAKE, MODERN

_BURSTS = 5


def _burst(wire, protocol, calls, *, recorded):
    seconds = statistics.median(wire.timed("add", {"a": number, "b": 1}, protocol)[0] for number in range(calls))
    if recorded:
        wire.call("history_list", limit=1)  # it waits for the writer, so that the next burst starts level
    return seconds


def figures(bench):
    folder, calls = bench.folder(), 5 * bench.size.requests
    with servers.floor(folder) as without, servers.floor(folder, "--history", f"sqlite:///{folder}/h.db") as recorded:
        recorded.wire.call("history_list")  # waits until the store is open
        spent = recorded.cpu(), without.cpu()
        for protocol in (MODERN, HANDSHAKE):
            ours, bare = medians(
                _BURSTS,
                partial(_burst, recorded.wire, protocol, calls, recorded=True),
                partial(_burst, without.wire, protocol, calls, recorded=False),
            )
            yield Figure(f"A trivial tool with the plugin, on {protocol}", ours, "s", bare, 1.25)
        ours, bare = recorded.cpu() - spent[0], without.cpu() - spent[1]
        yield Figure("The same, in all the server's CPU", ours, "s", max(bare, 0.01), 1.75)  # counted in such ticks
    with closing(sqlite3.connect(folder / "h.db")) as db:
        assert db.execute("SELECT count(*) FROM turnlog_calls").fetchone() == (2 * (_BURSTS + 1) * calls,)
