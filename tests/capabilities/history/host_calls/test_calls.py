"""The rules by themselves, on messages as any program might send them."""

import subprocess
import sys
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.capabilities.history.faults import FaultyStore
from tests.support.stores import OWNER, SetClock
from turnlog.capabilities.history.embedded import BestEffortHistory
from turnlog.capabilities.history.host_calls.calls import begin_call
from turnlog.capabilities.history.host_calls.messages import failure_in, failure_of_error
from turnlog.capabilities.history.host_calls.paused import PausedCalls
from turnlog.capabilities.history.record import writer
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.capabilities.history.upkeep.retention import Retention
from turnlog.model.access import Caller

WORDS = st.sampled_from(
    [
        *("content", "structuredContent", "result", "type", "text", "resource", "uri", "isError", "resultType"),
        *("input_required", "inputRequests", "method", "elicitation/create", "params", "code", "message"),
    ]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)


def recorded(params, end):
    """The run of one call that takes 70 ms, and is committed much later."""
    store = FaultyStore(clock := SetClock())
    with closing(BestEffortHistory(store, Redactor(), state=None, retention=Retention())) as history:
        made = begin_call(history, PausedCalls(), Caller("host", "client_1", conversation_id="chat"), params)
        clock.now += 70
        end(made)
        clock.now += 5000
    return store.get_detail(OWNER, made.run.id, chars=9999, calls=9, call_chars=9999)


@pytest.mark.parametrize("name", ["echo", "n" * 300, ""])
@pytest.mark.parametrize("text", [None, "", " \n", "é " * 90, "a\0b", "password=hunter2hunter2", "x" * 5000])
def test_any_name_and_text_make_one_completed_call_with_no_secret(name, text, monkeypatch):
    monkeypatch.setattr(writer, "FLUSH_SECONDS", 3600)
    result = {"content": [] if text is None else [{"type": "text", "text": text}]}
    detail = recorded({"name": name, "arguments": {"text": text} if text else None}, lambda made: made.returned(result))
    assert (detail.run.status, detail.run.duration_ms, "hunter2" in repr(detail)) == ("completed", 70, False)
    assert [(row.call.status, row.call.duration_ms) for row in detail.calls] == [("completed", 70)]


@given(arguments=JSON, reply=st.dictionaries(WORDS, JSON), ending=st.sampled_from(["returned", "refused"]))
def test_messages_of_any_shape_make_one_run(arguments, reply, ending):
    detail = recorded({"name": "echo", "arguments": arguments}, lambda made: getattr(made, ending)(reply))
    failed = ending == "refused" or reply.get("isError") is True or reply.get("resultType") == "input_required"
    assert (detail.run.status, len(detail.calls)) == ("failed" if failed else "completed", 1)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("MCP error -32602: Tool nope not found", "not_found"),
        ("Unknown tool: 'nope'", "not_found"),
        ("Tool box not found in the shed", "provider_error"),
        ("MCP error -32602: Input validation error: Invalid arguments for tool echo", "invalid_request"),
        ("Error executing tool add: 2 validation errors for addArguments", "invalid_request"),
        ("Error executing tool add: Your form has 2 validation errors for now", "provider_error"),
        ("Error executing tool add", "internal_error"),
        ("Error calling tool 'add': 'usd'", "internal_error"),
    ],
)
def test_each_sdks_words_tell_the_kind_of_failure(text, code):
    assert failure_in(text).code == code


@pytest.mark.parametrize(
    ("number", "code"),
    [(-32601, "not_found"), (-32602, "invalid_request"), (-32603, "internal_error"), (7, "provider_error")],
)
def test_a_protocol_errors_number_does_too(number, code):
    assert failure_of_error({"code": number, "message": "No."}).code == code


def test_the_rules_import_neither_the_sdk_nor_a_database():
    program = "import sys, turnlog.capabilities.history.host_calls.calls; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert [name for name in loaded if name.startswith(("mcp", "sqlalchemy"))] == []
