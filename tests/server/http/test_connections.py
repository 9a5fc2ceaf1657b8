"""Connections that send nothing, or too little, are bounded in number and in time."""

import socket
from contextlib import ExitStack, suppress

import anyio
import psutil
import pytest

from tests.support.server import PATIENCE, TURNLOG
from tests.support.web import served
from turnlog.server.http import connections, serving

HEALTH = b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n"
POST = b"POST /oauth/register HTTP/1.1\r\nhost: localhost\r\ncontent-length: 60000\r\n\r\n"


def connect(server):
    return anyio.connect_tcp("127.0.0.1", int(server.url.rpartition(":")[2]))


async def until_closed(stream):
    received = b""
    with anyio.fail_after(PATIENCE), suppress(anyio.BrokenResourceError):
        async for data in stream:
            received += data
    return received


async def test_a_client_that_stalls_at_any_point_is_hung_up_on(server, monkeypatch):
    monkeypatch.setattr(connections, "REQUEST_SECONDS", 0.2)
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0.2)

    async def stall(sent):
        async with await connect(server) as stream:
            await stream.send(sent)
            assert (await until_closed(stream)).count(b"200 OK") == sent.count(HEALTH)

    async with anyio.create_task_group() as tasks:
        for sent in (b"", b"\r\n", HEALTH[:20], POST, POST + b"{", HEALTH, HEALTH + b"\r\n"):
            tasks.start_soon(stall, sent)


async def test_a_head_without_end_is_hung_up_on(server, monkeypatch):
    monkeypatch.setattr(connections, "REQUEST_SECONDS", 10 * PATIENCE)
    async with await connect(server) as stream:
        with pytest.raises(anyio.BrokenResourceError):
            await stream.send(HEALTH[:-2] + b"x: " + b"y" * 50_000_000)


async def test_a_request_that_is_being_served_is_never_closed_for_time_or_room(monkeypatch):
    monkeypatch.setattr(serving, "most_connections", lambda: 2)
    async with served(database_url="memory://") as server:
        arrived, go = anyio.Semaphore(0), anyio.Event()

        async def slow(scope, receive, send):
            arrived.release()
            await go.wait()
            await healthz(scope, receive, send)

        paths = server.app.asgi._app._opened
        healthz, paths["/healthz"] = paths["/healthz"], slow
        async with await connect(server) as silent, await connect(server) as first, await connect(server) as second:
            assert await until_closed(silent) == b""
            monkeypatch.setattr(connections, "REQUEST_SECONDS", -1)
            for stream in (first, second):
                await stream.send(HEALTH)
                await arrived.acquire()
            async with await connect(server) as third:
                assert b"503" in await until_closed(third)
            go.set()
            assert [b"200 OK" in await stream.receive() for stream in (first, second)] == [True, True]


@pytest.mark.parametrize(("hard", "most"), [(256, 64), (512, 256)])
async def test_silent_connections_leave_descriptors_for_runs(home, hard, most):
    token = home.token()
    limited = ("sh", "-c", f'ulimit -Sn 256 && ulimit -Hn {hard} && exec "$@"', "sh", *TURNLOG)
    with home.serve(program=limited) as server, ExitStack() as silent:
        address = ("127.0.0.1", int(server.base_url.rpartition(":")[2]))
        for _ in range(600):
            silent.enter_context(socket.create_connection(address))
        async with server.host(token) as host:
            run = await host.start("WRITE a.txt text")
            held = len(psutil.Process(server.process.pid).net_connections("tcp")) - 1
        assert (run["status"], run["receipt"]["files"][0]["path"]) == ("completed", "a.txt")
        assert most // 2 < held <= most
