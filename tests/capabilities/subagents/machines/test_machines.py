"""Real servers with state folders of their own, on one real PostgreSQL. `desk` is the endpoint; `box` has the work."""

import base64
import hashlib
import json
import sys
from contextlib import ExitStack

import pytest

from tests.capabilities.subagents.machines.fleet import Fleet, make_repository
from tests.support import postgres, standin
from tests.support.server import until
from turnlog.model.clock import HOUR, MINUTE

_SKEWED = """
import runpy, sys, time
true_ns, skew = time.time_ns, int(sys.argv.pop(1)) * 1_000_000
time.time_ns = lambda: true_ns() + skew
time.time = lambda: time.time_ns() / 1e9
runpy.run_module("turnlog", run_name="__main__")
"""


def skewed(millis):
    return (sys.executable, "-c", _SKEWED, str(millis))


@pytest.mark.parametrize("skew", [0, 5 * MINUTE])
async def test_all_work_is_asked_on_one_machine_and_done_on_the_other(fleet, skew):
    box, token = fleet.box, fleet.token()
    make_repository(box)
    clocks = [skewed(skew), skewed(-skew)] if skew else [None] * 2
    with fleet.desk.serve(program=clocks[0]) as desk, box.serve(program=clocks[1]):
        async with desk.host(token) as host:
            assert "all work goes to the others" in desk.log.read_text()
            described = await host.session("describe")
            assert [(each["name"], each["online"]) for each in described["machines"]] == [("desk", True), ("box", True)]
            assert [(each["name"], each["machine"]) for each in described["workspaces"]] == [("shop", "box")]

            notes = {"name": "notes.txt", "mimeType": "text/plain", "data": base64.b64encode(b"notes").decode()}
            start = {"target": "standin", "prompt": "ASK echo one > a.txt\nSAY done", "attachments": notes}
            run = await host.respond(await host.start(**start), "allow")
            assert (run["result"], run["machine"], (box.shop / "a.txt").read_text()) == ("done", "box", "one\n")
            assert 0 <= run["durationMs"] < 4 * MINUTE and run["createdAt"] <= run["startedAt"]
            assert (await host.session("start", **start))["replayed"]
            (received,) = standin.journal(box.root / "standin")
            assert received["attachments"][0]["sha256"] == hashlib.sha256(b"notes").hexdigest()
            assert "+one" in (await host.call("get", id=run["id"], part="diff"))["text"]
            await host.session("revert", runId=run["id"])
            assert not (box.shop / "a.txt").exists()

            isolated = await host.start("WRITE b.txt two", isolation="worktree")
            session = {"sessionId": isolated["sessionId"]}
            assert (await host.refusal("delete", **session))["code"] == "conflict"
            await host.session("apply", **session)
            assert (box.shop / "b.txt").read_text() == "two\n"
            assert "worktree" not in (await host.session("discard", **session))["session"]
            await host.session("delete", **session)

            hung = await host.begin("SAY up\nHANG")
            await host.output_shows(hung, "up")
            assert (await host.session("stop", sessionId=hung["sessionId"]))["run"]["status"] == "cancelled"
            assert box.processes() == []


async def test_a_turn_goes_on_through_a_restart_of_postgresql(tmp_path):
    with postgres.Server() as server, server.database() as url:
        fleet = Fleet(tmp_path, url)
        box, token = fleet.box, fleet.token()
        with fleet.desk.serve() as desk, box.serve():
            async with desk.host(token) as host:
                run = await host.begin(f"RUN echo before\nSAY up\nWAIT {box.root}/go\nCALLS 50\nSAY the whole answer")
                await host.output_shows(run, "up")
                waiting = await host.start("ASK echo once >> asked.txt")
                server.stop()
                (box.root / "go").touch()
                until(lambda: list((box.state / "outbox").glob("*.json")), "the turn to end without a database")
                server.start()
                run = await host.settled(run)
                calls = (await host.call("listToolCalls", runId=run["id"], limit=200, maxChars=100_000))["toolCalls"]
                assert (run["status"], run["result"], len(box.prompts())) == ("completed", "the whole answer", 2)
                assert [call["status"] for call in calls] == ["completed"] * 51
                assert (await host.resume(run, "SEEN before"))["result"] == "yes"
                assert (await host.respond(waiting, "allow"))["status"] == "completed"
                assert (box.shop / "asked.txt").read_text() == "once\n"


async def test_a_killed_machines_run_is_left_alone_until_it_restarts(fleet):
    box, token = fleet.box, fleet.token()
    with ExitStack() as stack:
        dying = stack.enter_context(box.serve())
        async with dying.host(token) as host:
            run = await host.begin("RUN echo before\nSAY up\nHANG")
            await host.output_shows(run, "up")
        dying.kill()
        fleet.last_heard_from_box(ago=2 * HOUR)
        async with stack.enter_context(fleet.desk.serve()).host(token) as host:
            seen = await host.call("get", id=run["id"])
            assert (seen["run"]["status"], "machineLastHeardAt" in seen["run"]) == ("running", True)
            assert (await host.refusal("resume", sessionId=run["sessionId"], prompt="SAY x"))["code"] == "busy"
            queued = await host.session("start", target="standin", prompt="SAY later")
            assert (queued["run"]["status"], "box is offline" in queued["next"]) == ("queued", True)

            stack.enter_context(box.serve())
            assert (await host.settled(run))["error"]["code"] == "interrupted"
            assert (await host.settled(queued["run"]))["result"] == "later"
            assert (await host.resume(run, "SEEN before"))["result"] == "yes"


async def test_the_owner_can_forget_a_machine_that_is_gone(fleet):
    token = fleet.token()
    make_repository(fleet.box)
    with fleet.box.serve() as box:
        async with box.host(token) as host:
            run = await host.start("ASK true", isolation="worktree")
        assert "last minute" in fleet.desk.command("machines", "forget", "box").stderr
        box.kill()
    until(lambda: not fleet.box.processes())
    fleet.last_heard_from_box(ago=HOUR)
    (listed,) = json.loads(fleet.desk.command("machines", "--json").stdout)["machines"]
    assert (listed["online"], listed["workspaces"], listed["providers"]) == (False, ["shop"], ["standin"])

    forgotten = json.loads(fleet.desk.command("machines", "forget", "box", "--json").stdout)

    assert forgotten["endedRunIds"] == [run["id"]]
    async with fleet.desk.host() as host:
        assert (await host.call("get", id=run["id"]))["run"]["error"]["code"] == "interrupted"
        assert (await host.refusal("resume", sessionId=run["sessionId"], prompt="x"))["code"] == "not_found"
        assert "stay there" in (await host.session("discard", sessionId=run["sessionId"]))["next"]
        await host.session("delete", sessionId=run["sessionId"])


async def test_equal_names_are_told_apart_and_the_executing_machine_has_the_last_word(fleet):
    desk, box = fleet.desk, fleet.box
    desk.config["workspaces"] = {"shop": {"path": desk.shop}}
    async with box.host():
        pass
    async with desk.host() as host:
        start = {"target": "standin", "prompt": "SAY hi"}
        assert "shop@box, shop@desk" in (await host.refusal("start", **start, workspace="shop"))["message"]
        bold = await host.begin(**start, workspace="shop@box", access="full")
        modest = await host.begin(**start, workspace="shop@box")
        box.config["workspaces"]["shop"]["max_access"] = "edit"
        async with box.host():
            assert (await host.settled(bold))["error"]["code"] == "forbidden"
            assert (await host.settled(modest))["result"] == "hi"
    assert len(box.prompts()) == 1


def test_a_database_that_refuses_stops_the_start_without_its_password(fleet):
    fleet.desk.config["database_url"] = fleet.url.replace(postgres.PASSWORD, "wrong-walrus")
    refused = fleet.desk.command("serve", "--port", "0")
    assert (refused.returncode, len(refused.stderr.splitlines()), "walrus" in refused.stderr) == (1, 1, False)
    assert not list(fleet.desk.state.glob("*.db"))
