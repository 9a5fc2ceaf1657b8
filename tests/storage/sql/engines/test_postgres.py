import queue
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from tests.support import postgres
from tests.support.stores import (
    LEASE,
    MACHINE,
    OWNER,
    add_run,
    finish,
    queue_turn,
    run_ids,
    start_turn,
    text_of,
    update,
)
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.records import Part
from turnlog.model.states import RunStatus
from turnlog.model.updates import Append
from turnlog.storage.contract import EVERYTHING
from turnlog.storage.open import open_store


@pytest.fixture
def url():
    with postgres.shared().database() as fresh:
        yield fresh


def refusal(url):
    with pytest.raises(TurnlogError) as caught:
        open_store(url)
    assert "hunter2" not in caught.value.message and "\n" not in caught.value.message
    return caught.value.message


def test_the_test_servers_own_order_is_not_bytewise():
    assert postgres.shared().run("SELECT 'a' < 'B'") == [(True,)]


def test_a_restart_of_the_server_costs_nothing_but_the_calls_during_it():
    heard = queue.Queue()
    with postgres.Server() as server, closing(open_store(server.url())) as store:
        run = start_turn(store)
        update(store, run.id, appends=(Append(Part.OUTPUT, 0, "before "),))
        store.subscribe(heard.put)
        server.stop()
        with pytest.raises(TurnlogError, match=f"127.0.0.1:{server.port}") as caught:
            finish(store, run.id)
        assert (caught.value.code, caught.value.failure.retryable) == (Code.STORAGE_UNAVAILABLE, True)
        server.start()
        assert heard.get(timeout=60) == EVERYTHING
        with closing(open_store(server.url())) as other:
            update(other, run.id, appends=(Append(Part.OUTPUT, 7, "after"),))
        assert heard.get(timeout=60) == run.id
        # Its idle readers are still those from before the restart.
        assert text_of(store, run.id, Part.OUTPUT) == "before after"
        assert finish(store, run.id).status is RunStatus.COMPLETED


def test_the_clock_is_the_databases(url, monkeypatch):
    true = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: true() + 3600 * 10**9)
    with closing(open_store(url)) as store:
        assert abs(store.now() - true() // 10**6) < 60_000


def test_many_threads_share_few_connections(store, url):
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda _: add_run(store), range(32)))
    [(used,)] = postgres.shared().run(f"SELECT count(*) FROM pg_stat_activity WHERE datname = '{url.split('/')[-1]}'")
    assert used <= 7
    assert len(run_ids(store)) == 32


def test_a_claim_passes_over_a_locked_run(store, url):
    locked, free = queue_turn(store), queue_turn(store)
    with psycopg.connect(url) as other:
        other.execute("SELECT 1 FROM turnlog_runs WHERE id = %s FOR UPDATE", (locked.id,))
        assert [run.id for run in store.claim_turns(OWNER, MACHINE, LEASE, 4) if run.lease_id] == [free.id]
    assert all(run.lease_id for run in store.claim_turns(OWNER, MACHINE, LEASE, 4))


def test_output_is_recorded_while_another_write_holds_the_owners_lock(store):
    run = start_turn(store)
    with store.db.write(OWNER):
        thread = threading.Thread(
            target=update, args=(store, run.id), kwargs={"appends": (Append(Part.OUTPUT, 0, "x"),)}
        )
        thread.start()
        thread.join()
    assert text_of(store, run.id, Part.OUTPUT) == "x"


def test_a_wrong_password_is_named_and_hidden():
    assert "password authentication failed" in refusal(postgres.shared().url().replace(postgres.PASSWORD, "hunter2"))


def test_a_missing_database_is_named():
    assert '"nowhere" does not exist' in refusal(postgres.shared().url("nowhere"))


def test_an_unreachable_server_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{unused.getsockname()[1]}"
        assert f"PostgreSQL at {place}/x cannot be used" in refusal(f"postgresql://me:hunter2@{place}/x")


@pytest.mark.parametrize(
    "password", ["a@hunter2", "a/hunter2", "hunter2%zz", "a=b@hunter2", "a?hunter2=@", "a/b?hunter2=c", "a@b?hunter2=c"]
)
def test_a_password_that_breaks_the_url_is_not_shown(password):
    assert "malformed" in refusal(f"postgresql://me:{password}@127.0.0.1:{postgres.shared().port}/x")


@pytest.mark.parametrize("path", ["/{name}?", "?dbname={name}&"])
def test_the_query_may_hold_an_at_sign(path):
    with postgres.shared().database() as url:
        place, name = url.rpartition("@")[2].split("/")
        query = f"application_name=me@desk&user={postgres.USER}&password={postgres.PASSWORD}"
        for start in (f"postgresql://{place}", url.rpartition("/")[0]):
            whole = f"{start}{path.format(name=name)}{query}"
            with closing(open_store(whole)) as store, store.db.reading() as tx:
                assert tx.driver.execute("SHOW application_name").fetchone() == ("me@desk",)


@pytest.mark.parametrize("query", ["sslmod=require", "sslmod=a@b", "user=me@corp&sslmod=require"])
def test_an_unknown_parameter_is_named(query):
    message = refusal(f"postgresql://me:hunter2@127.0.0.1:{postgres.shared().port}/x?{query}")
    assert "'sslmod'. Did you mean 'sslmode'?" in message


def test_an_unknown_parameter_after_a_bare_host_is_not_taken_for_a_user():
    assert "'usr'. Did you mean 'user'?" in refusal("postgresql://127.0.0.1?usr=me@127.0.0.1")


def test_a_missing_driver_says_how_to_install_it(monkeypatch):
    url = postgres.shared().url().replace(postgres.PASSWORD, "hunter2")
    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert refusal(url).endswith(f"{sys.executable} -m pip install 'psycopg[binary]'")
    monkeypatch.setitem(sys.modules, "pip", None)
    assert refusal(url).endswith(f"uv pip install --python {sys.executable} 'psycopg[binary]'")


def test_a_database_that_cannot_hold_all_text_is_refused():
    postgres.shared().run("CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1' LOCALE_PROVIDER libc")
    assert "ENCODING 'UTF8'" in refusal(postgres.shared().url("latin"))
