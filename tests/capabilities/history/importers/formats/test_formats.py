"""What each format's rows mean, in today's versions and earlier ones."""

import json
from pathlib import Path

import pytest

from tests.capabilities.history.asking import TESTER
from tests.capabilities.history.importers.history import counts, problems, used
from tests.capabilities.history.importers.logs import (
    FOLDER,
    FORMATS,
    T0,
    Copilot,
    Gemini,
    Log,
    OpenCode,
    Pi,
    conversation,
    insert,
    opencode_database,
)
from tests.capabilities.history.query.transcripts.test_transcripts import told
from tests.support.agents import TRANSCRIPTS
from turnlog.capabilities.history.query.queries import Queries
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.records import Native, Usage


@pytest.mark.parametrize("provider", FORMATS)
def test_each_turn_becomes_a_run(history, provider):
    history.configure(workspaces={"home": Path("/home/user"), "shop": Path(FOLDER), "other": Path(FOLDER + "2")})
    summary = history.take(conversation(provider))

    assert (counts(summary), summary.tool_calls, problems(summary)) == ({"added": 3}, 1, [])
    assert history.turns() == [
        ("first", "one", "completed"),
        ("second", "two", "completed"),
        ("third", "three", "completed"),
    ]
    assert history.calls() == [("echo hi", "completed", 0, "hi")]
    price = 0.25 if provider in ("pi", "opencode") else None
    assert history.usage() == [used(1, price), used(2, price and 2 * price), used(1, price)]
    assert history.parents() == {"first": None, "second": "first", "third": "second"}
    (session,) = history.sessions()
    assert (session.provider, session.folder, session.workspace, session.title) == (provider, FOLDER, "shop", "first")
    assert (session.live_run_id, session.last_run_status, history.leaves()) == (None, "completed", ["third"])
    for run in history.runs():
        assert (run.trigger, run.provider, run.folder, run.session_id) == ("import", provider, FOLDER, session.id)
        assert run.native.session_id.endswith("s1") and run.native.turn_id and run.model
        assert T0 < run.created_at == run.started_at < run.finished_at < T0 + 60_000


@pytest.mark.parametrize("provider", FORMATS)
def test_a_call_with_no_result_is_cancelled_with_its_turn(history, provider):
    history.take(FORMATS[provider]().user("first").call("c1", "sleep 9").turn("second").user("third"))

    assert [status for _, _, status in history.turns()] == ["cancelled", "completed", "cancelled"]
    assert history.calls() == [("sleep 9", "cancelled", None, None)]


@pytest.mark.parametrize("provider", FORMATS)
def test_a_log_that_starts_in_mid_conversation_keeps_its_first_rows(history, provider):
    log = FORMATS[provider]().user("lost")
    start = len(log.rows)
    log.call("c1", "echo hi").result("c1", "hi").say("one").turn("second")
    del log.rows[:start]
    history.take(log)

    assert history.turns() == [(None, "one", "completed"), ("second", "done", "completed")]
    assert history.calls() == [("echo hi", "completed", 0, "hi")]


@pytest.mark.parametrize("provider", ["claude", "codex"])
def test_the_recorded_sessions(history, provider):
    summary = history.read(TRANSCRIPTS / provider / "native-session.jsonl")

    assert problems(summary) == []
    assert [answer for _, answer, _ in history.turns()] == ["Done.", "It failed."]
    assert history.usage() == [used(3), used(2)]
    calls = [(row.call.kind, row.call.status, row.call.exit_code, row.call.paths) for row in history.call_rows()]
    assert calls == [
        ("execute", "completed", 0, ()),
        ("edit", "completed", None, ("hello.txt",)),
        ("execute", "failed", 3, ()),
    ]


def test_the_recorded_claude_session_has_its_true_times_and_can_be_forked(history):
    path = TRANSCRIPTS / "claude/native-session.jsonl"
    history.read(path)

    first = history.runs()[0]
    assert (first.created_at, history.call_rows()[0].call.finished_at) == (1798178293935, 1798178294007)
    ids = "271d5344-be57-4534-903e-84752b4d5e8d", "952f470a-4d41-4e55-9331-5797f317143d"
    assert first.native == Native("3eebb9b8-854a-4788-8d5f-d90bc999b01b", str(path), *ids)


@pytest.mark.parametrize(
    ("sample", "answers", "requests"),
    [
        ("pi/native-session.jsonl", ["hello", "second", "third", "SAY hello"], [1, 2, 1, 1]),
        ("gemini/native-session.jsonl", ["done", "second"], [2, 1]),
        ("gemini/native-session-patched.jsonl", ["first", "done", "x", "SAY first", "RUN yes"], [1, 2, 1, 1, 1]),
    ],
)
def test_the_other_recorded_sessions(history, sample, answers, requests):
    assert problems(history.read(TRANSCRIPTS / sample)) == []
    assert [answer.partition(" 0123")[0] for _, answer, _ in history.turns()] == answers
    assert [(usage.input_tokens, usage.output_tokens) for usage in history.usage()] == [
        (100 * n, 10 * n) for n in requests
    ]


class TestPi:
    def test_branches_compactions_and_shell_commands(self, history):
        log = Pi().turn("first")
        point = log.last
        log.turn("second").row("compaction", summary="s").row("message", message={"role": "bashExecution"})
        history.take(log.turn("third"))
        log.last = point
        summary = history.take(log.row("branch_summary", summary="s").turn("again"))

        assert problems(summary) == []
        assert history.parents() == {"first": None, "second": "first", "third": "second", "again": "first"}

    def test_a_fork_copies_entries(self, history):
        log = conversation("pi")
        fork = Pi("s2", log.at).add(*log.rows[1:3])
        fork.last = log.rows[2]["id"]
        history.take(log, fork.turn("forked"))

        assert history.parents() == {"first": None, "second": "first", "third": "second", "forked": "first"}

    def test_a_file_of_version_1_is_the_same_once_pi_has_given_it_ids(self, history):
        log = conversation("pi")
        entries = ({name: row[name] for name in row if name not in ("id", "parentId")} for row in log.rows[1:])
        history.take(Log().add(log.rows[0], *entries))

        assert counts(history.take(log.turn("fourth"))) == {"known": 3, "added": 1}
        assert history.parents()["fourth"] == "third"

    def test_retries_aborts_and_steering(self, history):
        nothing = {"input": 0, "output": 0, "cacheRead": 0}
        log = Pi().user("first").say("", "error", errorMessage="500", usage=nothing, content=[]).say("one")
        log.user("second").call("c1", "a").result("c1", "").user("faster", timestamp=log.at - 500)
        history.take(log.say("Ha", "aborted"))

        assert history.turns() == [("first", "one", "completed"), ("second\n\nfaster", "Ha", "cancelled")]
        assert history.usage()[0] == used(1, 0.25)


class TestGemini:
    def test_the_earlier_single_document_and_its_later_form_are_one_history(self, history):
        log = Gemini().user("go").call("c1", "false")
        log.result("c1", "no", "\nError: (none)\nExit Code: 1\nSignal: (none)\nBackground PIDs: (none)").say("done")
        messages = {row["id"]: row for row in log.rows if "id" in row}
        history.folder.mkdir()
        (history.folder / "old").write_text(json.dumps(log.rows[0] | {"messages": list(messages.values())}, indent=2))
        history.read()
        history.take(log.turn("more"))

        assert (history.parents(), history.usage()) == ({"go": None, "more": "go"}, [used(2), used(1)])
        assert history.calls() == [("false", "failed", 1, "no")]

    def test_rewinds_commands_and_restated_history(self, history):
        log = Gemini().turn("first").user("second")
        point = log.last["id"]
        history.take(log.say("two").user("/stats").turn("third"))
        restated = [{"id": "new", "type": "user", "content": "first"}]
        history.take(log.add({"$rewindTo": point}, {"$set": {"messages": restated}}).turn("again"))

        assert history.parents() == {"first": None, "second": "first", "third": "second", "again": "first"}

    def test_a_compression_writes_the_latest_turns_again_and_an_interruption_a_false_answer(self, history):
        log = Gemini().turn("first", "one").user("second").call("c1", "a").result("c1", "")
        for prompt, reply in [("<state_snapshot>s</state_snapshot>", "Got it."), ("first", "one"), ("second", "")]:
            log.user(prompt).row("gemini", content=[{"text": reply}], tokens=None)
        interrupted = [{"text": "[The previous response was interrupted before it completed.]"}]
        history.take(log.say("two").user("third").row("gemini", content=interrupted, tokens=None))

        assert history.turns() == [
            ("first", "one", "completed"),
            ("second", "two", "completed"),
            ("third", None, "cancelled"),
        ]
        assert history.usage() == [used(1), used(2), None]

    def test_a_denied_call_has_its_result_in_the_next_message(self, history):
        response = {"id": "c1", "response": {"error": "Tool was canceled by the user."}}
        history.take(
            Gemini().user("go").call("c1", "rm x").row("user", content=[{"functionResponse": response}]).say("ok")
        )

        assert history.calls() == [("rm x", "denied", None, "Tool was canceled by the user.")]

    def test_its_folder_and_a_sub_agents_caller_come_from_around_the_file(self, history):
        project = history.folder / "tmp/project"
        Gemini().turn("go").write(project / "chats/session.jsonl")
        child = Gemini("s2", T0 + 5000).turn("look")
        child.rows[0]["kind"] = "subagent"
        child.write(project / "chats/s1/s2.jsonl")
        (project / ".project_root").write_text(FOLDER)
        history.read(project / "chats")

        assert (history.callers(), [run.folder for run in history.runs()]) == ({"look": "go"}, [FOLDER, FOLDER])


class TestCopilot:
    def test_sub_agents_injected_messages_errors_and_aborts(self, history):
        log = Copilot().user("first").call("c1", "delegate").user("A skill", source="skill-pdf")
        log.agent = "a1"
        log.user("look", source="agent-s1").say("found").agent = None
        log.result("c1", "found").say("one").user("second").row("session.error", errorType="quota", message="Over")
        history.take(log.user("third").user("hurry", delivery="steering").row("abort", reason="user"))

        assert history.turns() == [
            ("first", "one", "completed"),
            ("look", "found", "completed"),
            ("second", None, "failed"),
            ("third\n\nhurry", None, "cancelled"),
        ]
        assert (history.callers(), history.usage()) == ({"look": "first"}, [used(2), used(1), None, None])

    def test_earlier_versions_have_only_output_tokens_and_exit_codes_in_words(self, history):
        call = {"toolCallId": "c1", "name": "bash", "arguments": {"command": "false"}}
        log = Copilot().user("go").row("assistant.message", content="", toolRequests=[call], outputTokens=7)
        log.row(
            "tool.execution_complete", toolCallId="c1", success=True, result={"content": "<exited with exit code 1>"}
        )
        history.take(log.row("assistant.message", content="done", outputTokens=3))

        assert (history.usage(), history.calls()[0][:3]) == ([Usage(output_tokens=10)], ("false", "failed", 1))


class TestOpenCode:
    def test_the_recorded_database_is_left_as_it_was(self, history):
        path = history.folder / "any name"
        with opencode_database(path) as database:
            for line in (TRANSCRIPTS / "opencode/native-session.jsonl").read_text().splitlines():
                insert(database, **json.loads(line))
            database.commit()
        before = path.read_bytes()
        history.read()

        assert [answer for _, answer, _ in history.turns()] == ["done", "second", "third"]
        assert history.usage()[0] == Usage(200, 40, 20, 0.000204)
        assert history.calls() == [("echo hi", "completed", 0, "hi\n")]
        assert (list(history.folder.iterdir()), path.read_bytes()) == ([path], before)

    def test_a_database_in_use_is_read_while_it_is_written_and_only_where_it_changed(self, history):
        log = OpenCode().user("go").call("c1", "make")
        with opencode_database(history.folder / "opencode.db") as database:
            log.store(database)
            OpenCode("s2", T0 + 60_000).turn("other").store(database)
            database.execute("DELETE FROM part")
            assert counts(history.read()) == {"added": 2}
            database.rollback()
            log.result("c1", "built").say("done").store(database)
            summary = history.read()

        assert (counts(summary), summary.logs_unchanged) == ({"updated": 1}, 1)
        assert history.calls() == [("make", "completed", 0, "built")]

    def test_forks_child_sessions_compactions_and_damage(self, history):
        log = OpenCode().user("first").row("user", {"type": "compaction"}).say("Summary", summary=True)
        log.user("Continue if you have next steps", synthetic=True).say("one")
        fork, child = OpenCode("s2", log.at + 9000), OpenCode("s3", T0 + 1500)
        fork.add(*(row | {"info": row["info"] | {"id": f"copy{place}"}} for place, row in enumerate(log.rows)))
        child.caller = "ses_s1"
        with opencode_database(history.folder / "opencode.db") as database:
            for each in (log, fork.turn("forked"), child.turn("look")):
                each.store(database)
            database.execute("UPDATE part SET data = '{' WHERE id = 'msg_s3_001_0'")
            database.commit()
        summary = history.read()

        assert [turn[:2] for turn in history.turns()] == [("first", "one"), ("look", None), ("forked", "done")]
        assert (history.callers(), history.parents()["forked"]) == ({"look": "first"}, "first")
        assert problems(summary) == [(2, "a damaged part of a message: not a JSON object")]

    def test_sessions_in_newer_tables_are_reported(self, history):
        with opencode_database(history.folder / "opencode.db") as database:
            database.execute("CREATE TABLE session_v2 AS SELECT 'ses_new' AS id")
            OpenCode().turn("go").store(database)
        summary = history.read()

        assert counts(summary) == {"added": 1}
        assert problems(summary) == [(None, "sessions of OpenCode 2, which turnlog cannot read")]

    def test_the_earlier_folders_of_json_files(self, history):
        log = (
            OpenCode()
            .user("go")
            .say("done", tokens={"total": 120, "input": 60, "output": 20, "reasoning": 5, "cache": {"read": 40}})
        )
        files = {"session/project/ses_s1": log.info}
        for message in log.rows:
            files[f"message/ses_s1/{message['info']['id']}"] = message["info"]
            files[f"part/{message['info']['id']}/prt_1"] = message["parts"][0]
        for name, fields in files.items():
            (path := history.folder / f"storage/{name}.json").parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(fields, indent=2))

        assert problems(history.read()) == []
        assert (history.turns(), history.usage()) == ([("go", "done", "completed")], [used(1, 0.25)])


@pytest.mark.parametrize("provider", FORMATS)
def test_words_keep_their_place_among_the_calls_and_are_found(history, provider):
    log = FORMATS[provider]().user("go").say("A walrus first.").call("c1", "ls").result("c1", "a.py")
    history.take(log.say("Now the tests.").call("c2", "pytest").result("c2", "ok").say("Done."))
    (turn,) = Queries(history.store, None, Redactor()).turn_page(TESTER, history.sessions()[0].id).turns
    assert told(turn) == ["go", "A walrus first.", "ls", "Now the tests.", "pytest", "Done."]
    assert history.runs(query="walrus") == [turn.detail.run]
