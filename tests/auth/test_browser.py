"""The approval and login pages in real Chromium, which enforces what an HTTP client does not."""

import asyncio
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

from tests.support.browser import PHONE, chromium, open_page
from tests.support.web import PASSWORD, register

__all__ = ["chromium", "open_page"]


@pytest.fixture
async def callback():
    """A host's redirect URI, on another origin. Like a real one, it redirects once more."""

    async def reply(reader, writer):
        line = await reader.readline()
        onward = f"303 See Other\r\nLocation: http://localhost:{port}/done" if b"/callback" in line else "200 OK"
        if b"/callback" in line:
            answers.append(dict(parse_qsl(urlsplit(line.split()[1].decode()).query)))
        writer.write(
            f"HTTP/1.1 {onward}\r\nContent-Type: text/html\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok".encode()
        )
        writer.close()

    answers = []
    async with await asyncio.start_server(reply, "127.0.0.1") as listener:
        port = listener.sockets[0].getsockname()[1]
        yield f"http://127.0.0.1:{port}/callback", answers


async def test_the_owner_approves_on_a_phone_and_lands_at_the_host(server, callback, open_page):
    uri, answers = callback
    host = await register(server.http, client_name="W" * 60, redirect_uris=[uri])
    page = await open_page(PHONE, color_scheme="dark")
    await page.goto(f"{server.url}/oauth/authorize?{urlencode(host.query())}")
    assert await page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    assert await page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(17, 19, 18)"
    await page.get_by_label("Approve agents' requests").uncheck()
    await page.get_by_label("Owner password").fill(PASSWORD)
    await page.keyboard.press("Enter")
    await page.wait_for_url("**/done")
    assert (await host.trade(answers[0]["code"])).json()["scope"] == "history:read agents:read agents:write"

    await page.goto(f"{server.url}/oauth/authorize?{urlencode(host.query())}")
    await page.get_by_role("button", name="Deny").click()
    await page.wait_for_url("**/done")
    assert (answers[1]["error"], page.errors) == ("access_denied", [])


async def test_the_owner_logs_in_and_out(server, open_page):
    page = await open_page()
    await page.goto(f"{server.url}/?from=link")
    await page.get_by_label("Owner password").fill("guess")
    await page.get_by_role("button", name="Log in").click()
    assert "not the owner password" in await page.get_by_role("alert").inner_text()
    await page.get_by_label("Owner password").fill(PASSWORD)
    await page.get_by_role("button", name="Log in").click()
    await page.wait_for_url(f"{server.url}/?from=link")
    assert await page.evaluate("document.cookie") == ""
    await page.get_by_role("button", name="Log out").click()
    await page.wait_for_url(f"{server.url}/login")
