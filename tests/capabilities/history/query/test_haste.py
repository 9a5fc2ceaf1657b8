"""Quick reads are made on the event loop, and whatever would hold it up goes to a thread."""

import sqlite3
import threading
from contextlib import ExitStack, closing

import pytest

from tests.capabilities.history.asking import Asker
from tests.support.stores import OWNER, T0, add_run, fresh_store
from turnlog.model.queries import CallFilter, RunFilter, Window
from turnlog.model.search import Snippet
from turnlog.storage import haste
from turnlog.storage.open import open_store


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(haste, "SECONDS", 3600)
    with closing(open_store(f"sqlite:///{tmp_path / 'turnlog.db'}")) as opened:
        add_run(opened, "run_1")
        opened.get_run(OWNER, "run_1")
        yield opened


def watch(store, method):
    """Where each call of the method that got its answer was made."""
    places, real, loop = [], getattr(store, method), threading.current_thread()

    def watched(*arguments, **named):
        answer = real(*arguments, **named)
        places.append("loop" if threading.current_thread() is loop else "thread")
        return answer

    setattr(store, method, watched)
    return places


async def ask(store, owns_loop=True, **arguments):
    asker = Asker(store, owns_loop=owns_loop)
    with closing(asker.signals):
        return await asker.list(**arguments)


async def test_a_late_read_is_repeated_on_a_thread_with_the_same_reply(store, monkeypatch):
    places = watch(store, "list_runs")
    quick = await ask(store)
    monkeypatch.setattr(haste, "SECONDS", -1)
    assert await ask(store) == quick
    assert places == ["loop", "thread"]


async def test_groups_and_the_loop_of_a_host_always_get_a_thread(store):
    groups, pages = watch(store, "group_runs"), watch(store, "list_runs")
    await ask(store, groupBy="status")
    await ask(store, owns_loop=False)
    assert groups == pages == ["thread"]


async def test_a_store_across_a_network_always_gets_a_thread(tmp_path):
    with fresh_store("postgres", tmp_path) as store:
        add_run(store, at=T0)
        places = watch(store, "list_runs")
        await ask(store)
    assert places == ["thread"]


@pytest.mark.timeout(30)
def test_an_endless_statement_is_broken_off_and_its_connection_serves_on(store, monkeypatch):
    def endless():
        with store.db.reading() as tx:
            drivers.append(tx.driver)
            monkeypatch.setattr(haste.time, "monotonic", lambda: float("inf"))
            tx.driver.execute("WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n FROM up) SELECT count(*) FROM up")

    drivers = []
    with pytest.raises(haste.TooSlowError):
        haste.attempt(endless)
    monkeypatch.undo()
    with store.db.reading() as tx:
        assert [tx.driver] == drivers
    assert store.get_run(OWNER, "run_1")


@pytest.mark.parametrize(
    "read",
    [
        lambda store: store.list_runs(OWNER, RunFilter(query="tea"), Window(limit=9)),
        lambda store: store.list_runs(OWNER, RunFilter(query="scones"), Window(limit=1)),
        lambda store: store.list_calls(OWNER, CallFilter(query="scones"), Window(limit=9), chars=9),
    ],
    ids=["runs", "a run's calls", "calls"],
)
def test_a_search_that_is_late_makes_no_more_snippets(store, read, monkeypatch):
    def slowly(snippet, texts):
        made.append(texts)
        monkeypatch.setattr(haste, "is_late", lambda: True)
        return real(snippet, texts)

    for _ in range(3):
        add_run(store, prompt="tea", calls=[{"result": "scones"}])
    made, real = [], Snippet.read
    monkeypatch.setattr(Snippet, "read", slowly)
    with pytest.raises(haste.TooSlowError):
        haste.attempt(lambda: read(store))
    assert len(made) == 1


def test_haste_waits_for_no_connection_and_opens_none(store):
    pool = store.db._readers
    with ExitStack() as stack:
        for _ in range(8):
            stack.callback(pool.give, pool.take())
            with pytest.raises(haste.TooSlowError):
                haste.attempt(lambda: store.get_run(OWNER, "run_1"))
    assert haste.attempt(lambda: store.get_run(OWNER, "run_1"))


def test_haste_leaves_a_fault_for_the_thread_to_explain(store):
    with closing(sqlite3.connect(store.db.path)) as other:
        other.execute("ALTER TABLE turnlog_runs RENAME TO gone")
    with pytest.raises(haste.TooSlowError):
        haste.attempt(lambda: store.get_run(OWNER, "run_1"))
