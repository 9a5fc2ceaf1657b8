"""Checking the bearer token of a request, making tokens for scripts, and showing the owner who has access."""

import time
from dataclasses import dataclass

from anyio import to_thread

from turnlog.model.access import LOCAL_OWNER, Scope
from turnlog.model.clock import rfc3339
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.lifecycle import revocations
from turnlog.model.records import Json
from turnlog.storage.auth import Client, ClientKind, Connection, Credential, CredentialKind
from turnlog.storage.contract import Store

from .hosts import destination, needs_http_step_up, needs_plain_tool_names
from .keys import Key, digest, new_client_id, new_family, new_key
from .oauth.metadata import MAX_NAME_CHARS, clean_name, scope_text

TRUSTED_SECONDS = 0.8
"""How long a check is reused, and so the longest that a revoked token lives on in any process."""


@dataclass(frozen=True, slots=True)
class Identity:
    client_id: str
    client_name: str
    scopes: frozenset[Scope]
    plain_tool_names: bool
    http_step_up: bool


class TokenCheck:
    def __init__(self, store: Store, resource: str) -> None:
        self._store = store
        self._resource = resource
        self._checked: dict[str, tuple[float, Identity]] = {}

    async def identify(self, token: str) -> Identity | None:
        """None for a token that is unknown, expired, revoked or meant for another server."""
        started = time.monotonic()
        if (checked := self._checked.get(token)) and started < checked[0]:
            return checked[1]
        if not token.startswith(Key.ACCESS_TOKEN):
            return None
        identity = await to_thread.run_sync(self._look_up, token)
        self._checked = {key: each for key, each in self._checked.items() if started < each[0]}
        if identity:
            self._checked[token] = (started + TRUSTED_SECONDS, identity)
        return identity

    def _look_up(self, token: str) -> Identity | None:
        if not (found := self._store.auth.credential(digest(token))):
            return None
        credential, client = found
        if credential.kind is not CredentialKind.ACCESS or credential.resource not in (None, self._resource):
            return None
        quirks = needs_plain_tool_names(client), needs_http_step_up(client)
        return Identity(client.id, client.name, credential.scopes, *quirks)


def create_token(store: Store, name: str, scopes: frozenset[Scope]) -> str:
    """A new client with one token, which every server of this store accepts until it is revoked."""
    if not name or clean_name(name) != name:
        raise TurnlogError(
            Code.INVALID_REQUEST,
            f"A token's name must be 1 to {MAX_NAME_CHARS} printable characters, with single spaces between words.",
        )
    now = store.now()
    client = Client(new_client_id(), name, ClientKind.TOKEN, now, approved_at=now)
    token = new_key(Key.ACCESS_TOKEN)
    store.auth.save_client(client)
    store.auth.approve(Credential(digest(token), CredentialKind.ACCESS, client.id, new_family(), scopes))
    return token


def revoke_client(store: Store, client_id: str) -> None:
    """End its access, and cancel its turns that have not started."""
    store.auth.revoke_client(client_id)
    queued = [run for run in store.live_runs(LOCAL_OWNER) if run.client_id == client_id and run.lease_id is None]
    store.record(LOCAL_OWNER, revocations(queued, store.now()))


def connection_view(connection: Connection) -> Json:
    client = connection.client
    redirects = sorted({destination(uri) for uri in client.redirect_uris})
    return {
        "id": client.id,
        "name": client.name,
        "kind": "token" if client.kind is ClientKind.TOKEN else "oauth",
        "scopes": scope_text(connection.scopes).split(),
        "approvedAt": rfc3339(client.approved_at or client.described_at),
        **({"redirectHosts": redirects} if redirects else {}),
    }
