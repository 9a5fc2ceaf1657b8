"""Asks a Reader as a tool would, and holds every reply to its `maxChars`."""

import json
from contextlib import contextmanager

import pytest

from turnlog.capabilities.history.query.arguments import GetArguments, ListArguments, ListToolCallsArguments
from turnlog.capabilities.history.query.queries import Queries
from turnlog.capabilities.history.query.signals import Signals
from turnlog.capabilities.history.reader import Reader
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.access import Caller
from turnlog.model.errors import TurnlogError

TESTER = Caller(client="tester", client_id="client_tester")


def length(reply):
    return len(json.dumps(reply, ensure_ascii=False, separators=(",", ":"), allow_nan=False))


@contextmanager
def refused(code, saying=""):
    with pytest.raises(TurnlogError) as caught:
        yield
    assert caught.value.code == code
    assert saying in caught.value.message


class Asker:
    def __init__(self, store, redactor=None, publisher=None, **options):
        self.signals = Signals(store)
        self.reader = Reader(Queries(store, publisher, redactor or Redactor(), **options), self.signals)

    async def list(self, caller=TESTER, **arguments):
        return await self._ask(self.reader.list_runs, caller, ListArguments.parse(arguments))

    async def get(self, caller=TESTER, **arguments):
        return await self._ask(self.reader.get, caller, GetArguments.parse(arguments))

    async def calls(self, caller=TESTER, **arguments):
        return await self._ask(self.reader.list_tool_calls, caller, ListToolCallsArguments.parse(arguments))

    async def pages(self, query, /, **arguments):
        replies = [await query(**arguments)]
        while cursor := replies[-1].get("nextCursor"):
            replies.append(await query(**arguments, cursor=cursor))
            assert replies[-1].get("nextCursor") != cursor
        return replies

    async def ids(self, query, field, /, **arguments):
        return [row["id"] for page in await self.pages(query, **arguments) for row in page[field]]

    async def text(self, **arguments):
        return "".join(page["text"] for page in await self.pages(self.get, **arguments))

    async def _ask(self, query, caller, arguments):
        reply = await query(caller, arguments)
        assert length(reply) <= arguments.max_chars
        return reply
