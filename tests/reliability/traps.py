"""What a forked server can be told to change in itself before it starts."""

import math
import os
import resource
import signal
from pathlib import Path

from turnlog.capabilities.history.query.signals import AsyncSubscription
from turnlog.storage import crashpoints
from turnlog.storage.logs import FileLogs
from turnlog.storage.sql.engines import database
from turnlog.storage.sql.turns import SqlTurns


def _trap(point):
    if Path(f"crash-{point}").exists():
        Path(f"died-{point}").touch()
        os.kill(os.getpid(), signal.SIGKILL)


def crash_points():
    """It dies at a crash point, by SIGKILL, once the file `crash-POINT` is in its folder."""
    write, claim = FileLogs.write, SqlTurns.claim_turns

    def write_log(logs, name, offset, data):
        write(logs, name, offset, data)
        if offset:
            _trap("log")  # output is in its file, and not yet in the index

    def claim_turns(*arguments):
        _trap("admit")  # the supervisor can get here before the thread that admitted reaches the point
        return claim(*arguments)

    crashpoints.reached, FileLogs.write, SqlTurns.claim_turns = _trap, write_log, claim_turns


def no_claim_past_publish():
    """The supervisor can claim what an end has freed before the thread that published it reaches its point."""
    claim = SqlTurns.claim_turns

    def claim_turns(*arguments):
        _trap("publish")
        return claim(*arguments)

    SqlTurns.claim_turns = claim_turns


def no_polls():
    """Only a signal ends a wait."""
    wait = AsyncSubscription.wait
    AsyncSubscription.wait = lambda watch, timeout=None: wait(watch, math.inf)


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
