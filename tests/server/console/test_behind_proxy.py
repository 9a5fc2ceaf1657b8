"""A host and the owner's phone reach one machine through Caddy, over https. Another machine does the work."""

import ssl
from urllib.parse import parse_qsl, urlencode, urlsplit

from playwright.async_api import expect

from tests.capabilities.subagents.machines.conftest import fleet
from tests.capabilities.subagents.machines.fleet import make_repository
from tests.server.console.test_browser import button
from tests.support import tls, web
from tests.support.browser import PHONE
from tests.support.server import PASSWORD

__all__ = ["fleet"]


async def test_sign_in_a_live_run_and_an_approval(fleet, tmp_path, open_page):
    port, upstream = tls.free_ports(2)
    public, box = f"https://localhost:{port}", fleet.box
    make_repository(box)
    with (
        tls.reverse_proxy(tmp_path / "proxy", port, upstream) as certificate,
        fleet.desk.serve("--public-url", public, port=upstream),
        box.serve(),
    ):
        page = await open_page(PHONE, ignore_https_errors=True)
        async with web.http_client(public, verify=ssl.create_default_context(cafile=certificate)) as http:
            refused = await web.rpc(http, None)
            assert refused.status_code == 401 and public in refused.headers["www-authenticate"]
            host = await web.register(http, redirect_uris=[f"https://localhost:{port}/healthz"])
            metadata = (await http.get("/.well-known/oauth-authorization-server")).json()
            await page.goto(f"{metadata['authorization_endpoint']}?{urlencode(host.query())}")
            await page.get_by_label("Owner password").fill(PASSWORD)
            await page.keyboard.press("Enter")
            await page.wait_for_url("**/healthz?*")
            token = (await host.trade(dict(parse_qsl(urlsplit(page.url).query))["code"])).json()["access_token"]

            async def call(tool, **arguments):
                reply = await web.rpc(http, token, "tools/call", {"name": tool, "arguments": arguments})
                return web.result_of(reply)["structuredContent"]["run"]

            go, command = tmp_path / "go", "echo marzipan > notes.txt"
            script = f"SAY Looking around\nWAIT {go}\nASK {command}\nSAY All **done**."
            run = await call("subagent.session", operation="start", target="standin", prompt=script, waitSeconds=0)
            assert run["url"].startswith(public)
            await page.goto(run["url"])
            await page.get_by_label("Owner password").fill(PASSWORD)
            await page.keyboard.press("Enter")
            await expect(page.locator(".pill").first).to_have_text("Running")
            assert {each["name"]: each["secure"] for each in await page.context.cookies()}["turnlog_login"]
            # Polling would hide a proxy that holds the stream back.
            await page.wait_for_function("() => heardAt > 0")

            go.touch()
            await expect(page.locator(".ask pre").first).to_have_text(command)
            assert not (box.shop / "notes.txt").exists()
            await button(page, "Allow").click()
            await expect(page.locator(".prose strong")).to_have_text("done")
            ended = await call("get", id=run["id"], waitSeconds=45)
            assert (ended["status"], ended["machine"]) == ("completed", "box")
            await expect(page.locator(".added code")).to_have_text("marzipan")
            await page.get_by_role("link", name="Conversation", exact=True).click()
            await expect(button(page, "Commit")).to_be_visible()
            assert (box.shop / "notes.txt").read_text() == "marzipan\n"

            await button(page, "Log out").click()
            await page.wait_for_url(f"{public}/login")
            assert page.errors == []
