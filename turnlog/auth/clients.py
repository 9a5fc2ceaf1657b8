"""How a client that has access is shown to the owner."""

from turnlog.model.clock import rfc3339
from turnlog.model.records import Json
from turnlog.storage.auth import ClientKind, Connection

from .hosts import destination
from .oauth.metadata import scope_text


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
