"""The real document fetcher, against a TLS server of the test's own on loopback."""

import asyncio
import ssl
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import httpx2
import pytest

from tests.support.tls import self_signed
from turnlog.auth.oauth import documents
from turnlog.auth.oauth.documents import MAX_DOCUMENT_BYTES, DocumentError, Documents, fetch_public
from turnlog.storage.memory import MemoryStore

REPLIES = {
    b"/good": b"200 OK\r\nContent-Length: 2\r\n\r\n{}",
    b"/moved": b"302 Found\r\nLocation: /good\r\n\r\n",
    b"/large": b"200 OK\r\n\r\n" + b" " * (MAX_DOCUMENT_BYTES + 1),
}


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return self_signed(tmp_path_factory.mktemp("tls"))


@pytest.fixture
async def publisher(certificate, monkeypatch):
    async def reply(reader, writer):
        requests.append(head := await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 " + REPLIES[head.split()[1]])
        writer.close()
        with suppress(OSError):
            await writer.wait_closed()

    requests, context = [], ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    trusted = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusted.load_verify_locations(certificate)
    monkeypatch.setattr(httpx2, "AsyncClient", partial(httpx2.AsyncClient, verify=trusted))
    async with await asyncio.start_server(reply, "127.0.0.1", ssl=context) as listener:
        yield SimpleNamespace(port=listener.sockets[0].getsockname()[1], requests=requests)


async def test_a_private_address_is_never_contacted(publisher):
    with pytest.raises(DocumentError, match="public address"):
        await fetch_public(f"https://localhost:{publisher.port}/good")
    assert publisher.requests == []


async def test_a_public_one_is_read_by_its_name_with_no_redirect_and_a_cap(publisher, monkeypatch):
    monkeypatch.setattr(documents, "is_public_address", lambda address: True)
    host = f"localhost:{publisher.port}"
    assert await fetch_public(f"https://{host}/good") == b"{}"
    assert f"Host: {host}\r\n".encode() in publisher.requests[0]
    for url, cause in [
        (f"https://{host}/moved", "status 302"),
        (f"https://{host}/large", "larger than 16 KiB"),
        (f"https://127.0.0.1:{publisher.port}/good", "could not be reached"),  # not the certificate's name
    ]:
        with pytest.raises(DocumentError, match=cause):
            await fetch_public(url)
    assert len(publisher.requests) == 3


async def test_a_silent_host_is_given_up_on(monkeypatch):
    monkeypatch.setattr(documents, "FETCH_SECONDS", 0)
    with pytest.raises(DocumentError, match="did not answer"):
        await Documents(MemoryStore(), lambda url: asyncio.Event().wait()).load("https://app.example/client.json")
