"""The guard of /mcp. It takes a bearer token and nothing else, and decides before any of the body is read."""

from mcp.server.auth.middleware.auth_context import auth_context_var
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from turnlog.auth.oauth.metadata import SCOPES
from turnlog.auth.site import MCP, RESOURCE_METADATA, Site
from turnlog.auth.tokens import Identity, TokenCheck
from turnlog.model.access import LOCAL_OWNER
from turnlog.model.addresses import LOOPBACK, host_name
from turnlog.model.errors import quoted

from .edge import HostWarnings, public_url_fix


class BearerOnly:
    """Tools learn their caller from the SDK's `get_access_token()`."""

    def __init__(self, app: ASGIApp, site: Site, tokens: TokenCheck) -> None:
        self._app = app
        self._site = site
        self._tokens = tokens
        self._warnings = HostWarnings()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        scheme, _, rest = headers.get("authorization", "").partition(" ")
        token = rest.strip() if scheme.lower() == "bearer" else ""
        if not (identity := await self._tokens.identify(token)):
            self._warn_of_wrong_address(headers)
            await self._challenge(headers["host"], had_token=bool(token))(scope, receive, send)
            return
        user = scope["user"] = AuthenticatedUser(self._access_token(token, identity))
        before = auth_context_var.set(user)
        try:
            await self._app(scope, receive, send)
        finally:
            auth_context_var.reset(before)

    def _access_token(self, token: str, identity: Identity) -> AccessToken:
        return AccessToken(
            token=token,
            client_id=identity.client_id,
            scopes=[scope.value for scope in identity.scopes],
            subject=LOCAL_OWNER,
            claims={
                "iss": self._site.url,
                "client_name": identity.client_name,
                "plain_tool_names": identity.plain_tool_names,
                "http_step_up": identity.http_step_up,
            },
        )

    def _warn_of_wrong_address(self, headers: Headers) -> None:
        """A host refuses to sign in at any address but the one that it was given, and seldom says why."""
        asked = (headers.get("x-forwarded-host") or headers["host"]).partition(",")[0].strip()
        local = self._site.host in LOOPBACK
        if host_name(asked) not in (LOOPBACK if local else (self._site.host,)):
            fix = f"If that is your tunnel, {public_url_fix(asked)}" if local else "Give a host that URL, or a token"
            problem = f"A client came to {quoted(asked)} with no valid token, but OAuth works only at"
            self._warnings.warn(asked, f"{problem} {self._site.resource}. {fix}.")

    def _challenge(self, host: str, *, had_token: bool) -> Response:
        """It names every scope, because some hosts cannot ask for more later."""
        fields = {"resource_metadata": self._site.origin_for(host) + RESOURCE_METADATA + MCP, "scope": " ".join(SCOPES)}
        problem = "The token is unknown, expired or revoked." if had_token else "A bearer token is needed."
        body = {
            "error": "invalid_token",
            "error_description": f"{problem} Sign in with OAuth, or make a token with `turnlog token create NAME`.",
        }
        challenge = ", ".join(f'{name}="{value}"' for name, value in (body | fields if had_token else fields).items())
        return JSONResponse(body, 401, {"WWW-Authenticate": f"Bearer {challenge}"})
