"""The Authlib authorization server, on the store. Every method blocks."""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import parse_qs

from authlib.oauth2 import rfc6749, rfc9207
from authlib.oauth2.rfc6749.requests import JsonPayload, OAuth2Payload
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response

from turnlog.model.access import LOCAL_OWNER, Scope
from turnlog.model.clock import DAY, HOUR, SECOND
from turnlog.storage.auth import Client, ClientKind, Credential, CredentialKind
from turnlog.storage.contract import Store

from ..hosts import redirect_refusal, split_url
from ..keys import Key, digest, new_key
from ..site import Site
from .grants import CodeGrant, Issuer, OAuthClient, OAuthCredential, Pkce, RefreshGrant, Request
from .metadata import known_scopes
from .registration import Registration, Revocation

logger = logging.getLogger(__name__)
logging.getLogger("authlib").setLevel(logging.INFO)  # its debug lines hold tokens

ACCESS_AGE = HOUR
REFRESH_AGE = 90 * DAY
REFRESH_GRACE = 120 * SECOND
"""Hosts refresh from several places at once. For this long, a spent refresh token still gives a new pair."""


@dataclass(frozen=True, slots=True)
class Consent:
    """A valid request for the owner's approval."""

    client: Client
    redirect_uri: str
    scopes: frozenset[Scope]
    grant: rfc6749.AuthorizationEndpointMixin[Any, Any]


@dataclass(frozen=True, slots=True)
class InvalidRequest:
    """A request that is invalid, and has no trusted address to be sent back to."""

    message: str


class _Parameters(OAuth2Payload):
    def __init__(self, encoded: bytes) -> None:
        self._lists = parse_qs(encoded.decode(errors="replace"))  # an empty value is an absent one

    @property
    def data(self) -> Mapping[str, str]:
        return {name: values[0] for name, values in self._lists.items()}

    @property
    def datalist(self) -> Mapping[str, list[str]]:
        return self._lists


class _SiteRequest(Request):
    """Its URL is the configured one, since behind a tunnel the real one is plain http."""

    def __init__(self, method: str, site: Site, encoded: bytes, headers: Headers | None = None) -> None:
        super().__init__(method, site.url, headers=headers)
        self.payload = _Parameters(encoded)

    @property
    def form(self) -> Mapping[str, str]:
        return self.payload.data


class _Json(JsonPayload):
    def __init__(self, body: bytes) -> None:
        self._body = body

    @property
    def data(self) -> Any:
        try:
            return json.loads(self._body)
        except (ValueError, RecursionError):
            return None


@dataclass
class _Iss(rfc9207.IssuerParameter):
    url: str

    def get_issuer(self) -> str:
        return self.url


def _new_pair(scope: str, request: Request | None = None, **_: object) -> dict[str, Any]:
    return {
        "token_type": "Bearer",
        "access_token": new_key(Key.ACCESS_TOKEN),
        "refresh_token": new_key(Key.REFRESH_TOKEN),
        "expires_in": ACCESS_AGE // SECOND,
        "scope": scope,
    }


class OAuthServer(Issuer):
    def __init__(self, store: Store, site: Site) -> None:
        super().__init__()
        self.store = store
        self.site = site
        self.register_token_generator("default", _new_pair)
        self.register_grant(CodeGrant, [Pkce()])
        self.register_grant(RefreshGrant)
        endpoints: list[Any] = [Registration, Revocation]
        for endpoint in endpoints:
            self.register_endpoint(endpoint)
        self.register_extension(_Iss(site.url))

    def register(self, body: bytes, headers: Headers) -> Response:
        request = rfc6749.JsonRequest("POST", self.site.url, headers)
        request.payload = _Json(body)
        response: Response = self.create_endpoint_response(Registration.ENDPOINT_NAME, request)
        return response

    def token(self, body: bytes, headers: Headers) -> Response:
        response: Response = self.create_token_response(_SiteRequest("POST", self.site, body, headers))
        return response

    def revoke(self, body: bytes, headers: Headers) -> Response:
        response: Response = self.create_endpoint_response("revocation", _SiteRequest("POST", self.site, body, headers))
        return response

    def consent(self, query: bytes) -> Consent | InvalidRequest | Response:
        """A `Response` takes the request's error back to its client."""
        request = _SiteRequest("GET", self.site, query)
        if not (client := self.query_client(request.payload.client_id or "")):
            return InvalidRequest("turnlog does not know this app. Remove turnlog from the app and add it again.")
        if not (uri := request.payload.redirect_uri or client.get_default_redirect_uri()):
            return InvalidRequest("The request has no redirect_uri.")
        # Checked again at each sign-in, since a document is never registered and the setting can change.
        if refusal := redirect_refusal(uri, self.site.redirect_hosts):
            return InvalidRequest(refusal)
        if not client.check_redirect_uri(uri):
            return InvalidRequest("The request's redirect_uri is not one that this app registered.")
        try:
            grant = self.get_consent_grant(request, end_user=LOCAL_OWNER)
        except rfc6749.OAuth2Error as error:
            if not error.redirect_uri:
                return InvalidRequest(error.get_error_description())
            response: Response = self.handle_error_response(request, error)
            return response
        return Consent(client.record, uri, known_scopes(request.scope), grant)

    def answer(self, consent: Consent, granted: frozenset[Scope]) -> Response:
        """The redirect with a code for these scopes. With none, it says that access was denied."""
        response: Response = self.create_authorization_response(consent.grant.request, granted or None, consent.grant)
        return response

    def query_client(self, client_id: str) -> OAuthClient | None:
        if not (client_id.isidentifier() or split_url(client_id)):
            return None
        client = self.store.auth.client(client_id)
        return OAuthClient(client) if client and client.kind is not ClientKind.TOKEN else None

    def save_token(self, token: dict[str, Any], request: Request) -> None:
        found: OAuthCredential = request.authorization_code or request.refresh_token
        old, now = found.record, self.store.now()
        refresh = Credential(
            digest(token["refresh_token"]),
            CredentialKind.REFRESH,
            old.client_id,
            old.family,
            old.scopes,
            expires_at=now + REFRESH_AGE,
            resource=old.resource,
        )
        access = replace(
            refresh,
            hash=digest(token["access_token"]),
            kind=CredentialKind.ACCESS,
            scopes=known_scopes(token["scope"]),
            expires_at=now + ACCESS_AGE,
        )
        is_code = old.kind is CredentialKind.CODE
        if not self.store.auth.exchange(old.hash, (access, refresh), grace=0 if is_code else REFRESH_GRACE):
            what = "code" if is_code else "refresh token"
            logger.warning("Signed out %r, which used a %s that was already spent.", request.client.record.name, what)
            raise rfc6749.InvalidGrantError(f"The {what} was already used, so its tokens are revoked. Sign in again.")

    def create_oauth2_request(self, request: Request) -> Request:
        return request

    def create_json_request(self, request: rfc6749.JsonRequest) -> rfc6749.JsonRequest:
        return request

    def handle_response(
        self, status: int | None, body: dict[str, Any] | str | None, headers: list[tuple[str, str]]
    ) -> Response:
        kind = JSONResponse if isinstance(body, dict) else Response
        return kind(body, status or 200, {"Cache-Control": "no-store", **dict(headers)})

    def send_signal(self, name: str, *args: Any, **kwargs: Any) -> None:
        """Authlib requires this method, but turnlog uses no signals."""
