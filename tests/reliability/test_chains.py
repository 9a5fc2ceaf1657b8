"""A real server is killed at each step of turns that wait and of their continuations."""

import hashlib

import pytest

from tests.reliability.test_crashes import send_and_hang_up
from tests.reliability.watching import LIVE, attachment, eventually, is_alive, leftovers, soon
from tests.support import standin

NOTES = b"true \x00\xff bytes"
SECRET = "ghp_" + "a1B2" * 9


async def settle(host):
    async def idle():
        return not (await host.call("list", status=LIVE))["runs"]

    await eventually(idle)


def sent(home, task):
    entries = (entry for name in ("standin", "second") for entry in standin.journal(home.root / name))
    return [entry for entry in entries if entry["text"].endswith(task)]


@pytest.mark.parametrize("point", ["outbox", "publish", "admit", "claim", "launch", "dispatch"])
async def test_a_kill_around_a_hand_over_repeats_no_prompt_and_strands_no_waiter(home, servers, point):
    """The first two are the limited turn's end, and the others its continuation's steps, from before its claim."""
    home.add_standin("second")
    task = f"Use {SECRET}\nSAY begun\nWAIT {home.root}/go\nLIMIT standin\nSAY done"
    server = servers.start("no_claim_past_publish")
    async with server.host(servers.token) as host:
        first = await host.begin(task, onLimit="second", attachments=[attachment(NOTES)])
        await host.output_shows(first, "begun")
        behind = {"sessionId": first["sessionId"], "prompt": "SAY queued", "queue": True, "waitSeconds": 0}
        queued = (await host.session("resume", **behind))["run"]
        dependant = await host.begin("SAY dependant", dependsOn=first["id"])
        for_folder = await host.begin("SAY for the folder", queue=True)
    servers.arm(point)
    (home.root / "go").touch()
    await servers.crash_of(server)

    async with servers.start().host(servers.token) as host:
        await settle(host)
        ended = (await host.call("get", id=first["id"]))["run"]
        ids = [ended["nextRunId"], queued["id"], dependant["id"], for_folder["id"]]
        following, *waiters, for_folder = (await host.call("get", ids=ids))["runs"]
        assert (await host.call("list"))["total"] == 5
    goes_on = point in ("outbox", "publish", "admit")
    assert (ended["error"]["code"], for_folder["status"]) == ("provider_rate_limited", "completed")
    assert following.get("error", {}).get("code") == (None if goes_on else "interrupted")
    for waiter, prompt in zip(waiters, ("SAY queued", "SAY dependant"), strict=True):
        assert (waiter["status"], len(sent(home, prompt))) == (("completed", 1) if goes_on else ("cancelled", 0))
        assert goes_on or following["id"] in waiter["error"]["message"]
    assert [entry["runId"] for entry in sent(home, task)] == [first["id"], following["id"]][: 1 + goes_on]
    assert {file["sha256"] for entry in sent(home, task) for file in entry["attachments"]} == {
        hashlib.sha256(NOTES).hexdigest()
    }
    assert (len(sent(home, "SAY for the folder")), home.processes(), leftovers(home)) == (1, [], [])


async def test_a_wait_and_what_depends_on_it_outlive_a_kill_of_their_admission(home, servers):
    home.add_standin("standin", f"--limited={home.root}/limit")
    (home.root / "limit").write_text("Try again in 3 hours")
    server = servers.start()
    async with server.host(servers.token) as host:
        first = await host.start("SAY task", onLimit="wait")
    request = {"operation": "start", "target": "standin", "prompt": "SAY next", "dependsOn": first["id"]}
    request |= {"operationId": "once", "waitSeconds": 0}
    servers.arm("admit")
    await send_and_hang_up(server, servers.token, request)
    await servers.crash_of(server)
    async with servers.start().host(servers.token) as host:
        retry = await host.call("subagent.session", **request)
        assert (retry["replayed"], retry["run"]["waitingFor"]) == (True, f"{first['nextRunId']} to complete")
        assert (await host.call("get", id=first["nextRunId"]))["run"]["status"] == "queued"
        await host.session("stop", sessionId=first["sessionId"])
        assert (await host.settled(retry["run"]))["error"]["code"] == "dependency_failed"
    assert (home.prompts(), leftovers(home)) == (["SAY task"], [])


async def test_a_drained_server_answers_its_live_turn_exits_and_leaves_the_queue_to_the_next(home, servers):
    server = servers.start()
    async with server.host(servers.token) as host:
        asking = await host.start("ASK true\nSAY done")
        waiter = await host.begin("SAY waiter", dependsOn=asking["id"])
        assert "after 1 live turn" in home.command("drain", check=True).stdout
        late = await host.begin("SAY late")
        assert late["waitingFor"] == "the next start of `turnlog serve` on its machine"
        assert (await host.respond(asking, "allow"))["result"] == "done"
    await soon(lambda: not is_alive(server.process), "the server to exit")
    assert "Drained" in server.log.read_text() and len(home.prompts()) == 1
    async with servers.start().host(servers.token) as host:
        assert [(await host.settled(run))["result"] for run in (waiter, late)] == ["waiter", "late"]
