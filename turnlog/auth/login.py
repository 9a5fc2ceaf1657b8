"""The login page, and the guard that keeps everything behind it for the owner."""

import re
from urllib.parse import quote, urlencode, urlsplit

from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .keys import same
from .owner import CSRF_FIELD, FormRefused, Login, Owner, form_text
from .pages import page, problem_page
from .site import LOGIN, LOGOUT, MCP, Site

CSRF_HEADER = "x-csrf-token"
READING_METHODS = ("GET", "HEAD")

_LOCAL_PATH = re.compile(r"/(?![/\\])[!-\[\]-~]*")


def local_path(path: str) -> str:
    """The path if no browser could take it for another site's address, else the front page."""
    return path if _LOCAL_PATH.fullmatch(path) else "/"


def current_login(request: Request) -> Login:
    """The login that `OwnerOnly` found for this request."""
    login: Login = request.scope["auth"]
    return login


class LoginPages:
    def __init__(self, site: Site, owner: Owner) -> None:
        self._site = site
        self._owner = owner

    def login_route(self) -> Route:
        return Route(LOGIN, self._log_in, methods=["GET", "POST"])

    def logout_route(self) -> Route:
        """Mount this route behind `OwnerOnly`."""
        return Route(LOGOUT, self._log_out, methods=["GET", "POST"])

    async def _log_in(self, request: Request) -> Response:
        target = local_path(request.query_params.get("next", "/"))
        target = "/" if urlsplit(target).path == LOGOUT else target
        onward = RedirectResponse(target, 303)
        if request.method != "POST":
            return onward if await self._owner.login_of(request) else await self._page(target)
        async with request.form(max_files=0) as form:
            try:
                await self._owner.log_in(request, onward, await self._owner.prove(request, form, "login"))
            except FormRefused as refusal:
                return await self._page(target, refusal)
        return onward

    async def _log_out(self, request: Request) -> Response:
        if request.method != "POST":
            return page("logout.html", action=LOGOUT, csrf=current_login(request).csrf)
        response = RedirectResponse(LOGIN, 303)
        await self._owner.log_out(request, response, current_login(request))
        return response

    async def _page(self, target: str, why: FormRefused | None = None) -> Response:
        return page(
            "login.html",
            why.status if why else 200,
            why.headers if why else None,
            error=why.message if why else None,
            action=_login_url(target),
            csrf=await self._owner.form_token("login"),
            server=urlsplit(self._site.url).netloc,
        )


def _login_url(target: str) -> str:
    return LOGIN if target == "/" else f"{LOGIN}?{urlencode({'next': target})}"


class OwnerOnly:
    """Lets in only a logged-in browser, and a change only with its CSRF token, in a form field or a header."""

    def __init__(self, app: ASGIApp, owner: Owner) -> None:
        self._app = app
        self._owner = owner

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        if not (login := await self._owner.login_of(request)):
            await _turn_away(request)(scope, receive, send)
            return
        if request.method not in READING_METHODS:
            receive = _replay(await request.body(), receive)
            async with request.form() as form:
                token = request.headers.get(CSRF_HEADER) or form_text(form, CSRF_FIELD)
            if not same(token, login.csrf):
                expired, again = "That page had expired.", ("Open it again", _own_page(request))
                await problem_page(403, "Nothing was changed", expired, again)(scope, receive, send)
                return
        await self._app({**scope, "auth": login}, receive, send)


def _own_page(request: Request) -> str:
    """A form posts to the page that shows it."""
    query = request.scope["query_string"].decode("latin-1")
    return local_path(quote(request.scope["path"]) + (f"?{query}" if query else ""))


def _turn_away(request: Request) -> Response:
    if request.scope["path"] == LOGOUT:
        return RedirectResponse(LOGIN, 303)
    login_url = _login_url(_own_page(request))
    if request.method not in READING_METHODS:
        if "text/event-stream" in request.headers.get("accept", ""):  # on a 401, a host would try to sign in here
            return PlainTextResponse(f"This is not the MCP URL. Give your host the one that ends in {MCP}\n", 404)
        return problem_page(
            401, "Nothing was changed", "Your login has ended. Log in, and try again.", ("Log in", login_url)
        )
    if request.scope["path"].startswith("/.well-known/"):
        return Response(status_code=404)  # hosts probe here, and would take the login page for a document
    return RedirectResponse(login_url, 303)


def _replay(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def again() -> Message:
        return unread.pop() if unread else await receive()

    return again
