"""Where this server is, and which names for it count as its own."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from turnlog.model.addresses import LOOPBACK, normal_url

MCP = "/mcp"
AUTHORIZE = "/oauth/authorize"
TOKEN = "/oauth/token"
REGISTER = "/oauth/register"
REVOKE = "/oauth/revoke"
LOGIN = "/login"
LOGOUT = "/logout"
SERVER_METADATA = "/.well-known/oauth-authorization-server"
RESOURCE_METADATA = "/.well-known/oauth-protected-resource"


@dataclass(frozen=True, slots=True)
class Site:
    url: str
    """The public origin, in normal form. It is the OAuth issuer, to the letter."""
    redirect_hosts: tuple[str, ...] = ()
    """The setting `allowed_redirect_hosts`."""

    @property
    def host(self) -> str | None:
        return urlsplit(self.url).hostname

    @property
    def resource(self) -> str:
        return self.url + MCP

    @property
    def origins(self) -> tuple[str, ...]:
        """The public origin, or on loopback all its spellings, since a host insists on the one that its user typed."""
        parts = urlsplit(self.url)
        if parts.hostname not in LOOPBACK:
            return (self.url,)
        port = f":{parts.port}" if parts.port else ""
        return tuple(f"{parts.scheme}://{name}{port}" for name in ("127.0.0.1", "localhost", "[::1]"))

    def origin_for(self, host_header: str) -> str:
        return next((origin for origin in self.origins if origin.endswith(f"//{host_header.lower()}")), self.url)

    def is_resource(self, url: str) -> bool:
        return normal_url(url) in {origin + MCP for origin in self.origins}
