"""Claude Code and Codex as hosts: each signs in, and hands a task to the other."""

import json

import mcp
import pytest

from tests.capabilities.subagents.files.reading.test_reading import PNG
from tests.server.hosts.fixtures import DOCUMENTS, HOSTS
from tests.server.hosts.programs import PATIENT, run
from tests.support.agents import agent_environment, pinned
from tests.support.server import Host
from tests.support.web import result_of, rpc, served
from turnlog.server.mcp import build_mcp

pytestmark = pytest.mark.real_cli


@pytest.fixture
async def server(tmp_path, model):
    (tmp_path / "shop").mkdir()
    providers = {
        name: {"command": [str(pinned(name))], "env": agent_environment(name, tmp_path / f"agent-{name}", model)}
        for name in ("claude", "codex")
    }
    async with served(workspaces=[tmp_path / "shop"], providers=providers, documents=DOCUMENTS) as running:
        yield running


def delegating_to(target):
    start = {"operation": "start", "target": target, "prompt": "SAY the-answer-is-42", "waitSeconds": 45}
    # Escaped, so that only a reply from turnlog can put these words before the host's model.
    arguments = json.dumps(start).replace("42", r"\u00342")
    return f"CALL subagent_session {arguments}\nSEEN the-answer-is-42"


async def only_run(server):
    call = {"name": "list", "arguments": {}}
    (found,) = result_of(await rpc(server.http, server.token(), "tools/call", call))["structuredContent"]["runs"]
    return found["client"], found["provider"], found["status"]


@pytest.mark.parametrize("name", ["claude", "codex"])
async def test_an_agent_that_calls_through_a_tunnel_is_still_known_as_one(delegating, home, model, monkeypatch, name):
    monkeypatch.setattr("turnlog.server.mcp.local_port", lambda connection: None)
    home.add_cli(name, model)
    home.config["providers"][name]["env"] |= PATIENT | {"HOME": str(home.root / "home")}
    home.save()
    async with delegating() as server:
        url, bearer = f"{server.url}/mcp", f"Bearer {server.token()}"
        if name == "claude":
            entry = {"type": "http", "url": url, "headers": {"Authorization": bearer}}
            (home.root / "home/.claude.json").write_text(json.dumps({"mcpServers": {"turnlog": entry}}))
        else:
            with (home.root / "home/.codex/config.toml").open("a") as config:
                config.write(
                    f'[mcp_servers.turnlog]\nurl = "{url}"\nrequired = true\nstartup_timeout_sec = 90\n'
                    f'default_tools_approval_mode = "approve"\nhttp_headers.Authorization = "{bearer}"\n'
                )
        async with mcp.Client(build_mcp(server.app.web.runtime)) as client:
            host = Host(client)
            parent = await host.start(delegating_to("standin"), name, model="scripted")
            if name == "claude":
                parent = await host.respond(parent, "allow")
            children = (await host.call("list", callerRunId=parent["id"]))["runs"]
    assert [child["provider"] for child in children] == ["standin"], parent


async def test_an_image_reaches_the_model_of_codex(server, model, tmp_path):
    (tmp_path / "shop/shot.png").write_bytes(PNG)
    where = {"env": agent_environment("codex", tmp_path / "host", model), "cwd": tmp_path / "host"}
    config = tmp_path / "host/.codex/config.toml"
    config.write_text(
        f'{config.read_text()}\n[mcp_servers.turnlog]\nurl = "{server.url}/mcp"\nrequired = true\n'
        f'startup_timeout_sec = 90\nhttp_headers.Authorization = "Bearer {server.token()}"\n'
    )
    await run("codex", "exec", "--skip-git-repo-check", "-m", "scripted", 'CALL get {"file": "shot.png"}', **where)
    assert "data:image/png;base64,iVBOR" in json.dumps(model.requests[-1].body["input"][-1])


async def test_claude_code_signs_in_and_delegates_to_codex(server, model, tmp_path):
    where = {"env": agent_environment("claude", tmp_path / "host", model), "cwd": tmp_path / "host"}
    await run("claude", "mcp", "add", "--transport", "http", "--scope", "user", "turnlog", f"{server.url}/mcp", **where)
    await run("claude", "mcp", "login", "turnlog", "--no-browser", approve=True, terminal=True, **where)
    assert [each.client.id for each in server.store.auth.connections()] == [HOSTS["claude-code"].document]
    said = await run("claude", "-p", delegating_to("codex"), "--allowedTools", "mcp__turnlog", **where)
    assert await only_run(server) == ("Claude Code", "codex", "completed")
    assert said.strip() == "yes"


async def test_codex_signs_in_and_delegates_to_claude_code(server, model, tmp_path):
    where = {
        "env": agent_environment("codex", tmp_path / "host", model) | {"BROWSER": "true"},
        "cwd": tmp_path / "host",
    }
    config = tmp_path / "host/.codex/config.toml"
    config.write_text(
        f'mcp_oauth_credentials_store = "file"\n{config.read_text()}\n'
        f'[mcp_servers.turnlog]\nurl = "{server.url}/mcp"\nrequired = true\nstartup_timeout_sec = 90\n'
        'default_tools_approval_mode = "approve"\n'
    )
    await run("codex", "mcp", "login", "turnlog", approve=True, **where)
    assert [each.client.id for each in server.store.auth.connections()] == [HOSTS["codex"].document]
    # For the models that it knows, Codex hides MCP tools behind a search tool, which the scripted model lacks.
    said = await run("codex", "exec", "--model", "scripted", "--skip-git-repo-check", delegating_to("claude"), **where)
    assert await only_run(server) == ("Codex", "claude", "completed"), said
    assert said.strip() == "yes"
