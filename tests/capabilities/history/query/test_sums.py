"""Groups of tool calls, estimates of cost, and finding a commit, on every store."""

from zoneinfo import ZoneInfo

import pytest

from tests.capabilities.history.asking import Asker, refused
from tests.support import stores
from tests.support.stores import T0, add_run
from turnlog.model.clock import HOUR
from turnlog.model.records import Receipt, ToolKind, Usage
from turnlog.model.spending.prices import Price, Prices
from turnlog.model.states import CallStatus
from turnlog.storage.sql.read import call_groups, filters

pytestmark = pytest.mark.anyio

LONG = "a-model-" * 10
PRICES = Prices({"gpt-5": Price(1, 0.1, 10), "gpt-*": Price(2, 2, 20), "gpt-4*": Price(4, 4, 40), LONG: Price(1, 1, 1)})
USED = Usage(1_000_000, 500_000, 100_000)


@pytest.fixture
def ask(store):
    asker = Asker(store, prices=PRICES, zone=ZoneInfo("Asia/Tokyo"))
    yield asker
    asker.signals.close()


def command(title, at, took=None, status=CallStatus.COMPLETED, **fields):
    ended = None if took is None else at + took
    return {"kind": ToolKind.EXECUTE, "title": title, "at": at, "finished_at": ended, "status": status, **fields}


@pytest.mark.parametrize("few", [0, 100])
async def test_calls_are_filtered_by_their_run_and_grouped(store, ask, monkeypatch, few):
    monkeypatch.setattr(filters, "_FEW_RUNS", few)
    monkeypatch.setattr(call_groups, "_DECODED_AT_ONCE", 2)
    failing = [command("cd api && pytest -q", T0 + n, 100 * n, CallStatus.FAILED, id=f"call_{n}") for n in (1, 2)]
    listings = [command("ls", T0 + 5) for _ in range(3)]
    add_run(store, provider="claude", workspace="shop", calls=[*failing, *listings])
    edit = {"name": "Edit", "kind": ToolKind.EDIT, "paths": ("a.py", "b.py"), "title": "pytest"}
    add_run(store, at=T0 - HOUR, provider="codex", workspace="api", calls=[edit, command("pytest", T0 - HOUR, 600)])

    async def counts(by, **where):
        pages = await ask.pages(ask.calls, groupBy=by, limit=2, **where)
        return [(each.get("key"), each["calls"]) for page in pages for each in page["groups"]]

    took = {"total": 900, "p50": 200, "p95": 600}
    worst = {"key": "pytest", "calls": 3, "failed": 2, "durationMs": took, "latestCallId": "call_2"}
    assert (await ask.calls(groupBy="program"))["groups"][0] == worst
    assert await counts("program") == [("pytest", 3), ("ls", 3), (None, 1)]
    assert await counts("program", workspace="shop", query="pytest") == [("pytest", 2)]
    assert await counts("name", provider=["codex", "pi"]) == [("Bash", 1), ("Edit", 1)]
    assert await counts("kind", provider="codex", workspace="shop") == []
    assert await counts("status", order="asc") == [("completed", 5), ("failed", 2)]
    assert await counts("path", workspace="api") == [("a.py", 1), ("b.py", 1), (None, 1)]
    assert await counts("day") == [("2025-06-15", 2), ("2025-06-16", 5)]
    found = await ask.ids(ask.calls, "toolCalls", workspace="shop", provider="claude", status="failed", limit=1)
    assert found == ["call_2", "call_1"]
    assert "Did you mean" in (await ask.calls(workspace="shpo", groupBy="day"))["next"]


async def test_an_estimate_is_only_for_a_run_with_no_reported_cost_and_stays_apart(store, ask):
    session = stores.a_session()
    turns = [("gpt-5", USED), ("gpt-5", Usage(9, 0, 9, 0.25)), ("gpt-4o", Usage(1_000_000, None, 0))]
    for number, (model, usage) in enumerate(turns):
        run = stores.start_turn(store, session.id if number else session, at=T0 + number)
        stores.update(store, run.id, model=model, usage=usage)
        stores.finish(store, run.id)
    for model, usage in (("gpt-5", Usage(5)), ("unpriced", USED), (None, USED), (LONG, USED)):
        add_run(store, provider="pi", model=model, usage=usage)

    def costs(view):
        return view["usage"].get("costUsd"), view["usage"].get("estimatedCostUsd")

    whole = await ask.get(id=session.id)
    assert list(map(costs, whole["runs"])) == [(None, 1.55), (0.25, None), (None, 4)]
    assert costs(whole["session"]) == (0.25, 5.55)
    assert costs((await ask.get(id=run.id))["run"]) == costs((await ask.list(provider="claude"))["runs"][0])
    groups = (await ask.list(groupBy="provider"))["groups"]
    assert [(*costs(each), each["runsWithoutCost"], each["runsEstimated"]) for each in groups] == [
        (0.25, 5.55, 2, 2),
        (None, 1.1, 4, 1),
    ]
    assert list(map(costs, (await ask.list(groupBy="day"))["groups"])) == [(0.25, 6.65)]
    assert costs((await ask.list(groupBy="model"))["groups"][0]) == (None, 1.1)
    stores.add_turn(store, session.id, at=T0 + 9)
    assert costs((await ask.get(id=session.id))["session"]) == (None, None)


async def test_a_commit_is_found_at_any_length(store, ask):
    one, near = "abcd1" + "0" * 35, "abcd2" + "0" * 35
    runs = [
        add_run(store, at=T0 + n, end={"receipt": Receipt(commits=(each,))}).id for n, each in enumerate((one, near))
    ]
    made = command("git commit -m Fix", T0, result="[main (root-commit) 9f8e7d6] Fix")
    earlier = add_run(store, calls=[made]).id
    add_run(store, calls=[command("cat log.txt", T0, result="[main 9f8e7d6] Fix")])

    async def makers(commit, **where):
        return await ask.ids(ask.list, "runs", commit=commit, **where)

    assert await makers(one) == await makers(one[:12].upper()) == await makers("abcd1") == runs[:1]
    assert await makers("abcd") == runs[::-1]
    assert await makers("abcd3") == await makers(one, status="failed") == await makers(one, query=runs[1]) == []
    assert await makers("9f8e") == await makers("9f8e7d6" + "1" * 33) == [earlier]
    assert (await ask.get(id=runs[0]))["run"]["receipt"]["commits"] == [one]
    assert "squash" in (await ask.list(commit="1234"))["next"]
    for wrong in ("abc", "HEAD"):
        with refused("invalid_request", "4 or more hex digits"):
            await ask.list(commit=wrong)
