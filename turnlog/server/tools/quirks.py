"""What single hosts need beyond the protocol: names without a dot, and each one's way to hear of a missing scope."""

from typing import Any

from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken
from mcp.server.context import CallNext, HandlerResult
from starlette.responses import JSONResponse

from turnlog.auth.hosts import name_needs_plain_tool_names
from turnlog.auth.site import MCP, RESOURCE_METADATA
from turnlog.model.access import ALL_SCOPES, SCOPE_OF_ACCESS, MissingScope, Scope
from turnlog.model.errors import TurnlogError
from turnlog.model.records import Json

from ..plugin.callers import host_of
from ..settings import Settings
from .base import Request
from .card import calling
from .session import DOTTED_NAME, PLAIN_NAME

HTTP_REFUSAL = "turnlog.refusal"
"""The key in a request's ASGI scope of a response that is to be sent in place of the tool's result."""
_CHALLENGE = "mcp/www_authenticate"


async def suit_host(settings: Settings, request: Request, call_next: CallNext) -> HandlerResult:
    result: Any = await call_next(request)
    token = get_access_token()
    if request.method == "tools/list":
        plain = _needs_plain(settings, request, token)
        return {**result, "tools": [_listed(tool, plain=plain, oauth=bool(token)) for tool in result["tools"]]}
    if request.method == "resources/read" and _needs_plain(settings, request, token):
        # A host lets a card call only the names that it was shown.
        (card,) = result["contents"]
        text = card["text"].replace(calling(DOTTED_NAME), calling(PLAIN_NAME))
        return {**result, "contents": [card | {"text": text}]}
    if request.method == "tools/call" and _hides_image(request, result):
        return {name: value for name, value in result.items() if name != "structuredContent"}
    if request.method == "tools/call" and request.request and steps_up_over_http():
        for challenge in result.get("_meta", {}).get(_CHALLENGE, ()):
            body = {"error": "insufficient_scope", "error_description": result["structuredContent"]["error"]["message"]}
            request.request.scope[HTTP_REFUSAL] = JSONResponse(body, 403, {"WWW-Authenticate": challenge})
    return result  # type: ignore[no-any-return]


def _hides_image(request: Request, result: Json) -> bool:
    """Codex shows its model nothing else of a result that has `structuredContent`, and does not miss that."""
    is_codex = "x-codex-turn-metadata" in (request.meta or {})
    return is_codex and any(block["type"] == "image" for block in result.get("content", ()))


def steps_up_over_http() -> bool:
    """Whether the caller lacks a scope, and would ask its user for it only on HTTP 403."""
    token = get_access_token()
    return bool(token and (token.claims or {}).get("http_step_up") and not ALL_SCOPES.issubset(token.scopes))


def _needs_plain(settings: Settings, request: Request, token: AccessToken | None) -> bool:
    if settings.tool_names != "auto":
        return settings.tool_names == "plain"
    by_record = token and (token.claims or {}).get("plain_tool_names")
    return bool(by_record) or name_needs_plain_tool_names(host_of(request) or "")


def _listed(tool: Json, *, plain: bool, oauth: bool) -> Json:
    delegates = tool["name"] == DOTTED_NAME
    if oauth:
        scopes = SCOPE_OF_ACCESS.values() if delegates else [Scope.HISTORY_READ]
        schemes = {"securitySchemes": [{"type": "oauth2", "scopes": [scope.value for scope in scopes]}]}
        tool = tool | schemes | {"_meta": tool.get("_meta", {}) | schemes}
    return tool | {"name": PLAIN_NAME} if plain and delegates else tool


def scope_challenge(settings: Settings, error: TurnlogError) -> Json | None:
    """The `_meta` on which ChatGPT offers to sign in again. That helps only where a scope was missing."""
    if not (isinstance(error, MissingScope) and (token := get_access_token())):
        return None
    challenge = (
        f'Bearer resource_metadata="{settings.base_url}{RESOURCE_METADATA}{MCP}", error="insufficient_scope", '
        f'error_description="This needs the scope {error.scope}.", scope="{" ".join([*token.scopes, error.scope])}"'
    )
    return {_CHALLENGE: [challenge]}
