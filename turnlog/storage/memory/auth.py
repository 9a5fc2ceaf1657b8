"""Sign-in state in dictionaries."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from turnlog.model.access import Scope
from turnlog.storage.auth import (
    ATTEMPTS_AGE,
    UNUSED_CLIENT_AGE,
    UNUSED_CLIENTS,
    Attempts,
    AuthStore,
    Booking,
    Client,
    ClientKind,
    Connection,
    Credential,
    Pace,
    narrowed,
    spend,
)

from .base import MemoryBase


class MemoryAuthStore(AuthStore):
    def __init__(self, store: MemoryBase) -> None:
        self._store = store
        self._password_hash: str | None = None
        self._attempts: dict[str, Attempts] = {}
        self._logins: dict[str, int] = {}
        self._clients: dict[str, Client] = {}
        self._credentials: dict[str, Credential] = {}

    @contextmanager
    def _unexpired(self) -> Iterator[int]:
        """One transaction, with what has expired removed. Gives the time."""
        with self._store.transaction():
            now = self._store.now()
            self._attempts = {key: each for key, each in self._attempts.items() if each.next_at > now - ATTEMPTS_AGE}
            self._logins = {key: expires_at for key, expires_at in self._logins.items() if expires_at > now}
            self._clients = {
                key: each
                for key, each in self._clients.items()
                if each.approved_at is not None or each.described_at > now - UNUSED_CLIENT_AGE
            }
            self._drop(lambda each: each.expires_at is not None and each.expires_at <= now)
            yield now

    def _drop(self, matches: Callable[[Credential], bool]) -> bool:
        before = len(self._credentials)
        self._credentials = {key: each for key, each in self._credentials.items() if not matches(each)}
        return len(self._credentials) < before

    def _put(self, credentials: Sequence[Credential], limit: frozenset[Scope]) -> None:
        for each in credentials:
            self._credentials[each.hash] = replace(each, scopes=narrowed(each.scopes, limit))

    def password_hash(self) -> str | None:
        with self._unexpired():
            return self._password_hash

    def set_password_hash(self, password_hash: str, *, replace: bool = True) -> bool:
        with self._unexpired():
            if self._password_hash is not None and not replace:
                return False
            self._password_hash = password_hash
            self._logins.clear()
            self._attempts.clear()
            return True

    def book_attempt(self, source: str, pace: Pace) -> Booking:
        with self._unexpired() as now:
            booking, self._attempts[source] = pace.book(self._attempts.get(source, Attempts()), now)
            return booking

    def forgive(self, source: str) -> None:
        with self._unexpired():
            self._attempts.pop(source, None)

    def open_login(self, login_hash: str, password_hash: str, expires_at: int) -> bool:
        with self._unexpired():
            if password_hash != self._password_hash:
                return False
            self._logins[login_hash] = expires_at
            return True

    def has_login(self, login_hash: str) -> bool:
        with self._unexpired():
            return login_hash in self._logins

    def close_login(self, login_hash: str) -> None:
        with self._unexpired():
            self._logins.pop(login_hash, None)

    def save_client(self, client: Client) -> None:
        with self._unexpired():
            stored = self._clients.get(client.id)
            self._clients[client.id] = replace(client, approved_at=stored.approved_at) if stored else client
            unused = sorted((each.described_at, each.id) for each in self._clients.values() if each.approved_at is None)
            for _, client_id in unused[:-UNUSED_CLIENTS]:
                del self._clients[client_id]

    def client(self, client_id: str) -> Client | None:
        with self._unexpired():
            return self._clients.get(client_id)

    def connections(self) -> list[Connection]:
        with self._unexpired():
            scopes: dict[str, frozenset[Scope]] = {}
            for each in self._credentials.values():
                if each.spent_at is None:
                    scopes[each.client_id] = scopes.get(each.client_id, frozenset()) | each.scopes
            found = [Connection(self._clients[client_id], granted) for client_id, granted in scopes.items()]
            return sorted(found, key=lambda each: (each.client.approved_at, each.client.id))

    def revoke_client(self, client_id: str) -> bool:
        with self._unexpired():
            if (client := self._clients.get(client_id)) and client.kind is ClientKind.TOKEN:
                del self._clients[client_id]
            return self._drop(lambda each: each.client_id == client_id)

    def approve(self, credential: Credential) -> bool:
        with self._unexpired() as now:
            if not (client := self._clients.get(credential.client_id)):
                return False
            self._clients[client.id] = replace(client, approved_at=now)
            self._put([each for each in self._credentials.values() if each.client_id == client.id], credential.scopes)
            self._credentials[credential.hash] = credential
            return True

    def credential(self, credential_hash: str) -> tuple[Credential, Client] | None:
        with self._unexpired():
            found = self._credentials.get(credential_hash)
            return (found, self._clients[found.client_id]) if found else None

    def exchange(self, credential_hash: str, issued: Sequence[Credential], *, grace: int) -> bool:
        with self._unexpired() as now:
            if not (old := self._credentials.get(credential_hash)):
                return False
            if not (spent := spend(old, issued, grace, now)):
                self._drop(lambda each: (each.client_id, each.family) == (old.client_id, old.family))
                return False
            self._credentials[old.hash] = replace(old, spent_at=spent[0], expires_at=spent[1])
            self._put(issued, old.scopes)
            return True

    def revoke_family(self, client_id: str, family: str) -> None:
        with self._unexpired():
            self._drop(lambda each: (each.client_id, each.family) == (client_id, family))
