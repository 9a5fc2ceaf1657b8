from dataclasses import replace

import anyio
import pytest

from tests.capabilities.history.asking import TESTER, Asker, refused
from tests.support.stores import (
    LEASE,
    OWNER,
    T0,
    a_call,
    a_session,
    add_run,
    add_turn,
    an_answer,
    an_interaction,
    finish,
    start_turn,
    update,
)
from turnlog.capabilities.history import reader
from turnlog.capabilities.history.query.replies.views import session_view
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.access import Scope
from turnlog.model.errors import Code, Failure
from turnlog.model.records import Ask, AskKind, Change, CommandRun, FileChange, Part, Receipt, Worktree
from turnlog.model.rewriting import MARK
from turnlog.model.states import CallStatus, RunStatus
from turnlog.model.updates import Append


class Server:
    def overview(self):
        return {"providers": [{"name": "claude"}], "guide": "Read me. " * 400}

    def location(self, run):
        return {"url": f"https://desk.example/runs/{run.id}", "machine": "desk"}

    def hint(self, run):
        return "Its machine is offline." if run.live else None


@pytest.fixture
def no_poll(monkeypatch):
    """Only a signal can end a wait in time."""
    monkeypatch.setattr(reader, "SLOW_POLL_SECONDS", 600)


async def woken_by(change, asking):
    """The reply to a query that is seen to be waiting before `change` is made."""
    news = []

    async def progress(waited, total, message):
        if not news:
            change()
        news.append(message)

    token = reader.on_progress.set(progress)
    with anyio.fail_after(30):
        reply = await asking
    reader.on_progress.reset(token)
    assert news
    return reply


def append(store, run, part, text, offset=0):
    update(store, run.id, appends=(Append(part, offset, text),))


async def test_an_ended_run_comes_with_its_evidence(store, ask):
    run = start_turn(store)
    asked = an_interaction(run.id, answer=an_answer(decided_by="policy"))
    calls = tuple(a_call(run.id, at=T0 + count, result=str(count)) for count in range(12))
    update(store, run.id, calls=calls, interactions=(asked,))
    files, commands = (FileChange("a.py", Change.MODIFIED, 1, 0),), (CommandRun("pytest", 0),)
    finish(store, run.id, result="Fixed", receipt=Receipt(files=files, last_commands=commands))
    reply = await ask.get(id=run.id)
    assert (reply["run"]["prompt"], reply["run"]["result"], reply["run"]["access"]) == ("Fix the bug", "Fixed", "edit")
    assert reply["run"]["receipt"] == {
        "files": [{"path": "a.py", "change": "modified", "added": 1, "removed": 0}],
        "lastCommands": [{"command": "pytest", "exitCode": 0}],
        "failedCalls": 0,
        "deniedCalls": 0,
        "warnings": [],
    }
    assert [call["result"] for call in reply["toolCalls"]] == [str(count) for count in range(2, 12)]
    assert [(each["status"], each["decidedBy"]) for each in reply["interactions"]] == [("accepted", "policy")]
    assert "part diff" in reply["next"] and "listToolCalls" in reply["next"]
    assert "truncated" not in reply["run"] and "pending" not in reply["run"]
    assert (await ask.get(id=calls[0].call.id))["toolCall"]["result"] == "0"
    assert (await ask.get(id=asked.id))["interaction"]["command"] == "pytest"


async def test_a_live_run_is_brief_and_says_how_to_wait_and_when_it_is_silent(store, ask):
    run = start_turn(store, prompt="long " * 5000, at=store.now())
    update(store, run.id, at=store.now(), calls=tuple(a_call(run.id, result="x" * 999) for _ in range(9)))
    reply = await ask.get(id=run.id)
    assert len(str(reply)) < 1500
    assert reply["next"] == f"Still running. Call get with id {run.id} and waitSeconds 45."


async def test_silence_is_mentioned(store, ask, monkeypatch):
    run = start_turn(store, at=store.now())
    later = store.now() + 7 * 60_000 + 1000
    monkeypatch.setattr(store, "now", lambda: later)
    assert "silent for 7 minutes" in (await ask.get(id=run.id))["next"]
    assert "silent for 7 minutes" in (await ask.get(id=run.id, part="output"))["next"]


async def test_a_waiting_run_shows_what_is_asked_and_all_of_it_can_be_read(store, ask):
    run = start_turn(store)
    diff = "+line\n" * 9000
    asked = an_interaction(run.id, ask=Ask(kind=AskKind.PERMISSION, title="Edit?", command="patch a.py", diff=diff))
    update(store, run.id, interactions=(asked,))
    reply = await ask.get(id=run.id, waitSeconds=45)
    (pending,) = reply["run"]["pending"]
    assert (pending["id"], pending["command"], pending["truncated"]) == (asked.id, "patch a.py", True)
    assert f"operation respond, interactionId {asked.id}" in reply["next"]
    assert await ask.text(id=asked.id, part="diff") == diff
    assert (await ask.get(id=run.id, maxChars=700))["run"]["pending"][0]["id"] == asked.id


@pytest.mark.parametrize(("dispatched", "saying"), [(True, "read the receipt"), (False, "never got this prompt")])
async def test_an_interrupted_run_says_whether_work_may_have_been_done(store, ask, dispatched, saying):
    run = start_turn(store)
    if dispatched:
        store.mark_dispatched(OWNER, run.id, LEASE)
    finish(store, run.id, RunStatus.FAILED, error=Failure(Code.INTERRUPTED, "Stopped."))
    reply = await ask.get(id=run.id)
    assert reply["run"]["error"] == {"code": "interrupted", "message": "Stopped.", "retryable": False}
    assert saying in reply["next"]


async def test_the_result_and_the_warnings_outrank_a_huge_receipt(store, ask):
    run = start_turn(store)
    files = tuple(FileChange(f"src/{count}.py", Change.ADDED, 1, 0) for count in range(5000))
    finish(store, run.id, result="r" * 5000, receipt=Receipt(files=files, warnings=("The last command failed.",)))
    reply = await ask.get(id=run.id)
    receipt = reply["run"]["receipt"]
    assert reply["run"]["result"] == "r" * 5000
    assert (receipt["fileCount"], receipt["truncated"]) == (5000, True)
    assert receipt["warnings"] == ["The last command failed."]
    assert "To read what was cut" in reply["next"]


@pytest.mark.parametrize("subject", ["run_none", "ses_none", "call_none", "int_none", "banana"])
async def test_an_unknown_id_is_not_found(ask, subject):
    with refused("not_found", subject):
        await ask.get(id=subject, waitSeconds=45)


async def test_a_client_without_the_scope_gets_its_own_runs_and_learns_of_no_others(store, ask):
    caller = replace(TESTER, scopes=frozenset({Scope.AGENTS_READ}))
    own = add_run(store, client_id=caller.client_id, result="mine", calls=[{}])
    namesake = add_run(store, client=caller.client, client_id="another", calls=[{}])
    (own_call,), (other_call,) = [await ask.ids(ask.calls, "toolCalls", runId=run.id) for run in (own, namesake)]
    assert (await ask.get(caller, id=own.id))["run"]["result"] == "mine"
    assert (await ask.get(caller, id=own.id, part="result"))["text"] == "mine"
    assert (await ask.get(caller, id=own_call))["toolCall"]["runId"] == own.id
    turn = add_turn(store)
    for arguments in (
        {"id": namesake.id},
        {"id": namesake.id, "part": "result"},
        {"id": other_call},
        {"id": other_call, "part": "result"},
        {"ids": [own.id, namesake.id]},
        {"id": "run_none"},
        {"id": turn.session_id},
    ):
        with refused("forbidden", "history:read"):
            await ask.get(caller, **arguments)
    assert (await ask.get(caller))["sessions"] == []


async def test_a_session_shows_its_latest_runs_and_leads_to_earlier_ones(store, ask):
    first = add_turn(store)
    ids = [first.id] + [add_turn(store, first.session_id, at=T0 + count).id for count in range(1, 8)]
    reply = await ask.get(id=first.session_id)
    assert [reply["session"][name] for name in ("status", "revision", "activeRunId")] == ["idle", 8, ids[-1]]
    assert [run["id"] for run in reply["runs"]] == ids
    pages = await ask.pages(ask.get, id=first.session_id, maxChars=1500)
    assert len(pages) > 1
    assert [run["id"] for page in pages[::-1] for run in page["runs"]] == ids


async def test_several_runs_come_in_the_order_given(store, ask):
    ids = [add_run(store, at=T0 + count % 3).id for count in range(7)]
    assert await ask.ids(ask.get, "runs", ids=ids + ids[:1], maxChars=700) == ids
    with refused("not_found", "run_none"):
        await ask.get(ids=[*ids, "run_none"])


async def test_the_server_adds_its_overview_addresses_and_hints(store):
    ask, run = Asker(store, server=Server()), start_turn(store)
    overview = await ask.get()
    assert (overview["providers"], overview["sessions"][0]["id"]) == ([{"name": "claude"}], run.session_id)
    assert (await ask.get(maxChars=1500))["truncated"]
    reply = await ask.reader.show_turn(TESTER, run.id, wait_seconds=0, max_chars=2000, head={"a": 1}, note="First.")
    assert list(reply) == ["a", "session", "run", "next"]
    assert reply["next"].startswith("First. Still running.") and reply["next"].endswith("offline.")
    for view in (reply["run"], (await ask.get(id=run.id))["run"], (await ask.get(ids=run.id))["runs"][0]):
        assert (view["url"], view["machine"]) == (f"https://desk.example/runs/{run.id}", "desk")


async def test_a_wait_ends_with_the_run_or_its_question(store, ask, no_poll):
    one, two, three = (start_turn(store) for _ in range(3))
    reply = await woken_by(lambda: finish(store, one.id, result="Done"), ask.get(id=one.id, waitSeconds=45))
    assert reply["run"]["result"] == "Done"
    asking = ask.get(ids=[two.id, three.id], waitSeconds=45)
    reply = await woken_by(lambda: update(store, three.id, interactions=(an_interaction(three.id),)), asking)
    assert [run["status"] for run in reply["runs"]] == ["running", "waiting"]
    reply = await woken_by(lambda: finish(store, two.id), ask.get(id=two.session_id, waitSeconds=45))
    assert reply["session"]["status"] == "idle"


async def test_a_wait_for_a_tool_call_ends_with_it(store, ask, no_poll):
    run = start_turn(store)
    running = a_call(run.id, status=CallStatus.RUNNING)
    update(store, run.id, calls=(running,))
    ended = a_call(run.id, running.call.id, result="ok")
    asking = ask.get(id=running.call.id, part="result", waitSeconds=45)
    assert (await woken_by(lambda: update(store, run.id, calls=(ended,)), asking))["text"] == "ok"


async def test_a_wait_that_runs_out_shows_the_live_run(store, ask):
    assert (await ask.get(id=start_turn(store).id, waitSeconds=0.05))["run"]["status"] == "running"


async def test_a_live_log_always_leads_on_and_wakes_on_more(store, ask, no_poll):
    run = start_turn(store)
    empty = await ask.get(id=run.id, part="output")
    assert empty["text"] == ""
    asking = ask.get(id=run.id, part="output", cursor=empty["nextCursor"], waitSeconds=45)
    first = await woken_by(lambda: append(store, run, Part.OUTPUT, "é1"), asking)
    assert first["text"] == "é1"
    asking = ask.get(id=run.id, part="output", cursor=first["nextCursor"], waitSeconds=45)
    assert await woken_by(lambda: finish(store, run.id), asking) == {"text": "", "totalBytes": 3}


async def test_only_a_read_that_reaches_the_end_of_a_live_log_waits_for_a_commit(store):
    def flush_log(run_id):
        flushed.append(run_id)
        update(store, run.id, appends=(Append(Part.OUTPUT, 600, "new"),))
        return True

    run, flushed, ask = start_turn(store), [], Asker(store, flush_log=flush_log)
    append(store, run, Part.OUTPUT, "x" * 600)
    first = await ask.get(id=run.id, part="output", maxChars=500)
    assert flushed == []
    rest = await ask.get(id=run.id, part="output", cursor=first["nextCursor"])
    assert (first["text"] + rest["text"], flushed) == ("x" * 600 + "new", [run.id])


async def test_a_part_that_is_missing_or_wrong_is_explained(store, ask):
    run = start_turn(store)
    assert "until the run ends" in (await ask.get(id=run.id, part="result"))["next"]
    finish(store, run.id)
    assert await ask.get(id=run.id, part="diff") == {"text": "", "next": "This run has no diff."}
    with refused("invalid_request", "Choose from: prompt, result, output, stderr, diff"):
        await ask.get(id=run.id, part="arguments")
    with refused("invalid_request", "Choose from: diff"):
        await ask.get(id=run.session_id, part="result")
    long = add_run(store, prompt="p" * 999, result="r" * 999)
    cursor = (await ask.get(id=long.id, part="prompt", maxChars=500))["nextCursor"]
    for arguments in ({"part": "result"}, {}):
        with refused("invalid_request", "cursor"):
            await ask.get(id=long.id, cursor=cursor, **arguments)


async def test_a_diff_is_redacted_again_when_read_wherever_its_pages_end(store):
    key = ["-----BEGIN PRIVATE KEY-----", *["Zq8Xw2Lm" * 8] * 20, "-----END PRIVATE KEY-----"]
    lines = [f"{'é' * count} ACME-{'7' * 40}" for count in range(30)] + key + ["ACME-" + "7" * 3000]
    diff, redactor = "".join(f"+{line}\n" for line in lines), Redactor([r"ACME-\d+"])
    run = start_turn(store)
    append(store, run, Part.DIFF, diff)
    finish(store, run.id)
    for max_chars in (500, 517, 777):
        text = await Asker(store, redactor).text(id=run.id, part="diff", maxChars=max_chars)
        assert text == redactor.text(diff)
        assert text.count(MARK) == 51


async def test_a_sessions_diff_is_that_of_its_newest_run_that_has_one_and_stays_put(store, ask):
    def turn(session, at, diff):
        run = start_turn(store, session, at=at)
        append(store, run, Part.SESSION_DIFF, diff)
        return finish(store, run.id)

    session_id = add_turn(store).session_id
    assert (await ask.get(id=session_id, part="diff"))["text"] == ""
    turn(session_id, T0 + 1, "old")
    turn(session_id, T0 + 2, "a" * 600)
    for count in range(21):
        add_turn(store, session_id, at=T0 + 3 + count)
    first = await ask.get(id=session_id, part="diff", maxChars=500)
    turn(session_id, T0 + 99, "new")
    rest = await ask.get(id=session_id, part="diff", cursor=first["nextCursor"])
    assert first["text"] + rest["text"] == "a" * 600
    assert await ask.text(id=session_id, part="diff") == "new"


def test_a_session_offers_no_command_that_leads_into_a_discarded_worktree():
    worktree = Worktree("/worktrees/ses_1", "turnlog/ses_1", "abc")
    session = a_session("ses_1", isolated=True, worktree=worktree, resume_command="cd /worktrees/ses_1 && pi")
    assert session_view(session)["resumeCommand"] == session.resume_command
    assert "resumeCommand" not in session_view(replace(session, worktree=None))
