"""Each host connects with no setting changed, and is shown the tool names that it can use."""

import re
from itertools import product

import pytest

from tests.server.hosts.fixtures import HOSTS
from tests.server.hosts.wire import modern
from tests.support.web import OAuthHost, register, result_of, rpc
from turnlog.model.access import Scope


async def introduced(server, fixture):
    host = (
        OAuthHost(server.http, fixture.document)
        if fixture.document
        else await register(server.http, **fixture.metadata)
    )
    host.redirect_uri = fixture.redirect_uri
    return host


@pytest.mark.parametrize("name", HOSTS)
async def test_a_host_signs_in_refreshes_and_lists_tools(server, name):
    fixture, resource = HOSTS[name], f"{server.url}/mcp"
    host = await introduced(server, fixture)
    page = await host.ask()
    assert f"<bdi>{fixture.metadata['client_name']}</bdi>" in page.text and f"<b>{fixture.shown}</b>" in page.text
    scope = "history:read agents:read agents:write agents:approve offline_access"
    tokens = await host.sign_in(resource=resource, scope=scope, prompt="consent")
    tokens = (await host.refresh(tokens, resource=resource, scope=scope)).json()
    tools = {tool["name"] for tool in result_of(await rpc(server.http, tokens["access_token"]))["tools"]}
    session = "subagent_session" if fixture.plain_tool_names else "subagent.session"
    assert tools == {"list", "get", "listToolCalls", session}
    assert server.fetched == ([fixture.document] if fixture.document else [])


async def test_only_hosts_that_need_it_get_a_403_for_a_missing_scope(server):
    def call(send, token, tool, **arguments):
        return send(server.http, token, "tools/call", {"name": tool, "arguments": arguments})

    tokens = {"a token named Claude": server.token("Claude", {Scope.AGENTS_READ})}
    for name, fixture in HOSTS.items():
        tokens[name] = (await (await introduced(server, fixture)).sign_in(scope="agents:read"))["access_token"]
    for (name, token), send in product(tokens.items(), (rpc, modern)):
        reply = await call(send, token, "list")
        if name not in ("claude", "claude-registered", "vscode", "vscode-web"):
            assert result_of(reply)["structuredContent"]["error"]["code"] == "forbidden", name
            continue
        assert (reply.status_code, reply.json()["error"]) == (403, "insufficient_scope"), name
        assert "history:read" in reply.json()["error_description"]
        fields = dict(re.findall(r'(\w+)="([^"]*)"', reply.headers["www-authenticate"]))
        assert (fields["error"], fields["scope"]) == ("insufficient_scope", "agents:read history:read")
        assert not result_of(await call(send, token, "subagent_session", operation="list"))["isError"]
        assert result_of(await call(send, token, "list", lmit=1))["isError"]

    stepped_up = await (await introduced(server, HOSTS["claude"])).sign_in(scope="agents:read history:read")
    assert not result_of(await call(rpc, stepped_up["access_token"], "list"))["isError"]


async def test_a_known_host_signs_in_while_its_document_cannot_be_read(server):
    server.documents.clear()
    for fixture in HOSTS.values():
        if fixture.document:
            tokens = await OAuthHost(server.http, fixture.document, fixture.redirect_uri).sign_in()
            assert await server.accepts(tokens["access_token"])
