"""No filter makes SQLite read a whole table, or sort all that it finds."""

import re
from datetime import UTC
from itertools import combinations

import pytest

from tests.support.stores import (
    OWNER,
    T0,
    a_call,
    add_run,
    add_turn,
    an_interaction,
    finish,
    start_turn,
    update,
    whole_run,
)
from turnlog.model.queries import CallFilter, CallGroupBy, GroupBy, GroupWindow, RunFilter, SessionFilter, Window
from turnlog.model.records import Part, ToolKind
from turnlog.model.states import CallStatus, RunStatus
from turnlog.storage.sql.engines.database import Transaction
from turnlog.storage.sql.read import filters
from turnlog.storage.sql.tables.history import CALL_FACETS, RUN_FACETS

RUN_FILTERS = {
    "status": (RunStatus.FAILED, RunStatus.COMPLETED),
    "trigger": ("tool",),
    "name": ("add",),
    "provider": ("claude",),
    "workspace": ("shop", "blog"),
    "client": ("tester",),
    "session_id": "ses_1",
    "caller_run_id": "run_1",
    "conversation_id": "chat",
    "server": ("shop",),
    "server_id": "5e",
    "had_interaction": True,
    "needed_user": True,
    "ids": ("run_1", "run_2"),
    "query": "needle",
    "path": "src",
}
CALL_FILTERS = {
    "run_id": "run_1",
    "session_id": "ses_1",
    "server_id": "5e",
    "name": ("Bash", "Read"),
    "kind": (ToolKind.EDIT,),
    "status": (CallStatus.FAILED,),
    "ids": ("call_1",),
    "query": "needle",
    "path": "src",
}
SESSION_FILTERS = {"workspace": ("shop",), "client_id": "client_tester"}
WINDOWS = [Window(limit=1), Window(limit=1, after=(T0 + 5, "run_5")), Window(limit=1, descending=False, after=(0, ""))]
COLUMNS = {"ids": "id", "run_id": "run_key", "query": "rowid", "path": "rowid"}


@pytest.fixture
def steps(store, monkeypatch):
    """Collects the steps of the plan of each statement that is run."""
    add_run(store, "run_1", calls=[{"result": "needle", "paths": ("src/a.py",)}] * 20)
    update(store, (live := start_turn(store).id), calls=(a_call(live, result="needle"),))
    found, run = [], Transaction.run

    def explained(tx, statement, **values):
        sql, bound = tx.compiled(statement)
        found.extend(row[3] for row in tx.driver.execute(f"EXPLAIN QUERY PLAN {sql}", bound(values)))
        return run(tx, statement, **values)

    monkeypatch.setattr(Transaction, "run", explained)
    return found


def scans(steps):
    """Steps that read all of a table, or all of an owner's rows in it. The live runs' index is small."""
    whole = re.compile(r"SCAN turnlog_(?!search_)|\(owner=\?\)|AUTOMATIC")
    return [step for step in steps if whole.search(step) and "runs_live" not in step]


def mixes(filters):
    return [names for count in (0, 1, 2) for names in combinations(filters, count)]


@pytest.mark.parametrize(
    ("filters", "ask"),
    [
        (RUN_FILTERS, lambda store, where, window: store.list_runs(OWNER, RunFilter(**where), window, count=True)),
        (CALL_FILTERS, lambda store, where, window: store.list_calls(OWNER, CallFilter(**where), window, chars=9)),
        (SESSION_FILTERS, lambda store, where, window: store.list_sessions(OWNER, SessionFilter(**where), window)),
    ],
    ids=["runs", "calls", "sessions"],
)
def test_each_filter_and_pair_is_led_by_an_index_of_its_own(store, steps, filters, ask):
    for names in mixes(filters):
        for window in WINDOWS if len(names) < 2 else WINDOWS[1:2]:
            steps.clear()
            ask(store, {name: filters[name] for name in names}, window)
            assert scans(steps) == [], names
            paired = len(names) == 2 and set(names) <= {*RUN_FACETS, *CALL_FACETS} and filters is not SESSION_FILTERS
            if paired:
                assert any("SCAN turnlog_search_" in step for step in steps), (names, steps)
            if names:
                led = r"\browid=\?" if paired else "|".join(rf"\b{COLUMNS.get(name, name)}=\?" for name in names)
                assert any(re.search(led, step) for step in steps), (names, steps)
                assert not any("_time " in step for step in steps), (names, steps)
            if "ids" not in names and not {"query", "path"} & set(names) and not paired:
                assert "USE TEMP B-TREE FOR ORDER BY" not in steps, names


@pytest.mark.parametrize(
    ("where", "index"),
    [
        ({"needed_user": True, "status": (RunStatus.COMPLETED,), "provider": ("claude",)}, "needed_user"),
        ({"needed_user": False, "status": (RunStatus.WAITING,)}, "status"),
        ({"needed_user": False}, "time"),
    ],
)
def test_a_flag_leads_only_where_it_is_set(store, steps, where, index):
    store.list_runs(OWNER, RunFilter(**where), WINDOWS[1], count=True)
    assert set(re.findall(r"INDEX (ix_\w+)", " ".join(steps))) == {f"ix_turnlog_runs_{index}"}


def test_common_values_that_never_meet_cost_the_same_in_a_long_history(store):
    def work(count):
        made = ({"provider": "claude", "calls": [{}]}, {"client": "cron", "calls": [{"name": "Edit", "kind": edit}]})
        store.record(OWNER, [whole_run(at=T0 + at, **made[at % 2]) for at in range(count)])
        with store.db.reading() as tx:
            taken = []
            tx.driver.set_progress_handler(lambda: taken.append(1), 1)
            where = RunFilter(provider=("claude",), client=("cron",))
            assert store.list_runs(OWNER, where, Window(limit=9), count=True).total == 0
            assert store.list_calls(OWNER, CallFilter(name=("Bash",), kind=(edit,)), Window(limit=9), chars=9) == []
        return len(taken)

    edit = ToolKind.EDIT
    work(2)  # a connection's first statements also read the schema
    assert work(10) * 2 > work(1000)


@pytest.mark.parametrize("by", GroupBy)
def test_groups_are_summed_from_an_index_alone(store, steps, by):
    store.group_runs(OWNER, RunFilter(since=T0), by, UTC)
    assert any("COVERING INDEX ix_turnlog_runs_time" in step for step in steps)
    assert scans(steps) == []


@pytest.mark.parametrize("by", CallGroupBy)
def test_calls_are_grouped_from_a_range_of_their_figures(store, steps, by):
    store.group_calls(OWNER, CallFilter(since=T0), by, UTC, GroupWindow(limit=9))
    assert any("PRIMARY KEY (owner=? AND (name,kind,status,started_at)>(?,?,?,?))" in step for step in steps)
    assert any("PRIMARY KEY (owner=? AND name=? AND kind=? AND status=? AND started_at>?" in step for step in steps)
    assert scans(steps) == []


@pytest.mark.parametrize("name", ["workspace", "provider"])
def test_calls_are_listed_by_their_runs_facet_from_an_index(store, steps, name):
    store.list_calls(OWNER, CallFilter(**{name: ("some",)}), Window(limit=9), chars=0)
    assert any(f"ix_turnlog_call_figures_{name} (owner=? AND {name}=? AND started_at>?" in step for step in steps)


@pytest.mark.parametrize(("provider", "lead"), [("claude", "workspace"), ("pi", "provider"), ("none", "provider")])
def test_a_rare_providers_calls_are_not_sought_among_all_of_a_workspaces(store, steps, monkeypatch, provider, lead):
    monkeypatch.setattr(filters, "_FEW_RUNS", 1)
    for each in ("claude", "pi"):
        add_run(store, workspace="shop", provider=each, calls=[{}])
    store.list_calls(OWNER, CallFilter(workspace=("shop",), provider=(provider,)), Window(limit=9), chars=0)
    assert set(re.findall(r"ix_turnlog_call_figures_(\w+)", str(steps))) == {lead}


def test_no_step_of_a_turn_or_of_upkeep_scans(store, steps):
    first = add_turn(store, key="once", files=[b"data"])
    run = start_turn(store, first.session_id)
    update(store, run.id, calls=(a_call(run.id),), interactions=(an_interaction(run.id),))
    store.get_detail(OWNER, run.id, chars=9, calls=9, call_chars=9)
    store.session_grants(OWNER, run.session_id)
    finish(store, run.id, result="Done")
    store.read_part(OWNER, run.id, Part.ARGUMENTS, 0, 9)
    store.owners()
    store.owners(live=True)
    store.rewrite(OWNER, run.id, str.upper)
    assert store.delete(OWNER, [each.id for each in store.footprints(OWNER, Window(limit=9))])
    # The journal's and the jobs' partial indexes hold only what is open.
    assert [step for step in scans(steps) if "operations_dispatch" not in step] == []


def test_run_values_step_through_each_fields_own_index(store, steps):
    for field in ("trigger", "name", "server", "provider", "workspace", "client"):
        steps.clear()
        store.run_values(OWNER, [field])
        assert sum(f"ix_turnlog_runs_{field} (owner=? AND {field}>?)" in step for step in steps) == 2, steps
