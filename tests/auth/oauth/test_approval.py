"""Discovery, registration and the approval page."""

import html

import pytest

from tests.support.web import CALLBACK, Form, OAuthHost, answer_of, register, rpc, served, submit
from turnlog.auth.oauth.documents import FRESH_FOR
from turnlog.model.clock import DAY, HOUR

SCOPES = ["history:read", "agents:read", "agents:write", "agents:approve"]
DOCUMENT = "https://app.example/client.json"


def refused_here(page, cause):
    assert (page.status_code, page.headers.get("location")) == (400, None)
    assert cause in html.unescape(page.text)


async def test_a_401_leads_to_both_documents(server):
    challenge = (await rpc(server.http, None)).headers["www-authenticate"]
    where = f"{server.url}/.well-known/oauth-protected-resource"
    assert challenge == f'Bearer resource_metadata="{where}/mcp", scope="{" ".join(SCOPES)}"'
    resource = (await server.http.get(f"{where}/mcp")).json()
    assert resource == (await server.http.get(where)).json()
    assert (resource["resource"], resource["scopes_supported"]) == (f"{server.url}/mcp", SCOPES)
    metadata = (await server.http.get("/.well-known/oauth-authorization-server")).json()
    assert resource["authorization_servers"] == [metadata["issuer"]] == [server.url]
    assert metadata["scopes_supported"] == [*SCOPES, "offline_access"]
    assert metadata["code_challenge_methods_supported"] == ["S256"]
    assert metadata["token_endpoint_auth_methods_supported"] == ["none", "client_secret_basic", "client_secret_post"]
    assert metadata["client_id_metadata_document_supported"] is True
    assert metadata["authorization_response_iss_parameter_supported"] is True


async def test_a_bad_token_is_named_in_the_challenge(server):
    assert 'error="invalid_token"' in (await rpc(server.http, "tl_at_nothing")).headers["www-authenticate"]


async def test_registration_drops_what_it_lacks_and_says_what_it_kept(server):
    asked = {
        "redirect_uris": [CALLBACK, "https://app.example/cb"],
        "grant_types": ["authorization_code", "implicit"],
        "token_endpoint_auth_method": "private_key_jwt",
        "scope": "openid",
        "logo_uri": 7,
    }
    reply = await server.http.post("/oauth/register", json=asked)
    kept = reply.json()
    assert (reply.status_code, kept["redirect_uris"], kept["client_name"]) == (201, [CALLBACK], "127.0.0.1")
    assert (kept["grant_types"], kept["token_endpoint_auth_method"]) == (
        ["authorization_code", "refresh_token"],
        "none",
    )
    assert "client_secret" not in kept


async def test_bad_registrations_name_their_cause(server):
    for body, error, cause in [
        (b"{", "invalid_client_metadata", "JSON object"),
        (b"[]", "invalid_client_metadata", "JSON object"),
        (b"[" * 60_000, "invalid_client_metadata", "JSON object"),
        (b"{}", "invalid_redirect_uri", "at least one"),
        (b'{"redirect_uris": [null]}', "invalid_redirect_uri", "at least one"),
        (b'{"redirect_uris": [%s"x"]}' % (b'"x",' * 10), "invalid_redirect_uri", "at most 10"),
        (b'{"redirect_uris": ["https://app.example/cb"]}', "invalid_redirect_uri", "allowed_redirect_hosts"),
        (b'{"redirect_uris": ["http://app.example/cb"]}', "invalid_redirect_uri", "https"),
        (rb'{"redirect_uris": ["https://\u00e9\"\\\ud800"]}', "invalid_redirect_uri", "ASCII"),
    ]:
        reply = await server.http.post("/oauth/register", content=body)
        assert (reply.status_code, reply.json()["error"]) == (400, error)
        assert cause in reply.json()["error_description"]


async def test_a_redirect_host_works_only_while_the_setting_names_it():
    async with served(allowed_redirect_hosts=["app.example"]) as server:
        host = await register(server.http, redirect_uris=["https://app.example/cb"])
        assert await server.accepts((await host.sign_in())["access_token"])
    async with served() as server:
        host.http = server.http
        refused_here(await host.ask(), "allowed_redirect_hosts")


async def test_the_page_shows_who_asks_for_what_as_text(server):
    host = await register(server.http, client_name="<b>Evil</b>", redirect_uris=["https://claude.ai/cb"])
    page = await host.ask(state='"><script>')
    assert "&lt;b&gt;Evil&lt;/b&gt;" in page.text and "<script>" not in page.text
    assert "<b>claude.ai</b>" in page.text and "run any command" in page.text
    assert (Form(page.text).fields["scope"], Form(page.text).fields["decision"]) == (SCOPES, ["approve"])
    policy = page.headers["content-security-policy"]
    assert "frame-ancestors 'none'" in policy and "form-action" not in policy
    assert page.headers["cache-control"] == "no-store"


async def test_approval_returns_code_state_and_issuer(server):
    host = await register(server.http, redirect_uris=[f"{CALLBACK}?own=1"])
    redirect = await submit(server.http, await host.ask(prompt="consent"))
    answer = answer_of(redirect)
    assert redirect.headers["location"].startswith(f"{CALLBACK}?own=1&")
    assert answer == {"own": "1", "code": answer["code"], "state": "s t&te", "iss": server.url}


async def test_denial_needs_no_password(server, host):
    answer = answer_of(await submit(server.http, await host.ask(), decision="deny", password=""))
    assert (answer["error"], answer["state"], answer["iss"]) == ("access_denied", "s t&te", server.url)
    assert server.store.auth.connections() == []


@pytest.mark.parametrize(
    ("asked", "offered"),
    [("offline_access openid", SCOPES), ("agents:read offline_access other", ["agents:read"])],
)
async def test_unknown_scopes_are_dropped(host, asked, offered):
    assert (await host.sign_in(scope=asked))["scope"].split() == offered


async def test_the_owner_can_untick_but_not_add(server, host):
    page = await host.ask(scope="history:read agents:read")
    assert "at least one" in (await submit(server.http, page, scope=[])).text
    answer = answer_of(await submit(server.http, page, scope=["agents:read", "agents:approve"]))
    tokens = (await host.trade(answer["code"])).json()
    assert tokens["scope"] == "agents:read"
    assert '"forbidden"' in (await rpc(server.http, tokens["access_token"], "tools/call", {"name": "list"})).text


async def test_a_wrong_password_shows_the_form_again_as_it_was(server, host):
    again = await submit(server.http, await host.ask(), password="guess-1", scope=["history:read"])
    assert (again.status_code, Form(again.text).fields["scope"]) == (403, ["history:read"])
    assert "not the owner password" in again.text and "guess-1" not in again.text
    assert "code" in answer_of(await submit(server.http, again))


async def test_a_form_needs_its_own_fresh_csrf_token_and_origin(server, host, clock):
    page = await host.ask()
    others = Form((await host.ask(state="other")).text).fields["csrf"]
    for token in ("", "x.y", "é", others):
        for decision in ("approve", "deny"):
            assert (await submit(server.http, page, csrf=token, decision=decision)).status_code == 403
    for origin in ("https://claude.ai", "http://127.0.0.1:1", "null"):
        assert (await submit(server.http, page, {"Origin": origin})).status_code == 403
    clock.now += HOUR + 1
    expired = await submit(server.http, page)
    assert (expired.status_code, server.store.auth.connections()) == (403, [])
    assert "code" in answer_of(await submit(server.http, expired, {"Origin": server.url}))


async def test_errors_go_back_to_a_trusted_redirect_with_the_issuer(server, host):
    confidential = await register(server.http, token_endpoint_auth_method="client_secret_post")
    for who, changes, error in [
        (host, {"code_challenge": None, "code_challenge_method": None}, "invalid_request"),
        (confidential, {"code_challenge": None, "code_challenge_method": None}, "invalid_request"),
        (host, {"code_challenge_method": "plain"}, "invalid_request"),
        (host, {"code_challenge_method": None}, "invalid_request"),
        (host, {"response_type": "token"}, "unsupported_response_type"),
        (host, {"resource": "https://other.example/mcp"}, "invalid_target"),
        (host, {"resource": [f"{server.url}/mcp", "https://other.example/mcp"]}, "invalid_target"),
    ]:
        answer = answer_of(await who.ask(**changes))
        assert (answer["error"], answer["state"], answer["iss"]) == (error, "s t&te", server.url)


async def test_other_errors_stay_on_our_page(server, host, clock):
    server.token()
    script = server.store.auth.connections()[0].client.id
    for client_id in ("client_nobody", None, "\x00", script):
        refused_here(await host.ask(client_id=client_id), "does not know this app")
    refused_here(await host.ask(redirect_uri="https://claude.ai/cb"), "not one that this app registered")
    refused_here(await host.ask(redirect_uri="https://app.example/cb"), "allowed_redirect_hosts")
    refused_here(await host.ask(redirect_uri=[CALLBACK, "https://app.example/cb"]), "Multiple 'redirect_uri'")
    clock.now += DAY
    refused_here(await host.ask(), "does not know this app")


async def test_a_document_is_cached_and_its_last_good_copy_outlives_it(server, clock, uncached):
    server.documents[DOCUMENT] = {"client_id": DOCUMENT, "client_name": "First", "redirect_uris": [CALLBACK]}
    host = OAuthHost(server.http, DOCUMENT)
    tokens = await host.sign_in()
    server.documents[DOCUMENT]["client_name"] = "Second"
    assert "First" in (await host.ask()).text
    clock.now += FRESH_FOR
    assert "Second" in (await host.ask()).text
    del server.documents[DOCUMENT]
    clock.now += FRESH_FOR
    assert (await host.refresh(tokens)).status_code == 200
    assert server.fetched == [DOCUMENT] * 2
    assert await server.accepts((await host.sign_in())["access_token"])


async def test_unusable_documents_say_why(server):
    refused_here(await OAuthHost(server.http, DOCUMENT).ask(), "status 404")
    refused_here(await OAuthHost(server.http, "http://app.example/c").ask(), "https URL")
    server.documents[DOCUMENT] = {"client_id": DOCUMENT, "redirect_uris": ["https://app.example/cb"]}
    refused_here(await OAuthHost(server.http, DOCUMENT, "https://app.example/cb").ask(), "allowed_redirect_hosts")
    refused_here(await OAuthHost(server.http, DOCUMENT).ask(), "not one that this app registered")
    assert server.fetched == [DOCUMENT] * 2
