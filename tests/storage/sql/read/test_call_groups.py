"""Calls are grouped from their figures, which must say what the calls' own records say."""

import random
from contextlib import closing
from itertools import product
from zoneinfo import ZoneInfo

import pytest
from sqlalchemy import select

from tests.released import archives
from tests.storage.sql.test_backfill import released
from tests.support import postgres
from tests.support.stores import ALL, OWNER, T0, a_call, add_run, finish, open_run, update
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.calls.groups import call_place
from turnlog.model.clock import HOUR
from turnlog.model.queries import CallFilter, CallGroupBy, GroupWindow, RunFilter, Window
from turnlog.model.records import ToolKind
from turnlog.model.states import CallStatus
from turnlog.storage.contract import Store
from turnlog.storage.open import open_store
from turnlog.storage.sql import backfill
from turnlog.storage.sql.copies.transfer import copy_history
from turnlog.storage.sql.read import call_groups, filters
from turnlog.storage.sql.tables.history import call_figures, calls

ZONE = ZoneInfo("America/Sao_Paulo")
WHOLE = GroupWindow(limit=999)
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
    {"provider": ("codex",)},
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
        asked = owner, CallFilter(**where), by, ZONE, WHOLE
        expected = Store.group_calls(store, *asked)
        assert expected
        assert set(store.group_calls(*asked)) == set(expected), (by, where)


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
        groups = store.group_calls(OWNER, CallFilter(), CallGroupBy.PATH, ZONE, WHOLE)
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
        everything = OWNER, CallFilter(), CallGroupBy.PROGRAM, ZONE, WHOLE
        assert store.group_calls(*everything)
        add_run(store, at=T0 - 9999 * HOUR, calls=CALLS)
        expected = set(Store.group_calls(store, *everything))
        runs = (row.run for row in store.list_runs(OWNER, RunFilter(), ALL).rows)
        provider = next(run.provider for run in runs if run.provider and run.tool_call_count)
        by_provider = OWNER, CallFilter(provider=(provider,)), ALL
        listed = store.list_calls(*by_provider, chars=0)
        assert listed
        while store.backfill():
            assert set(store.group_calls(*everything)) == expected
            assert store.list_calls(*by_provider, chars=0) == listed
        assert store.list_calls(*by_provider, chars=0) == listed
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


@pytest.mark.parametrize("reverse", [False, True])
def test_windows_cut_the_groups_in_the_contracts_order(empty_url, monkeypatch, reverse):
    refuse_decoding(monkeypatch)
    draw = random.Random(0)
    made = [
        {
            "at": T0 + draw.randrange(6) * 9 * HOUR,
            "name": draw.choice("abcde"),
            "kind": draw.choice([ToolKind.EXECUTE, ToolKind.READ]),
            "status": draw.choice([FAILED, CallStatus.COMPLETED, CallStatus.DENIED]),
            "title": draw.choice(["", "ls", "cat", "git", "make"]),
            "paths": tuple(draw.sample(["", "a", "b", "c"], draw.randrange(3))),
            "finished_at": draw.choice([None, T0 + draw.randrange(99 * HOUR)]),
        }
        for _ in range(80)
    ]
    with closing(open_store(empty_url)) as store:
        add_run(store, calls=made)
        for by, start in product(CallGroupBy, range(6)):
            asked = OWNER, CallFilter(since=T0 + 1), by, ZONE, GroupWindow(limit=2, start=start, reverse=reverse)
            assert store.group_calls(*asked) == Store.group_calls(store, *asked), (by, start)


def test_figures_whose_calls_an_earlier_version_deleted_name_no_missing_call(store):
    add_run(store, calls=[{"id": "call_kept", "at": T0}, {"id": "call_gone", "at": T0 + 1}])
    with store.db.write() as connection:
        connection.execute(calls.delete().where(calls.c.id == "call_gone"))
    [group] = store.group_calls(OWNER, CallFilter(), CallGroupBy.NAME, ZONE, WHOLE)
    assert (group.calls, group.latest_call_id) == (1, "call_kept")


def test_figures_stored_in_their_first_layout_are_made_again(empty_url, monkeypatch):
    with closing(open_store(empty_url)) as store:
        fill(store)
        with store.db.write() as connection:
            connection.exec_driver_sql("UPDATE turnlog_version SET version_num = '0107'")
    with closing(open_store(empty_url)) as store:
        assert figures(store) == []
        all(iter(store.backfill, False))
        refuse_decoding(monkeypatch)
        for where in FILTERS:
            agree(store, **where)
        assert len(store.list_calls(OWNER, CallFilter(workspace=("shop",)), ALL, chars=0)) >= len(CALLS)


@pytest.mark.parametrize("descending", [False, True])
def test_pages_by_workspace_and_provider_miss_no_call_of_a_shared_millisecond(empty_url, monkeypatch, descending):
    draw, wanted = random.Random(0), {"workspace": ("shop", LONG), "provider": ("pi",)}
    with closing(open_store(empty_url)) as store:
        runs = {}
        for number in range(24):
            runs[f"run_{number}"] = facts = {name: draw.choice([*values, "other"]) for name, values in wanted.items()}
            made = [{"at": T0 + draw.randrange(9), "paths": ("a", "b")} for _ in range(3)]
            add_run(store, f"run_{number}", calls=made, **facts)
        everything = store.list_calls(OWNER, CallFilter(), Window(limit=99, descending=descending), chars=0)
        for names, few_runs in ((["workspace"], 0), (["provider"], 0), (wanted, 0), (wanted, 99)):
            monkeypatch.setattr(filters, "_FEW_RUNS", few_runs)
            where = CallFilter(since=T0 + 1, until=T0 + 7, **{name: wanted[name] for name in names})
            expected = [
                call
                for call in (row.call for row in everything)
                if T0 + 1 <= call.started_at <= T0 + 7 and all(runs[call.run_id][n] in wanted[n] for n in names)
            ]
            assert len(expected) > 6
            for start in range(len(expected) + 1):
                after = call_place(expected[start - 1]) if start else None
                rows = store.list_calls(OWNER, where, Window(limit=2, descending=descending, after=after), chars=0)
                assert [row.call for row in rows] == expected[start : start + 2]
