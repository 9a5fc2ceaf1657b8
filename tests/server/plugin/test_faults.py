"""Whatever the store does, the host's tools work."""

import threading
from contextlib import closing

import anyio
import anyio.to_thread
import pytest
from mcp import Client

from tests.capabilities.history.asking import refused
from tests.capabilities.history.faults import FaultyStore, eventually
from tests.server.plugin.hosts import call, connected, host
from tests.support import postgres
from tests.support.stores import run_ids
from turnlog.capabilities.history import embedded
from turnlog.capabilities.history.record import writer
from turnlog.model.errors import Code, TurnlogError
from turnlog.storage import background
from turnlog.storage.open import open_store


async def echoes(client, count):
    for number in range(count):
        assert (await client.call_tool("nested", {"text": str(number)})).is_error is False


async def test_calls_made_while_the_store_is_down_are_recorded_once_it_is_back(any_host, caplog):
    store = FaultyStore()
    server, history = any_host(store)
    async with connected(server) as client:
        store.down = True
        await echoes(client, 3)
        assert (await call(client, "history_list"))["total"] == 0
        store.down = False
        assert (await call(client, "history_list", status="completed"))["total"] == 3
    assert history.lost == 0
    assert "held up" in caplog.text


async def test_a_store_that_hangs_stalls_no_tool_and_the_backlog_stays_bounded(monkeypatch, caplog):
    monkeypatch.setattr(embedded, "BACKLOG_RUNS", 5)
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


@pytest.mark.parametrize("made", [8, 14])
async def test_calls_that_found_room_while_the_store_hung_are_all_recorded_whole(made, monkeypatch):
    monkeypatch.setattr(embedded, "BACKLOG_BYTES", 96_000)  # ten of these calls
    store = FaultyStore()
    server, history = host(store)
    async with Client(server) as client:
        store.flowing.clear()
        await echoes(client, 1)
        assert await anyio.to_thread.run_sync(store.entered.wait, 60)
        for _ in range(made):
            await client.call_tool("echo", {"text": "x" * 3000})
        refused_at_once = history.lost
        store.flowing.set()
        rows = (await call(client, "history_list", name="echo", status="completed"))["runs"]
    assert history.lost == refused_at_once == max(0, made - 10)
    assert [row["toolCallCount"] for row in rows] == [1] * min(made, 10)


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


async def test_a_server_starts_without_its_store_and_its_calls_wait_until_that_is_up(monkeypatch, caplog):
    up, store = threading.Event(), FaultyStore()

    def open_store(url):
        if not up.is_set():
            raise TurnlogError(Code.STORAGE_UNAVAILABLE, "db.internal refused.")
        return store

    monkeypatch.setattr(background, "open_store", open_store)
    monkeypatch.setattr(background, "RETRY_SECONDS", 0.02)
    server, history = host("postgresql://db/shop")
    async with Client(server) as client:
        await echoes(client, 2)
        error = (await call(client, "history_list"))["error"]
        assert error["retryable"] is True and "db.internal" not in error["message"]
        up.set()
        assert await anyio.to_thread.run_sync(store.entered.wait, 60)
        assert ((await call(client, "history_list"))["total"], history.lost) == (2, 0)
    assert caplog.text.count("db.internal refused") == 1


async def test_a_store_that_hangs_on_opening_holds_up_neither_the_start_nor_a_tool(monkeypatch):
    answers = threading.Event()
    monkeypatch.setattr(background, "open_store", lambda url: answers.wait() and FaultyStore())
    monkeypatch.setattr(background, "FIRST_ATTEMPT_SECONDS", 3600)
    monkeypatch.setattr(background, "HEAD_START_SECONDS", 0.01)
    async with Client(host("postgresql://db/shop")[0]) as client:
        await echoes(client, 2)
        answers.set()
        assert (await call(client, "history_list", status="completed"))["total"] == 2


async def test_a_call_just_before_shutdown_is_stored_though_the_store_was_still_opening(
    any_host, tmp_path, monkeypatch
):
    monkeypatch.setattr(background, "HEAD_START_SECONDS", 0)
    for _ in range(2):
        async with connected(any_host(f"sqlite:///{tmp_path}/history.db")[0]) as client:
            await echoes(client, 1)
    with closing(open_store(f"sqlite:///{tmp_path}/history.db")) as store:
        assert len(run_ids(store, owner="local")) == 2


def test_a_url_that_can_never_work_is_refused_at_once():
    with refused("invalid_request", "sqlite:///history.db"):
        host("mysql://db")


@pytest.mark.parametrize("owner", [lambda request: None, lambda request: "a\0", lambda request: {}["tenant"]])
async def test_a_request_whose_owner_is_unknown_works_but_joins_nobodys_history(any_host, owner):
    store = FaultyStore()
    server, history = any_host(store, owner=owner)
    async with connected(server) as client:
        await echoes(client, 1)
        assert (await call(client, "history_list"))["error"]["code"] == "forbidden"
    assert (store.owners(), history.lost) == ([], 1)


async def test_no_thread_outlives_the_server(any_host, tmp_path):
    before = set(threading.enumerate())
    async with connected(any_host(f"sqlite:///{tmp_path}/history.db")[0]) as client:
        await echoes(client, 1)
    eventually(lambda: not [each for each in set(threading.enumerate()) - before if each.name.startswith("turnlog")])


async def test_replicas_share_postgresql_and_outlive_its_outage(monkeypatch):
    monkeypatch.setattr(background, "RETRY_SECONDS", 0.05)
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
                replicas = [each._recording.service.opened.history for each in (early_history, late_history)]
                await anyio.to_thread.run_sync(
                    eventually, lambda: not any(each.writer.backlog_runs for each in replicas)
                )
                assert (await call(second, "history_list", status="completed"))["total"] == 4
    assert (early_history.lost, late_history.lost) == (0, 0)
