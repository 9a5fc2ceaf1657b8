"""An id of one kind where another is needed is refused as that, on every surface, with the way to the right one."""

import re

from tests.server.console.owner import serving, start, visit
from turnlog.model.ids import short

TURN = {"target": "standin", "prompt": "SAY never"}


async def test_the_tools_say_what_an_id_is_and_how_to_find_the_right_one(home, host):
    waiting = await host.start("ASK touch made")
    run, session, request = waiting["id"], waiting["sessionId"], waiting["pending"][0]["id"]
    call = (await host.call("listToolCalls", runId=run))["toolCalls"][0]["id"]
    nouns = {run: "run", session: "session", request: "request", call: "tool call"}
    branch = {"operation": "resume", "sessionId": session, "prompt": "x", "expectedRevision": 1}
    for tool, name, right, more in [
        *(("subagent.session", "sessionId", [session], {"operation": each}) for each in ("status", "stop", "delete")),
        ("subagent.session", "runId", [run], {"operation": "revert"}),
        ("subagent.session", "parentRunId", [run], branch),
        ("subagent.session", "dependsOn", [run], {"operation": "start", **TURN}),
        ("subagent.session", "fromSessionId", [session], {"operation": "start", **TURN}),
        ("subagent.session", "interactionId", [request], {"operation": "respond", "decision": "allow"}),
        ("get", "ids", [run, session], {}),
        ("listToolCalls", "runId", [run], {}),
        ("listToolCalls", "sessionId", [session], {}),
        ("list", "sessionId", [session], {}),
        ("list", "callerRunId", [run], {"groupBy": "status"}),
    ]:
        for wrong in nouns.keys() - right:
            reply = await host.reply(tool, **{name: wrong}, **more)
            said = reply["error"]["message"] if "error" in reply else reply["next"]
            assert said.startswith(f"'{wrong}' is the id of a {nouns[wrong]}, but "), (tool, name, said)
            assert f"needs that of a {nouns[right[0]]}" in said and said.endswith(f"call get with id {wrong}")

    assert "is a short id" in (await host.refusal("stop", sessionId=short(session)))["message"]
    assert "needs the diffId" in (await host.refusal("apply", sessionId=session, expectedDiff=run))["message"]
    assert [(each["id"], each["status"]) for each in (await host.call("list"))["runs"]] == [(run, "waiting")]


async def test_the_commands_and_the_console_say_it_in_their_own_words(home):
    async with serving(home) as server:
        run = await start(server, "SAY hi")
        session = run["sessionId"]
        for page, wrong, address in [
            (await visit(server, f"/runs/{session}", 404), session, f"/sessions/{session}"),
            (await visit(server, f"/sessions/{run['id']}", 404), run["id"], f"/runs/{run['id']}"),
            (await visit(server, f"/?sessionId={run['id']}"), run["id"], f"/runs/{run['id']}"),
        ]:
            assert f"'{wrong}' is the id of a" in page.text and not re.search("call get|deleted", page.text)
            assert page.all(r'See <a href="(.*?)"') == [address]
    said = home.command("agents", "revert", short(session)).stderr
    assert "is the id of a session, but this needs that of a run" in said and f"turnlog show {short(session)}" in said
