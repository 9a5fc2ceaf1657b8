import base64
import sqlite3
import sys
from contextlib import closing, contextmanager
from unittest.mock import patch

import anyio
import anyio.to_thread
import psutil

from tests.support.server import PATIENCE, until
from turnlog.storage.sql.engines import database

LIVE = ["queued", "running", "waiting"]
LINGER = f"{sys.executable} -Sc 'import time; time.sleep(600)' &"
"""Leaves an orphan. It is not `sleep`, whose variables macOS would hide."""


def is_alive(process):
    try:
        # A killed process shows as a zombie while its other threads still hold its files, and so its lease.
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.NoSuchProcess:
        return False


async def soon(condition, what="the condition"):
    """`until`, which lets a runtime in this process go on meanwhile."""
    return await anyio.to_thread.run_sync(until, condition, what)


async def eventually(ask):
    """The first true answer of an async question about what no call can wait for."""
    with anyio.fail_after(PATIENCE):
        while not (answer := await ask()):  # noqa: ASYNC110
            await anyio.sleep(0.05)
    return answer


async def whole(host, subject, part="output"):
    text, cursor = "", None
    while True:
        page = await host.call("get", id=subject["id"], part=part, cursor=cursor, maxChars=100_000)
        text, cursor = text + page["text"], page.get("nextCursor")
        if not (cursor and page["text"]):
            return text


async def is_unchanged(host, run):
    """Apart from its address, which has the server's port."""
    return (await host.call("get", id=run["id"]))["run"] | {"url": None} == run | {"url": None}


@contextmanager
def locked(home):
    """Another program holds the database's write lock, and a store in this process soon gives up on it."""
    with closing(sqlite3.connect(home.state / "turnlog.db", timeout=PATIENCE)) as other:
        other.execute("BEGIN IMMEDIATE")
        with patch.object(database, "WAIT_SECONDS", 0.1):
            yield


def attachment(data, name="notes.txt", mime_type="text/plain"):
    return {"name": name, "mimeType": mime_type, "data": base64.b64encode(data).decode()}


def guard_of(home):
    [guard] = [process for process in home.processes() if any(word.endswith("guard.py") for word in process.cmdline())]
    return guard


def leftovers(home):
    """What exists only for a live run."""
    patterns = ("outbox/*", "scratch/*", "at-work/*", "sessions/*/snapshots/open/*", "turnlog.db-files/dispatch/*")
    return [path for pattern in patterns for path in home.state.glob(pattern)]
