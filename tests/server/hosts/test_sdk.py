"""The SDK's own OAuth client."""

import mcp
import pytest
from mcp.client.oauth import BrowserAuth

from tests.support.web import approve_url, served
from turnlog.model.clock import HOUR


class Browser:
    def __init__(self):
        self.approvals = 0

    async def __call__(self, url):
        self.approvals += 1
        await approve_url(url)


async def listed(url, auth, **options):
    async with mcp.Client(f"{url}/mcp", auth=auth, **options) as client:
        return (await client.call_tool("list", {})).structured_content["runs"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_one_approval_outlives_a_restart_and_its_access_token(mode, monkeypatch):
    browser = Browser()
    auth = BrowserAuth("SDK", open_url=browser)
    async with served() as server:
        assert await listed(server.url, auth, mode=mode) == []
    async with served(port=server.http.base_url.port) as server:
        assert await listed(server.url, auth, mode=mode) == []
        later = server.store.now() + 2 * HOUR
    async with served(port=server.http.base_url.port) as server:
        monkeypatch.setattr(server.store.db, "now", lambda: later)
        assert await listed(server.url, auth, mode=mode) == []
        assert [each.client.name for each in server.store.auth.connections()] == ["SDK"]
    assert browser.approvals == 1


async def test_localhost_works_as_well_as_the_printed_address(server):
    assert await listed(server.url.replace("127.0.0.1", "localhost"), BrowserAuth("SDK", open_url=Browser())) == []


async def test_a_client_document_replaces_registration(server):
    url = "https://app.example/client.json"
    server.documents[url] = {
        "client_id": url,
        "redirect_uris": ["http://127.0.0.1/cimd/callback"],
    }
    auth = BrowserAuth("SDK", open_url=Browser(), client_metadata_url=url)
    assert await listed(server.url, auth) == []
    assert [each.client.id for each in server.store.auth.connections()] == [url]
