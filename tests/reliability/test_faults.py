"""A fault of the disk or the database is a clear error on what it touches, and service returns without a restart."""

import asyncio
import errno
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.reliability.watching import (
    LIVE,
    attachment,
    eventually,
    is_alive,
    is_unchanged,
    leftovers,
    locked,
    soon,
    whole,
)
from tests.support import standin
from tests.support.server import TURNLOG, until
from turnlog.capabilities.subagents.files import Files
from turnlog.model.access import LOCAL_OWNER
from turnlog.storage import crashpoints
from turnlog.storage.folders import private_folder
from turnlog.storage.leases import Role

UNSHARE = shutil.which("unshare")
NEW = {"target": "standin", "prompt": "SAY new"}


def gated(home):
    return f"SAY begun\nWAIT {home.root}/go\nCALLS 2\nSAY done"


async def begun(home, host, **options):
    """A run that ends once the file `go` exists."""
    run = await host.begin(gated(home), **options)
    await host.output_shows(run, "begun")
    return run


async def check_shown_as_completed(host, run):
    run = await host.settled(run)
    assert (run["status"], run["result"], run["toolCallCount"]) == ("completed", "done", 2)
    assert run["id"] in [row["id"] for row in (await host.call("list", status="completed"))["runs"]]
    assert (await host.call("list", status=LIVE))["runs"] == []
    status = await host.session("status", sessionId=run["sessionId"])
    assert (status["session"]["status"], status["run"]["status"]) == ("idle", "completed")
    assert await whole(host, run) == "begun\n[bash] echo 0\n0\n[bash] echo 1\n1\ndone"
    await check_calls(host, run)


async def check_refuses_only_new_work(home, host, run, cause):
    error = await host.refusal("start", **NEW)
    assert (error["code"], error["retryable"], cause in error["message"]) == ("storage_unavailable", True, True)
    assert (await host.begin(gated(home), operationId="gated"))["id"] == run["id"]


async def check_back(home, host, run):
    assert (await host.resume(run, "SEEN done"))["result"] == "yes"
    await check_calls(host, run)
    assert (home.prompts().count(gated(home)), NEW["prompt"] in home.prompts()) == (1, False)


async def check_calls(host, run):
    calls = (await host.call("listToolCalls", runId=run["id"]))["toolCalls"]
    assert [(call["status"], call["result"]) for call in calls] == [("completed", "0\n"), ("completed", "1\n")]
    assert await whole(host, calls[-1], "result") == "1\n"


def is_stored(host, run):
    return not host.runtime.store.get_run(LOCAL_OWNER, run["id"]).live


@contextmanager
def broken_outbox(home):
    outbox = home.state / "outbox"
    shutil.rmtree(outbox, ignore_errors=True)
    outbox.touch()
    yield
    outbox.unlink()


async def test_a_locked_database_delays_the_end_which_every_process_shows_meanwhile(home, host):
    run = await begun(home, host, operationId="gated")
    async with home.host(Role.COMMAND) as other:
        with locked(home):
            await check_refuses_only_new_work(home, host, run, "database")
            (home.root / "go").touch()
            await check_shown_as_completed(host, run)
            await check_shown_as_completed(other, run)
            await check_refuses_only_new_work(home, host, run, "database")
            assert not is_stored(host, run)
    await soon(lambda: is_stored(host, run) and not leftovers(home))
    await check_back(home, host, run)


async def test_the_calls_of_an_end_in_the_outbox_are_listed_as_they_will_be_stored(home, host):
    def said(key, status):
        update = {"sessionUpdate": "tool_call", "toolCallId": key, "title": key, "status": status}
        return f"UPDATE {json.dumps(update)}"

    before = [said("early", "completed"), said("cut", "in_progress"), said("late", "in_progress"), "SAY begun"]
    run = await host.begin("\n".join([*before, f"WAIT {home.root}/go", said("late", "completed"), "CALLS 2"]))
    await host.output_shows(run, "begun")
    filters = [{"runId": run["id"]}, {"sessionId": "ses_other"}, {"status": "running"}, {"status": "cancelled"}]

    async def listings():
        pages, cursor = [await host.call("listToolCalls", **where) for where in filters], None
        while cursor or len(pages) == len(filters):
            pages.append(await host.call("listToolCalls", sessionId=run["sessionId"], limit=2, cursor=cursor))
            cursor = pages[-1].get("nextCursor")
        return [page["toolCalls"] for page in pages]

    with locked(home):
        (home.root / "go").touch()
        await host.settled(run)
        meanwhile = await listings()
    await soon(lambda: is_stored(host, run))
    assert [len(page) for page in meanwhile] == [5, 0, 0, 1, 2, 2, 1]
    assert meanwhile == await listings()


async def test_a_request_is_sealed_with_its_run_in_an_outage_and_searches_say_what_they_lack(home, host):
    run = await host.start("ASK make walrus")
    asked = run["pending"][0]["id"]
    reads = [("list", {"query": "walrus"}), ("list", {"groupBy": "status"}), ("listToolCalls", {"query": "walrus"})]

    async def notes():
        return ["not stored" in (await host.call(tool, **arguments)).get("next", "") for tool, arguments in reads]

    with locked(home):
        assert (await host.session("stop", sessionId=run["sessionId"]))["run"]["status"] == "cancelled"
        assert (await host.call("get", id=asked))["interaction"]["status"] == "cancelled"
        assert await notes() == [True] * 3
    await host.runtime.supervisor.drain()
    assert await notes() == [False] * 3


async def test_a_stop_that_cannot_be_stored_works_in_the_runs_own_process_and_says_so_elsewhere(home, host):
    run = await begun(home, host)
    async with home.host(Role.COMMAND) as other:
        with locked(home):
            assert (await other.refusal("stop", sessionId=run["sessionId"]))["code"] == "storage_unavailable"
            assert (await host.session("stop", sessionId=run["sessionId"]))["run"]["status"] == "cancelled"
            assert home.processes() == []
    await soon(lambda: is_stored(host, run))
    assert (await host.call("get", id=run["id"]))["run"]["status"] == "cancelled"


async def test_strange_files_in_the_outbox_fail_nothing_and_old_drafts_go(home):
    outbox = private_folder(home.state / "outbox")
    for name in ("run_unknown.json", ".old.part", ".new.part"):
        (outbox / name).write_text('{"owner": "lo')
    os.utime(outbox / ".old.part", (0, 0))
    async with home.host() as host:
        assert (await host.start("SAY hi"))["result"] == "hi"
        assert (await host.call("list", status="completed"))["total"] == 1
    assert sorted(path.name for path in outbox.iterdir()) == [".new.part", "run_unknown.json"]


async def test_without_an_outbox_the_end_goes_straight_to_the_database(home, host):
    run = await begun(home, host)
    with broken_outbox(home):
        (home.root / "go").touch()
        await check_shown_as_completed(host, run)
        await check_back(home, host, run)


@pytest.mark.parametrize("back", ["database", "outbox"])
async def test_when_both_fail_the_end_is_kept_for_whichever_returns_first(home, host, back):
    run = await begun(home, host)
    outer, inner = (broken_outbox, locked) if back == "database" else (locked, broken_outbox)
    with outer(home):
        with inner(home):
            (home.root / "go").touch()
            await check_shown_as_completed(host, run)
        await soon(lambda: is_stored(host, run) if back == "database" else list(home.state.glob("outbox/*.json")))
    await check_back(home, host, run)


async def test_a_restart_that_cannot_write_still_tells_the_truth_of_the_dead_runs(home, servers):
    server = servers.start()
    async with server.host(servers.token) as host:
        cut_off = await host.begin("SAY begun\nHANG")
        await host.output_shows(cut_off, "begun")
        run = await begun(home, host)
    servers.arm("outbox")
    (home.root / "go").touch()
    await servers.crash_of(server)

    with ExitStack() as lock:
        lock.enter_context(locked(home))
        async with home.host() as host:
            await check_shown_as_completed(host, run)
            assert (await host.call("get", id=cut_off["id"]))["run"]["error"]["code"] == "interrupted"
            lock.close()
            await soon(lambda: is_stored(host, run) and is_stored(host, cut_off))
            await check_back(home, host, run)


async def test_a_replay_never_revives_a_deleted_run(home, monkeypatch):
    kept = {}

    def keep(point):
        if point == "outbox":
            kept.update({file: file.read_bytes() for file in home.state.glob("outbox/*.json")})

    monkeypatch.setattr(crashpoints, "reached", keep)
    async with home.host() as host:
        await host.session("delete", sessionId=(await host.start("SAY hi"))["sessionId"])
    [(file, ending)] = kept.items()
    file.write_bytes(ending)
    async with home.host() as host:
        assert ((await host.call("list"))["runs"], (await host.session("list"))["sessions"]) == ([], [])
    assert not file.exists()


def test_a_first_start_that_cannot_store_its_password_says_why_in_one_line(home, servers):
    assert servers.token  # so that the database exists
    with locked(home):
        server = servers.launch("impatient")
        until(lambda: not is_alive(server.process))
    [line] = server.log.read_text().splitlines()
    assert line.startswith("Error: The database")


async def test_shutdown_does_not_wait_for_a_database_that_is_away(home, monkeypatch):
    async with home.host() as host:
        idle, run = await host.start("SAY hi"), await begun(home, host)
        perform = Files.perform

        def perform_locked_out(*arguments):
            (home.root / "performing").touch()
            until((home.root / "locked").exists)
            return perform(*arguments)

        monkeypatch.setattr(Files, "perform", perform_locked_out)
        deleting = asyncio.create_task(host.session("delete", sessionId=idle["sessionId"]))
        await soon((home.root / "performing").exists)
        with locked(home):
            (home.root / "locked").touch()
            await host.runtime.supervisor.shut_down()
            assert ((await deleting)["queued"], home.processes()) == (True, [])
    async with home.host() as host:
        assert "shut down" in (await host.call("get", id=run["id"]))["run"]["error"]["message"]

        async def is_deleted():
            return "error" in await host.reply("get", id=idle["id"])

        await eventually(is_deleted)


@contextmanager
def small_disk(home, servers):
    """A server whose state folder is a tmpfs of its own, and what fills that."""
    token, seed = servers.token, home.root / "seed"
    shutil.copytree(home.state, seed)
    script = f'mount -t tmpfs -o size=16m turnlog "{home.state}" && cp -a "{seed}/." "{home.state}" && exec "$@"'
    with home.serve(
        program=(UNSHARE, "-rm", "sh", "-c", f"PATH=$PATH:/usr/bin:/bin; {script}", "sh", *TURNLOG)
    ) as server:
        filler = Path(f"/proc/{server.process.pid}/root{home.state}/filler")

        @contextmanager
        def full():
            with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
                filler.write_bytes(bytes(17 << 20))
            yield
            filler.unlink()

        yield server.host(token), full


@contextmanager
def file_limit(home, servers):
    """The portable kind: no file of the server's can grow."""
    server = servers.start("file_limit")

    def turn(on):
        server.process.send_signal(signal.SIGUSR1)
        until(lambda: (home.root / "limited").exists() == on)

    @contextmanager
    def full():
        turn(True)
        yield
        turn(False)

    yield server.host(servers.token), full


def can_mount():
    probe = [UNSHARE, "-rm", "mount", "-t", "tmpfs", "probe", "/tmp"]
    environment = {"PATH": "/usr/bin:/bin"}
    return bool(UNSHARE) and subprocess.run(probe, env=environment, capture_output=True).returncode == 0


@pytest.mark.parametrize("disk", [file_limit, small_disk] if can_mount() else [file_limit])
async def test_a_full_disk_loses_nothing(home, servers, disk):
    with disk(home, servers) as (connection, full):
        async with connection as host:
            earlier, run = await host.start("SAY earlier"), await begun(home, host, operationId="gated")
            with full():
                await check_refuses_only_new_work(home, host, run, "disk")
                (home.root / "go").touch()
                await check_shown_as_completed(host, run)
                await check_refuses_only_new_work(home, host, run, "disk")
                assert await is_unchanged(host, earlier)
            await check_back(home, host, run)
            await check_shown_as_completed(host, run)


if can_mount():

    def test_delete_and_prune_free_a_disk_that_has_no_free_byte(tmp_path, request):
        script = f'PATH=$PATH:/usr/bin:/bin mount -t tmpfs -o size=24m turnlog "{tmp_path}" && exec "$@"'
        program = [UNSHARE, "-rm", "sh", "-c", script, "sh", sys.executable, "-m", "tests.reliability.full_disk"]
        done = subprocess.run([*program, tmp_path], cwd=request.config.rootpath, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: os.truncate(path, 2)], ids=["missing", "short"])
async def test_a_damaged_log_fails_that_part_alone(home, host, damage):
    run = await begun(home, host)
    [segment] = home.state.glob("turnlog.db-files/logs/*/output.*/*")
    other = await host.start("SAY intact")
    damage(segment)
    (home.root / "go").touch()

    assert (await host.settled(run))["result"] == "done"
    error = (await host.reply("get", id=run["id"], part="output"))["error"]
    assert (error["code"], error["retryable"]) == ("storage_unavailable", False)
    assert str(segment.parent) in error["message"]
    await check_calls(host, run)
    assert await whole(host, other) == "intact"
    assert (await host.resume(run, "SEEN done"))["result"] == "yes"


async def test_a_damaged_attachment_never_reaches_the_agent_and_is_mended_by_sending_it_again(home):
    home.config["max_running"] = 1
    async with home.host() as host:
        await begun(home, host)
        run = await host.begin("SAY read", attachments=[attachment(b"true bytes")])
        [blob] = home.state.glob("turnlog.db-files/blobs/*/*/*")
        blob.write_bytes(b"fake bytes")
        (home.root / "go").touch()
        error = (await host.settled(run))["error"]
        assert (error["code"], "attachment" in error["message"]) == ("storage_unavailable", True)
        assert home.prompts() == [gated(home)]
        assert (await host.resume(run, "SAY read", attachments=[attachment(b"true bytes")]))["result"] == "read"
    [file] = standin.journal(home.root / "standin")[-1]["attachments"]
    assert file["sha256"] == hashlib.sha256(b"true bytes").hexdigest()
