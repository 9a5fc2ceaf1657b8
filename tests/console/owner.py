"""The console of a scratch home, served in this process, and its owner, who is logged in."""

import re
from contextlib import asynccontextmanager
from html import unescape
from html.parser import HTMLParser

from tests.support import web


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
    return Page(await server.http.post(page.reply.url.path, data=data, follow_redirects=True))
