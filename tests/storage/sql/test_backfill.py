"""Runs that 0.1.0 stored become searchable by their words and errors."""

import time
from contextlib import closing, contextmanager

import pytest

from tests.capabilities.history.asking import TESTER
from tests.capabilities.history.query.transcripts.test_transcripts import (
    STORY,
    TOLD,
    as_released,
    play,
    told,
    turn_page,
)
from tests.released import archives, state
from tests.released.releases import DATA
from tests.support import postgres
from tests.support.stores import ALL, OWNER, T0, add_run, add_turn, run_ids
from turnlog import Logbook
from turnlog.capabilities.history.query.arguments import ListArguments
from turnlog.capabilities.history.query.queries import Queries
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.capabilities.history.upkeep.backfill import backfill_for
from turnlog.model.queries import RunFilter
from turnlog.storage.open import open_store
from turnlog.storage.sql import backfill
from turnlog.storage.sql.copies.transfer import copy_history
from turnlog.storage.sql.write import batches


def search(store, query, **more):
    return Queries(store, None, Redactor()).list_runs(TESTER, ListArguments.parse({"query": query, **more}))


@contextmanager
def released(tmp_path, backend):
    with state.empty_home(tmp_path, backend) as home:
        archives.unpack(DATA / "0.1.0" / f"{backend}.tar.gz", home)
        yield state.database_of(home)


def as_if_upgraded(store):
    store.restart_backfill()


@pytest.mark.parametrize("backend", archives.BACKENDS)
def test_the_releases_own_errors_are_found_after_a_backfill_that_is_cut_off_at_each_step(
    tmp_path, backend, monkeypatch
):
    monkeypatch.setattr(backfill, "_RUNS_AT_ONCE", 10)
    with released(tmp_path, backend) as url:
        with closing(open_store(url)) as store:
            runs = [row.run for row in store.list_runs(OWNER, RunFilter(), ALL).rows]
            failed = [run for run in runs if run.error]
            assert any(run.id not in run_ids(store, query=run.error.message) for run in failed)
            for reply in (search(store, "the"), search(store, "the", groupBy="status")):
                assert "may be incomplete" in reply["next"]
            assert "incomplete" not in search(store, None).get("next", "")
        for _ in runs:
            with closing(open_store(url)) as store:
                if not store.backfill():
                    break
        with closing(open_store(url)) as store:
            assert "incomplete" not in search(store, "the").get("next", "")
            assert all(run.id in run_ids(store, query=run.error.message) for run in failed)
            assert [row.run for row in store.list_runs(OWNER, RunFilter(), ALL).rows] == runs


@pytest.mark.parametrize("whole_bytes", [0, batches.WHOLE_RUN_BYTES])
def test_words_are_read_back_indexed_once_and_leave_the_index_with_their_run(empty_url, monkeypatch, whole_bytes):
    monkeypatch.setattr(batches, "WHOLE_RUN_BYTES", whole_bytes)
    with closing(open_store(empty_url)) as store:
        assert not store.needs_backfill()
        play(store, STORY, change=as_released)
        add_turn(store, "ses_1", "run_2", at=T0 + 1)
        add_run(store, "run_3", owner="other", trigger="import", output="I will look.\nDone.", result="Done.")
        add_run(store, "run_4", trigger="tool", output="look")
        before = told(turn_page(store).turns[0])
        assert set(before) == set(TOLD)
        assert run_ids(store, query="look") == []

        for _ in range(2):
            as_if_upgraded(store)
            assert not backfill_for(store, 60, lambda _: None)
            assert told(turn_page(store).turns[0]) == before
            assert run_ids(store, query="look pytest") == run_ids(store, query="look") == ["run_1"]
            assert run_ids(store, owner="other", query="look") == ["run_3"]

        store.delete(OWNER, ["ses_1"])
        add_run(store, "run_5")
        add_run(store, "run_6")
        assert [search(store, word)["total"] for word in ("look", "pytest")] == [0, 0]


def test_a_run_that_is_redacted_again_meanwhile_is_not_passed_over(empty_url):
    with closing(open_store(empty_url)) as store:
        play(store, STORY, change=as_released)
        as_if_upgraded(store)
        assert store.rewrite(OWNER, "run_1", Redactor(["first"]).text)
        assert not backfill_for(store, 60, lambda _: None)
        assert (run_ids(store, query="look"), run_ids(store, query="first")) == (["run_1"], [])


def test_a_copy_takes_the_need_along_and_an_embedding_program_meets_it(store):
    play(store, STORY, change=as_released)
    as_if_upgraded(store)
    with postgres.shared().database() as url, closing(open_store(url)) as target:
        copy_history(store, target)
        assert target.needs_backfill()
        with Logbook(target) as logbook:
            deadline = time.monotonic() + 30
            while "incomplete" in logbook.list(query="look").get("next", "") and time.monotonic() < deadline:
                pass
            assert [row["id"] for row in logbook.list(query="look")["runs"]] == ["run_1"]
