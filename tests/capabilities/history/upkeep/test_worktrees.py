"""`prune` and real worktrees."""

import json
import sqlite3
import subprocess
from contextlib import closing

import pytest

pytestmark = pytest.mark.anyio


async def test_prune_keeps_unapplied_work_and_takes_an_applied_worktree_along(home):
    def git(*arguments):
        command = ["git", "-c", "user.name=Tester", "-c", "user.email=tester@example.com", *arguments]
        return subprocess.run(command, cwd=home.shop, env=home.environment, check=True, capture_output=True).stdout

    git("init")
    git("commit", "--allow-empty", "--message", "Start")
    async with home.host() as host:
        applied = (await host.start("WRITE a.txt one", isolation="worktree"))["sessionId"]
        unapplied = (await host.start("WRITE b.txt two", isolation="worktree"))["sessionId"]
        await host.session("apply", sessionId=applied)

    report = json.loads(home.command("prune", "--max-size", "0B", "--json").stdout)

    [kept] = report["kept"]
    assert (report["sessions"], kept["sessionId"]) == (1, unapplied) and "b.txt" in kept["reason"]
    assert [path.parent.name for path in home.state.glob("worktrees/*/*.txt")] == [unapplied]
    assert not list(home.state.rglob(f"*{applied}*"))
    assert len(git("branch").splitlines()) == len(git("worktree", "list").splitlines()) == 2

    with closing(sqlite3.connect(home.state / "turnlog.db")) as other, other:
        other.execute("UPDATE turnlog_sessions SET record = replace(record, '{', '#')")
    assert "is damaged. Save what you need" in home.command("prune", "--max-size", "0B").stdout
    async with home.host() as host:
        assert (await host.refusal("delete", sessionId=unapplied))["code"] == "conflict"
        assert (await host.refusal("resume", sessionId=unapplied, prompt="SAY on"))["code"] == "not_found"
        assert list(home.state.glob("worktrees/*/b.txt"))
        await host.session("discard", sessionId=unapplied)
        await host.session("delete", sessionId=unapplied)
    assert not list(home.state.rglob(f"*{unapplied}*"))


async def test_prune_keeps_what_a_waiting_turn_is_to_be_told_of(home, host):
    answered, reviewed, _ = [await host.start(f"SAY {word}") for word in ("apricot", "banana", "cherry")]
    blocker = await host.begin(f"WAIT {home.root}/go")
    waiting = await host.begin("SAY ok", dependsOn=[answered["id"], blocker["id"]], fromSessionId=reviewed["sessionId"])

    report = json.loads(home.command("prune", "--max-size", "0B", "--json").stdout)

    kept = {each["sessionId"] for each in report["kept"] if waiting["id"] in each["reason"]}
    assert (report["sessions"], kept) == (1, {answered["sessionId"], reviewed["sessionId"]})
    (home.root / "go").touch()
    await host.settled(waiting)
    assert "> apricot" in home.prompts()[-1] and "> banana" in home.prompts()[-1]
