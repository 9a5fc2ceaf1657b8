"""`get` with the `ids` of sessions, and where each `next` points."""

import json

import pytest

from tests.capabilities.subagents.files.machine import REPOSITORY, sh


@pytest.fixture
def home(home):
    sh(home.shop, REPOSITORY)
    home.config["workspaces"]["shop"]["checks"] = {"tests": "test ! -e broken"}
    return home


async def test_one_call_compares_sessions_and_waits_for_them(home):
    async with home.host() as host:
        first = await host.start("WRITE a one\nWRITE gone x\nUSAGE 10 0 1 0.25", isolation="worktree")
        edits = "RUN rm gone; git mv src/app.py app.py; printf '++\\n--\\n' > notes.txt; printf '\\0' > blob"
        await host.resume(first, f"{edits}\nUSAGE 10 0 1 0.5\nSAY {'fine ' * 200}")
        script = f"WAIT {home.root / 'go'}\nRUN touch broken $(seq 11)\nSAY All tests pass."
        second = await host.begin(script, isolation="worktree")
        ids = [first["sessionId"], second["sessionId"]]
        early = await host.call("get", ids=ids, waitSeconds=45)
        assert [each["status"] for each in early["sessions"]] == ["idle", "running"] and second["id"] in early["next"]
        assert not {"verdict", "result"} & set(early["sessions"][1])

        (home.root / "go").touch()
        (bad,) = (await host.call("get", ids=ids[1], waitSeconds=45))["sessions"]
        assert (bad["verdict"], bad["result"], bad["lastRunId"]) == ("failed", "All tests pass.", second["id"])
        assert (len(bad["files"]), bad["fileCount"], bad["truncated"]) == (10, 12, True)
        good = early["sessions"][0]
        assert (good["verdict"], good["usage"]["inputTokens"], good["result"]) == ("passed", 20, "fine " * 80)
        assert good["files"] == [
            {"path": "a", "change": "added", "added": 1, "removed": 0},
            {"path": "app.py", "change": "renamed", "added": 0, "removed": 0, "oldPath": "src/app.py"},
            {"path": "blob", "change": "added"},
            {"path": "notes.txt", "change": "modified", "added": 2, "removed": 1},
        ]

        mixed, seen, cursor = [ids[0], first["id"], ids[1]], [], None
        while cursor or not seen:
            page = await host.call("get", ids=mixed, maxChars=700, cursor=cursor)
            assert len(json.dumps(page, separators=(",", ":"))) <= 700
            seen, cursor = seen + [each["id"] for each in page["sessions"] + page["runs"]], page.get("nextCursor")
        assert sorted(seen) == sorted(mixed)

        await host.session("revert", runId=second["id"])
        (undone,) = (await host.call("get", ids=ids[1]))["sessions"]
        assert undone["files"] == [] and "verdict" not in undone
        assert (await host.reply("get", ids=[ids[0], "ses_none"]))["error"]["code"] == "not_found"


async def test_next_points_at_the_most_useful_step(home):
    async with home.host() as host:

        async def after(prompt, **arguments):
            run = await host.start(prompt, **arguments)
            reply = await host.call("get", id=run["id"])
            assert (await host.session("status", sessionId=run["sessionId"]))["next"] == reply["next"]
            return run["sessionId"], reply["next"], [call["id"] for call in reply["toolCalls"]]

        _, hint, calls = await after("RUN true\nRUN exit 3\nSAY done")
        assert hint.startswith(f"Its last command failed: call get with id {calls[1]}.")
        _, hint, _ = await after("RUN exit 3\nRUN true")
        assert "call_" not in hint
        _, hint, calls = await after("RUN touch broken; exit 1", isolation="worktree")
        assert calls[-1] in hint and "fixRounds" in hint and "publish" not in hint
        author, hint, _ = await after("WRITE a one", isolation="worktree")
        assert f"get with id {author} and part diff" in hint and "publish" in hint
        _, hint, _ = await after("SAY fine", fromSessionId=author)
        assert f"get with id {author} and part diff" in hint
