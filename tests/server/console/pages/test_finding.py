"""Filters, search, usage, clients and an ended login, in real Chromium."""

from urllib.parse import parse_qsl, urlsplit

from playwright.async_api import expect
from pydantic.alias_generators import to_camel

from tests.server.console.owner import enter, serving
from tests.server.console.test_browser import button, check
from tests.support import stores, web
from tests.support.browser import PHONE
from turnlog.auth.passwords import set_password
from turnlog.model.clock import DAY, HOUR
from turnlog.model.filters import RUN_FILTERS
from turnlog.model.records import Change, FileChange, Receipt


async def opened(server, open_page, path, **options):
    page = await open_page(**options)
    await enter(page, server)
    await page.goto(server.url + path)
    return page


async def follow(page, action):
    """The parameters of the page to which it leads."""
    async with page.expect_navigation():
        await action
    return dict(parse_qsl(urlsplit(page.url).query))


def link(page, name):
    return page.get_by_role("link", name=name)


async def rows(page):
    return await page.locator(".row").evaluate_all("rows => rows.map(row => row.id)")


async def test_every_filter_has_a_control_and_the_controls_show_what_is_applied(home, open_page):
    home.config["timezone"] = "UTC"
    async with serving(home) as server:
        noon = 1_700_049_600_000  # of 2023-11-15
        names = {"trigger": "cron", "name": "[send]", "server": " mail", "provider": "pi", "workspace": "attic"}
        receipt = Receipt(files=(FileChange(path="src/app.py", change=Change.ADDED),))
        old = stores.add_run(server.store, at=noon, client="nightly", end={"receipt": receipt}, **names)
        for n in range(31):
            stores.add_run(server.store, at=noon + DAY + n, client="busy", prompt="Tidy")
        newest = stores.add_run(server.store, at=noon + 2 * DAY, prompt="Tidy")
        page = await opened(server, open_page, "/", viewport=PHONE)
        assert old.id not in await rows(page)
        offered = await page.locator("#filters [name]").evaluate_all("all => all.map(each => each.name)")
        assert sorted(offered) == sorted([*map(to_camel, RUN_FILTERS), "line", "days"])

        await page.get_by_text("More filters").click()
        await check(page)
        await page.get_by_label("Since").fill("2023-11-15")
        await page.get_by_label("Until").fill("2023-11-15")
        await page.get_by_label("Path").fill("src")
        for label, value in {"Origin": "cron", "Tool": "[send]", "Server": " mail", "Client": "nightly"}.items():
            await page.get_by_label(label, exact=True).select_option(value)
        await follow(page, button(page, "Apply filters").click())
        await follow(page, page.get_by_label("Provider").select_option("pi"))
        assert len(await follow(page, page.get_by_label("Workspace").select_option("attic"))) == 9
        assert await rows(page) == [old.id]
        assert not {"since", "until"} & set(await follow(page, page.get_by_label("Time").select_option("7")))

        await page.goto(server.url)
        await page.get_by_role("searchbox").fill("marzipan")
        await follow(page, page.get_by_label("Status").select_option("failed"))
        await page.go_back()
        await expect(page.get_by_label("Status")).to_have_value("")
        await expect(page.get_by_role("searchbox")).to_have_value("")
        await page.get_by_role("searchbox").fill("tidy")
        assert await follow(page, page.keyboard.press("Enter")) == {"query": "tidy"}

        await page.goto(f"{server.url}/?client=busy&since=2023-11-15T00:00:00Z")
        await follow(page, link(page, "Older").click())
        assert await follow(page, link(page, "Client: busy").click()) == {"since": "2023-11-15T00:00:00Z"}
        assert (await rows(page))[0] == newest.id
        assert await follow(page, page.get_by_role("searchbox").press("Enter")) == {"since": "2023-11-15T00:00:00Z"}

        stores.add_run(server.store, at=noon, provider="newcomer")
        await expect(page.get_by_label("Provider")).to_contain_text("newcomer")
        await expect(page.get_by_label("Provider")).to_have_value("")


async def test_a_search_finds_prefixes_marks_them_and_passes_on_the_tools_hints(server, open_page):
    calls = [{"name": "Bash", "result": "3 migrations applied"}, *[{"name": "Read"}] * 51]
    run = stores.add_run(server.store, provider="claude", title="Migrate <b>", prompt="Migrating <b>it", calls=calls)
    page = await opened(server, open_page, "/?query=migr+b")
    assert await page.locator("mark").all_inner_texts() == ["Migr", "b", "Migr", "b"]
    await expect(page.locator(".row a")).to_have_text("Migrate <b>")
    await page.goto(f"{server.url}/runs/{run.id}/calls?query=migr")
    assert await page.locator("mark").all_inner_texts() == ["migr"]
    await page.goto(f"{server.url}/runs/{run.id}/calls?name=Read")
    await follow(page, link(page, "Later calls").click())
    assert await follow(page, link(page, "Tool: Read").click()) == {}

    for path, hint in {
        "/?provider=cluade": "Did you mean 'claude'?",
        "/?path=/home/you/shop/app.py": "relative to it",
        "/?path=~/shop&query=migr": "relative to it",
        "/?query=...": "Punctuation alone",
        "/?status=failed": "Nothing passes all of these filters.",
        f"/runs/{run.id}/calls?name=Bsah": "Did you mean 'Bash'?",
    }.items():
        await page.goto(server.url + path)
        await expect(page.locator("#empty")).to_contain_text(hint)
    await page.goto(f"{server.url}/?query=migr&since=soon")
    await expect(page.get_by_role("alert")).to_contain_text("is not a known form")
    await expect(page.get_by_label("Since")).to_be_visible()
    assert await page.locator("#empty").count() == 0


async def test_usage_names_its_zone_counts_days_as_the_list_does_and_answers_a_tap(home, open_page):
    home.config["timezone"] = "Asia/Tokyo"
    async with serving(home) as server:
        today = (server.store.now() + 9 * HOUR) // DAY * DAY - 9 * HOUR
        for at, provider in [(today - 6 * DAY - 1, "pi"), (today - 6 * DAY, "pi"), (today, "pi"), (today, "codex")]:
            stores.add_run(server.store, at=at, provider=provider)
        page = await opened(server, open_page, "/", viewport=PHONE, has_touch=True)
        await follow(page, page.get_by_label("Time").select_option(label="Last 7 days"))
        assert len(await rows(page)) == 3
        await page.goto(f"{server.url}/usage?days=7")
        await expect(page.locator("#period")).to_contain_text("Asia/Tokyo")
        chart = page.locator(".chart").first
        await expect(chart.locator(".figure")).to_have_text("3")
        await chart.locator("rect").last.tap()
        await expect(chart.get_by_role("status")).to_contain_text(": 2 (codex 1, pi 1)")
        await chart.locator("svg").tap(position={"x": 1, "y": 1})
        await expect(chart.get_by_role("status")).to_contain_text(": 1 (pi 1)")

        await page.evaluate("document.documentElement.style.fontSize = '200%'")
        for word in (page.get_by_role("heading", name="Usage"), page.locator(".brand")):
            line = await word.evaluate("each => parseFloat(getComputedStyle(each).lineHeight)")
            assert (await word.bounding_box())["height"] < 1.5 * line
        assert await page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


async def test_two_clients_of_one_name_differ_and_an_ended_login_is_no_dead_end(server, open_page):
    def end_login():
        set_password(server.store.auth, web.PASSWORD)

    async def log_in():
        await page.get_by_label("Owner password").fill(web.PASSWORD)
        await follow(page, page.keyboard.press("Enter"))
        return urlsplit(page.url).path

    async def revoke():
        await button(entry, "Revoke").click()
        await expect(page.get_by_role("dialog")).to_contain_text(first.id)
        await follow(page, button(page.get_by_role("dialog"), "Revoke").click())

    server.token("ChatGPT"), server.token("ChatGPT")
    first, second = (each.client for each in server.store.auth.connections())
    page = await opened(server, open_page, "/status")
    entry = page.locator("#clients li", has_text=first.id)
    end_login()
    await revoke()
    await expect(page.get_by_role("heading")).to_have_text("Nothing was changed")
    assert len(server.store.auth.connections()) == 2
    await follow(page, link(page, "Log in").click())
    assert await log_in() == "/status"
    await revoke()
    await expect(page.locator("#messages")).to_contain_text(f"ChatGPT ({first.id}) no longer has access.")
    assert [each.client.id for each in server.store.auth.connections()] == [second.id]

    await page.goto(f"{server.url}/new")
    await page.get_by_label("Prompt").fill("A long thought")
    end_login()
    await follow(page, button(page, "Start task").click())
    await follow(page, link(page, "Log in").click())
    assert await log_in() == "/new"
    await expect(page.get_by_label("Prompt")).to_have_value("A long thought")

    end_login()
    await follow(page, button(page, "Log out").click())
    assert await log_in() == "/"
    for path in ("/logout", "/login?next=/logout"):
        end_login()
        await page.goto(server.url + path)
        assert await log_in() == "/"

    end_login()  # and a new one begins in another tab, which leaves this page's forms stale
    await web.submit(server.http, await server.http.get("/login"))
    await enter(page, server)
    await follow(page, button(page, "Log out").click())
    await follow(page, link(page, "Open it again").click())
    await follow(page, button(page, "Log out").click())
    await page.goto(f"{server.url}/status")
    await expect(page.get_by_role("heading")).to_have_text("Log in")
