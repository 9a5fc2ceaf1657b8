"""Sessions whose folder has moved, or is gone."""

import shlex
from pathlib import Path

import pytest

from tests.capabilities.subagents.files.machine import REPOSITORY, sh
from tests.support.stores import OWNER, a_session
from turnlog.capabilities.subagents.files.moves import new_folder
from turnlog.storage.folders import StateFolder


@pytest.fixture
def home(home):
    sh(home.shop, REPOSITORY)
    return home


async def test_sessions_follow_a_renamed_workspace(home):
    store = home.root / "the store"
    async with home.host() as host:
        resumed, reverted, reviewed = [await host.start(f"WRITE {name} x") for name in ("one", "two", "three")]
        working, read, deleted = [await host.start(f"WRITE {name} x", isolation="worktree") for name in "abc"]
        await host.session("apply", sessionId=deleted["sessionId"])
        host.runtime.store.move_session(OWNER, resumed["sessionId"], str(home.shop), f"cd {home.shop} && agent")
        home.shop.rename(store)
        for refusal in (
            await host.refusal("resume", sessionId=resumed["sessionId"], prompt="SAY hello"),
            await host.refusal("apply", sessionId=read["sessionId"]),
        ):
            assert "correct the workspace's `path`" in refusal["message"]
    home.config["workspaces"]["shop"]["path"] = store
    page = home.command("show", read["sessionId"], "--part", "diff")
    assert "+++ b/b" in page.stdout and "last known" not in page.stderr
    async with home.host() as host:
        reply = await host.session("resume", sessionId=resumed["sessionId"], prompt="WRITE later x")
        assert reply["session"]["resumeCommand"] == f"cd {shlex.quote(str(store))} && agent"
        await host.settled(reply["run"])
        await host.session("revert", runId=reverted["id"])
        await host.start("WRITE review x", fromSessionId=reviewed["sessionId"])
        run = await host.resume(working, "RUN git add a && git -c user.name=a -c user.email=a@example.com commit -qm a")
        assert run["receipt"]["lastCommands"][-1]["exitCode"] == 0
        await host.session("apply", sessionId=working["sessionId"])
        await host.session("discard", sessionId=read["sessionId"])
        for run in (working, deleted):
            await host.session("delete", sessionId=run["sessionId"])
    assert sh(store, "git ls-files --others").split() == ["a", "c", "later", "one", "review", "three"]
    assert len(sh(store, "git branch; git worktree list").splitlines()) == 2 and not home.shop.exists()


@pytest.mark.parametrize(
    ("folder", "client_id", "workspace", "expected"),
    [
        ("old/shop", "client", "shop@desk", "new"),
        ("old/shop/src", None, "shop", "new/src"),
        ("old/shop/gone", None, "shop", "new"),
        ("link/src", None, None, "new/src"),
        ("other", "client", "shop", None),
        ("new/gone", None, "shop", None),
        ("old/shop", "client", "another", None),
        ("state/worktrees/ses_1", "client", "shop", None),
    ],
)
def test_where_a_session_goes(tmp_path, folder, client_id, workspace, expected):
    root = tmp_path.resolve()
    sh(root, "mkdir -p new/src new/shop other; ln -s new link")
    session = a_session(folder=str(root / folder), client_id=client_id, workspace=workspace)
    assert new_folder(session, {"shop": root / "new"}, StateFolder(root / "state")) == (expected and root / expected)


async def test_a_reviewer_whose_worktree_is_gone_is_told_how_to_go_on(home):
    async with home.host() as host:
        work = await host.start("WRITE feature x", isolation="worktree")
        review = await host.start("SAY fine", fromSessionId=work["sessionId"])
        await host.session("discard", sessionId=work["sessionId"])
        again = {"sessionId": review["sessionId"], "prompt": "SAY again"}
        advice = (await host.refusal("resume", **again))["message"]
        assert advice.endswith(f"start a new session with `fromSessionId` {work['sessionId']}.")
        run = await host.start("RUN pwd > where", fromSessionId=work["sessionId"])
        assert run["status"] == "completed" and Path(sh(home.shop, "cat where")) == home.shop
        await host.session("delete", sessionId=work["sessionId"])
        assert (await host.refusal("resume", **again))["message"].endswith("in the workspace, start a new session.")
