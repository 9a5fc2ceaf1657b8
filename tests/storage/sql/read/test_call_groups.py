"""Calls are grouped from their figures, which must say what the calls' own records say."""

from contextlib import closing
from zoneinfo import ZoneInfo

import pytest
from sqlalchemy import select

from tests.released import archives
from tests.storage.sql.test_backfill import released
from tests.support import postgres
from tests.support.stores import ALL, OWNER, T0, a_call, add_run, finish, open_run, update
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.clock import HOUR
from turnlog.model.queries import CallFilter, CallGroupBy, RunFilter
from turnlog.model.records import ToolKind
from turnlog.model.states import CallStatus
from turnlog.storage.contract import Store
from turnlog.storage.open import open_store
from turnlog.storage.sql import backfill
from turnlog.storage.sql.copies.transfer import copy_history
from turnlog.storage.sql.read import call_groups, filters
from turnlog.storage.sql.tables.history import call_figures, calls

ZONE = ZoneInfo("America/Sao_Paulo")
LONG = "long/" * 20
FAILED = CallStatus.FAILED
CALLS = [
    {"kind": ToolKind.EXECUTE, "title": "cd api && pytest -q", "status": FAILED, "finished_at": T0 + 70},
    {"kind": ToolKind.EXECUTE, "title": "x" * 90, "finished_at": T0 - 5},
    {"name": LONG, "paths": (LONG, "a,b.py", "two\nlines", "a,b.py", "数据.py"), "finished_at": T0 + 9},
    {"name": "", "paths": ("",), "status": FAILED},
    {"name": "Read", "paths": ("a,b.py",)},
]
FILTERS = [
    {},
    {"since": T0 + 1, "until": T0 + 20 * HOUR},
    {"workspace": ("shop", LONG)},
    {"provider": ("codex",), "kind": (ToolKind.EXECUTE,)},
    {"name": (LONG, ""), "status": (FAILED,)},
    {"server_id": "5e"},
]


def fill(store):
    for number, more in enumerate(
        [{"workspace": "shop"}, {"workspace": LONG, "provider": "codex"}, {"server_id": "5e"}]
    ):
        add_run(store, f"run_{number}", at=T0 + 20 * HOUR * number, calls=CALLS, **more)
    add_run(store, at=T0 + 99 * HOUR, calls=[{"id": name, "at": T0 + 99 * HOUR} for name in ("call_b", "call_a")])
    add_run(store, at=T0 - 99 * HOUR, calls=[{"id": "call_" * 20, "name": "Once"}])
    add_run(store, owner="other", calls=CALLS)


def agree(store, owner=OWNER, **where):
    """The contract's own way decodes each call, as the memory store does."""
    for by in CallGroupBy:
        expected = Store.group_calls(store, owner, CallFilter(**where), by, ZONE)
        assert expected
        assert set(store.group_calls(owner, CallFilter(**where), by, ZONE)) == set(expected), (by, where)


def figures(store):
    with store.db.read() as connection:
        return connection.execute(select(call_figures)).all()


def refuse_decoding(monkeypatch):
    monkeypatch.setattr(filters, "_FEW_RUNS", 0)
    monkeypatch.setattr(call_groups, "grouped", lambda *_: pytest.fail("The calls were decoded."))


def test_figures_follow_their_calls_from_the_start_to_the_deletion(empty_url, monkeypatch):
    refuse_decoding(monkeypatch)
    with closing(open_store(empty_url)) as store:
        fill(store)
        for where in FILTERS:
            agree(store, **where)

        open_run(store, "run_live")
        secret = {"kind": ToolKind.EXECUTE, "title": "./hunter2hunter2", "paths": ("hunter2hunter2", "hunter2secret")}
        for change in ({"status": CallStatus.RUNNING}, {"status": CallStatus.RUNNING, "at": T0 + 3, **secret}):
            update(store, "run_live", calls=(a_call("run_live", "call_live", **change),))
            agree(store)
        finish(store, "run_live")
        assert "hunter2" in str(figures(store))
        assert store.rewrite(OWNER, "run_live", Redactor(secret["paths"]).text)
        assert "hunter2" not in str(figures(store))
        groups = store.group_calls(OWNER, CallFilter(), CallGroupBy.PATH, ZONE)
        assert [each.calls for each in groups if each.latest_call_id == "call_live"] == [1]
        agree(store)

        with store.db.write() as connection:
            connection.execute(calls.update().where(calls.c.owner == OWNER).values(record="{"))
        store.delete(OWNER, [row.run.id for row in store.list_runs(OWNER, RunFilter(), ALL).rows])
        assert {row.owner for row in figures(store)} == {"other"}
        agree(store, "other")


@pytest.mark.parametrize("backend", archives.BACKENDS)
def test_the_releases_calls_are_grouped_rightly_at_each_step_of_the_backfill(tmp_path, backend, monkeypatch):
    monkeypatch.setattr(backfill, "_RUNS_AT_ONCE", 20)
    with released(tmp_path, backend) as url, closing(open_store(url)) as store:
        assert figures(store) == []
        everything = OWNER, CallFilter(), CallGroupBy.PROGRAM, ZONE
        assert store.group_calls(*everything)
        add_run(store, at=T0 - 9999 * HOUR, calls=CALLS)
        expected = set(Store.group_calls(store, *everything))
        while store.backfill():
            assert set(store.group_calls(*everything)) == expected
        refuse_decoding(monkeypatch)
        agree(store)


def test_a_copy_has_figures_whether_or_not_its_source_had(store, monkeypatch):
    refuse_decoding(monkeypatch)
    fill(store)
    with store.db.write() as connection:
        connection.execute(call_figures.delete().where(call_figures.c.started_at > T0 + HOUR))
    with postgres.shared().database() as url, closing(open_store(url)) as target:
        copy_history(store, target)
        agree(target)
