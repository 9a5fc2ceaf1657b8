"""The two OAuth grants, on Authlib, with its unsafe defaults replaced."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from authlib.oauth2 import rfc6749, rfc7636
from authlib.oauth2.rfc6749 import InvalidGrantError, InvalidScopeError, OAuth2Error

from turnlog.model.access import ALL_SCOPES, LOCAL_OWNER, Scope
from turnlog.model.clock import MINUTE
from turnlog.storage.auth import Client, Credential, CredentialKind
from turnlog.storage.contract import Store

from ..hosts import redirect_matches
from ..keys import Key, digest, new_family, new_key, same
from ..site import Site
from .metadata import AUTH_METHODS, GRANT_TYPES, known_scopes, scope_text

CODE_AGE = 5 * MINUTE

Request = rfc6749.OAuth2Request[Any, Any]


@dataclass(frozen=True)
class OAuthClient(rfc6749.ClientMixin):
    record: Client

    def get_client_id(self) -> str:
        return self.record.id

    def get_default_redirect_uri(self) -> str | None:
        return self.record.redirect_uris[0] if len(self.record.redirect_uris) == 1 else None

    def get_allowed_scope(self, scope: str | None) -> str:
        return scope_text(known_scopes(scope) or ALL_SCOPES)

    def check_redirect_uri(self, redirect_uri: str) -> bool:
        return any(redirect_matches(registered, redirect_uri) for registered in self.record.redirect_uris)

    def check_client_secret(self, client_secret: str) -> bool:
        return same(digest(client_secret), self.record.secret_hash or "")

    def check_endpoint_auth_method(self, method: str, endpoint: str) -> bool:
        return (method == "none") == (self.record.secret_hash is None)

    def check_response_type(self, response_type: str) -> bool:
        return response_type == "code"

    def check_grant_type(self, grant_type: str) -> bool:
        return grant_type in GRANT_TYPES


@dataclass(frozen=True)
class OAuthCredential(rfc6749.AuthorizationCodeMixin, rfc6749.TokenMixin):
    """A code or a token that a request presents."""

    record: Credential
    code_challenge_method = "S256"

    @property
    def code_challenge(self) -> str | None:
        return self.record.code_challenge

    def get_redirect_uri(self) -> str | None:
        return self.record.redirect_uri

    def get_scope(self) -> str:
        return scope_text(self.record.scopes)

    def check_client(self, client: OAuthClient) -> bool:
        return client.record.id == self.record.client_id


class InvalidTargetError(OAuth2Error):
    error = "invalid_target"


class Pkce(rfc7636.CodeChallenge):
    SUPPORTED_CODE_CHALLENGE_METHOD = ["S256"]  # noqa: RUF012 (Authlib's own type)

    def is_code_challenge_required(self, request: Request) -> bool:
        return True


class Issuer(rfc6749.AuthorizationServer[Any, Any, Any]):
    """What the grants need of their server."""

    store: Store
    site: Site

    def credential(self, key: str, kind: CredentialKind) -> OAuthCredential | None:
        """Finds a spent one too. Reuse is detected at the exchange, once the rest of the request has proved valid."""
        found = self.store.auth.credential(digest(key))
        if found and found[0].kind is kind and found[0].resource == self.site.resource:
            return OAuthCredential(found[0])
        return None

    def check_resource(self, parameters: Mapping[str, list[str]]) -> None:
        if not all(self.site.is_resource(url) for url in parameters.get("resource", ())):
            raise InvalidTargetError(f"This server issues tokens only for {self.site.resource}")


class CodeGrant(rfc6749.AuthorizationCodeGrant[Any, Any, Any]):
    """On approval, Authlib's `request.user` carries the set of scopes that the owner left ticked."""

    TOKEN_ENDPOINT_AUTH_METHODS = list(AUTH_METHODS)  # noqa: RUF012
    server: Issuer

    def validate_authorization_request_payload(self, redirect_uri: str) -> None:
        super().validate_authorization_request_payload(redirect_uri)
        self.server.check_resource(self.request.payload.datalist)

    def generate_authorization_code(self) -> str:
        return new_key(Key.CODE)

    def save_authorization_code(self, code: str, request: Request) -> None:
        scopes: frozenset[Scope] = request.user
        credential = Credential(
            digest(code),
            CredentialKind.CODE,
            request.client.record.id,
            new_family(),
            scopes,
            expires_at=self.server.store.now() + CODE_AGE,
            resource=self.server.site.resource,
            redirect_uri=request.payload.redirect_uri,
            code_challenge=request.payload.data["code_challenge"],
        )
        if not self.server.store.auth.approve(credential):
            raise rfc6749.InvalidClientError("The registration has expired.", redirect_uri=self.redirect_uri)

    def query_authorization_code(self, code: str, client: OAuthClient) -> OAuthCredential | None:
        self.server.check_resource(self.request.payload.datalist)
        found = self.server.credential(code, CredentialKind.CODE)
        return found if found and found.check_client(client) else None

    def authenticate_user(self, authorization_code: OAuthCredential) -> str:
        return LOCAL_OWNER

    def delete_authorization_code(self, authorization_code: OAuthCredential) -> None:
        """It was spent in the transaction that saved the tokens."""


class RefreshGrant(rfc6749.RefreshTokenGrant[Any, Any, Any]):
    TOKEN_ENDPOINT_AUTH_METHODS = list(AUTH_METHODS)  # noqa: RUF012
    server: Issuer

    def authenticate_refresh_token(self, refresh_token: str) -> OAuthCredential | None:
        self.server.check_resource(self.request.payload.datalist)
        if found := self.server.credential(refresh_token, CredentialKind.REFRESH):
            return found
        raise InvalidGrantError("The refresh token is unknown, expired or revoked. Sign in again.")

    def _validate_token_scope(self, token: OAuthCredential) -> None:
        """Hosts repeat what they first asked for, which may be more than is granted. They get what is granted.

        A later approval may have left this sign-in no scope at all, and that does not end it.
        """
        held = token.record.scopes
        granted = (known_scopes(self.request.payload.scope) or held) & held
        if held and not granted:
            raise InvalidScopeError(f"The owner granted only: {token.get_scope()}")
        self.request.scope = scope_text(granted)

    def issue_token(self, user: str, refresh_token: OAuthCredential) -> dict[str, Any]:
        return self.generate_token(user=user, scope=self.request.scope)

    def authenticate_user(self, refresh_token: OAuthCredential) -> str:
        return LOCAL_OWNER

    def revoke_old_credential(self, refresh_token: OAuthCredential) -> None:
        """It was spent in the transaction that saved the tokens."""
