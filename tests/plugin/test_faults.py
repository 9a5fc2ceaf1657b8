"""Whatever the store does, the host's tools work."""

import threading

import anyio
import anyio.to_thread
import pytest
from mcp import Client

from tests.history.asking import refused
from tests.history.faults import FaultyStore, eventually
from tests.plugin.hosts import call, host
from tests.support import postgres
from turnlog.capabilities.history import writer
from turnlog.model.errors import Code, TurnlogError
from turnlog.server.plugin import service


async def echoes(client, count):
    for number in range(count):
        assert (await client.call_tool("nested", {"text": str(number)})).is_error is False


async def test_calls_made_while_the_store_is_down_are_recorded_once_it_is_back(caplog):
    store = FaultyStore()
    server, history = host(store)
    async with Client(server) as client:
        store.down = True
        await echoes(client, 3)
        assert (await call(client, "history_list"))["total"] == 0
        store.down = False
        assert (await call(client, "history_list", status="completed"))["total"] == 3
    assert history.lost == 0
    assert "held up" in caplog.text


async def test_a_store_that_hangs_stalls_no_tool_and_the_backlog_stays_bounded(monkeypatch, caplog):
    monkeypatch.setattr(writer, "BACKLOG_UPDATES", 5)
    store = FaultyStore()
    server, history = host(store)
    async with Client(server) as client:
        store.flowing.clear()
        await echoes(client, 1)
        assert await anyio.to_thread.run_sync(store.entered.wait, 60)
        await echoes(client, 19)
        store.flowing.set()
        recorded = await call(client, "history_list")
    assert {row["status"] for row in recorded["runs"]} == {"completed"}
    assert recorded["total"] <= 6 and recorded["total"] + history.lost >= 20
    assert "too far behind" in caplog.text and f"Lost in all: {history.lost}" in caplog.text


async def test_shutdown_does_not_wait_for_ever_and_counts_what_it_leaves(monkeypatch):
    monkeypatch.setattr(writer, "PATIENCE_SECONDS", 0.05)
    store = FaultyStore()
    server, history = host(store)
    async with Client(server) as client:
        store.flowing.clear()
        await echoes(client, 2)
    assert history.lost == 2
    store.flowing.set()


async def test_a_run_that_the_store_refuses_is_counted_and_takes_no_other_with_it():
    store = FaultyStore()
    store.refusing = {"nested"}
    server, history = host(store)
    async with Client(server) as client:
        await echoes(client, 1)
        await client.call_tool("echo", {"text": "a"})
        assert [row["name"] for row in (await call(client, "history_list"))["runs"]] == ["echo"]
    assert history.lost == 1


async def test_a_server_starts_without_its_store_and_records_once_that_is_up(monkeypatch):
    up = threading.Event()

    def open_store(url):
        if not up.is_set():
            raise TurnlogError(Code.STORAGE_UNAVAILABLE, "Connection refused.")
        return FaultyStore()

    monkeypatch.setattr(service, "open_store", open_store)
    monkeypatch.setattr(service, "RETRY_SECONDS", 0.02)
    server, history = host("postgresql://db/shop")
    async with Client(server) as client:
        await echoes(client, 2)
        assert (await call(client, "history_list"))["error"]["retryable"] is True
        up.set()
        await anyio.to_thread.run_sync(eventually, lambda: history._service.opened)
        await echoes(client, 1)
        assert ((await call(client, "history_list"))["total"], history.lost) == (1, 2)


async def test_a_url_that_can_never_work_stops_the_server():
    with refused("invalid_request", "sqlite:///history.db"):
        async with host("mysql://db")[1].extension_lifespan():
            pytest.fail("it started")


@pytest.mark.parametrize("owner", [lambda request: None, lambda request: "a\0", lambda request: {}["tenant"]])
async def test_a_request_whose_owner_is_unknown_works_but_joins_nobodys_history(owner):
    store = FaultyStore()
    server, history = host(store, owner=owner)
    async with Client(server) as client:
        await echoes(client, 1)
        assert "error" in await call(client, "history_list")
    assert (store.owners(), history.lost) == ([], 1)


async def test_no_thread_outlives_the_server(tmp_path):
    before = set(threading.enumerate())
    async with Client(host(f"sqlite:///{tmp_path}/history.db")[0]) as client:
        await echoes(client, 1)
    eventually(lambda: not [each for each in set(threading.enumerate()) - before if each.name.startswith("turnlog")])


async def test_replicas_share_postgresql_and_outlive_its_outage(monkeypatch):
    monkeypatch.setattr(service, "RETRY_SECONDS", 0.05)
    with postgres.Server() as database, database.database() as url:
        (early, early_history), (late, late_history) = host(url), host(url)
        async with Client(early) as first:
            await echoes(first, 1)
            assert (await call(first, "history_list"))["total"] == 1
            database.stop()
            async with Client(late) as second:
                await echoes(first, 2)
                await echoes(second, 1)
                assert (await call(first, "history_list"))["error"]["code"] == "storage_unavailable"
                database.start()
                await anyio.to_thread.run_sync(eventually, lambda: late_history._service.opened)
                await anyio.to_thread.run_sync(eventually, lambda: not early_history._service.opened.history.behind)
                assert (await call(second, "history_list", status="completed"))["total"] == 3
    assert (early_history.lost, late_history.lost) == (0, 1)
