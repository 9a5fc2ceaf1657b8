"""The OAuth endpoints: discovery, registration, approval, tokens and revocation."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlsplit

import anyio
from anyio import to_thread
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from turnlog.model.access import Scope
from turnlog.storage.auth import ClientKind
from turnlog.storage.contract import Store

from .. import site as paths
from ..hosts import destination, is_loopback
from ..owner import FormRefused, Owner
from ..pages import page, problem_page
from ..site import Site
from .documents import DocumentError, Documents, Fetch
from .metadata import resource_metadata, server_metadata

if TYPE_CHECKING:
    from .server import Consent, OAuthServer

Result = TypeVar("Result")

SCOPE_WORDS = {
    Scope.HISTORY_READ: ("Read the history", "Every prompt, answer, command and diff."),
    Scope.AGENTS_READ: (
        "Start agents that only read",
        "The agents can read your files. The app can delete only its own read-only sessions.",
    ),
    Scope.AGENTS_WRITE: (
        "Start agents that edit, and delete sessions",
        "The agents can change your files. The app can undo their work, and delete sessions and worktrees for good.",
    ),
    Scope.AGENTS_APPROVE: (
        "Approve agents' requests",
        "The app can then run any command as you, and delete any session.",
    ),
}
_CANNOT_CONNECT = "This app cannot connect"


class OAuth:
    def __init__(self, store: Store, site: Site, owner: Owner, fetch: Fetch) -> None:
        self._store = store
        self._site = site
        self._owner = owner
        self._documents = Documents(store, fetch)
        self._threads = anyio.CapacityLimiter(2)  # strangers cannot take the threads that serve the tools

    def discovery_routes(self) -> list[Route]:
        return [
            Route(paths.RESOURCE_METADATA, self._resource_metadata),
            Route(paths.RESOURCE_METADATA + paths.MCP, self._resource_metadata),
            Route(paths.SERVER_METADATA, self._server_metadata),
        ]

    def client_routes(self) -> list[Route]:
        """The routes that hosts call directly, without a browser."""
        return [
            Route(paths.REGISTER, self._register, methods=["POST"]),
            Route(paths.TOKEN, self._token, methods=["POST"]),
            Route(paths.REVOKE, self._revoke, methods=["POST"]),
        ]

    def approval_route(self) -> Route:
        return Route(paths.AUTHORIZE, self._authorize, methods=["GET", "POST"])

    @cached_property
    def _server(self) -> "OAuthServer":
        from .server import OAuthServer

        return OAuthServer(self._store, self._site)

    async def _ask(self, question: Callable[["OAuthServer"], Result]) -> Result:
        return await to_thread.run_sync(lambda: question(self._server), limiter=self._threads)

    async def _resource_metadata(self, request: Request) -> Response:
        return JSONResponse(resource_metadata(self._site, self._site.origin_for(request.headers["host"])))

    async def _server_metadata(self, request: Request) -> Response:
        return JSONResponse(server_metadata(self._site))

    async def _register(self, request: Request) -> Response:
        body = await request.body()
        return await self._ask(lambda server: server.register(body, request.headers))

    async def _token(self, request: Request) -> Response:
        body = await request.body()
        return await self._ask(lambda server: server.token(body, request.headers))

    async def _revoke(self, request: Request) -> Response:
        body = await request.body()
        return await self._ask(lambda server: server.revoke(body, request.headers))

    async def _authorize(self, request: Request) -> Response:
        """The request stays in the query, also when the form is posted, and is validated each time."""
        client_id = next(iter(request.query_params.getlist("client_id")), "")
        if "://" in client_id:
            try:
                await self._documents.load(client_id)
            except DocumentError as error:
                return problem_page(400, _CANNOT_CONNECT, f"turnlog cannot use the document that describes it. {error}")
        consent = await self._ask(lambda server: server.consent(request.scope["query_string"]))
        from .server import InvalidRequest  # by now it has been imported, off the event loop

        if isinstance(consent, Response):
            return consent
        if isinstance(consent, InvalidRequest):
            return problem_page(400, _CANNOT_CONNECT, consent.message)
        purpose = f"approve {consent.grant.get_authorization_key()}"
        if request.method != "POST":
            return await self._approval_page(request, consent, purpose, consent.scopes)
        async with request.form(max_files=0) as form:
            ticked = frozenset(scope for scope in consent.scopes if scope in form.getlist("scope"))
            try:
                if form.get("decision") == "deny":
                    await self._owner.check_form(form, purpose)
                    return await self._ask(lambda server: server.answer(consent, frozenset()))
                proof = await self._owner.prove(request, form, purpose)
                if not ticked:
                    raise FormRefused(400, "Tick at least one permission, or deny the request.")
            except FormRefused as refusal:
                return await self._approval_page(request, consent, purpose, ticked, refusal)
        response = await self._ask(lambda server: server.answer(consent, ticked))
        self._owner.remember_browser(request, response, proof)
        return response

    async def _approval_page(
        self,
        request: Request,
        consent: "Consent",
        purpose: str,
        ticked: frozenset[Scope],
        why: FormRefused | None = None,
    ) -> Response:
        client = consent.client
        return page(
            "approve.html",
            why.status if why else 200,
            why.headers if why else None,
            error=why.message if why else None,
            action=f"{paths.AUTHORIZE}?{request.scope['query_string'].decode(errors='replace')}",
            csrf=await self._owner.form_token(purpose),
            name=client.name,
            publisher=urlsplit(client.id).hostname if client.kind is ClientKind.DOCUMENT else None,
            destination=destination(consent.redirect_uri),
            local=is_loopback(consent.redirect_uri),
            server=urlsplit(self._site.url).netloc,
            scopes=[(scope, *SCOPE_WORDS[scope], scope in ticked) for scope in Scope if scope in consent.scopes],
        )
