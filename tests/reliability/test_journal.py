"""Replay, and the ways in which a turn's operation ends."""

import json
import threading

import anyio
import pytest

from tests.reliability.watching import attachment, eventually, soon, whole
from turnlog.capabilities.subagents.admission.arguments import SessionArguments
from turnlog.capabilities.subagents.providers.acp.driver import AcpDriver
from turnlog.capabilities.subagents.turn.execution import Execution
from turnlog.model import limits
from turnlog.model.access import LOCAL_OWNER, Caller
from turnlog.model.events import Said
from turnlog.model.records import Part
from turnlog.model.states import RunStatus
from turnlog.model.updates import Append, RunEnd, RunUpdate
from turnlog.storage import crashpoints

HI = {"target": "standin", "prompt": "SAY hi"}


async def session_of(host, run):
    return (await host.session("status", sessionId=run["sessionId"]))["session"]


async def as_client(host, name, operation, **arguments):
    parsed = SessionArguments.parse({"operation": operation, **arguments})
    return await host.runtime.agents.perform(Caller(name, name, LOCAL_OWNER), parsed)


async def test_an_operation_id_gives_its_run_however_that_ended_and_however_old(home, host, monkeypatch):
    monkeypatch.setattr(limits, "REPLAY_AGE", 0)
    for prompt in ("SAY hi", "FAIL 500"):
        run = await host.start(prompt, operationId=prompt)
        await host.resume(run, "SAY later")
        again = await host.session("start", target="standin", prompt=prompt, operationId=prompt, waitSeconds=3)
        assert (again["replayed"], again["run"]) == (True, run)
        assert home.prompts().count(prompt) == 1


async def test_an_operation_id_with_other_content_is_a_conflict(home, host):
    request = HI | {"operationId": "one", "attachments": [attachment(b"a")]}
    run = await host.settled((await host.session("start", **request))["run"])
    for change in ({"prompt": "SAY ho"}, {"model": "second"}, {"access": "full"}, {"attachments": [attachment(b"b")]}):
        error = await host.refusal("start", **request | change)
        assert (error["code"], run["id"] in error["message"]) == ("conflict", True)
    assert (await host.session("start", **request, waitSeconds=1, maxChars=5000))["replayed"]
    assert home.prompts() == ["SAY hi"]


async def test_an_operation_id_from_another_session_is_refused_and_reveals_nothing(host):
    one, other = await host.start("SAY one"), await host.start("SAY other")
    run = await host.resume(one, "SAY next", operationId="shared")
    for prompt in ("SAY next", "SAY something else"):
        error = await host.refusal("resume", sessionId=other["sessionId"], prompt=prompt, operationId="shared")
        assert error["code"] == "invalid_request"
        assert not any(secret in json.dumps(error) for secret in (run["id"], run["sessionId"]))
    assert (await session_of(host, other))["revision"] == 1


async def test_the_same_request_is_replayed_while_live_or_just_completed(home, host):
    request = {"target": "standin", "prompt": f"WAIT {home.root}/go\nSAY hi", "waitSeconds": 0}
    first, live = await host.session("start", **request), await host.session("start", **request)
    (home.root / "go").touch()
    run = await host.settled(first["run"])
    ended = await host.session("start", **request)
    assert [reply["replayed"] for reply in (first, live, ended)] == [False, True, True]
    assert live["run"]["id"] == ended["run"]["id"] == run["id"]
    assert "new operationId" in ended["next"]
    assert len(home.prompts()) == 1


@pytest.mark.parametrize("why", ["old", "no longer the leaf", "failed", "stopped", "another client", "a new key"])
async def test_the_same_request_runs_again_when_it_is_no_retry(host, monkeypatch, why):
    prompt = {"failed": "FAIL 500", "stopped": "HANG"}.get(why, "SAY hi")
    request = {"target": "standin", "prompt": prompt, "waitSeconds": 0}
    run = (await as_client(host, "one", "start", **request))["run"]
    if why == "stopped":
        await host.session("stop", sessionId=run["sessionId"])
    await host.settled(run)
    if why == "old":
        monkeypatch.setattr(limits, "REPLAY_AGE", 0)
    if why == "no longer the leaf":
        await host.resume(run, "SAY more")
    client, key = "two" if why == "another client" else "one", "key" if why == "a new key" else None
    again = await as_client(host, client, "start", **request, operationId=key)
    assert not again["replayed"]
    assert again["run"]["id"] != run["id"]


async def test_a_caller_that_hangs_up_cancels_nothing(home, host):
    request = {"target": "standin", "prompt": f"WAIT {home.root}/go\nSAY hi"}
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: host.session("start", **request, waitSeconds=45))
        await soon(home.prompts)
        tasks.cancel_scope.cancel()
    (home.root / "go").touch()
    assert (await host.start(request["prompt"]))["result"] == "hi"
    assert len(home.prompts()) == 1


@pytest.mark.parametrize("flag", ["--no-initialize", "--no-session", "--no-stdin"])
async def test_a_launch_that_times_out_sends_nothing_and_may_be_retried(home, flag):
    home.add_standin("slow", flag)
    home.config["launch_timeout"] = 0.3
    async with home.host() as host:
        run = await host.start("SAY hi", "slow")
        assert (run["error"]["code"], run["error"]["retryable"]) == ("timeout", True)
        session = await session_of(host, run)
        assert (session["revision"], session.get("activeRunId")) == (1, None)
        assert (home.prompts("slow"), home.processes()) == ([], [])


async def test_a_dispatch_that_times_out_is_not_retryable_and_leaves_the_leaf(home):
    home.add_standin("deaf", "--no-prompt")
    home.config["dispatch_timeout"] = 0.3
    async with home.host() as host:
        run = await host.start("more than a pipe holds " * 40_000, "deaf")
        assert (run["error"]["code"], run["error"]["retryable"]) == ("timeout", False)
        session = await session_of(host, run)
        assert (session["revision"], session.get("activeRunId"), home.processes()) == (1, None, [])


async def test_a_turn_that_is_visibly_running_is_rescued_from_the_dispatch_timeout(home, monkeypatch):
    send, overdue = AcpDriver.send, Execution._dispatch_overdue
    timers = []

    async def never_acknowledged(driver):
        await send(driver)
        await anyio.sleep_forever()

    monkeypatch.setattr(AcpDriver, "send", never_acknowledged)
    monkeypatch.setattr(Execution, "_dispatch_overdue", lambda execution: timers.append(execution))
    home.config["dispatch_timeout"] = 0.01
    async with home.host() as host:
        run = await host.begin(f"SAY working\nWAIT {home.root}/go\nSAY done")
        await host.output_shows(run, "working")
        [execution] = await soon(lambda: timers)  # held back until now, however slow the agent was
        assert (await session_of(host, run))["revision"] == 0
        overdue(execution)

        async def is_leaf():
            return (await session_of(host, run)).get("activeRunId") == run["id"]

        await eventually(is_leaf)
        (home.root / "go").touch()
        assert (await host.settled(run))["result"] == "done"
        assert (await session_of(host, run))["revision"] == 1


async def test_a_late_resolver_cannot_overwrite_an_operation_that_failed(home):
    home.add_standin("late", f"--hold={home.root}/ready")
    async with home.host() as host:
        first = await host.start("SAY first")
        request = {"sessionId": first["sessionId"], "target": "late", "prompt": "SAY late", "waitSeconds": 0}
        run = (await host.session("resume", **request))["run"]
        await soon(home.processes)
        stopped = await host.session("stop", sessionId=run["sessionId"])
        (home.root / "ready").touch()

        store = host.runtime.store
        assert not store.mark_dispatched(LOCAL_OWNER, run["id"], store.get_run(LOCAL_OWNER, run["id"]).lease_id)
        assert not store.cut_over(LOCAL_OWNER, run["id"])
        end = RunEnd(status=RunStatus.COMPLETED, finished_at=store.now(), result="late")
        store.record(LOCAL_OWNER, [RunUpdate(run_id=run["id"], at=store.now(), end=end)])

        now = await host.session("status", sessionId=run["sessionId"])
        assert (now["run"], now["session"]) == (stopped["run"], stopped["session"])
        assert (now["run"]["status"], now["session"]["activeRunId"]) == ("cancelled", first["id"])
        assert (now["session"]["revision"], home.prompts("late")) == (2, [])


async def test_a_stop_stored_just_before_the_dispatch_keeps_the_prompt_from_the_agent(home, host, monkeypatch):
    def stop_at_launch(point):
        if point == "launch":
            [run] = host.runtime.store.live_runs(LOCAL_OWNER)
            host.runtime.store.request_stop(LOCAL_OWNER, run.id)

    monkeypatch.setattr(crashpoints, "reached", stop_at_launch)
    assert (await host.start("SAY hi"))["status"] == "cancelled"
    assert home.prompts() == []


@pytest.mark.parametrize(("point", "prompts"), [("launch", []), ("outbox", ["SAY hi"])])
async def test_a_bug_ends_the_run_and_its_operation_once(home, host, monkeypatch, point, prompts):
    once = threading.Lock()

    def fail(reached):
        if reached == point and once.acquire(blocking=False):
            raise RuntimeError("a bug")

    monkeypatch.setattr(crashpoints, "reached", fail)
    run = await host.start("SAY hi")
    await host.runtime.supervisor.drain()
    session = await session_of(host, run)
    assert (session["lastRunStatus"], session["revision"], home.prompts()) == ("failed", 1, prompts)
    assert (await host.resume(run, "SAY on"))["result"] == "on"


async def test_a_cut_over_that_the_store_never_got_is_made_with_the_end(host, monkeypatch):
    monkeypatch.setattr(Execution, "_commit_cut_over", lambda execution: anyio.sleep_forever())
    run = await host.start("SAY hi")
    await host.runtime.supervisor.drain()
    session = await session_of(host, run)
    assert (session.get("activeRunId"), session["revision"]) == (run["id"], 1)


async def test_events_of_an_old_run_touch_neither_it_nor_a_newer_one(home, host, monkeypatch):
    executions, run_it = [], Execution.run
    monkeypatch.setattr(Execution, "run", lambda execution: executions.append(execution) or run_it(execution))
    old = await host.start("CALLS 1\nSAY old")
    output, store = await whole(host, old), host.runtime.store
    request = {"sessionId": old["sessionId"], "prompt": f"SAY begun\nWAIT {home.root}/go\nCALLS 1", "waitSeconds": 0}
    new = (await host.session("resume", **request))["run"]
    await host.output_shows(new, "begun")

    executions[0].emit(Said("stale"))
    executions[0].interrupt()
    end = RunEnd(status=RunStatus.FAILED, finished_at=store.now())
    stale = Append(Part.OUTPUT, len(output), "stale")
    store.record(LOCAL_OWNER, [RunUpdate(run_id=old["id"], at=store.now(), appends=(stale,), end=end)])
    assert (await session_of(host, new))["status"] == "running"
    (home.root / "go").touch()

    new = await host.settled(new)
    assert (new["status"], new["toolCallCount"]) == ("completed", 1)  # though the agent gave its call the old id
    assert "stale" not in await whole(host, new)
    assert ((await host.call("get", id=old["id"]))["run"], await whole(host, old)) == (old, output)


@pytest.mark.parametrize("stale", [False, True])
async def test_a_run_that_nobody_claimed_is_started_unless_it_is_too_old(home, monkeypatch, stale):
    home.config["max_running"] = 1
    async with home.host() as host:
        await host.output_shows(await host.begin("SAY begun\nHANG"), "begun")
        run = await host.begin("SAY hi")
        assert run["status"] == "queued"
    if stale:
        monkeypatch.setattr(limits, "UNCLAIMED_AGE", 0)
    async with home.host() as host:
        run = await host.settled(run)
    if stale:
        assert (run["error"]["code"], run["error"]["retryable"]) == ("timeout", True)
    else:
        assert run["result"] == "hi"
    assert home.prompts().count("SAY hi") == (not stale)
