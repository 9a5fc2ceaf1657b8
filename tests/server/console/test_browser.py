"""The console in real Chromium."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.server.console import showcase
from tests.server.console.owner import (
    enter,
    holding,
    make_repository,
    press,
    serving,
    settled,
    start,
    visit,
    with_every_button,
)
from tests.support import stores, web
from tests.support.agents import ROOT
from tests.support.browser import DESKTOP, PATIENCE_MS, PHONE
from turnlog.auth.passwords import set_password
from turnlog.model.records import Ask, AskKind, Part
from turnlog.model.updates import Append

expect.set_options(timeout=PATIENCE_MS)

AXE = ROOT / ".tools/agents/node_modules/axe-core/axe.min.js"
ASK = Ask(kind=AskKind.PERMISSION, title="Tidy", command="rm -r build")
both_widths = pytest.mark.parametrize(
    ("viewport", "scheme"), [(DESKTOP, "light"), (PHONE, "dark")], ids=["wide", "phone"]
)


async def check(page):
    """No serious accessibility finding, no sideways scrolling, and nothing in the browser's console."""
    if not await page.evaluate("'axe' in window"):
        await page.evaluate(AXE.read_text())
    report = await page.evaluate("axe.run({resultTypes: ['violations'], preload: false})")
    serious = [each for each in report["violations"] if each["impact"] in ("serious", "critical")]
    assert [(each["id"], [node["html"] for node in each["nodes"]]) for each in serious] == [], page.url
    assert await page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"], page.url
    assert page.errors == []


@pytest.fixture
def every_button():
    with with_every_button():
        yield


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


@pytest.mark.real_cli
@both_widths
async def test_the_owner_starts_approves_reviews_and_reverts_a_task(home, model, open_page, viewport, scheme):
    home.add_cli("claude", model)
    make_repository(home)
    async with serving(home) as server:
        server.token("nightly")
        page = await open_page(viewport, color_scheme=scheme)
        await page.goto(f"{server.url}/new")
        await page.get_by_label("Owner password").fill(web.PASSWORD)
        await page.keyboard.press("Enter")

        command = "sh -c 'echo marzipan >> README.md; until test -e ../go; do sleep 0.1; done; exit 3'"
        await page.get_by_label("Prompt").fill(f"RUN {command}\nSAY All tests **pass**.")
        await page.get_by_label("Agent").select_option("claude")
        await button(page, "Start task").dblclick()
        await expect(page.locator(".ask pre").first).to_have_text(command)
        await check(page)
        await button(page, "Allow").click()

        await expect(page.locator(".turn .pill")).to_have_text("Running")
        await page.get_by_role("link", name="Details").click()
        await expect(page.get_by_role("group", name="Live output")).to_contain_text("echo marzipan")
        (home.root / "go").touch()
        await expect(page.locator("#answer strong")).to_have_text("pass")
        await expect(page.locator("#warnings")).to_contain_text("The last command failed with exit code 3.")
        await expect(page.locator("#diff .added code")).to_have_text("marzipan")
        await page.locator(".call summary").click()
        await expect(page.locator(".call pre").first).to_contain_text("README.md")
        await check(page)

        await button(page, "Revert").click()
        await check(page)
        await button(page.get_by_role("dialog"), "Revert").click()
        await expect(page.get_by_text("Reverted 1 file.")).to_be_visible()
        assert (home.shop / "README.md").read_text() == "A shop\n"
        assert len(stores.run_ids(server.store, trigger=("subagent",))) == 1

        await page.get_by_role("link", name="Status").click()
        await button(page, "Revoke").press("Enter")
        for key in ("Tab", "Tab", "Enter"):
            await page.keyboard.press(key)
        await expect(page.get_by_text("nightly no longer has access.")).to_be_visible()
        assert (server.store.auth.connections(), page.errors) == ([], [])


@both_widths
async def test_every_page_is_accessible_and_fits(server, open_page, viewport, scheme):
    page = await open_page(viewport, color_scheme=scheme)
    await enter(page, server)
    await page.goto(server.url)
    await check(page)
    paths = showcase.pages(showcase.fill(server.store))
    wall = holding(server, Ask(kind=AskKind.PERMISSION, title="W" * 300, command="x" * 300), run={"title": "W" * 80})
    with with_every_button():
        for path in (*paths.values(), f"/runs/{wall.id}"):
            await page.goto(server.url + path)
            await check(page)


async def test_it_works_without_javascript(server, home, open_page):
    page = await open_page(PHONE, java_script_enabled=False)
    await enter(page, server)
    await page.goto(f"{server.url}/new")
    await page.get_by_label("Prompt").fill("WRITE notes.txt hello")
    await button(page, "Start task").click()
    await page.wait_for_url("**/sessions/*")
    while await page.locator(".pill").count():
        await page.reload()
    await button(page, "Revert").click()
    await button(page.get_by_role("dialog"), "Revert").click()
    await page.get_by_label("Main").get_by_role("link", name="Runs").click()
    await page.get_by_role("searchbox").fill("hello")
    await button(page, "Search").click()
    await page.wait_for_url("**/?query=hello*")
    assert (await page.locator(".row").count(), (home.shop / "notes.txt").exists()) == (1, False)


async def test_an_open_dialog_applies_only_the_diff_that_it_was_opened_on(server, home, open_page):
    make_repository(home)
    run = await start(server, "WRITE notes.txt hello", isolation="worktree")
    page = await open_page(DESKTOP)
    await enter(page, server)
    await page.goto(f"{server.url}/sessions/{run['sessionId']}")
    await button(page, "Apply").click()
    (home.state / "worktrees" / run["sessionId"] / "notes.txt").write_text("unseen\n")
    await visit(server, f"/sessions/{run['sessionId']}")
    stores.add_run(server.store)
    await expect(page.locator("#diff .added code")).to_have_text("unseen")
    await button(page.get_by_role("dialog"), "Apply").click()
    await expect(page.get_by_text("not the expected one")).to_be_visible()


@pytest.mark.usefixtures("every_button")
async def test_updates_leave_alone_what_is_typed_opened_and_scrolled(server, open_page):
    store, run = server.store, holding(server, ASK)
    calls = [stores.a_call(run.id, at=stores.T0 + n, title=f"echo {n}", result="done") for n in range(40)]
    log = "line\n" * 200
    stores.update(store, run.id, calls=tuple(calls[:2]), appends=(Append(Part.OUTPUT, 0, log),))
    page = await open_page()
    await enter(page, server)
    await page.goto(f"{server.url}/runs/{run.id}")
    key = await page.locator("[name=operationId]").input_value()
    await page.get_by_label("Reason").fill("Not that folder")
    await page.locator(".call summary").first.click()
    await page.locator(".log").evaluate("log => log.scrollTop = -500")
    await page.get_by_role("textbox", name="Follow up").fill("And then")

    stores.update(store, run.id, calls=tuple(calls[2:]), appends=(Append(Part.OUTPUT, len(log), "fresh\n"),))
    await expect(page.locator(".call").last).to_contain_text("echo 39")
    await expect(page.locator(".call[open]")).to_contain_text("echo 0")
    assert (await page.locator(".call").count(), "fresh" in await page.locator(".log").inner_text()) == (31, False)

    stores.finish(store, run.id, result="Finished")
    await expect(page.locator("#answer")).to_contain_text("Finished")
    await page.locator(".log").evaluate("log => log.scrollTop = 0")
    await expect(page.locator(".log")).to_contain_text("fresh")
    await page.keyboard.type(" some")
    await expect(page.get_by_role("textbox", name="Follow up")).to_have_value("And then some")
    await expect(page.get_by_label("Reason")).to_have_value("Not that folder")
    await expect(button(page, "Allow")).to_be_disabled()
    assert (await page.locator("[name=operationId]").input_value(), page.errors) == (key, [])


@pytest.mark.parametrize("by", ["events", "polling"])
async def test_rows_update_by_events_or_behind_a_tunnel_that_holds_them_back(server, open_page, by):
    page = await open_page()
    await enter(page, server)
    held = []
    if by == "polling":
        await page.route("**/events", lambda route: held.append(route))
    else:
        await page.add_init_script("setInterval = () => {}")
    await page.goto(server.url)
    run = holding(server, ASK)
    await expect(page.locator("#waiting")).to_contain_text("rm -r build")
    await expect(page).to_have_title("(1) Runs · turnlog")
    await page.get_by_role("searchbox").fill("half a wo")
    stores.finish(server.store, run.id)
    await expect(page.locator(f"#ended #{run.id}")).to_be_visible()
    await expect(page.locator(".row")).to_have_count(1)
    await expect(page.get_by_role("searchbox")).to_be_focused()
    await expect(page.get_by_role("searchbox")).to_have_value("half a wo")
    assert len(held) == (by == "polling")
    if held:
        await asyncio.to_thread(set_password, server.store.auth, "another password")
        await expect(page.locator("#connection")).to_contain_text("You are logged out")
        await held[0].abort()


async def test_a_prompt_too_long_for_a_form_is_kept_and_not_sent(server, open_page):
    page = await open_page()
    await enter(page, server)
    await page.goto(f"{server.url}/new")
    await page.get_by_label("Prompt").fill("é" * 500_001)
    await button(page, "Start task").click()
    assert "too long" in await page.get_by_label("Prompt").evaluate("field => field.validationMessage")


@pytest.mark.parametrize("end", ["password", "shutdown"])
async def test_a_stream_tells_of_changes_and_ends_with_the_login_or_the_server(server, monkeypatch, end):
    monkeypatch.setattr("turnlog.server.console.pages.live.BEAT_SECONDS", 3600)
    run = holding(server, ASK)
    async with server.http.stream("GET", f"/events?run={run.id}") as stream:
        events = (line async for line in stream.aiter_lines() if line)
        assert await anext(events) == "data: changed"
        stores.update(server.store, run.id, model="second")
        assert await anext(events) == "data: changed"
        if end == "password":
            set_password(server.store.auth, "another password")
            stores.finish(server.store, run.id)
        else:
            server.app.web.stopping.set()
        assert len([event async for event in events]) <= 1


async def test_a_request_that_has_only_just_appeared_takes_no_click(server, open_page):
    page = await open_page()
    await enter(page, server)
    await page.goto(f"{server.url}/runs/{holding(server, ASK).id}")
    is_hit = """button => {
        const fresh = button.form.cloneNode(true), allow = fresh.querySelector("button");
        button.form.replaceWith(fresh);
        const box = allow.getBoundingClientRect();
        const isHit = () => document.elementFromPoint(box.x + 9, box.y + 9) === allow;
        const atFirst = isHit();
        for (const animation of fresh.getAnimations({subtree: true})) animation.finish();
        return [atFirst, isHit()];
    }"""
    assert await button(page, "Allow").evaluate(is_hit) == [False, True]


async def test_a_half_written_follow_up_outlasts_every_button_and_takes_comments_on_lines(home, open_page):
    home.add_standin("other")
    async with serving(home) as server:
        script = "RUN echo 'total = 1' > ' pay.py'\nPRINT 3000\nASK echo one\nASK echo two\nSAY **Live** words\nHANG"
        run = await start(server, script)
        page = await open_page(PHONE)
        await enter(page, server)
        await page.goto(server.url)
        await page.locator(".row a").click()
        await expect(button(page, "Allow")).to_be_in_viewport()
        draft, files = page.get_by_role("textbox", name="Follow up"), page.get_by_label("Images or files")
        await draft.fill("SAY next")
        await files.set_input_files({"name": "shot.png", "mimeType": "image/png", "buffer": b"\x89PNG"})
        await button(page, "Allow").click()
        await expect(page.locator(".ask pre").first).to_have_text("echo two")
        await page.get_by_label("Reason").fill("Not that")
        await button(page, "Deny").click()
        await expect(page.locator(".turn strong")).to_have_text("Live")
        await expect(page.locator(".ask")).to_have_count(0)
        await button(page, "Stop").click()
        await expect(page.locator(".turn .pill")).to_have_text("Cancelled")
        await expect(draft).to_have_value("SAY next")
        assert await files.evaluate("input => input.files.length") == 1

        await page.locator(".turn").get_by_text("The changed lines").click()
        await page.locator(".turn .added i").last.click()
        await page.get_by_label("Comment on this line").fill("Why 1?")
        await check(page)
        await button(page, "Add to the follow-up").click()
        commented = "SAY next\n\n pay.py:1\n> total = 1\nWhy 1?\n"
        await expect(draft).to_have_value(commented)

        await page.locator(".turn .receipt li a").click()
        await page.wait_for_url("**/diff?file=*")
        await expect(draft).to_have_value(commented)
        await page.keyboard.press("Tab")
        await page.locator(".lines").focus()
        for key in ("ArrowDown", "Enter", "x", "Control+Enter"):
            await page.keyboard.press(key)
        await expect(draft).to_have_value(f"{commented}\n pay.py:1\n> total = 1\nx\n")

        await page.goto(f"{server.url}/runs/{run['id']}")
        elsewhere = await visit(server, f"/runs/{run['id']}")
        await settled(server, await press(server, elsewhere, "resume", prompt="SAY mine", target="other"))
        await expect(page.get_by_label("Agent").locator("option:checked")).to_have_text("Continue with other")
        await page.get_by_role("link", name="Branch from this turn").click()
        await expect(page.get_by_label("Agent").locator("option:checked")).to_have_text("Continue with standin")
        # A page that follows its session would take the new revision, so this one is cut off.
        await page.evaluate("delete content.dataset.events")
        await page.wait_for_function("() => !fetching")
        await page.evaluate("delete content.dataset.events")
        await settled(server, await press(server, await visit(server, f"/runs/{run['id']}"), "resume", prompt="SAY on"))
        await button(page, "Send").click()
        await expect(page.get_by_role("alert")).to_contain_text("The session has gone on since this page was shown")
        await expect(page.get_by_role("alert")).to_be_in_viewport()
        await expect(draft).to_have_value(f"{commented}\n pay.py:1\n> total = 1\nx\n")
        assert "revision" not in await page.inner_text("main") and "409" in page.errors.pop()
        await files.set_input_files({"name": "shot.png", "mimeType": "image/png", "buffer": b"\x89PNG"})
        await button(page, "Send").click()
        await expect(page.locator("#answer")).to_contain_text("next")
        await expect(draft).to_have_value("")
        await page.get_by_role("link", name="Conversation", exact=True).click()
        await expect(page.locator(".turn:target .sender")).to_contain_text("shot.png")
        await expect(page.locator(".turn:target .prompt")).to_be_in_viewport()
        assert ("Why 1?" in home.prompts()[-1], page.errors) == (True, [])

        await page.set_viewport_size(DESKTOP)
        await page.get_by_role("link", name="Browse its files").click()
        await expect(page.get_by_role("link", name="pay.py")).to_be_visible()
        assert await page.locator(".back span").evaluate("label => label.scrollWidth <= label.clientWidth")
        await check(page)
