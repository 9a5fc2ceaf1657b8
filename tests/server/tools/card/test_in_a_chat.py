"""The card in Chromium, in a stand-in host, on a real server with the stand-in agent."""

import json
import re

import pytest
from playwright.async_api import expect

from tests.server.console.owner import holding, serving
from tests.server.tools.card.chat import SESSION, Chat
from tests.support import stores
from tests.support.agents import ROOT
from tests.support.browser import PATIENCE_MS, PHONE
from turnlog.model.access import Scope
from turnlog.model.errors import Code, Failure
from turnlog.model.records import Ask, AskKind
from turnlog.model.states import RunStatus

AXE = ROOT / ".tools/agents/node_modules/axe-core/axe.min.js"
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
TALL = {"width": 390, "height": 1200}


@pytest.fixture(scope="module")
async def tab(chromium):
    page = await chromium.new_page(viewport=TALL)
    page.set_default_timeout(PATIENCE_MS)
    await Chat.prepare(page)
    return page


@pytest.fixture
async def page(tab):
    tab.errors.clear()
    yield tab
    await tab.goto("http://localhost/")
    assert tab.errors == []


@pytest.fixture
async def chat(server, page):
    return await Chat.open(page, server)


async def check(card):
    """No serious accessibility finding, no sideways scrolling, and no markup from the agent."""
    if not await card.frame.evaluate("'axe' in window"):
        await card.frame.evaluate(AXE.read_text())
    report = await card.frame.evaluate("axe.run({resultTypes: ['violations'], preload: false, iframes: false})")
    assert [each for each in report["violations"] if each["impact"] in ("serious", "critical")] == []
    assert await card.frame.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert await card.part("img, b").count() == 0


async def test_it_follows_a_run_through_its_requests_to_the_diff_and_tells_the_model_once(home, chat):
    script = (
        f"RUN echo '{MARKUP}'\nWAIT {home.root}/go\nASK sh -c 'rm README.md' # \u202e{'x' * 200}\n"
        f"ASK sh -c \"echo '{MARKUP}' > new.txt\"\nSAY {MARKUP}"
    )
    card = await chat.start(script, waitSeconds=0, shown={"theme": "dark"})
    await card.shows("#calls", MARKUP)
    await expect(card.part(".pill")).to_have_text("Running")
    (home.root / "go").touch()
    await card.shows(".request .unseen", "U+202E")
    await check(card)
    await card.part("textarea").fill("Keep it")
    assert await card.pass_time()
    await card.button("Deny").click()
    await card.shows(".request", "new.txt")
    await card.button("Allow").dblclick()
    await card.shows("#diff .added", f"+{MARKUP}")
    await expect(card.part("#end .words")).to_have_text(MARKUP)
    await expect(card.part("#end li")).to_have_text("new.txt added+1")
    await expect(card.button("Stop")).to_have_count(0)

    surface = {"--color-background-primary": "rgb(250, 249, 245)"}
    await card.notify("host-context-changed", {"theme": "light", "styles": {"variables": surface}})
    await expect(card.part("body")).to_have_css("background-color", "rgb(250, 249, 245)")
    await check(card)
    await card.button("Open in the console").click()
    assert await card.sent("ui/open-link") == [{"url": card.run["url"]}]
    assert await card.pass_time() == []
    acts = [(each["name"], each["arguments"]) for each in await card.sent("tools/call") if each["name"] != "get"]
    assert [(name, given["decision"], given.get("message")) for name, given in acts] == [
        (SESSION, "deny", "Keep it"),
        (SESSION, "allow", None),
    ]
    (told,) = await card.sent("ui/update-model-context")
    assert f"{card.run['id']} of the session {card.run['sessionId']} has ended: completed. 1 file" in json.dumps(told)
    assert "bold" not in json.dumps(told)


async def test_a_cut_request_has_no_allow_and_a_question_takes_an_answer(server, chat):
    asks = [
        Ask(kind=AskKind.PERMISSION, title="Long", command="echo " + "x" * 30_000),
        Ask(kind=AskKind.PERMISSION, title="Stored cut", diff="+a\n[cut: too long to show whole]"),
        Ask(kind=AskKind.QUESTION, title="Which?", options=("Tea", "Coffee")),
    ]
    run = holding(server, *asks)
    card = await chat.delegate(operation="status", sessionId=run.session_id, maxChars=1500)
    await expect(card.part(".request")).to_have_count(3)
    for request in (await card.part(".request").all())[:2]:
        await expect(request.get_by_role("button")).to_have_text(["Deny", "Open in the console"])
    on_change = """new MutationObserver(() => (window.pointer ??= getComputedStyle(requests.querySelector('button'))
        .pointerEvents)).observe(requests, {childList: true})"""
    await card.frame.evaluate(on_change)
    await card.button("Coffee").click()
    await expect(card.part(".request")).to_have_count(2)
    assert await card.frame.evaluate("pointer") == "none"  # or a double click would answer the next one too
    answered = (await chat.call("get", id=run.id))["structuredContent"]["interactions"][-1]
    assert (answered["decision"], answered["message"]) == ("allow", "Coffee")


async def test_scopes_bind_it_and_it_does_not_insist(home, server, page):
    chat = await Chat.open(page, server, server.token("narrow", {Scope.AGENTS_WRITE}))
    card = await chat.start("ASK sh -c 'touch made'\nHANG")
    await card.button("Allow").click()
    await expect(card.part("#problem")).to_contain_text("agents:approve")
    await card.button("Stop").click()
    await card.shows(".pill", "Cancelled")
    assert not (home.shop / "made").exists()

    others = holding(server)
    refused = await chat.show(viewState={"runId": others.id, "rank": [0, 0, 0]})
    await expect(refused.part("#problem")).to_contain_text("history:read")
    await refused.pass_time()
    assert len(await refused.sent("tools/call")) == 1


async def test_it_stops_reading_when_hidden_cut_off_or_torn_down(chat):
    card = await chat.start("HANG", waitSeconds=0)
    await expect(card.button("Stop")).to_be_visible()

    async def stops():
        for _ in range(20):
            if not await card.pass_time():
                return not await card.pass_time()
        return False

    async def goes_on():
        for _ in range(20):
            if await card.pass_time():
                return True
        return False

    hidden = "Object.defineProperty(document, 'hidden', {value: %s, configurable: true});"
    hidden += "document.dispatchEvent(new Event('visibilitychange'))"
    margin = f"{card.js}.frame.style.marginTop = '%s'"
    for where, script, away, back in ((card.frame, hidden, "true", "false"), (chat.page, margin, "9000px", "0")):
        await where.evaluate(script % away)
        assert await stops()
        await where.evaluate(script % back)
        assert await goes_on()

    chat.broken = True
    assert await stops()
    await expect(card.part("#problem")).to_contain_text("not up to date")
    chat.broken = False
    await card.button("Try again").click()
    assert await goes_on()
    await expect(card.part("#problem")).to_be_empty()

    await card.close()
    assert await card.pass_time() == []


@pytest.mark.parametrize("same_origin", [False, True], ids=["frames", "channel"])
async def test_only_the_newest_card_of_a_run_stays_live(chat, same_origin):
    # In a shadow tree, as in a view of its own, a frame cannot be reached through the page.
    if same_origin:
        await chat.page.evaluate("place = document.body.attachShadow({mode: 'open'})")
    shown = {"same_origin": same_origin}
    other = await chat.start("SAY other\nHANG", waitSeconds=0, shown=shown)
    first = await chat.start("HANG", waitSeconds=0, shown=shown)
    await first.shows(".pill", "Running")
    second = await chat.delegate(shown, operation="status", sessionId=first.run["sessionId"])
    await expect(first.part("main")).to_contain_text("A newer card")
    # An old card that is loaded last, as on scrolling up, is still the older.
    again = await chat.show(first.arguments, first.result, **shown)
    await expect(again.part("main")).to_contain_text("A newer card")
    assert [bool(await card.pass_time()) for card in (first, again, second, other)] == [False, False, True, True]

    await first.button("Show it here").click()
    await expect(second.part("main")).to_contain_text("A newer card")
    await expect(first.button("Stop")).to_be_visible()


async def test_it_finds_its_run_again_after_a_reload(chat):
    await chat.start("SAY an earlier task")
    card = await chat.start("ASK sh -c 'touch made'", operationId="first")
    await expect(card.button("Allow")).to_be_visible()
    saved = (await card.sent("ui/set-view-state"))[-1]["state"]
    await card.remove()

    in_chatgpt = f"window.openai = {{widgetState: {json.dumps({'privateContent': saved})}}}"
    ways = [
        {"viewState": saved},
        {"before": in_chatgpt, "can": {"serverTools": {}}},
        {"result": {"content": card.result["content"]}},
        {"arguments": card.arguments, "result": {"content": []}},
        {"arguments": {"operation": "status", "sessionId": card.run["sessionId"]}},
        {"arguments": {"operation": "respond", "interactionId": card.run["pending"][0]["id"]}},
    ]
    for way in ways:
        reloaded = await chat.show(**way)
        await reloaded.shows(".request", "touch made")
        await reloaded.remove()

    # A call that still waits has no reply either, and the reply decides once it comes.
    waiting = await chat.show(card.arguments)
    await waiting.shows(".request", "touch made")
    await waiting.notify("tool-result", await chat.call(SESSION, operation="start"))
    await expect(waiting.part("main > :visible")).to_have_text([re.compile("target")])

    unknown = await chat.show(card.arguments | {"operationId": "second"})
    await unknown.shows("#line", "has lost its reply")
    assert await unknown.pass_time() == []


async def test_it_follows_a_fix_round_to_the_verdict(home, page):
    home.config["workspaces"]["shop"]["checks"] = {"fixed": "test -e fixed"}
    async with serving(home, database_url="memory://", tool_names="plain") as server:
        chat = await Chat.open(page, server)
        card = await chat.start("RUN touch first\nROUND 1 ASK sh -c 'touch fixed'", fixRounds=1)
        await card.shows(".request", "touch fixed")
        await card.button("Allow").click()
        await card.shows("#end h2", "Checks passed")
        (told,) = await card.sent("ui/update-model-context")
        assert f"{card.run['nextRunId']} of" in json.dumps(told)


async def test_a_queued_turn_shows_no_raw_id(chat):
    first = await chat.start("ASK touch made")
    card = await chat.start("SAY later", dependsOn=first.run["id"], waitSeconds=0)
    await expect(card.part("#doing")).to_have_text("Waiting for another run to complete.")


async def test_a_usage_limit_says_when_it_ends(server, chat):
    limit = Failure(Code.PROVIDER_RATE_LIMITED, "Limited.", retry_at=4_118_000_000_000)
    run = holding(server)
    stores.finish(server.store, run.id, RunStatus.FAILED, at=run.created_at, error=limit)
    card = await chat.delegate(operation="status", sessionId=run.session_id)
    await expect(card.part("#end .note")).to_have_text(re.compile(r"Limited\. The limit ends on .*2100"))
    card = await chat.start("LIMIT standin", onLimit="wait")
    await card.shows("#doing", "to pass. It will not start before")


async def test_an_operation_with_no_run_is_one_line_and_reads_nothing(chat):
    run = (await chat.call(SESSION, operation="start", target="standin", prompt="RUN touch a"))["structuredContent"][
        "run"
    ]
    lines = [
        ({"operation": "revert", "runId": run["id"], "dryRun": True}, "A dry run of revert, on 1 file. Nothing"),
        ({"operation": "revert", "runId": run["id"]}, "Reverted 1 file."),
        ({"operation": "stop", "sessionId": "ses_0"}, "There is no session"),
    ]
    for arguments, line in lines:
        card = await chat.delegate(**arguments)
        await expect(card.part("main > :visible")).to_contain_text([line])
        await expect(card.part("main > :visible")).to_have_count(1)
        assert await card.pass_time() == await card.sent("tools/call") == []
