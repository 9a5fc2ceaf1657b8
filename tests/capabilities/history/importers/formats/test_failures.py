"""No failure in a log reads as success, and what is not understood is reported."""

import pytest

from tests.capabilities.history.importers.history import problems
from tests.capabilities.history.importers.logs import Claude, Codex, Copilot, Gemini, OpenCode, Pi
from tests.support.stores import OWNER

BLOCKED = "UserPromptSubmit operation blocked by hook:\n[check]: Not that.\n\n\nOriginal prompt: second"
STOPPED = "Operation stopped by hook: Not that."
HOOK = {"hookType": "userPromptSubmitted"}


def copilot_block(log):
    log.row("hook.start", **HOOK, input={"prompt": "second"})
    return log.row("hook.end", **HOOK, output={"decision": "block", "reason": "Not that."})


@pytest.mark.parametrize(
    ("kind", "rows", "prompt"),
    [
        (Claude, lambda log: log.row("system", subtype="informational", content=BLOCKED), "second"),
        (Claude, lambda log: log.user("second").row("system", subtype="informational", content=BLOCKED), "second"),
        (Claude, lambda log: log.user("second").user(STOPPED), "second"),
        (Claude, lambda log: log.user("second").user(STOPPED, isMeta=True).row("system", content=STOPPED), "second"),
        (Copilot, copilot_block, "second"),
        (Gemini, lambda log: log.row("warning", content="Agent execution blocked: Not that."), None),
        (Gemini, lambda log: log.user("second").row("info", content="Agent execution stopped: Not that."), "second"),
    ],
)
def test_a_prompt_that_a_hook_blocked_has_failed_with_the_hooks_reason(history, kind, rows, prompt):
    history.take_row_by_row(rows(kind().turn("first")).turn("third"))

    assert history.turns() == [("first", "done", "completed"), (prompt, None, "failed"), ("third", "done", "completed")]
    assert history.runs()[1].error.message.endswith("Not that.")


def test_a_message_that_is_blocked_during_a_turn_does_not_end_it(history):
    log = Claude().user("first").call("c1", "a").queue("enqueue", "second").queue("remove", reason="dropped_by_hook")
    history.take(log.result("c1", "").row("system", content=BLOCKED).say("done"))

    assert history.turns() == [("first", "done", "completed")]
    (warning,) = history.store.get_detail(OWNER, history.runs()[0].id, chars=0, calls=0, call_chars=0).receipt.warnings
    assert warning.startswith("A message that was typed during this turn was not sent.")


def test_a_gemini_hook_that_turns_down_an_answer_lets_the_turn_go_on(history):
    log = Gemini().turn("first", "one").row("warning", content="Agent execution blocked: Too short.")
    history.take_row_by_row(log.user("Too short.").say("two"))

    assert history.turns() == [("first", "two", "completed")]


FAILURES = {
    "claude, an unmarked error": lambda: Claude().user("go").say("Ha", None).say("API Error: 500", model="<synthetic>"),
    "claude, too many turns": lambda: (
        Claude().user("go").call("c1", "a").row("attachment", attachment={"type": "max_turns_reached"})
    ),
    "codex, no reply": lambda: Codex().user("go").event("task_complete"),
    "codex, not even a prompt": lambda: (
        Codex().event("task_started", turn_id="t").row("turn_context").event("task_complete")
    ),
    "copilot, an error after words": lambda: Copilot().turn("go").row("session.error", message="Over"),
    "copilot, an error when asked again": lambda: (
        Copilot()
        .turn("go")
        .row("assistant.turn_end")
        .row("assistant.turn_start")
        .row("assistant.turn_end")
        .row("session.error")
    ),
    "copilot, a blocked task": lambda: (
        Copilot().turn("go").row("session.task_complete", success=False, outcome="blocked")
    ),
    "copilot, a crash": lambda: Copilot().user("go").row("session.shutdown", shutdownType="error"),
    "gemini, an error after words": lambda: Gemini().turn("go").row("error", content="[API Error: 500]"),
    "gemini, cut short": lambda: Gemini().turn("go").row("info", content="⚠️  Response truncated due to token limits."),
    "gemini, withheld": lambda: Gemini().turn("go").row("info", content="⚠️  Response stopped due to safety reasons."),
    "opencode, an error for a reason": lambda: OpenCode().user("go").reply({"type": "text", "text": "Ha"}, "error"),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failure_is_no_success(history, failure):
    history.take(FAILURES[failure]())

    assert [run.status for run in history.runs()] == ["failed"]


def test_an_error_after_a_turns_end_is_not_its_own(history):
    copilot = Copilot().turn("go").row("assistant.turn_end").row("session.error", message="No MCP").row("abort")
    history.take(copilot, Gemini("s2").turn("go").row("error", content="Unknown command: /x"))

    assert [run.status for run in history.runs()] == ["completed"] * 2


def test_a_copilot_sub_agent_fails_alone(history):
    log = Copilot().user("go").call("c1", "delegate").row("assistant.message", content="Ha", parentToolCallId="c1")
    history.take(log.row("subagent.failed", toolCallId="c1", error="Over").result("c1", "").say("done"))

    assert [run.status for run in history.runs()] == ["completed", "failed"]


@pytest.mark.parametrize(
    ("log", "reason"),
    [
        (Claude().user("go").reply({"type": "song"}, None), "unknown block type 'song'"),
        (Pi().user("go").reply({"type": "song"}, "toolUse"), "unknown block type 'song'"),
        (Codex().user("go").event("song"), "unknown event type 'song'"),
        (Codex().user("go").event("item_completed", item={"type": "Song"}), "unknown item type 'Song'"),
        (Codex().user("go").row("response_item", type="song"), "unknown item type 'song'"),
        (Copilot().user("go").row("assistant.song"), "unknown row type 'assistant.song'"),
        (OpenCode().user("go").reply({"type": "song"}, "tool-calls"), "unknown part type 'song'"),
        (OpenCode().user("go").row("singer"), "a message with no known role"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_unknown_kind_inside_a_known_row_is_reported_and_loses_only_itself(history, log, reason):
    summary = history.take(log.say("done"))

    assert ([why for _, why in problems(summary)], history.turns()) == ([reason], [("go", "done", "completed")])


@pytest.mark.parametrize(
    "log",
    [
        Claude().turn("first", "one").row("human", message={"content": "second"}),
        Pi().turn("first", "one").user("second", role="human"),
        Claude().turn("first", "one").user([{"type": "song"}]),
        OpenCode().turn("first", "one").row("human"),
        OpenCode().turn("first", "one").row("user", {"type": "song"}),
        Gemini().turn("first", "one").row("human", content="second"),
        Copilot().turn("first", "one").row("user.song", content="second"),
    ],
    ids=lambda log: type(log).__name__,
)
def test_the_answer_to_a_message_of_an_unknown_kind_is_not_given_to_the_turn_before(history, log):
    summary = history.take(log.say("two"))

    assert [turn[:2] for turn in history.turns()] == [("first", "one"), (None, "two")]
    assert len(problems(summary)) == 1


def test_a_copilot_log_whose_messages_are_all_unknown_is_reported_each_time(history):
    log = Copilot().row("entry.added", content="hello")

    for _ in range(2):
        assert (None, "it has copilot messages, but no turn that turnlog understands") in problems(history.take(log))
