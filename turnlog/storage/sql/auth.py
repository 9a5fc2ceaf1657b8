"""Sign-in state in SQL. Reads skip what has expired, and the writes that add rows remove it."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from typing import Any

import sqlalchemy as sa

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
    CredentialKind,
    Pace,
    narrowed,
    spend,
)

from .engines.database import Database
from .tables import table_of
from .tables.auth import AttemptsTable, ClientTable, CredentialTable, LoginTable, PasswordTable

passwords = table_of(PasswordTable)
attempts = table_of(AttemptsTable)
logins = table_of(LoginTable)
clients = table_of(ClientTable)
credentials = table_of(CredentialTable)

_UNEXPIRED = credentials.c.expires_at.is_(None) | (credentials.c.expires_at > sa.bindparam("now"))
_UNUSED = clients.c.approved_at.is_(None)
_PASSWORD = sa.select(passwords.c.hash)
_CLIENT = sa.select(clients).where(
    clients.c.id == sa.bindparam("id"), ~_UNUSED | (clients.c.described_at > sa.bindparam("oldest"))
)
_CREDENTIAL = (
    sa.select(credentials, clients)
    .join_from(credentials, clients)
    .where(credentials.c.hash == sa.bindparam("hash"), _UNEXPIRED)
)
_CONNECTIONS = (
    sa.select(clients, credentials.c.scopes)
    .join_from(clients, credentials)
    .where(credentials.c.spent_at.is_(None), _UNEXPIRED)
    .order_by(clients.c.approved_at, clients.c.id)
)


def _scopes(words: str) -> frozenset[Scope]:
    return frozenset(map(Scope, words.split()))


def _words(scopes: frozenset[Scope]) -> str:
    return " ".join(sorted(scopes))


def _client(row: Sequence[Any]) -> Client:
    client_id, name, kind, described_at, uris, secret_hash, approved_at = row
    return Client(client_id, name, ClientKind(kind), described_at, tuple(uris.split()), secret_hash, approved_at)


def _credential(row: Sequence[Any]) -> Credential:
    credential_hash, kind, client_id, family, scopes, *rest = row
    return Credential(credential_hash, CredentialKind(kind), client_id, family, _scopes(scopes), *rest)


class SqlAuthStore(AuthStore):
    def __init__(self, db: Database) -> None:
        self._db = db

    def _write(self) -> AbstractContextManager[sa.Connection]:
        """One at a time across all machines, so that a revocation cannot miss a token that is being issued."""
        return self._db.write("turnlog sign-in")

    def password_hash(self) -> str | None:
        with self._db.read() as conn:
            found: str | None = conn.scalar(_PASSWORD)
            return found

    def set_password_hash(self, password_hash: str, *, replace: bool = True) -> bool:
        with self._write() as conn:
            if not replace and conn.scalar(_PASSWORD) is not None:
                return False
            for table in (passwords, logins, attempts):
                conn.execute(table.delete())
            conn.execute(passwords.insert().values(hash=password_hash))
            return True

    def book_attempt(self, source: str, pace: Pace) -> Booking:
        with self._write() as conn:
            now = self._db.now()
            own, fresh = attempts.c.source == source, attempts.c.next_at > now - ATTEMPTS_AGE
            row = conn.execute(sa.select(attempts.c.tries, attempts.c.next_at).where(own, fresh)).first()
            booking, after = pace.book(Attempts(*row) if row else Attempts(), now)
            if booking.granted:
                conn.execute(attempts.delete().where(own | ~fresh))
                conn.execute(attempts.insert().values(source=source, tries=after.count, next_at=after.next_at))
            return booking

    def forgive(self, source: str) -> None:
        with self._write() as conn:
            conn.execute(attempts.delete().where(attempts.c.source == source))

    def open_login(self, login_hash: str, password_hash: str, expires_at: int) -> bool:
        with self._write() as conn:
            if conn.scalar(_PASSWORD) != password_hash:
                return False
            conn.execute(logins.delete().where((logins.c.expires_at <= self._db.now()) | (logins.c.hash == login_hash)))
            conn.execute(logins.insert().values(hash=login_hash, expires_at=expires_at))
            return True

    def has_login(self, login_hash: str) -> bool:
        with self._db.read() as conn:
            found = sa.select(logins.c.hash).where(logins.c.hash == login_hash, logins.c.expires_at > self._db.now())
            return conn.scalar(found) is not None

    def close_login(self, login_hash: str) -> None:
        with self._write() as conn:
            conn.execute(logins.delete().where(logins.c.hash == login_hash))

    def save_client(self, client: Client) -> None:
        values = asdict(client) | {"kind": client.kind.value, "redirect_uris": " ".join(client.redirect_uris)}
        with self._write() as conn:
            conn.execute(clients.delete().where(_UNUSED, clients.c.described_at <= self._db.now() - UNUSED_CLIENT_AGE))
            changed = values | {"approved_at": clients.c.approved_at}
            if not conn.execute(clients.update().where(clients.c.id == client.id).values(changed)).rowcount:
                conn.execute(clients.insert(), values)
            newest = sa.select(clients.c.id).where(_UNUSED).order_by(clients.c.described_at.desc(), clients.c.id.desc())
            conn.execute(clients.delete().where(clients.c.id.in_(newest.offset(UNUSED_CLIENTS))))

    def client(self, client_id: str) -> Client | None:
        with self._db.read() as conn:
            row = conn.execute(_CLIENT, {"id": client_id, "oldest": self._db.now() - UNUSED_CLIENT_AGE}).first()
            return _client(row) if row else None

    def connections(self) -> list[Connection]:
        scopes: dict[Client, frozenset[Scope]] = {}
        with self._db.read() as conn:
            for *row, words in conn.execute(_CONNECTIONS, {"now": self._db.now()}):
                client = _client(row)
                scopes[client] = scopes.get(client, frozenset()) | _scopes(words)
        return [Connection(client, granted) for client, granted in scopes.items()]

    def revoke_client(self, client_id: str) -> bool:
        with self._write() as conn:
            self._sweep(conn)
            dropped = conn.execute(credentials.delete().where(credentials.c.client_id == client_id)).rowcount
            conn.execute(clients.delete().where(clients.c.id == client_id, clients.c.kind == ClientKind.TOKEN.value))
            return dropped > 0

    def approve(self, credential: Credential) -> bool:
        with self._write() as conn:
            if not self.client(credential.client_id):
                return False
            conn.execute(
                clients.update().where(clients.c.id == credential.client_id).values(approved_at=self._db.now())
            )
            own = credentials.c.client_id == credential.client_id
            for words in conn.scalars(sa.select(credentials.c.scopes).where(own).distinct()).all():
                fewer = _words(narrowed(_scopes(words), credential.scopes))
                conn.execute(credentials.update().where(own, credentials.c.scopes == words).values(scopes=fewer))
            self._add(conn, [credential])
            return True

    def credential(self, credential_hash: str) -> tuple[Credential, Client] | None:
        with self._db.read() as conn:
            row = conn.execute(_CREDENTIAL, {"hash": credential_hash, "now": self._db.now()}).first()
        width = len(credentials.columns)
        return (_credential(row[:width]), _client(row[width:])) if row else None

    def exchange(self, credential_hash: str, issued: Sequence[Credential], *, grace: int) -> bool:
        with self._write() as conn:
            if not (found := self.credential(credential_hash)):
                return False
            old = found[0]
            if not (spent := spend(old, issued, grace, self._db.now())):
                self.revoke_family(old.client_id, old.family)
                return False
            own = credentials.c.hash == credential_hash
            conn.execute(credentials.update().where(own).values(spent_at=spent[0], expires_at=spent[1]))
            self._add(conn, [replace(each, scopes=narrowed(each.scopes, old.scopes)) for each in issued])
            return True

    def revoke_family(self, client_id: str, family: str) -> None:
        with self._write() as conn:
            conn.execute(
                credentials.delete().where(credentials.c.client_id == client_id, credentials.c.family == family)
            )

    def _add(self, conn: sa.Connection, added: Sequence[Credential]) -> None:
        self._sweep(conn)
        for each in added:
            conn.execute(credentials.insert(), asdict(each) | {"kind": each.kind.value, "scopes": _words(each.scopes)})

    def _sweep(self, conn: sa.Connection) -> None:
        conn.execute(credentials.delete().where(credentials.c.expires_at <= self._db.now()))
