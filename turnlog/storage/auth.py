"""What sign-in keeps, so that every process on one store gives the same answer. Of a secret, only its hash."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from turnlog.model.access import SCOPE_OF_ACCESS, Scope
from turnlog.model.clock import DAY, MINUTE

UNUSED_CLIENTS = 500
UNUSED_CLIENT_AGE = DAY
ATTEMPTS_AGE = 15 * MINUTE


class ClientKind(StrEnum):
    REGISTERED = "registered"
    DOCUMENT = "document"
    """Its id is the URL of its Client ID Metadata Document."""
    TOKEN = "token"
    """Made by `turnlog token create`. It cannot use OAuth."""


@dataclass(frozen=True, slots=True)
class Client:
    id: str
    name: str
    kind: ClientKind
    described_at: int
    """When it registered, or its document was last read."""
    redirect_uris: tuple[str, ...] = ()
    secret_hash: str | None = None
    approved_at: int | None = None
    """When the owner last approved it. Until the first time it is unused."""


class CredentialKind(StrEnum):
    CODE = "code"
    ACCESS = "access"
    REFRESH = "refresh"


@dataclass(frozen=True, slots=True)
class Credential:
    hash: str
    kind: CredentialKind
    client_id: str
    family: str
    """Shared by everything that descends from one approval."""
    scopes: frozenset[Scope]
    expires_at: int | None = None
    resource: str | None = None
    """The one MCP URL that accepts it, or None for every server of this store."""
    redirect_uri: str | None = None
    code_challenge: str | None = None
    spent_at: int | None = None


@dataclass(frozen=True, slots=True)
class Connection:
    """A client that holds an unspent credential, with all that its credentials allow."""

    client: Client
    scopes: frozenset[Scope]


@dataclass(frozen=True, slots=True)
class Attempts:
    """The tries at the password from one source since its last success."""

    count: int = 0
    next_at: int = 0


@dataclass(frozen=True, slots=True)
class Booking:
    granted: bool
    wait: int
    """How long until the source's next turn."""


@dataclass(frozen=True, slots=True)
class Pace:
    """After `free` tries, each is followed by a gap that doubles from `shortest` to `longest`."""

    free: int
    shortest: int
    longest: int
    patience: int
    """A turn that is further away than this is refused, and not counted."""

    def book(self, before: Attempts, now: int) -> tuple[Booking, Attempts]:
        wait = max(0, before.next_at - now)
        if wait > self.patience:
            return Booking(False, wait), before
        count = before.count + 1
        gap = 0 if count < self.free else min(self.shortest << min(count - self.free, 20), self.longest)
        return Booking(True, wait), Attempts(count, now + wait + gap)


def narrowed(scopes: frozenset[Scope], limit: frozenset[Scope]) -> frozenset[Scope]:
    """What both allow. A level's scope covers those below it, so `agents:write` can become `agents:read`."""
    levels = list(SCOPE_OF_ACCESS.values())

    def covered(given: frozenset[Scope]) -> frozenset[Scope]:
        return given.union(*(levels[: levels.index(scope)] for scope in given if scope in levels))

    return scopes if scopes <= covered(limit) else (scopes & covered(limit)) | (limit & covered(scopes))


def spend(credential: Credential, issued: Sequence[Credential], grace: int, now: int) -> tuple[int, int | None] | None:
    """The `spent_at` and `expires_at` of a credential that is traded for `issued`, or None if it is too late.

    A spent one is kept as long as what it gave, so that its reuse is recognised.
    """
    if credential.spent_at is not None:
        return (credential.spent_at, credential.expires_at) if max(0, now - credential.spent_at) < grace else None
    return now, max((each.expires_at for each in (credential, *issued) if each.expires_at is not None), default=None)


class AuthStore(ABC):
    """Each call is one transaction. What has expired by the store's clock is as good as gone."""

    @abstractmethod
    def password_hash(self) -> str | None: ...

    @abstractmethod
    def set_password_hash(self, password_hash: str, *, replace: bool = True) -> bool:
        """Also ends every login and forgets every attempt. Without `replace`, one already set stays: False."""

    @abstractmethod
    def book_attempt(self, source: str, pace: Pace) -> Booking:
        """Apply `Pace.book`. A source whose turn came over `ATTEMPTS_AGE` ago starts afresh."""

    @abstractmethod
    def forgive(self, source: str) -> None:
        """Forget its attempts."""

    @abstractmethod
    def open_login(self, login_hash: str, password_hash: str, expires_at: int) -> bool:
        """False if the password that was checked has been replaced meanwhile."""

    @abstractmethod
    def has_login(self, login_hash: str) -> bool: ...

    @abstractmethod
    def close_login(self, login_hash: str) -> None: ...

    @abstractmethod
    def save_client(self, client: Client) -> None:
        """Add or replace it, but keep a stored `approved_at`.

        Unused clients expire `UNUSED_CLIENT_AGE` after `described_at`, and past `UNUSED_CLIENTS` the oldest go.
        """

    @abstractmethod
    def client(self, client_id: str) -> Client | None: ...

    @abstractmethod
    def connections(self) -> list[Connection]:
        """By (`approved_at`, `id`)."""

    @abstractmethod
    def revoke_client(self, client_id: str) -> bool:
        """Drop its credentials, and say whether it had any.

        An OAuth client stays known, since some hosts never register twice. A `token` client goes.
        """

    @abstractmethod
    def approve(self, credential: Credential) -> bool:
        """Add the first credential of a family, and set its client's `approved_at`. False if the client is gone.

        The client's other credentials are `narrowed` to its scopes.
        """

    @abstractmethod
    def credential(self, credential_hash: str) -> tuple[Credential, Client] | None:
        """It returns a spent credential too."""

    @abstractmethod
    def exchange(self, credential_hash: str, issued: Sequence[Credential], *, grace: int) -> bool:
        """Spend a credential as `spend` says, and add those issued for it, `narrowed` to the scopes that it has by now.

        False if it is gone, or if it is too late, which also revokes its family.
        """

    @abstractmethod
    def revoke_family(self, client_id: str, family: str) -> None:
        """Drop all its credentials, even those that an exchange issues at the same moment."""
