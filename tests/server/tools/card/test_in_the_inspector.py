"""The card in the MCP Inspector's web client, on a real CLI."""

import asyncio
import base64
import json
import os
import re
import signal
import socket
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlencode

import pytest
from playwright.async_api import expect

from tests.server.console.owner import make_repository, serving
from tests.support.agents import bare_environment, pinned

pytestmark = pytest.mark.real_cli

KEY = "inspector-key"


@asynccontextmanager
async def inspector(folder, url, token):
    """Gives its address. A link connects to the server that is called `deep-link`, so the token goes there."""
    with socket.create_server(("127.0.0.1", 0)) as probe:  # it cannot pick this one itself
        port = probe.getsockname()[1]
    env = bare_environment(folder) | {
        "CLIENT_PORT": str(port),
        "MCP_SANDBOX_PORT": "0",
        "MCP_APP_ORIGIN_PORT": "0",
        "HOST": "127.0.0.1",
        "MCP_INSPECTOR_API_TOKEN": KEY,
        "MCP_INSPECTOR_SECRET_STORE": "file",
        "MCP_AUTO_OPEN_ENABLED": "false",
    }
    entry = {"type": "streamable-http", "url": url, "headers": {"Authorization": f"Bearer {token}"}}
    (catalog := folder / "catalog.json").write_text(json.dumps({"mcpServers": {"deep-link": entry}}))
    pipes = {
        "stdin": asyncio.subprocess.DEVNULL,
        "stdout": asyncio.subprocess.PIPE,
        "stderr": asyncio.subprocess.STDOUT,
    }
    process = await asyncio.create_subprocess_exec(
        pinned("mcp-inspector"), "--web", "--catalog", catalog, env=env, cwd=folder, start_new_session=True, **pipes
    )
    try:
        said = ""
        while not (found := re.search(r"(http://[\d.:]+)/?\?MCP_INSPECTOR", said)):
            line = await process.stdout.readline()
            assert line, said
            said += line.decode()
        yield found[1]
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()


async def test_a_run_is_followed_from_its_start_through_an_approval_to_its_diff(home, model, open_page):
    home.add_cli("claude", model)
    home.config["workspaces"]["shop"]["checks"] = {"sweet": "grep -q marzipan README.md"}
    make_repository(home)
    command = "sh -c 'echo marzipan >> README.md; until test -e ../go; do sleep 0.1; done'"
    start = {"operation": "start", "target": "claude", "prompt": f"RUN {command}\nSAY It is **in**.", "waitSeconds": 0}
    async with (
        serving(home) as server,
        inspector(home.root / "inspector", url := f"{server.url}/mcp", server.token("Inspector")) as address,
    ):
        page = await open_page()
        link = {"serverUrl": url, "autoConnect": KEY, "openApp": "subagent.session", "autoOpen": KEY}
        link["appArgs"] = base64.urlsafe_b64encode(json.dumps(start).encode()).decode()
        await page.goto(f"{address}/?{urlencode(link)}")
        card = page.frame_locator("[data-testid=apps-form] iframe").frame_locator("iframe")

        await expect(card.locator(".request pre").first).to_have_text(command)
        await card.get_by_role("button", name="Allow").click()
        await expect(card.locator(".pill")).to_have_text("Running")
        await expect(card.locator("#calls li")).to_contain_text(["running"])
        (home.root / "go").touch()

        await expect(card.locator("#diff .added")).to_have_text("+marzipan")
        await expect(card.locator(".pill")).to_have_text("Completed")
        await expect(card.locator("#end h2")).to_have_text(["Checks passed", "The agent's answer", "1 file changed"])
        await expect(card.locator("#end .words")).to_have_text("It is **in**.")
        async with page.context.expect_page() as opened:
            await card.get_by_role("button", name="Open in the console").click()
        await expect(await opened.value).to_have_url(re.compile(f"{server.url}/login.*run_"))
