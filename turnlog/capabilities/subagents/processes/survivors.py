"""Finding a run's processes by the variable that they inherit, for when their guard cannot be asked.

Run as a program, it ends those of its own run.
"""

import os
import time
from collections.abc import Collection, Iterable
from contextlib import suppress

import psutil

from .guard import GRACE

RUN_VARIABLE = "TURNLOG_RUN_ID"
UNREADABLE = (psutil.Error, OSError, SystemError)
"""What looking at another process can raise. On macOS, psutil 7.2.2 has `SystemError` for some `AccessDenied`."""


def run_of(process: psutil.Process) -> str | None:
    """macOS shows no environment for Apple's own programs, such as /bin/sh."""
    try:
        return process.environ().get(RUN_VARIABLE)
    except UNREADABLE:
        return None


def processes_of(run_ids: Collection[str], sessions: Iterable[int] = ()) -> dict[psutil.Process, str | None]:
    """The processes of these runs, each with its run, and those of these OS sessions.

    One whose variable is unset or hidden belongs to the run of its parent, or of its session's leader. Sharing a
    session with any other process proves nothing: a daemon may have started that one with its client's variables.
    """
    runs: dict[int, str | None] = dict.fromkeys(sessions)
    links: dict[psutil.Process, tuple[int, int]] = {}
    for pid in psutil.pids():
        with suppress(*UNREADABLE):
            process = psutil.Process(pid)
            links[process] = os.getsid(pid), process.ppid()
            if (run_id := run_of(process)) in run_ids:
                runs[pid] = run_id
    while more := {one.pid: runs[to] for one in links if one.pid not in runs for to in links[one] if to in runs}:
        runs |= more
    return {process: runs[process.pid] for process in links if process.pid in runs and process.pid != os.getpid()}


def sessions_of(pids: Iterable[int], *, seen_at: float) -> set[int]:
    """The OS sessions of processes that a guard saw. A process that is younger only has the number of one."""
    sessions = set()
    for pid in pids:
        with suppress(*UNREADABLE):
            if psutil.Process(pid).create_time() <= seen_at:
                sessions.add(os.getsid(pid))
    return sessions


def _lives(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def end_survivors(run_ids: Collection[str], sessions: Iterable[int] = ()) -> None:
    """End every process of these runs and of these OS sessions, and block until they are gone."""
    started = time.monotonic()
    asked: set[psutil.Process] = set()
    while (waited := time.monotonic() - started) < 4 * GRACE:
        sessions = {*sessions, *(process.pid for process in asked)}  # a leader may fork as it is ended
        left = set(filter(_lives, asked)) or set(filter(_lives, processes_of(run_ids, sessions)))
        if not left:
            return
        for process in left:
            with suppress(psutil.Error):
                # A guard that still lives gets the time to do it properly.
                if waited > GRACE + 0.5:
                    process.kill()
                elif process not in asked:
                    process.terminate()
        asked |= left
        time.sleep(0.02)


if __name__ == "__main__" and RUN_VARIABLE in os.environ:  # the guard of a recorded server has no run
    end_survivors({os.environ[RUN_VARIABLE]})
