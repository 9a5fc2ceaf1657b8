"""The card as a host finds it."""

import re

import pytest

from tests.server.hosts.wire import modern
from tests.support.web import result_of, rpc, served

MIME_TYPE = "text/html;profile=mcp-app"


@pytest.mark.parametrize("send", [rpc, modern])
async def test_a_client_that_declares_nothing_finds_one_small_page_on_one_tool(server, send):
    token = server.token()
    tools = result_of(await send(server.http, token, "tools/list"))["tools"]
    (resource,) = result_of(await send(server.http, token, "resources/list"))["resources"]
    assert {tool["name"]: tool["_meta"].get("ui") for tool in tools} == {
        **dict.fromkeys(("list", "get", "listToolCalls")),
        "subagent.session": {"resourceUri": resource["uri"]},
    }
    (page,) = result_of(await send(server.http, token, "resources/read", {"uri": resource["uri"]}))["contents"]
    assert page["mimeType"] == resource["mimeType"] == MIME_TYPE
    assert page["_meta"]["ui"]["csp"] == {"connectDomains": [], "resourceDomains": []}
    assert len(page["text"].encode()) < 60_000
    assert not re.search(r"https?://|\bsrc=|\bhref=|url\(|@import|fetch\(|innerHTML|insertAdjacentHTML", page["text"])


async def test_the_card_calls_the_tool_by_the_name_that_its_host_was_shown(server):
    token, uri = server.token(), {"uri": "ui://turnlog/card.html"}
    for client, name in (("claude-ai", "subagent_session"), ("openai-mcp", "subagent.session")):
        read = result_of(await modern(server.http, token, "resources/read", uri, client=client))
        assert f'data-tool="{name}"' in read["contents"][0]["text"]
        assert read.get("cacheScope", "private") == "private"


async def test_turning_it_off_changes_nothing_else(home):
    async def seen(card):
        home.config["card"] = card
        home.save()
        async with served(environment=home.environment, database_url="memory://") as server:
            token, call = server.token(), {"name": "subagent.session", "arguments": {"operation": "list"}}
            asked = (("tools/list", None), ("resources/list", None), ("tools/call", call))
            return [result_of(await rpc(server.http, token, *each)) for each in asked]

    (tools, _, reply), (tools_without, resources, reply_without) = await seen(True), await seen(False)
    assert resources["resources"] == []
    del tools["tools"][-1]["_meta"]["ui"]
    assert (tools, reply) == (tools_without, reply_without)
