"""Ids that are reused, tokens that are logged twice or only in totals, and times that are missing."""

import pytest

from tests.capabilities.history.importers.history import counts, used
from tests.capabilities.history.importers.logs import FORMATS, T0, Claude, Codex, Copilot, Gemini, OpenCode, Pi
from turnlog.model.queries import GroupBy
from turnlog.model.records import Usage


def titles_and_results(history):
    return [(title, result) for title, _, _, result in history.calls()]


class TestReusedCallIds:
    @pytest.mark.parametrize("provider", FORMATS)
    def test_an_id_that_has_ended_begins_a_new_call(self, history, provider):
        log = FORMATS[provider]().user("go")
        for word in ("one", "two", "two"):
            log.call("bash:0", f"echo {word}").result("bash:0", word)
        summary = history.take(log.say("done").user("again").call("bash:0", "ls").result("bash:0", "a").say("done"))

        assert titles_and_results(history) == [
            ("echo one", "one"),
            ("echo two", "two"),
            ("echo two", "two"),
            ("ls", "a"),
        ]
        assert (summary.tool_calls, [run.tool_call_count for run in history.runs()]) == (4, [3, 1])

    @pytest.mark.parametrize("provider", FORMATS)
    def test_a_call_with_no_result_does_not_take_the_next_ones(self, history, provider):
        log = FORMATS[provider]().user("go").call("bash:0", "lost").call("bash:0", "echo two")
        history.take(log.result("bash:0", "two").say("done"))

        assert titles_and_results(history) == [("lost", None), ("echo two", "two")]

    def test_the_calls_of_one_reply_get_their_results_in_order(self, history):
        log = Claude().user("go").call("x", "a", id="m").call("x", "b", id="m")
        history.take(log.result("x", "A").result("x", "Exit code 3\nB", error=True).say("done"))

        assert history.calls() == [("a", "completed", 0, "A"), ("b", "failed", 3, "Exit code 3\nB")]

    def test_a_result_may_be_logged_before_its_call(self, history):
        history.take(Pi().user("go").result("c1", "hi").call("c1", "echo hi").say("done"))

        assert (history.calls(), history.call_rows()[0].call.duration_ms) == ([("echo hi", "completed", 0, "hi")], None)

    def test_codex_gives_each_call_its_own_item(self, history):
        log = Codex().user("go")
        for command, code in (("one", 0), ("two", 3), ("three", 0)):
            item = {"type": "CommandExecution", "id": "x", "command": [command], "exit_code": code}
            log.call("x", command).event("item_completed", item=item | {"aggregated_output": command.upper()})
            log.result("x", "framed", code)
        history.take(log.say("done"))

        assert history.calls() == [
            ("one", "completed", 0, "ONE"),
            ("two", "failed", 3, "TWO"),
            ("three", "completed", 0, "THREE"),
        ]

    def test_gemini_writes_a_call_over_the_earlier_one_even_of_another_turn(self, history):
        log = Gemini().user("go").call("x", "one")
        first = log.last
        log.result("x", "ONE")
        for command, prompt in (("two", None), ("three", "again")):
            if prompt:
                history.take(log.say("done").user(prompt))
            log.say("")
            log.last = first | {
                "toolCalls": [first["toolCalls"][0] | {"args": {"command": command}, "timestamp": log.tick()}]
            }
            log.add(log.last).result("x", command.upper())
        history.take(log.say("done"))

        assert titles_and_results(history) == [("one", "ONE"), ("two", "TWO"), ("three", "THREE")]
        assert ([run.tool_call_count for run in history.runs()], history.usage()) == ([2, 1], [used(3), used(2)])


class TestReusedRequestIds:
    def test_one_message_id_over_several_turns(self, history):
        log = Claude().user("first").say("one", id="m").user("second").call("c1", "a", id="m").result("c1", "")
        history.take(log.say("two", id="m"))

        assert (list(history.parents()), history.usage()) == (["first", "second"], [used(1), used(2)])

    @pytest.mark.parametrize("told_by", ["requestId", "input"])
    def test_an_interrupted_turn_with_one_message_id(self, history, told_by):
        log = Claude().user("go")
        for place in range(3):
            log.call(f"c{place}", "a", id="m", **{"requestId": f"r{place}"} if told_by == "requestId" else {})
            log.rows[-1]["message"]["usage"]["input_tokens"] += place if told_by == "input" else 0
            log.result(f"c{place}", "")
        history.take(log)

        assert history.usage()[0].output_tokens == 60

    @pytest.mark.parametrize("fields", [{}, {"requestId": "r1"}], ids=["without request ids", "with"])
    def test_a_reply_whose_calls_ran_while_it_was_streamed_counts_once(self, history, fields):
        log = Claude().user("go").call("c1", "a", id="m", **fields).result("c1", "").call("c2", "b", id="m", **fields)
        history.take(log.result("c2", "").say("done"))

        assert history.usage() == [used(2)]

    def test_codex_records_with_one_response_id(self, history):
        log = Codex().user("go")
        for requests in (1, 2, 2):  # the last is logged twice
            usage = {"input_tokens": 100, "cached_input_tokens": 40, "output_tokens": 20}
            log.row(
                "token_usage_record", response_id="r", usage=usage, turn_token_usage={"input_tokens": 100 * requests}
            )
        history.take(log.say("done"))

        assert history.usage() == [used(2)]


class TestInterruptedTurns:
    @pytest.mark.parametrize("provider", FORMATS)
    def test_keep_the_tokens_of_their_finished_requests(self, history, provider):
        log = FORMATS[provider]().user("go").call("c1", "a").result("c1", "")
        match log:
            case Claude():
                log.user("[Request interrupted by user]")
            case Codex():
                log.event("turn_aborted")
            case Copilot():
                log.row("abort")
            case Gemini():
                log.row("gemini", content="Ha", tokens=None, model="pro").row("info", content="Request cancelled.")
            case OpenCode():
                log.say("Ha", tokens={"input": 0, "output": 0}, error={"name": "MessageAbortedError"})
            case Pi():
                log.say("Ha", "aborted", usage={"input": 0, "output": 0, "cacheRead": 0})
        history.take(log)

        price = 0.25 if provider in ("pi", "opencode") else None
        assert [(run.status, run.usage) for run in history.runs()] == [("cancelled", used(1, price))]

    def test_a_request_that_broke_off_and_was_retried_loses_only_itself(self, history):
        history.take(Pi().user("go").say("Ha", "error", usage={"input": 0, "output": 0}).say("done"))

        assert history.usage() == [used(1, 0.25)]


class EarlyCopilot(Copilot):
    """It logs only output tokens with each reply."""

    model = "m"

    def say(self, text, requests=()):
        return self.row(
            "assistant.message", content=text, model=self.model, toolRequests=list(requests), outputTokens=20
        )


def exits(log, **requests):
    metrics = {
        model: {"usage": {"inputTokens": 100 * count, "cacheReadTokens": 40 * count, "outputTokens": 20 * count}}
        for model, count in requests.items()
    }
    return log.row("session.shutdown", modelMetrics=metrics)


class TestCopilotTotals:
    OUTPUT = Usage(output_tokens=20)

    def test_the_totals_of_several_turns_are_the_sessions_alone(self, kept):
        log = EarlyCopilot().turn("first").turn("second")
        kept.take(log)
        kept.take(exits(log, m=2))
        kept.read(reparse=True)

        assert kept.usage() == [self.OUTPUT] * 2
        assert [list(kept.totals(by).values()) for by in GroupBy] == [[used(2)]] * len(GroupBy)

    @pytest.mark.parametrize("earlier", [0, 1], ids=["totals begin anew", "totals run on"])
    def test_each_process_counts_once(self, history, earlier):
        log = exits(EarlyCopilot().turn("first"), m=1)
        history.take(log)
        exits(log.row("session.resume"), **{"m": 1} if earlier else {})
        log.row("session.resume").user("second").call("c1", "a").result("c1", "").say("done")
        history.take(exits(log, m=2 + earlier))

        assert (history.usage(), history.totals()) == ([used(1), used(2)], {"copilot": used(3)})

    def test_a_process_that_was_killed_is_not_in_the_next_ones_totals(self, history):
        history.take(exits(EarlyCopilot().turn("first").row("session.resume").turn("second"), m=1))

        assert history.usage() == [self.OUTPUT, used(1)]

    def test_a_turn_shares_them_with_its_sub_agent(self, history):
        log = EarlyCopilot().user("go").call("c1", "delegate")
        log.agent = "a1"
        log.turn("look").agent = None
        history.take(exits(log.result("c1", "").say("done"), m=3))

        assert (history.usage(), history.totals()) == ([Usage(output_tokens=40), self.OUTPUT], {"copilot": used(3)})

    def test_more_output_than_the_turn_has_shows_that_they_are_not_its_own(self, history):
        history.take(exits(EarlyCopilot().turn("first"), m=2))

        assert (history.usage(), history.totals()) == ([self.OUTPUT], {"copilot": used(2)})

    @pytest.mark.parametrize("in_steps", [False, True], ids=["at once", "in steps"])
    def test_each_model_gets_its_own(self, kept, in_steps):
        log = EarlyCopilot().turn("first").turn("second")
        log.model = "n"
        log.turn("third")
        if in_steps:
            kept.take(log)
        summary = kept.take(exits(log, m=2, n=1))

        assert kept.totals(GroupBy.MODEL) == {"m": used(2), "n": used(1)}
        assert (kept.leaves(), sum(counts(summary).values())) == (["third"], 3)

    def test_they_add_nothing_to_the_records_of_later_versions(self, history):
        log = exits(Copilot().turn("first").turn("second"), m=2).row("session.resume").turn("killed")
        history.take(exits(log.row("session.resume").turn("last"), m=4))

        assert (history.usage(), history.totals()) == ([used(1)] * 4, {"copilot": used(4)})


def test_what_pi_used_between_turns_is_the_sessions(history):
    usage = {"input": 60, "output": 20, "cacheRead": 40, "cost": {"total": 0.25}}
    history.take(Pi().turn("first").row("usage", kind="cache_warm", usage=usage))

    assert (history.usage(), history.totals()) == ([used(1, 0.25)], {"pi": used(2, 0.5)})


class TestDurations:
    HOURS = 5 * 3_600_000

    @pytest.mark.parametrize("provider", sorted(set(FORMATS) - {"codex"}))
    def test_a_turn_with_nothing_after_its_prompt_has_none(self, history, provider):
        history.take(FORMATS[provider]().user("go"))

        assert history.durations() == [None]

    def test_a_call_without_times_has_none(self, history):
        history.take(OpenCode().user("go").call("c1", "a").result("c1", "").say("done"))

        assert (history.durations(), history.call_rows()[0].call.duration_ms) == ([2500], None)

    def test_a_compaction_afterwards_does_not_lengthen_a_turn(self, history):
        history.take(OpenCode().turn("go").row("user", {"type": "compaction"}).say("Summary", summary=True))

        assert history.durations() == [1500]

    def test_a_turn_that_truly_took_hours_keeps_them(self, history):
        log = Claude().user("go").call("c1", "make")
        log.at += self.HOURS
        history.take(log.result("c1", "").say("done").turn("next"))

        assert history.durations() == [self.HOURS + 3000, 1000]

    def restamped(self, log, kept):
        for place, row in enumerate(log.rows):
            if row["message"]["content"] not in kept:
                row["timestamp"] = Claude(at=T0 + self.HOURS + place - 1000).tick()
        log.at = T0 + self.HOURS + 60_000
        return log

    def test_restamped_turns_have_none_and_keep_their_order(self, kept):
        log = Claude().turn("image 1").turn("image 2").turn("plain 1").turn("image 3").turn("plain 2")
        kept.take(self.restamped(log, ("plain 1", "plain 2")).turn("new"), batch_bytes=1)

        order = ["image 1", "image 2", "plain 1", "image 3", "plain 2", "new"]
        assert list(kept.parents().items()) == list(zip(order, [None, *order], strict=False))
        assert (kept.durations(), kept.leaves()) == ([None] * 5 + [1000], ["new"])

    def test_replies_in_one_instant_after_a_pause_were_restamped(self, history):
        history.take(self.restamped(Claude().user("go").call("c1", "a").result("c1", "").say("done"), ("go",)))

        assert history.durations() == [None]

    def test_the_original_of_a_restamped_copy_keeps_its_own(self, history):
        log = Claude().turn("first").turn("second")
        history.take(log)
        history.take(self.restamped(log.fork("s2"), ("first", "second")).turn("new"), reparse=True)

        assert history.durations() == [1000] * 3
