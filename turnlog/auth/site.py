"""Where this server is, and which names for it count as its own."""

from dataclasses import dataclass
from urllib.parse import urlsplit

LOOPBACK = ("127.0.0.1", "localhost", "::1")

MCP = "/mcp"
AUTHORIZE = "/oauth/authorize"
TOKEN = "/oauth/token"
REGISTER = "/oauth/register"
REVOKE = "/oauth/revoke"
LOGIN = "/login"
LOGOUT = "/logout"
SERVER_METADATA = "/.well-known/oauth-authorization-server"
RESOURCE_METADATA = "/.well-known/oauth-protected-resource"


def normal_url(url: str) -> str | None:
    """Without a trailing slash or a default port, and with scheme and host in lower case. None if it is malformed."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    if parts.query or parts.fragment:
        return None
    authority = parts.netloc.lower().removesuffix({"https": ":443", "http": ":80"}.get(parts.scheme, ""))
    return f"{parts.scheme}://{authority}{parts.path.removesuffix('/')}"


def host_name(authority: str) -> str | None:
    """The name in `name:port`, in lower case. None if it is malformed."""
    try:
        parts = urlsplit(f"//{authority}")
        _ = parts.port
    except ValueError:
        return None
    return parts.hostname if parts.netloc == authority and "@" not in authority else None


@dataclass(frozen=True, slots=True)
class Site:
    url: str
    """The public origin, in normal form. It is the OAuth issuer, to the letter."""
    redirect_hosts: tuple[str, ...] = ()
    """The setting `allowed_redirect_hosts`."""

    @property
    def resource(self) -> str:
        return self.url + MCP

    @property
    def origins(self) -> tuple[str, ...]:
        """Its own, and on loopback the other spellings: a host insists on the one that its user typed."""
        parts = urlsplit(self.url)
        if parts.hostname not in LOOPBACK:
            return (self.url,)
        port = f":{parts.port}" if parts.port else ""
        return tuple(f"{parts.scheme}://{name}{port}" for name in ("127.0.0.1", "localhost", "[::1]"))

    def origin_for(self, host_header: str) -> str:
        return next((origin for origin in self.origins if origin.endswith(f"//{host_header.lower()}")), self.url)

    def is_resource(self, url: str) -> bool:
        return normal_url(url) in {origin + MCP for origin in self.origins}
