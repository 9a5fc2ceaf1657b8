"""Who is behind a request, and whose history it therefore belongs to."""

from collections.abc import Callable
from functools import lru_cache
from urllib.parse import quote

from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, principal_components

from turnlog.capabilities.history.host_calls.messages import conversation_in
from turnlog.capabilities.history.redaction.redactor import storable
from turnlog.model.access import LOCAL_OWNER, Caller
from turnlog.model.errors import Code, TurnlogError
from turnlog.server.tools.base import Request

OwnerRule = str | Callable[[Request], str | None] | None

_OWNER_CHARS = 500
_NO_OWNER = "This server cannot tell whose history this request is for. Sign in again."


def conversation_of(request: Request) -> str | None:
    """The host's own id for its conversation, as it was sent."""
    return conversation_in(request.meta or {})


def host_of(request: Request) -> str | None:
    """The name that the client gives itself, where the request or its connection carries one."""
    params = request.session.client_params
    return params.client_info.name if params else None


def owner_of(token: AccessToken | None) -> str:
    """`user:SUBJECT@ISSUER`, else `client:ID@ISSUER`. Quoting keeps any two principals apart."""
    return LOCAL_OWNER if token is None else _owner(*principal_components(token))


@lru_cache(maxsize=256)
def _owner(client_id: str, issuer: str | None, subject: str | None) -> str:
    who = f"{'user' if subject else 'client'}:{quote(subject or client_id, safe='', errors='surrogatepass')}"
    return f"{who}@{quote(issuer, safe=':/', errors='surrogatepass')}" if issuer else who


def identify(request: Request, rule: OwnerRule = None) -> Caller:
    """A plugin's host has scopes of its own, so whoever it lets in may read their own history."""
    token = get_access_token()
    try:
        owner = owner_of(token) if rule is None else rule if isinstance(rule, str) else rule(request)
    except Exception as error:
        raise TurnlogError(Code.FORBIDDEN, _NO_OWNER) from error
    # Never repaired and never replaced by a default: either could put two owners into one history.
    if not isinstance(owner, str) or not owner or len(owner) > _OWNER_CHARS or storable(owner) != owner:
        raise TurnlogError(Code.FORBIDDEN, _NO_OWNER)
    client = host_of(request) or (token.client_id if token else "")
    return Caller(
        client=client,
        client_id=token.client_id if token else client,
        owner=owner,
        conversation_id=conversation_of(request),
    )
