"""`turnlog stdio` as a real process, spoken to line by line."""

import json
import signal
import subprocess
from contextlib import contextmanager

import mcp
import pytest

from tests.support.server import PATIENCE, TURNLOG, Host, until
from turnlog.model.access import LOCAL_OWNER
from turnlog.server.wiring.stores import opened_store


class Wire:
    def __init__(self, process):
        self.process = process

    def send(self, method, params, **head):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **head}) + "\n")
        self.process.stdin.flush()

    def ask(self, method, **params):
        self.send(method, params, id=1)
        return json.loads(self.process.stdout.readline())["result"]

    def begin(self, prompt):
        start = {"operation": "start", "target": "standin", "prompt": prompt, "waitSeconds": 0}
        return self.ask("tools/call", name="subagent.session", arguments=start)["structuredContent"]["run"]["id"]


@contextmanager
def stdio(home):
    home.save()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*TURNLOG, "stdio"], env=home.environment, cwd=home.root, **pipes) as process:
        try:
            wire = Wire(process)
            client = {"name": "editor", "version": "1"}
            wire.ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
            wire.send("notifications/initialized", {})
            yield wire
        finally:
            process.kill()


def stored(home, run_id):
    with opened_store(home.settings()) as store:
        return store.get_run(LOCAL_OWNER, run_id)


async def test_the_sdk_delegates_in_a_flagged_workspace_and_no_password_is_made(home):
    del home.environment["TURNLOG_OWNER_PASSWORD"], home.config["workspaces"]
    home.save()
    arguments = [*TURNLOG[1:], "stdio", "--workspace", str(home.shop)]
    async with mcp.Client(
        mcp.StdioServerParameters(command=TURNLOG[0], args=arguments, env=home.environment)
    ) as client:
        run = await Host(client).start("SAY hello")
    assert (run["status"], run["workspace"], run["result"]) == ("completed", "shop", "hello")
    with opened_store(home.settings()) as store:
        assert store.auth.password_hash() is None


@pytest.mark.parametrize("host", ["closes stdin", "dies"])
def test_it_stays_until_its_runs_end(home, host):
    with stdio(home) as wire:
        run_id = wire.begin(f"STDERR noise\nRAW noise\\n\nWAIT {home.root}/go\nSAY done")
        until(home.prompts)
        if host == "dies":
            wire.process.stdout.close()
            wire.send("ping", {}, id=2)
        wire.process.stdin.close()
        with pytest.raises(subprocess.TimeoutExpired):
            wire.process.wait(0.5)
        (home.root / "go").touch()
        assert wire.process.wait(PATIENCE) == 0
        assert host == "dies" or wire.process.stdout.read() == ""
    run = stored(home, run_id)
    assert (run.status, run.client) == ("completed", "editor")


@pytest.mark.parametrize(
    ("number", "closed"), [(signal.SIGTERM, False), (signal.SIGINT, False), (signal.SIGTERM, True)]
)
def test_a_signal_interrupts_its_runs_and_ends_it(home, number, closed):
    with stdio(home) as wire:
        run_id = wire.begin("HANG")
        until(home.prompts)
        if closed:
            wire.process.stdin.close()
        wire.process.send_signal(number)
        assert wire.process.wait(PATIENCE) == 0
        assert wire.process.stdout.read() == ""
    assert not home.processes()
    assert stored(home, run_id).error.code == "interrupted"


async def test_with_a_live_serve_its_runs_outlive_it(home):
    async with home.host() as serving:
        with stdio(home) as wire:
            run_id = wire.begin(f"WAIT {home.root}/go\nSAY done")
            wire.process.stdin.close()
            assert wire.process.wait(PATIENCE) == 0
        (home.root / "go").touch()
        assert (await serving.settled({"id": run_id, "status": "queued"}))["result"] == "done"
