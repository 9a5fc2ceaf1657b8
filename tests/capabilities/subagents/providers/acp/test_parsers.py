"""The ACP parsers, on recorded transcripts and on made-up corners."""

import json
import pickle
from dataclasses import asdict

import pytest

from tests.support.agents import transcript
from turnlog.capabilities.subagents.providers import common
from turnlog.capabilities.subagents.providers.acp.options import options_of
from turnlog.capabilities.subagents.providers.acp.parser import AcpParser
from turnlog.capabilities.subagents.providers.cli_files import Tail, settings_in
from turnlog.capabilities.subagents.providers.copilot.parser import CopilotParser
from turnlog.capabilities.subagents.providers.cursor.parser import CursorParser
from turnlog.capabilities.subagents.providers.gemini.parser import GeminiParser, facts_in, loses_prompt
from turnlog.capabilities.subagents.providers.opencode import parser as opencode_parser
from turnlog.capabilities.subagents.providers.opencode.parser import OpenCodeParser
from turnlog.capabilities.subagents.providers.opencode.settings import permissions
from turnlog.model.access import Access
from turnlog.model.dialects import gemini
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.events import CANCELLED, COMPLETED, Called, Logged, Reported, Said, Warned
from turnlog.model.records import AskKind, Native, ToolKind, Usage
from turnlog.model.states import CallStatus, advance

PARSERS = {"opencode": OpenCodeParser, "copilot": CopilotParser, "gemini": GeminiParser}
PROJECT = "/home/user/project"


class Replay:
    """A recorded turn, from its prompt on, with the client's recorded decisions."""

    def __init__(self, cli, scenario, parser=None):
        self.parser = parser or PARSERS[cli]()
        self.events, self.asks, self.outcome = [], [], None
        prompt = call = None
        for row in transcript(cli, scenario):
            message = row["msg"] if row["dir"] in ("stdin", "stdout") else {}
            method = message.get("method")
            if method == "session/prompt":
                prompt = message["id"]
            elif prompt is None or self.outcome:
                continue
            elif method == "session/cancel":
                self.parser.cancelling = True
            elif method == "session/update":
                self.events += self.parser.feed(message["params"]["update"])
            elif method == "session/request_permission":
                events, call, ask = self.parser.request(message["params"]["toolCall"], "")
                self.events += events
                self.asks.append(ask)
            elif row["dir"] == "stdin" and "result" in message:
                call.denied = message["result"]["outcome"].get("optionId") in ("reject", "reject_once", "cancel")
            elif row["dir"] == "stdout" and not method and message["id"] == prompt:
                events, self.outcome = self.parser.end(message)
                self.events += events
        self.events += self.parser.close()


def of(kind, events):
    return [event for event in events if isinstance(event, kind)]


def answer(events):
    return "".join("\0" * said.new_message + said.text for said in of(Said, events)).rpartition("\0")[2]


def calls(events):
    merged = {}
    for event in of(Called, events):
        old = merged.get(event.key, {"status": CallStatus.RUNNING})
        news = {name: value for name, value in asdict(event).items() if value is not None}
        merged[event.key] = old | news | {"status": advance(old["status"], event.status)}
    return [Called(**fields) for fields in merged.values()]


def usage(events):
    return next((event.usage for event in reversed(of(Reported, events)) if event.usage), None)


def feed(parser, *updates):
    return [event for update in updates for event in parser.feed(update)]


def chunk(text, **more):
    return {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}, **more}


def call(call_id="1", update="tool_call", **fields):
    return {"sessionUpdate": update, "toolCallId": call_id, **fields}


def ended(reason="end_turn", **more):
    return {"result": {"stopReason": reason, **more}}


@pytest.mark.parametrize(
    ("cli", "scenario", "said", "used"),
    [
        ("opencode", "say", "hello", None),
        ("opencode", "write", "wrote", None),
        ("copilot", "say", "Hello there.", Usage(100, 40, 20)),
        ("copilot", "write", "Written.", Usage(200, 80, 40)),
        ("gemini", "say", "hello", Usage(100, 20, 10)),
        ("gemini", "write", "wrote", Usage(200, 40, 20)),
    ],
)
def test_the_answer_has_no_notice_and_usage_is_exact_or_absent(cli, scenario, said, used):
    turn = Replay(cli, scenario)
    assert "".join(event.text for event in of(Said, turn.events)) == said
    assert (turn.outcome, usage(turn.events)) == (COMPLETED, used)


@pytest.mark.parametrize(("cli", "name"), [("opencode", "bash"), ("copilot", "bash"), ("gemini", "run_shell_command")])
def test_a_denied_command_was_shown_exactly_and_ends_as_denied(cli, name):
    turn = Replay(cli, "permission-deny")
    (ask,), (denied,) = turn.asks, calls(turn.events)
    assert (ask.command, ask.tool, ask.tool_kind, ask.paths) == ("touch denied.txt", name, ToolKind.EXECUTE, ())
    assert (denied.name, denied.title, denied.status) == (name, "touch denied.txt", CallStatus.DENIED)


@pytest.mark.parametrize("cli", ["opencode", "gemini"])
def test_an_edit_is_asked_with_its_path_and_diff(cli):
    (ask,) = Replay(cli, "write").asks
    assert (ask.tool_kind, ask.paths) == (ToolKind.EDIT, (f"{PROJECT}/note.txt",))
    assert "\n+hello file\n" in ask.diff


@pytest.mark.parametrize("cli", ["opencode", "copilot"])
def test_a_failed_command_has_its_exit_code(cli):
    (failed,) = calls(Replay(cli, "tool-error").events)
    assert (failed.exit_code, failed.title, failed.paths) == (3, "echo oops >&2; exit 3", None)
    assert failed.result.startswith("oops")


@pytest.mark.parametrize("cli", PARSERS)
def test_a_cancelled_command_is_not_completed_and_the_turn_has_no_usage(cli):
    turn = Replay(cli, "cancel")
    assert (turn.outcome, usage(turn.events)) == (CANCELLED, None)
    assert [call.status for call in calls(turn.events)] in ([CallStatus.CANCELLED], [CallStatus.RUNNING])


@pytest.mark.parametrize(
    ("cli", "scenario", "code"),
    [
        ("copilot", "auth-error", Code.PROVIDER_AUTH),
        ("copilot", "rate-limit", Code.PROVIDER_RATE_LIMITED),
        ("copilot", "server-error", Code.PROVIDER_ERROR),
        ("copilot", "unknown-model", Code.PROVIDER_ERROR),
        ("gemini", "auth-error", Code.PROVIDER_AUTH),
        ("gemini", "rate-limit", Code.PROVIDER_RATE_LIMITED),
    ],
)
def test_a_model_failure_fails_the_turn_and_is_no_answer(cli, scenario, code):
    turn = Replay(cli, scenario)
    assert (turn.outcome.error.code, answer(turn.events), usage(turn.events)) == (code, "", None)


@pytest.mark.parametrize(
    ("cli", "scenario", "retries"),
    [("copilot", "auth-error", 2), ("copilot", "rate-limit", 5), ("copilot", "tool", 0), ("gemini", "rate-limit", 9)],
)
def test_retries_are_shown(cli, scenario, retries):
    assert sum(bool(event.activity) for event in of(Reported, Replay(cli, scenario).events)) == retries


@pytest.mark.parametrize(
    ("figures", "expected"),
    [
        ({"inputTokens": 100, "cachedReadTokens": 40, "outputTokens": 20, "totalTokens": 120}, Usage(100, 40, 20)),
        ({"inputTokens": 60, "cachedReadTokens": 40, "outputTokens": 20, "totalTokens": 120}, Usage(100, 40, 20)),
        ({"inputTokens": 9, "outputTokens": 6, "thoughtTokens": 4, "totalTokens": 19}, Usage(9, None, 10)),
        ({"inputTokens": 9, "outputTokens": 6}, Usage(9, None, 6)),
        ({"inputTokens": 60, "cachedReadTokens": 40, "outputTokens": 20}, None),
        ({"inputTokens": 0, "outputTokens": 0, "totalTokens": 0}, None),
        ({"inputTokens": "9", "outputTokens": 6}, None),
    ],
)
def test_any_agents_usage_is_read_by_its_total(figures, expected):
    assert usage(AcpParser().end(ended(usage=figures))[0]) == expected


def test_a_sessions_cost_is_not_taken_for_a_resumed_turns():
    cost = {"sessionUpdate": "usage_update", "cost": {"amount": 0.5, "currency": "USD"}}
    fresh, resumed = AcpParser(), AcpParser(resumed=True)
    feed(fresh, cost), feed(resumed, cost)
    assert (usage(fresh.end(ended())[0]), usage(resumed.end(ended())[0])) == (Usage(cost_usd=0.5), None)


def test_an_unknown_stop_reason_only_warns():
    (warning,), outcome = AcpParser().end(ended("paused"))
    assert outcome == COMPLETED
    assert isinstance(warning, Warned)
    assert "paused" in warning.text


def test_a_tool_call_or_a_new_id_starts_a_new_message():
    assert answer(feed(AcpParser(), chunk("first"), call(), chunk("sec"), chunk(""), chunk("ond"))) == "second"
    assert answer(feed(AcpParser(), chunk("a", messageId="1"), chunk("b", messageId="2"), chunk("c"))) == "bc"


def test_an_update_may_come_first_and_an_id_may_be_used_again():
    first = call(update="tool_call_update", title="one", status="completed")
    late = call(update="tool_call_update", status="completed", rawOutput="late")
    one, two = calls(feed(AcpParser(), first, late, call(title="two")))
    assert (one.title, one.result, two.title, two.status) == ("one", "late", "two", CallStatus.RUNNING)


def test_a_late_update_is_the_latest_calls_and_a_call_may_be_announced_when_it_is_over():
    whole = [call(title=title, status=status) for title, status in (("one", "completed"), ("two", "failed"))]
    late = call(update="tool_call_update", rawOutput="late")
    found = calls(feed(AcpParser(), *whole, whole[1], late))
    assert [(c.title, c.status, c.result) for c in found] == [("one", "completed", None), ("two", "failed", "late")]


@pytest.mark.parametrize(
    ("out", "err", "result"), [("a\n", "b\n", "a\nb\n"), ("a", "b", "a\nb"), ("", "b", "b"), ("", "", None)]
)
def test_a_commands_two_streams_are_its_result(out, err, result):
    output = {"exitCode": 2, "stdout": out, "stderr": err}
    (found,) = calls(feed(AcpParser(), call(status="completed", rawOutput=output)))
    assert (found.result, found.exit_code) == (result, 2)


@pytest.mark.parametrize("request_first", [False, True])
def test_cursors_request_for_a_fetch_belongs_to_its_call(request_first):
    parser, events = CursorParser(), []
    announced = [call(name, kind="fetch", title="Web Fetch", rawInput={"url": f"https://{name}"}) for name in "ab"]
    events += [] if request_first else feed(parser, *announced)
    for name in "ba":
        asked = {"toolCallId": f"web_fetch_{name}", "kind": "fetch", "title": f"Fetch https://{name}"}
        more, found, _ = parser.request(asked, "")
        events, found.denied = events + more, name == "b"
    events += feed(parser, *announced) if request_first else []
    events += feed(parser, *(call(name, "tool_call_update", status="completed") for name in "ab"))
    found = sorted((each.arguments["url"], each.status) for each in calls(events))
    assert found == [("https://a", "completed"), ("https://b", "denied")]


def test_geminis_calls_that_share_an_id_keep_their_own_arguments_and_earlier_turns_are_not_counted():
    key, parser, events = "run_shell_command__bash:0", GeminiParser(), []
    tokens = {"input": 100, "cached": 40, "output": 20}

    def response(**fields):
        return [{"functionResponse": {"id": key, "response": fields}}]

    def entry(command, status, second, result):
        """The CLI writes each into the reply that first used the id, which may be an earlier turn's."""
        fields = {"id": key, "name": "run_shell_command", "args": {"command": command}, "status": status}
        calls = [fields | {"timestamp": f"09:00:0{second}", "result": result}]
        return {"id": "old", "type": "gemini", "timestamp": "08:00:00", "tokens": tokens, "toolCalls": calls}

    stale, bad = response(output="Output: old"), response(output="Output: \nExit Code: 3\nProcess Group PGID: 1")
    rows = [
        {"id": "prompt", "type": "user", "timestamp": "09:00:00", "content": [{"text": "Go"}]},
        *[{"id": "new", "type": "gemini", "timestamp": "09:00:01", "tokens": tokens}] * 2,
        entry("rm x", "scheduled", 2, stale),
        {"type": "user", "content": response(error="Tool was canceled by the user.")},
        entry("exit 3", "scheduled", 3, stale),
        *[entry("exit 3", "success", 4, bad)] * 2,
        {"type": "user", "content": bad},
    ]
    for status in ("failed", "completed"):
        events += feed(parser, call(key, kind="execute"), call(key, "tool_call_update", status=status))
    events += [*parser.feed_facts(fact for row in rows for fact in facts_in(row, "Go")), *parser.close()]
    assert [(each.title, each.exit_code) for each in calls(events)] == [("rm x", None), ("exit 3", 3)]
    assert parser.logged_usage() == Usage(100, 40, 20)


def test_only_the_latest_ids_are_remembered(monkeypatch):
    monkeypatch.setattr(common, "_KNOWN_IDS", 2)
    parser = AcpParser()
    feed(parser, *(call(key, status="completed") for key in "abc"))
    assert [key in parser.ids for key in "abc"] == [False, True, True]


def test_geminis_parser_does_not_grow_with_the_calls_that_have_ended(monkeypatch):
    monkeypatch.setattr(common, "_KNOWN_IDS", 2)
    parser, sizes = GeminiParser(), []
    for key in map(str, range(100, 200)):
        feed(parser, call(key, status="completed"))
        assert list(parser.feed_facts([{"id": key, "name": "glob", "response": {}}]))
        sizes.append(len(pickle.dumps(parser)))
    assert sizes[-1] == sizes[10]


def test_a_call_that_never_ends_keeps_its_output_and_memory_stays_bounded():
    parser = AcpParser()
    output = [{"type": "content", "content": {"type": "text", "text": "so far"}}]
    feed(parser, *(call(str(number), status="in_progress", content=output) for number in range(1000)))
    assert len(parser.open_calls) < 300
    assert list(parser.close())[-1] == Called(key="999", result="so far")


@pytest.mark.parametrize(
    ("arguments", "command"),
    [({"command": ["rm", "a b"]}, "rm 'a b'"), ({"command": "pytest", "args": ["; rm x"]}, None), (None, None)],
)
def test_only_a_command_that_is_stated_whole_can_match_a_pattern(arguments, command):
    _, _, ask = AcpParser().request({"kind": "execute", "title": "pytest", "rawInput": arguments}, "1")
    assert ask.command == command


def test_leaving_a_mode_is_asked_as_a_plan():
    _, _, ask = AcpParser().request({"kind": "switch_mode", "title": "Ready?", "rawInput": {"plan": "1. Do it"}}, "1")
    assert (ask.kind, ask.detail) == (AskKind.PLAN, "1. Do it")


def test_a_change_that_gets_through_at_read_is_recorded_and_ends_the_turn():
    events = []
    with pytest.raises(TurnlogError, match="did not take the access level"):
        events.extend(AcpParser(read_only=True).feed(call(kind="edit", status="completed")))
    assert events[-1].status is CallStatus.COMPLETED


def test_options_are_found_in_either_spelling():
    grouped = {"id": "m", "category": "model", "options": [{"options": [{"value": "x[fast]", "name": "X"}]}]}
    modes = {"currentModeId": "ask", "availableModes": [{"id": "ask"}]}
    options = options_of({"configOptions": [grouped], "modes": modes})
    assert (options["model"].value_for("x"), options["model"].params) == ("x[fast]", {"configId": "m"})
    assert (options["mode"].current, options["mode"].method) == ("ask", "session/set_mode")


def test_opencodes_store_gives_the_usage_of_every_request():
    rows = [row["row"] for row in transcript("opencode", "native-session") if row["table"] == "message"][:3]
    messages = [json.loads(row["data"]) | {"id": row["id"]} for row in rows]
    (reported,), outcome = opencode_parser.review(messages, Native("s"), COMPLETED, True)
    assert (reported.usage, reported.model, outcome) == (Usage(200, 40, 20, 0.000204), "mock/scripted", COMPLETED)
    assert reported.native == Native("s", None, rows[0]["id"], rows[2]["id"])
    in_flight = {"id": "last", "role": "assistant", "tokens": {"input": 0, "output": 0, "cache": {"read": 0}}}
    (stopped,), outcome = opencode_parser.review([*messages, in_flight], Native("s"), CANCELLED, False)
    assert (stopped.usage, outcome) == (reported.usage, CANCELLED)


def test_an_opencode_patch_is_asked_with_every_file_that_it_touches():
    files = [{"filePath": f"{PROJECT}/a", "movePath": "/elsewhere/b"}]
    asked = {"kind": "edit", "locations": [{"path": f"{PROJECT}/a"}], "rawInput": {"files": files, "diff": "+x"}}
    _, _, ask = OpenCodeParser().request(asked, "1")
    assert (ask.paths, ask.diff) == ((f"{PROJECT}/a", "/elsewhere/b"), "+x")


def test_opencode_keeps_the_users_rules_and_lets_a_repository_allow_nothing():
    own = {"bash": {"git *": "allow", "rm *": "deny"}, "task": "allow"}
    repository = {"*": "allow", "edit": "allow", "webfetch": {"*": "deny", "https://a/*": "allow"}}
    rules = permissions(Access.EDIT, [(own, True), (repository, False)])
    assert next(iter(rules.items())) == ("*", "ask")
    assert (rules["bash"], rules["task"], rules.get("edit")) == (own["bash"], "deny", None)
    assert rules["webfetch"] == {"*": "deny", "https://a/*": "ask"}
    reading = permissions(Access.READ, [("allow", True), ({"bash": "allow", "read": {"*.pem": "deny"}}, True)])
    assert (reading["*"], reading.get("bash"), reading["read"]["*.pem"]) == ("deny", None, "deny")


def test_a_gemini_command_ends_only_once_the_file_has_its_exit_code():
    key, parser = "run_shell_command__run_shell_command_1798177807919_0", GeminiParser()
    events = feed(parser, call(key, kind="execute", title="echo hi", status="completed"))
    assert [call.status for call in calls(events)] == [CallStatus.RUNNING]
    rows = transcript("gemini", "native-session")
    events += parser.feed_facts(fact for row in rows for fact in facts_in(row, "RUN echo hi\nSAY done"))
    (done,) = calls(events)
    assert (done.status, done.exit_code, done.result) == (CallStatus.COMPLETED, 0, "hi")
    assert (done.arguments, parser.turn_id, list(parser.close())) == ({"command": "echo hi"}, rows[3]["id"], [])


@pytest.mark.parametrize(
    ("body", "shown", "status", "code"),
    [
        ("oops\nExit Code: 3", "oops", CallStatus.FAILED, 3),
        ("a\nExit Code: 7", "a\nExit Code: 7", CallStatus.COMPLETED, 0),
        ("a\nExit Code: 7\nExit Code: 7", "a\nExit Code: 7", CallStatus.FAILED, 7),
        ("Exit Code: 7", "Exit Code: 7", CallStatus.COMPLETED, 0),
        ("a\nSignal: 9", "a", CallStatus.FAILED, None),
        ("a\nBackground PIDs: 4, 5", "a", CallStatus.COMPLETED, 0),
    ],
)
def test_geminis_exit_code_is_told_from_what_a_command_prints(body, shown, status, code):
    output = f"<untrusted_context>\nOutput: {body}\nProcess Group PGID: 1\n</untrusted_context>"
    end = gemini.call_ended("1", gemini.SHELL, {"output": output}, shown=shown)
    assert (end.status, end.exit_code, end.result) == (status, code, shown)


def test_a_gemini_session_that_would_load_incomplete_is_recognised():
    assert any(map(loses_prompt, transcript("gemini", "native-session-patched")))
    assert not any(map(loses_prompt, transcript("gemini", "native-session")))


def test_geminis_mode_notice_is_no_answer_and_a_looser_mode_ends_the_turn():
    assert feed(GeminiParser(), chunk("[MODE_UPDATE] plan")) == [Logged("[MODE_UPDATE] plan\n")]
    with pytest.raises(TurnlogError, match="yolo"):
        feed(GeminiParser(), chunk("[MODE_UPDATE] yolo"))


def test_an_answer_that_gemini_begins_again_replaces_the_first_attempt():
    parser = GeminiParser()
    events = feed(parser, chunk("bro"), chunk("whole", _meta={"retry": True, "reset": True}))
    events += parser.end(ended(usage={"inputTokens": 1, "outputTokens": 1}))[0]
    assert (answer(events), usage(events)) == ("whole", None)


def test_copilot_is_refused_at_read_if_it_still_has_its_shell():
    assert len(feed(CopilotParser(read_only=True), chunk("Info: Disabled tools: bash, create"))) == 1
    with pytest.raises(TurnlogError, match="still has its shell"):
        feed(CopilotParser(read_only=True), chunk("Info: Disabled tools: read_bash, create"))


def test_settings_may_have_comments_and_trailing_commas():
    text = b'\xef\xbb\xbf// a "note\n{"url": "http://a/*b*/,}", /* c */ "list": [1, // d\n],}'
    assert settings_in(text) == {"url": "http://a/*b*/,}", "list": [1]}
    assert settings_in(b"{broken") == {}


def test_a_log_gives_each_whole_line_once(tmp_path):
    log = Tail(tmp_path / "log")
    assert list(log.rows()) == []
    log.path.write_bytes(b'{"a":1}\n\xff\n{"b"')
    assert list(log.rows()) == [{"a": 1}]
    log.path.write_bytes(b'{"a":1}\n\xff\n{"b":2}\n')
    assert list(log.rows()) == [{"b": 2}]


@pytest.mark.parametrize(
    ("parser", "told", "asked", "folder"),
    [
        (AcpParser, {}, {"rawInput": {"command": "ls"}}, "."),
        (AcpParser, {}, {"rawInput": {"command": "ls", "cwd": "/etc"}}, "/etc"),
        (OpenCodeParser, {"status": "in_progress", "rawInput": {"command": "ls", "workdir": "out"}}, {}, "out"),
        (OpenCodeParser, {"status": "pending"}, {}, None),
        (GeminiParser, {}, {"content": "[in src] (Lists files)"}, "src"),
        (GeminiParser, {}, {"content": f"[current working directory {PROJECT}]"}, PROJECT),
        (GeminiParser, {}, {"content": "[in a] (b)/../../etc] (c)"}, None),
    ],
)
def test_policy_and_the_user_are_told_where_a_command_starts(parser, told, asked, folder):
    parser, call = parser(), {"toolCallId": "run_shell_command__1", "kind": "execute", "title": "ls"}
    if text := asked.get("content"):
        asked = {"content": [{"type": "content", "content": {"type": "text", "text": text}}]}
    list(parser.feed({"sessionUpdate": "tool_call", **call, **told}))
    _, _, ask = parser.request({**call, "rawInput": {"command": "ls"}, **asked}, "request")
    assert (ask.command, ask.folder) == ("ls", folder)
    assert folder in (None, ".") or folder in ask.detail
