"""Real servers at a fraction of the cost: this program does the imports once, and forks one for each request.

Each has a trap at every crash point. It dies there, by SIGKILL, once the file `crash-POINT` is in its folder.
"""

import gc
import importlib
import json
import math
import os
import resource
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path

from turnlog.capabilities.history.query.signals import Watch
from turnlog.cli import main
from turnlog.storage import crashpoints
from turnlog.storage.logs import FileLogs
from turnlog.storage.sql.engines import database
from turnlog.storage.sql.turns import SqlTurns

_NEEDED = (
    "alembic.command",
    "httptools",
    "uvloop",
    "turnlog.cli.serve",
    "turnlog.server.wiring.runtime",
    "turnlog.server.http.app",
    "turnlog.server.http.serving",
    "turnlog.storage.sql.auth",
    "turnlog.storage.sql.engines.sqlite",
    "turnlog.storage.sql.store",
)


def _trap(point):
    if Path(f"crash-{point}").exists():
        Path(f"died-{point}").touch()
        os.kill(os.getpid(), signal.SIGKILL)


def _set_traps():
    write, claim = FileLogs.write, SqlTurns.claim_turns

    def write_log(logs, name, offset, data):
        write(logs, name, offset, data)
        if offset:
            _trap("log")  # output is in its file, and not yet in the index

    def claim_turns(*arguments):
        _trap("admit")  # the supervisor can get here before the thread that admitted reaches the point
        return claim(*arguments)

    crashpoints.reached, FileLogs.write, SqlTurns.claim_turns = _trap, write_log, claim_turns


def no_polls():
    """Only a signal ends a wait."""
    wait = Watch.wait
    Watch.wait = lambda watch, timeout=None: wait(watch, math.inf)


def impatient():
    """It soon gives up on a locked database."""
    database.WAIT_SECONDS = 0.1


def file_limit():
    """No file can grow between one SIGUSR1 and the next. The folder `limited` shows which it is."""
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)

    def toggle(*_):
        limited = Path("limited")
        resource.setrlimit(resource.RLIMIT_FSIZE, usual if limited.exists() else (0, usual[1]))
        limited.rmdir() if limited.exists() else limited.mkdir()

    signal.signal(signal.SIGUSR1, toggle)


def _serve(environment, folder, log, changes):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    _set_traps()
    for change in changes:
        globals()[change]()
    with suppress(SystemExit):
        main(["serve", "--port", "0"])


if __name__ == "__main__":
    for module in _NEEDED:
        importlib.import_module(module)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        if pid := os.fork():
            print(pid, flush=True)
            continue
        try:
            _serve(**json.loads(line))
        except BaseException:  # noqa: BLE001 - it must never return into the loop
            traceback.print_exc()
        sys.stderr.flush()
        os._exit(0)
