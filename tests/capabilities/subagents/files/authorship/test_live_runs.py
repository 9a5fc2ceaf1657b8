"""A user who edits files while a turn is live, as a host meets it."""

import errno
import json
import os

import anyio.to_thread
import pytest

from tests.capabilities.subagents.files.machine import REPOSITORY, sh, tree
from tests.support import turns
from tests.support.server import until
from turnlog.capabilities.subagents.files.authorship.timeline import Timeline
from turnlog.capabilities.subagents.files.snapshots import capture
from turnlog.capabilities.subagents.turn import watch

CLIS = ("claude", "codex", "copilot", "gemini", "opencode", "pi")


@pytest.fixture
def home(home):
    sh(home.shop, REPOSITORY)
    return home


@pytest.fixture
def looks(monkeypatch):
    """When each finished look began."""
    times, look = [], Timeline.look

    def counted(timeline):
        look(timeline)
        times.append(timeline.looked_at)

    monkeypatch.setattr(Timeline, "look", counted)
    return times


def authors(holder):
    """The agent's files, and the others."""
    return tuple({file["path"] for file in holder["files"] if file.get("notByAgent") is mark} for mark in (None, True))


async def test_edits_made_while_a_request_waits_outlive_the_revert(home):
    async with home.host() as host:
        run = await host.start("RUN seq 20 > billing.py; echo agent >> src/app.py\nASK echo agent >> notes.txt")
        sh(home.shop, "echo mine >> billing.py; sed -i.log 1s/1/mine/ src/app.py notes.txt; echo mine > photo")
        sh(home.shop, "printf 'mine\\n\\nnotes\\n' > notes.txt")
        run = await host.respond(run, "allow")
        assert authors(run["receipt"]) == ({"billing.py", "src/app.py", "notes.txt"}, {"photo"})
        after = tree(home.shop)
        for dry_run in (True, False):
            error = await host.refusal("revert", runId=run["id"], dryRun=dry_run)
            assert error["code"] == "conflict" and "in 'billing.py', the agent's" in error["message"]
        chosen = {"runId": run["id"], "paths": ["src", "notes.txt", "photo"]}
        preview = await host.session("revert", dryRun=True, **chosen)
        assert (preview["dryRun"], "runId" in preview, tree(home.shop)) == (True, False, after)
        assert (await host.call("list"))["total"] == 1
        reply = await host.session("revert", **chosen)
        assert reply["files"] == preview["files"] and "'photo'" in reply["next"] and "dryRun" not in reply
        assert "which the run did not change" in (await host.refusal("revert", runId=run["id"], paths="x"))["message"]
    assert sh(home.shop, "head -1 src/app.py; tail -qn1 src/app.py billing.py photo notes.txt").split() == [
        *("mine", "20", "mine", "mine", "notes")
    ]


async def test_ignored_files_that_were_added_while_a_request_waited_are_not_lost_unseen(home):
    work = "cp a.log copied; rm a.log; mv b.log edited; echo more >> edited; mv c.log moved; rm d.log built.log"
    async with home.host() as host:
        run = await host.start(f"RUN echo > built.log\nASK {work}")
        sh(home.shop, "sleep 0.02; echo a > a.log; echo bb > b.log; echo ccc > c.log; echo dddd > d.log")
        run = await host.respond(run, "allow")
        assert run["receipt"]["warnings"][-1].endswith("does not restore them: 'a.log', 'b.log', 'd.log'.")
        await host.session("revert", runId=run["id"])
    assert sh(home.shop, "cat copied edited c.log; test ! -e moved").split() == ["a", "bb", "more", "ccc"]


async def test_an_edit_made_while_the_model_thinks_outlives_a_command_that_never_asks(home, looks):
    async with home.host() as host:
        run = await host.begin(
            f"RUN echo one >> src/app.py\nSAY thinking\nWAIT {home.root}/go\nRUN echo two >> src/app.py"
        )
        await host.output_shows(run, "thinking")
        for step in ("sed -i.log 1s/1/mine/ src/app.py", "touch ../go"):
            seen = len(looks)
            await turns.until(lambda seen=seen: len(looks) > seen + 1)
            sh(home.shop, step)
        await host.session("revert", runId=(await host.settled(run))["id"])
    assert sh(home.shop, "head -1 src/app.py; tail -1 src/app.py") == "mine\n20"


async def test_a_call_that_is_only_reported_afterwards_is_still_the_agents(home):
    update = {"sessionUpdate": "tool_call", "toolCallId": "late", "kind": "edit", "status": "completed"}
    update["locations"] = [{"path": str(home.shop / "quiet")}]
    async with home.host() as host:
        run = await host.begin(f"SAY working\nWAIT {home.shop}/quiet\nSLEEP 0.6\nUPDATE {json.dumps(update)}")
        await host.output_shows(run, "working")
        sh(home.shop, "echo agent > quiet")
        assert authors((await host.settled(run))["receipt"]) == ({"quiet"}, set())


async def test_looks_stop_when_their_time_is_used_up(home, looks, monkeypatch):
    monkeypatch.setattr(watch, "FREE_SECONDS", 0)
    monkeypatch.setattr(watch, "SHARE", 1e-9)
    async with home.host() as host:
        run = await host.start("\n".join(f"WRITE file{number} x" for number in range(20)))
        assert (len(authors(run["receipt"])[0]), looks) == (20, [])
        assert len((await host.session("revert", runId=run["id"]))["files"]) == 20


def test_runs_look_at_once_until_a_seconds_worth_is_used_and_then_in_turn(monkeypatch):
    monkeypatch.setattr(watch, "LOOKS_A_SECOND", 4)
    schedule = watch.LookSchedule()
    assert [schedule.reserve(100) for _ in range(7)] == [100, 100, 100, 100, 100.25, 100.5, 100.75]
    assert [schedule.reserve(500) for _ in range(5)] == [500, 500, 500, 500, 500.25]


async def test_a_busy_process_still_takes_the_looks_that_a_cli_waits_for(home, looks, monkeypatch):
    monkeypatch.setattr(watch, "LOOKS_A_SECOND", 1e-6)
    async with home.host() as host:
        ended = {"sessionUpdate": "tool_call", "toolCallId": "over", "kind": "execute", "status": "completed"}
        assert ((await host.start(f"UPDATE {json.dumps(ended)}\nSLEEP 0.2"))["toolCallCount"], looks) == (1, [])
        run = await host.start("ASK echo agent >> notes.txt")
        sh(home.shop, "echo mine > mine")
        assert authors((await host.respond(run, "allow"))["receipt"]) == ({"notes.txt"}, {"mine"})
        assert looks


async def test_a_busy_process_still_copies_a_persons_edit_as_a_call_begins(home, looks, monkeypatch, tmp_path):
    monkeypatch.setattr(watch, "LOOKS_A_SECOND", 1e-6)
    edited, seen = tmp_path / "edited", tmp_path / "seen"
    command = f"until [ -e {seen} ]; do sleep 0.01; done; echo agent > notes.txt"
    async with home.host() as host:
        run = await host.begin(f"SAY thinking\nWAIT {edited}\nSLEEP 0.5\nRUN {command}")
        await host.output_shows(run, "thinking")
        sh(home.shop, f"echo mine > notes.txt; touch {edited}")
        await anyio.to_thread.run_sync(until, lambda: looks)
        seen.touch()
        await host.session("revert", runId=(await host.settled(run))["id"])
    assert (home.shop / "notes.txt").read_text() == "mine\n"


async def test_a_stop_does_not_wait_for_the_runs_next_look(home, monkeypatch):
    monkeypatch.setattr(watch, "LOOKS_A_SECOND", 1e-6)
    async with home.host() as host:
        run = await host.begin("RUN echo agent > made\nSAY thinking\nHANG")
        await host.output_shows(run, "thinking")
        run = await host.settled((await host.session("stop", sessionId=run["sessionId"]))["run"])
        assert (run["status"], authors(run["receipt"])[0]) == ("cancelled", {"made"})


async def test_a_command_that_was_never_approved_is_not_among_the_last_commands(home):
    async with home.host() as host:
        run = await host.start("RUN true\nASK rm notes.txt")
        receipt = (await host.session("stop", sessionId=run["sessionId"]))["run"]["receipt"]
    assert receipt["lastCommands"] == [{"command": "true", "exitCode": 0}]
    assert receipt["warnings"] == ["1 command was never approved, and did not run."]


async def test_a_kill_during_a_wait_loses_no_evidence_and_leaves_no_draft(home):
    token = home.token()
    with home.serve() as served:
        async with served.host(token) as host:
            run = await host.start("RUN echo agent > made\nASK rm notes.txt")
        [journal] = home.state.rglob("timeline.jsonl")
        until(lambda: '"waiting"' in journal.read_text())
        sh(home.shop, "echo mine > before")
        served.kill()
    sh(home.shop, "echo mine > after")
    (home.state / "at-work/.run_draft").touch()
    async with home.host() as host:
        receipt = (await host.call("get", id=run["id"]))["run"]["receipt"]
        assert authors(receipt) == ({"made"}, {"before", "after"})
        assert [each["command"] for each in receipt["lastCommands"]] == ["echo agent > made"]
        assert authors(await host.session("revert", runId=run["id"])) == ({"made"}, set())
    assert list((home.state / "at-work").iterdir()) == []


async def _closed_short_of(home, host, monkeypatch, code):
    """A run whose closing snapshot fails with that error, until `monkeypatch` is undone."""

    def exhausted(*arguments, **options):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(capture, "compare", exhausted)
    run = await host.start("WRITE made agent\nSAY done")
    assert (run["status"], run["result"]) == ("completed", "done")
    assert os.strerror(code) in run["receipt"]["warnings"][0] and "files" not in run["receipt"]
    assert (await host.refusal("revert", runId=run["id"]))["code"] == "busy"
    sh(home.shop, "echo mine > photo")
    return run


async def _check_finished(home, host, run):
    await turns.until(lambda: not [*home.state.glob("at-work/*"), *home.state.glob("sessions/*/snapshots/open/*")])
    receipt = (await host.call("get", id=run["id"]))["run"]["receipt"]
    assert authors(receipt) == ({"made"}, {"photo"}) and "could only be taken later" in receipt["warnings"][0]
    assert [each["id"] for each in (await host.call("list", path="made"))["runs"]] == [run["id"]]
    for subject in (run["id"], run["sessionId"]):
        assert "+agent" in (await host.call("get", id=subject, part="diff"))["text"]
    assert authors(await host.session("revert", runId=run["id"])) == ({"made"}, set())


async def test_a_receipt_is_finished_once_the_disk_has_room_again(home, monkeypatch):
    async with home.host() as host:
        run = await _closed_short_of(home, host, monkeypatch, errno.ENOSPC)
        monkeypatch.undo()
        await _check_finished(home, host, run)


async def test_a_receipt_that_ran_out_of_descriptors_is_finished_after_a_restart(home, monkeypatch):
    async with home.host() as host:
        run = await _closed_short_of(home, host, monkeypatch, errno.EMFILE)
    monkeypatch.undo()
    async with home.host() as host:
        await _check_finished(home, host, run)


async def test_the_same_start_after_a_revert_or_a_discard_is_a_new_run(home):
    async with home.host() as host:
        for undo, options in (("revert", {}), ("discard", {"isolation": "worktree"})):
            first = await host.start(f"WRITE {undo} x", **options)
            assert (await host.start(f"WRITE {undo} x", **options))["id"] == first["id"]
            await host.session(
                undo, **{"runId": first["id"]} if undo == "revert" else {"sessionId": first["sessionId"]}
            )
            again = await host.start(f"WRITE {undo} x", **options)
            assert again["id"] != first["id"] and authors(again["receipt"]) == ({undo}, set())
    assert (home.shop / "revert").exists()


@pytest.mark.real_cli
@pytest.mark.parametrize("name", CLIS)
async def test_each_cli_is_told_apart_from_its_user(home, model, name):
    home.add_cli(name, model)
    home.config["workspaces"]["shop"]["allow"] = ["touch *"]
    script = (
        f"RUN touch one\nWRITE {home.shop}/two x\nRUN sh -c 'seq 3 | split -l1; echo agent >> src/app.py'\nSAY done"
    )
    async with home.host() as host:
        run = await host.start(script, name)
        while "split" not in run["pending"][0].get("command", ""):
            run = await host.respond(run, "allow")
        sh(home.shop, "echo mine > photo; sed -i.log 1s/1/mine/ src/app.py")
        run = await host.respond(run, "allow")
        assert authors(run["receipt"]) == ({"one", "two", "xaa", "xab", "xac", "src/app.py"}, {"photo"})
        await host.session("revert", runId=run["id"])
    assert sh(home.shop, "git status --porcelain; git diff --numstat") == "M src/app.py\n?? photo\n1\t1\tsrc/app.py"
