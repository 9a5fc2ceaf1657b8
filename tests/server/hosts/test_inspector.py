"""The MCP Inspector's CLI."""

import json

import pytest

from tests.server.hosts.programs import run
from tests.support.agents import bare_environment

pytestmark = pytest.mark.real_cli


async def test_the_inspector_signs_in_and_finds_no_fault_in_either_era(server, tmp_path):
    env = bare_environment(tmp_path / "home")
    env |= {"MCP_INSPECTOR_SECRET_STORE": "file", "MCP_AUTO_OPEN_ENABLED": "true", "BROWSER": "true"}

    async def inspect(*arguments, **options):
        common = ("--cli", f"{server.url}/mcp", "--format", "json")
        return json.loads(await run("mcp-inspector", *common, *arguments, env=env, cwd=tmp_path, **options))["result"]

    listing = ("--method", "tools/list", "--strict")
    legacy = await inspect(*listing, approve=True)
    modern = ("--stored-auth-only", "--protocol-era", "modern")
    for result in (legacy, await inspect(*modern, *listing)):
        assert {tool["name"] for tool in result["tools"]} == {"list", "get", "listToolCalls", "subagent.session"}
    call = ("--method", "tools/call", "--tool-name", "subagent.session", "--tool-args-json", '{"operation": "list"}')
    for era in (modern, ["--stored-auth-only"]):
        assert (await inspect(*era, *call))["structuredContent"]["sessions"] == []
    assert len(server.store.auth.connections()) == 1
