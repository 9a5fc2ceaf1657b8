"""Receipts, undo, worktrees and second opinions as a host meets them."""

import time
from pathlib import Path

import anyio
import pytest

from tests.capabilities.subagents.files.machine import REPOSITORY, sh, tree
from tests.support.server import until
from turnlog.storage.leases import Role


@pytest.fixture
def home(home):
    sh(home.shop, REPOSITORY)
    home.add_standin("second")
    return home


def changed(holder):
    return {file["path"]: file["change"] for file in holder["files"]}


async def diff(host, id, **arguments):
    text, cursor = "", None
    while True:
        page = await host.call("get", id=id, part="diff", cursor=cursor, **arguments)
        text, cursor = text + page.get("text", ""), page.get("nextCursor")
        if not cursor:
            return text


async def test_completed_failed_and_stopped_runs_have_receipts(home):
    sh(home.shop, "echo mine >> notes.txt")
    async with home.host() as host:
        completed = await host.start("RUN echo a > a\nRUN exit 3\nSAY All tests pass. I rewrote notes.txt.")
        failed = await host.start("RUN rm src/app.py\nEXIT 1")
        live = await host.begin("WRITE c text\nSAY written\nHANG")
        await host.output_shows(live, "written")
        stopped = (await host.session("stop", sessionId=live["sessionId"]))["run"]
    assert [(run["status"], run["receipt"]["files"]) for run in (completed, failed, stopped)] == [
        ("completed", [{"path": "a", "change": "added", "added": 1, "removed": 0}]),
        ("failed", [{"path": "src/app.py", "change": "deleted", "added": 0, "removed": 20}]),
        ("cancelled", [{"path": "c", "change": "added", "added": 1, "removed": 0}]),
    ]
    assert completed["receipt"]["lastCommands"][-1] == {"command": "exit 3", "exitCode": 3}
    [warning] = completed["receipt"]["warnings"]
    assert "last command" in warning


async def test_a_run_that_was_killed_gets_its_receipt_after_the_restart(home):
    before, token = tree(home.shop), home.token()
    with home.serve() as served:
        async with served.host(token) as host:
            run = await host.begin("RUN echo a > a\nHANG")
        until((home.shop / "a").exists)
        until(lambda: any("echo a" in path.read_text() for path in home.state.glob("sessions/*/*/open/*/timeline.*")))
        served.kill()
    async with home.host() as host:
        run = await host.settled(run)
        assert (run["error"]["code"], changed(run["receipt"])) == ("interrupted", {"a": "added"})
        assert any("after a restart" in warning for warning in run["receipt"]["warnings"])
        await host.session("revert", runId=run["id"])
    assert tree(home.shop) == before


async def test_diffs_of_a_run_and_of_a_session_are_paged_and_redacted(home):
    secret = "ghp_" + "a1B2" * 9
    (home.root / "secret").write_text(f"{secret}\n")
    async with home.host() as host:
        first = await host.start("RUN seq 500 | sed 's/$/é/' > long; cp ../secret key")
        second = await host.resume(first, "RUN echo more >> notes.txt")
        quiet = await host.resume(first, "SAY nothing")
        patch = await diff(host, first["id"], maxChars=1000)
        assert "".join(f"+{number}é\n" for number in range(1, 501)) in patch
        assert secret not in patch and "+[REDACTED]" in patch
        assert await diff(host, first["sessionId"]) == patch + await diff(host, second["id"])
        assert (quiet["receipt"]["files"], await diff(host, quiet["id"])) == ([], "")


async def test_path_filters(home):
    async with home.host() as host:
        by_shell = await host.start("RUN echo x >> src/app.py")
        by_tool = await host.start("WRITE src/new.py x")
        await host.start("WRITE srcs x")

        async def runs(path):
            return [run["id"] for run in (await host.call("list", path=path, order="asc"))["runs"]]

        assert await runs("src") == [by_shell["id"], by_tool["id"]]
        assert await runs("src/app.py") == [by_shell["id"]]
        assert [call["runId"] for call in (await host.call("listToolCalls", path="src"))["toolCalls"]] == [
            by_tool["id"]
        ]


async def test_runs_of_two_servers_that_overlap(home):
    async with home.host() as host:
        earlier = await host.start("WRITE earlier x")
        slow = await host.begin(f"WRITE slow x\nSAY written\nWAIT {home.root}/go")
        await host.output_shows(slow, "written")
        assert (await host.refusal("revert", runId=earlier["id"]))["code"] == "busy"
        async with home.host(Role.STDIO) as other:
            quick = await other.start("WRITE quick x")
        (home.root / "go").touch()
        slow = await host.settled(slow)
        for run, rival in ((slow, quick), (quick, slow)):
            assert rival["id"] in " ".join(run["receipt"]["warnings"])
            assert (await host.refusal("revert", runId=run["id"]))["code"] == "conflict"
        assert changed(await host.session("revert", runId=earlier["id"])) == {"earlier": "deleted"}


async def test_a_revert_is_a_run_and_only_the_next_turn_is_told(home):
    async with home.host() as host:
        run = await host.start("RUN echo x > unwanted")
        reply = await host.session("revert", runId=run["id"])
        revert = (await host.call("get", id=reply["runId"]))["run"]
        assert (revert["trigger"], revert["status"], revert["receipt"]["files"]) == (
            "revert",
            "completed",
            reply["files"],
        )
        assert await diff(host, run["sessionId"]) == ""
        assert (await host.session("revert", runId=run["id"]))["files"] == []
        await host.resume(run, "SAY one")
        await host.resume(run, "SAY two")
        _, told, later = home.prompts()
        assert "reverted" in told and "unwanted" in told and later == "SAY two"
        assert changed(await host.session("revert", runId=revert["id"])) == {"unwanted": "added"}
        sh(home.shop, "echo mine > unwanted")
        assert (await host.refusal("revert", runId=run["id"]))["code"] == "conflict"


async def test_the_next_turn_is_told_of_every_revert(home):
    async with home.host() as host:
        latest = await host.start("RUN git mv notes.txt renamed")
        first = await host.resume(latest, "RUN touch first")
        await host.session("revert", runId=first["id"])
        for _ in range(5):
            latest = {"id": (await host.session("revert", runId=latest["id"]))["runId"]}
        await host.resume(first, "SAY hello")
    assert ":\n> first\n> notes.txt\n> renamed\n\nTask:" in home.prompts()[-1]


async def test_edits_that_no_snapshot_sees_are_warned_of(home):
    script = f"WRITE secrets.log x\nWRITE notes.txt notes\nWRITE {home.root}/elsewhere x"
    async with home.host() as host:
        receipt = (await host.start(script, access="full"))["receipt"]
    ignored, outside = receipt["warnings"]
    assert receipt["files"] == []
    assert ignored.startswith("Ignored files were edited") and ignored.endswith(": 'secrets.log'.")
    assert outside.startswith("Files outside the folder") and outside.endswith("/elsewhere'.")


async def test_a_worktree_is_set_up_once_and_lasts_across_restarts(home):
    home.config["workspaces"]["shop"]["setup"] = ["sh", "-c", "echo ran >> setup.log; echo installed"]
    sh(home.shop, "echo mine >> notes.txt")
    before = tree(home.shop)
    async with home.host() as host:
        reply = await host.session("start", target="standin", prompt="WRITE one x", isolation="worktree")
        assert "uncommitted changes" in reply["next"]
        first = await host.settled(reply["run"])
        setup, _ = (await host.call("listToolCalls", runId=first["id"]))["toolCalls"]
        assert (setup["name"], setup["status"], setup["result"]) == ("setup", "completed", "installed\n")
    async with home.host() as host:
        await host.resume(first, "WRITE two x")
        session = (await host.session("status", sessionId=first["sessionId"]))["session"]
        assert sh(session["worktree"]["path"], "cat setup.log one two notes.txt") == "ran\nx\nx\nnotes"
        assert tree(home.shop) == before
        assert "unapplied" in (await host.refusal("delete", sessionId=session["id"]))["message"]
        assert changed(await host.session("apply", sessionId=session["id"])) == {"one": "added", "two": "added"}
        assert (await host.session("delete", sessionId=session["id"]))["deletedSessionId"] == session["id"]
    assert sh(home.shop, "git status --porcelain; git branch") == "M notes.txt\n?? one\n?? two\n* main"
    assert list(home.state.rglob(f"{session['id']}*")) == []


async def test_a_worktrees_diff_is_paged_whole_and_only_what_was_read_is_applied(home):
    async with home.host() as host:
        work = await host.start("RUN seq 500 > long", isolation="worktree")
        session, page = {"sessionId": work["sessionId"]}, {"id": work["sessionId"], "part": "diff"}
        whole, first = await host.call("get", **page), await host.call("get", **page, maxChars=1000)
        sh(home.state / "worktrees" / work["sessionId"], "echo mine > by-hand")
        await host.start("SAY fine", "second", fromSessionId=work["sessionId"])
        assert "> +mine" in home.prompts("second")[-1]
        rest = await host.call("get", **page, cursor=first["nextCursor"])
        assert (first["text"] + rest["text"], rest["diffId"]) == (whole["text"], whole["diffId"])

        assert (await host.refusal("apply", **session, expectedDiff=whole["diffId"]))["code"] == "conflict"
        dry = await host.session("apply", **session, dryRun=True)
        assert dry["dryRun"] and dry["diffId"] == (await host.call("get", **page))["diffId"]
        assert not (home.shop / "long").exists()
        applied = await host.session("apply", **session, expectedDiff=dry["diffId"])
        assert changed(applied) == changed(dry) == {"by-hand": "added", "long": "added"}
        assert (await host.session("apply", **session, expectedDiff=dry["diffId"]))["files"] == []
        after = await host.call("get", **page)
        assert after["text"] == "" and "applied is left out" in after["next"]
        await host.start("SAY fine", "second", fromSessionId=work["sessionId"], access="edit")
        assert "Its last ones were:\n> diff --git a/by-hand" in home.prompts("second")[-1]


async def test_turns_keep_their_order_and_durations_when_the_clock_is_set_back(home, monkeypatch):
    clock = time.time_ns
    async with home.host() as host:
        first = await host.start("RUN echo one >> notes.txt")
        live = await host.session(
            "resume",
            sessionId=first["sessionId"],
            waitSeconds=0,
            prompt=f"RUN echo two >> notes.txt\nSAY written\nRUN until test -e {home.root}/go; do sleep 0.05; done",
        )
        await host.output_shows(live["run"], "until")
        monkeypatch.setattr(time, "time_ns", lambda: clock() - 600 * 10**9)
        (home.root / "go").touch()
        second = await host.settled(live["run"])
        third = await host.resume(first, "RUN echo three >> notes.txt")
        revert = await host.session("revert", runId=third["id"])
        fifth = await host.resume(first, "RUN echo five >> notes.txt")
        assert (await diff(host, first["sessionId"])).endswith(" notes\n+one\n+two\n+five\n")
        runs = (await host.call("get", id=first["sessionId"]))["runs"]
        calls = (await host.call("listToolCalls", runId=second["id"]))["toolCalls"]
    assert [run["id"] for run in runs] == [first["id"], second["id"], third["id"], revert["runId"], fifth["id"]]
    assert all(0 < each["durationMs"] < 300_000 for each in (second, third, fifth, calls[-1]))
    assert "reverted" in home.prompts()[-1]


async def test_worktrees_that_cannot_be_had(home):
    home.config["workspaces"]["shop"]["setup"] = ["sh", "-c", "test ! -f ../../../broken"]
    home.config["workspaces"]["plain"] = {"path": home.root / "home"}
    async with home.host() as host:
        start = {"isolation": "worktree", "workspace": "shop"}
        error = await host.refusal("start", target="standin", prompt="hi", **start | {"workspace": "plain"})
        assert "git repository" in error["message"]
        (home.root / "broken").touch()
        failed = await host.start("WRITE x x", **start)
        assert failed["status"] == "failed" and "setup" in failed["error"]["message"]
        assert (sh(home.shop, "git branch"), home.prompts()) == ("* main", [])
        (home.root / "broken").unlink()
        assert (await host.resume(failed, "WRITE x x"))["status"] == "completed"
        sh(home.state, "rm -rf worktrees")
        lost = await host.resume(failed, "SAY again")
        assert lost["error"]["code"] == "not_found" and "removed outside turnlog" in lost["error"]["message"]
        last = await host.call("get", id=failed["sessionId"], part="diff")
        assert "+x" in last["text"] and last["lastKnown"] and "removed outside turnlog" in last["next"]


async def test_four_sessions_at_once(home):
    runs = {}

    async def start(host, name):
        others = "\n".join(f"WAIT {home.root}/{other}" for other in "abcd")
        runs[name] = await host.start(f"WRITE {name} x\nRUN touch {home.root}/{name}\n{others}", isolation="worktree")

    async with home.host() as host, anyio.create_task_group() as tasks:
        for name in "abcd":
            tasks.start_soon(start, host, name)
    for name, run in runs.items():
        assert (changed(run["receipt"]), run["receipt"].get("warnings", [])) == ({name: "added"}, [])
    assert sh(home.shop, "git status --porcelain") == ""


async def test_a_second_opinion_on_a_worktree(home):
    async with home.host() as host:
        work = await host.start("WRITE feature isolated", isolation="worktree")
        review = await host.begin("RUN cat feature\nSAY read\nHANG", "second", fromSessionId=work["sessionId"])
        await host.output_shows(review, "read")
        [call] = (await host.call("listToolCalls", runId=review["id"]))["toolCalls"]
        assert call["result"] == "isolated\n"
        assert (await host.refusal("discard", sessionId=work["sessionId"]))["code"] == "busy"
        await host.session("stop", sessionId=review["sessionId"])
        await host.session("delete", sessionId=review["sessionId"])
        assert changed(await host.session("apply", sessionId=work["sessionId"])) == {"feature": "added"}


async def test_a_second_opinion_before_and_after_the_worktree(home):
    home.config["workspaces"]["shop"]["setup"] = ["sh", "-c", f"until test -f {home.root}/go; do sleep 0.05; done"]
    async with home.host() as host:
        work = await host.begin("WRITE feature x", isolation="worktree")
        review = {"target": "second", "prompt": "SAY fine", "fromSessionId": work["sessionId"]}
        assert (await host.refusal("start", **review))["code"] == "busy"
        (home.root / "go").touch()
        await host.settled(work)
        await host.session("discard", sessionId=work["sessionId"])
        reply = await host.session("start", **review)
        await host.settled(reply["run"])
    assert "works in the workspace" in reply["next"]
    assert "which is gone" in home.prompts("second")[0]


async def test_recipe_delegate_and_verify(home):
    before = tree(home.shop)
    async with home.host() as host:
        run = await host.start("WRITE answer 41\nRUN grep -q 42 answer\nSAY Done, all tests pass.")
        assert run["receipt"]["warnings"] and run["receipt"]["lastCommands"][-1]["exitCode"] == 1
        assert "+41" in await diff(host, run["id"])
        fixed = await host.resume(run, "WRITE answer 42\nRUN grep -q 42 answer")
        assert not fixed["receipt"].get("warnings") and changed(fixed["receipt"]) == {"answer": "modified"}
        for each in (fixed, run):
            await host.session("revert", runId=each["id"])
    assert tree(home.shop) == before


@pytest.mark.real_cli
async def test_recipe_one_agent_reviews_another(home, model):
    home.add_cli("claude", model)
    async with home.host() as host:
        work = await host.start("RUN echo $((6 * 7))nd > answer\nSAY Written.")
        review = await host.start("SEEN 42nd", "claude", fromSessionId=work["sessionId"], access="read")
        assert (review["context"], review["result"], review["receipt"]["files"]) == ("digest", "yes", [])
        assert review["sessionId"] != work["sessionId"]
        fixed = await host.resume(work, f"The reviewer said {review['result']}.\nWRITE answer 42")
        assert (fixed["context"], changed(fixed["receipt"])) == ("native", {"answer": "modified"})


async def test_recipe_two_agents_one_task(home):
    async with home.host() as host:
        worse = await host.begin("WRITE notes.txt worse", isolation="worktree")
        better = await host.begin("WRITE notes.txt better", "second", isolation="worktree")
        waiting = [worse["id"], better["id"]]
        while waiting:
            runs = (await host.call("get", ids=waiting, waitSeconds=45))["runs"]
            waiting = [run["id"] for run in runs if run["status"] in ("queued", "running")]
        assert "+worse" in await diff(host, worse["sessionId"]) and "+better" in await diff(host, better["sessionId"])
        applied = await host.session("apply", sessionId=better["sessionId"])
        assert changed(applied) == {"notes.txt": "modified"}
        assert "'notes.txt'" in (await host.refusal("apply", sessionId=worse["sessionId"]))["message"]
        discarded = await host.session("discard", sessionId=worse["sessionId"])
        assert "worktree" not in discarded["session"]
        assert list((home.state / "worktrees").iterdir()) == [Path(applied["session"]["worktree"]["path"])]
        assert "+worse" in await diff(host, worse["sessionId"])
    assert sh(home.shop, "cat notes.txt") == "better"
