"""The HTTP server inside the test's own process, and what a host and its owner do to sign in to it."""

import base64
import hashlib
import json
import secrets
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from html.parser import HTMLParser
from urllib.parse import parse_qsl, urlsplit

import httpx2

from turnlog.auth.oauth.documents import DocumentError
from turnlog.auth.passwords import set_password
from turnlog.auth.tokens import create_token
from turnlog.model.access import ALL_SCOPES
from turnlog.server.console import console_routes
from turnlog.server.http.app import App, open_app
from turnlog.server.http.serving import listen, serving
from turnlog.server.settings import load_settings
from turnlog.server.wiring.runtime import open_runtime
from turnlog.storage.leases import Role

PASSWORD = "correct horse battery"
CALLBACK = "http://127.0.0.1:3000/callback"


def http_client(url="", **options):
    return httpx2.AsyncClient(base_url=url, **{"timeout": 90, "trust_env": False, "verify": False} | options)


class Form(HTMLParser):
    """A page's first form, as a browser would submit it with its first button."""

    def __init__(self, html):
        super().__init__()
        self.action, self.fields, self._pressed = None, {}, False
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        if tag == "form":
            self.action = self.action or attributes["action"]
        ticked = attributes.get("type") != "checkbox" or "checked" in attributes
        if "name" in attributes and ((tag == "input" and ticked) or (tag == "button" and not self._pressed)):
            self.fields.setdefault(attributes["name"], []).append(attributes.get("value", ""))
        self._pressed |= tag == "button"


async def submit(http, page, headers=None, **fields):
    """Post the form of a fetched page, with the password unless `fields` says otherwise."""
    form = Form(page.text)
    assert form.action, page.text
    data = form.fields | {"password": PASSWORD} | fields
    return await http.post(page.url.join(form.action), data=data, headers=headers)


def answer_of(redirect):
    assert redirect.status_code == 303, redirect.text
    return dict(parse_qsl(urlsplit(redirect.headers["location"]).query))


async def approve_url(url):
    """Be the owner's browser: open an authorization URL, approve, and follow the redirect to the waiting host."""
    async with http_client(follow_redirects=True) as http:
        return await submit(http, await http.get(url))


@dataclass
class OAuthHost:
    """A host's side of OAuth, step by step. Any parameter can be replaced, or left out with None."""

    http: httpx2.AsyncClient
    client_id: str
    redirect_uri: str = CALLBACK
    credentials: dict = field(default_factory=dict)
    basic: tuple | None = None
    verifier: str = field(default_factory=lambda: secrets.token_urlsafe(48))

    def query(self, **changes):
        challenge = base64.urlsafe_b64encode(hashlib.sha256(self.verifier.encode()).digest()).decode().rstrip("=")
        query = {"response_type": "code", "client_id": self.client_id, "redirect_uri": self.redirect_uri}
        return _present(
            query | {"state": "s t&te", "code_challenge": challenge, "code_challenge_method": "S256"} | changes
        )

    async def ask(self, **changes):
        return await self.http.get("/oauth/authorize", params=self.query(**changes))

    async def code(self, **changes):
        return answer_of(await submit(self.http, await self.ask(**changes)))["code"]

    async def post(self, path, **fields):
        data = _present({"client_id": self.client_id} | self.credentials | fields)
        return await self.http.post(path, data=data, auth=self.basic)

    async def trade(self, code, **changes):
        fields = {"grant_type": "authorization_code", "redirect_uri": self.redirect_uri, "code_verifier": self.verifier}
        return await self.post("/oauth/token", code=code, **fields | changes)

    async def sign_in(self, **changes):
        return (await self.trade(await self.code(**changes))).raise_for_status().json()

    async def refresh(self, tokens, **changes):
        return await self.post(
            "/oauth/token", grant_type="refresh_token", refresh_token=tokens["refresh_token"], **changes
        )


def _present(fields):
    return {name: value for name, value in fields.items() if value is not None}


async def register(http, **metadata):
    metadata = {"client_name": "Test app", "redirect_uris": [CALLBACK], "token_endpoint_auth_method": "none"} | metadata
    reply = (await http.post("/oauth/register", json=metadata)).raise_for_status().json()
    host = OAuthHost(http, reply["client_id"], reply["redirect_uris"][0])
    if reply["token_endpoint_auth_method"] == "client_secret_basic":
        host.basic = (reply["client_id"], reply["client_secret"])
    elif reply["token_endpoint_auth_method"] == "client_secret_post":
        host.credentials = {"client_secret": reply["client_secret"]}
    return host


async def rpc(http, token, method="tools/list", params=None, headers=None, path="/mcp"):
    """One request in the handshake era, which a stateless server answers without the handshake."""
    sent = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": "2025-11-25"}
    sent |= {"Authorization": f"Bearer {token}"} if token else {}
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}
    return await http.post(path, json=body, headers=sent | (headers or {}))


def result_of(reply):
    text = reply.raise_for_status().text
    events = [line.removeprefix("data:") for line in text.splitlines() if line.startswith("data:")]
    return json.loads(events[-1] if events else text)["result"]


@dataclass
class Served:
    url: str
    app: App
    http: httpx2.AsyncClient
    documents: dict
    """The client documents that it can fetch, by URL. It reaches no others."""
    fetched: list

    @property
    def store(self):
        return self.app.web.runtime.store

    def token(self, name="script", scopes=ALL_SCOPES):
        return create_token(self.store, name, scopes)

    async def accepts(self, token):
        status = (await rpc(self.http, token, "ping")).status_code
        assert status in (200, 401)
        return status == 200


@asynccontextmanager
async def served(*, console=console_routes, documents=None, port=0, **flags):
    """It reads its settings from `TURNLOG_HOME`, which the test must have set."""
    documents, fetched = dict(documents or {}), []

    async def fetch(url):
        fetched.append(url)
        if url not in documents:
            raise DocumentError("Its host answered with status 404.")
        return json.dumps(documents[url]).encode()

    with listen("127.0.0.1", port) as listener:
        port = listener.getsockname()[1]
        settings, url = load_settings(port=port, **flags), f"http://127.0.0.1:{port}"
        async with open_runtime(settings, Role.SERVE) as runtime, open_app(runtime, console, fetch) as app:
            set_password(runtime.store.auth, PASSWORD, replace=False)
            async with serving(app, listener), http_client(url) as http:
                yield Served(url, app, http, documents, fetched)
