"""Authenticating the owner: by the password, with guesses rate-limited, and afterwards by a login cookie."""

import ipaddress
import logging
import math
import secrets
import zlib
from contextlib import suppress
from dataclasses import dataclass

from anyio import CapacityLimiter, sleep, to_thread
from starlette.datastructures import FormData
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response

from turnlog.model.clock import DAY, HOUR, SECOND
from turnlog.storage.auth import Booking, Pace
from turnlog.storage.contract import Store

from . import passwords
from .keys import Key, digest, new_key, same, sign
from .site import Site

logger = logging.getLogger(__name__)

LOGIN_COOKIE = "turnlog_login"
BROWSER_COOKIE = "turnlog_browser"
CSRF_FIELD = "csrf"

LOGIN_AGE = 30 * DAY
BROWSER_AGE = 365 * DAY
FORM_AGE = HOUR

# One address is soon down to two attempts a minute. An address can be forged, so all unknown browsers also share one
# attempt a second. A browser that has given the password before is limited on its own.
ONE_SOURCE = Pace(free=3, shortest=SECOND, longest=30 * SECOND, patience=2 * SECOND)
ALL_STRANGERS = Pace(free=3, shortest=SECOND, longest=SECOND, patience=10 * SECOND)
_STRANGERS = "strangers"
_ADDRESS_BUCKETS = 4096


class FormRefused(Exception):
    """A form that must be shown again, with this message."""

    def __init__(self, status: int, message: str, retry_after: int | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.headers = {"Retry-After": str(retry_after)} if retry_after else {}


@dataclass(frozen=True, slots=True)
class Proof:
    """Evidence that a request held the password with this hash."""

    password_hash: str


@dataclass(frozen=True, slots=True)
class Login:
    hash: str
    csrf: str
    """The token that each of its requests must carry to change anything."""


def form_text(form: FormData, name: str) -> str:
    value = form.get(name)
    return value if isinstance(value, str) else ""


def address_bucket(request: HTTPConnection) -> str:
    """Behind a tunnel or proxy, the address is the last one forwarded. Buckets bound what strangers can store."""
    address = request.client.host if request.client else ""
    with suppress(ValueError):
        forwarded = ",".join(request.headers.getlist("x-forwarded-for")).rpartition(",")[2].strip()
        ip = ipaddress.ip_address(address)
        if forwarded and not ip.is_global:
            ip = ipaddress.ip_address(forwarded)
        # One subscriber has a whole IPv6 /64.
        address = str(ip.ipv4_mapped or ip.packed[:8].hex() if isinstance(ip, ipaddress.IPv6Address) else ip)
    return f"address:{zlib.crc32(address.encode()) % _ADDRESS_BUCKETS}"


class Owner:
    """Checks the owner's password and login.

    Forms and known browsers are signed with the password's salted hash, a secret that replicas already share.
    """

    def __init__(self, store: Store, site: Site) -> None:
        self._store = store
        self._site = site
        self._hashing = CapacityLimiter(1)

    async def form_token(self, purpose: str) -> str:
        """The CSRF token of a form that asks for the password. It serves that one purpose, for `FORM_AGE`."""
        issued = str(self._store.now())
        return f"{issued}.{sign(await self._password_hash() or '', 'form', issued, purpose)}"

    async def check_form(self, form: FormData, purpose: str) -> str:
        """Raises `FormRefused` unless the form is one of ours. Gives the password's hash."""
        if not (password_hash := await self._password_hash()):
            raise FormRefused(503, "There is no owner password yet. Run `turnlog password` to set one.")
        issued, _, signature = form_text(form, CSRF_FIELD).partition(".")
        genuine = same(signature, sign(password_hash, "form", issued, purpose))
        if not genuine or self._store.now() - int(issued) > FORM_AGE:
            raise FormRefused(403, "This page had expired. Please try again.")
        return password_hash

    async def prove(self, request: Request, form: FormData, purpose: str) -> Proof:
        """Raises `FormRefused` unless the form is ours and holds the password."""
        password_hash = await self.check_form(form, purpose)
        if not (password := form_text(form, "password")):
            raise FormRefused(400, "Enter the owner password.")
        browser, _, signature = request.cookies.get(BROWSER_COOKIE, "").partition(".")
        if same(signature, sign(password_hash, "browser", browser)):
            paces = {f"browser:{browser}": ONE_SOURCE}
        else:
            paces = {address_bucket(request): ONE_SOURCE, _STRANGERS: ALL_STRANGERS}
        # A try counts before it is checked, so that many at once gain nothing.
        booking = await to_thread.run_sync(self._book, paces)
        if not booking.granted:
            seconds = math.ceil(booking.wait / SECOND)
            raise FormRefused(429, f"Too many wrong passwords. Try again in {seconds} seconds.", seconds)
        await sleep(booking.wait / SECOND)
        if not await to_thread.run_sync(self._is_password, password_hash, password, limiter=self._hashing):
            logger.warning("A wrong owner password was entered at %s.", request.scope["path"])
            raise FormRefused(403, "That is not the owner password.")
        for source in paces:
            await to_thread.run_sync(self._store.auth.forgive, source)
        return Proof(password_hash)

    def remember_browser(self, request: Request, response: Response, proof: Proof) -> None:
        browser = secrets.token_hex(8)
        value = f"{browser}.{sign(proof.password_hash, 'browser', browser)}"
        self.set_cookie(request, response, BROWSER_COOKIE, value, BROWSER_AGE)

    async def log_in(self, request: Request, response: Response, proof: Proof) -> None:
        key = new_key(Key.LOGIN)
        expires_at = self._store.now() + LOGIN_AGE
        if not await to_thread.run_sync(self._store.auth.open_login, digest(key), proof.password_hash, expires_at):
            raise FormRefused(403, "The owner password has just been changed. Enter the new one.")
        self.set_cookie(request, response, LOGIN_COOKIE, key, LOGIN_AGE)
        self.remember_browser(request, response, proof)

    async def login_of(self, request: HTTPConnection) -> Login | None:
        """Asks the store each time, so a page that streams can ask again to learn that its login has ended."""
        key = request.cookies.get(LOGIN_COOKIE)
        if not key:
            return None
        known = await to_thread.run_sync(lambda: self._store.auth.has_login(digest(key)))
        return Login(digest(key), sign(key, "csrf")) if known else None

    async def log_out(self, request: Request, response: Response, login: Login) -> None:
        await to_thread.run_sync(self._store.auth.close_login, login.hash)
        self.set_cookie(request, response, LOGIN_COOKIE, "", 0)

    def set_cookie(self, request: Request, response: Response, name: str, value: str, age: int) -> None:
        # A server with an https URL can also be opened on loopback, where some browsers drop a Secure cookie.
        secure = request.headers.get("origin", self._site.url).startswith("https://")
        response.set_cookie(name, value, max_age=age // SECOND, secure=secure, httponly=True, samesite="lax")

    async def _password_hash(self) -> str | None:
        return await to_thread.run_sync(lambda: self._store.auth.password_hash())

    def _is_password(self, password_hash: str, password: str) -> bool:
        """The stored hash is read again, since the password may have changed while this attempt waited."""
        return passwords.matches(password_hash, password) and self._store.auth.password_hash() == password_hash

    def _book(self, paces: dict[str, Pace]) -> Booking:
        wait = 0
        for source, pace in paces.items():
            booking = self._store.auth.book_attempt(source, pace)
            if not booking.granted:
                return booking
            wait = max(wait, booking.wait)
        return Booking(True, wait)
