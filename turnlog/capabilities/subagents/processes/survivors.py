"""Finding a run's processes by the variable that they inherit, for when their guard cannot be asked."""

import os
import time
from collections.abc import Collection
from contextlib import suppress

import psutil

from .guard import GRACE

RUN_VARIABLE = "TURNLOG_RUN_ID"


def run_of(process: psutil.Process) -> str | None:
    try:
        return process.environ().get(RUN_VARIABLE)
    except (psutil.Error, OSError):
        return None


def processes_of(run_ids: Collection[str]) -> set[psutil.Process]:
    """The processes whose variable names one of these runs, and their descendants, which may have unset it."""
    found = {process for process in psutil.process_iter() if run_of(process) in run_ids}
    for process in list(found):
        with suppress(psutil.Error):
            found.update(process.children(recursive=True))
    return {process for process in found if process.pid != os.getpid()}


def _lives(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def end_survivors(run_ids: Collection[str]) -> None:
    """End every process of these runs, and block until they are gone."""
    started = time.monotonic()
    asked: set[psutil.Process] = set()
    while (waited := time.monotonic() - started) < 4 * GRACE:
        left = set(filter(_lives, asked)) or set(filter(_lives, processes_of(run_ids)))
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
