"""Real Chromium, through Playwright's async API. Import both fixtures: `chromium` and `open_page`."""

import shutil
from contextlib import AsyncExitStack

import pytest
from playwright.async_api import async_playwright

DESKTOP = {"width": 1280, "height": 800}
PHONE = {"width": 390, "height": 844}
PATIENCE_MS = 90_000


@pytest.fixture(scope="module")
async def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "Chromium is not on PATH. Install it, for example with `apt-get install chromium`."
    async with async_playwright() as playwright:
        loopback_only = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
        browser = await playwright.chromium.launch(executable_path=program, args=[loopback_only], timeout=PATIENCE_MS)
        yield browser
        await browser.close()


@pytest.fixture
async def open_page(chromium):
    """`await open_page(viewport=PHONE, color_scheme="dark")` gives a page with cookies of its own.

    Its `errors` list collects what the browser's console reports, such as a blocked style or a failed request.
    """
    async with AsyncExitStack() as stack:

        async def opened(viewport=DESKTOP, **options):
            context = await chromium.new_context(viewport=viewport, **options)
            stack.push_async_callback(context.close)
            context.set_default_timeout(PATIENCE_MS)
            page = await context.new_page()
            page.errors = []
            page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
            page.on("pageerror", lambda error: page.errors.append(str(error)))
            return page

        yield opened
