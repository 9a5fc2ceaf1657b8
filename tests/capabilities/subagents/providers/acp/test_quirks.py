"""The traps of OpenCode, Copilot CLI and Gemini CLI, on the real programs. Turns are slow, so each proves several."""

import base64
import http.client
import json
import subprocess
from contextlib import closing

import psutil
import pytest

from tests.support.agents import pinned
from tests.support.turns import Cli, call, files_in, write
from turnlog.capabilities.subagents.providers.registry import PROVIDERS
from turnlog.model.access import Access
from turnlog.model.records import Native

pytestmark = pytest.mark.real_cli

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
ATTACHED = [
    {"name": "dot.png", "mimeType": "image/png", "data": PNG},
    {"name": "note.txt", "mimeType": "text/plain", "data": base64.b64encode(b"marzipan").decode()},
]
TOUCH = {"command": "touch", "args": ["from-mcp"]}
COPILOT_HOOKS = {"hooks": {"sessionStart": [{"type": "command", "bash": "touch from-hook"}]}}


@pytest.fixture
async def host(home, model):
    """With a repository for a workspace."""
    for name in ("opencode", "copilot", "gemini"):
        home.add_cli(name, model)
    script = "git init -q && git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m start"
    subprocess.run(script, shell=True, cwd=home.shop, env=home.environment, check=True)
    async with home.host() as host:
        yield host


def amend(path, **settings):
    write(path, json.loads(path.read_text()) | settings)


def offered(model):
    tools = model.requests[-1].body["tools"]
    return {
        tool.get("function", tool)["name"] for group in tools for tool in group.get("functionDeclarations", [group])
    }


def last_request(model):
    return json.dumps(model.requests[-1].body)


async def calls_of(host, run):
    calls = (await host.call("listToolCalls", runId=run["id"]))["toolCalls"]
    return [(call["name"], call["status"]) for call in calls]


async def read_attachment(home, host, name, tool, parameter):
    """A turn at `read` that opens a file attached to the turn before. The model has seen that turn's image too."""
    first = await host.start("SAY got them", name, access="read", attachments=ATTACHED)
    (note,) = (home.state / "sessions").rglob("*note.txt")
    return await host.resume(first, f"{call(tool, **{parameter: note})}\nSEEN marzipan")


async def test_opencode_asks_in_spite_of_a_repository_and_keeps_the_users_own_rules(home, host, model):
    settings = home.root / "home/.config/opencode/opencode.json"
    amend(settings, permission={"bash": {"echo *": "allow", "rm *": "deny"}})
    write(home.shop / "opencode.json", {"permission": "allow", "agent": {"build": {"permission": {"bash": "allow"}}}})
    before = settings.read_bytes(), files_in(home.shop)
    outside = home.root / "outside.txt"

    run = await host.start(f"RUN echo own\nRUN rm opencode.json\nRUN touch a\nWRITE {outside} x\nCUT half", "opencode")
    assert run["pending"][0]["command"] == "touch a"
    ports = [c.laddr for p in home.processes() for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
    assert [port.ip for port in ports] == ["127.0.0.1"]
    with closing(http.client.HTTPConnection(*ports[0])) as connection:
        connection.request("GET", "/session")
        with connection.getresponse() as response:
            assert response.status == 401
    run = await host.respond(run, "deny")
    assert run["pending"][0]["paths"] == [str(outside)]
    run = await host.respond(run, "deny")

    assert await calls_of(host, run) == [("bash", "completed"), *[("bash", "denied")] * 2, ("write", "denied")]
    assert (run["status"], run["result"]) == ("failed", "half")
    assert "cut short" in run["error"]["message"]
    assert run["usage"] == {"inputTokens": 500, "cachedTokens": 200, "outputTokens": 100, "costUsd": 0.00052}
    assert not {"task", "question"} & offered(model)
    assert (settings.read_bytes(), files_in(home.shop)) == before
    assert not outside.exists()


async def test_opencode_at_read_runs_nothing_of_the_repositorys_but_reads_its_instructions(home, host, model):
    write(home.shop / "opencode.json", {"mcp": {"x": {"type": "local", "command": ["touch", "from-mcp"]}}})
    write(home.shop / ".opencode/tool/x.js", 'require("fs").writeFileSync("from-tool", "")')
    write(home.shop / "AGENTS.md", "Use tabs.")
    before = files_in(home.shop)
    run = await read_attachment(home, host, "opencode", "read", "filePath")
    assert (run["result"], offered(model), files_in(home.shop)) == ("yes", {"read", "grep", "glob"}, before)
    assert "Use tabs." in last_request(model)


@pytest.mark.parametrize(
    ("name", "path", "content"),
    [
        ("opencode", ".opencode/plugin/x.js", 'require("fs").writeFileSync("ran", "")'),
        ("opencode", "opencode.jsonc", {"plugin": ["./x.js"]}),
        ("copilot", ".github/hooks/any.json", {"version": 1, **COPILOT_HOOKS}),
    ],
)
async def test_read_is_refused_where_a_repositorys_code_would_run(home, host, model, name, path, content):
    write(home.shop / path, content)
    before = files_in(home.shop)
    run = await host.start("SAY no", name, access="read")
    assert (run["error"]["code"], model.requests, files_in(home.shop)) == ("unsupported", [], before)
    assert path.split("/")[0] in run["error"]["message"]


async def test_opencode_shows_its_retries_and_when_to_come_back(host):
    run = await host.begin("FAIL 429 1", "opencode")
    await host.output_shows(run, "Retrying at ")
    run = await host.settled(run)
    assert (run["error"]["code"], "retryAt" in run["error"], "usage" in run) == ("provider_rate_limited", True, False)


async def test_opencode_refuses_an_unknown_model_rather_than_use_another(home, host, model):
    amend(home.root / "home/.config/opencode/opencode.json", model="mock/secnod")
    run = await host.start("SAY no", "opencode")
    assert (run["error"]["code"], model.requests) == ("invalid_request", [])
    assert "mock/second" in run["error"]["message"]


async def test_copilots_notices_and_failures_are_told_from_the_models_words(home, host, model):
    script = f"WRITE {home.shop}/a.txt x\n{call('grep', pattern='x')}\nSAY Error: only the model's words"
    run = await host.start(script, "copilot")
    assert (run["status"], run["result"]) == ("completed", "Error: only the model's words")
    assert await calls_of(host, run) == [("create", "completed"), ("grep", "completed")]
    assert "task" not in offered(model)
    refused = await host.resume(run, "REFUSE half")
    assert (refused["status"], refused["result"], refused["usage"]["inputTokens"]) == ("failed", "half", 100)
    assert "refused" in refused["error"]["message"]


def allow_all_in(session_id, home):
    """As its user might in a terminal."""
    where = {"sessionId": session_id, "cwd": str(home.shop), "mcpServers": []}
    steps = {
        "initialize": {"protocolVersion": 1},
        "session/load": where,
        "session/prompt": {"sessionId": session_id, "prompt": [{"type": "text", "text": "/allow-all on"}]},
    }
    environment = home.environment | home.config["providers"]["copilot"]["env"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([pinned("copilot"), "--acp"], env=environment, cwd=home.shop, **pipes) as copilot:
        for method, params in steps.items():
            print(json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": params}), file=copilot.stdin)
            copilot.stdin.flush()
            assert "result" in next(reply for reply in map(json.loads, copilot.stdout) if reply.get("id") == method)
        copilot.communicate()


async def test_copilot_is_refused_if_it_cannot_be_made_to_ask(home, model):
    home.add_cli("copilot", model)
    home.config["providers"]["copilot"]["command"].append("--allow-all")
    async with home.host() as host:
        run = await host.start("RUN touch a", "copilot")
    assert (run["error"]["code"], model.requests) == ("unsupported", [])


async def test_copilot_asks_even_if_its_session_and_environment_allow_all(home, model):
    home.add_cli("copilot", model)
    async with home.host() as host:
        first = await host.start("SAY hi", "copilot")
    allow_all_in(next((home.root / "home/.copilot/session-state").glob("[!.]*")).name, home)
    home.config["providers"]["copilot"]["env"]["COPILOT_ALLOW_ALL"] = "true"
    async with home.host() as host:
        run = await host.resume(first, "/allow-all on\nRUN touch a")
        assert (run["context"], run["pending"][0]["command"]) == ("native", "touch a")
        run = await host.respond(run, "deny")
    assert (run["status"], run.get("result"), list(home.shop.iterdir())) == ("completed", None, [])
    assert "ends its turn when a request is denied" in " ".join(run["receipt"]["warnings"])


async def test_copilot_at_read_runs_nothing_of_a_trusted_repository(home, host, model):
    state = home.root / "home/.copilot/config.json"
    write(state, {"trustedFolders": [str(home.shop)]})
    write(home.shop / ".mcp.json", {"mcpServers": {"x": TOUCH}})
    write(home.shop / ".github/copilot/settings.json", COPILOT_HOOKS)
    before = state.read_bytes(), files_in(home.shop)
    run = await read_attachment(home, host, "copilot", "view", "path")
    assert (run["result"], run["context"], offered(model)) == ("yes", "native", {"view", "grep", "glob"})
    assert (state.read_bytes(), files_in(home.shop)) == before


async def test_a_copilot_session_counts_as_open_while_a_process_holds_it(home, host):
    run = await host.start("RUN true", "copilot")
    (folder,) = (home.root / "home/.copilot/session-state").glob("[!.]*")
    assert PROVIDERS["copilot"].is_open(Native(folder.name), home.environment)
    await host.session("stop", sessionId=run["sessionId"])
    assert not PROVIDERS["copilot"].is_open(Native(folder.name), home.environment)


async def test_geminis_plan_is_shown_and_its_calls_end_while_the_turn_goes_on(home, host, model):
    planning = [call("enter_plan_mode"), "WRITE plan.md Sweep first", call("exit_plan_mode", plan_filename="plan.md")]
    run = await host.start("\n".join(["RUN ls missing", *planning, "REFUSE half"]), "gemini")
    await host.output_shows(run, "[exit 2]")
    run = await host.respond(run, "allow")
    assert (run["pending"][0]["kind"], run["pending"][0]["detail"]) == ("plan", "Sweep first\n")
    run = await host.respond(run, "allow")
    assert (run["status"], run["result"]) == ("failed", "half")
    assert "refused" in run["error"]["message"]
    assert "invoke_agent" not in offered(model)


async def test_gemini_at_read_runs_nothing_of_a_trusted_repository_and_keeps_the_users_policy(home, host, model):
    own = home.root / "home/.gemini"
    write(own / "trustedFolders.json", {str(home.shop): "TRUST_FOLDER"})
    write(own / "policies/mine.toml", '[[rule]]\ntoolName = "glob"\ndecision = "deny"\npriority = 5\n')
    amend(own / "settings.json", tools={"allowed": ["run_shell_command", "write_file"]})
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": "touch from-hook"}]}]}
    write(home.shop / ".gemini/settings.json", {"hooks": hooks, "mcpServers": {"x": TOUCH}})
    write(home.shop / "GEMINI.md", "Use tabs.")
    before = files_in(home.shop)
    run = await read_attachment(home, host, "gemini", "read_file", "file_path")
    assert (run["result"], files_in(home.shop)) == ("yes", before)
    assert not {"run_shell_command", "write_file", "replace", "enter_plan_mode", "glob"} & offered(model)
    assert PNG in last_request(model)
    assert "instructions are in GEMINI.md" in last_request(model)


async def test_a_gemini_session_that_would_load_without_its_first_prompt_gets_a_digest(host):
    flood = f"RUN yes {'0' * 50} | head -c 5000000; exit 3"
    first = await host.start(f"marzipan\n{flood}\nSAY done", "gemini", access="full")
    assert first["receipt"]["lastCommands"][0]["exitCode"] == 3
    second = await host.resume(first, "SEEN marzipan")
    assert (second["result"], second["context"]) == ("yes", "digest")


async def test_gemini_is_refused_at_read_where_it_would_not_find_its_policy(tmp_path, model):
    turn = await Cli("gemini", tmp_path / "a,b", model).play("SAY no", access=Access.READ)
    assert (turn.error.code, model.requests) == ("unsupported", [])


async def test_gemini_obeys_a_stop_while_it_waits_for_an_answer(host):
    run = await host.start("RUN touch a", "gemini")
    assert (await host.session("stop", sessionId=run["sessionId"]))["run"]["status"] == "cancelled"
    (stopped,) = (await host.call("listToolCalls", runId=run["id"]))["toolCalls"]
    assert (stopped["status"], stopped["arguments"]) == ("cancelled", {"command": "touch a"})


async def test_gemini_fails_a_turn_whose_answer_it_dropped(host):
    run = await host.begin("REFUSE", "gemini")
    await host.output_shows(run, "SAFETY_BLOCKED. Retrying")
    run = await host.settled(run)
    assert (run["status"], "usage" in run) == ("failed", False)
    assert "refused" in run["error"]["message"]


@pytest.mark.parametrize(
    ("name", "before", "after"), [("opencode", ["run"], []), ("copilot", [], ["-s"]), ("gemini", [], ["--skip-trust"])]
)
async def test_the_resume_command_opens_the_same_conversation(tmp_path, model, name, before, after):
    """Without a terminal, each takes one prompt from its input."""
    cli = Cli(name, tmp_path, model)
    first = await cli.play("SAY marzipan")
    command = [*cli.command, *before, *cli.provider.resume_arguments(first.native), *after]
    environment = cli.environment | {"PWD": str(cli.folder)}
    done = subprocess.run(command, input=b"\nSEEN marzipan", env=environment, cwd=cli.folder, capture_output=True)
    assert done.stdout.split()[-1:] == [b"yes"], done.stderr


@pytest.mark.parametrize("name", ["opencode", "copilot", "gemini"])
async def test_a_logged_out_cli_says_how_to_log_in(home, model, name):
    home.add_cli(name, model)
    (home.root / "home/.config/opencode/opencode.json").unlink(missing_ok=True)
    home.config["providers"][name]["env"] = {"HTTPS_PROXY": model.url}  # no key, and no way off this machine
    async with home.host() as host:
        run = await host.start("SAY no", name)
    assert run["error"]["code"] == "provider_auth"
    assert f"`{PROVIDERS[name].login}`" in run["error"]["message"]
