"""The pinned CLIs' own logs, against the same turns as turnlog recorded them live."""

import json
import re
import subprocess
import uuid
from contextlib import asynccontextmanager

import anyio.to_thread
import pytest

from tests.capabilities.history.importers.history import History, counts, used
from tests.capabilities.history.importers.logs import FORMATS
from tests.support.agents import pinned
from tests.support.server import until
from turnlog.capabilities.history.importers.engine import ImportOptions
from turnlog.server.wiring.importing import run_import

pytestmark = pytest.mark.real_cli


@asynccontextmanager
async def installation(home, name):
    """One of several turnlogs on a machine. To each, the others' turns are terminal turns."""
    home.state = home.root / name
    home.environment["TURNLOG_HOME"] = str(home.state)
    async with home.host() as host:
        yield host, History(host.runtime.store, None)


async def imported(host):
    summary = await anyio.to_thread.run_sync(run_import, host.runtime.settings, host.runtime.store, ImportOptions())
    assert summary.problems == {}
    return counts(summary)


def facts(history):
    return [
        (
            (turn, run.model, run.native.session_id),
            (run.usage.input_tokens, run.usage.cached_tokens, run.usage.output_tokens),
            run.usage.cost_usd and round(run.usage.cost_usd, 8),
            [
                (row.call.name, row.call.kind, row.call.title, row.call.status, row.call.exit_code, row.call.paths)
                for row in history.call_rows(run_id=run.id)
            ],
        )
        for run, turn in zip(history.runs(), history.turns(), strict=True)
    ]


@pytest.mark.parametrize("cli", FORMATS)
async def test_an_import_is_exact_doubles_nothing_and_can_be_continued(home, model, cli):
    home.add_cli(cli, model)
    write = f"WRITE {home.shop}/note.txt hello from the agent"
    script = f"ID bash:0\nRUN echo marzipan$((40+2))\nRUN echo oops; exit 3\n{write}\nSAY done"
    async with installation(home, "first") as (live, recorded), installation(home, "second") as (other, history):
        first = await live.start(script, target=cli, access="full")
        await live.resume(first, "SAY nougat")
        assert await imported(live) == {"delegated": 2}

        assert await imported(other) == {"added": 2}
        assert facts(history) == facts(recorded)
        assert [usage.input_tokens for usage in history.usage()] == [used(4).input_tokens, used(1).input_tokens]
        assert [call[1:3] for call in history.calls()] == [("completed", 0), ("failed", 3), ("completed", None)]

        for host, each in ((live, recorded), (other, history)):
            told = (await host.call("get", id=each.sessions()[0].id, part="transcript"))["text"]
            order = re.findall(r"^(Prompt|Agent|Answer|- call)", told, re.MULTILINE)
            assert order == ["Prompt", "- call", "- call", "- call", "Answer", "Prompt", "Answer"], told

        root, leaf = (await other.call("list", order="asc"))["runs"]
        assert [run["id"] for run in (await other.call("list", path="note.txt", line=1))["runs"]] == [root["id"]]
        resumed = await other.resume(leaf, "SEEN marzipan42")
        assert (resumed["result"], resumed["context"], resumed["parentRunId"]) == ("yes", "native", leaf["id"])
        assert (await imported(live))["added"] == 1
        assert (recorded.leaves(), recorded.parents()["SEEN marzipan42"]) == (["SEEN marzipan42"], "SAY nougat")

        revision = history.sessions()[0].revision
        branch = await other.resume(root, "SEEN nougat", parentRunId=root["id"], expectedRevision=revision)
        context = "digest" if cli in ("gemini", "copilot") else "native"
        assert (branch["result"], branch["context"]) == ("no", context)
        assert set(await imported(other)) <= {"delegated", "known"}
        assert (await imported(live))["added"] == 1
        assert len(history.runs()) == len(recorded.runs()) == 4
        if context == "native":
            assert recorded.parents()["SEEN nougat"] == script


@pytest.mark.parametrize("cli", FORMATS)
async def test_denied_failed_and_cancelled_turns_are_not_doubled_and_read_the_same(home, model, cli):
    home.add_cli(cli, model)
    async with installation(home, "first") as (live, recorded), installation(home, "second") as (other, history):
        asked = await live.start(f"RUN touch {home.root}/outside\nSAY done", target=cli)
        await live.respond(asked, "deny", message="Not there.")
        await live.resume(asked, "FAIL 400")
        reply = await live.session(
            "resume", sessionId=asked["sessionId"], prompt="RUN touch begun; sleep 600", access="full", waitSeconds=0
        )
        await anyio.to_thread.run_sync(until, (home.shop / "begun").exists)
        await live.session("stop", sessionId=asked["sessionId"])
        await live.settled(reply["run"])

        assert await imported(live) == {"delegated": 3}
        assert await imported(other) == {"added": 3}
        assert [call[1] for call in history.calls()] == ["denied", "cancelled"]
        assert [call[:3] for call in history.calls()] == [call[:3] for call in recorded.calls()]
        error = "cancelled" if cli == "gemini" else "failed"  # which does not log it
        assert [run.status for run in history.runs()] == ["completed", error, "cancelled"]


async def in_a_terminal(home, folder, *arguments, **variables):
    variables |= home.environment | home.config["providers"]["claude"]["env"]
    await anyio.run_process([pinned("claude"), "-p", *arguments], env=variables, cwd=folder, stdin=subprocess.DEVNULL)


async def test_a_claude_fork_does_not_carry_excluded_turns_into_another_folder(home, model):
    home.add_cli("claude", model)
    (private := home.root / "private").mkdir()
    home.config["import_exclude"], session = [private], str(uuid.uuid4())
    await in_a_terminal(home, private, "SAY diary", "--session-id", session)
    await in_a_terminal(home, home.shop, "SAY public", "--resume", session, "--fork-session")

    async with installation(home, "first") as (host, history):
        assert await imported(host) == {"excluded": 2, "added": 1}
        assert history.parents() == {"SAY public": None}


async def test_a_claude_sub_agent_that_inherits_its_callers_context_counts_only_its_own_work(home, model):
    home.add_cli("claude", model)
    task = "Look.\nTask:\nRUN echo inside\nSAY found"
    call = json.dumps({"description": "look", "subagent_type": "fork", "prompt": task})
    script = f"CALL Agent {call}\nSAY done"
    await in_a_terminal(home, home.shop, script, "--allowedTools", "Bash,Agent", CLAUDE_CODE_FORK_SUBAGENT="1")

    async with installation(home, "first") as (host, history):
        assert await imported(host) == {"added": 2}
        assert list(history.callers()) == [task]
        assert [call[0] for call in history.calls()] == ["look", "echo inside"]
        assert history.usage()[1] == used(2)
