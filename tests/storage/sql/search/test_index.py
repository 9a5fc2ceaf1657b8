"""The corners of the search index: runs too big for one document, and keys that are made of times."""

from contextlib import closing
from dataclasses import replace
from datetime import UTC
from itertools import count
from types import SimpleNamespace

import pytest
from sqlalchemy import text

from tests.capabilities.history.asking import refused
from tests.support import postgres
from tests.support.stores import OWNER, T0, a_call, add_run, finish, open_run, run_ids, update, whole_run
from turnlog.model.clock import DAY
from turnlog.model.errors import Code
from turnlog.model.filters import Match
from turnlog.model.queries import CallFilter, GroupBy, RunFilter, Window
from turnlog.storage.imports import Arrival
from turnlog.storage.open import open_store
from turnlog.storage.sql import search
from turnlog.storage.sql.engines import driver
from turnlog.storage.sql.search import fts, gin
from turnlog.storage.sql.write import batches


@pytest.fixture
def store(empty_url):
    with closing(open_store(empty_url)) as opened:
        yield opened


def test_a_run_too_big_for_one_document_is_found_like_any_other(store, monkeypatch):
    monkeypatch.setattr(batches, "WHOLE_RUN_BYTES", 100)
    calls = [{"result": f"filler word{place}", "paths": (f"src/{place}.py",)} for place in range(30)]
    whole = add_run(store, prompt="migrate", result="done", calls=calls)
    grown = open_run(store, at=T0 + 1, prompt="migrate")
    update(store, grown.id, calls=tuple(a_call(grown.id, **call) for call in calls))
    finish(store, grown.id, result="done")
    assert run_ids(store, query="migrate word3 word29 done", path="src/7.py") == [whole.id, grown.id]
    assert run_ids(store, query="migrate word30") == []
    page = store.list_runs(OWNER, RunFilter(query="word17"), Window(limit=1), count=True)
    assert (page.total, page.rows[0].snippet) == (2, "filler word17")
    store.delete(OWNER, [whole.id, grown.id])
    add_run(store, calls=[{"result": "other"}] * 30)
    assert run_ids(store, query="migrate") == run_ids(store, query="filler") == []


def test_times_outside_the_keys_range_keep_their_order_and_count(store):
    times = [-5000, -1, 0, 1, T0, (1 << 42) - 1, 1 << 42, 1 << 45]
    for at in reversed(times):
        add_run(store, f"run_{at}", at=at, prompt="needle")
    seen, after = [], None
    while rows := store.list_runs(OWNER, RunFilter(query="needle"), Window(limit=1, after=after)).rows:
        after = rows[0].run.created_at, rows[0].run.id
        seen.append(after[0])
    assert seen == times[::-1]
    assert (
        store.list_runs(OWNER, RunFilter(query="needle", since=-1, until=1 << 42), Window(limit=1), count=True).total
        == 6
    )


def test_an_import_of_more_than_one_group_of_documents_is_indexed_and_replaced_whole(store, monkeypatch):
    monkeypatch.setattr(driver, "_FTS_GROUP", 3)
    ids = [f"run_{place}" for place in range(7)]
    for word, replaces in (("before", False), ("after", True)):
        arrivals = [Arrival(whole_run(id, calls=[{"result": word}]), None, replaces) for id in ids]
        store.imports.commit(OWNER, "mac_desk", arrivals, [], [])
        assert run_ids(store, query=word) == ids
    assert run_ids(store, query="before") == []


def test_a_commit_of_more_than_one_group_of_documents_is_indexed_and_replaced_whole(store, monkeypatch):
    monkeypatch.setattr(driver, "_FTS_GROUP", 3)
    monkeypatch.setattr(driver, "_FEW_DOCUMENTS", 2)
    run = open_run(store)
    calls = [a_call(run.id, result="before") for _ in range(7)]
    for word in ("before", "after"):
        update(store, run.id, calls=tuple(replace(call, result=word) for call in calls))
        ids = [row.call.id for row in store.list_calls(OWNER, CallFilter(query=word), Window(limit=9), chars=0)]
        assert sorted(ids) == sorted(each.call.id for each in calls)
    assert not store.list_calls(OWNER, CallFilter(query="before"), Window(limit=9), chars=0)


def test_on_sqlite_a_prefix_finds_any_number_of_words_until_its_time_is_up(url, monkeypatch):
    monkeypatch.setattr(fts, "COMPLETIONS", 128)
    with closing(open_store(url)) as store:
        ids = [add_run(store, at=T0 + n, prompt=f"word{n:03}x other{n % 2}").id for n in range(fts.COMPLETIONS + 1)]
        assert run_ids(store, query="word", match=Match.PREFIX) == ids
        assert run_ids(store, query="word1 other", match=Match.PREFIX) == ids[100:]
        store.delete(OWNER, ids[:1])
        assert run_ids(store, query="word", match=Match.PREFIX) == ids[1:]
        monkeypatch.setattr(search, "PREFIX_SECONDS", 0)
        with refused(Code.LIMIT_EXCEEDED, "Type more"):
            run_ids(store, query="word", match=Match.PREFIX)
        assert run_ids(store, query="other0 other1", match=Match.ANY) == ids[1:]


def test_on_postgres_a_prefix_that_takes_too_long_is_refused(monkeypatch):
    monkeypatch.setattr(search, "PREFIX_SECONDS", 0.05)
    with postgres.shared().database() as url, closing(open_store(url)) as store, closing(open_store(url)) as other:
        run = add_run(store, prompt="decided")
        with other.db.write() as connection:
            connection.execute(text("LOCK TABLE turnlog_search_runs"))
            with refused(Code.LIMIT_EXCEEDED, "Narrow it"):
                run_ids(store, query="decide", match=Match.PREFIX)
        assert run_ids(store, query="decided") == [run.id]


def test_on_postgres_the_statements_of_a_search_by_prefix_share_its_time(monkeypatch):
    monkeypatch.setattr(gin, "time", SimpleNamespace(monotonic=count().__next__))  # a second passes at each look
    monkeypatch.setattr(search, "PREFIX_SECONDS", 10)
    with postgres.shared().database() as url, closing(open_store(url)) as store:
        ids = [add_run(store, at=T0 + day * DAY, prompt="decided").id for day in range(10)]
        assert run_ids(store, query="decide", match=Match.PREFIX) == ids
        with refused(Code.LIMIT_EXCEEDED, "Narrow it"):
            store.group_runs(OWNER, RunFilter(query="decide", match=Match.PREFIX), GroupBy.DAY, UTC)
        assert len(store.group_runs(OWNER, RunFilter(query="decided"), GroupBy.DAY, UTC)) == len(ids)
