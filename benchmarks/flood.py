"""What one turn that prints a great deal adds to the server's memory, at its peak."""

import time
from concurrent.futures import ThreadPoolExecutor

from . import servers
from .figures import MB, Figure


def figures(bench):
    size = bench.size.output_megabytes * MB
    with servers.turnlog(servers.home_on(bench.folder())) as server, ThreadPoolExecutor(1) as pool:
        server.wire.turn("SAY warm")
        before = peak = server.megabytes()
        turn = pool.submit(server.wire.turn, f"PRINT {size}")
        while not turn.done():
            time.sleep(0.002)
            peak = max(peak, server.megabytes())
        assert server.wire.call("get", id=turn.result()["id"], part="output")["totalBytes"] == size
    yield Figure(f"Memory added by a turn that prints {size // MB} MB", peak - before, "MB", target=50)
