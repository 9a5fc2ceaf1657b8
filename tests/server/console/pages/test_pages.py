"""What the pages show: of every kind of run, of huge ones, and of none."""

import re
import shutil
from dataclasses import replace

import pytest

from tests.server.console.owner import holding, press, serving, settled, start, visit
from tests.support import postgres, stores
from tests.support.server import Home
from turnlog.model.clock import DAY, HOUR
from turnlog.model.errors import Code, Failure, TurnlogError
from turnlog.model.records import Ask, AskKind, Change, FileChange, Part, Receipt, Usage
from turnlog.model.states import RunStatus
from turnlog.model.updates import Append

SMALL_PAGE = 150_000
ASK = Ask(kind=AskKind.PERMISSION, title="Tidy", command="rm -r build")
DIFF_LINE = r'<div class="(added|removed|same)"><i>(\d*)</i><i>(\d*)</i><code>(.*?)</code>'


async def walk(server, path, rel="next"):
    while path:
        page = await visit(server, path)
        assert len(page.reply.content) < SMALL_PAGE
        yield page
        path = page.link(rel)


async def test_runs_come_waiting_then_live_then_the_rest_and_filters_live_in_the_url(server):
    waiting = holding(server, ASK, prompt="Tidy the build")
    live = stores.start_turn(server.store, stores.a_session(provider="codex"), at=server.store.now() + 1)
    ended = [
        stores.add_run(server.store, at=server.store.now() + n, provider="pi", prompt="Tidy") for n in range(2, 40)
    ]
    newest_first = [run.id for run in reversed(ended)]
    pages = [page async for page in walk(server, "/")]
    assert [each for page in pages for each in page.ids("run_")] == [waiting.id, live.id, *newest_first]
    assert (len(pages), "Wants to run rm -r build" in pages[0].text) == (2, True)
    assert [each async for page in walk(server, "/?provider=pi") for each in page.ids("run_")] == newest_first
    assert (await visit(server, "/?query=build")).ids("run_") == [waiting.id]
    assert (await visit(server, "/?status=running&provider=")).ids("run_") == [live.id]
    assert "No runs match" in (await visit(server, "/?query=marzipan")).text


async def test_origin_and_server_find_a_run_among_recorded_calls(server):
    def options(page, name):
        (select,) = page.all(rf'<select name="{name}"(.*?)</select>')
        return re.findall(r'value="([^"]+)"', select)

    turn = stores.add_run(server.store, trigger="subagent")
    mail, _ = (stores.add_run(server.store, trigger="tool", name="search", server=name) for name in ("mail", "web"))
    page = await visit(server, "/")
    assert (options(page, "trigger")[0], options(page, "server")) == ("subagent", ["mail", "web"])
    assert (await visit(server, "/?trigger=subagent")).ids("run_") == [turn.id]
    assert (await visit(server, "/?server=mail")).ids("run_") == [mail.id]


async def test_empty_pages_say_what_to_do(home):
    home.config["workspaces"] = {}
    async with serving(home) as server:
        for path, advice in [("/", "/mcp"), ("/usage", "turnlog import"), ("/new", "--workspace"), ("/status", "/mcp")]:
            assert advice in (await visit(server, path)).text


async def test_what_is_missing_is_a_plain_404_and_bad_input_is_named(server):
    run = stores.add_run(server.store)
    missing = ["/runs/run_0", "/runs/x", "/runs/run_%00", "/runs/run_0/calls", "/runs/run_0/diff", "/sessions/ses_0"]
    missing += [f"/sessions/{run.id}", f"/runs/{run.id}/text/soul", "/calls/call_0/text/result", "/assets/visit.py"]
    for path in missing:
        assert "Not found" in (await visit(server, path, 404)).text
    bad = {"/?status=runing": "'running'?", "/?ended=x": "Go back to the first page", "/usage?days=5": "7, 30, 90"}
    for path, cause in (bad | {f"/runs/{run.id}/diff?from=-1": "whole number"}).items():
        assert cause in (await visit(server, path, 400)).text
    assert "No diff" in (await visit(server, f"/runs/{run.id}/diff")).text


async def test_a_huge_run_is_read_and_sent_a_page_at_a_time(server, monkeypatch):
    run = stores.open_run(server.store)
    calls = tuple(stores.a_call(run.id, at=stores.T0 + n, title=f"echo {n}", result="r") for n in range(10_000))
    stores.update(server.store, run.id, calls=calls)
    megabyte = ("x" * 99 + "\n") * 10_000
    for count in range(101):
        text = megabyte if count < 100 else "the very end\n"
        stores.update(server.store, run.id, appends=(Append(Part.OUTPUT, count * len(megabyte), text),))
    files = tuple(FileChange(f"f{n:04}.py", Change.MODIFIED, 1, 1) for n in range(2000))
    patch = "".join(f"diff --git a/{f.path} b/{f.path}\n@@ -1 +1 @@\n-{'o' * 200}\n+{'n' * 200}\n" for f in files)
    stores.update(server.store, run.id, appends=(Append(Part.DIFF, 0, patch),))
    stores.finish(server.store, run.id, result="word " * 200_000, receipt=Receipt(files=files))

    read_part, read = server.store.read_part, []
    monkeypatch.setattr(server.store, "read_part", lambda *given: read.append(given[-1]) or read_part(*given))
    page = await visit(server, f"/runs/{run.id}")
    assert len(page.reply.content) < SMALL_PAGE
    assert 0 < sum(read) < 200_000
    assert all(part in page.text for part in ("10,000", "echo 9999", "the very end", "100.0 MB", "2,000 files changed"))

    first = await visit(server, f"/runs/{run.id}/calls")
    second = await visit(server, first.link("next"))
    assert first.ids("call_") + second.ids("call_") == [each.call.id for each in calls[:100]]
    assert (await visit(server, f"/runs/{run.id}/diff?file=f1998.py")).all(r"<code>(f\d+\.py)") == [
        "f1998.py",
        "f1999.py",
    ]
    assert len((await visit(server, f"/runs/{run.id}/text/output?from=50000000")).reply.content) < SMALL_PAGE


@pytest.mark.parametrize("line", ["é日本🙂 {}\n", "🙂{}"])
async def test_the_pages_of_a_text_join_up_in_both_directions(server, line):
    text = "".join(map(line.format, range(20_000)))
    here = f"/runs/{stores.add_run(server.store, output=text).id}/text/output"
    shown = r'(?:<pre>|<pre class="card page">\n)(.*?)</pre>'
    assert "".join([page.all(shown)[0] async for page in walk(server, f"{here}?from=0")]) == text
    assert "".join(reversed([page.all(shown)[0] async for page in walk(server, here, "prev")])) == text


async def test_the_pages_of_a_real_diff_hold_each_line_once_with_its_true_number(server, home):
    old = [f"-- line {n}" for n in range(1, 1501)]
    new = [f"++ {line}" if n % 3 == 0 else line for n, line in enumerate(old)]
    (home.shop / "long.sql").write_text("\n".join(old) + "\n")
    (home.root / "new.sql").write_text("\n".join(new) + "\n")
    (home.shop / "before.txt").write_text("moved\n")
    odd = "printf '\\0' > a.bin; echo hi > 'é \"b\".txt'; mv before.txt 'after it.txt'; seq -s, 90000 > minified.js"
    run = await start(server, f"RUN cp ../new.sql long.sql; {odd}")
    pages = [page async for page in walk(server, f"/runs/{run['id']}/diff")]
    lines = [found for page in pages for found in re.findall(DIFF_LINE, re.sub("</?span.*?>", "", page.reply.text))]
    assert [(int(at), text) for _, at, _, text in lines if at] == list(enumerate(old, 1))
    assert [(int(at), text) for _, _, at, text in lines if at][:1500] == list(enumerate(new, 1))
    assert all("long.sql" in page.text and "continued" in page.text for page in pages[1:4])
    whole = "".join(page.text for page in pages)
    assert all(part in whole for part in ("Binary file", "before.txt → after it.txt", "the rest is in the plain patch"))
    links = (await visit(server, f"/runs/{run['id']}")).all(r'href="([^"]*\?file=[^"]*)"')
    for link, file in zip(links, run["receipt"]["files"], strict=True):
        assert (await visit(server, link)).all(r"<summary>.*?<code>(.*?)</code>")[0].endswith(file["path"])


async def test_emoji_and_line_ends_raise_no_alarm_but_what_reorders_text_does(server):
    title = "\u26a0\ufe0f Fix\u00a0it \u202e"
    run = stores.open_run(server.store, title=title)
    patch = "diff --git a/a b/a\n@@ -1 +1 @@\n-one\r\n+o\rne\r\n"
    stores.update(server.store, run.id, appends=(Append(Part.DIFF, 0, patch),))
    page = await visit(server, f"/runs/{run.id}")
    assert page.all(r'class="unseen">(.*?)<') == ["U+202E", "U+000D"]
    assert page.all(r"(\w+)<abbr[^>]*>CR<") == ["one", "ne"]


async def test_a_damaged_log_leaves_the_rest_of_the_page(server, home):
    run = stores.add_run(server.store, output="x" * 2_000_000, result="The answer")
    shutil.rmtree(home.state / "turnlog.db-files/logs")
    page = await visit(server, f"/runs/{run.id}")
    assert "The answer" in page.text
    assert page.all(r'<p class="banner caution">.*?<span>(.+?)</span>')


async def test_a_database_that_is_away_is_a_page_too(server, monkeypatch):
    def away(*_):
        raise TurnlogError(Code.STORAGE_UNAVAILABLE, "It is away.")

    monkeypatch.setattr(server.app.web.owner, "login_of", away)
    reply = await server.http.get("/", headers={"Accept": "text/html"})
    assert (reply.status_code, "<h1>Try again shortly" in reply.text) == (503, True)


async def test_plugin_and_imported_runs_offer_only_what_can_be_done(server):
    tool = stores.open_run(server.store, name="place_order")
    stores.update(server.store, tool.id, interactions=(stores.an_interaction(tool.id),))
    page = await visit(server, f"/runs/{tool.id}")
    assert "place_order" in page.text
    assert page.all(r"<button[^>]*>(\w[^<]*)") == ["Log out", "Copy"]

    turn = server.store.get_run(stores.OWNER, (await start(server, "SAY hi"))["id"])
    receipt = {"receipt": Receipt(files=(FileChange("a.py", Change.ADDED),))}
    imported = stores.add_run(
        server.store,
        at=server.store.now(),
        trigger="import",
        session_id=turn.session_id,
        parent_run_id=turn.id,
        end=receipt,
    )
    page = await visit(server, f"/runs/{imported.id}")
    assert [form.get("operation") for form in page.forms] == [None, "resume"]
    assert imported.id in (await visit(server, f"/sessions/{turn.session_id}")).ids("run_")


async def test_usage_adds_up_by_day_and_provider_and_invents_nothing(home):
    home.config["timezone"] = "UTC"
    async with serving(home) as server:
        today = server.store.now() // DAY * DAY
        for at, fields in [
            (today, {"provider": "claude", "usage": Usage(1000, 400, 500, 1.25)}),
            (today - HOUR, {"provider": "claude", "usage": Usage(2000, 0, 0, 0.5)}),
            (today, {"provider": "codex", "usage": Usage(300, 0, 200), "end": {"status": RunStatus.FAILED}}),
            (today, {}),
            (today - 20 * DAY, {"provider": "pi"}),
        ]:
            stores.add_run(server.store, at=at, **fields)
        page = await visit(server, "/usage?days=7")
    assert page.all(r'class="figure">(.*?)<') == ["4", "4.0k", "$1.75", "1"]
    assert [label.partition(", ")[2] for label in page.all(r"<rect[^>]*><title>(.*?)<")] == [
        *("claude: 1", "claude: 1", "codex: 1", "other: 1"),
        *("claude: 2.0k", "claude: 1.5k", "codex: 500"),
        *("claude: $0.50", "claude: $1.25"),
        "codex: 1",
    ]
    assert page.all(r'<td class="right">(.*?)<')[4:8] == ["1", "500", "–", "1"]
    assert "leaves out 2 runs" in page.text


async def test_usage_gives_each_recorded_server_and_tool_its_calls_failure_rate_and_durations(server):
    def cells(page, section):
        (table,) = page.all(rf'(?s)<section id="{section}">(.*?)</section>')
        return re.findall(r">([^<>\s]+)<", table.partition("<tbody>")[2])

    now, failed = server.store.now(), {"status": RunStatus.FAILED}
    calls = [("mail", "send", 10, None), ("mail", "send", 20, None), ("mail", "send", 900, failed)]
    for name, tool, took, end in [*calls, ("a&b", "send", 5, None), ("a&b", "find", 7, failed)]:
        stores.add_run(server.store, at=now, server=name, name=tool, took=took, end=end)
    stores.add_run(server.store, at=now, trigger="cron", name="nightly")
    page = await visit(server, "/usage?days=7")
    assert cells(page, "servers") == ["mail", "3", "33.3%", "20ms", "900ms", "a&b", "2", "50.0%", "5ms", "7ms"]
    assert cells(page, "tools") == ["send", "4", "25.0%", "10ms", "900ms", "find", "1", "100%", "7ms", "7ms"]

    links = [each.get("href", "") for _, each in page.elements]
    page = await visit(server, next(each for each in links if "server=a" in each))
    assert cells(page, "tools") == ["find", "1", "100%", "7ms", "7ms", "send", "1", "0%", "5ms", "5ms"]
    links = [each.get("href", "") for _, each in page.elements]
    assert len((await visit(server, next(each for each in links if "name=send" in each))).ids("run_")) == 1


async def test_another_machines_run_is_started_answered_and_reverted_from_here(home):
    laptop = Home(home.root / "laptop")
    with postgres.shared().database() as url:
        home.config |= {"database_url": url, "machine": "desk"}
        laptop.config |= {"database_url": url, "machine": "laptop"}
        async with laptop.host(), serving(home) as server:
            assert "shop@laptop" in (await visit(server, "/new")).text
            run = await start(server, "ASK echo hi > there.txt", workspace="shop@laptop")
            page = await visit(server, f"/runs/{run['id']}")
            await settled(server, await press(server, page, "respond", decision="allow"))
            assert (laptop.shop / "there.txt").exists()
            await press(server, await visit(server, f"/runs/{run['id']}"), "revert")
            assert not (laptop.shop / "there.txt").exists()

            (known,) = [each for each in server.store.list_machines(stores.OWNER) if each.name == "laptop"]
            gone = replace(known, id=stores.MACHINE, name="attic", last_seen_at=server.store.now() - 2 * HOUR)
            server.store.announce(stores.OWNER, gone)
            form = await visit(server, "/new")
            assert "shop@attic (up to full, offline)" in form.text
            queued = await press(server, form, prompt="SAY hi", target="standin", workspace="shop@attic")
            assert "attic is offline, and was last heard from 2 h ago. This run waits for it" in queued.text
            assert "Offline, last heard from 2 h ago" in (await visit(server, "/status")).text


async def test_advice_is_the_consoles_own_and_other_text_is_never_reworded(server):
    assert "Go back to the first page." in (await visit(server, "/?ended=x", 400)).text
    said = "Call list to find runs."
    assert repr(said) in (await visit(server, f"/?since={said}", 400)).text
    run = stores.add_run(server.store, end={"status": RunStatus.FAILED, "error": Failure(Code.PROVIDER_ERROR, said)})
    assert said in (await visit(server, f"/runs/{run.id}")).text


async def test_the_address_takes_the_tools_filters_and_a_search_keeps_them(server):
    quiet = stores.add_run(server.store, calls=[{"name": "Read"}, {"name": "Bash"}])
    asking = holding(server, ASK)
    for value, run in (("true", asking), ("false", quiet)):
        page = await visit(server, f"/?hadInteraction={value}")
        assert page.ids("run_") == [run.id] and page.all(r'value="([^"]+)" selected') == [value]
        assert (await visit(server, f"/?neededUser={value}")).ids("run_") == [run.id]
    assert "valid boolean" in (await visit(server, "/?hadInteraction=maybe", 400)).text
    page = await visit(server, f"/runs/{quiet.id}/calls?name=Read&runId={asking.id}")
    assert len(page.ids("call_")) == 1 and page.all(r'value="([^"]+)" selected') == ["Read"]
