"""The MCP hosts that connect with no setting changed, and where a sign-in may be sent back to."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import SplitResult, urlsplit

from turnlog.model.addresses import LOOPBACK, host_name
from turnlog.model.errors import quoted
from turnlog.storage.auth import Client, ClientKind

MAX_URL_CHARS = 512

_URL_CHARACTERS = re.compile(r"[A-Za-z0-9\-._~:/?\[\]@!$&'()*+,;=%]+")
_SCRIPT_SCHEMES = frozenset({"javascript", "data", "vbscript", "file", "blob", "about"})
# Hosts that run on the user's machine redirect to loopback, so only their registered name tells them apart.
_PLAIN_NAMES = re.compile(r"cursor|copilot|vs ?code|visual studio|claude desktop|claude[.-]?ai", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class KnownHost:
    name: str
    redirect_uris: tuple[str, ...]
    document: str | None = None
    """The URL of its metadata document, which is its client id. These fields serve until that has been fetched."""
    plain_tool_names: bool = False
    http_step_up: bool = False


KNOWN_HOSTS = (
    KnownHost(
        "ChatGPT", ("https://chatgpt.com/connector_platform_oauth_redirect",), "https://chatgpt.com/oauth/client.json"
    ),
    KnownHost(
        "Claude",
        ("https://claude.ai/api/mcp/auth_callback", "https://claude.com/api/mcp/auth_callback"),
        "https://claude.ai/oauth/mcp-oauth-client-metadata",
        plain_tool_names=True,
        http_step_up=True,
    ),
    KnownHost(
        "Claude Code",
        ("http://localhost/callback", "http://127.0.0.1/callback"),
        "https://claude.ai/oauth/claude-code-client-metadata",
    ),
    KnownHost(
        "Codex",
        ("http://127.0.0.1/callback", "http://localhost/callback"),
        "https://chatgpt.com/oauth/codex/client.json",
    ),
    KnownHost(
        "Visual Studio Code",
        ("http://127.0.0.1:33418/", "https://vscode.dev/redirect", "https://insiders.vscode.dev/redirect"),
        "https://vscode.dev/oauth/client-metadata.json",
        plain_tool_names=True,
        http_step_up=True,
    ),
    KnownHost(
        "Cursor",
        ("cursor://anysphere.cursor-mcp/oauth/callback", "https://www.cursor.com/agents/mcp/oauth/callback"),
        plain_tool_names=True,
    ),
)


def split_url(url: str) -> SplitResult | None:
    """The URL's parts, if every parser would read it alike: ASCII, with a host, and no user, fragment or backslash."""
    if len(url) > MAX_URL_CHARS or not _URL_CHARACTERS.fullmatch(url):
        return None
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    return parts if parts.scheme and parts.scheme not in _SCRIPT_SCHEMES and host_name(parts.netloc) else None


def is_loopback(uri: str) -> bool:
    parts = urlsplit(uri)
    return parts.scheme in ("http", "https") and parts.hostname in LOOPBACK


def destination(uri: str) -> str:
    """How a redirect's host is shown and allowed: its name, with the scheme if that is an app's own."""
    parts = urlsplit(uri)
    return f"{parts.hostname}" if parts.scheme in ("http", "https") else f"{parts.scheme}://{parts.hostname}"


def _destinations(uris: Iterable[str]) -> frozenset[str]:
    return frozenset(destination(uri) for uri in uris if not is_loopback(uri))


_KNOWN = _destinations(uri for host in KNOWN_HOSTS for uri in host.redirect_uris)


def redirect_refusal(uri: str, allowed: Iterable[str]) -> str | None:
    """Why no sign-in may be sent there, if so. `allowed` is the setting `allowed_redirect_hosts`."""
    if not (parts := split_url(uri)):
        return f"The redirect URI {quoted(uri)} must be an absolute ASCII URL with no user name or fragment."
    if is_loopback(uri):
        return None
    if parts.scheme == "http":
        return f"The redirect URI {quoted(uri)} must use https, or point to this computer."
    place = destination(uri)
    if place in _KNOWN or place in _destinations(each if "://" in each else f"https://{each}" for each in allowed):
        return None
    return (
        f"turnlog does not send sign-ins to {place}. If you trust it, add '{place}' "
        "to allowed_redirect_hosts in config.toml and restart turnlog."
    )


def redirect_matches(registered: str, asked: str) -> bool:
    """URIs must match exactly, but on loopback any port will do: a local host listens on whichever is free."""
    if registered == asked:
        return True
    one, other = split_url(registered), split_url(asked)
    if not one or not other or not is_loopback(registered):
        return False
    return (one.scheme, one.hostname, one.path, one.query) == (other.scheme, other.hostname, other.path, other.query)


def known_by_document(client_id: str) -> KnownHost | None:
    return next((host for host in KNOWN_HOSTS if host.document == client_id), None)


def name_needs_plain_tool_names(name: str) -> bool:
    return bool(_PLAIN_NAMES.search(name))


def _known_as(client: Client) -> list[KnownHost]:
    """By its document, or else by where its sign-ins go."""
    if client.kind is ClientKind.DOCUMENT and (known := known_by_document(client.id)):
        return [known]
    own = _destinations(client.redirect_uris)
    return [host for host in KNOWN_HOSTS if own & _destinations(host.redirect_uris)]


def needs_plain_tool_names(client: Client) -> bool:
    """Whether this is a host that drops or refuses a tool with a dot in its name."""
    return any(host.plain_tool_names for host in _known_as(client)) or name_needs_plain_tool_names(client.name)


def needs_http_step_up(client: Client) -> bool:
    """Whether this is a host that asks its user for a missing scope on HTTP 403, and on nothing else."""
    return any(host.http_step_up for host in _known_as(client))
