"""Telling that a request comes from one of our own agents. Both ways block."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress

import psutil

from ..processes.survivors import RUN_VARIABLE, processes_of, run_of


def run_above() -> str | None:
    """The run that this process was started in, if any.

    Some CLIs start their MCP servers with a bare environment, but the guard above them carries the mark.
    """
    with suppress(psutil.Error):
        return os.environ.get(RUN_VARIABLE) or next(filter(None, map(run_of, psutil.Process().parents())), None)
    return None


def _holders(port: int, run_ids: Collection[str]) -> Iterator[psutil.Process]:
    try:
        links = psutil.net_connections("tcp")
        yield from (psutil.Process(link.pid) for link in links if link.pid and link.laddr and link.laddr.port == port)
    except psutil.AccessDenied:  # macOS shows all sockets to root alone
        for process in processes_of(run_ids):
            with suppress(psutil.Error):
                if any(link.laddr and link.laddr.port == port for link in process.net_connections("tcp")):
                    yield process


def run_behind(port: int, run_ids: Collection[str]) -> str | None:
    """Which of these runs has a process that holds the other end of a connection from this local port."""
    with suppress(psutil.Error):
        for holder in _holders(port, run_ids):
            for process in (holder, *holder.parents()):
                if (run_id := run_of(process)) in run_ids:
                    return run_id
    return None
