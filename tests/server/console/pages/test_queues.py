"""Turns that wait, in the console and for a client that is revoked."""

import pytest

from tests.server.console.owner import press, settled, start, visit
from tests.support.web import result_of, rpc


@pytest.fixture
def home(home):
    home.add_standin("second")
    return home


async def test_the_forms_queue_a_turn_and_its_page_says_what_it_waits_for(server, home):
    new = await visit(server, "/new")
    first = await press(
        server, new, prompt=f"WAIT {home.root}/go\nLIMIT standin", target="standin", onLimit="second, wait"
    )
    first_id = first.run_id
    title = server.store.get_run("local", first_id).title
    assert "Queue it" in (await press(server, first, "resume", prompt="SAY now")).all(r'role="alert">(.*?)</p>')[0]
    queued = await press(server, first, "resume", prompt="SAY queued", target="second", queue="true")
    typed = {"prompt": "SAY last", "target": "second", "queue": "true", "dependsOn": f" {first_id},"}
    dependant = await press(server, await visit(server, "/new"), **typed)
    for page in (queued, dependant):
        assert f"Queued. It waits for “{title}” to complete." in page.text
        assert page.all(r'It waits for <a href="(.*?)"') == [f"/runs/{first_id}"]
    own = await visit(server, f"/runs/{dependant.run_id}")
    assert "The run that it depends on" in own.text and f"It waits for “{title}”" in own.text
    (home.root / "go").touch()
    assert [(await settled(server, page))["result"] for page in (queued, dependant)] == ["queued", "last"]
    ended = await visit(server, f"/runs/{first_id}")
    assert "Its task goes on in the next turn" in ended.text and "second, wait" in ended.text
    assert (await visit(server, "/")).text.count("went on in a later turn") == 1
    session_id = server.store.get_run("local", first_id).session_id
    assert (await visit(server, f"/sessions/{session_id}")).text.count("Sent by turnlog") == 1
    assert "Limited until" in (await visit(server, "/status")).text


async def test_a_turn_that_was_never_sent_names_the_cause_as_text_even_once_that_is_deleted(server):
    cause = await press(server, await visit(server, "/new"), prompt="SAY <b>`one`\nHANG", target="standin")
    page = await press(server, await visit(server, "/new"), prompt="SAY x", target="second", dependsOn=cause.run_id)
    await press(server, cause, "stop")
    await settled(server, page)
    assert "it depended on “SAY <b>`one`" in (await visit(server, page.reply.url)).text
    await press(server, await visit(server, cause.reply.url), "delete")
    assert f"it depended on {cause.run_id}" in (await visit(server, page.reply.url)).text


async def test_a_refusal_keeps_the_dependencies_that_were_typed(server):
    refused = await press(server, await visit(server, "/new"), prompt="x", target="standin", dependsOn='"><b>')
    assert [each["value"] for _, each in refused.elements if each.get("name") == "dependsOn"] == ['"><b>']
    assert (await start(server, "SAY done", dependsOn="", onLimit=" "))["result"] == "done"


async def test_revoking_a_client_cancels_its_queued_turns_and_any_later_continuation(server, home):
    token = server.token("nightly")

    async def call(tool, **arguments):
        reply = await rpc(server.http, token, "tools/call", {"name": tool, "arguments": arguments})
        return result_of(reply)["structuredContent"]

    async def begin(prompt, **arguments):
        task = {"operation": "start", "target": "standin", "prompt": prompt, "waitSeconds": 0}
        return (await call("subagent.session", **task, **arguments))["run"]["id"]

    async def ended(run_id):
        return await settled(server, await visit(server, f"/runs/{run_id}"))

    live = await begin(f"SAY begun\nWAIT {home.root}/go\nFAIL 429", onLimit="second")
    await call("get", id=live, part="output", waitSeconds=45)
    queued = await begin("SAY never", dependsOn=live)
    [client] = server.store.auth.connections()
    await press(server, await visit(server, "/status"), clientId=client.client.id)
    assert not server.store.get_run("local", queued).live
    (home.root / "go").touch()
    for run in (await ended(queued), await ended((await ended(live))["nextRunId"])):
        assert (run["status"], run["error"]["code"]) == ("cancelled", "forbidden")
    assert (len(home.prompts()), home.prompts("second")) == (1, [])
