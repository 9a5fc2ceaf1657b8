from dataclasses import replace
from zoneinfo import ZoneInfo

import pytest

from tests.capabilities.history.asking import TESTER, Asker, refused
from tests.support.stores import OWNER, T0, add_run, add_turn, finish, open_run, update, whole_run
from turnlog.model.access import Scope
from turnlog.model.clock import DAY, HOUR
from turnlog.model.records import ToolKind, Usage
from turnlog.model.states import CallStatus, RunStatus


async def test_rows_are_slim_and_leave_out_what_is_absent(store, ask):
    run = add_run(store, prompt="the prompt", result="the result", name="order", title="Order", calls=[{}])
    row = {
        "id": run.id,
        "status": "completed",
        "trigger": "tool",
        "name": "order",
        "title": "Order",
        "createdAt": "2025-06-15T15:06:40.000Z",
        "durationMs": 1000,
        "toolCallCount": 1,
        "hadInteraction": False,
        "neededUser": False,
    }
    assert await ask.list() == {"total": 1, "runs": [row]}


async def test_a_page_of_runs_ends_early_and_cuts_none(store, ask):
    for number in range(20):
        add_run(store, at=T0 + number, name="n" * 200, client="c" * 200, workspace="w" * 100)
    whole, pages = await ask.list(maxChars=100_000), await ask.pages(ask.list)
    assert len(pages) == 2
    assert [row for page in pages for row in page["runs"]] == whole["runs"]


async def test_each_filter_reaches_the_store(store, ask):
    add_run(store, at=T0 - DAY)
    fields = {"trigger": "cron", "name": "n", "provider": "p", "workspace": "w", "client": "c"}
    failed = {"status": RunStatus.FAILED}
    calls = [{"paths": ("src/app/a.py",)}]
    run = add_run(
        store, **fields, caller_run_id="run_x", conversation_id="v", end=failed, calls=calls, result="migrated"
    )
    others = {"callerRunId": "run_x", "conversationId": "v", "status": "failed", "query": "MIGRATED"}
    for name, value in (fields | others | {"path": "./src/app/", "since": "2025-06-15T15:06:40Z"}).items():
        assert await ask.ids(ask.list, "runs", **{name: value}) == [run.id], name
    assert (await ask.list(until="2025-06-15T15:06:40Z"))["total"] == 2
    assert (await ask.list(until="2025-06-14"))["total"] == 1
    assert (await ask.list(hadInteraction=True))["total"] == 0
    assert (await ask.list(since="1h"))["total"] == 0
    turn = add_turn(store)
    assert await ask.ids(ask.list, "runs", sessionId=turn.session_id) == [turn.id]
    with refused("invalid_request", "Swap them"):
        await ask.list(since="1d", until="7d")


async def test_the_widest_times_are_no_error(store, ask):
    add_run(store)
    assert (await ask.list(since="0001-01-01", until="9999-12-31"))["total"] == 1
    assert (await ask.list(since="999999999w"))["total"] == 1


async def test_a_search_says_why_each_row_matched(store, ask):
    add_run(store, calls=[{"arguments": '{"command":"alembic upgrade head"}'}])
    assert "alembic upgrade" in (await ask.list(query="alembic"))["runs"][0]["snippet"]
    assert "alembic upgrade" in (await ask.calls(query="upgrade"))["toolCalls"][0]["snippet"]
    assert "Punctuation" in (await ask.list(query="?!"))["next"]
    assert (await ask.list(query="  "))["total"] == 1


async def test_total_is_on_the_first_page_and_capped(store, ask):
    store.record(OWNER, [whole_run(at=T0 + count) for count in range(1001)])
    first = await ask.list()
    assert (first["total"], first["totalCapped"], len(first["runs"])) == (1000, True, 20)
    assert "total" not in await ask.list(cursor=first["nextCursor"])
    assert "totalCapped" not in await ask.list(since="2025-06-15T15:06:40.001Z")


@pytest.mark.parametrize("order", ["asc", "desc"])
async def test_pages_of_equal_times_lose_and_repeat_nothing(store, ask, order):
    ids = sorted((add_run(store).id for _ in range(9)), reverse=order == "desc")
    assert await ask.ids(ask.list, "runs", order=order, limit=3) == ids
    assert len(await ask.pages(ask.list, order=order, limit=3)) == 3
    assert await ask.ids(ask.list, "runs", order=order, maxChars=500) == ids


async def test_a_cursor_serves_only_the_walk_and_the_owner_that_it_came_from(store, ask):
    for _ in range(2):
        add_run(store, calls=[{}])
    cursor = (await ask.list(limit=1))["nextCursor"]
    flipped = cursor[:12] + ("A" if cursor[12] != "A" else "B") + cursor[13:]
    for damaged in (cursor[:-1], cursor + "A", flipped, "é", "x", "===="):
        with refused("invalid_request", "cursor"):
            await ask.list(cursor=damaged)
    with refused("invalid_request"):
        await ask.list(cursor=cursor, order="asc")
    with refused("invalid_request"):
        await ask.list(replace(TESTER, owner="other"), cursor=cursor)
    with refused("invalid_request"):
        await ask.calls(cursor=cursor)


async def test_groups_sum_what_was_reported_and_count_what_was_not(store, ask):
    for took, usage in ((100, Usage(10, 4, 1, 0.1)), (300, Usage(20, 0, 2, 0.2)), (200, None)):
        run = open_run(store, provider="claude")
        update(store, run.id, usage=usage)
        finish(store, run.id, RunStatus.COMPLETED if usage else RunStatus.FAILED, at=T0 + took)
    open_run(store)
    usage = {"inputTokens": 30, "cachedTokens": 4, "outputTokens": 3, "costUsd": 0.3}
    assert await ask.list(groupBy="provider") == {
        "groups": [
            {"key": "claude", "runs": 3, "usage": usage, "runsWithoutCost": 1, "durationMs": {"p50": 200, "p95": 300}}
            | {"failed": 1, "failureRate": 0.333},
            {"runs": 1, "runsWithoutCost": 1, "failed": 0, "failureRate": 0},
        ]
    }


async def test_days_follow_the_zone_and_are_paged(store):
    ask = Asker(store, zone=ZoneInfo("Asia/Tokyo"))
    store.record(OWNER, [whole_run(at=T0 + day * DAY + HOUR) for day in range(30)])
    days = [group["key"] for group in (await ask.list(groupBy="day"))["groups"]]
    assert (len(days), days[0]) == (30, "2025-06-16")
    pages = await ask.pages(ask.list, groupBy="day", maxChars=600, order="desc")
    assert [group["key"] for page in pages for group in page["groups"]] == days[::-1]
    assert len((await ask.list(groupBy="day", limit=7))["groups"]) == 7
    assert (await ask.list(until="2025-06-15"))["total"] == 0


async def test_a_runs_calls_come_in_order_and_others_newest_first(store, ask):
    failed = {"name": "b", "kind": ToolKind.EXECUTE, "status": CallStatus.FAILED, "exit_code": 2, "paths": ("x/y",)}
    run = add_run(store, calls=[{"name": "a", "arguments": '{"n":0}', "result": ""}, failed])

    async def names(**arguments):
        return [call["name"] for call in (await ask.calls(**arguments))["toolCalls"]]

    assert await names(runId=run.id) == await names(order="asc") == ["a", "b"]
    assert await names() == await names(runId=run.id, order="desc") == ["b", "a"]
    for where in ({"name": "b"}, {"kind": "execute"}, {"status": "failed"}, {"path": "x"}):
        assert await names(**where) == ["b"]
    assert await names(since="2025-06-15T15:06:40.001Z") == ["b"]
    assert await names(sessionId="ses_none") == []
    first = (await ask.calls(runId=run.id))["toolCalls"][0]
    assert (first["arguments"], first["result"], "truncated" in first) == ({"n": 0}, "", False)
    with refused("not_found", "run_none"):
        await ask.calls(runId="run_none")


async def test_long_payloads_are_cut_so_that_a_page_stays_full(store, ask):
    big = {"arguments": '{"text":"' + "a" * 9000 + '"}', "result": "b" * 9000}
    many = await ask.calls(runId=add_run(store, calls=[big] * 20).id)
    assert len(many["toolCalls"]) == 20
    assert all(call["truncated"] and call["arguments"].startswith('{"text":"aaa') for call in many["toolCalls"])
    assert "part arguments or result" in many["next"]
    (lone,) = (await ask.calls(runId=add_run(store, calls=[{"result": "b" * 9000}]).id))["toolCalls"]
    assert lone["result"] == "b" * 9000


async def test_lists_need_the_scope(ask):
    caller = replace(TESTER, scopes=frozenset({Scope.AGENTS_READ}))
    for query in (ask.list, ask.calls):
        with refused("forbidden", "history:read"):
            await query(caller)


async def test_an_empty_page_names_the_slip_and_only_the_owners_own_choices(store, ask):
    add_run(store, workspace="shop", provider="codex", calls=[{"name": "Bash"}])
    add_run(store, owner="another", workspace="shpo-theirs")
    hint = "No run has the workspace 'shpo'. Did you mean 'shop'? The latest have: shop."
    assert await ask.list(workspace="shpo") == {"total": 0, "runs": [], "next": hint}
    assert (await ask.list(workspace="shop", provider="Codex", groupBy="day"))["next"].endswith("have: codex.")
    assert "Did you mean 'Bash'?" in (await ask.calls(name="bash"))["next"]
    for query in (ask.list, ask.calls):
        assert "There is no session 'ses_x'" in (await query(sessionId="ses_x"))["next"]
        assert "whole word" in (await query(query="migrat"))["next"]
        assert "relative" in (await query(path="/home/ann/shop/a.py"))["next"]
    assert await ask.list(workspace="shop", status="failed") == {"total": 0, "runs": []}
    sessions = ask.reader.queries.list_sessions(TESTER, ["shpo"], 20, None, 1000)
    assert sessions == {"operation": "list", "sessions": [], "next": "No session has the workspace 'shpo'."}


async def test_the_choices_of_an_empty_page_fit_the_smallest_reply(store, ask):
    for number in range(20):
        add_run(store, name=f"{number}{'n' * 190}")
    assert (await ask.list(name="x" * 4000, maxChars=500))["next"].startswith("No run has the name")
