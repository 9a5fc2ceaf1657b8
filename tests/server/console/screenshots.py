"""Every page of the console, wide and narrow, light and dark. `scripts/screenshots` runs this."""

import itertools
import os
import shutil
import sys
import tempfile
from pathlib import Path

import anyio
from playwright.async_api import async_playwright

from tests.server.console import showcase
from tests.server.console.owner import enter, serving, with_every_button
from tests.support.browser import DESKTOP, PHONE
from tests.support.server import Home

# A bare Linux falls back on DejaVu, which no phone or laptop shows.
FONTS = """<fontconfig>
<include>/etc/fonts/fonts.conf</include>
<match>
  <test name="family"><string>sans-serif</string></test>
  {}
  <edit name="family" mode="prepend_first" binding="strong"><string>Inter</string></edit>
</match>
</fontconfig>""".format(
    "".join(
        f'<test name="family" qual="all" compare="not_eq"><string>{name}</string></test>'
        for name in ("monospace", "ui-monospace", "SF Mono", "Menlo", "Consolas")
    )
)


async def main(scratch, folder, wanted):
    home = Home(scratch)
    home.config["machine"] = "desk"
    (scratch / "fonts.conf").write_text(FONTS)
    folder.mkdir(parents=True, exist_ok=True)
    async with serving(home) as server, async_playwright() as playwright:
        pages = showcase.pages(showcase.fill(server.store)) | {"missing": "/runs/run_0"}
        environment = {**os.environ, "FONTCONFIG_FILE": str(scratch / "fonts.conf")}
        program = shutil.which("chromium") or shutil.which("chromium-browser")
        browser = await playwright.chromium.launch(executable_path=program, env=environment)
        for viewport, scheme in itertools.product((DESKTOP, PHONE), ("light", "dark")):
            page = await browser.new_page(viewport=viewport, color_scheme=scheme, reduced_motion="reduce")
            await enter(page, server)
            for name in wanted or pages:
                await page.set_viewport_size(viewport)
                await page.goto(server.url + pages[name])
                height = min(await page.evaluate("document.documentElement.scrollHeight"), 2600)
                await page.set_viewport_size(viewport | {"height": height})
                await page.screenshot(path=folder / f"{name}-{viewport['width']}-{scheme}.png")
            await page.close()
    print(f"The screenshots are in {folder}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="turnlog-") as scratch, with_every_button():
        anyio.run(main, Path(scratch).resolve(), Path(sys.argv[1]), sys.argv[2:])
