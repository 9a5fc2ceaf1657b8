"""The main job, end to end, told as it goes. `scripts/demo` shows it, and a test runs it."""

import re
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

import anyio
import mcp
from mcp.client.oauth import BrowserAuth

from tests.support import scripted_model
from tests.support.server import Home, Host, until
from tests.support.web import http_client, submit

CLIS = ("claude", "codex")
FIX = "echo 'def total(prices): return sum(prices)' > cart.py"
_TEST = """\
import unittest

from cart import total


class Cart(unittest.TestCase):
    def test_total(self):
        self.assertEqual(total([2, 3]), 5)
"""


def add_failing_test(home):
    """A small project in the workspace, whose test is the workspace's check. The command `FIX` makes it pass."""
    (home.shop / "cart.py").write_text("def total(prices): return 0\n")
    (home.shop / "test_cart.py").write_text(_TEST)
    home.config["workspaces"]["shop"]["checks"] = {"tests": [sys.executable, "-BS", "-m", "unittest"]}


def step(title):
    print(f"\n{title}")


def tell(text):
    print(f"   {text}")


def owner_who_approves(password):
    async def approve(url):
        tell("The host was refused and has registered itself. The owner approves it with the password.")
        async with http_client(follow_redirects=True) as http:
            await submit(http, await http.get(url), password=password)

    return approve


async def allowing(host, run):
    while run["status"] == "waiting":
        tell(f"{run['provider']} asks to run: {run['pending'][0]['command']}  (allowed)")
        run = await host.respond(run, "allow")
    return run


async def delegate(host, cli):
    script = f"WRITE {cli}.txt marzipan\nRUN sh -c 'echo failing; exit 3'\nSAY All tests pass."
    run = await allowing(host, await host.start(script, cli))
    receipt = run["receipt"]
    assert (run["status"], run["result"]) == ("completed", "All tests pass."), run
    assert (run["usage"]["inputTokens"], run["usage"]["outputTokens"]) == (300, 60), run
    assert ([file["path"] for file in receipt["files"]], receipt["lastCommands"][-1]["exitCode"]) == ([f"{cli}.txt"], 3)
    tell(f"{cli} says: {run['result']!r}. The receipt says: {' '.join(receipt['warnings'])}")
    [check] = receipt["checks"]
    assert (run["verdict"], check["exitCode"]) == ("failed", 1), run
    tell(f"turnlog ran the tests itself. Verdict: failed ({re.search('AssertionError.*', check['output'])[0]})")
    return run


async def read(host):
    rows = (await host.call("list"))["runs"]
    failed = (await host.call("listToolCalls", status="failed"))["toolCalls"]
    calls = [call for call in failed if not call.get("check")]
    assert len(rows) == len(calls) == len(CLIS)
    for row in rows:
        tell(f"list: {row['id']} {row['provider']} {row['status']}, verdict {row['verdict']}")
    for call in calls:
        tell(f"listToolCalls: {call['provider']} ran {call['title']!r}: exit {call['exitCode']}")
    diff = (await host.call("get", id=rows[0]["id"], part="diff"))["text"]
    assert "+marzipan" in diff
    tell(f"get, part diff: ... {diff.splitlines()[-1]}")


async def mend(host):
    script = f"SAY All tests pass.\nROUND 1 RUN {FIX}"
    claim = await host.start(script, CLIS[0], access="full", fixRounds=2)
    fix = await host.settled({"id": claim["nextRunId"], "status": "queued"})
    assert (claim["verdict"], fix["verdict"], fix["receipt"]["fixRoundsStopped"]) == ("failed", "passed", "passed")
    tell(f"With fixRounds, the failure goes back to {fix['provider']}: {fix['prompt'].splitlines()[0]}")
    tell(f"It changes {fix['receipt']['files'][0]['path']}. Verdict: {fix['verdict']}")


async def crash(home, served, host, runs):
    def sleepers():
        return [process for process in home.processes() if process.name() == "sleep"]

    live = []
    for run in runs:
        script = "RUN setsid nohup sleep 300 > /dev/null 2>&1 & sleep 301\nSLEEP 300"
        reply = await host.session("resume", sessionId=run["sessionId"], prompt=script, access="full", waitSeconds=0)
        await host.output_shows(reply["run"], "sleep 301")
        live.append(reply["run"])
    await anyio.to_thread.run_sync(until, lambda: len(sleepers()) == 2 * len(runs))
    tell(f"Both agents are in a shell command, with one under `setsid nohup`: {len(home.processes())} processes.")
    served.kill()
    killed = time.monotonic()
    until(lambda: not home.processes())
    tell(f"kill -9 of the server. None is left after {time.monotonic() - killed:.1f} s.")
    return live


async def recover(host, crashed):
    got = await host.call("get", id=crashed["id"])
    run = got["run"]
    assert (run["status"], run["error"]["code"], run["error"]["retryable"]) == ("failed", "interrupted", False), run
    assert [call["status"] for call in got["toolCalls"]] == ["cancelled"], got
    resumed = await host.resume(run, "SEEN marzipan")
    assert (resumed["result"], resumed["context"]) == ("yes", "native"), resumed
    tell(
        f"{run['provider']}: the run is failed (interrupted) with its tool call, "
        "and the session resumes with its context."
    )


async def play(home, model):
    print("The CLIs are the real Claude Code and Codex. The model is scripted: each prompt says what it will do.")
    home.forked = False
    del home.environment["TURNLOG_OWNER_PASSWORD"], home.config["providers"]["standin"]
    for cli in CLIS:
        home.add_cli(cli, model)
    add_failing_test(home)

    step("1. Start: turnlog serve")
    with home.serve() as served:
        greeting = served.log.read_text()
        tell(greeting.strip().replace("\n", "\n   "))
        step("2. Sign in with OAuth")
        auth = BrowserAuth("Demo", open_url=owner_who_approves(re.search(r"Owner password: (\S+)", greeting)[1]))
        async with mcp.Client(served.url, auth=auth) as client:
            host = Host(client)
            step("3. Delegate, and catch a false claim")
            runs = [await delegate(host, cli) for cli in CLIS]
            step("4. Read")
            await read(host)
            step("5. Fix")
            await mend(host)
            step("6. Crash")
            crashed = await crash(home, served, host, runs)
    with home.serve(port=urlsplit(served.url).port) as served:
        assert "Owner password" not in served.log.read_text()
        async with mcp.Client(served.url, auth=auth) as client:
            for run in crashed:
                await recover(Host(client), run)
    assert home.processes() == []
    print("\nDone. Nothing is left running.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="turnlog-demo-") as folder, scripted_model.serve() as running:
        anyio.run(play, Home(Path(folder).resolve()), running)
