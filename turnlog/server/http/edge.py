"""What every request passes first: its Host must be ours, and a browser's Origin one that we trust."""

import logging
import re
from collections.abc import Callable, Iterable
from functools import lru_cache

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from turnlog.auth.hosts import redirect_refusal
from turnlog.auth.login import READING_METHODS
from turnlog.auth.site import Site
from turnlog.model.addresses import LOOPBACK, host_name, normal_url
from turnlog.model.errors import quoted

logger = logging.getLogger(__name__)

_LOGGED_HOSTS = 20
_ADDRESS = re.compile(r"([\d.]+|\[.*\])(:\d+)?")


class HostWarnings:
    """Logs one warning for each refused host name, and few in all, since strangers choose the names."""

    def __init__(self) -> None:
        self._logged: set[str] = set()

    def warn(self, host: str, message: str) -> None:
        if host not in self._logged and len(self._logged) < _LOGGED_HOSTS:
            self._logged.add(host)
            logger.warning("%s", message)


def public_url_fix(host: str) -> str:
    return f"set public_url = {quoted(f'https://{host}')} in config.toml (or pass --public-url) and restart"


def _host_fix(host: str, scope: Scope) -> str:
    """What to change so that this Host is accepted.

    A name without our own port has come through a tunnel, and needs the public URL. If it were merely allowed, sign-ins
    would be sent elsewhere.
    """
    _, port = scope.get("server") or (None, None)
    if host.endswith(f":{port}") or _ADDRESS.fullmatch(host):
        return f"add {quoted(host)} to allowed_hosts in config.toml and restart"
    return public_url_fix(host)


class KnownHostsOnly:
    """Stops DNS rebinding, and a tunnel that turnlog was never told about. Only the name counts, not the port."""

    def __init__(self, app: ASGIApp, site: Site, others: Iterable[str]) -> None:
        self._app = app
        names = {*LOOPBACK, site.host, *(host_name(other) or other.lower() for other in others)}
        self._is_ours = lru_cache(64)(lambda host: host_name(host) in names)
        self._warnings = HostWarnings()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        hosts = [value.decode("latin-1") for name, value in scope["headers"] if name == b"host"]
        if len(hosts) == 1 and self._is_ours(hosts[0]):
            await self._app(scope, receive, send)
            return
        host = ", ".join(hosts)
        fix = _host_fix(host, scope)
        self._warnings.warn(host, f"Refused a request for the host {quoted(host)}. If that is your own, {fix}.")
        refusal = PlainTextResponse("turnlog does not answer to this host name. Its log says what to set.\n", 421)
        await refusal(scope, receive, send)


class _Cors(CORSMiddleware):
    def is_allowed_origin(self, origin: str) -> bool:
        return True  # `CrossOrigin` has decided


class CrossOrigin:
    """For endpoints that take no cookie. A page may call them if its origin is `trusted`."""

    def __init__(self, app: ASGIApp, trusted: Callable[[str], bool]) -> None:
        self._app = app
        self._trusted = trusted
        exposed = ["WWW-Authenticate", "MCP-Protocol-Version"]
        self._cors = _Cors(app, allow_methods=["GET", "POST", "DELETE"], allow_headers=["*"], expose_headers=exposed)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        origins = [value.decode("latin-1") for name, value in scope["headers"] if name == b"origin"]
        if not origins:
            await self._app(scope, receive, send)
            return
        if all(map(self._trusted, origins)):
            await self._cors(scope, receive, send)
            return
        message = "turnlog does not serve pages of this origin. To trust it, add its host to allowed_redirect_hosts.\n"
        await PlainTextResponse(message, 403)(scope, receive, send)


def may_be_client(site: Site, origin: str) -> bool:
    """A page may be a client if a sign-in could be sent back to it."""
    return normal_url(origin) == site.url or not redirect_refusal(origin, site.redirect_hosts)


class SameOrigin:
    """For pages. Another site, or another port of this machine, may link to them but not post to them."""

    def __init__(self, app: ASGIApp, site: Site) -> None:
        self._app = app
        self._site = site

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        own = (self._site.url, normal_url(f"http://{headers['host']}"), normal_url(f"https://{headers['host']}"))
        if scope["method"] in READING_METHODS or all(normal_url(each) in own for each in headers.getlist("origin")):
            await self._app(scope, receive, send)
            return
        await PlainTextResponse("Another site may not post to turnlog's pages.\n", 403)(scope, receive, send)
