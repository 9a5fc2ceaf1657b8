"""Turns in a row: what the server holds after all of them, against what it held after the first quarter."""

from . import servers
from .figures import Figure


def _held(server):
    process = server.process
    return server.megabytes(), process.num_fds(), process.num_threads(), 1 + len(process.children(recursive=True))


def figures(bench):
    turns = bench.size.turns
    with servers.turnlog(servers.home_on(bench.folder())) as server:
        for number in range(1, turns + 1):
            server.wire.turn("CALLS 2 200\nSAY done")
            if number == turns // 4:
                early = _held(server)
        late = _held(server)
    # Pools of threads and connections may still gain or lose a member. A leak of one a turn would be a hundredfold.
    rows = (("memory", "MB", 1.05), ("descriptors", "", 1.25), ("threads", "", 1.5), ("processes", "", 1))
    for (what, unit, target), before, after in zip(rows, early, late, strict=True):
        yield Figure(f"After {turns:,} turns, against after {turns // 4:,}: {what}", after, unit, before, target)
