"""Each host connects with no setting changed, and is shown the tool names that it can use."""

import pytest

from tests.server.hosts.fixtures import HOSTS
from tests.support.web import OAuthHost, register, result_of, rpc


@pytest.mark.parametrize("name", HOSTS)
async def test_a_host_signs_in_refreshes_and_lists_tools(server, name):
    fixture, resource = HOSTS[name], f"{server.url}/mcp"
    host = (
        OAuthHost(server.http, fixture.document)
        if fixture.document
        else await register(server.http, **fixture.metadata)
    )
    host.redirect_uri = fixture.redirect_uri
    page = await host.ask()
    assert f"<bdi>{fixture.metadata['client_name']}</bdi>" in page.text and f"<b>{fixture.shown}</b>" in page.text
    scope = "history:read agents:read agents:write agents:approve offline_access"
    tokens = await host.sign_in(resource=resource, scope=scope, prompt="consent")
    tokens = (await host.refresh(tokens, resource=resource, scope=scope)).json()
    tools = {tool["name"] for tool in result_of(await rpc(server.http, tokens["access_token"]))["tools"]}
    session = "subagent_session" if fixture.plain_tool_names else "subagent.session"
    assert tools == {"list", "get", "listToolCalls", session}
    assert server.fetched == ([fixture.document] if fixture.document else [])


async def test_a_known_host_signs_in_while_its_document_cannot_be_read(server):
    server.documents.clear()
    for fixture in HOSTS.values():
        if fixture.document:
            tokens = await OAuthHost(server.http, fixture.document, fixture.redirect_uri).sign_in()
            assert await server.accepts(tokens["access_token"])
