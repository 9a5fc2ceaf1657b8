"""What is open, and the checks of Host, Origin and size."""

import re

import anyio
import pytest
from starlette.requests import HTTPConnection

from tests.server.hosts.wire import modern
from tests.support.web import register, result_of, rpc, served
from turnlog.model.limits import MCP_REQUEST_BYTES, OTHER_REQUEST_BYTES
from turnlog.server.mcp import local_port

OPEN = {
    "/healthz",
    "/.well-known/oauth-authorization-server",
    "/.well-known/oauth-protected-resource",
    "/.well-known/oauth-protected-resource/mcp",
    "/oauth/authorize",
    "/oauth/register",
    "/oauth/token",
    "/oauth/revoke",
    "/login",
}
METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


def every_path(app):
    owners = {re.sub(r"\{.*?\}", "x", route.path) for route in app.owner_routes}
    return sorted(app.open_paths | owners | {"/nothing", "/healthz/", "/login/x", "/mcp/x", "/oauth/", "/%6dcp"})


async def test_only_the_open_routes_answer_without_credentials(server):
    answering = set()
    for path in every_path(server.app):
        for method in METHODS:
            reply = await server.http.request(method, path)
            if reply.status_code != 401 and not reply.headers.get("location", "").startswith("/login"):
                assert reply.status_code < 500
                answering.add(path)
    assert answering == OPEN
    assert (await server.http.get("/healthz")).json() == {"status": "ok"}
    assert (await server.http.get("/.well-known/openid-configuration")).status_code == 404


async def test_an_unlisted_host_is_refused_everywhere_and_its_fix_logged_once(server, caplog):
    headers = {"Host": "abc.tunnel.example", "Authorization": f"Bearer {server.token()}"}
    assert {(await server.http.get(path, headers=headers)).status_code for path in every_path(server.app)} == {421}
    (line,) = caplog.messages
    assert "public_url = 'https://abc.tunnel.example'" in line
    for odd in ("", "localhost.app.example", "app.example@localhost", "localhost/x", "localhost:x", "[::1"):
        assert (await server.http.get("/healthz", headers={"Host": odd})).status_code == 421
    for number in range(40):
        await server.http.get("/healthz", headers={"Host": f"{number}.example"})
    assert len(caplog.messages) == 20


async def test_a_proxy_that_rewrites_the_host_and_was_never_configured_is_told_in_the_log(server, caplog):
    proxied = {"X-Forwarded-Host": "abc.tunnel.example"}
    await rpc(server.http, None, headers={"Host": "localhost:1"})
    assert (await rpc(server.http, server.token(), headers=proxied)).status_code == 200
    assert caplog.messages == []
    await rpc(server.http, None, headers=proxied)
    assert "public_url = 'https://abc.tunnel.example'" in caplog.text


async def test_a_host_that_was_given_the_consoles_address_is_told_the_right_one(server):
    reply = await rpc(server.http, None, "initialize", path="/")
    assert (reply.status_code, "ends in /mcp" in reply.text) == (404, True)


@pytest.mark.parametrize(
    ("peer", "own", "port"),
    [
        ("127.0.0.1", "127.0.0.2", 5),
        ("::ffff:127.0.0.1", "::ffff:127.0.0.1", 5),
        ("192.0.2.1", "192.0.2.1", 5),
        ("192.0.2.2", "192.0.2.1", None),
    ],
)
def test_a_peer_is_on_this_machine_at_any_of_its_addresses(peer, own, port):
    assert local_port(HTTPConnection({"type": "http", "client": (peer, 5), "server": (own, 7878)})) == port


async def test_behind_a_tunnel_every_address_is_the_public_one(caplog):
    public = "https://desk.example"
    async with served(database_url="memory://", public_url=public, allowed_hosts=["box.lan:7878"]) as server:
        for host in ("desk.example", "DESK.example:443", "box.lan", "localhost:1", "[::1]:1"):
            reply = await server.http.get("/.well-known/oauth-protected-resource", headers={"Host": host})
            assert (reply.json()["resource"], reply.json()["authorization_servers"]) == (f"{public}/mcp", [public])
        for host in ("renamed.example", "192.0.2.7:8080", direct := f"other.lan:{server.http.base_url.port}"):
            assert (await server.http.get("/healthz", headers={"Host": host})).status_code == 421
        assert "set public_url = 'https://renamed.example'" in caplog.messages[0]
        assert "add '192.0.2.7:8080' to allowed_hosts" in caplog.messages[1]
        assert f"add '{direct}' to allowed_hosts" in caplog.messages[2]
        for host in ("desk.example", "127.0.0.1:7878", "127.0.0.1:7878"):
            await rpc(server.http, None, headers={"Host": host})
        (line,) = caplog.messages[3:]
        assert f"came to '127.0.0.1:7878' with no valid token, but OAuth works only at {public}/mcp" in line
        tokens = await (await register(server.http)).sign_in(resource=f"{public}/mcp")
        assert await server.accepts(tokens["access_token"])


async def test_pages_of_trusted_origins_can_be_clients_and_no_others(server):
    token, preflight = server.token(), {"Access-Control-Request-Method": "POST"}
    for origin in ("http://localhost:6274", "https://claude.ai", server.url):
        for path in ("/mcp", "/oauth/token", "/oauth/register"):
            asking = preflight | {"Origin": origin, "Access-Control-Request-Headers": "authorization, mcp-name"}
            reply = await server.http.options(path, headers=asking)
            assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (200, origin)
            assert "access-control-allow-credentials" not in reply.headers
        challenge = await rpc(server.http, None, headers={"Origin": origin})
        assert "WWW-Authenticate" in challenge.headers["access-control-expose-headers"]
        assert (await rpc(server.http, token, headers={"Origin": origin})).status_code == 200
    for origin in ("https://app.example", "null", "http://["):
        assert (await rpc(server.http, token, headers={"Origin": origin})).status_code == 403
        assert (await server.http.options("/mcp", headers=preflight | {"Origin": origin})).status_code == 403
    foreign = {"Origin": "https://app.example"}
    for path, readable in (("/.well-known/oauth-authorization-server", True), ("/login", False)):
        assert ("access-control-allow-origin" in (await server.http.get(path, headers=foreign)).headers) is readable


async def status_before_the_body(server, path, size, token=""):
    """The server must answer on the headers alone."""
    async with await anyio.connect_tcp("127.0.0.1", server.http.base_url.port) as stream:
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\nContent-Length: {size}"
        await stream.send(f"{head}\r\n\r\n".encode())
        return int((await stream.receive()).split()[1])


async def test_only_an_authenticated_mcp_request_may_be_large(server):
    async def unannounced():
        for _ in range(65):
            yield b"x" * 1024

    token = server.token()
    for path in set(every_path(server.app)) - {"/mcp", "/mcp/", "/%6dcp"}:
        assert await status_before_the_body(server, path, OTHER_REQUEST_BYTES + 1, token) == 413
    assert (await server.http.post("/oauth/register", content=unannounced())).status_code == 413
    assert await status_before_the_body(server, "/mcp", MCP_REQUEST_BYTES) == 401
    assert await status_before_the_body(server, "/mcp", MCP_REQUEST_BYTES + 1, token) == 413
    padded = {"_meta": {"padding": "x" * (MCP_REQUEST_BYTES - 1000)}}
    assert result_of(await rpc(server.http, token, "ping", padded)) == {}


@pytest.mark.parametrize(("switch", "kind"), [(False, "text/event-stream"), (True, "application/json")])
async def test_mcp_is_stateless_and_streams_unless_switched(switch, kind):
    async with served(database_url="memory://", json_responses=switch) as server:
        for path in ("/mcp", "/mcp/"):
            reply = await rpc(server.http, server.token(), path=path)
            assert reply.headers["content-type"].startswith(kind) and "mcp-session-id" not in reply.headers
            assert len(result_of(reply)["tools"]) == 4


@pytest.mark.parametrize("send", [rpc, modern])
async def test_a_client_that_takes_no_stream_is_answered_in_json(server, send):
    async def reply_to(accept):
        async def change(request):
            del request.headers["accept"]
            request.headers.update({"accept": accept} if accept else {})

        server.http.event_hooks = {"request": [change]}
        return await send(server.http, server.token(), "tools/call", {"name": "list", "arguments": {}})

    for accept in ("application/json", "application/*;q=0.9", None):
        reply = await reply_to(accept)
        assert reply.headers["content-type"] == "application/json"
        assert reply.json()["result"]["structuredContent"]["runs"] == []
    assert (await reply_to("text/html")).status_code == 406


async def test_a_stalled_request_does_not_hold_up_shutdown(monkeypatch, caplog):
    async with served(database_url="memory://") as server:
        stalled = await anyio.connect_tcp("127.0.0.1", server.http.base_url.port)
        await stalled.send(
            b"POST /login HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\nExpect: 100-continue\r\n\r\n"
        )
        assert b"100 Continue" in await stalled.receive()
        monkeypatch.setattr("turnlog.server.http.serving.LAST_REPLIES_SECONDS", 0)
    async with stalled:
        with pytest.raises((anyio.EndOfStream, anyio.BrokenResourceError)):
            await stalled.receive()
    assert caplog.messages == []
