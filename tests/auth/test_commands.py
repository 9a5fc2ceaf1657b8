"""`serve`, `token`, `clients` and `password`."""

import asyncio
import json
import re
import signal
import socket

import anyio
import pytest
from click.testing import CliRunner

from tests.support.server import PATIENCE, until
from tests.support.web import PASSWORD, http_client, register, rpc, served, submit
from turnlog.auth.passwords import ensure_password, matches
from turnlog.cli import main


@pytest.fixture
def home(home, monkeypatch):
    monkeypatch.setenv("TURNLOG_HOME", str(home.state))
    return home


def turnlog(*arguments, status=0, **options):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result


async def logs_in(url, password):
    async with http_client(url) as http:
        return (await submit(http, await http.get("/login"), password=password)).status_code == 303


async def test_the_first_password_survives_failed_starts_and_is_shown_once(home):
    del home.environment["TURNLOG_OWNER_PASSWORD"]
    home.config["providers"] = {}

    def refusal(*arguments):
        failed = home.command("serve", *arguments)
        assert (failed.returncode, failed.stdout, failed.stderr.count("\n")) == (1, "", 1), failed.stderr
        return failed.stderr

    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is in use" in refusal("--port", taken.getsockname()[1])
    assert "not a folder" in refusal("--port", 0, "--workspace", "nowhere")
    home.config["prot"] = 1
    assert "Did you mean 'port'" in refusal()
    del home.config["prot"]
    home.environment["TURNLOG_HOME"] = str(home.state / "config.toml/below")
    assert f"state folder {home.state}/config.toml/below cannot be used: a file is in" in refusal("--port", 0)
    home.environment["TURNLOG_HOME"] = str(home.state)

    with home.serve() as first:
        printed = first.log.read_text()
        password = re.search(r"Owner password: (tl_\S+)", printed)[1]
        assert await logs_in(first.base_url, password)
    for expected in (f"Console: {first.base_url}/", "Workspaces: shop", "CLIs: none found", "@openai/codex", "Next:"):
        assert expected in printed
    assert first.process.returncode == 0
    home.add_standin("standin")
    with home.serve() as second:
        assert await logs_in(second.base_url, password)
    assert "tl_" not in second.log.read_text() and "Coding CLIs: standin\n" in second.log.read_text()


def test_serving_tokens_needs_no_oauth_library(home):
    del home.environment["TURNLOG_OWNER_PASSWORD"]
    turnlog("password", "--generate")
    token = turnlog("token", "create", "script").stdout.strip()
    home.environment["PYTHONPROFILEIMPORTTIME"] = "1"

    async def call(url):
        async with http_client(url) as http:
            assert (await rpc(http, token)).status_code == 200

    with home.serve() as server:
        asyncio.run(call(server.base_url))
    imported = set(re.findall(r"\|\s+(\w+)", server.log.read_text()))
    assert {"uvloop", "httptools"} <= imported
    assert not {"authlib", "argon2", "jinja2"} & imported


@pytest.mark.parametrize(("number", "mode"), [(signal.SIGTERM, "auto"), (signal.SIGINT, "legacy")])
async def test_a_signal_interrupts_runs_and_answers_those_who_wait(home, number, mode):
    token = turnlog("token", "create", "script").stdout.strip()
    with home.serve() as server:
        async with server.host(token, mode=mode) as host:
            await host.client.list_tools()  # or the client asks for the schemas after the reply
            waiting = asyncio.create_task(host.session("start", target="standin", prompt="HANG", waitSeconds=45))
            await anyio.to_thread.run_sync(until, home.prompts)
            server.process.send_signal(number)
            run = (await waiting)["run"]
        assert (run["status"], run["error"]["code"]) == ("failed", "interrupted")
        assert (server.process.wait(PATIENCE), home.processes()) == (0, [])
    assert "Traceback" not in server.log.read_text()


async def test_a_second_ctrl_c_exits_at_once_and_leaves_no_agent(home):
    token = turnlog("token", "create", "script").stdout.strip()
    with home.serve() as server:
        async with server.host(token) as host:
            await host.output_shows(await host.begin("RUN echo ready\nSAY ready\nSTUBBORN"), "ready")
        server.process.send_signal(signal.SIGINT)
        until(lambda: "Stopping" in server.log.read_text())
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(PATIENCE) == -signal.SIGINT
    until(lambda: not home.processes(), "the agent to end")


async def test_revoke_and_password_reach_a_server_in_another_process(home):
    token = turnlog("token", "create", "script").stdout.strip()
    turnlog("password", input=f"{PASSWORD}\n")
    del home.environment["TURNLOG_OWNER_PASSWORD"]
    with home.serve() as server:
        async with http_client(server.base_url) as http:
            await submit(http, await http.get("/login"))
            assert ((await rpc(http, token)).status_code, (await http.get("/")).status_code) == (200, 200)
            turnlog("password", input="a new password\n")
            assert (await http.get("/")).status_code == 303
            assert (await rpc(http, token)).status_code == 200
            turnlog("clients", "revoke", "script")
            await asyncio.sleep(1)  # the promise itself
            assert (await rpc(http, token)).status_code == 401
        assert await logs_in(server.base_url, "a new password")


async def test_clients_are_listed_and_revoked(uncached):
    assert "No host or token" in turnlog("clients", "list").stdout
    made = turnlog("token", "create", "nightly job", "--scope", "history:read", "--scope", "agents:read")
    assert re.fullmatch(r"tl_at_\w+\n", made.output)
    turnlog("token", "create", "nightly job")
    async with served() as server:
        host = await register(server.http, client_name="App\x1b[2J")
        await host.sign_in()
        narrow, wide, app = json.loads(turnlog("clients", "list", "--json").stdout)["clients"]
        assert (narrow["kind"], narrow["scopes"], len(wide["scopes"])) == ("token", ["history:read", "agents:read"], 4)
        assert (app["id"], app["kind"], app["redirectHosts"]) == (host.client_id, "oauth", ["127.0.0.1"])
        table = turnlog("clients", "list", color=True).stdout
        assert "\x1b" not in table and table.splitlines()[3].split()[-2:] == ["all", host.client_id]
        assert wide["id"] in turnlog("clients", "revoke", "nightly job", status=1).stderr
        assert await server.accepts(made.stdout.strip())
        turnlog("clients", "revoke", narrow["id"])
        assert not await server.accepts(made.stdout.strip())
        assert "clients list" in turnlog("clients", "revoke", narrow["id"], status=1).stderr


def test_bad_tokens_are_not_made():
    assert "Did you mean 'history:read'" in turnlog("token", "create", "a", "--scope", "history", status=1).stderr
    assert "Unknown scope" in turnlog("token", "create", "a", "--scope", "", status=1).stderr
    for name in ("", "a\nb", "x" * 61):
        assert "name must be" in turnlog("token", "create", name, status=1).stderr
    in_memory = {"TURNLOG_DATABASE_URL": "memory://"}
    assert "memory://" in turnlog("token", "create", "a", env=in_memory, status=1).stderr
    assert json.loads(turnlog("clients", "list", "--json").stdout) == {"clients": []}


async def test_the_ways_to_set_a_password():
    fixed = {"TURNLOG_OWNER_PASSWORD": "from the environment"}
    async with served() as server:
        stored = server.store.auth.password_hash
        assert "at least 8" in turnlog("password", input="short\n", status=1).stderr
        assert matches(stored(), PASSWORD)
        made = turnlog("password").stdout.removeprefix("Owner password: ")
        assert made.startswith("tl_pw_") and matches(stored(), made)
        assert turnlog("password", env=fixed).stdout == ""
        assert matches(stored(), "from the environment")
        assert "put it back" in turnlog("password", "--generate", env=fixed).stderr


async def test_a_given_password_replaces_only_another_one(server):
    auth = server.store.auth
    before = auth.password_hash()
    assert (ensure_password(auth, PASSWORD), ensure_password(auth, None), auth.password_hash()) == (None, None, before)
    assert ensure_password(auth, "another one") is None
    assert matches(auth.password_hash(), "another one")
