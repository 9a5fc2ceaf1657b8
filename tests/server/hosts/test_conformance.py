"""The official conformance scenarios that need none of the suite's own fixture tools."""

import json
import socket

import pytest

from tests.server.hosts.programs import run
from tests.support.agents import bare_environment
from tests.support.web import register, served
from turnlog.server.http.bearer import BearerOnly

pytestmark = pytest.mark.real_cli

MODERN, LEGACY = "2026-07-28", "2025-11-25"
SCENARIOS = [
    (MODERN, "server-stateless"),
    (MODERN, "tools-list"),
    (MODERN, "resources-list"),
    (MODERN, "prompts-list"),
    (MODERN, "caching"),
    (MODERN, "http-header-validation"),
    (MODERN, "dns-rebinding-protection"),
    (MODERN, "sep-2164-resource-not-found"),
    (MODERN, "server-sse-multiple-streams"),
    (LEGACY, "server-initialize"),
    (LEGACY, "ping"),
    (LEGACY, "tools-list"),
]
# These checks call tools that only the suite's own server has.
NEED_FIXTURE_TOOLS = {"sep-2575-server-rejects-undeclared-capability", "sep-2575-missing-capability-http-400"}


@pytest.fixture
def conformance(tmp_path):
    async def checks(*arguments, **options):
        """The ids of those that passed and of those that did not."""
        env = bare_environment(tmp_path / "home")
        said = await run("conformance", *arguments, "-o", tmp_path / "out", env=env, cwd=tmp_path, **options)
        found = [check for path in tmp_path.glob("out/**/checks.json") for check in json.loads(path.read_text())]
        passed = {check["id"] for check in found if check["status"] == "SUCCESS"}
        assert passed, said
        return passed, {check["id"] for check in found if check["status"] in ("FAILURE", "WARNING")}

    return checks


@pytest.mark.parametrize(("version", "scenario"), SCENARIOS)
async def test_server_scenario(version, scenario, conformance, monkeypatch):
    guard = BearerOnly.__call__

    async def with_token(self, scope, receive, send):  # the suite has no way to send one
        await guard(self, {**scope, "headers": [*scope["headers"], (b"authorization", bearer)]}, receive, send)

    monkeypatch.setattr(BearerOnly, "__call__", with_token)
    excused = NEED_FIXTURE_TOOLS if scenario == "server-stateless" else set()
    async with served(database_url="memory://") as server:
        bearer = f"Bearer {server.token()}".encode()
        chosen = ("--scenario", scenario, "--spec-version", version, "--timeout", "150000")
        _, failed = await conformance("server", "--url", f"{server.url}/mcp", *chosen, expect=1 if excused else 0)
    assert failed == excused


async def test_authorization_scenarios(server, conformance):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    host = await register(server.http)
    target = ("--url", server.url, "--resource", f"{server.url}/mcp", "--client-id", host.client_id, "--port", port)
    _, failed = await conformance("authorization", *target, approve=True)
    assert (failed, len(server.store.auth.connections())) == (set(), 1)
