import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from queue import Queue

import anyio
import pytest

from tests.support.agents import ROOT
from tests.support.server import PATIENCE, until
from turnlog.capabilities.subagents.supervision import notify
from turnlog.storage.leases import Role


def told(path):
    events = [json.loads(line) for line in path.read_text().splitlines()]
    return sorted((event["event"], event["run"]["status"]) for event in events)


async def test_each_wait_and_each_end_is_told_once_among_several_processes(home):
    home.config |= {"notify": ["sh", "-c", f"cat >> {home.root}/told"], "max_running": 1}
    async with home.host() as serving, home.host(Role.STDIO) as host:
        run = await host.start("ASK true\nASK false\nSAY done")
        for waits in (1, 2):
            await anyio.to_thread.run_sync(wait_for_lines, home.root / "told", waits)
            run = await serving.respond(run, "allow")
        hung, queued = await host.begin("HANG"), await host.begin("SAY never")
        for stopped in (queued, hung):
            await host.session("stop", sessionId=stopped["sessionId"])
    ends = [("ended", "cancelled")] * 2 + [("ended", "completed")]
    assert told(home.root / "told") == ends + [("waiting", "waiting")] * 2


def wait_for_lines(path, count):
    until(lambda: path.exists() and path.read_text().count("\n") == count)


@pytest.mark.parametrize("command", [["no-such-program"], ["sh", "-c", "exit 3"], ["sh", "-c", "yes & sleep 300"]])
async def test_its_failure_is_logged_and_never_touches_the_run(home, command, monkeypatch, caplog):
    monkeypatch.setattr(notify, "_TIME_LIMIT", 0.5)
    home.config["notify"] = command
    async with home.host() as host:
        assert (await host.start("SAY done"))["status"] == "completed"
    assert caplog.text.count("`notify` failed") == 1


async def test_the_ntfy_recipe_pushes_the_request_and_its_address(home):
    pushes = Queue()

    class Ntfy(BaseHTTPRequestHandler):
        def do_POST(self):
            pushes.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Ntfy) as ntfy:
        threading.Thread(target=ntfy.serve_forever, args=(0.05,), daemon=True).start()
        home.config["notify"] = ["python3", ROOT / "examples/ntfy.py", f"http://127.0.0.1:{ntfy.server_port}/topic"]
        async with home.host() as host:
            run = await host.start("ASK echo 'é\\r'")
            push = await anyio.to_thread.run_sync(lambda: pushes.get(timeout=PATIENCE))
        ntfy.shutdown()
    assert (push["topic"], push["message"], push["click"]) == ("topic", "echo 'é\\r'", run["url"])
