"""Checks the server as a host would reach it: through its public address, with no credentials."""

import socket
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urlsplit

import httpx2

from turnlog.auth.oauth.documents import is_public_address
from turnlog.auth.site import MCP, RESOURCE_METADATA, SERVER_METADATA
from turnlog.model.addresses import LOOPBACK
from turnlog.model.errors import quoted

from .diagnosis import Diagnosis, Status

_SECONDS = 10  # what claude.ai allows
_NAME = "server"
_START = "Start it with `turnlog serve`, or `turnlog service install`."


class _Fault(Exception):
    def __init__(self, found: str, fix: str) -> None:
        self.check = Diagnosis(Status.FAIL, _NAME, found, fix)


def check_server(url: str, *, serving: bool, port: int) -> Iterator[Diagnosis]:
    """`serving`: whether a `serve` of this state folder is alive. `port` is where the settings say that it listens."""
    local = urlsplit(url).hostname in LOOPBACK
    tunnel = f"Start the tunnel, and point it at turnlog's own address, such as http://127.0.0.1:{port}."
    behind = "See its log, and check `host` and `port`." if local else tunnel
    try:
        with httpx2.Client(timeout=_SECONDS, trust_env=not local, headers={"Accept": "application/json"}) as http:
            _walk(http, url, behind if serving else _START)
    except _Fault as fault:
        yield fault.check
        return
    yield Diagnosis(Status.OK, _NAME, f"{url}{MCP} answers, asks for a token, and its discovery documents agree.")
    if not local:
        yield from cautions(url, _addresses(url))


def _addresses(url: str) -> list[str]:
    with suppress(OSError):  # behind a proxy, this machine may not know the name
        return [str(each[4][0]) for each in socket.getaddrinfo(urlsplit(url).hostname, None)]
    return []


def cautions(url: str, addresses: list[str]) -> Iterator[Diagnosis]:
    """Warnings for an address that works from here now, but may fail from a host's servers, or later."""
    parts = urlsplit(url)
    if addresses and not any(map(is_public_address, addresses)):
        found = (
            f"Here, {parts.hostname} is the private address {addresses[0]}, so this shows nothing about the internet."
        )
        yield Diagnosis(
            Status.WARN, _NAME, found, f"Open {url}/healthz from another network. With Tailscale, use `funnel`."
        )
    if parts.port:
        yield Diagnosis(Status.WARN, _NAME, f"claude.ai is reported to fail on port {parts.port}.", "Use port 443.")
    if (parts.hostname or "").endswith(".trycloudflare.com"):
        found = "A quick tunnel gets a new name at each start, and every host must then be added again."
        yield Diagnosis(Status.WARN, _NAME, found, "Use a named tunnel.")


def _walk(http: httpx2.Client, url: str, if_unreachable: str) -> None:
    def fetch(method: str, path: str, status: int) -> httpx2.Response:
        try:
            reply = http.request(method, url + path)
        except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
            raise _Fault(
                f"{url}{path} cannot be reached: {error or type(error).__name__}.", _fix(error, if_unreachable)
            ) from None
        if reply.status_code != status:
            raise _Fault(
                f"{method} {url}{path} gives {reply.status_code}, not {status}.",
                _fix_status(reply, url, if_unreachable),
            )
        return reply

    def expect(path: str, field: str, value: object, fix: str) -> None:
        try:
            said = fetch("GET", path, 200).json()[field]
        except (ValueError, LookupError, TypeError):
            fix = "Something else answers there, such as a tunnel's warning page. Pass every path on to turnlog."
            raise _Fault(f"{url}{path} is not turnlog's reply.", fix) from None
        if said != value:
            raise _Fault(f"{url}{path} gives {quoted(str(said))} as `{field}`.", fix)

    renamed = f'Set public_url = "{url}" and restart turnlog.'
    expect("/healthz", "status", "ok", "Something else answers there. Point that address at turnlog.")
    expect(RESOURCE_METADATA + MCP, "resource", url + MCP, renamed)
    expect(SERVER_METADATA, "issuer", url, renamed)
    if url + RESOURCE_METADATA not in fetch("POST", MCP, 401).headers.get("www-authenticate", ""):
        found = f"{url}{MCP} refuses without saying where to sign in."
        raise _Fault(found, "Let the proxy pass the WWW-Authenticate header on, and turn its own login off.")


def _fix(error: Exception, otherwise: str) -> str:
    cause: BaseException | None = error
    while cause and not isinstance(cause, socket.gaierror):
        cause = cause.__cause__ or cause.__context__
    if cause:
        return "Check the spelling of `public_url`, and that its DNS record exists."
    return "Give it a certificate from a public authority, as tunnels do." if "CERTIFICATE" in str(error) else otherwise


def _fix_status(reply: httpx2.Response, url: str, if_unreachable: str) -> str:
    if reply.status_code == 421:
        return f'turnlog does not know this name. Set public_url = "{url}" and restart it.'
    if reply.is_redirect or reply.status_code in (401, 403):
        return "Something in front of turnlog blocks or redirects. Turn off its login and bot protection for this name."
    if reply.is_server_error or reply.url.path == "/healthz":
        return if_unreachable
    return "Pass every path on to turnlog, those below /.well-known too."
