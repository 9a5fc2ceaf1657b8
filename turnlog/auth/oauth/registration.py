"""Dynamic client registration and token revocation, on Authlib."""

import re
from typing import Any

from authlib.oauth2 import rfc6749, rfc7009, rfc7591

from turnlog.storage.auth import Client, ClientKind, CredentialKind

from ..hosts import destination, redirect_refusal
from ..keys import Key, digest, new_client_id, new_key
from .grants import Issuer, OAuthCredential, Request
from .metadata import GRANT_TYPES, SECRET_METHODS, clean_name, listed_redirects


def describable(message: str) -> str:
    """With only the characters that OAuth allows in an `error_description`."""
    return re.sub(r"[^ !#-\[\]-~]", "?", message)


class Registration(rfc7591.ClientRegistrationEndpoint[Any]):
    """Open to anyone: a registration gives nothing until the owner approves it."""

    server: Issuer

    def authenticate_token(self, request: rfc6749.JsonRequest) -> bool:
        return True

    def extract_client_metadata(self, request: rfc6749.JsonRequest) -> dict[str, Any]:
        """Unsupported values are dropped or replaced. Only a client with no usable redirect URI is refused."""
        asked = request.payload.data
        if not isinstance(asked, dict):
            raise rfc7591.InvalidClientMetadataError("The body must be a JSON object.")
        try:
            refusals = {uri: redirect_refusal(uri, self.server.site.redirect_hosts) for uri in listed_redirects(asked)}
        except ValueError as error:
            raise rfc7591.InvalidRedirectURIError(str(error)) from None
        if not (uris := [uri for uri, refusal in refusals.items() if not refusal]):
            raise rfc7591.InvalidRedirectURIError(describable(next(filter(None, refusals.values()))))
        method = asked.get("token_endpoint_auth_method") or "client_secret_basic"
        return {
            "client_name": clean_name(asked.get("client_name")) or clean_name(destination(uris[0])),
            "redirect_uris": uris,
            "token_endpoint_auth_method": method if method in SECRET_METHODS else "none",
            "grant_types": list(GRANT_TYPES),
            "response_types": ["code"],
        }

    def generate_client_id(self, request: rfc6749.JsonRequest) -> str:
        return new_client_id()

    def generate_client_secret(
        self, request: rfc6749.JsonRequest, client_metadata: dict[str, Any] | None = None
    ) -> str | None:
        return new_key(Key.CLIENT_SECRET) if self.needs_client_secret(client_metadata or {}) else None

    def save_client(
        self, client_info: dict[str, Any], client_metadata: dict[str, Any], request: rfc6749.JsonRequest
    ) -> Client:
        secret = client_info.get("client_secret")
        client = Client(
            client_info["client_id"],
            client_metadata["client_name"],
            ClientKind.REGISTERED,
            self.server.store.now(),
            tuple(client_metadata["redirect_uris"]),
            digest(secret) if secret else None,
        )
        self.server.store.auth.save_client(client)
        return client


class Revocation(rfc7009.RevocationEndpoint[Any, Any, Any]):
    """Revoking either token of a sign-in ends all of that sign-in."""

    server: Issuer

    def query_token(self, token_string: str, token_type_hint: str) -> OAuthCredential | None:
        kind = CredentialKind.REFRESH if token_type_hint == "refresh_token" else CredentialKind.ACCESS
        return self.server.credential(token_string, kind)

    def revoke_token(self, token: OAuthCredential, request: Request) -> None:
        self.server.store.auth.revoke_family(token.record.client_id, token.record.family)
