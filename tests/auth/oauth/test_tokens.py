"""The token and revocation endpoints, and the check of a bearer token."""

import asyncio
import logging
from types import SimpleNamespace

import pytest

from tests.support.web import PASSWORD, register, rpc, served, submit
from turnlog.auth.tokens import TokenCheck
from turnlog.model.access import Scope
from turnlog.model.clock import DAY, HOUR, MINUTE, SECOND
from turnlog.model.errors import Code, TurnlogError


def error_of(reply):
    assert reply.status_code in (400, 401), reply.text
    return reply.json()["error"]


async def test_a_code_buys_tokens_that_are_not_interchangeable(server, host):
    code = await host.code(resource=f"{server.url}/mcp/")
    assert not await server.accepts(code)
    reply = await host.trade(code, resource=f"{server.url}/mcp")
    tokens = reply.json()
    assert (tokens["token_type"], tokens["expires_in"], reply.headers["cache-control"]) == ("Bearer", 3600, "no-store")
    assert await server.accepts(tokens["access_token"])
    assert not await server.accepts(tokens["refresh_token"])
    assert error_of(await host.refresh({"refresh_token": tokens["access_token"]})) == "invalid_grant"
    assert error_of(await host.trade(tokens["refresh_token"])) == "invalid_grant"


async def test_a_bad_trade_is_refused_and_spends_nothing(server, host):
    code, other = await host.code(), await register(server.http)
    for changes, error in [
        ({"code_verifier": "x" * 43}, "invalid_grant"),
        ({"code_verifier": None}, "invalid_request"),
        ({"redirect_uri": "http://127.0.0.1:3001/callback"}, "invalid_grant"),
        ({"client_id": other.client_id}, "invalid_grant"),
        ({"client_id": "client_nobody"}, "invalid_client"),
        ({"client_id": "\x00"}, "invalid_client"),
        ({"resource": "https://other.example/mcp"}, "invalid_target"),
        ({"grant_type": "client_credentials"}, "unsupported_grant_type"),
        ({"grant_type": '"é'}, "unsupported_grant_type"),
    ]:
        assert error_of(await host.trade(code, **changes)) == error
    assert (await host.trade(code)).status_code == 200


@pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_post"])
async def test_a_confidential_client_needs_its_secret(server, method):
    host = await register(server.http, token_endpoint_auth_method=method)
    tokens = await host.sign_in()
    host.basic, host.credentials = None, {}
    assert error_of(await host.refresh(tokens)) == "invalid_client"
    assert error_of(await host.refresh(tokens, client_secret="wrong")) == "invalid_client"


async def test_a_reused_code_revokes_what_it_gave_and_no_more(server, host, clock):
    earlier, code = await host.sign_in(), await host.code()
    tokens = (await host.refresh((await host.trade(code)).json())).json()
    clock.now += 10 * MINUTE
    assert error_of(await host.trade(code)) == "invalid_grant"
    assert not await server.accepts(tokens["access_token"])
    assert error_of(await host.refresh(tokens)) == "invalid_grant"
    assert await server.accepts(earlier["access_token"])


async def test_everything_expires(server, host, clock):
    tokens, code = await host.sign_in(), await host.code()
    clock.now += 5 * MINUTE
    assert error_of(await host.trade(code)) == "invalid_grant"
    clock.now += HOUR
    assert not await server.accepts(tokens["access_token"])
    clock.now += 89 * DAY
    tokens = (await host.refresh(tokens)).json()
    assert await server.accepts(tokens["access_token"])
    clock.now += 90 * DAY
    assert error_of(await host.refresh(tokens)) == "invalid_grant"


async def test_six_refreshes_at_once_succeed_and_a_late_one_revokes_the_family(server, host, clock):
    first = await host.sign_in()
    pairs = [each.json() for each in await asyncio.gather(*(host.refresh(first) for _ in range(6)))]
    assert len({each["refresh_token"] for each in (first, *pairs)}) == 7
    clock.now += 119 * SECOND
    pairs += [first, (await host.refresh(first)).json()]
    assert [await server.accepts(each["access_token"]) for each in pairs] == [True] * 8
    clock.now += SECOND
    pairs.append((await host.refresh(pairs[3])).json())
    assert error_of(await host.refresh(first)) == "invalid_grant"
    assert [await server.accepts(each["access_token"]) for each in pairs] == [False] * 9
    assert error_of(await host.refresh(pairs[-1])) == "invalid_grant"


async def test_approving_again_with_fewer_scopes_narrows_earlier_sign_ins_without_ending_them(server, host):
    check = TokenCheck(server.store, f"{server.url}/mcp")
    wide, unused = await host.sign_in(), await host.code()
    page = (await host.ask()).text
    assert "loses whatever is not ticked" in page and "Start agents that edit, and delete sessions" in page

    await host.sign_in(scope="history:read")
    refreshed = (await host.refresh(wide, scope=wide["scope"])).json()
    for tokens in (wide, refreshed, (await host.trade(unused)).json()):
        assert (await check.identify(tokens["access_token"])).scopes == {Scope.HISTORY_READ}

    await host.sign_in(scope="agents:read")
    refreshed = (await host.refresh(refreshed, scope=wide["scope"])).raise_for_status().json()
    assert (await check.identify(refreshed["access_token"])).scopes == set()


async def test_a_refresh_can_narrow_but_never_widen(server, host):
    tokens = await host.sign_in(scope="history:read agents:read")
    for asked, given in [
        ("history:read offline_access", "history:read"),
        ("offline_access", "history:read agents:read"),
        ("agents:read agents:approve", "agents:read"),
    ]:
        tokens = (await host.refresh(tokens, scope=asked)).json()
        assert tokens["scope"] == given
    identity = await TokenCheck(server.store, f"{server.url}/mcp").identify(tokens["access_token"])
    assert identity.scopes == {Scope.AGENTS_READ}
    assert error_of(await host.refresh(tokens, scope="agents:approve")) == "invalid_scope"
    assert error_of(await host.refresh(tokens, resource="https://other.example/mcp")) == "invalid_target"


@pytest.mark.parametrize("which", ["access_token", "refresh_token"])
async def test_only_its_own_client_can_revoke_or_refresh_a_token(server, host, which):
    tokens, other = await host.sign_in(), await register(server.http)
    assert error_of(await other.refresh(tokens)) == "invalid_grant"
    assert error_of(await other.post("/oauth/revoke", token=tokens[which])) == "invalid_grant"
    assert (await host.post("/oauth/revoke", token="unknown")).status_code == 200
    assert await server.accepts(tokens["access_token"])
    assert (await host.post("/oauth/revoke", token=tokens[which], token_type_hint="refresh_token")).status_code == 200
    assert not await server.accepts(tokens["access_token"])
    assert error_of(await host.refresh(tokens)) == "invalid_grant"


async def test_a_revoked_host_can_sign_in_again_without_registering(server, host):
    tokens = await host.sign_in()
    server.store.auth.revoke_client(host.client_id)
    assert not await server.accepts(tokens["access_token"])
    assert await server.accepts((await host.sign_in())["access_token"])


async def test_an_oauth_token_is_bound_to_its_server_and_a_created_one_is_not():
    async with served() as one, served() as other:
        host = await register(one.http)
        tokens, script = await host.sign_in(), one.token()
        assert [await each.accepts(tokens["access_token"]) for each in (one, other)] == [True, False]
        assert [await each.accepts(script) for each in (one, other)] == [True, True]
        host.http = other.http
        assert error_of(await host.refresh(tokens)) == "invalid_grant"


async def test_a_check_is_reused_for_under_a_second(server, monkeypatch):
    time = SimpleNamespace(monotonic=lambda: 0.0)
    monkeypatch.setattr("turnlog.auth.tokens.time", time)
    check, token = TokenCheck(server.store, "any"), server.token("Nightly", frozenset({Scope.HISTORY_READ}))
    identity = await check.identify(token)
    assert (identity.client_name, identity.scopes, identity.plain_tool_names) == ("Nightly", {"history:read"}, False)
    server.store.auth.revoke_client(identity.client_id)
    with pytest.raises(StopIteration) as done:  # it finishes without ever yielding to the event loop
        check.identify(token).send(None)
    assert done.value.value == identity
    time.monotonic = lambda: 0.999
    assert await check.identify(token) is None


async def test_a_database_outage_signs_nobody_out(server, host, monkeypatch):
    def fail(_):
        raise TurnlogError(Code.STORAGE_UNAVAILABLE, "The database at db.internal is down.")

    tokens = await host.sign_in()
    with monkeypatch.context() as patch:
        patch.setattr(server.store.auth, "credential", fail)
        for reply in (await rpc(server.http, tokens["access_token"]), await host.refresh(tokens)):
            assert (reply.status_code, "db.internal" in reply.text) == (503, False)
    assert await server.accepts(tokens["access_token"])


async def test_no_secret_is_stored_or_logged_and_the_files_are_private(turnlog_home, caplog):
    caplog.set_level(logging.DEBUG)
    async with served() as server:
        host = await register(server.http, token_endpoint_auth_method="client_secret_post")
        code = await host.code()
        first = (await host.trade(code)).json()
        second, script = (await host.refresh(first)).json(), server.token()
        await submit(server.http, await server.http.get("/login"))
        assert await server.accepts(second["access_token"]) and await server.accepts(script)
        await host.trade(code)
        secrets = [PASSWORD, code, script, host.credentials["client_secret"], server.http.cookies["turnlog_login"]]
        secrets += [each[kind] for each in (first, second) for kind in ("access_token", "refresh_token")]
        paths = list(turnlog_home.rglob("*"))
        stored = b"".join(path.read_bytes() for path in paths if path.is_file())
        assert [path for path in (turnlog_home, *paths) if path.stat().st_mode & 0o077] == []
    logged = "".join(each.getMessage() for each in caplog.records if not each.name.startswith("httpcore"))
    assert host.client_id.encode() in stored and "already spent" in logged
    assert [each for each in secrets if each.encode() in stored or each in logged] == []
