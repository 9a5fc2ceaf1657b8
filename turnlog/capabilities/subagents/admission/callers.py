"""Telling that a request comes from one of our own agents. Both ways block."""

import os
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import psutil

from ..processes.survivors import RUN_VARIABLE, UNREADABLE, processes_of, run_of


def run_above() -> str | None:
    """The run that this process was started in, if any.

    Some CLIs start their MCP servers with a bare environment, but the guard above them carries the mark.
    """
    with suppress(*UNREADABLE):
        return os.environ.get(RUN_VARIABLE) or next(filter(None, map(run_of, psutil.Process().parents())), None)
    return None


def run_behind(port: int, run_ids: Collection[str]) -> str | None:
    """Which of these runs has a process that holds the other end of a connection from this local port."""
    try:
        holders = [link.pid for link in psutil.net_connections("tcp") if link.pid and _is_from(port, link)]
    except psutil.AccessDenied:  # macOS shows all sockets to root alone
        return next((run_id for process, run_id in processes_of(run_ids).items() if _holds(port, process)), None)
    with suppress(*UNREADABLE):
        for holder in map(psutil.Process, holders):
            for process in (holder, *holder.parents()):
                if (run_id := run_of(process)) in run_ids:
                    return run_id
    return None


def _holds(port: int, process: psutil.Process) -> bool:
    try:
        return any(_is_from(port, link) for link in process.net_connections("tcp"))
    except UNREADABLE:
        return False


def _is_from(port: int, link: Any) -> bool:
    return bool(link.laddr and link.laddr.port == port)
