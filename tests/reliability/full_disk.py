"""A program that deletes and prunes on a disk with no free byte. Its argument is a small file system of its own."""

import asyncio
import errno
import os
import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from click.testing import CliRunner

from tests.support.server import Home
from tests.support.stores import OWNER, T0, whole_run
from turnlog.cli import main
from turnlog.storage.open import open_store

disk = Path(sys.argv[1])
home = Home(disk / "user")
database = home.state / "turnlog.db"
os.environ.update(home.environment)


def fill():
    with (disk / "filler").open("ab", buffering=0) as filler:
        try:
            while True:
                filler.write(bytes(1 << 20))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
    assert free() == 0


def free():
    return shutil.disk_usage(disk).free


def turnlog(*arguments):
    fill()
    done = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert done.exit_code == 0, (arguments, done.output)
    return done.output


async def with_a_server():
    """Returns the sessions that are left."""
    async with home.host() as host:
        logged = [(await host.start(f"PRINT 50000{number}\nCALLS 100 300"))["sessionId"] for number in range(2)]
        apart = [(await host.start(f"WRITE {name} text", isolation="worktree"))["sessionId"] for name in "ab"]
        await host.session("apply", sessionId=apart[0])
        for session_id in (logged[0], apart[0]):
            fill()
            assert (await host.refusal("start", target="standin", prompt="x" * 900_000))[
                "code"
            ] == "storage_unavailable"
            await host.session("delete", sessionId=session_id)
            assert not (home.state / "sessions" / session_id).exists()
    return logged[1], apart[1]


for command in (
    ["init"],
    ["-c", "user.name=T", "-c", "user.email=t@example.com", "commit", "--allow-empty", "-m", "S"],
):
    subprocess.run(["git", *command], cwd=home.shop, check=True, capture_output=True)
home.save()
chance = random.Random(1)
with closing(open_store(f"sqlite:///{database}")) as store:
    texts = (" ".join(f"{chance.getrandbits(16):x}" for _ in range(600)) for _ in range(400))
    store.record(OWNER, [whole_run(at=T0 + at, calls=[{"result": text}]) for at, text in enumerate(texts)])

logged, apart = asyncio.run(with_a_server())
assert logged in turnlog("runs", "--json")
turnlog("agents", "delete", logged)
assert free() > 500_000
turnlog("agents", "discard", apart)
assert not list(home.state.glob("worktrees/*"))

for kept in ("1MB", "0B"):
    before = database.stat().st_size
    assert "Deleted 0 runs" not in turnlog("prune", "--max-size", kept)
    assert free() >= before - database.stat().st_size > 0
with closing(sqlite3.connect(database)) as other:
    assert other.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert other.execute("SELECT count(*) FROM turnlog_runs").fetchall() == [(0,)]
