"""A real server is killed between each two durable steps of a turn, and of the reconciliation that follows."""

import hashlib
from contextlib import suppress

import httpx2
import pytest

from tests.reliability.watching import (
    LINGER,
    LIVE,
    attachment,
    guard_of,
    is_alive,
    is_unchanged,
    leftovers,
    soon,
    whole,
)
from tests.support import standin
from tests.support.web import http_client, result_of, rpc

BEFORE_THE_PROMPT = ("admit", "claim", "launch", "dispatch")
RECORDING = ("log", "record")
PUBLISHING = ("outbox", "publish")
RECONCILING = ("reconcile-processes", "reconcile-outbox", "reconcile-run")
NOTES = b"true \x00\xff bytes"


async def send_and_hang_up(server, token, arguments):
    """The run's id, if the server lived to reply."""
    async with http_client(server.base_url) as http:
        with suppress(httpx2.TransportError, ValueError):
            reply = await rpc(http, token, "tools/call", {"name": "subagent.session", "arguments": arguments})
            return result_of(reply)["structuredContent"]["run"]["id"]


async def die_at(point, servers, server, home, request):
    """Returns the run's id if that was acknowledged."""
    early = point in (*BEFORE_THE_PROMPT, "cut-over")
    if early:
        servers.arm(point)
    run_id = await send_and_hang_up(server, servers.token, request)
    if not early:
        async with server.host(servers.token) as host:
            await host.output_shows({"id": run_id}, "begun")
        if point in RECONCILING:
            await kill_with_its_guard(server, home)
            servers.arm(point.replace("reconcile-outbox", "outbox"))
            server = servers.launch()
        else:
            servers.arm(point)
            (home.root / "middle").touch()
            if point in PUBLISHING:
                (home.root / "end").touch()
    await servers.crash_of(server)
    return run_id


async def kill_with_its_guard(server, home):
    guard = guard_of(home)
    server.process.suspend()
    guard.kill()
    server.kill()
    assert await soon(lambda: not is_alive(guard) and home.processes())


@pytest.mark.parametrize("attached", [False, True], ids=["bare", "attached"])
@pytest.mark.parametrize("resumed", [False, True], ids=["new", "resumed"])
@pytest.mark.parametrize("point", [*BEFORE_THE_PROMPT, "cut-over", *RECORDING, *PUBLISHING, *RECONCILING])
async def test_a_kill_loses_nothing_repeats_nothing_and_leaves_nothing(home, servers, point, resumed, attached):
    prompt = f"RUN {LINGER}\nSAY begun\nWAIT {home.root}/middle\nCALLS 1\nWAIT {home.root}/end\nSAY done"
    request = {"operation": "start", "target": "standin", "prompt": prompt, "operationId": "once", "waitSeconds": 0}
    request |= {"attachments": [attachment(NOTES)]} if attached else {}
    server, first = servers.start(), None
    if resumed:
        async with server.host(servers.token) as host:
            first = await host.start("SAY apricot")
        request |= {"operation": "resume", "sessionId": first["sessionId"]}

    acknowledged = await die_at(point, servers, server, home, request)

    (home.root / "middle").touch()
    (home.root / "end").touch()
    async with servers.start().host(servers.token) as host:
        if point != "admit":  # nobody had claimed that one, so it runs now
            assert (await host.call("list", status=LIVE))["runs"] == []
            assert home.processes() == []
        retry = await host.call("subagent.session", **request)
        run = await host.settled(retry["run"])
        assert retry["replayed"]
        assert acknowledged in (None, run["id"])
        await check_the_run(host, run, point, prompt)

        seen = [entry for entry in standin.journal(home.root / "standin") if entry["text"] == prompt]
        assert len(seen) in {"admit": [1], "cut-over": [0, 1]}.get(point, [int(point not in BEFORE_THE_PROMPT)])
        for entry in seen:
            assert [file["sha256"] for file in entry["attachments"]] == [hashlib.sha256(NOTES).hexdigest()] * attached

        session = (await host.session("status", sessionId=run["sessionId"]))["session"]
        leaf = first if point in ("claim", "launch", "dispatch") else run
        assert (session["status"], session["revision"]) == ("idle", 1 + resumed)
        assert session.get("activeRunId") == (leaf and leaf["id"])
        if first:
            assert await is_unchanged(host, first)
        following = await host.resume(run, "SEEN apricot")
        assert (following["status"], following["result"]) == ("completed", "yes" if resumed else "no")
        assert (await host.call("list"))["total"] == 2 + resumed
    assert (home.processes(), leftovers(home)) == ([], [])


async def check_the_run(host, run, point, prompt):
    reply = await host.call("get", id=run["id"])
    run, output = reply["run"], await whole(host, run)
    assert run["prompt"] == prompt
    assert "running" not in [call["status"] for call in reply.get("toolCalls", [])]
    if point in ("admit", *PUBLISHING):
        assert (run["status"], run.get("result"), run["toolCallCount"]) == ("completed", "done", 2), run
        assert output.count("begun") == output.count("done") == 1
        return
    unsent = point in ("claim", "launch")
    assert (run["status"], run["error"]["code"], run["error"]["retryable"]) == ("failed", "interrupted", unsent)
    assert run["lastActivityAt"] < run["finishedAt"]
    assert ("never got this prompt" if unsent else "read the receipt") in reply["next"]
    if point in (*RECORDING, *RECONCILING):
        assert output.count("begun") == 1
        assert run["receipt"]["lastCommands"][0] == {"command": LINGER, "exitCode": 0}
    if point == "log":
        assert "echo 0" in output  # the index was repaired from the log


async def test_a_waiting_runs_question_can_be_read_after_a_restart(home, servers):
    server = servers.start()
    async with server.host(servers.token) as host:
        run = await host.start("ASK touch deployed")
    server.kill()
    async with servers.start().host(servers.token) as host:
        reply = await host.call("get", id=run["id"])
        [asked] = reply["interactions"]
        assert (reply["run"]["error"]["code"], asked["status"]) == ("interrupted", "cancelled")
        assert (await whole(host, asked, "prompt")).startswith("touch deployed")
        assert (await host.refusal("respond", interactionId=asked["id"], decision="allow"))["code"] == "conflict"
    assert not (home.shop / "deployed").exists()


@pytest.mark.parametrize("tear", [lambda text: text[:40], lambda text: text.replace('"completed"', '"running"')])
async def test_a_torn_outbox_file_fails_its_own_run_alone(home, servers, tear):
    server = servers.start()
    async with server.host(servers.token) as host:
        other = await host.start("SAY intact")
        run = await host.begin(f"SAY begun\nWAIT {home.root}/end")
        await host.output_shows(run, "begun")
    servers.arm("outbox")
    (home.root / "end").touch()
    await servers.crash_of(server)
    [file] = (home.state / "outbox").iterdir()
    file.write_text(tear(file.read_text()))

    async with servers.start().host(servers.token) as host:
        error = (await host.call("get", id=run["id"]))["run"]["error"]
        assert (error["code"], error["retryable"]) == ("storage_unavailable", False)
        assert str(file.with_suffix(".damaged")) in error["message"]
        assert "begun" in await whole(host, run)
        assert await is_unchanged(host, other)
        assert (await host.resume(run, "SEEN begun"))["result"] == "yes"
