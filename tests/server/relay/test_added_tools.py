"""`--tools`."""

import json
import sys

import pytest
from mcp import Client, StdioServerParameters

from tests.server.plugin.hosts import ERAS, answering, call, latest
from tests.server.plugin.test_attaching import OURS, all_tools
from tests.server.relay.relayed import own_store, puppet
from tests.support.agents import ROOT
from tests.support.server import TURNLOG
from tests.support.stores import a_call, an_interaction, finish, open_run, start_turn, update
from turnlog.model.ids import short
from turnlog.model.queries import GroupBy
from turnlog.server.relay.lines import LINE_BYTES


@pytest.mark.parametrize("mode", ERAS)
async def test_a_python_server_with_a_paged_list_gets_the_tools_and_the_plugins_runs(home, mode):
    server = [sys.executable, "-m", "tests.server.plugin.hosts", "Server"]
    arguments = [*TURNLOG[1:], "record", "--tools", "--database", str(home.root / "h.db"), "--", *server]
    relayed = StdioServerParameters(command=TURNLOG[0], args=arguments, cwd=ROOT, env=home.environment)
    async with Client(relayed, mode=mode, elicitation_callback=answering("accept", colour="teal")) as client:
        names = [tool.name for tool in await all_tools(client)]
        assert (len(names), names[-3:]) == (10, OURS)
        await client.call_tool("paint", {})
        reply = await latest(client)
        assert (await call(client, "history_list"))["total"] == 1
    run = reply["run"]
    assert (run["server"], run["client"], run["result"], len(reply["interactions"])) == ("shop", "mcp", "teal", 2)
    assert not (home.state / "turnlog.db").exists()


def others(store):
    """An agent's turn, and the runs of a server that also calls itself `puppet`. Each holds the word `walrus`."""
    turn = start_turn(store, run={"workspace": "walrus", "name": "walrus", "client": "walrus"})
    namesake = open_run(store, prompt="walrus", name="walrus", server="puppet", server_id="another")
    ids = [turn.session_id]
    for run in (turn, namesake):
        made, asked = a_call(run.id, name="walrus", result="walrus", paths=("walrus",)), an_interaction(run.id)
        update(store, run.id, calls=(made,), interactions=(asked,))
        ids += [run.id, made.call.id, asked.id]
    finish(store, namesake.id, result="walrus")
    return ids


def test_its_clients_see_nothing_of_any_other_run_by_id_filter_or_hint(home):
    with own_store(home) as store:
        ids = others(store)
    with puppet(home, "--tools") as relayed:
        assert relayed.hello["capabilities"] == {"tools": {}}
        assert [tool["name"] for tool in relayed.ask("tools/list", {})["tools"]] == OURS
        relayed.text(text="otter", stderr="Traceback: walrus")
        (own,) = relayed.history("list")["runs"]
        assert relayed.history("get", id=own["id"], part="result")["text"] == "otter"
        assert [len(relayed.history("listToolCalls", **given)["toolCalls"]) for given in ({}, {"query": "otter"})] == [
            1,
            1,
        ]
        replies = [relayed.history("get"), relayed.history("get", id=own["id"], part="stderr")]
        replies += [relayed.history("list", groupBy=by) for by in GroupBy]
        replies += [relayed.history("list", **{name: "walru"}) for name in ("name", "workspace", "client", "server")]
        replies += [relayed.history("listToolCalls", name="walru"), relayed.history("list", server="puppet")]
        assert "walrus" not in json.dumps(replies).replace("Traceback: walrus", "")
        assert replies[1]["text"] == "" and replies[-1]["total"] == 1
        for given in (
            {"path": "walrus"},
            {"name": "walrus"},
            {"sessionId": ids[0]},
            {"query": "walrus", "name": "walrus"},
        ):
            assert (
                relayed.history("list", **given)["runs"] == relayed.history("listToolCalls", **given)["toolCalls"] == []
            )
        for known in ids:
            absent = known[:-1] + "x"
            asks = [("get", "id", {}), ("get", "ids", {}), ("listToolCalls", "runId", {}), ("list", "sessionId", {})]
            for tool, name, more in asks + [("get", "id", {"part": part}) for part in ("prompt", "result", "diff")]:
                said = [json.dumps(relayed.history(tool, **{name: each}, **more)) for each in (known, absent)]
                assert said[0].replace(known, absent) == said[1] and "internal_error" not in said[0]
            for typed in (known, short(known)):
                assert relayed.history("list", query=typed)["runs"] == []
            assert known not in json.dumps(relayed.history("get", id=short(known)))
        assert relayed.history("get", id=short(own["id"]))["run"]["id"] == own["id"]
        assert relayed.end()[0] == 0


def test_an_answer_never_falls_inside_another_line_and_none_is_left_open_at_the_end(home):
    with puppet(home, "--tools") as relayed:
        relayed.begin(hang=True)
        (hanging,) = relayed.history("list")["runs"]
        large = relayed.begin(text="x", times=2 * LINE_BYTES)
        listing = relayed.begin("history_list", limit=1)
        assert {relayed.receive()["id"], relayed.receive()["id"]} == {large, listing}
        wait = {"name": "history_get", "arguments": {"id": hanging["id"], "waitSeconds": 45}}
        waiting = relayed.send("tools/call", wait | {"_meta": {"progressToken": "p"}})
        assert relayed.receive()["params"]["progressToken"] == "p"
        relayed.process.stdin.close()
        last = json.loads(relayed.process.stdout.read().splitlines()[-1])
    assert (last["id"], last["result"]["structuredContent"]["run"]["status"]) == (waiting, "failed")
