"""The example over stdio, and owners over HTTP."""

import socket
import subprocess
import sys
import threading
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import pytest
import uvicorn
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings

from tests.capabilities.history.faults import eventually
from tests.server.plugin.hosts import ERAS, answering, call, host, latest
from turnlog.server.plugin.callers import owner_of

EXAMPLE = Path(__file__).parents[3] / "examples/shop.py"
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


@pytest.fixture
def url(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        auth = AuthSettings(issuer_url=ISSUER, resource_server_url=address, validate_token_resource=False)
        options = {"auth": auth, "token_verifier": Verifier()}
        app = host(f"sqlite:///{tmp_path}/history.db", server_options=options)[0].streamable_http_app()
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=5))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        eventually(lambda: server.started)
        yield address
        server.should_exit = True
        thread.join()


@asynccontextmanager
async def signed_in(url, bearer, **options):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {bearer}"}, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client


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
    with subprocess.Popen(command, cwd=EXAMPLE.parents[1], stdout=subprocess.PIPE, text=True) as doomed:
        try:
            run_id = doomed.stdout.readline().strip()
            assert (await seen())["run"]["status"] == "running"
        finally:
            doomed.kill()
    reply = await seen()
    assert (reply["run"]["error"]["code"], reply["toolCalls"][0]["status"]) == ("interrupted", "cancelled")
