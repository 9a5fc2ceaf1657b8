"""Several processes on one state folder, and the races between them."""

import asyncio
import time
from collections import Counter
from unittest.mock import patch

import pytest

from tests.reliability.watching import LIVE, eventually, is_alive, locked, soon
from tests.support.server import PATIENCE
from tests.support.stores import a_job
from turnlog.capabilities.subagents.admission.arguments import SessionArguments
from turnlog.capabilities.subagents.files import Files
from turnlog.capabilities.subagents.turn import timers
from turnlog.model import limits
from turnlog.model.access import LOCAL_OWNER, Caller
from turnlog.model.turns import JobKind
from turnlog.storage import crashpoints
from turnlog.storage.leases import Role


async def delegate(host, parent, prompt):
    """The run that its agent starts, once that has said `up`."""
    start = SessionArguments.parse({"operation": "start", "target": "standin", "prompt": prompt, "waitSeconds": 0})
    child = (await host.runtime.agents.perform(Caller("agent", "agent", run_id=parent["id"]), start))["run"]
    await host.output_shows(child, "up")
    return child


@pytest.fixture
async def pair(servers):
    """The host of the server that runs everything so far, and a way to start a second. Neither ever polls."""
    async with servers.start("no_polls").host(servers.token) as host:
        yield host, lambda: servers.start("no_polls").host(servers.token)


async def test_stop_respond_and_waits_cross_processes_by_signals_alone(home, pair):
    one, second = pair
    hanging = await one.begin("SAY begun\nHANG")
    asking = await one.begin(f"SAY begun\nWAIT {home.root}/ask\nASK true\nSAY answered\nWAIT {home.root}/end\nSAY done")
    for run in (hanging, asking):
        await one.output_shows(run, "begun")

    async with second() as two:
        assert (await two.call("list", status="running"))["total"] == 2  # its start failed neither

        async def woken_by(gate):
            waiting = asyncio.create_task(two.call("get", id=asking["id"], waitSeconds=45))
            await two.call("get", id=asking["id"])
            (home.root / gate).touch()
            return (await waiting)["run"]

        [asked] = (await woken_by("ask"))["pending"]
        await two.session("respond", interactionId=asked["id"], decision="allow", waitSeconds=0)
        await two.output_shows(asking, "answered")
        assert (await woken_by("end"))["result"] == "done"
        assert (await two.session("stop", sessionId=hanging["sessionId"]))["run"]["status"] == "cancelled"
        assert home.processes() == []


async def test_fifty_identical_submits_dispatch_once(home, pair):
    one, second = pair
    async with second() as two:
        for key in ("same", None):
            request = {"target": "standin", "prompt": f"SAY {key}", "operationId": key, "waitSeconds": 0}
            replies = await asyncio.gather(*(host.session("start", **request) for host in (one, two) * 25))
            assert Counter(reply["replayed"] for reply in replies) == {False: 1, True: 49}
            assert len({reply["run"]["id"] for reply in replies}) == 1
            await two.settled(replies[0]["run"])
        assert (await one.call("list"))["total"] == len((await one.session("list"))["sessions"]) == 2
    assert home.prompts() == ["SAY same", "SAY None"]


async def test_of_eight_follow_ups_one_is_admitted_and_seven_are_busy(home, pair):
    one, second = pair
    first = await one.start("SAY first")
    request = {"operation": "resume", "sessionId": first["sessionId"], "waitSeconds": 0}
    async with second() as two:
        replies = await asyncio.gather(
            *(
                host.reply("subagent.session", **request, prompt=f"WAIT {home.root}/go\nSAY {number}")
                for number, host in enumerate((one, two) * 4)
            )
        )
    assert [reply["error"]["code"] for reply in replies if "error" in reply] == ["busy"] * 7
    (home.root / "go").touch()
    await one.settled(next(reply["run"] for reply in replies if "run" in reply))
    assert (
        len(home.prompts()) == (await one.session("status", sessionId=first["sessionId"]))["session"]["revision"] == 2
    )


async def test_stop_against_finish_gives_one_terminal_state(home, pair):
    one, second = pair
    async with second() as two:
        for number in range(8):
            run = await one.begin(f"SAY begun\nWAIT {home.root}/{number}\nSAY done")
            await one.output_shows(run, "begun")
            watching = asyncio.create_task(one.settled(run))
            (home.root / str(number)).touch()
            await asyncio.sleep(number / 100)  # spreads the stops over the finish
            stopped = await two.session("stop", sessionId=run["sessionId"])
            later = await one.session("status", sessionId=run["sessionId"])
            statuses = {(await watching)["status"], stopped["run"]["status"], later["run"]["status"]}
            assert statuses in ({"completed"}, {"cancelled"})
            assert (later["session"]["lastRunStatus"], later["session"]["revision"]) == (*statuses, 1)


async def test_a_stop_that_is_committed_once_the_outbox_shows_the_end_changes_nothing(host, monkeypatch):
    def stop_late(point):
        if point == "outbox":
            store = host.runtime.store
            [run] = store.live_runs(LOCAL_OWNER)
            with patch.object(store.db, "now", lambda: run.started_at):  # it was stamped before the end
                assert store.request_stop(LOCAL_OWNER, run.id).stop_requested_at == run.started_at

    monkeypatch.setattr(crashpoints, "reached", stop_late)
    run = await host.start("SAY done")
    await host.runtime.supervisor.drain()
    assert run["status"] == (await host.call("get", id=run["id"]))["run"]["status"] == "completed"


async def test_a_stop_that_is_stored_before_the_end_counts_though_the_agent_finished(host, monkeypatch):
    close = Files.close

    def stop_first(files, run, timeline):
        host.runtime.store.request_stop(LOCAL_OWNER, run.id)
        return close(files, run, timeline)

    monkeypatch.setattr(Files, "close", stop_first)
    run = await host.start("SAY done")
    assert (run["status"], run["result"]) == ("cancelled", "done")


async def test_time_for_which_the_process_was_suspended_is_charged_to_no_run(monkeypatch):
    monkeypatch.setattr(timers, "_TICK_SECONDS", 0.01)
    monkeypatch.setattr(timers, "_LONGEST_TICK", 0.02)
    timer, fired = timers.Timer(), asyncio.Event()
    counting = asyncio.create_task(timer.run())
    timer.set(0.3, fired.set)
    await asyncio.sleep(0)
    time.sleep(0.4)  # to its event loop, this is a suspension
    for _ in range(10):
        await asyncio.sleep(0)
    assert not fired.is_set()
    await asyncio.wait_for(fired.wait(), PATIENCE)
    counting.cancel()


async def test_an_agents_children_end_before_it_does(home, host):
    parent = await host.begin("SAY up\nHANG")
    await host.output_shows(parent, "up")
    child = await delegate(host, parent, "STUBBORN\nSAY up\nHANG")
    successor = await host.resume(parent, "SAY next", interrupt=True)
    parent, child = [(await host.call("get", id=run["id"]))["run"] for run in (parent, child)]
    assert [run["status"] for run in (child, parent, successor)] == ["cancelled", "cancelled", "completed"]
    assert child["finishedAt"] <= parent["finishedAt"] <= successor["startedAt"]


async def test_a_shutdown_interrupts_an_agents_child_and_keeps_a_turn_that_waits_to_interrupt(home):
    async with home.host() as host:
        parent, stubborn = await host.begin("SAY up\nHANG"), await host.begin("STUBBORN\nSAY up\nHANG")
        for run in (parent, stubborn):
            await host.output_shows(run, "up")
        child = await delegate(host, parent, "STUBBORN\nSAY up\nHANG")
        request = {"sessionId": stubborn["sessionId"], "prompt": "SAY next", "interrupt": True, "waitSeconds": 0}
        successor = (await host.session("resume", **request))["run"]
    async with home.host() as host:
        parent, child, stubborn, successor = [await host.settled(run) for run in (parent, child, stubborn, successor)]
    assert [run["error"]["code"] for run in (parent, child)] == ["interrupted"] * 2
    assert (stubborn["status"], successor["result"], successor["parentRunId"]) == ("cancelled", "next", stubborn["id"])


@pytest.mark.parametrize("keeper", [Role.SERVE, Role.STDIO])
async def test_a_run_waits_for_a_slot_however_long_whoever_looks(home, monkeypatch, keeper):
    home.config["max_running"] = 1
    async with home.host(keeper) as host:
        first = await host.begin("SAY begun\nHANG")
        await host.output_shows(first, "begun")
        if keeper is Role.SERVE:
            async with home.host(Role.COMMAND) as asker:
                run = await asker.begin("SAY hi")
            await soon(lambda: run["id"] in host.runtime.supervisor._claimer._in_line)
        else:
            run = await host.begin("SAY hi")
        monkeypatch.setattr(limits, "UNCLAIMED_AGE", 0)
        for role in (Role.COMMAND, Role.SERVE):
            async with home.host(role):
                pass
        await host.session("stop", sessionId=first["sessionId"])
        assert (await host.settled(run))["result"] == "hi"


@pytest.mark.parametrize("noticed", ["before busy", "by itself"])
async def test_a_survivor_ends_a_dead_process_run_and_no_other(home, servers, noticed):
    victim = servers.start()
    async with victim.host(servers.token) as host:
        doomed = await host.begin("SAY begun\nHANG")
        await host.output_shows(doomed, "begun")
    survivor = servers.start(*["no_polls"] * (noticed == "before busy"))
    with locked(home):  # or it might fall asleep with the lock
        victim.process.suspend()  # so that the next run is the survivor's
    async with survivor.host(servers.token) as host:
        own = await host.begin(f"SAY mine\nWAIT {home.root}/go\nSAY done")
        await host.output_shows(own, "mine")
        assert (await host.call("get", id=doomed["id"]))["run"]["status"] == "running"  # asleep is not dead
        victim.kill()
        if noticed == "before busy":
            assert (await host.resume(doomed, "SAY on"))["result"] == "on"
        assert (await host.settled(doomed))["error"]["code"] == "interrupted"
        (home.root / "go").touch()
        assert (await host.settled(own))["result"] == "done"


async def test_a_serve_runs_what_a_stdio_server_asked_for_and_outlives_it(home, servers):
    server = servers.start()
    async with home.host(Role.STDIO) as host:
        run = await host.begin(f"SAY begun\nWAIT {home.root}/go\nSAY done")
        await host.runtime.supervisor.drain()
    (home.root / "go").touch()
    async with server.host(servers.token) as host:
        assert (await host.settled(run))["result"] == "done"


@pytest.mark.parametrize("role", [Role.STDIO, Role.COMMAND])
async def test_the_asker_takes_its_queued_run_when_the_serve_goes(home, servers, role):
    home.config["max_running"] = 1
    server = servers.start()
    async with home.host(role) as host:
        await host.output_shows(await host.begin("SAY begun\nHANG"), "begun")
        run = await host.begin("SAY hi")
        await host.runtime.supervisor.drain()
        server.kill()
        assert (await host.settled(run))["result"] == "hi"


async def test_a_stdio_server_takes_the_work_of_an_asker_that_died(home):
    home.config["max_running"] = 1
    async with home.host(Role.COMMAND) as host:
        idle = await host.start("SAY idle")
        await host.output_shows(await host.begin("SAY begun\nHANG"), "begun")
        run = await host.begin("SAY hi")
        await host.runtime.supervisor.shut_down()
        delete = a_job(idle["sessionId"], kind=JobKind.DELETE, machine_id=host.runtime.catalog.machine_id)
        host.runtime.store.add_job(LOCAL_OWNER, delete)
    async with home.host(Role.STDIO) as host:
        assert (await host.settled(run))["result"] == "hi"
        await soon(lambda: host.runtime.store.get_session(LOCAL_OWNER, idle["sessionId"]) is None)


async def test_shutdown_answers_those_who_wait_for_a_queued_run_and_keeps_it(home, servers):
    home.config["max_running"] = 1
    server = servers.start("no_polls")
    async with server.host(servers.token) as host:
        await host.client.list_tools()  # or the client asks for the schemas after the reply
        await host.output_shows(await host.begin("SAY begun\nHANG"), "begun")
        waiting = asyncio.create_task(host.session("start", target="standin", prompt="SAY hi", waitSeconds=45))

        async def queued():
            return (await host.call("list", status="queued"))["runs"]

        await eventually(queued)
        server.process.terminate()
        run = (await waiting)["run"]
    assert run["status"] == "queued"
    await soon(lambda: not is_alive(server.process))
    async with servers.start().host(servers.token) as host:
        assert (await host.settled(run))["result"] == "hi"
        assert (await host.call("list", status=LIVE))["runs"] == []
