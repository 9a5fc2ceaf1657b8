"""Approvals, scopes, and agents that delegate in turn."""

import json
import shlex
import sys

import pytest

from turnlog.capabilities.subagents.admission.arguments import SessionArguments
from turnlog.model import limits
from turnlog.model.access import Caller, Scope
from turnlog.model.errors import TurnlogError


async def perform(host, caller, operation, **arguments):
    """The reply to a caller with scopes of its own, or the code of its refusal."""
    try:
        return await host.runtime.agents.perform(caller, SessionArguments.parse({"operation": operation, **arguments}))
    except TurnlogError as error:
        return error.code


def client(*scopes):
    return Caller("phone", "phone-id", scopes=frozenset(map(Scope, scopes)))


async def test_a_request_waits_and_shows_its_command(home, host):
    run = await host.start("ASK touch a\nASK touch b\nSAY done")
    assert (run["status"], run["pending"][0]["command"]) == ("waiting", "touch a")
    first = run["pending"][0]["id"]

    run = await host.respond(await host.respond(run, "allow"), "deny", message="not b")

    assert (run["status"], run["receipt"]["deniedCalls"]) == ("completed", 1)
    assert [path.name for path in home.shop.iterdir()] == ["a"]
    interactions = (await host.call("get", id=run["id"]))["interactions"]
    assert [each["status"] for each in interactions] == ["accepted", "declined"]
    assert (await host.session("respond", interactionId=first, decision="allow"))["run"]["id"] == run["id"]
    assert (await host.refusal("respond", interactionId=first, decision="deny"))["code"] == "conflict"


async def test_allow_session_lasts_across_turns_of_that_session_alone(host):
    run = await host.respond(await host.start("ASK true\nASK true\nSAY done"), "allow_session")
    assert run["status"] == "completed"
    assert (await host.resume(run, "ASK true\nSAY again"))["status"] == "completed"
    assert (await host.resume(run, "ASK true now"))["status"] == "waiting"
    assert (await host.start("ASK true"))["status"] == "waiting"


async def test_policy_answers_are_recorded(home):
    home.config["workspaces"]["shop"]["allow"] = ["touch *"]
    async with home.host() as host:
        for run in (await host.start("ASK touch a\nWRITE b text"), await host.start("ASK true; true", access="full")):
            got = await host.call("get", id=run["id"])
            assert (run["status"], run["hadInteraction"], run["neededUser"]) == ("completed", True, False)
            assert {(each["status"], each["decidedBy"]) for each in got["interactions"]} == {("accepted", "policy")}
        waiting = await host.start("ASK touch a; mkdir c")
        assert (waiting["status"], waiting["neededUser"]) == ("waiting", True)
        await host.session("stop", sessionId=waiting["sessionId"])
        assert [row["id"] for row in (await host.call("list", neededUser=True))["runs"]] == [waiting["id"]]


async def test_policy_allows_reading_and_denies_what_it_cannot_show(home, host):
    run = await host.start("ASK ls | wc -l\nASK true API_TOKEN=abcd;touch${IFS}hidden\nSAY done")
    answers = [(each["status"], each["decidedBy"]) for each in (await host.call("get", id=run["id"]))["interactions"]]
    assert (answers, list(home.shop.iterdir())) == ([("accepted", "policy"), ("declined", "policy")], [])


async def test_an_unanswered_request_is_declined_in_the_end(host, monkeypatch):
    run = await host.start("ASK touch a\nSAY done")
    monkeypatch.setattr(limits, "UNANSWERED_AGE", -1)
    await host.output_shows(run, "done")
    (interaction,) = (await host.call("get", id=run["id"]))["interactions"]
    assert (interaction["status"], interaction["decidedBy"]) == ("declined", "timeout")


async def test_scopes_bound_what_a_client_can_ask_for(host):
    start = {"target": "standin", "prompt": "ASK true"}
    reader, writer = client("history:read"), client("agents:write")
    assert await perform(host, reader, "start", **start) == "forbidden"
    assert await perform(host, client("agents:read"), "start", **start, access="edit") == "forbidden"
    assert await perform(host, client("agents:read"), "start", **start) == "unsupported"  # it got `read`
    assert await perform(host, writer, "start", **start, access="full") == "forbidden"

    run = await host.settled((await perform(host, writer, "start", **start))["run"])
    session, asked = {"sessionId": run["sessionId"]}, {"interactionId": run["pending"][0]["id"]}
    assert (await perform(host, writer, "status", **session))["run"]["id"] == run["id"]
    assert await perform(host, writer, "respond", **asked, decision="allow") == "forbidden"
    for operation in ("stop", "delete", "apply", "discard"):
        assert await perform(host, client("agents:read", "history:read"), operation, **session) == "forbidden"
    assert (await perform(host, writer, "respond", **asked, decision="deny"))["run"]["hadInteraction"]

    others = {"sessionId": (await host.start("SAY secret", operationId="theirs"))["sessionId"]}
    assert await perform(host, writer, "status", **others) == "forbidden"
    assert await perform(host, writer, "stop", **others) == "forbidden"
    assert await perform(host, writer, "resume", **others, prompt="RECALL") == "forbidden"
    assert (
        await perform(host, writer, "start", target="standin", prompt="SAY secret", operationId="theirs") == "forbidden"
    )
    full = {"sessionId": (await host.start("SAY x", access="full"))["sessionId"]}
    assert await perform(host, client("agents:write", "history:read"), "resume", **full, prompt="x") == "forbidden"


async def test_an_agents_child_uses_its_slot_keeps_to_its_access_and_stops_with_it(home):
    home.config["max_running"] = 1
    async with home.host() as host:
        chain = [await host.begin("SAY up\nHANG")]
        for _ in range(limits.DELEGATION_DEPTH):
            await host.output_shows(chain[-1], "up")
            agent = Caller("agent", "agent", run_id=chain[-1]["id"])
            start = {"target": "standin", "prompt": "SAY up\nHANG", "waitSeconds": 0}
            assert await perform(host, agent, "start", **start, access="full") == "forbidden"
            chain.append((await perform(host, agent, "start", **start))["run"])
            assert chain[-1]["callerRunId"] == chain[-2]["id"]
        await host.output_shows(chain[-1], "up")
        assert (
            await perform(host, Caller("agent", "agent", run_id=chain[-1]["id"]), "start", **start) == "limit_exceeded"
        )

        await host.session("stop", sessionId=chain[0]["sessionId"])
        assert [(await host.settled(run))["status"] for run in chain] == ["cancelled"] * len(chain)


@pytest.mark.parametrize("own", [True, False])
async def test_an_agent_cannot_approve_for_itself_or_beyond_its_access(host, own):
    waiting = await host.start("ASK true")
    agent = Caller("agent", "agent", run_id=(waiting if own else await host.start("ASK false"))["id"])
    asked = waiting["pending"][0]["id"]
    assert await perform(host, agent, "respond", interactionId=asked, decision="allow") == "forbidden"


_CALL = """
import json, sys, urllib.request
url, token, arguments = sys.argv[1:]
params = {"name": "subagent_session", "arguments": json.loads(arguments)}
body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).encode()
kinds = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
urllib.request.urlopen(urllib.request.Request(url, body, {"Authorization": "Bearer " + token, **kinds})).read()
"""


async def test_an_agent_is_told_over_http_even_without_its_mark(home):
    token = home.token()
    (home.root / "call.py").write_text(_CALL)
    with home.serve() as served:
        child = json.dumps({"operation": "start", "target": "standin", "prompt": "SAY child"})
        call = shlex.join(["env", "-i", sys.executable, str(home.root / "call.py"), served.url, token, child])
        async with served.host(token) as host:
            parent = await host.start(f"RUN {call}")
            (row,) = (await host.call("list", callerRunId=parent["id"]))["runs"]
            assert (row["title"], "callerRunId" in parent) == ("SAY child", False)


async def test_a_child_gets_the_users_environment_without_keys_or_secrets(home):
    home.environment |= dict.fromkeys(("ANTHROPIC_API_KEY", "CLAUDECODE", "CLAUDE_CODE_OAUTH_TOKEN", "EDITOR"), "x")
    home.environment["OPENAI_API_KEY"] = "walrus-tusk-ivory"
    home.config["providers"]["standin"] |= {"pass_env": ["OPENAI_API_KEY"], "env": {"MINE": "1"}}
    async with home.host() as host:
        run = await host.start("RUN env > env.txt\nRUN printenv OPENAI_API_KEY")
        calls = (await host.call("listToolCalls", runId=run["id"]))["toolCalls"]
    seen = dict(line.split("=", 1) for line in (home.shop / "env.txt").read_text().splitlines())
    assert not {"ANTHROPIC_API_KEY", "CLAUDECODE", "TURNLOG_OWNER_PASSWORD"} & seen.keys()
    assert {"CLAUDE_CODE_OAUTH_TOKEN", "EDITOR", "OPENAI_API_KEY", "MINE"} <= seen.keys()
    assert (seen["TURNLOG_RUN_ID"], seen["PWD"]) == (run["id"], str(home.shop))
    assert calls[1]["result"].strip() == "[REDACTED]"


async def test_a_client_that_calls_itself_policy_does_not_pass_for_it(host):
    run = await host.start("ASK touch a")
    await perform(host, Caller("policy", "id"), "respond", interactionId=run["pending"][0]["id"], decision="allow")

    (interaction,) = (await host.call("get", id=run["id"]))["interactions"]
    assert interaction["decidedBy"] == "policy (client)"
