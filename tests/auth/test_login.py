"""The owner's login, its cookie, and the throttle that it shares with the approval page."""

import asyncio
import threading

import pytest
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from tests.support.web import PASSWORD, Form, answer_of, http_client, rpc, served, submit
from turnlog.auth import passwords
from turnlog.auth.login import current_login
from turnlog.model.clock import DAY, SECOND


@pytest.fixture
def waits(monkeypatch):
    """The delays that the throttle imposes, which here take no time."""
    imposed = []

    async def sleep(seconds):
        imposed.append(seconds)

    monkeypatch.setattr("turnlog.auth.owner.sleep", sleep)
    return imposed


async def log_in(http, address=None, **fields):
    return await submit(http, await http.get("/login"), {"X-Forwarded-For": address} if address else None, **fields)


async def logged_in(http):
    return (await http.get("/")).status_code == 200


async def test_a_login_returns_to_the_page_that_was_asked_for(server):
    asked = "/runs/a%20b?query=x%26y&status=failed"
    page = await server.http.get(asked, follow_redirects=True)
    assert (await submit(server.http, page)).headers["location"] == asked
    assert (await server.http.get(page.url)).headers["location"] == asked
    assert (await server.http.get(asked)).status_code == 404
    assert (await server.http.get("/login?next=//app.example")).headers["location"] == "/"


@pytest.mark.parametrize("public_url", [None, "https://desk.example"])
async def test_the_cookie_is_guarded(public_url):
    async with served(database_url="memory://", public_url=public_url) as server:
        cookies = (await log_in(server.http)).headers.get_list("set-cookie")
        assert len(cookies) == 2
        for cookie in cookies:
            assert "HttpOnly" in cookie and "SameSite=lax" in cookie
            assert ("Secure" in cookie) is bool(public_url)


async def test_cookie_and_token_do_not_stand_in_for_each_other(server):
    token = server.token()
    for headers in ({"Authorization": f"Bearer {token}"}, {"Cookie": f"turnlog_login={token}"}):
        assert (await server.http.get("/", headers=headers)).status_code == 303
    await log_in(server.http)
    assert await logged_in(server.http)
    assert (await rpc(server.http, None)).status_code == 401
    assert not await server.accepts(server.http.cookies["turnlog_login"])


@pytest.mark.parametrize("by", ["logout", "new password", "age"])
async def test_a_login_ends(server, clock, by):
    await log_in(server.http)
    copy = {"Cookie": f"turnlog_login={server.http.cookies['turnlog_login']}"}
    assert (await server.http.get("/", headers=copy)).status_code == 200
    if by == "logout":
        await submit(server.http, await server.http.get("/"))
    elif by == "new password":
        passwords.set_password(server.store.auth, "another one")
        assert (await log_in(server.http)).status_code == 403
    else:
        clock.now += 30 * DAY
    assert (await server.http.get("/", headers=copy)).status_code == 303


async def test_a_change_in_the_console_needs_its_own_logins_csrf_token():
    async def echo(request):
        async with request.form() as form:
            return PlainTextResponse(form.get("text") or current_login(request).csrf)

    routes = [Route("/echo", echo, methods=["GET", "POST"])]
    async with served(database_url="memory://", console=lambda web: routes) as server, http_client(server.url) as other:
        http = server.http
        await log_in(http), await log_in(other)
        token, others = (await http.get("/echo")).text, (await other.get("/echo")).text
        assert (await http.post("/echo", data={"csrf": token, "text": "a"})).text == "a"
        assert (await http.post("/echo", data={"text": "b"}, headers={"X-CSRF-Token": token})).text == "b"
        for wrong in ("", others, "é"):
            assert (await http.post("/echo", data={"csrf": wrong})).status_code == 403
        foreign = {"Origin": "http://127.0.0.1:1"}
        assert (await http.post("/echo", data={"csrf": token}, headers=foreign)).status_code == 403
        assert (await http.put("/echo", data={"csrf": token})).status_code == 405


async def test_malformed_forms_are_refused_plainly(server):
    page = await server.http.get("/login")
    assert (await submit(server.http, page, csrf="")).status_code == 403
    assert "Enter the owner password" in (await submit(server.http, page, password="")).text
    for kind in ("multipart/form-data", "multipart/form-data; boundary=b"):
        assert (await server.http.post("/login", content=b"junk", headers={"Content-Type": kind})).status_code == 400
    upload = await server.http.post("/login", data=Form(page.text).fields, files={"password": b"x"})
    assert upload.status_code == 400
    assert (await submit(server.http, page, password=f" {PASSWORD}\n")).status_code == 303


async def test_wrong_passwords_slow_both_pages_but_never_for_long(server, host, clock, waits):
    assert [(await log_in(server.http, password="guess")).status_code for _ in range(5)] == [403] * 4 + [429]
    assert waits == [0, 0, 0, 1]
    for _ in range(8):
        clock.now += 30 * SECOND
        assert (await log_in(server.http, password="guess")).status_code == 403
    refused = await submit(server.http, await host.ask())
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "30")
    assert "Try again in 30 seconds" in refused.text
    clock.now += 30 * SECOND
    assert "code" in answer_of(await submit(server.http, refused))


async def test_a_stranger_at_one_address_does_not_keep_the_owner_out(server, clock, waits):
    for _ in range(20):
        await log_in(server.http, "8.8.8.8", password="guess")
    assert (await log_in(server.http, "9.9.9.9")).status_code == 303
    assert waits[-1] <= 2


async def test_forged_addresses_gain_little_and_cannot_touch_a_known_browser(server, clock, waits):
    await log_in(server.http)
    server.http.cookies.delete("turnlog_login")
    async with http_client(server.url, cookies={"turnlog_browser": "forged.cookie"}) as stranger:
        statuses = [(await log_in(stranger, f"8.8.8.{n}", password="guess")).status_code for n in range(20)]
    assert statuses == [403] * 13 + [429] * 7
    assert waits[1:] == [0, 0, 0, *range(1, 11)]
    assert ((await log_in(server.http)).status_code, waits[-1]) == (303, 0)


async def test_passwords_are_hashed_one_at_a_time(server, clock, waits, monkeypatch):
    alone, overlaps, real = threading.Lock(), [], passwords.matches

    def matches(*arguments):
        overlaps.append(alone.locked())
        with alone:
            return real(*arguments)

    monkeypatch.setattr(passwords, "matches", matches)
    await asyncio.gather(*(log_in(server.http, f"8.8.8.{n}", password="guess") for n in range(30)))
    assert overlaps == [False] * 13


async def test_a_password_that_is_changed_while_a_try_waits_no_longer_approves(server, host, monkeypatch):
    async def sleep(seconds):
        passwords.set_password(server.store.auth, "another one")

    monkeypatch.setattr("turnlog.auth.owner.sleep", sleep)
    assert (await submit(server.http, await host.ask())).status_code == 403
