"""What Codex's rows mean, in today's versions and earlier ones."""

import pytest

from tests.capabilities.history.importers.history import problems, used
from tests.capabilities.history.importers.logs import FOLDER, T0, Codex, Log


def test_the_first_format_has_bare_items_and_no_times(history):
    log = Codex(marked=False).turn("first", "one").user("second").call("c1", "false").result("c1", "no", 1).say("two")
    items = [row["payload"] for row in log.rows if row["type"] == "response_item"]
    header = {"id": "s1", "timestamp": "2025-08-01T10:00:00Z", "instructions": None}
    summary = history.take(Log().add(header, {"record_type": "state"}, *items))

    assert (problems(summary), history.usage()) == ([], [None, None])
    assert history.turns() == [("first", "one", "completed"), ("second", "two", "completed")]
    assert history.calls() == [("false", "failed", 1, "no")]
    assert history.sessions()[0].folder == FOLDER


@pytest.mark.parametrize("marked", [True, False], ids=["with turn ids", "without"])
def test_a_fork_repeats_history_under_new_times(history, marked):
    log = Codex(marked=marked).turn("again", "one").turn("again", "two")
    fork = log.fork("s2").turn("forked")
    history.take(log, fork, fork.fork("s3").turn("forked twice"))

    assert [prompt for prompt, _, _ in history.turns()] == ["again", "again", "forked", "forked twice"]
    assert (history.usage(), history.leaves()) == ([used(1)] * 4, ["forked twice"])


def test_a_fork_may_point_into_its_origin_and_inherit_its_totals(history):
    log = Codex().turn("first")
    end = len(log.rows)
    log.turn("second")
    log.rows = [row | {"ordinal": place} for place, row in enumerate(log.rows)]
    base = {"thread_id": "s1", "end_ordinal_exclusive": end}
    fork = Codex("s2", log.at, forked_from_id="s1", history_base=base).user("forked").count().say("done")
    history.take(log, fork)

    assert history.parents() == {"first": None, "second": "first", "forked": "first"}
    assert history.usage() == [used(1)] * 3


def test_a_sub_agent_repeats_its_callers_history_too(history):
    log = Codex().turn("first").user("second").call("c1", "delegate")
    spawned = {"subagent": {"thread_spawn": {"parent_thread_id": "s1"}}}
    history.take(log.fork("s2", source=spawned).turn("look"), log.result("c1", "").say("done"))

    assert (history.callers(), history.leaves()) == ({"look": "second"}, ["second"])
    assert history.usage() == [used(1), used(2), used(1)]


def test_totals_that_start_again_after_a_resume(history):
    log = Codex().turn("first").turn("second")
    log.requests = 0
    history.take(log.turn("third"))

    assert history.usage() == [used(1)] * 3


def test_rollbacks_interruptions_compactions_and_errors(history):
    log = Codex().turn("first").turn("second").user("third").event("turn_aborted", reason="interrupted")
    history.take(log.message("user", "<turn_aborted>The user interrupted</turn_aborted>"))
    log.event("thread_rolled_back", num_turns=2).event("task_started", turn_id="compacting")
    log.message("assistant", "Summary").row("compacted", message="Summary").event("task_complete")
    history.take(log.user("again").event("error", message="status 401").event("task_complete"))

    assert history.parents() == {"first": None, "second": "first", "third": "second", "again": "first"}
    assert [status for _, _, status in history.turns()] == ["completed", "completed", "cancelled", "failed"]
    assert history.runs()[-1].error.code == "provider_auth"


def test_a_script_is_shown_as_the_calls_that_it_made(history):
    log = Codex().user("go").row("response_item", type="custom_tool_call", name="exec", call_id="c1", input="js")
    item = {"type": "CommandExecution", "id": "e1", "command": ["/bin/bash", "-lc", "ls"], "exit_code": 0}
    log.event("item_completed", item=item | {"status": "completed", "aggregated_output": "a"})
    history.take(log.row("response_item", type="custom_tool_call_output", call_id="c1", output="ok").say("done"))

    assert history.calls() == [("ls", "completed", 0, "a")]


def test_what_codex_itself_imported_from_another_cli_is_left_out(history):
    logs = [Codex("s1"), Codex("s2", T0 + 60_000)]
    for log in logs:
        log.event("task_started", turn_id="external-import-turn-1").event("user_message", message="a private word")
        log.event("agent_message", message="<EXTERNAL SESSION IMPORTED>").event("task_complete")

    assert history.take(logs[0], logs[1].turn("go on")).problems == {}
    assert history.parents() == {"go on": None}


def test_the_users_own_shell_command_is_no_turn(history):
    log = Codex().turn("first").event("task_started", turn_id="shell")
    command = {"type": "CommandExecution", "id": "c1", "command": ["env"], "source": "user_shell", "exit_code": 0}
    log.event("item_completed", item=command).message("user", "<user_shell_command>\nenv\n</user_shell_command>")
    history.take(log.event("task_complete", turn_id="shell").turn("second"))

    assert (history.parents(), history.calls()) == ({"first": None, "second": "first"}, [])
