"""The rules that are pure functions: addresses, redirects, documents and paths."""

import json

import pytest
from starlette.requests import HTTPConnection

from turnlog.auth.hosts import redirect_matches, redirect_refusal
from turnlog.auth.keys import Key, new_key, new_password
from turnlog.auth.login import local_path
from turnlog.auth.oauth.documents import DocumentError, check_url, is_public_address, parse_document
from turnlog.auth.oauth.metadata import clean_name
from turnlog.auth.owner import address_bucket
from turnlog.auth.site import Site
from turnlog.capabilities.history.redaction.redactor import Redactor

URL = "https://app.example/client.json"


@pytest.mark.parametrize("address", ["93.184.216.34", "8.8.8.8", "2606:4700::1111"])
def test_public_addresses(address):
    assert is_public_address(address)


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.169.254", "100.100.100.200"),
        *("224.0.0.1", "255.255.255.255", "198.18.0.1", "::1", "::", "fe80::1%eth0", "fd00:ec2::254", "ff0e::1"),
        *("::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::", "2001:0:a00:1::1", "fec0::1"),
    ],
)
def test_addresses_that_are_not_public(address):
    assert not is_public_address(address)


@pytest.mark.parametrize(
    "url",
    [
        *("http://app.example/c", "https://app.example", "https://app.example/", "https://me@app.example/c"),
        *("https://app.example/c#x", "https://app.example/a/../c", "https://app.example/%2e%2e/c", "https:///c"),
        *("https://app.example:port/c", "https://[::1/c", "https://app.example/c\n", f"https://a.example/{'c' * 600}"),
    ],
)
def test_bad_document_urls(url):
    with pytest.raises(DocumentError, match="Its address must"):
        check_url(url)


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (b"<html>", "not JSON"),
        (b"\xff\xfe\xfd", "not JSON"),
        (b"[" * 15_000, "not JSON"),
        ([], "client_id"),
        ({"client_id": URL + "x", "redirect_uris": ["http://localhost/"]}, "client_id"),
        ({"client_id": URL}, "redirect_uris"),
        ({"client_id": URL, "redirect_uris": "http://localhost/"}, "redirect_uris"),
        ({"client_id": URL, "redirect_uris": [7]}, "redirect_uris"),
    ],
    ids=range(8),
)
def test_bad_documents(document, cause):
    with pytest.raises(DocumentError, match=cause):
        parse_document(URL, document if isinstance(document, bytes) else json.dumps(document).encode(), 0)


def test_a_document_without_a_name_is_named_after_its_host():
    body = json.dumps({"client_id": URL, "redirect_uris": ["http://localhost/", "no url"]}).encode()
    client = parse_document(URL, body, 0)
    assert (client.name, client.redirect_uris) == ("app.example", ("http://localhost/",))


@pytest.mark.parametrize(
    ("uri", "cause"),
    [
        ("https://app.example/cb", "add 'app.example' to allowed_redirect_hosts"),
        ("https://claude.ai.app.example/cb", "allowed_redirect_hosts"),
        ("https://localhost.app.example/cb", "allowed_redirect_hosts"),
        ("myapp://callback/x", "add 'myapp://callback' to allowed_redirect_hosts"),
        ("myapp://claude.ai/x", "allowed_redirect_hosts"),
        ("myapp://localhost/x", "allowed_redirect_hosts"),
        ("http://claude.ai/cb", "must use https"),
        ("https://claude.ai@app.example/cb", "absolute ASCII URL"),
        ("https://app.example\\@claude.ai/cb", "absolute ASCII URL"),
        ("https://claude.ai/cb#x", "absolute ASCII URL"),
        ("https://claude.ai/cb\r\nSet-Cookie:x", "absolute ASCII URL"),
        ("https://сlaude.ai/cb", "absolute ASCII URL"),
        ("javascript://localhost/%0aalert(1)", "absolute ASCII URL"),
        ("//claude.ai/cb", "absolute ASCII URL"),
        ("", "absolute ASCII URL"),
    ],
)
def test_refused_redirects(uri, cause):
    assert cause in redirect_refusal(uri, ())


@pytest.mark.parametrize(
    ("uri", "entry"),
    [
        ("https://app.example/cb", "App.Example"),
        ("https://app.example:8443/cb", "https://app.example/cb"),
        ("myapp://callback/x", "myapp://callback"),
    ],
)
def test_the_setting_allows_a_redirect_host(uri, entry):
    assert redirect_refusal(uri, [entry]) is None


@pytest.mark.parametrize(
    ("registered", "asked", "matches"),
    [
        ("http://localhost/cb", "http://localhost:5000/cb", True),
        ("http://127.0.0.1:1/cb", "http://127.0.0.1:2/cb", True),
        ("http://[::1]/cb", "http://[::1]:2/cb", True),
        ("http://localhost/cb", "http://localhost:5000/cb/x", False),
        ("http://localhost/cb", "http://localhost:5000/cb?x=1", False),
        ("http://localhost/cb", "http://127.0.0.1/cb", False),
        ("https://claude.ai/cb", "https://claude.ai:8443/cb", False),
        ("https://claude.ai/cb", "https://claude.ai/cb/", False),
    ],
)
def test_redirects_match_exactly_but_for_a_loopback_port(registered, asked, matches):
    assert redirect_matches(registered, asked) is matches


def test_which_resources_are_ours():
    public, local = Site("https://desk.example"), Site("http://127.0.0.1:7878")
    assert all(map(public.is_resource, ["https://DESK.example/mcp/", "https://desk.example:443/mcp"]))
    others = ["https://desk.example", "https://desk.example/MCP", "https://desk.example/mcp#x", "http://[", "mcp"]
    assert not any(map(public.is_resource, [*others, "http://desk.example/mcp", local.resource]))
    assert local.is_resource("http://localhost:7878/mcp")
    assert not local.is_resource("http://localhost:7879/mcp")


@pytest.mark.parametrize("path", ["//app.example", "/\\app.example", "/\t/app.example", "https://app.example", "", "x"])
def test_a_login_never_leads_to_another_site(path):
    assert local_path(path) == "/"


def test_names_are_one_short_visible_line():
    assert clean_name(" My\n\tApp\x1b\x00\u202e\ud800 ") == "My App"
    assert (len(clean_name("x" * 999)), clean_name(7)) == (60, "")


def test_a_forwarded_address_counts_only_from_a_proxy_and_only_its_own_entry():
    def bucket(peer, forwarded=None):
        headers = [(b"x-forwarded-for", forwarded.encode())] if forwarded else []
        return address_bucket(HTTPConnection({"type": "http", "client": (peer, 1), "headers": headers}))

    assert bucket("127.0.0.1", "1.1.1.1, 8.8.8.8") == bucket("8.8.8.8", "9.9.9.9") != bucket("127.0.0.1")
    assert bucket("127.0.0.1", "nonsense") == bucket("127.0.0.1")
    assert bucket("2606:4700::1") == bucket("2606:4700::2") != bucket("2606:4701::1")


def test_redaction_knows_every_secret():
    for secret in (new_password(), *map(new_key, Key)):
        assert Redactor().text(f"it is {secret}.") == "it is [REDACTED]."
