"""What a verdict says, and which contents it belongs to."""

import subprocess

import pytest

from tests.capabilities.subagents.files.machine import sh
from tests.reliability.watching import leftovers
from tests.support.server import until
from turnlog.model.errors import TurnlogError

from .conftest import commit, times_checked

SECRET = "ghp_" + "a1B2" * 9


def paths(run):
    return [file["path"] for file in run["receipt"]["files"]]


async def test_a_false_claim_is_failed_and_the_check_is_not_the_agents(home, host):
    reply = await host.session("start", target="standin", prompt="RUN echo 41 > answer\nSAY All tests pass")
    run, receipt = reply["run"], reply["run"]["receipt"]
    assert (run["status"], run["verdict"], run["result"]) == ("completed", "failed", "All tests pass")
    [check] = receipt["checks"]
    call_id = check.pop("toolCallId")
    assert check == {"name": "tests", "status": "failed", "exitCode": 1, "output": "answer is 41"}
    assert reply["next"].startswith("The check tests failed") and call_id in reply["next"]
    assert (run["toolCallCount"], receipt["failedCalls"], len(receipt["lastCommands"])) == (1, 0, 1)
    assert (paths(run), receipt["warnings"], "activity" in run) == (["answer"], [], False)
    call = (await host.call("get", id=call_id))["toolCall"]
    assert (call["check"], call["status"], call["result"]) == (True, "failed", "answer is 41\n")

    fixed = await host.resume(run, "RUN echo 42 > answer; false")
    assert (fixed["verdict"], paths(fixed)) == ("passed", ["answer"])
    assert "output" not in fixed["receipt"]["checks"][0]
    await host.start("SAY unchecked", "cursor", access="read")
    [row] = (await host.call("list", verdict="passed", query="answer"))["runs"]
    assert (row["id"], row["verdict"], row["warningCount"]) == (fixed["id"], "passed", 1)
    groups = (await host.call("list", groupBy="verdict"))["groups"]
    assert {group.get("key"): group["runs"] for group in groups} == {"failed": 1, "passed": 1, None: 1}
    await host.session("revert", runId=fixed["id"])
    assert (home.shop / "answer").read_text() == "41\n" and (home.shop / "report").exists()
    assert leftovers(home) == []


async def test_a_verdict_is_carried_for_the_same_contents_and_for_no_others(home, host):
    first = await host.start("RUN echo 42 > answer", "cursor")
    commit(home)
    for options in ({}, {"skipChecks": True}, {"access": "read"}):
        same = await host.resume(first, f"SAY {options}", **options)
        assert (same["verdict"], same["receipt"]["checks"]) == ("passed", first["receipt"]["checks"])
    assert times_checked(home) == 1

    (home.shop / "answer").write_text("by hand\n")
    for options in ({"access": "read"}, {"access": "full", "skipChecks": True}):
        assert "verdict" not in await host.resume(first, f"SAY again {options}", **options)
    assert "verdict" not in await host.resume(first, "FAIL 500")
    assert times_checked(home) == 1
    assert (await host.resume(first, "SAY nothing changed"))["verdict"] == "failed"

    subprocess.run(["git", "init", "-q", "nested"], cwd=home.shop, env=home.environment, check=True)
    await host.resume(first, "RUN echo x > nested/file")
    assert times_checked(home) == 3


async def test_a_verdict_is_not_carried_past_a_change_to_an_ignored_file(home):
    (home.shop / ".gitignore").write_text(".env\nlog\n__pycache__\n")
    home.config["workspaces"]["shop"]["checks"] = {"tests": ["sh", "-c", "date +%N > log; grep -qx 42 .env"]}
    async with home.host() as host:
        first = await host.start("RUN echo 42 > .env")
        same = await host.resume(first, "RUN mkdir __pycache__; touch __pycache__/a.pyc")
        assert (same["verdict"], same["receipt"]["checks"]) == ("passed", first["receipt"]["checks"])
        assert "verdict" not in await host.resume(first, "RUN echo 7 > .env", skipChecks=True)
        assert (await host.resume(first, "SAY nothing"))["verdict"] == "failed"


async def test_what_changes_while_checks_run_is_not_taken_as_checked(home):
    home.config["workspaces"]["shop"]["checks"]["format"] = ["sh", "-c", "echo 7 > answer"]
    async with home.host() as host:
        run = await host.start("RUN echo 42 > answer")
        assert run["verdict"] == "passed" and "while the checks ran" in run["receipt"]["warnings"][0]
        assert "+42" in (await host.call("get", id=run["id"], part="diff"))["text"]
        assert (await host.resume(run, "SAY nothing"))["verdict"] == "failed"


async def test_a_file_that_every_check_rewrites_is_learnt_to_be_its_own(home, host):
    (home.shop / "report").write_text("from another session\n")
    first = await host.start("RUN echo 42 > answer")
    later = [await host.resume(first, f"SAY {number}") for number in range(2)]
    assert ([run["warningCount"] for run in (first, *later)], times_checked(home)) == ([1, 0, 0], 2)


async def test_a_check_that_cannot_run_is_an_error_and_is_tried_again(home):
    loud = f"seq 5000; echo {SECRET}; exit 127"
    checks = {"gone": "no-such-program -q", "slow": "sh -c 'echo begun; sleep 600'", "loud": ["sh", "-c", loud]}
    home.config["workspaces"]["shop"] |= {"checks": checks, "check_timeout": 0.7}
    async with home.host() as host:
        run = await host.start("SAY done")
        gone, slow, loud = run["receipt"]["checks"]
        assert (run["status"], run["verdict"]) == ("completed", "error")
        assert [(check["status"], check.get("exitCode")) for check in (gone, slow)] == [("error", None)] * 2
        assert "not on PATH" in gone["output"] and "limit of 0.7 s" in slow["output"]
        assert len(loud["output"]) <= 4000 and "\n5000\n" in loud["output"] and SECRET not in loud["output"]
        cut = (await host.call("get", id=run["id"], maxChars=5000))["run"]["receipt"]["checks"]
        assert "\n5000\n" in cut[2]["output"] and cut[2]["truncated"]
        again = await host.resume(run, "SAY again")
        assert again["receipt"]["checks"][0]["toolCallId"] != gone["toolCallId"]
    assert home.processes() == []


async def test_a_run_is_running_during_its_checks_and_a_stop_leaves_no_verdict(home):
    home.config["workspaces"]["shop"]["checks"]["slow"] = "sleep 600"
    async with home.host() as host:
        run = await host.begin("RUN echo 42 > answer")
        await host.output_shows(run, "[check] sleep 600")
        live = (await host.call("get", id=run["id"]))["run"]
        assert (live["status"], live["activity"], live["toolCallCount"]) == ("running", "running the check slow", 1)
        stopped = (await host.session("stop", sessionId=run["sessionId"]))["run"]
        assert (stopped["status"], stopped.get("verdict"), paths(stopped)) == ("cancelled", None, ["answer"])
        assert home.processes() == []


async def test_a_kill_during_a_check_keeps_the_answer_and_tells_its_files_from_work(home):
    home.config["workspaces"]["shop"]["checks"]["clean"] = "rm -r build/old build/log"
    home.config["workspaces"]["shop"]["checks"]["slow"] = "sleep 600"
    sh(home.shop, "mkdir -p build/old docs; touch build/kept docs/b; seq 9 | tee build/old/a build/log docs/a")
    commit(home)
    with home.serve() as served:
        async with served.host(home.token()) as host:
            run = await host.begin(
                f'RUN touch own\nSAY first\nSAY {{"key": "{SECRET}"}}',
                resultSchema={"type": "object"},
                fixRounds=1,
                isolation="worktree",
            )
            await host.output_shows(run, "[check] sleep 600")
        served.kill()
    [kept] = (home.state / "outbox").iterdir()
    answer = kept.read_text()
    [note] = home.state.rglob("step.json")
    by_hand = home.state / "worktrees" / run["sessionId"] / "by-hand"
    until(lambda: by_hand.touch() or by_hand.stat().st_ctime > note.stat().st_mtime + 1, "a time after the kill")
    (by_hand.parent / "docs/a").unlink()
    async with home.host() as host:
        run = await host.settled(run)
        applied = await host.session("apply", sessionId=run["sessionId"])
    assert [file["path"] for file in applied["files"]] == ["by-hand", "docs/a", "own"]
    assert by_hand.with_name("report").exists()
    assert (run["error"]["code"], run["result"]) == ("interrupted", answer)
    assert answer.startswith('{"key": ') and SECRET not in answer
    assert not {"verdict", "resultJson", "nextRunId"} & set(run)
    assert leftovers(home) == []


async def test_a_reviewer_gets_the_results_and_a_dependent_turn_is_never_sent(home, host):
    run = await host.start("RUN echo 41 > answer", isolation="worktree")
    review = await host.start("SAY seen", "cursor", fromSessionId=run["sessionId"], access="read")
    assert "verdict" not in review and "- tests: failed (exit 1)\n> answer is 41\n" in home.prompts("cursor")[-1]
    assert (await host.start("SAY next", dependsOn=run["id"]))["error"]["code"] == "dependency_failed"


async def test_apply_is_refused_until_a_check_passes(home, host):
    run = await host.start("RUN echo 41 > answer", isolation="worktree")
    session = {"sessionId": run["sessionId"]}
    await host.resume(run, "RUN echo 40 > answer", skipChecks=True)
    error = await host.refusal("apply", **session)
    assert error["code"] == "conflict" and run["id"] in error["message"] and "have changed" in error["message"]
    noted = next(home.state.rglob("checked.json"))
    aside = noted.rename(home.root / "aside")
    assert "may have changed" in (await host.refusal("apply", **session))["message"]
    aside.rename(noted)
    assert (home.shop / "answer").read_text() == "0\n"
    assert "forced" in (await host.session("apply", force=True, **session))["next"]

    await host.resume(run, "RUN echo 42 > answer; seq 9 > lines")
    applied = await host.session("apply", **session)
    assert ([file["path"] for file in applied["files"]], applied.get("next")) == (["answer", "lines"], None)
    await host.resume(run, "RUN echo 10 >> lines", skipChecks=True)
    (home.shop / "lines").write_text("0\n" + (home.shop / "lines").read_text())
    note = (await host.session("apply", **session))["next"]
    assert "The files have changed since they were checked" in note and "Merged with changes" in note


async def test_work_that_failed_its_checks_does_not_land_through_a_dependant(home, host):
    passed = await host.start("RUN echo 42 > answer", isolation="worktree")
    failed = await host.resume(passed, "RUN echo 41 > answer")
    heir = await host.start("RUN touch more", dependsOn=passed["id"], isolation="worktree", skipChecks=True)
    assert f"checks failed, in {failed['id']}" in (await host.refusal("apply", sessionId=heir["sessionId"]))["message"]
    await host.resume(heir, "RUN echo 42 > answer")
    assert "next" not in await host.session("apply", sessionId=heir["sessionId"])


async def test_files_that_a_revert_brings_back_land_by_their_own_verdict(home, host):
    broken = await host.start("RUN echo 41 > answer", isolation="worktree")
    session = {"sessionId": broken["sessionId"]}
    mended = await host.resume(broken, "RUN echo 42 > answer")
    undone = await host.session("revert", runId=mended["id"])
    assert f"as they were in {broken['id']}, whose checks failed" in (await host.refusal("apply", **session))["message"]

    await host.session("revert", runId=undone["runId"])
    await host.session("revert", runId=(await host.resume(broken, "RUN echo 43 > answer"))["id"])
    assert f"as they were in {mended['id']}, whose checks passed" in (await host.session("apply", **session))["next"]
    assert (home.shop / "answer").read_text() == "42\n"


@pytest.mark.parametrize("between", ["SAY nothing", "RUN touch unchecked"])
async def test_a_reverted_fix_stays_reverted_whatever_changes_later(host, between):
    broken = await host.start("RUN echo 41 > answer", isolation="worktree")
    unchecked = await host.resume(broken, between, skipChecks=True)
    mended = await host.resume(unchecked, "RUN echo 42 > answer")
    await host.session("revert", runId=mended["id"])
    heir = await host.start("RUN touch more", dependsOn=mended["id"], isolation="worktree", skipChecks=True)
    await host.resume(broken, "RUN touch notes", skipChecks=True)
    for run in (broken, heir):
        assert f"failed, in {broken['id']}" in (await host.refusal("apply", sessionId=run["sessionId"]))["message"]


async def test_a_fix_that_is_reverted_behind_later_work_holds_it_back_until_that_revert_is_undone(host):
    broken = await host.start("RUN echo 41 > answer", isolation="worktree")
    mended = await host.resume(broken, "RUN echo 42 > answer")
    await host.resume(broken, "RUN touch notes")
    undone = await host.session("revert", runId=mended["id"], paths=["answer"])
    session = {"sessionId": broken["sessionId"], "dryRun": True}
    assert (
        f"the checks that count are those that failed, in {broken['id']}"
        in (await host.refusal("apply", **session))["message"]
    )
    await host.resume(broken, "RUN touch more", skipChecks=True)
    await host.session("revert", runId=undone["runId"])
    assert (await host.session("apply", **session))["files"]


async def test_a_failure_whose_revert_is_undone_holds_the_work_back_again(host):
    failed = await host.resume(await host.start("RUN echo 42 > answer", isolation="worktree"), "RUN echo 41 > answer")
    undone = await host.session("revert", runId=failed["id"])
    await host.resume(failed, "RUN touch notes", skipChecks=True)
    await host.session("revert", runId=undone["runId"])
    assert f"failed, in {failed['id']}" in (await host.refusal("apply", sessionId=failed["sessionId"]))["message"]


async def test_a_reverted_failure_holds_nothing_back(host):
    passed = await host.start("RUN echo 42 > answer", isolation="worktree")
    await host.session("revert", runId=(await host.resume(passed, "RUN echo 41 > answer"))["id"])
    heir = await host.start("RUN touch more", dependsOn=passed["id"], isolation="worktree", skipChecks=True)
    await host.resume(passed, "RUN touch notes", skipChecks=True)
    assert (await host.session("apply", sessionId=heir["sessionId"], dryRun=True))["files"]
    assert f"checked, in {passed['id']}" in (await host.session("apply", sessionId=passed["sessionId"]))["next"]


@pytest.mark.parametrize(("command", "cause"), [("pytest && ruff", "no shell"), ("a|b", "no shell"), ("", "a command")])
def test_a_check_that_needs_a_shell_is_refused(home, command, cause):
    home.config["workspaces"]["shop"]["checks"] = {"fine": "pytest -k 'a|b' --x='a;b'", "tests": command}
    with pytest.raises(TurnlogError, match=f"checks.tests`: .*{cause}"):
        home.settings()
