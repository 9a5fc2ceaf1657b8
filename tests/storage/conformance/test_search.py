"""`query` takes what people type, as text, and finds the same on every store."""

import json

from tests.support.stores import (
    ALL,
    OWNER,
    T0,
    a_call,
    add_run,
    finish,
    open_run,
    queue_turn,
    run_ids,
    update,
    whole_run,
)
from turnlog.model import search
from turnlog.model.queries import CallFilter, RunFilter, Window
from turnlog.model.states import CallStatus, RunStatus

# A text, queries that find it, and queries that do not.
CASES = [
    ("Ran the Migration for orders", ["migration", "ORDERS ran"], ["migration users"]),
    ("edited src/billing/invoice.py", ["src/billing/invoice.py", "invoice.py", "billing/"], ["src/invoice.py"]),
    ("call get_user_by_id(42)", ["get_user_by_id", "get_user_by_id(42)", "user"], ["get_id"]),
    ("cats AND dogs, NOT mice OR rats NEAR here", ["AND", "cats NOT mice", "or", "NEAR(here"], ["cats OR birds"]),
    ('she said "don\'t" to -rf', ['"don\'t"', '"said', "-rf", "said*", "^she", "she:said"], ["said -birds"]),
    ("a 100% match in C", ["100%", "c", "in a"], ["%", "_", "*", '"', "\\", "()"]),
    ("Crème brûlée à Zürich, Straße", ["creme brulee", "ZÜRICH", "strasse", "cre\u0300me"], ["cream"]),
    ("Ошибка подключения", ["ошибка", "ПОДКЛЮЧЕНИЯ"], ["успех"]),
    ("数据库迁移失败了", ["迁移", "库", "数据库 失败"], ["移迁"]),
    ("ログインのバグを修正したAPI", ["バグ", "修正", "ログイン", "api"], ["ハグ"]),
    ("데이터베이스를 고쳤다", ["데이터베이스", "고쳤"], ["고양이"]),
    ("แก้ไขข้อผิดพลาด", ["ผิดพลาด"], ["แมว"]),
    ("डेटाबेस ठीक किया", ["डेटाबेस"], ["बिल्ली"]),
    ("shipped 🚀 v1.2.3 to 10.0.0.1:8080", ["🚀", "v1.2.3", "10.0.0.1"], ["v1.3", "🐛"]),
    ("hash " + "f" * 3000, ["f" * 3000], ["f" * 2999]),
]


def call_ids(store, query):
    return [row.call.id for row in store.list_calls(OWNER, CallFilter(query=query), ALL, chars=0)]


def test_what_people_type_is_text(store):
    for place, (text, _, _) in enumerate(CASES):
        arguments = json.dumps({"command": f"first\n{text}"})
        store.record(
            OWNER,
            [
                whole_run(f"{place}:1", prompt=text),
                whole_run(f"{place}:2", result=text),
                whole_run(f"{place}:3", calls=[{"id": f"{place}:3", "arguments": arguments}]),
                whole_run(f"{place}:4", calls=[{"id": f"{place}:4", "result": text}]),
                whole_run(f"{place}:5", calls=[{"id": f"{place}:5", "title": text}]),
            ],
        )
    for place, (_, hits, misses) in enumerate(CASES):
        own = [f"{place}:{number}" for number in range(1, 6)]
        for query in hits:
            assert (run_ids(store, query=query), call_ids(store, query)) == (own, own[2:]), query
        for query in misses:
            assert (run_ids(store, query=query), call_ids(store, query)) == ([], []), query


def test_a_runs_words_may_lie_in_different_places_but_a_calls_may_not(store):
    calls = [{"id": "call_1", "name": "Grep", "arguments": '{"q":"gamma"}', "result": "delta"}, {"result": "omega"}]
    add_run(store, "run_1", prompt="alpha", result="beta", output="unseen", calls=calls)
    add_run(store, "run_2", prompt="sigma")
    assert run_ids(store, query="omega delta gamma grep beta alpha") == ["run_1"]
    assert call_ids(store, "delta grep gamma") == ["call_1"]
    assert call_ids(store, "delta omega") == call_ids(store, "alpha") == []
    for query in ("alpha sigma", "unseen", "alpha-beta", "gamma-delta", "delta-bash"):
        assert run_ids(store, query=query) == [], query


def test_a_live_run_is_found_as_it_now_stands(store):
    queued = queue_turn(store, prompt="queued")
    assert run_ids(store, query="queued") == [queued.id]
    open_run(store, "run_1", prompt="alpha")
    update(store, "run_1", calls=(a_call("run_1", "call_1", status=CallStatus.RUNNING, arguments='"draft"'),))
    assert (run_ids(store, query="alpha draft"), call_ids(store, "draft")) == (["run_1"], ["call_1"])
    update(store, "run_1", calls=(a_call("run_1", "call_1", status=CallStatus.RUNNING, arguments='"final"'),))
    update(store, "run_1", calls=(a_call("run_1", "call_1", result="gamma"),))
    for _ in range(2):
        assert (run_ids(store, query="draft"), call_ids(store, "draft")) == ([], [])
        assert (run_ids(store, query="alpha final gamma"), call_ids(store, "final gamma")) == (["run_1"], ["call_1"])
        finish(store, "run_1", result="beta")
    assert run_ids(store, query="alpha beta gamma") == ["run_1"]


def test_the_start_and_the_end_of_a_large_payload_are_indexed(store):
    filler = " é日本 filler" * search.INDEXED_CHARS
    text = f"alpha{filler} middle {filler} omega"
    add_run(store, "run_1", prompt=text)
    add_run(store, "run_2", calls=[{"id": "call_1", "result": text}])
    rows = store.list_runs(OWNER, RunFilter(query="alpha omega"), ALL).rows
    assert [("alpha" in row.snippet, "omega" in row.snippet) for row in rows] == [(True, True)] * 2
    assert call_ids(store, "alpha omega") == ["call_1"]
    assert run_ids(store, query="middle") == call_ids(store, "middle") == []


def test_a_snippet_shows_why_a_row_matched(store):
    noise = "lorem ipsum " * 100
    add_run(store, prompt=noise, calls=[{"result": noise}, {"result": f"{noise}\nran the\nMigración again {noise}"}])
    [run] = store.list_runs(OWNER, RunFilter(query="migracion"), ALL).rows
    [call] = store.list_calls(OWNER, CallFilter(query="migracion"), ALL, chars=5)
    assert "ran the Migración again" in run.snippet and len(run.snippet) < 200
    assert call.snippet == run.snippet
    assert store.list_runs(OWNER, RunFilter(), ALL).rows[0].snippet is None


def test_hits_come_newest_first_whenever_they_were_stored(store):
    for age in (2, 0, 3, 1):
        add_run(store, f"run_{age}", at=T0 - age * 10**9, prompt="needle " * (1 + age), provider=f"p{age % 2}")
    add_run(store, "run_failed", prompt="needle", end={"status": RunStatus.FAILED})

    def hits(**where):
        where = RunFilter(query="needle", status=(RunStatus.COMPLETED,), **where)
        return [row.run.id for row in store.list_runs(OWNER, where, Window(limit=3)).rows]

    assert hits() == ["run_0", "run_1", "run_2"]
    assert hits(provider=("p1",)) == ["run_1", "run_3"]


def test_a_query_of_very_many_words_works(store):
    words = " ".join(f"w{number}" for number in range(600))
    add_run(store, "run_1", prompt=words, calls=[{"id": "call_1", "result": words}])
    assert (run_ids(store, query=words), call_ids(store, words)) == (["run_1"], ["call_1"])
    assert run_ids(store, query=f"{words} absent") == []


def test_a_snippet_is_found_behind_escapes_however_many_calls_come_first(store):
    for before, word in ((0, "first"), (20, "später"), (80, "last")):
        calls = [{"result": "nothing"}] * before + [{"arguments": json.dumps({"text": f"one\n{word} two"})}]
        add_run(store, prompt="Look", calls=calls)
        [row] = store.list_runs(OWNER, RunFilter(query=word), ALL).rows
        assert f"one {word} two" in row.snippet


def test_a_live_run_with_very_many_hits_hides_no_other(store):
    ids = [open_run(store, at=T0 + place, prompt=f"task{place}").id for place in range(4)]
    for place, count in enumerate((250, 1, 0, 120)):
        calls = tuple(a_call(ids[place], at=T0 + 1000 * place + step, result="needle") for step in range(count))
        update(store, ids[place], calls=calls)
    assert run_ids(store, query="needle") == [ids[0], ids[1], ids[3]]
    assert run_ids(store, query="needle task1") == [ids[1]]
    assert run_ids(store, query="needle task2") == []
