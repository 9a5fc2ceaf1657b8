"""Filters, pages, counts and groups."""

import random
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from tests.support.stores import (
    ALL,
    OWNER,
    T0,
    a_call,
    a_session,
    add_run,
    add_turn,
    an_answer,
    an_interaction,
    finish,
    open_run,
    queue_turn,
    run_ids,
    start_turn,
    update,
    whole_run,
)
from turnlog.model import limits
from turnlog.model.ids import Prefix
from turnlog.model.queries import CallFilter, Excerpt, Group, GroupBy, RunFilter, SessionFilter, Window
from turnlog.model.records import Change, FileChange, Receipt, ToolKind, Usage
from turnlog.model.states import CallStatus, RunStatus

BYTEWISE = ["0", "A", "B", "Z", "_", "a", "a-b", "a_b", "aa", "b", "é"]


def call_ids(store, **where):
    return [row.call.id for row in store.list_calls(OWNER, CallFilter(**where), ALL, chars=0)]


def test_pages_of_one_keep_one_bytewise_order_among_equal_times(store):
    places = [(T0 - 1, "z"), *((T0, name) for name in BYTEWISE), (T0 + 1, "-")]
    for at, name in places[1::2] + places[::2]:
        add_turn(store, a_session(f"ses_{name}", at=at), f"turn_{name}", at=at)
        add_run(store, f"run_{name}", at=at, took=0, prompt="needle", calls=[{"id": f"call_{name}", "result": "pin"}])

    def runs(**where):
        return lambda window: [
            (row.run.created_at, row.run.id) for row in store.list_runs(OWNER, RunFilter(**where), window).rows
        ]

    def calls(**where):
        return lambda window: [
            (row.call.started_at, row.call.id) for row in store.list_calls(OWNER, CallFilter(**where), window, chars=0)
        ]

    def sessions(window):
        return [(each.created_at, each.id) for each in store.list_sessions(OWNER, SessionFilter(), window)]

    def footprints(window):
        return [(each.updated_at, each.id) for each in store.footprints(OWNER, window)]

    def keys(prefix, later=0):
        return [(at + later, prefix + name) for at, name in places]

    for fetch, expected in (
        (runs(trigger=("tool",)), keys("run_")),
        (runs(query="needle"), keys("run_")),
        (calls(), keys("call_")),
        (calls(query="pin"), keys("call_")),
        (sessions, keys("ses_")),
        (footprints, keys("run_") + keys("ses_", later=1000)),
    ):
        for descending in (False, True):
            seen = []
            for _ in range(len(expected) + 1):
                seen += fetch(Window(limit=1, descending=descending, after=seen[-1] if seen else None))
            assert seen == (expected[::-1] if descending else expected)


def test_a_cursor_outlives_its_row(store):
    for name in "abc":
        add_run(store, f"run_{name}")
    store.delete(OWNER, ["run_b"])
    assert [row.run.id for row in store.list_runs(OWNER, RunFilter(), Window(limit=9, after=(T0, "run_b"))).rows] == [
        "run_a"
    ]


def test_an_absent_filter_restricts_nothing(store):
    add_turn(store, a_session("ses_1"), "run_1")
    add_turn(store, "ses_1", "run_2")
    start_turn(store, None, "run_3", run={"caller_run_id": "run_2"})
    add_run(store, "run_4", caller_run_id="run_3", calls=[{"id": "call_1"}])
    empty = dict.fromkeys(("query", "path", "session_id"), "")
    assert run_ids(store) == ["run_1", "run_2", "run_3", "run_4"]
    assert (
        run_ids(store, **empty, caller_run_id="", conversation_id="") == run_ids(store, query=" \n") == run_ids(store)
    )
    assert call_ids(store) == call_ids(store, **empty, run_id="") == ["call_1"]
    assert len(store.list_sessions(OWNER, SessionFilter(client_id=""), ALL)) == 2


def test_run_filters(store):
    add_run(store, "a", at=T0 + 1, name="n", provider="pi", workspace="w", client="c", conversation_id="v")
    add_run(store, "b", at=T0 + 2, trigger="cron", name="N", caller_run_id="a", end={"status": RunStatus.FAILED})
    start_turn(store, a_session("ses_1"), "c", at=T0 + 3)
    update(store, "c", interactions=(an_interaction("c"),))
    for where, expected in (
        ({"status": (RunStatus.FAILED, RunStatus.WAITING)}, "bc"),
        ({"trigger": ("cron", "tool")}, "ab"),
        ({"name": ("n",)}, "a"),
        ({"provider": ("pi", "claude")}, "ac"),
        ({"workspace": ("w",)}, "a"),
        ({"client": ("tester", "%")}, "c"),
        ({"session_id": "ses_1"}, "c"),
        ({"caller_run_id": "a"}, "b"),
        ({"conversation_id": "v"}, "a"),
        ({"had_interaction": True}, "c"),
        ({"had_interaction": False}, "ab"),
        ({"since": T0 + 2}, "bc"),
        ({"until": T0 + 2}, "ab"),
        ({"until": 0}, ""),
        ({"since": T0 + 2, "until": T0 + 2}, "b"),
        ({"ids": ("c", "a", "missing")}, "ac"),
        ({"except_ids": ("a",)}, "bc"),
        ({"ids": ("a", "b"), "except_ids": ("a",)}, "b"),
        ({"provider": ("pi",), "status": (RunStatus.FAILED,)}, ""),
    ):
        assert "".join(run_ids(store, **where)) == expected, where
        assert store.list_runs(OWNER, RunFilter(**where), ALL, count=True).total == len(expected)
        assert sum(each.runs for each in store.group_runs(OWNER, RunFilter(**where), GroupBy.DAY, UTC)) == len(expected)


def test_needed_user_combines_with_every_kind_of_filter(store):
    for at, (name, by) in enumerate({"a": None, "b": "policy", "c": "tester", "d": "policy", "e": "tester"}.items()):
        start_turn(store, a_session(f"ses_{name}"), name, at=T0 + at, run={"provider": "pi"})
        asked = (an_interaction(name, answer=an_answer(decided_by=by)),) if by else ()
        update(store, name, interactions=asked, calls=(a_call(name, result="needle", paths=("src/a.py",)),))
        if name in "abc":
            finish(store, name)
    for where, among in (
        ({}, "abcde"),
        ({"query": "needle"}, "abcde"),
        ({"path": "src", "provider": ("pi",)}, "abcde"),
        ({"status": (RunStatus.COMPLETED,)}, "abc"),
        ({"status": (RunStatus.COMPLETED, RunStatus.RUNNING), "provider": ("pi",)}, "abcde"),
        ({"had_interaction": True}, "bcde"),
        ({"had_interaction": False}, "a"),
        ({"session_id": "ses_c"}, "c"),
    ):
        for needed in (True, False):
            expected = [name for name in among if (name in "ce") is needed]
            both = RunFilter(needed_user=needed, **where)
            page = store.list_runs(OWNER, both, Window(limit=1), count=True)
            assert ([row.run.id for row in page.rows], page.total) == (expected[-1:], len(expected)), both
            assert run_ids(store, needed_user=needed, **where) == expected, both
            assert sum(each.runs for each in store.group_runs(OWNER, both, GroupBy.DAY, UTC)) == len(expected), both


def test_a_servers_name_and_id_combine_with_every_kind_of_filter(store):
    for at, (name, server_id) in enumerate({"a": "one", "b": "two", "c": "one", "d": "two", "e": None}.items()):
        open_run(store, name, at=T0 + at, name="add", server="unnamed", server_id=server_id)
        calls = (a_call(name, f"call_{name}", at=T0 + at, result="needle", paths=("src/a.py",)),)
        update(store, name, calls=calls, server=f"shop {server_id}")
        if name not in "cd":
            finish(store, name)
    for where in (
        {},
        {"query": "needle"},
        {"path": "src"},
        {"name": ("add",)},
        {"name": ("add",), "trigger": ("tool",)},
    ):
        for whose in ({"server": ("shop one",)}, {"server_id": "one"}):
            assert run_ids(store, **whose, **where) == ["a", "c"], where
            groups = store.group_runs(OWNER, RunFilter(**whose, **where), GroupBy.SERVER, UTC)
            assert [(each.key, each.runs) for each in groups] == [("shop one", 2)], where
    for where in ({}, {"query": "needle"}, {"path": "src"}, {"ids": ("call_a", "call_b", "call_c")}):
        rows = store.list_calls(OWNER, CallFilter(server_id="one", **where), ALL, chars=0)
        assert [row.call.run_id for row in rows] == ["a", "c"], where
    for where in ({}, {"query": "needle"}):
        assert store.list_calls(OWNER, CallFilter(server_id="one", run_id="b", **where), ALL, chars=0) == []
    assert run_ids(store, server=("unnamed",)) == []


def test_call_filters(store):
    add_run(store, "run_1", calls=[{"id": "a", "name": "Read", "kind": ToolKind.READ}, {"id": "b", "result": "hello"}])
    session_id = add_turn(store).session_id
    add_run(store, "run_2", at=T0 + 2, session_id=session_id, calls=[{"id": "c", "status": CallStatus.DENIED}])
    for where, expected in (
        ({"run_id": "run_1"}, "ab"),
        ({"session_id": session_id}, "c"),
        ({"name": ("Bash", "read")}, "bc"),
        ({"kind": (ToolKind.READ, ToolKind.EDIT)}, "a"),
        ({"status": (CallStatus.DENIED,)}, "c"),
        ({"since": T0 + 1}, "bc"),
        ({"until": T0 + 1}, "ab"),
        ({"ids": ("a", "c")}, "ac"),
        ({"run_id": "run_1", "session_id": session_id}, ""),
    ):
        assert "".join(call_ids(store, **where)) == expected, where
    [row] = store.list_calls(OWNER, CallFilter(ids=("b",)), ALL, chars=4)
    assert (row.arguments, row.result, row.snippet) == (None, Excerpt("hell", False), None)


@pytest.mark.parametrize("owner", [OWNER, "someone else"])
def test_any_mix_of_filters_finds_what_a_plain_search_of_all_rows_does(store, owner):
    draw, labels = random.Random(0), ("a", "b", "c&d", "e" * 100, "f\n")
    of_runs = dict.fromkeys(("trigger", "name", "provider", "workspace", "client"), labels)
    of_calls = {"name": labels, "kind": tuple(ToolKind), "status": tuple(CallStatus)}

    def drawn(choices):
        return {name: draw.choice(values[:3] * 3 + values) for name, values in choices.items()}

    def mix(choices):
        names = draw.sample(sorted(choices), draw.randint(2, 3))
        return {name: tuple(draw.sample(choices[name], draw.choice((1, 2, 5)))) for name in names}

    def passing(rows, where):
        return [row.id for row in rows if all(getattr(row, name) in values for name, values in where.items())]

    for number in range(60):
        run = open_run(store, owner=owner, at=T0 + number // 4, **drawn(of_runs))
        update(store, run.id, owner=owner, calls=(a_call(run.id, at=run.created_at, **drawn(of_calls)),))
        if number % 5:
            finish(store, run.id, draw.choice((RunStatus.COMPLETED, RunStatus.FAILED)), owner=owner)
    every = Window(limit=99)
    runs = [row.run for row in store.list_runs(owner, RunFilter(), every).rows]
    calls = [row.call for row in store.list_calls(owner, CallFilter(), every, chars=0)]
    for _ in range(60):
        where = mix(of_runs | {"status": tuple(RunStatus)})
        page, wanted = store.list_runs(owner, RunFilter(**where), Window(limit=3), count=True), passing(runs, where)
        assert ([row.run.id for row in page.rows], page.total) == (wanted[:3], len(wanted)), where
        assert sum(group.runs for group in store.group_runs(owner, RunFilter(**where), GroupBy.NAME, UTC)) == page.total
        where = mix(of_calls)
        found = store.list_calls(owner, CallFilter(**where), every, chars=0)
        assert [row.call.id for row in found] == passing(calls, where), where


def test_a_path_matches_a_file_or_a_folder_above_it(store):
    add_run(store, "a", calls=[{"id": "a", "paths": ("src/app.py", "src/b.py")}])
    add_run(store, "b", calls=[{"id": "b", "paths": ("src-old/app.py", "src0", "100%/x", "/etc/hosts")}])
    moved = FileChange("src/deep/new.py", Change.RENAMED, old_path="lib/old.py")
    add_run(store, "c", end={"receipt": Receipt(files=(moved,))})
    for path, expected in (
        ("src", "ac"),
        ("src/app.py", "a"),
        ("src/deep", "c"),
        ("lib/old.py", "c"),
        ("100%", "b"),
        ("/etc", "b"),
        *((path, "") for path in ("src/app", "app.py", "SRC", "sr_", "%", "s*", "src/app.py/x")),
    ):
        assert "".join(run_ids(store, path=path)) == expected, path
        assert "".join(call_ids(store, path=path)) == expected.replace("c", ""), path


def test_session_filters(store):
    add_turn(store, a_session("a", client_id="mine"))
    add_turn(store, a_session("b", workspace="blog"), at=T0 + 1)
    for where, expected in (
        ({"workspace": ("blog", "other")}, "b"),
        ({"client_id": "mine"}, "a"),
    ):
        assert "".join(each.id for each in store.list_sessions(OWNER, SessionFilter(**where), ALL)) == expected


def test_the_count_ignores_the_window_and_is_capped(store):
    store.record(OWNER, [whole_run(at=T0 + place, prompt="needle") for place in range(limits.COUNTED_ROWS + 5)])
    window = Window(limit=2, after=(T0 + 1, ""))
    for query in (None, "needle"):
        page = store.list_runs(OWNER, RunFilter(query=query), window, count=True)
        assert (len(page.rows), page.total) == (1, limits.COUNTED_ROWS + 1)
        assert store.list_runs(OWNER, RunFilter(query=query, until=T0 + 9), window, count=True).total == 10
        assert store.list_runs(OWNER, RunFilter(query=query), window).total is None


def test_ids_are_found_by_any_part(store):
    start_turn(store, a_session("ses_1aB"), "run_2aB")
    update(store, "run_2aB", interactions=(an_interaction("run_2aB", "int_3aB"),))
    add_run(store, "run_4ab", calls=[{"id": "call_5aB"}])
    assert store.find_ids(OWNER, "aB", 9) == ["call_5aB", "int_3aB", "run_2aB", "ses_1aB"]
    assert store.find_ids(OWNER, "aB", 2) == ["call_5aB", "int_3aB"]
    assert store.find_ids(OWNER, "run_4ab", 9) == ["run_4ab"]
    assert store.find_ids(OWNER, "aB", 9, (Prefix.SESSION, Prefix.RUN)) == ["run_2aB", "ses_1aB"]
    assert store.find_ids(OWNER, "%", 9) == store.find_ids(OWNER, "_a", 9) == store.find_ids(OWNER, "*", 9) == []


def test_a_group_sums_the_runs_that_have_usage(store):
    add_run(store, provider="a", took=10, usage=Usage(3_000_000_000, 1, 5, 0.5))
    add_run(store, provider="a", took=30, usage=Usage(3_000_000_000, None, 0, None))
    add_run(store, provider="a", took=20, usage=Usage(cost_usd=0.0), end={"status": RunStatus.FAILED})
    open_run(store, provider="a")
    add_run(store, provider="B", took=-5, usage=Usage(output_tokens=0))
    queue_turn(store, run={"provider": None})
    assert store.group_runs(OWNER, RunFilter(), GroupBy.PROVIDER, UTC) == [
        Group(key="B", runs=1, usage=Usage(output_tokens=0), runs_without_cost=1, p50_ms=0, p95_ms=0, failed=0),
        Group(
            key="a", runs=4, usage=Usage(6_000_000_000, 1, 5, 0.5), runs_without_cost=2, p50_ms=20, p95_ms=30, failed=1
        ),
        Group(key=None, runs=1, usage=Usage(), runs_without_cost=1, p50_ms=None, p95_ms=None, failed=0),
    ]


def test_percentiles_are_by_nearest_rank(store):
    expected = {1: (1, 1), 2: (1, 2), 19: (10, 19), 20: (10, 19), 21: (11, 20), 60: (30, 57)}
    store.record(OWNER, [whole_run(name=str(size), took=size - place) for size in expected for place in range(size)])
    groups = store.group_runs(OWNER, RunFilter(), GroupBy.NAME, UTC)
    assert {int(group.key): (group.p50_ms, group.p95_ms) for group in groups} == expected


def test_every_grouping_has_its_key(store):
    add_run(store, provider="p", model="m", workspace="w", client="c", name="n", server="s", prompt="needle")
    add_run(store, prompt="hay")
    keys = {by: [each.key for each in store.group_runs(OWNER, RunFilter(query="needle"), by, UTC)] for by in GroupBy}
    assert keys == {
        "status": ["completed"],
        "provider": ["p"],
        "server": ["s"],
        "model": ["m"],
        "workspace": ["w"],
        "client": ["c"],
        "name": ["n"],
        "day": ["2025-06-15"],
        "verdict": [None],
    }


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("Europe/Berlin", "2025-03-30"),  # 23 hours long
        ("America/New_York", "2025-11-02"),  # 25 hours long
        ("Asia/Kathmandu", "2025-06-15"),  # 5:45 ahead
        ("America/Santiago", "2025-09-07"),  # has no midnight
    ],
)
def test_days_follow_the_time_zone(store, zone, day):
    zone = ZoneInfo(zone)
    midnight = datetime.fromisoformat(day).replace(tzinfo=zone)
    days = [datetime.fromordinal(midnight.toordinal() + shift).replace(tzinfo=zone) for shift in (-200, -1, 0, 1)]
    far, _, start, end = (int(each.timestamp()) * 1000 for each in days)
    store.record(OWNER, [whole_run(at=at) for at in (far, start - 1, start, start + 1, end - 1, end)])
    groups = store.group_runs(OWNER, RunFilter(), GroupBy.DAY, zone)
    expected = [(each.date().isoformat(), runs) for each, runs in zip(days, (1, 1, 3, 1), strict=True)]
    assert [(group.key, group.runs) for group in groups] == expected


def test_run_values_are_all_that_one_owner_has(store):
    names = ["b", "B", " a", "é", "x" * 500, "two\nlines"]
    for name in [*names, *names, "", None]:
        add_run(store, name=name, trigger="cron")
    add_run(store, owner="another", name="theirs", server="theirs")
    start_turn(store)
    found = store.run_values(OWNER, ["name", "trigger", "server"])
    assert found == {"name": sorted(names), "trigger": ["cron", "subagent"], "server": []}
