"""What this server says about itself, and what it keeps of what a client says about itself."""

from collections.abc import Mapping
from typing import Any

from turnlog.model.access import Scope

from .. import site as paths
from ..site import Site

MAX_NAME_CHARS = 60
MAX_REDIRECT_URIS = 10

SECRET_METHODS = ("client_secret_basic", "client_secret_post")
AUTH_METHODS = ("none", *SECRET_METHODS)
GRANT_TYPES = ("authorization_code", "refresh_token")
SCOPES = tuple(scope.value for scope in Scope)


def server_metadata(site: Site) -> dict[str, Any]:
    return {
        "issuer": site.url,
        "authorization_endpoint": site.url + paths.AUTHORIZE,
        "token_endpoint": site.url + paths.TOKEN,
        "registration_endpoint": site.url + paths.REGISTER,
        "revocation_endpoint": site.url + paths.REVOKE,
        "scopes_supported": [*SCOPES, "offline_access"],
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": list(GRANT_TYPES),
        "token_endpoint_auth_methods_supported": list(AUTH_METHODS),
        "revocation_endpoint_auth_methods_supported": list(AUTH_METHODS),
        "code_challenge_methods_supported": ["S256"],
        "authorization_response_iss_parameter_supported": True,
        "client_id_metadata_document_supported": True,
    }


def resource_metadata(site: Site, origin: str) -> dict[str, Any]:
    return {
        "resource": origin + paths.MCP,
        "resource_name": "turnlog",
        "authorization_servers": [site.url],
        "scopes_supported": list(SCOPES),
        "bearer_methods_supported": ["header"],
    }


def known_scopes(scope: str | None) -> frozenset[Scope]:
    """turnlog's own scopes among those named. Hosts also name `offline_access`, `openid` and scopes of their own."""
    return frozenset(Scope(word) for word in (scope or "").split() if word in SCOPES)


def scope_text(scopes: frozenset[Scope]) -> str:
    return " ".join(scope for scope in Scope if scope in scopes)


def clean_name(name: object) -> str:
    """On one line and without invisible characters, since it is shown in pages and terminals. May be empty."""
    words = name.split() if isinstance(name, str) else ()
    return "".join(filter(str.isprintable, " ".join(words)))[:MAX_NAME_CHARS].strip()


def listed_redirects(metadata: Mapping[str, Any]) -> list[str]:
    """Raises `ValueError`, with a sentence for the user, unless it is a short list of strings."""
    uris = metadata.get("redirect_uris")
    if not isinstance(uris, list) or not uris or not all(isinstance(uri, str) for uri in uris):
        raise ValueError("redirect_uris must be a list of at least one URL.")
    if len(uris) > MAX_REDIRECT_URIS:
        raise ValueError(f"redirect_uris may hold at most {MAX_REDIRECT_URIS} URLs.")
    return uris
