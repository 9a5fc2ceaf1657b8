import json
import shlex

import anyio
import pytest

from tests.server.hosts.fixtures import DOCUMENTS
from tests.server.hosts.programs import PATIENT, run
from tests.support.agents import agent_environment, bare_environment
from tests.support.web import served
from turnlog.cli.setup.first_steps import connect
from turnlog.server.setup.connecting import HOSTS

ONE_TURN = {
    "claude": ("--allowedTools", "mcp__turnlog", "-p"),
    "codex": (
        *("exec", "--model", "scripted", "--skip-git-repo-check"),
        *("-c", 'mcp_servers.turnlog.default_tools_approval_mode="approve"'),
        *("-c", "mcp_servers.turnlog.required=true", "-c", "mcp_servers.turnlog.startup_timeout_sec=90"),
    ),
}


def steps(shell, *arguments):
    return json.loads(shell.run("connect", "--json", *arguments).stdout)["steps"]


def commands(shell, program, *arguments):
    lines = [shlex.split(step["command"]) for step in steps(shell, *arguments) if "command" in step]
    return [words[1:] for words in lines if words[0] == program]


def test_every_host_gets_the_public_url_and_nothing_is_changed(shell):
    assert list(connect.params[0].type.choices) == list(HOSTS)
    shell.config.write_text('public_url = "https://desk.example.com"')
    for host in HOSTS:
        said = shell.run("connect", host).stdout
        assert "https://desk.example.com/mcp" in said
        assert "127.0.0.1" not in said
    assert list(shell.config.parent.iterdir()) == [shell.config]


@pytest.mark.parametrize("host", ["chatgpt", "claude"])
def test_a_host_on_the_internet_is_never_given_a_loopback_url(shell, host):
    said = shell.run("connect", host).stdout
    assert "tailscale funnel --bg 7878" in said
    assert "--public-url" in said
    assert "127.0.0.1" not in said


async def test_the_restart_for_a_tunnel_keeps_the_workspaces_of_the_running_server(shell):
    shell.config.write_text(f'[workspaces.blog]\npath = "{shell.repository("blog")}"')
    async with served(workspaces=[shop := shell.repository("shop")]):
        restart, _ = await anyio.to_thread.run_sync(commands, shell, "turnlog", "chatgpt")
    assert restart[-3:] == ["https://YOUR-HOSTNAME", "--workspace", str(shop)]


def test_desktop_apps_get_a_full_path_and_the_shells_path(shell):
    shop = shell.repository("my shop")
    pasted = [steps(shell, host, "--stdio", "--workspace", "my shop")[0]["paste"] for host in ("cursor", "claude")]
    entries = [json.loads(text)["mcpServers"]["turnlog"] for text in pasted]
    entries += [json.loads(commands(shell, "code", "vscode", "--stdio", "--workspace", shop)[0][1])]
    for entry in entries:
        assert (entry["command"][0], entry["args"][-3:]) == ("/", ["stdio", "--workspace", str(shop)])
        assert entry["env"] == {"TURNLOG_HOME": str(shell.config.parent), "PATH": str(shell.bin)}
    assert "Leave --stdio out" in shell.run("connect", "chatgpt", "--stdio", code=1).stderr


def test_each_host_that_starts_programs_gets_an_entry_that_records_another_server(shell):
    server = ("--record", "--tools", "--", "npx", "-y", "@acme/server-memory@2", "a b")
    wanted = ["record", "--name=server-memory", "--tools", *server[3:]]
    for host in ("cursor", "claude"):
        assert json.loads(steps(shell, host, *server)[0]["paste"])["mcpServers"]["server-memory"]["args"][-7:] == wanted
    entry = json.loads(commands(shell, "code", "vscode", *server)[0][1])
    assert (entry["name"], entry["args"][-7:]) == ("server-memory", wanted)
    for program, host in (("claude", "claude-code"), ("codex", "codex")):
        (words,) = commands(shell, program, host, *server)
        assert "server-memory" in words and words[-7:] == wanted
    (words,) = commands(shell, "npx", "inspector", *server)
    assert words[: words.index("--")][-7:] == wanted
    (words,) = commands(shell, "codex", "codex", "--database", "mail.db", *server)
    assert any(each.startswith("--database=sqlite:////") and each.endswith("/mail.db") for each in words)
    assert "not one that turnlog knows" in shell.run("connect", "codex", "--database=my://db", *server, code=1).stderr
    assert "only stdio" in shell.run("connect", "chatgpt", *server, code=1).stderr
    assert "Add --record" in shell.run("connect", "claude", "code", code=2).stderr
    assert "own command" in shell.run("connect", "claude", "--record", code=2).stderr


@pytest.mark.real_cli
@pytest.mark.parametrize(("host", "name"), [("claude-code", "claude"), ("codex", "codex")])
async def test_the_printed_commands_sign_in_to_the_server_that_is_running(shell, model, host, name):
    where = {"env": agent_environment(name, shell.home, model) | {"BROWSER": "true"}, "cwd": shell.home}
    async with served(documents=DOCUMENTS) as server:
        assert not await anyio.to_thread.run_sync(commands, shell, "turnlog", host)
        for words in await anyio.to_thread.run_sync(commands, shell, name, host):
            await run(name, *words, approve=True, terminal=True, **where)
        assert [each.client.name for each in server.store.auth.connections()] == [HOSTS[host].label]


@pytest.mark.real_cli
@pytest.mark.parametrize(("host", "name"), [("claude-code", "claude"), ("codex", "codex")])
async def test_the_printed_stdio_command_gives_the_host_this_users_turnlog(shell, model, host, name):
    shell.config.write_text(f'[workspaces.only-in-settings]\npath = "{shell.home}"')
    where = {"env": agent_environment(name, shell.root / "host", model) | PATIENT, "cwd": shell.root}
    (words,) = commands(shell, name, host, "--stdio")
    await run(name, *words, **where)
    script = 'CALL subagent_session {"operation": "describe"}\nSEEN only-in-settings'
    assert (await run(name, *ONE_TURN[name], script, **where)).strip() == "yes"


@pytest.mark.real_cli
async def test_the_printed_inspector_command_lists_the_tools_over_stdio(shell):
    ((package, *words),) = commands(shell, "npx", "inspector", "--stdio", "--workspace", shell.repository("shop"))
    assert package == "@modelcontextprotocol/inspector"
    listed = await run("mcp-inspector", *words, env=bare_environment(shell.root / "host"), cwd=shell.root)
    assert "subagent.session" in listed
    assert (shell.config.parent / "turnlog.db").exists()
