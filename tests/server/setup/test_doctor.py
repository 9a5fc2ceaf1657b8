import json
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import anyio
import pytest

from tests.support.agents import SAFE_PATH, agent_environment, pinned
from tests.support.web import served
from turnlog.capabilities.subagents.providers.registry import PROVIDERS
from turnlog.server.setup.outside import cautions, check_server
from turnlog.storage.leases import Role

CLAUDE = PROVIDERS["claude"]


def claude(shell, version=CLAUDE.tested_version, logged_in="true", switches=CLAUDE.switches, interpreter="/bin/sh"):
    script = f"""case "$*" in
      --version) echo "{version}";;
      --help) echo " {" ".join(switches)}";;
      "auth status") echo '{{"loggedIn": {logged_in}}}';;
      *) : > {shell.root}/called;;
    esac"""
    shell.program("claude", script, interpreter)


@pytest.fixture
def healthy(shell):
    claude(shell)
    shell.program("git", "")
    shell.config.write_text(f'[workspaces.shop]\npath = "{shell.repository("shop")}"\n')
    return shell


def findings(shell, *flags, code):
    report = json.loads(shell.run("doctor", "--json", *flags, code=code).stdout)
    assert (report["ok"], report["settings"]) == (code == 0, str(shell.config))
    return [f"{each['status']} {each['name']}: {each['found']} {each.get('fix', '')}" for each in report["checks"]]


def only(status, lines):
    (line,) = [line for line in lines if line.startswith(status)]
    return line


def test_a_healthy_machine_passes_and_no_turn_is_started(healthy):
    said = healthy.run("doctor").stdout
    assert f"Settings: {healthy.config}\nState:    {healthy.config.parent}" in said
    assert f"Claude Code {CLAUDE.tested_version} at {healthy.bin}/claude, logged in." in said
    assert "warn" not in said
    assert not (healthy.root / "called").exists()


def test_checks_are_suggested_and_their_programs_looked_for(healthy):
    (healthy.home / "shop/go.mod").touch()
    line = only("note checks", findings(healthy, code=0)).partition("[workspaces.shop]: ")[2]
    healthy.config.write_text(healthy.config.read_text() + line)
    assert sum("since go cannot be run" in each for each in findings(healthy, code=0)) == 2
    healthy.program("go", f": > {healthy.root}/called")
    assert only("ok checks", findings(healthy, code=0)) == "ok checks: shop: tests, lint. "
    assert not (healthy.root / "called").exists()


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"logged_in": "false"}, ["not logged in", "claude auth login", 'pass_env = ["ANTHROPIC_API_KEY"]']),
        ({"version": "1.0.0"}, ["older than", CLAUDE.install]),
        ({"version": "no idea"}, ["--version` fails", CLAUDE.install]),
        (
            {"switches": [each + "s" if each == "--model" else each for each in CLAUDE.switches]},
            ["lists --model,", f"@{CLAUDE.tested_version}"],
        ),
        ({"interpreter": "/usr/bin/env -S node --flag"}, ["interpreter node, which is not on PATH", "Install node"]),
        ({"interpreter": "/gone/python3"}, ["/gone/python3, which does not exist"]),
    ],
)
def test_a_cli_that_cannot_be_driven_fails_with_its_fix(healthy, fault, words):
    claude(healthy, **fault)
    healthy.set("ANTHROPIC_API_KEY", "dummy")
    failure = only("fail", findings(healthy, code=1))
    assert all(word in failure for word in words), failure


async def test_a_cli_that_cannot_be_asked_is_judged_by_its_last_turn(healthy, home):
    async def said():
        lines = await anyio.to_thread.run_sync(lambda: findings(healthy, code=0))
        return next(line for line in lines if " standin: " in line)

    healthy.config = home.state / "config.toml"
    healthy.set("TURNLOG_HOME", str(home.state))
    async with home.host(Role.COMMAND) as host:
        assert "login not checked" in await said()
        await host.start("FAIL 401")
        await host.start("FAIL 500")
        assert re.match("warn .*, not logged in at its last turn", await said())
        await host.start("SAY hi")
        assert re.match("ok .*, logged in at its last turn", await said())


def test_a_misspelt_variable_warns(healthy):
    healthy.set("TURNLOG_PUBLIC_URI", "https://desk.example.com")
    assert "Did you mean TURNLOG_PUBLIC_URL?" in only("warn", findings(healthy, code=0))


def test_an_untested_version_only_warns(healthy):
    claude(healthy, version="99.0.0")
    assert f"tested with {CLAUDE.tested_version}" in only("warn", findings(healthy, code=0))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("max_runing = 1", "Did you mean 'max_running'"),
        ('retention = "soon"', "`retention`"),
        ('[workspaces.gone]\npath = "gone"', "[workspaces.gone]"),
        ('workspace_roots = ["gone"]', "`workspace_roots`"),
        ('notify = "no-such-program"', "`notify`"),
        ('[providers.codex]\ncommand = "/gone/codex"', "Correct `command` under [providers.codex]"),
        ('database_url = "postgresql://me:hunter2@127.0.0.1:CLOSED/db"', "fail database"),
        ('public_url = "http://127.0.0.1:CLOSED"', "Start it with `turnlog serve`"),
    ],
)
def test_a_wrong_setting_fails_with_its_fix(healthy, text, words):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        healthy.config.write_text(text.replace("CLOSED", str(closed.getsockname()[1])))
        lines = findings(healthy, code=1)
    assert words in only("fail", lines)
    assert "hunter2" not in "".join(lines)


def test_a_git_that_is_too_old(healthy):
    healthy.program("git", "echo git version 2.31.10")
    assert "git 2.31.10 is too old. Install git 2.32" in only("fail git", findings(healthy, code=1))


def test_one_failure_hides_no_other(shell):
    (shell.config.parent / "turnlog.db").write_text("this is no database" * 100)
    (profiles := shell.config.parent / "agents").mkdir()
    (profiles / "bad.md").write_text("---\nprovider: claud\n---\n")
    (profiles / "good.md").write_text("---\nprovider: codex\n---\n")
    shell.config.parent.chmod(0o755)
    lines = findings(shell, "--workspace", shell.home, code=1)
    heads = [line.partition(":")[0] for line in lines if not line.startswith("note")]
    assert heads == [
        "fail database",
        "warn state",
        "fail coding CLIs",
        "fail git",
        "warn workspace",
        "fail profile",
        "warn profile",
    ]
    assert "bad.md:2" in only("fail profile", lines)


@pytest.mark.real_cli
def test_the_pinned_claude_code_and_codex_pass_without_a_model_call(healthy, model):
    (healthy.bin / "claude").unlink()
    for name in ("claude", "codex"):
        (healthy.bin / name).symlink_to(pinned(name))
        for variable, value in agent_environment(name, healthy.home, model).items():
            healthy.set(variable, value)
    healthy.set("PATH", f"{healthy.bin}:{SAFE_PATH}")
    healthy.config.write_text('[providers.claude]\npass_env = ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"]')
    lines = findings(healthy, code=0)
    assert [line.partition(":")[0] for line in lines if " claude:" in line or " codex:" in line] == [
        "ok claude",
        "ok codex",
    ]
    assert not model.requests


async def test_it_finds_the_running_server_and_sees_when_that_has_another_name(healthy):
    def look(*flags, code):
        return anyio.to_thread.run_sync(lambda: findings(healthy, *flags, code=code))

    async with served(workspaces=[healthy.repository("flagged")]) as server:
        lines = await look(code=0)
        assert f"{server.url}/mcp answers" in only("ok server", lines)
        assert only("ok workspace: flagged", lines)
    async with served(public_url="https://old.example.com") as server:
        assert f'Set public_url = "{server.url}" and restart' in only(
            "fail", await look("--public-url", server.url, code=1)
        )


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/healthz", 421, "does not know this name"),
        ("/healthz", 502, "See its log"),
        ("/healthz", 302, "Turn off its login"),
        ("/healthz", 200, "warning page"),
        ("/.well-known/oauth-protected-resource/mcp", 404, "below /.well-known too"),
        ("/mcp", 403, "bot protection"),
        ("/mcp", 401, "WWW-Authenticate"),
    ],
)
def test_what_a_proxy_does_to_one_path_is_named(path, status, words):
    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status if self.path == path else 200)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            good = {"status": "ok", "resource": f"{url}/mcp", "issuer": url}
            self.wfile.write(b"<html>" if self.path == path else json.dumps(good).encode())

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        url = f"http://127.0.0.1:{proxy.server_port}"
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        try:
            (check,) = check_server(url, serving=True, port=7878)
        finally:
            proxy.shutdown()
    assert (check.status, path in check.found, words in check.fix) == ("fail", True, True), check


def test_an_address_that_only_works_from_here_or_today_warns():
    def said(url, *addresses):
        return " ".join(check.found for check in cautions(url, list(addresses)))

    assert said("https://desk.example.com", "93.184.216.34") == ""
    assert "private address" in said("https://desk.example.ts.net", "100.101.102.103")
    assert "port 8443" in said("https://desk.example.com:8443")
    assert "quick tunnel" in said("https://some-words.trycloudflare.com")
