"""The HTTP app. A path that is not opened here by name belongs to the owner alone."""

import logging
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

import anyio
from mcp.server.transport_security import RequestBodyLimitMiddleware
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Route, Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from turnlog.auth.login import LoginPages, OwnerOnly
from turnlog.auth.oauth.documents import Fetch, fetch_public
from turnlog.auth.oauth.endpoints import OAuth
from turnlog.auth.owner import Owner
from turnlog.auth.pages import problem_page
from turnlog.auth.site import MCP, Site
from turnlog.auth.tokens import TokenCheck
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.limits import MCP_REQUEST_BYTES, OTHER_REQUEST_BYTES
from turnlog.server.mcp import build_mcp

from ..wiring.runtime import Runtime
from .bearer import BearerOnly
from .edge import CrossOrigin, KnownHostsOnly, SameOrigin, may_be_client
from .transport import open_transport

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Web:
    """What the owner's pages work with."""

    runtime: Runtime
    site: Site
    owner: Owner
    stopping: anyio.Event
    """Set when the server is about to close. A page that streams ends then."""


Console = Callable[[Web], Sequence[BaseRoute]]
"""Gives the owner's routes. They are mounted behind the login, the CSRF check and a body limit."""


class Paths:
    """Sends each open path to its own guards, and every other to `closed`."""

    def __init__(self, opened: dict[str, ASGIApp], closed: ASGIApp) -> None:
        self._opened = opened
        self._closed = closed

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = False

        async def watch(message: Message) -> None:
            nonlocal started
            started = True
            await send(message)

        refusal: Response
        try:
            await self._opened.get(scope["path"], self._closed)(scope, receive, watch)
            return
        except ClientDisconnect:
            return
        except HTTPException as error:
            refusal = PlainTextResponse(error.detail, error.status_code, error.headers)
        except MultiPartException as error:
            refusal = PlainTextResponse(error.message, 400)
        except TurnlogError as error:
            if error.code is not Code.STORAGE_UNAVAILABLE:
                raise
            # Never a 401 or a 400, on which a host would throw away its tokens.
            logger.warning("%s", error.message)
            cause = "turnlog cannot reach its database."
            if "text/html" in Headers(scope=scope).get("accept", ""):
                refusal = problem_page(503, "Try again shortly", f"{cause} Reload this page once that is back.")
            else:
                refusal = JSONResponse({"error": "temporarily_unavailable", "error_description": cause}, 503)
            refusal.headers["Retry-After"] = "5"
        if not started:
            await refusal(scope, receive, send)


@dataclass(frozen=True, slots=True)
class App:
    asgi: ASGIApp
    web: Web
    open_paths: frozenset[str]
    owner_routes: Sequence[BaseRoute]


async def _health(request: Request) -> Response:
    return JSONResponse({"status": "ok"}, headers={"Cache-Control": "no-store"})


async def _not_found(scope: Scope, receive: Receive, send: Send) -> None:
    page = problem_page(404, "Not found", "There is no page at this address.", ("Go to the runs", "/"))
    await page(scope, receive, send)


def _small(app: ASGIApp) -> ASGIApp:
    return RequestBodyLimitMiddleware(app, OTHER_REQUEST_BYTES)


def _small_unless_upload(app: ASGIApp) -> ASGIApp:
    """A form with attachments may be as large as a tool's call. `app` must read no body before it knows the login."""
    small, large = _small(app), RequestBodyLimitMiddleware(app, MCP_REQUEST_BYTES)

    async def limited(scope: Scope, receive: Receive, send: Send) -> None:
        is_upload = Headers(scope=scope).get("content-type", "").startswith("multipart/form-data")
        await (large if is_upload else small)(scope, receive, send)

    return limited


def _behind(guard: Callable[[ASGIApp], ASGIApp], routes: Iterable[Route]) -> dict[str, ASGIApp]:
    return {route.path: guard(_small(route)) for route in routes}


@asynccontextmanager
async def open_app(runtime: Runtime, console: Console, fetch: Fetch = fetch_public) -> AsyncIterator[App]:
    settings, store = runtime.settings, runtime.store
    site = Site(settings.base_url, settings.allowed_redirect_hosts)
    web = Web(runtime, site, Owner(store, site), anyio.Event())
    oauth = OAuth(store, site, web.owner, fetch)
    login = LoginPages(site, web.owner)

    for_anyone = partial(CrossOrigin, trusted=lambda origin: True)
    for_clients = partial(CrossOrigin, trusted=partial(may_be_client, site))
    for_pages = partial(SameOrigin, site=site)
    owner_routes = [login.logout_route(), *console(web)]
    pages = OwnerOnly(Router(owner_routes, redirect_slashes=False, default=_not_found), web.owner)
    closed = for_pages(_small_unless_upload(pages))

    async with open_transport(build_mcp(runtime), only_json=settings.json_responses) as transport:
        tools = for_clients(BearerOnly(transport, site, TokenCheck(store, site.resource)))
        opened: dict[str, ASGIApp] = {
            MCP: tools,
            f"{MCP}/": tools,
            **_behind(for_anyone, [Route("/healthz", _health), *oauth.discovery_routes()]),
            **_behind(for_clients, oauth.client_routes()),
            **_behind(for_pages, [oauth.approval_route(), login.login_route()]),
        }
        asgi = KnownHostsOnly(Paths(opened, closed), site, [settings.host, *settings.allowed_hosts])
        yield App(asgi, web, frozenset(opened), owner_routes)
