"""Whatever an agent writes, the line reader and the ACP drivers neither raise nor emit a malformed event."""

import copy
import json
from contextlib import suppress
from functools import cache
from itertools import pairwise
from pathlib import Path
from pkgutil import resolve_name

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from tests.support.agents import TRANSCRIPTS
from turnlog.capabilities.subagents.providers.acp import plain_provider
from turnlog.capabilities.subagents.providers.acp.options import options_of
from turnlog.capabilities.subagents.providers.base import AskResponse, TurnSpec
from turnlog.capabilities.subagents.providers.cli_files import settings_in
from turnlog.capabilities.subagents.providers.conversation import LineReader
from turnlog.capabilities.subagents.providers.copilot.parser import CopilotParser
from turnlog.capabilities.subagents.providers.gemini.parser import GeminiParser, facts_in, loses_prompt
from turnlog.capabilities.subagents.providers.opencode import parser as opencode_parser
from turnlog.capabilities.subagents.providers.opencode.settings import permissions
from turnlog.capabilities.subagents.providers.registry import PROVIDERS
from turnlog.model.access import Access
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.events import COMPLETED
from turnlog.model.records import Native

WORDS = ["", "completed", "execute", "edit", "diff", "tool_call", "Error: x", "deny", "allow", "bash", "__"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=3),
    max_leaves=4,
)
QUESTION = {"id": "q", "prompt": "Which?", "options": [{"id": "a", "label": "A"}]}
CURSOR_TURN = [
    {"id": 0, "method": "cursor/ask_question", "params": {"title": "t", "questions": [QUESTION, QUESTION]}},
    {"id": 1, "method": "cursor/create_plan", "params": {"name": "n", "plan": "p"}},
]
COPILOT_LOG = [
    {"type": "user.message", "id": "u", "data": {}},
    {"type": "session.usage_record", "data": {"usage": {"model": "m", "inputTokens": 1, "finishReason": "length"}}},
    {"type": "assistant.message", "data": {"content": "a"}},
    {"type": "tool.execution_start", "data": {"toolCallId": "1", "toolName": "grep", "arguments": {"paths": ["a"]}}},
    {"type": "session.error", "data": {"errorType": "quota", "message": "m", "statusCode": 402}},
]

adapter = cache(TypeAdapter)


def check(*records):
    for record in records:
        adapter(type(record)).dump_python(record, warnings="error")


def rows_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@cache
def turns(cli):
    """What the CLI wrote in each recorded turn."""
    paths = [path for path in sorted((TRANSCRIPTS / cli).glob("*.jsonl")) if not path.name.startswith("native")]
    return [[row["msg"] for row in rows_of(path) if row["dir"] == "stdout"] for path in paths]


def slots(value):
    """Each place in a JSON value, but those in long lists of choices."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value[:2]):
        yield value, key
        if isinstance(item, dict | list):
            yield from slots(item)


def damaged(data, rows):
    """The rows, with about one value in each replaced or removed."""
    rows, random = copy.deepcopy(rows), data.draw(st.randoms(use_true_random=True))
    values = data.draw(st.lists(VALUES, min_size=1, max_size=6))
    for row in random.choices(rows, k=len(rows)):
        if places := list(slots(row)):
            holder, key = random.choice(places)
            if random.random() < 0.2:
                del holder[key]
            else:
                holder[key] = copy.deepcopy(random.choice(values))
    return rows


class CheckingLink:
    def __init__(self, response):
        self.response, self.posted = response, []

    def post(self, message):
        self.posted.append(message)

    def emit(self, event):
        check(event)

    def ask(self, key, ask, reply, call_key=None):
        check(ask)
        assert ask.title
        reply(self.response)

    def start_soon(self, work):
        self.posted.append(work)


@pytest.mark.parametrize("name", ["plain", "opencode", "copilot", "gemini", "cursor"])
@given(data=st.data(), access=st.sampled_from(Access), allowed=st.booleans())
def test_a_damaged_turn_raises_nothing_and_every_request_is_answered(name, data, access, allowed):
    sources = [name] if (TRANSCRIPTS / name).exists() else ["opencode", "copilot", "gemini"]
    recorded = data.draw(st.sampled_from([turn for cli in sources for turn in turns(cli)]))
    spec = TurnSpec(run_id="r", command=(), environment={}, folder=Path(), scratch=Path(), prompt="", access=access)
    link = CheckingLink(AskResponse(allowed, "A\nA"))
    driver = resolve_name(PROVIDERS.get(name, plain_provider(name)).driver)(spec, link)
    driver.prompted = True
    driver.session_id = next((m["params"]["sessionId"] for m in recorded if "params" in m), "")
    for message in damaged(data, recorded + CURSOR_TURN):
        before = len(link.posted)
        try:
            driver.receive(message)
        except TurnlogError as refusal:
            assert refusal.code is Code.UNSUPPORTED
        if "method" not in message:
            events, outcome = driver.parser.end(message)
            check(outcome, *events, *options_of(result if isinstance(result := message.get("result"), dict) else {}))
        elif "id" in message:
            assert len(link.posted) == before + 1
    check(*driver.parser.close())


@given(st.data())
def test_a_damaged_gemini_file_raises_nothing(data):
    rows = damaged(data, rows_of(TRANSCRIPTS / "gemini/native-session-patched.jsonl"))
    parser = GeminiParser()
    check(
        *parser.feed_facts(fact for row in rows for fact in facts_in(row, "SAY first")),
        *parser.close(),
        *map(loses_prompt, rows),
    )
    check(Native("s", turn_id=parser.turn_id))


@given(st.data())
def test_a_damaged_copilot_log_raises_nothing(data):
    parser = CopilotParser()
    check(*parser.feed({"sessionUpdate": "tool_call", "toolCallId": "1"}))
    events, outcome = parser.review(damaged(data, COPILOT_LOG), Native("s"), COMPLETED, True)
    check(outcome, *events)


@given(st.data())
def test_a_damaged_opencode_store_raises_nothing(data):
    rows = [row["row"] for row in rows_of(TRANSCRIPTS / "opencode/native-session.jsonl") if row["table"] == "message"]
    failed = {"role": "assistant", "error": {"name": "E", "data": {"responseHeaders": {"retry-after": "1"}}}}
    messages = damaged(data, [*(json.loads(row["data"]) for row in rows[:2]), failed])
    events, outcome = opencode_parser.review([m | {"id": "m"} for m in messages], Native("s"), COMPLETED, True)
    check(outcome, *events)


@given(st.lists(st.tuples(VALUES, st.booleans()), max_size=3))
def test_no_settings_give_opencode_a_way_to_write_at_read(layers):
    rules = permissions(Access.READ, layers)
    assert rules.pop("*") == "deny"
    assert {name for name, rule in rules.items() if rule != "deny"} == {
        "read",
        "grep",
        "glob",
        "list",
        "external_directory",
    }


@given(st.dictionaries(st.text('/*",}\\a'), st.text('/*",]\n')))
def test_plain_json_settings_are_read_as_they_are(settings):
    assert settings_in(json.dumps(settings)) == settings


LINES = st.binary(max_size=20) | st.sampled_from(
    [b"[" * 5000, b"1" * 5000, b"[]", b'{"a":"\xe2\x80\xa8\xff"}\r', b"{}"]
)


@given(st.lists(LINES, max_size=6).map(b"\n".join), st.lists(st.integers(0, 60), max_size=6))
def test_the_line_reader_does_not_depend_on_where_reads_end(data, cuts):
    def read(pieces):
        reader = LineReader()
        return [message for piece in (*filter(None, pieces), b"") for message in reader.feed(piece)]

    edges = [0, *sorted(cuts), None]
    whole = read([data])
    assert whole == read(data[start:end] for start, end in pairwise(edges))
    assert len(whole) == sum(bool(line.decode(errors="replace").strip()) for line in data.split(b"\n"))
    assert all(isinstance(message, dict | str) for message in whole)


@given(st.lists(st.binary(min_size=1, max_size=12), max_size=8))
def test_the_line_reader_refuses_exactly_the_lines_over_its_limit(pieces):
    reader, refused = LineReader(limit=16), True
    with suppress(TurnlogError):
        for piece in pieces:
            list(reader.feed(piece))
        refused = False
    assert refused == any(len(line) > 16 for line in b"".join(pieces).split(b"\n"))
