"""Each kind of server over stdio and over HTTP, with and without auth; the example; and a kill."""

import socket
import subprocess
import sys
import threading
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import httpx2
import pytest
import uvicorn
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings

from tests.capabilities.history.faults import eventually
from tests.server.plugin.hosts import ERAS, answering, call, host, latest
from turnlog.server.plugin.callers import owner_of

ROOT = Path(__file__).parents[3]
EXAMPLE = ROOT / "examples/shop.py"
ISSUER = "https://auth.example"

DOOMED = """
import sys, anyio
from mcp import Client
from tests.server.plugin.hosts import host, latest

async def main():
    async def began(*_):
        print((await latest(client))["run"]["id"], flush=True)

    async with Client(host(sys.argv[1], owner="ann")[0]) as client:
        await client.call_tool("hang", {}, progress_callback=began)

anyio.run(main)
"""


def token(client_id, subject=None, issuer=ISSUER):
    return AccessToken(token="t", client_id=client_id, subject=subject, scopes=[], claims={"iss": issuer})


class Verifier:
    async def verify_token(self, bearer):
        return token(*bearer.split("-"))


def _app(kind, database, address, signs_in):
    if kind == "FastMCP":
        from fastmcp.server import auth

        class FastVerifier(auth.TokenVerifier):
            async def verify_token(self, bearer):
                return auth.AccessToken(**token(*bearer.split("-")).model_dump())

        return host(database, kind=kind, server_options={"auth": FastVerifier()} if signs_in else {})[0].http_app()
    settings = AuthSettings(issuer_url=ISSUER, resource_server_url=address, validate_token_resource=False)
    options = {"auth": settings, "token_verifier": Verifier()} if signs_in else {}
    if kind == "Server":
        return host(database, kind=kind)[0].streamable_http_app(**options)
    return host(database, kind=kind, server_options=options)[0].streamable_http_app()


@contextmanager
def over_http(kind, database, *, signs_in):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        app = _app(kind, database, address, signs_in)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=5))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            eventually(lambda: server.started)
            yield address
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def url(kind, tmp_path):
    with over_http(kind, f"sqlite:///{tmp_path}/history.db", signs_in=True) as address:
        yield address


@asynccontextmanager
async def signed_in(url, bearer, **options):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {bearer}"}, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client


async def paints(server, mode):
    """How many runs the history has after one more call that asks two questions."""
    async with Client(server, mode=mode, elicitation_callback=answering("accept", colour="teal")) as client:
        await client.call_tool("paint", {})
        reply = await latest(client)
        assert (reply["run"]["result"], len(reply["interactions"])) == ("teal", 2)
        return (await call(client, "history_list", status="completed"))["total"]


async def test_without_auth_all_clients_over_http_share_one_history(kind):
    with over_http(kind, "memory://", signs_in=False) as address:
        assert [await paints(address, mode) for mode in ERAS] == [1, 2]


async def test_over_stdio_the_first_start_is_silent_and_the_next_finds_its_runs(kind, tmp_path):
    arguments = ["-m", "tests.server.plugin.hosts", kind, f"sqlite:///{tmp_path}/history.db"]
    shop = StdioServerParameters(command=sys.executable, args=arguments, cwd=ROOT, env={"FASTMCP_LOG_LEVEL": "ERROR"})
    with (tmp_path / "stderr").open("w") as log:
        assert [await paints(stdio_client(shop, log), mode) for mode in ERAS] == [1, 2]
    assert (tmp_path / "stderr").read_text() == ""


@pytest.mark.parametrize("mode", ERAS)
async def test_two_owners_never_see_each_others_rows_counts_cursors_or_hits(url, mode):
    options = {"mode": mode, "elicitation_callback": answering("accept", colour="teal")}
    async with signed_in(url, "phone-ann", **options) as ann, signed_in(url, "phone-bob", **options) as bob:
        await ann.call_tool("echo", {"text": "walrus"})
        await ann.call_tool("paint", {})
        await bob.call_tool("echo", {"text": "otter"})
        hers, page = await latest(ann), await call(ann, "history_list", limit=1)
        assert (page["total"], len(hers["interactions"]), hers["run"]["result"]) == (2, 2, "teal")
        assert (await call(bob, "history_list"))["total"] == 1
        assert (await call(bob, "history_list", query="walrus"))["total"] == 0
        assert (await call(bob, "history_listToolCalls", query="walrus"))["toolCalls"] == []
        assert [group["key"] for group in (await call(bob, "history_list", groupBy="name"))["groups"]] == ["echo"]
        assert (await call(bob, "history_list", cursor=page["nextCursor"]))["error"]["code"] == "invalid_request"
        for subject, part in (
            (hers["run"], "result"),
            (hers["toolCalls"][0], "result"),
            (hers["interactions"][0], "prompt"),
        ):
            for arguments in ({"id": subject["id"]}, {"id": subject["id"], "part": part}, {"ids": subject["id"]}):
                assert (await call(bob, "history_get", **arguments))["error"]["code"] == "not_found"
    async with signed_in(url, "laptop-ann", mode=mode) as ann:
        assert (await call(ann, "history_list", query="walrus"))["total"] == 1


def test_no_two_principals_share_an_owner():
    tokens = [
        None,
        token("local", issuer=None),
        token("app", "local", issuer=None),
        token("ann"),
        token("app", "ann"),
        token("app", "ann", "https://other.example"),
        token("app", f"ann@{ISSUER}", None),
    ]
    assert len({owner_of(each) for each in tokens}) == len(tokens)
    assert (owner_of(None), owner_of(token("app", "ann"))) == ("local", f"user:ann@{ISSUER}")


async def test_the_example_keeps_its_history_over_stdio_and_across_restarts(tmp_path):
    shop = StdioServerParameters(command=sys.executable, args=[str(EXAMPLE)], cwd=tmp_path)
    async with Client(shop, mode="legacy", elicitation_callback=answering("accept", sure=True)) as client:
        await call(client, "history_list")  # waits for the new database: the client gives a closing server only 2 s
        await client.call_tool("ping", {})
        await client.call_tool("discontinue", {"item": "coffee"})
        await client.call_tool("order", {"item": "tea", "count": 2, "card": "4111 1111 1111 1111"})
    async with Client(shop) as client:
        rows, order = (await call(client, "history_list"))["runs"], await latest(client)
    assert [(row["name"], row["hadInteraction"]) for row in rows] == [("order", False), ("discontinue", True)]
    assert order["run"]["result"] == "Ordered 2 tea, paid with [REDACTED]."
    assert [each["name"] for each in order["toolCalls"]] == ["order", "stock.read"]


async def test_the_runs_of_a_killed_host_are_interrupted_and_not_before(tmp_path):
    url = f"sqlite:///{tmp_path}/history.db"

    async def seen():
        async with Client(host(url, owner="ann")[0]) as client:
            return await call(client, "history_get", id=run_id)

    command = [sys.executable, "-c", DOOMED, url]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as doomed:
        try:
            run_id = doomed.stdout.readline().strip()
            assert (await seen())["run"]["status"] == "running"
        finally:
            doomed.kill()
    reply = await seen()
    assert (reply["run"]["error"]["code"], reply["toolCalls"][0]["status"]) == ("interrupted", "cancelled")
