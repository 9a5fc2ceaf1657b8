"""The parsers of Claude Code, Codex and Pi, on recorded transcripts, and on damaged copies of them."""

import copy
import json
import pickle
from pathlib import PurePath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.agents import TRANSCRIPTS, transcript
from tests.support.turns import record
from turnlog.capabilities.subagents.providers import common
from turnlog.capabilities.subagents.providers.base import AskResponse
from turnlog.capabilities.subagents.providers.claude import requests as claude_requests
from turnlog.capabilities.subagents.providers.claude.parser import ClaudeParser
from turnlog.capabilities.subagents.providers.codex.parser import CodexParser
from turnlog.capabilities.subagents.providers.codex.requests import request_of
from turnlog.capabilities.subagents.providers.pi import parser as pi_parser
from turnlog.capabilities.subagents.providers.pi.parser import PiParser
from turnlog.model.dialects import codex
from turnlog.model.errors import Code
from turnlog.model.events import CANCELLED
from turnlog.model.records import Native, Usage

FOLDER = PurePath("/home/user/project")
NOW = 1_800_000_000_000
CLIS = ("claude", "codex", "pi")


def messages(cli, scenario):
    return [row["msg"] for row in transcript(cli, scenario) if row["dir"] == "stdout"]


def parser_for(cli, scenario):
    if cli == "claude":
        return ClaudeParser(Native("session"), lambda: NOW)
    if cli == "pi":
        return PiParser(lambda: NOW)
    parser = CodexParser(lambda: NOW)
    threads = (message.get("result", {}).get("thread") for message in messages(cli, scenario))
    parser.native, parser.sent = Native(next(filter(None, threads))["id"]), True
    return parser


def parsed(cli, scenario, change=lambda heard: None):
    """A turn that the parser does not end counts as cancelled."""
    parser, heard = parser_for(cli, scenario), messages(cli, scenario)
    change(heard)
    return record([event for message in heard for event in parser.feed(message)], parser.outcome or CANCELLED)


@pytest.mark.parametrize(
    ("cli", "scenario", "answer", "calls", "requests"),
    [
        ("claude", "tool-error", "It failed.", [("Bash", "failed", 3)], 2),
        ("claude", "write", "Written.", [("Write", "completed", None)], 2),
        ("claude", "permission-deny", "Not allowed.", [("Bash", "denied", None)], 2),
        ("claude", "resume", "SAY Hello there.", [], 1),
        ("claude", "background", "started", [("Bash", "completed", None)], 2),
        ("codex", "tool-error", "It failed.", [("exec_command", "failed", 3)], 2),
        ("codex", "write", "Written.", [("apply_patch", "completed", None)], 2),
        ("codex", "permission-deny", "Not allowed.", [("exec_command", "denied", None)], 2),
        ("codex", "resume", "SAY Hello there.", [], 1),
        ("codex", "code-mode", "x", [("exec_command", "completed", 0), ("apply_patch", "completed", None)], 3),
        ("codex", "long-command", "answered early", [("exec_command", "cancelled", None)], 2),
        ("pi", "tool-error", "after", [("bash", "failed", 3)], 2),
        ("pi", "say", "hello", [], 1),
    ],
)
def test_a_completed_turn_has_its_answer_its_calls_and_only_its_own_usage(cli, scenario, answer, calls, requests):
    turn = parsed(cli, scenario)
    assert (turn.status, turn.answer) == ("completed", answer)
    assert [(call.name, call.status, call.exit_code) for call in turn.calls] == calls
    each = (100, 20, 10) if cli == "pi" else (100, 40, 20)
    usage = turn.usage
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == tuple(requests * n for n in each)
    assert usage.cost_usd == {"claude": pytest.approx(requests * 0.000648), "pi": requests * 0.000102}.get(cli)


@pytest.mark.parametrize(
    ("cli", "scenario", "code", "retries"),
    [
        ("claude", "auth-error", Code.PROVIDER_AUTH, 2),
        ("claude", "not-logged-in", Code.PROVIDER_AUTH, 0),
        ("claude", "rate-limit", Code.PROVIDER_RATE_LIMITED, 10),
        ("claude", "server-error", Code.PROVIDER_ERROR, 2),
        ("claude", "unknown-model", Code.PROVIDER_ERROR, 0),
        ("codex", "auth-error", Code.PROVIDER_AUTH, 5),
        ("codex", "no-key", Code.PROVIDER_AUTH, 0),
        ("codex", "rate-limit", Code.PROVIDER_RATE_LIMITED, 0),
        ("codex", "server-error", Code.PROVIDER_ERROR, 5),
        ("codex", "unknown-model", Code.PROVIDER_ERROR, 0),
        ("pi", "auth-error", Code.PROVIDER_AUTH, 0),
        ("pi", "rate-limit", Code.PROVIDER_RATE_LIMITED, 3),
    ],
)
def test_a_failure_is_told_apart_and_is_no_answer(cli, scenario, code, retries):
    turn = parsed(cli, scenario)
    assert (turn.status, turn.error.code, turn.answer, turn.usage) == ("failed", code, None, None)
    assert len(turn.activities) == retries


@pytest.mark.parametrize("cli", CLIS)
def test_an_interrupted_turn_is_never_completed(cli):
    turn = parsed(cli, "cancel")
    assert (turn.status, [call.status for call in turn.calls]) == ("failed", ["cancelled"])
    assert "interrupted" in turn.error.message


@pytest.mark.parametrize("cli", ["claude", "pi"])
def test_an_interrupted_turn_keeps_the_tokens_of_its_finished_request(cli):
    assert parsed(cli, "cancel").usage.input_tokens == 100


def claude_reply(text, **usage):
    events = [
        {"type": "message_start", "message": {"id": "gateway", "usage": {"input_tokens": 100, "output_tokens": 1}}},
        {"type": "content_block_delta", "delta": {"type": "text_delta", "text": text}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 10, **usage}},
    ]
    return [{"type": "stream_event", "event": event} for event in events]


def test_claudes_replies_stay_apart_under_one_id_and_an_advisors_tokens_count():
    spent = [("message", 100, 10), ("advisor_message", 5000, 700), ("message", 100, 10)]
    iterations = [{"type": kind, "input_tokens": given, "output_tokens": output} for kind, given, output in spent]
    advised = claude_reply("Done.", input_tokens=200, output_tokens=20, iterations=iterations)
    parser, heard = ClaudeParser(Native("session")), [*claude_reply("Let me see."), *advised, *claude_reply("")[:1]]
    assert record([event for message in heard for event in parser.feed(message)], CANCELLED).answer == "Done."
    assert parser.usage.total() == Usage(5300, 0, 730)


def test_claudes_calls_that_share_an_id_within_one_reply_stay_apart():
    uses = [{"type": "tool_use", "id": "0", "name": "Bash", "input": {"command": command}} for command in "ab"]
    results = [{"tool_use_id": "0", "content": text, "is_error": True} for text in ("No.", "Exit code 3")]
    heard = [
        {"type": "assistant", "message": {"content": uses}},
        {"type": "system", "subtype": "permission_denied", "tool_use_id": "0"},
        {"type": "user", "message": {"content": results}},
    ]
    parser = ClaudeParser(Native("session"))
    turn = record([event for message in heard for event in parser.feed(message)], CANCELLED)
    assert [(call.title, call.status, call.exit_code) for call in turn.calls] == [
        ("a", "denied", None),
        ("b", "failed", 3),
    ]


def test_codexs_messages_and_overlapping_commands_stay_apart_under_one_id():
    def item(state, **fields):
        return {"method": f"item/{state}", "params": {"item": {"id": "0", **fields}}}

    def command(state, line, **fields):
        return item(state, type="commandExecution", command=line, **fields)

    def said(text):
        delta = {"method": "item/agentMessage/delta", "params": {"itemId": "0", "delta": text}}
        return [delta, item("completed", type="agentMessage", text=text)]

    parser = CodexParser()
    parser.native = Native("thread", turn_id="turn")
    heard = [*said("Wait."), command("started", "slow"), command("started", "bad")]
    heard += [*[command("completed", "bad", exitCode=3)] * 2, command("completed", "slow", exitCode=0), said("So")[0]]
    turn = record([event for message in heard for event in parser.feed(message)], CANCELLED)
    assert (turn.answer, [(call.title, call.exit_code) for call in turn.calls]) == ("So", [("slow", 0), ("bad", 3)])


def test_a_quota_gives_the_time_at_which_it_resets():
    def claude_limit(heard):
        heard.insert(1, {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": 1900000000}})

    def codex_limit(heard):
        limits = {
            "primary": {"usedPercent": 100, "resetsAt": 1900000000},
            "secondary": {"usedPercent": 9, "resetsAt": 2e9},
        }
        heard.insert(-1, {"method": "account/rateLimits/updated", "params": {"rateLimits": limits}})

    assert parsed("claude", "rate-limit", claude_limit).error.retry_at == 1_900_000_000_000
    assert parsed("codex", "rate-limit", codex_limit).error.retry_at == 1_900_000_000_000
    assert parsed("pi", "rate-limit").error.retry_at is None


def test_an_empty_closing_event_does_not_erase_the_answer():
    def blank_result(heard):
        heard[-1]["result"] = ""

    def blank_item(heard):
        for message in heard:
            message.get("params", {}).get("item", {})["text"] = ""

    assert parsed("claude", "tool-error", blank_result).answer == "It failed."
    assert parsed("codex", "tool-error", blank_item).answer == "It failed."


def test_claude_waits_for_a_background_agent_but_not_for_a_background_command():
    def as_agent(heard):
        for task in (task for message in heard for task in message.get("tasks", ())):
            task["task_type"] = "local_agent"

    assert parsed("claude", "background").warnings[-1].endswith("stopped: sleep 2; echo bg")
    waited = parsed("claude", "background", as_agent)
    assert (waited.status, waited.usage.input_tokens) == ("completed", 300)
    assert waited.activities == ["waiting for its background work"]


def test_a_turn_that_claude_started_by_itself_does_not_end_ours():
    def foreign_result_first(heard):
        heard.insert(0, {**heard[-1], "origin": {"kind": "task-notification"}, "result": "Not ours."})

    assert parsed("claude", "tool-error", foreign_result_first).answer == "It failed."


def test_another_codex_threads_words_and_end_are_not_ours():
    def with_a_sub_agent(heard):
        theirs = [message for message in messages("codex", "say") if "method" in message]
        heard[-1:-1] = theirs

    turn = parsed("codex", "rate-limit", with_a_sub_agent)
    assert (turn.status, turn.answer, turn.usage) == ("failed", None, None)


def test_codexs_usage_is_its_own_even_if_a_resume_does_not_repeat_the_old_total():
    def without_the_repeat(heard):
        heard.remove(next(message for message in heard if message.get("method") == "thread/tokenUsage/updated"))

    assert parsed("codex", "resume", without_the_repeat).usage == Usage(100, 40, 20)


def test_codexs_parser_does_not_grow_with_the_calls_that_have_ended(monkeypatch):
    monkeypatch.setattr(common, "_KNOWN_IDS", 2)
    parser, sizes = CodexParser(), []
    parser.native = Native("thread", turn_id="turn")
    for key in map(str, range(100, 200)):
        item = {"type": "commandExecution", "id": key, "command": "true"}
        assert list(parser.feed({"method": "item/completed", "params": {"item": item}}))
        sizes.append(len(pickle.dumps(parser)))
    assert sizes[-1] == sizes[10]


def test_pis_parser_does_not_grow_with_its_requests():
    parser, sizes = PiParser(), []
    usage = {"input": 1000, "output": 1000, "cacheRead": 0, "cost": {"total": 0.1}}
    for _ in range(50):
        list(parser.feed({"type": "message_end", "message": {"role": "assistant", "usage": usage}}))
        sizes.append(len(pickle.dumps(parser)))
    (reported,) = parser.feed({"type": "agent_settled"})
    assert (sizes[-1], reported.usage) == (sizes[10], Usage(50_000, 0, 50_000, 5.0))


def test_pi_reports_no_usage_if_a_request_came_without_a_count():
    def uncounted(heard):
        last = [m["message"] for m in heard if m["type"] == "message_end"][-1]
        last["usage"] = {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0, "cost": {"total": 0}}

    turn = parsed("pi", "tool-error", uncounted)
    assert (turn.status, turn.usage) == ("completed", None)


@pytest.mark.parametrize(
    ("params", "command"),
    [
        ({}, "pytest -q"),
        ({"command": "./bash -lc 'pytest -q'"}, "./bash -lc 'pytest -q'"),
        ({"networkApprovalContext": {"host": "example.com"}}, None),
        ({"additionalPermissions": {"network": {"enabled": True}}}, None),
        ({"kind": "writeStdin"}, None),
    ],
)
def test_a_codex_command_is_shown_so_that_no_pattern_covers_more_than_it_says(params, command):
    params = {"command": "/bin/bash -lc 'pytest -q'", "cwd": str(FOLDER), **params}
    ask = request_of({"method": "item/commandExecution/requestApproval", "params": params}, {}, FOLDER).ask
    assert ask.command == command
    assert "pytest -q" in (command or ask.detail), "a title may be cut"


@pytest.mark.parametrize("cwd", [f"{FOLDER}/src", "/etc", f"{FOLDER}/../other"])
def test_policy_and_the_user_are_told_where_a_codex_command_starts(cwd):
    params = {"command": "/bin/bash -lc 'pytest -q'", "cwd": cwd}
    ask = request_of({"method": "item/commandExecution/requestApproval", "params": params}, {}, FOLDER).ask
    assert (ask.command, ask.folder, ask.detail) == ("pytest -q", cwd, f"In {cwd}.")


def test_a_codex_patch_names_every_file_that_it_touches():
    changes = [
        {"path": "/a", "kind": {"type": "update", "move_path": "/b"}, "diff": "@@ -1 +1 @@\n-x\n+y\n"},
        {"path": "/c", "kind": {"type": "delete"}, "diff": "z\n"},
    ]
    running = {"1": codex.call_of({"type": "fileChange", "id": "1", "changes": changes}, ended=False)}
    message = {"method": "item/fileChange/requestApproval", "params": {"itemId": "1", "grantRoot": "/d"}}
    ask = request_of(message, running, FOLDER).ask
    assert ask.paths == ("/a", "/b", "/c", "/d")
    assert ask.diff == "--- /a\n+++ /b\n@@ -1 +1 @@\n-x\n+y\n--- /c\n+++ /dev/null\n@@ -1 +0,0 @@\n-z\n"


@pytest.mark.parametrize(("pattern", "paths"), [("*.py", ("src",)), ("../../*", ()), ("/etc/*", ())])
def test_a_claude_search_that_can_leave_its_folder_names_no_path_to_be_allowed(pattern, paths):
    request = {"tool_name": "Glob", "input": {"path": "src", "pattern": pattern}}
    assert claude_requests.ask_of(request, lambda path: None).paths == paths


SCENARIOS = [
    (cli, path.stem)
    for cli in CLIS
    for path in sorted((TRANSCRIPTS / cli).glob("*.jsonl"))
    if path.stem not in ("native-session", "resume-unknown")
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "id", "text"]), inner),
    max_leaves=4,
)
WRONG = [None, True, -1, 10**400, float("inf"), "", "\ud800\0", [], [[]], [{}], {}, {"type": {}}]


def places(value):
    """Each field and element, at any depth, as (container, key)."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [place for key in keys for place in [(value, key), *places(value[key])]]


def take(cli, parser, message):
    """All that a driver does with a message, short of I/O."""
    events, response = list(parser.feed(message)), AskResponse(True, "yes")
    if cli == "codex" and (request := request_of(message, parser.running, FOLDER)):
        json.dumps(request.result(response))
    elif cli == "claude" and isinstance(request := message.get("request"), dict):
        claude_requests.ask_of(request, lambda path: "old")
        json.dumps(claude_requests.response_to(request, response))
    elif cli == "pi" and message.get("type") == "extension_ui_request":
        pi_parser.ask_of(message, lambda path: "old")
        json.dumps(pi_parser.response_to(message, response))
    return events


@pytest.mark.parametrize("cli", CLIS)
def test_any_value_in_any_field_is_taken_and_can_be_recorded(cli):
    for scenario in ("permission-deny", "write", "rate-limit"):
        parser, events = parser_for(cli, scenario), []
        for message in messages(cli, scenario):
            for container, key in (place for place in places(message) if place[1] == 0 or isinstance(place[1], str)):
                right = container[key]
                for container[key] in WRONG:
                    events += take(cli, copy.copy(parser), message)
                container[key] = right
            take(cli, parser, message)
        assert record(events, CANCELLED).status == "cancelled"


@pytest.mark.parametrize("cli", CLIS)
@given(data=st.data())
def test_a_damaged_or_shuffled_transcript_never_raises(cli, data):
    scenario = data.draw(st.sampled_from([name for owner, name in SCENARIOS if owner == cli]))
    parser, heard = parser_for(cli, scenario), messages(cli, scenario)
    for container, key in data.draw(
        st.lists(st.sampled_from(range(len(places(heard)))).map(places(heard).__getitem__))
    ):
        container[key] = data.draw(VALUES)
    order = data.draw(st.just(range(len(heard))) | st.permutations(range(len(heard))))
    events = [event for index in order if isinstance(heard[index], dict) for event in take(cli, parser, heard[index])]
    assert record(events, parser.outcome or CANCELLED).status in ("completed", "failed", "cancelled")


@pytest.mark.parametrize(("cli", "scenario"), SCENARIOS)
def test_unknown_events_and_fields_change_nothing(cli, scenario):
    def with_news(heard):
        for message in heard:
            for part in (message, message.get("params"), message.get("message")):
                if isinstance(part, dict):
                    part["newField"] = {"type": "result"}
        news = [{"type": "news", "method": "news"}, {"type": "system", "subtype": "news"}]
        heard[:] = [message for known in heard for message in (*news, known)]

    plain, padded = parsed(cli, scenario), parsed(cli, scenario, with_news)
    assert (padded.status, padded.error, padded.output, padded.usage) == (
        plain.status,
        plain.error,
        plain.output,
        plain.usage,
    )
