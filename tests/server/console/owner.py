"""The console of a scratch home, served in this process, and its owner, who is logged in."""

import re
import subprocess
from contextlib import asynccontextmanager
from html import unescape
from html.parser import HTMLParser
from unittest import mock

from tests.support import stores, web
from turnlog.capabilities.history.query.arguments import GetArguments
from turnlog.capabilities.subagents.catalog.offers import Offers
from turnlog.server.console.request import CONSOLE


def with_every_button():
    """Made-up sessions have neither a machine nor a folder, so their pages would offer next to nothing."""
    return mock.patch("turnlog.server.console.request.offers_for", return_value=Offers())


@asynccontextmanager
async def serving(home, **flags):
    home.save()
    async with web.served(environment=home.environment, **flags) as server:
        await web.submit(server.http, await server.http.get("/login"))
        yield server


async def enter(page, server):
    """Give a browser the login that `serving` made."""
    cookie = {"name": "turnlog_login", "value": server.http.cookies["turnlog_login"], "url": server.url}
    await page.context.add_cookies([cookie])


class Page(HTMLParser):
    """A reply as a browser without JavaScript takes it."""

    def __init__(self, reply):
        super().__init__()
        self.reply, self.elements, self.forms, self.text = reply, [], [], ""
        self.feed(reply.text)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.elements.append((tag, attributes))
        if tag == "form":
            self.forms.append({})
        elif tag == "input" and attributes.get("type") == "hidden":
            self.forms[-1][attributes["name"]] = attributes["value"]

    def handle_data(self, data):
        self.text += data

    @property
    def run_id(self):
        """The run whose page this is, or at which a conversation was opened."""
        return self.reply.url.params.get("turn") or self.reply.url.path.removeprefix("/runs/")

    def form(self, operation=None):
        """The hidden fields of that operation's form, or of the last."""
        return next(form for form in reversed(self.forms) if operation in (None, form.get("operation")))

    def link(self, rel):
        return next((each["href"] for tag, each in self.elements if tag == "a" and each.get("rel") == rel), None)

    def ids(self, prefix):
        return [each["id"] for _, each in self.elements if re.fullmatch(rf"{prefix}\w+", each.get("id", ""))]

    def all(self, pattern):
        return [unescape(found) for found in re.findall(pattern, self.reply.text, re.DOTALL)]


async def visit(server, path, status=200):
    reply = await server.http.get(path)
    assert reply.status_code == status, reply.text
    return Page(reply)


async def press(server, page, operation=None, **fields):
    """Post one of a page's forms, and give the page that follows."""
    data = page.form(operation) | fields
    return Page(await server.http.post(page.reply.url, data=data, follow_redirects=True))


async def settled(server, page):
    """The run of this page, as the tools show it, once it has ended or waits."""
    arguments = GetArguments.parse({"id": page.run_id, "waitSeconds": 45})
    while True:
        run = (await server.app.web.runtime.reader.get(CONSOLE, arguments))["run"]
        if run["status"] not in ("queued", "running"):
            return run


async def start(server, prompt, **fields):
    """The settled run of a task that was started with the form."""
    page = await press(server, await visit(server, "/new"), prompt=prompt, target="standin", **fields)
    assert page.reply.status_code == 200, page.text
    return await settled(server, page)


def holding(server, *asks, **fields):
    """A turn of another machine's, which waits on these requests."""
    run = stores.start_turn(server.store, at=server.store.now(), **fields)
    asked = tuple(stores.an_interaction(run.id, ask=ask, at=run.created_at + n) for n, ask in enumerate(asks))
    return stores.update(server.store, run.id, interactions=asked)


def make_repository(home):
    (home.shop / "README.md").write_text("A shop\n")
    for command in ("init -q", "add .", "-c user.name=T -c user.email=t@example.com commit -qm First"):
        subprocess.run(["git", *command.split()], cwd=home.shop, env=home.environment, check=True)
