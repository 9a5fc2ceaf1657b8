"""`queue` and `dependsOn`, as a host uses them."""

import anyio
import mcp
import pytest

from tests.capabilities.subagents.machines.fleet import make_repository
from tests.support.server import Host
from turnlog.capabilities.subagents.admission.arguments import SessionArguments
from turnlog.model.access import Caller, Scope
from turnlog.model.errors import TurnlogError
from turnlog.server.mcp import build_mcp
from turnlog.storage.leases import Role


async def queue(host, run, prompt, **arguments):
    arguments |= {"sessionId": run["sessionId"], "prompt": prompt, "queue": True, "waitSeconds": 0}
    return (await host.session("resume", **arguments))["run"]


async def held(host, home, name="go", **arguments):
    """A started run that ends once the file of that name exists."""
    run = await host.begin(f"SAY begun\nWAIT {home.root}/{name}\nSAY apricot", **arguments)
    await host.output_shows(run, "begun")
    return run


async def test_queued_follow_ups_run_in_order_and_a_wait_on_the_session_sees_them_all(home, host):
    first = await held(host, home)
    busy = await host.refusal("resume", sessionId=first["sessionId"], prompt="SAY now")
    assert busy["code"] == "busy" and "`queue`" in busy["message"] and "`interrupt`" in busy["message"]
    second, third = await queue(host, first, "SEEN apricot"), await queue(host, first, "SAY last")
    assert (second["status"], third["waitingFor"]) == ("queued", f"{second['id']} to complete")
    assert (await host.session("status", sessionId=first["sessionId"]))["run"]["id"] == first["id"]
    (home.root / "go").touch()
    session = await host.call("get", id=first["sessionId"], waitSeconds=45)
    assert (session["session"]["status"], session["session"]["activeRunId"]) == ("idle", third["id"])
    assert [run.get("parentRunId") for run in session["runs"]] == [None, first["id"], second["id"]]
    assert (await host.settled(second))["result"] == "yes"


async def test_a_wait_on_a_session_returns_for_a_request(host):
    first = await host.begin("SAY first")
    asking = await queue(host, first, "ASK true")
    await queue(host, first, "SAY last")
    reply = await host.call("get", id=first["sessionId"], waitSeconds=45)
    assert [run["status"] for run in reply["runs"]] == ["completed", "waiting", "queued"]
    assert asking["id"] in reply["next"]


async def test_stop_takes_a_sessions_queue_along_and_with_a_run_only_what_depends_on_it(home, host):
    first = await held(host, home)
    second, third, fourth = [await queue(host, first, f"SAY {count}") for count in range(3)]
    elsewhere = await host.begin("SAY never", dependsOn=second["id"])
    await host.session("stop", sessionId=first["sessionId"], runId=third["id"])
    assert (await host.settled(fourth))["error"]["code"] == "dependency_failed"
    assert (await host.call("get", id=second["id"]))["run"]["status"] == "queued"
    stopped = await host.session("stop", sessionId=first["sessionId"])
    assert (stopped["run"]["id"], stopped["session"]["status"]) == (first["id"], "idle")
    ended = await host.settled(elsewhere)
    assert (ended["status"], second["id"] in ended["error"]["message"]) == ("cancelled", True)
    assert len(home.prompts()) == 1


async def test_turns_that_queue_for_a_folder_get_clean_receipts_also_after_a_failure(home, host):
    first = await host.begin(f"WAIT {home.root}/go\nFAIL 500")
    mixing = await host.session("start", target="standin", prompt="SAY beside")
    assert first["id"] in mixing["next"] and "receipts will mix" in mixing["next"]
    runs = [await host.begin(f"RUN ls > {count}.txt", queue=True, access="full") for count in range(3)]
    assert first["id"] in runs[0]["waitingFor"]
    after = {"dependsOn": [run["id"] for run in runs], "waitSeconds": 0}
    assert "mix" not in (await host.session("start", target="standin", prompt="SAY after", **after))["next"]
    (home.root / "go").touch()
    for count, run in enumerate(runs):
        receipt = (await host.settled(run))["receipt"]
        assert ([file["path"] for file in receipt["files"]], receipt["warnings"]) == ([f"{count}.txt"], [])
    assert (home.shop / "2.txt").read_text() == "0.txt\n1.txt\n2.txt\n"


async def test_a_dependant_gets_its_dependencies_answers_before_its_task(home, host):
    deleted, first = await host.start("SAY gone"), await held(host, home)
    reply = await host.session(
        "start", target="standin", prompt="SEEN apricot", dependsOn=[first["id"], deleted["id"]], waitSeconds=0
    )
    assert "mix" not in reply["next"]
    await host.session("delete", sessionId=deleted["sessionId"])
    (home.root / "go").touch()
    assert (await host.settled(reply["run"]))["result"] == "yes"
    told, _, task = home.prompts()[-1].rpartition("\nTask:\n")
    assert "> apricot" in told and "1 of the runs that it waited for have been deleted" in told
    assert task == "SEEN apricot"


async def test_an_unstarted_turn_makes_no_revert_busy_but_keeps_its_session(home, host):
    make_repository(home)
    done = await host.start("WRITE a.txt one")
    blocker = await held(host, home, isolation="worktree")
    waiter = await queue(host, done, "SEEN reverted", dependsOn=blocker["id"])
    dependant = await host.begin("SEEN reverted", dependsOn=[done["id"], waiter["id"]])
    assert (await host.session("revert", runId=done["id"]))["files"][0]["path"] == "a.txt"
    assert "queued turns" in (await host.refusal("delete", sessionId=done["sessionId"]))["message"]
    assert (await host.start("SAY free", queue=True))["result"] == "free"
    (home.root / "go").touch()
    assert [(await host.settled(run))["result"] for run in (waiter, dependant)] == ["yes", "yes"]
    assert (await host.resume(done, "SAY again"))["context"] == "native"
    assert home.prompts()[-1] == "SAY again"


async def test_a_session_tells_the_run_that_is_live_from_the_one_that_a_resume_follows(host):
    first = await host.start("SAY done")
    idle = await host.call("get", id=first["sessionId"])
    assert (idle["session"]["activeRunId"], "liveRunId" in idle["session"]) == (first["id"], False)
    assert "Nothing is running: activeRunId" in idle["next"]
    second = await host.resume(first, "ASK touch made")
    live = await host.call("get", id=first["sessionId"])
    assert live["session"]["liveRunId"] == second["id"] and "Nothing is running" not in live["next"]


async def test_bad_requests_are_refused_with_their_cause(host):
    first = await host.start("SAY done")
    task = {"target": "standin", "prompt": "SAY never"}
    for arguments, code, named in [
        ({"dependsOn": first["sessionId"]}, "not_found", "a session, but `dependsOn` needs that of a run"),
        ({"onLimit": ["wiat"]}, "not_found", "`onLimit` takes targets and wait"),
    ]:
        error = await host.refusal("start", **task, **arguments)
        assert (error["code"], named in error["message"]) == (code, True), error
    both = await host.refusal("resume", sessionId=first["sessionId"], prompt="SAY never", queue=True, interrupt=True)
    assert both["code"] == "invalid_request"
    stranger = Caller("stranger", "stranger", scopes=frozenset({Scope.AGENTS_WRITE}))
    with pytest.raises(TurnlogError, match="history:read"):
        asked = SessionArguments.parse({"operation": "start", "dependsOn": first["id"], **task})
        await host.runtime.agents.perform(stranger, asked)
    assert (await host.call("list"))["total"] == 1


async def test_an_agents_child_never_waits_for_its_caller(home, host):
    parent = await held(host, home)
    behind = await queue(host, parent, "SAY later")
    async with mcp.Client(build_mcp(host.runtime, run_id=parent["id"])) as client:
        agent = Host(client)
        assert (await agent.start("SAY child", queue=True))["result"] == "child"
        error = await agent.refusal("start", target="standin", prompt="SAY never", dependsOn=behind["id"])
        assert (error["code"], parent["id"] in error["message"]) == ("invalid_request", True)


async def test_the_next_start_in_a_conversation_names_what_ended_since_the_last(home, host):
    async def start(prompt, conversation="one", **arguments):
        given = {"operation": "start", "target": "standin", "prompt": prompt, **arguments}
        result = await host.client.call_tool("subagent.session", given, meta={"conversationId": conversation})
        return result.structured_content

    unseen = (await start(f"WAIT {home.root}/go\nFAIL 500", waitSeconds=0))["run"]
    seen = await start("SAY seen")
    (home.root / "go").touch()
    await host.settled(unseen)
    assert "Ended since" not in seen["next"] + (await start("SAY other", "two"))["next"]
    told = await start("SAY told")
    assert f"Ended since your last request: {unseen['id']} (failed, provider_error)." in told["next"]
    assert "Ended since" not in (await start("SAY no more"))["next"]


async def test_without_a_serve_each_process_sees_its_own_turns_through_in_order(home):
    async with home.host(Role.STDIO) as one, home.host(Role.COMMAND) as other:
        first = await held(one, home)
        runs = [await each.begin(f"SAY {count}", queue=True) for count, each in enumerate((other, one, other))]
        (home.root / "go").touch()
        async with anyio.create_task_group() as tasks:
            for each in (one, other):
                tasks.start_soon(each.runtime.supervisor.drain)
        rows = (await one.call("get", ids=[run["id"] for run in (first, *runs)]))["runs"]
    assert [row["status"] for row in rows] == ["completed"] * 4
    assert home.prompts()[1:] == ["SAY 0", "SAY 1", "SAY 2"]
