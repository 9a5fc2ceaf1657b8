"""What hosts see on the wire: tool names, the size and shape of `tools/list`, progress and scope hints."""

import re

import mcp
import pytest
from mcp.types import Implementation

from tests.server.hosts.wire import messages_of, modern
from tests.support.web import register, result_of, rpc, served
from turnlog.model.access import Scope
from turnlog.server.mcp import build_mcp

DOTTED, PLAIN = "subagent.session", "subagent_session"
ERAS = pytest.mark.parametrize("send", [rpc, modern])


def session_name(reply):
    (name,) = {tool["name"] for tool in result_of(reply)["tools"]} - {"list", "get", "listToolCalls"}
    return name


@ERAS
async def test_the_list_is_small_flat_and_says_its_bounds_in_words(server, send):
    reply = await send(server.http, server.token(), "tools/list")
    assert len(reply.content) < 14_000
    assert result_of(reply).get("cacheScope", "private") == "private"  # the names differ between clients
    for tool in result_of(reply)["tools"]:
        schema = tool["inputSchema"]
        assert not {"oneOf", "anyOf", "allOf", "$defs"} & set(schema)
        assert tool["securitySchemes"] == tool["_meta"]["securitySchemes"]
        assert ("history:read" in tool["securitySchemes"][0]["scopes"]) == tool["annotations"]["readOnlyHint"]
        for name, field in schema["properties"].items():
            if "maximum" in field:
                assert re.search(rf"\b{field['maximum']:.0f}\b", field["description"]), name
                assert "default" in field["description"], name


@pytest.mark.parametrize(
    ("setting", "usual", "cursor"), [("auto", DOTTED, PLAIN), ("dotted", DOTTED, DOTTED), ("plain", PLAIN, PLAIN)]
)
async def test_the_listed_name_follows_the_setting_then_the_record_then_client_info(setting, usual, cursor):
    async with served(database_url="memory://", tool_names=setting) as server:
        script = server.token()
        signed_in = (await (await register(server.http, client_name="Cursor")).sign_in())["access_token"]
        for send in (rpc, modern):
            assert session_name(await send(server.http, script, "tools/list")) == usual
            assert session_name(await send(server.http, signed_in, "tools/list")) == cursor
            for name in (DOTTED, PLAIN):
                called = await send(
                    server.http, script, "tools/call", {"name": name, "arguments": {"operation": "list"}}
                )
                assert result_of(called)["structuredContent"]["sessions"] == []
        for client, name in (("claude-ai", cursor), ("Visual Studio Code", cursor), ("claude-code", usual)):
            assert session_name(await modern(server.http, script, "tools/list", client=client)) == name


async def test_a_connection_keeps_the_name_of_its_handshake_and_has_no_oauth_hints(host):
    named = Implementation(name="cursor-vscode", version="1")
    async with mcp.Client(build_mcp(host.runtime), mode="legacy", client_info=named) as client:
        tools = (await client.list_tools()).tools
    assert PLAIN in [tool.name for tool in tools]
    assert not any("securitySchemes" in (tool.meta or {}) for tool in tools)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_waiting_call_reports_progress(delegating, home, mode):
    told = []

    async def progress(done, total, message):
        told.append((total, message))
        (home.root / f"go-{len(told)}").touch()

    async with delegating() as server:
        server.http.headers["Authorization"] = f"Bearer {server.token()}"
        transport = mcp.client.streamable_http.streamable_http_client(f"{server.url}/mcp", http_client=server.http)
        async with mcp.Client(transport, mode=mode) as client:
            start = {"operation": "start", "target": "standin", "prompt": f"WAIT {home.root}/go-1", "waitSeconds": 45}
            run = (await client.call_tool(DOTTED, start, progress_callback=progress)).structured_content["run"]
    assert run["status"] == "completed"
    assert told[0][0] == 45
    assert told[0][1].startswith(run["id"])


@ERAS
async def test_only_a_missing_scope_asks_the_host_to_sign_in_again(server, send):
    token = server.token(scopes={Scope.AGENTS_READ})

    async def refusal(name, **arguments):
        result = messages_of(await send(server.http, token, "tools/call", {"name": name, "arguments": arguments}))[-1][
            "result"
        ]
        assert result["isError"]
        return result.get("_meta", {}).get("mcp/www_authenticate")

    (challenge,) = await refusal("list")
    fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
    assert (fields["error"], fields["scope"]) == ("insufficient_scope", "agents:read history:read")
    assert "history:read" in fields["error_description"]
    assert (await server.http.get(fields["resource_metadata"])).json()["resource"] == f"{server.url}/mcp"
    assert await refusal("list", lmit=1) is None
    assert await refusal("no-such-tool") is None
