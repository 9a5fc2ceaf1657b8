"""Client ID Metadata Documents: a client whose id is the URL of its own description."""

import ipaddress
import json
import logging
import socket
from collections.abc import Awaitable, Callable
from urllib.parse import unquote, urlsplit

import anyio
from anyio import to_thread

from turnlog.model.clock import HOUR
from turnlog.model.limits import KIB
from turnlog.storage.auth import Client, ClientKind
from turnlog.storage.contract import Store

from ..hosts import known_by_document, split_url
from .metadata import clean_name, listed_redirects

logger = logging.getLogger(__name__)

FRESH_FOR = HOUR
FETCH_SECONDS = 5
FETCHES_AT_ONCE = 4
MAX_DOCUMENT_BYTES = 16 * KIB

_GLOBAL_UNICAST = ipaddress.IPv6Network("2000::/3")

Fetch = Callable[[str], Awaitable[bytes]]
"""Gives the body at a URL, or raises `DocumentError`."""


class DocumentError(Exception):
    """Its message is a sentence that says why the document cannot be used."""


def is_public_address(address: str) -> bool:
    """Whether it is on the internet, and so not this machine, its network or a cloud's metadata service."""
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address) and (ip not in _GLOBAL_UNICAST or ip.sixtofour or ip.teredo):
        return False  # which rules out every form that wraps an IPv4 address
    return ip.is_global and not ip.is_multicast


def check_url(url: str) -> None:
    parts = split_url(url)
    if not parts or parts.scheme != "https" or parts.path in ("", "/"):
        raise DocumentError("Its address must be an https URL with a path, and no user name or fragment.")
    if {".", ".."} & set(unquote(parts.path).split("/")):
        raise DocumentError("Its address must not have '.' or '..' in its path.")


def parse_document(url: str, body: bytes, now: int) -> Client:
    """The result is always a public client. Grants, scopes and authentication methods that we lack are ignored."""
    try:
        document = json.loads(body)
    except (ValueError, RecursionError):
        raise DocumentError("It is not JSON.") from None
    if not isinstance(document, dict) or document.get("client_id") != url:
        raise DocumentError("Its client_id is not its own address.")
    try:
        uris = tuple(filter(split_url, listed_redirects(document)))
    except ValueError as error:
        raise DocumentError(f"Its {error}") from None
    name = clean_name(document.get("client_name")) or clean_name(urlsplit(url).hostname)
    return Client(url, name, ClientKind.DOCUMENT, now, uris)


async def fetch_public(url: str) -> bytes:
    """Connects to the very address that was checked, so that a second DNS answer cannot send it elsewhere."""
    import httpx2

    try:
        target = httpx2.URL(url)
        found = await anyio.getaddrinfo(target.raw_host, target.port or 443, type=socket.SOCK_STREAM)
        addresses = [str(each[4][0]) for each in found]
        if not all(map(is_public_address, addresses)):
            raise DocumentError("Its host does not have a public address.")
        headers = {"Host": target.netloc.decode(), "Accept": "application/json", "Accept-Encoding": "identity"}
        # IPv4 first: many machines resolve IPv6 addresses that they cannot reach.
        pinned = target.copy_with(host=min(addresses, key=lambda address: ":" in address))
        async with (
            httpx2.AsyncClient(trust_env=False, follow_redirects=False, headers={"User-Agent": "turnlog"}) as http,
            http.stream("GET", pinned, headers=headers, extensions={"sni_hostname": target.raw_host.decode()}) as reply,
        ):
            if reply.status_code != 200:
                raise DocumentError(f"Its host answered with status {reply.status_code}.")
            body = b""
            async for chunk in reply.aiter_raw():
                body += chunk
                if len(body) > MAX_DOCUMENT_BYTES:
                    raise DocumentError(f"It is larger than {MAX_DOCUMENT_BYTES // KIB} KiB.")
            return body
    except (OSError, UnicodeError, httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise DocumentError(f"Its host could not be reached ({type(error).__name__}).") from error


class Documents:
    def __init__(self, store: Store, fetch: Fetch) -> None:
        self._store = store
        self._fetch = fetch
        self._slots = anyio.Semaphore(FETCHES_AT_ONCE)

    async def load(self, url: str) -> None:
        """Make sure that the store has this client: fetched anew, or else the last good copy, or else built in."""
        check_url(url)
        stored = await to_thread.run_sync(lambda: self._store.auth.client(url))
        if stored and self._store.now() - stored.described_at < FRESH_FOR:
            return
        try:
            client = parse_document(url, await self._read(url), self._store.now())
        except DocumentError as error:
            if stored:
                logger.warning("Using the last good copy of the client document %s. %s", url, error)
                return
            if not (known := known_by_document(url)):
                raise
            logger.warning("Using built-in values for the client document %s. %s", url, error)
            client = Client(url, known.name, ClientKind.DOCUMENT, self._store.now() - FRESH_FOR, known.redirect_uris)
        await to_thread.run_sync(lambda: self._store.auth.save_client(client))

    async def _read(self, url: str) -> bytes:
        with anyio.move_on_after(FETCH_SECONDS):
            async with self._slots:
                return await self._fetch(url)
        raise DocumentError(f"Its host did not answer within {FETCH_SECONDS} seconds.")
