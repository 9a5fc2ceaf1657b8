"""Each word belongs to whoever said it: the user, the CLI, another agent or the model."""

import pytest

from tests.capabilities.history.importers.history import used
from tests.capabilities.history.importers.logs import Claude, Codex, Copilot, Gemini, OpenCode, Pi


def said(history):
    return [turn[:2] for turn in history.turns()]


def working():
    return Claude().turn("first").user("fix").call("c1", "a")


TYPED = "and test"
RELAYED = (
    f"<system-reminder>\nThe user sent the following message:\n{TYPED}\n\n"
    "Please address this message and continue with your tasks.\n</system-reminder>"
)
NOTIFICATION = "<task-notification>done</task-notification>"
RESULT = {"type": "tool_result", "tool_use_id": "c1", "content": "ok"}
MEANWHILE = {
    "a bare removal": lambda log: log.queue("enqueue", TYPED).result("c1", "ok").queue("remove"),
    "a named removal": lambda log: log.result("c1", "ok").queue("remove", TYPED),
    "blocks in the queue": lambda log: (
        log.queue("enqueue", [{"type": "text", "text": TYPED}]).result("c1", "ok").queue("remove")
    ),
    "a removal, then an attachment": lambda log: (
        log.queue("enqueue", TYPED).result("c1", "ok").queue("remove").attach(TYPED)
    ),
    "an attachment, then a removal": lambda log: (
        log.queue("enqueue", TYPED).result("c1", "ok").attach(TYPED).queue("remove")
    ),
    "a removal and a row": lambda log: log.queue("enqueue", TYPED).result("c1", "ok").queue("remove").user(TYPED),
    "behind a notification": lambda log: (
        log.queue("enqueue", NOTIFICATION).queue("enqueue", TYPED).result("c1", "ok").queue("remove")
    ),
    "behind a command": lambda log: (
        log.queue("enqueue", "/cost").queue("enqueue", TYPED).result("c1", "ok").queue("remove")
    ),
    "a reminder": lambda log: log.result("c1", "ok").user(RELAYED, isMeta=True),
    "a reminder beside the result": lambda log: log.user([RESULT, {"type": "text", "text": RELAYED}]),
    "a block beside the result": lambda log: log.user([RESULT, {"type": "text", "text": TYPED}]),
    "a row before the result": lambda log: log.user(TYPED).result("c1", "ok"),
}
NOT_MEANWHILE = {
    "taken back": lambda log: log.queue("enqueue", TYPED).queue("popAll", TYPED).result("c1", "ok"),
    "cancelled": lambda log: log.queue("enqueue", TYPED).queue("remove", TYPED, reason="cancelled").result("c1", "ok"),
    "never delivered": lambda log: log.queue("enqueue", TYPED).result("c1", "ok"),
    "a notification": lambda log: log.queue("enqueue", NOTIFICATION).result("c1", "ok").queue("remove"),
    "a monitor": lambda log: (
        log.result("c1", "ok").queue("remove", "idle").attach("idle", commandMode="task-notification")
    ),
    "a peer": lambda log: log.result("c1", "ok").attach(TYPED, origin={"kind": "peer"}),
    "a teammate": lambda log: log.result("c1", "ok").user('<teammate-message teammate_id="a">hi</teammate-message>'),
    "a local command": lambda log: (
        log.result("c1", "ok").command("/cost").user("<local-command-stdout>1</local-command-stdout>")
    ),
    "a note beside the result": lambda log: log.user([RESULT, {"type": "text", "text": "Tool loaded."}]),
}


class TestClaude:
    @pytest.mark.parametrize("way", [*MEANWHILE, *NOT_MEANWHILE])
    def test_only_what_the_user_sent_during_a_turn_joins_its_prompt(self, history, way):
        history.take_row_by_row((MEANWHILE | NOT_MEANWHILE)[way](working()).say("fixed").turn("next"))

        prompt = f"fix\n\n{TYPED}" if way in MEANWHILE else "fix"
        assert said(history) == [("first", "done"), (prompt, "fixed"), ("next", "done")]
        assert (history.calls(), history.parents()["next"]) == ([("a", "completed", 0, "ok")], prompt)

    def test_of_two_queued_messages_one_may_begin_the_next_turn_and_the_other_join_it(self, history):
        log = Claude().user("first").queue("enqueue", "second").queue("enqueue", TYPED).say("one")
        log.queue("dequeue").user("second").call("c1", "a").result("c1", "")
        history.take_row_by_row(log.queue("remove").say("two"))

        assert said(history) == [("first", "one"), (f"second\n\n{TYPED}", "two")]

    @pytest.mark.parametrize(
        ("stop", "fields"), [(None, {}), ("tool_use", {}), ("tool_use", {"requestId": "r1"})], ids=str
    )
    def test_a_reply_that_a_message_splits_is_one_turn_and_counts_once(self, kept, stop, fields):
        log = Claude().user("fix").say("Looking.", stop, id="m", output=1, **fields).user(TYPED)
        kept.take_row_by_row(log.call("c1", "a", id="m", **fields).result("c1", "").say("fixed"))

        assert (said(kept), kept.usage()) == ([(f"fix\n\n{TYPED}", "fixed")], [used(2)])

    @pytest.mark.parametrize(
        ("rows", "prompt"),
        [
            (
                lambda log: log.command("/goal", "pass").row("system", subtype="local_command").user("Go", isMeta=True),
                "/goal pass",
            ),
            (
                lambda log: log.command("/plan", "it").user("<local-command-stdout>On</local-command-stdout>"),
                "/plan it",
            ),
            (
                lambda log: log.row("system", subtype="local_command", content="<command-name>/plan</command-name>"),
                "/plan",
            ),
            (lambda log: log.user("<bash-input>ls</bash-input>").user("<bash-stdout>a</bash-stdout>"), "!ls"),
            (lambda log: log.user('<teammate-message teammate_id="a">hi</teammate-message>'), None),
            (lambda log: log.user("hi", isMeta=True, origin={"kind": "peer"}), None),
            (lambda log: log.row("system", subtype="scheduled_task_fire").user("Check", isMeta=True), None),
            (lambda log: log.user("Stop hook feedback: why?", origin={"kind": "human"}), "Stop hook feedback: why?"),
            (lambda log: log.user("hi\n<system-reminder>x</system-reminder>"), "hi"),
        ],
    )
    def test_what_the_model_answers_after_a_turn_begins_the_next(self, history, rows, prompt):
        history.take_row_by_row(rows(Claude().turn("first", "one")).say("two"))

        assert said(history) == [("first", "one"), (prompt, "two")]

    @pytest.mark.parametrize(
        "rows",
        [
            lambda log: log.user("Stop hook feedback:\nTests fail"),
            lambda log: log.user("Continue from where you left off."),
            lambda log: log.user("Go on", origin={"kind": "auto-continuation"}),
            lambda log: log.user("Go on", promptSource="system"),
            lambda log: (
                log.command("/model").user("<local-command-stdout>Set</local-command-stdout>").user(NOTIFICATION)
            ),
            lambda log: log.user("/nothing").user("Unknown skill: nothing"),
        ],
    )
    def test_what_the_cli_writes_lets_the_turn_go_on(self, history, rows):
        history.take_row_by_row(rows(Claude().turn("first", "one")).say("two"))

        assert said(history) == [("first", "two")]

    def test_stopping_a_command_does_not_cancel_the_turn_before_it(self, history):
        log = Claude().turn("first").user("<bash-input>sleep 9</bash-input>").user("[Request interrupted by user]")
        history.take(log.command("/review").user("Review it", isMeta=True).user("[Request interrupted by user]"))

        assert history.turns() == [("first", "done", "completed"), ("/review", None, "cancelled")]


class TestCodex:
    def started(self, log, turn_id):
        return log.event("task_started", turn_id=turn_id).row("turn_context", model="gpt")

    def test_a_goal_is_the_prompt_of_the_first_turn_that_works_on_it(self, history):
        log = Codex().turn("first")
        for turn_id in ("g1", "g2"):
            log.event("thread_goal_updated", goal={"objective": "all pass", "status": "active"})
            self.started(log, turn_id).message(
                "user", '<codex_internal_context source="goal">Go</codex_internal_context>'
            )
            log.turn_id = turn_id
            log.message("user", "Warning: apply_patch was requested via exec_command.").say(turn_id)
        history.take_row_by_row(log)

        assert said(history) == [("first", "done"), ("/goal all pass", "g1"), (None, "g2")]

    def test_a_review_ends_under_another_id_than_it_began(self, history):
        log = Codex().event(
            "item_completed", turn_id="own", item={"type": "EnteredReviewMode", "user_facing_hint": "changes"}
        )
        self.started(log, "reviewer").event("user_message", message="Review the current code changes.")
        history.take_row_by_row(log.message("assistant", "Fine.").event("task_complete", turn_id="own"))

        assert history.turns() == [("/review changes", "Fine.", "completed")]

    def test_context_that_is_announced_as_a_message_is_no_prompt(self, history):
        log = Codex(marked=False).event("user_message", message="Be brief.", kind="user_instructions")
        history.take(log.turn("<task>mine</task>").event("user_message", message="<turn_aborted>x</turn_aborted>"))

        assert said(history) == [("<task>mine</task>", "done")]


def test_gemini_steering_nudges_and_shell_commands(history):
    steering = f"User steering update:\n<user_input>\n{TYPED}\n</user_input>\nInternal instruction"
    log = Gemini().user("fix").call("c1", "a").result("c1", "")
    log.last["content"] = [{"text": steering}, *log.last["content"]]
    log.user("[System: You returned an empty response.]").say("fixed").user("I ran the following shell command:\nls")
    history.take_row_by_row(log.user(steering).say("tested"))

    assert said(history) == [(f"fix\n\n{TYPED}", "fixed"), (TYPED, "tested")]


@pytest.mark.parametrize(
    "log",
    [
        Claude().turn("first", "one").user([{"type": "document"}]),
        OpenCode().turn("first", "one").row("user", {"type": "file", "mime": "application/pdf"}),
        Gemini().turn("first", "one").row("user", content=[{"inlineData": {"mimeType": "application/pdf"}}]),
    ],
    ids=lambda log: type(log).__name__,
)
def test_a_file_that_is_sent_without_words_begins_a_turn(history, log):
    history.take(log.say("two"))

    assert said(history) == [("first", "one"), ("[file]", "two")]


def test_a_pi_extension_that_wakes_the_model_later_begins_a_turn(history):
    log = Pi().turn("first", "almost").row("custom_message", content="Go on").say("one")
    log.at += 60_000
    history.take_row_by_row(log.row("custom_message", content="Check the build").say("two"))

    assert said(history) == [("first", "one"), (None, "two")]


def test_a_pi_skill_is_the_command_that_was_typed(history):
    history.take(Pi().turn('<skill name="pdf" location="/x/SKILL.md">\nLong text\n</skill>\n\nread a.pdf'))

    assert said(history) == [("/skill:pdf read a.pdf", "done")]


def test_a_command_that_the_user_ran_in_opencode_is_no_part_of_the_turn(history):
    log = OpenCode().turn("first").user("The following tool was executed by the user", synthetic=True)
    state = {"status": "completed", "input": {"command": "cat diary"}, "output": "notes"}
    history.take(log.row("assistant", {"type": "tool", "tool": "bash", "state": state}).turn("second"))

    assert (history.calls(), history.durations(), history.usage()) == ([], [1500] * 2, [used(1, 0.25)] * 2)


def test_copilots_own_commands_and_messages_from_agents(history):
    log = Copilot().user("first").call("c1", "a").row("tool.user_requested", toolCallId="u1", toolName="local_shell")
    log.row("tool.execution_start", toolCallId="u1", toolName="local_shell").result("u1", "notes").result("c1", "")
    history.take_row_by_row(log.user("hi", source="agent-a1").say("one").user("hi", source="agent-a1").say("two"))

    assert (said(history), len(history.calls())) == ([("first", "one"), (None, "two")], 1)
