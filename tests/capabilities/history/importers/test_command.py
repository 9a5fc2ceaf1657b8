"""`turnlog import` and `auto_import`, as their users meet them."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress

import anyio
import psutil
import pytest

from tests.capabilities.history.importers.history import History, counts
from tests.capabilities.history.importers.logs import (
    FORMATS,
    SAMPLES,
    T0,
    Claude,
    Copilot,
    conversation,
    opencode_database,
)
from tests.support.server import PATIENCE, TURNLOG, until
from turnlog.capabilities.history.importers.engine import ImportOptions
from turnlog.server.wiring.importing import keep_importing, run_import
from turnlog.server.wiring.stores import opened_store
from turnlog.storage.folders import StateFolder
from turnlog.storage.leases import locked

STORES = {
    "claude": ("CLAUDE_CONFIG_DIR", ".claude", "projects/p/s1.jsonl"),
    "codex": ("CODEX_HOME", ".codex", "archived_sessions/rollout.jsonl"),
    "pi": ("PI_CODING_AGENT_DIR", ".pi/agent", "sessions/p/s1.jsonl"),
    "gemini": ("GEMINI_CLI_HOME", "", ".gemini/tmp/p/chats/session.jsonl"),
    "copilot": ("COPILOT_HOME", ".copilot", "session-state/s1/events.jsonl"),
    "opencode": ("XDG_DATA_HOME", ".local/share", "opencode/opencode.db"),
}


def keep(log, provider, root):
    path = root / STORES[provider][2]
    if provider != "opencode":
        return log.write(path)
    with opencode_database(path) as database:
        log.store(database)
    return path


def keep_at_home(home, log, provider="claude"):
    return keep(log, provider, home.root / "home" / STORES[provider][1])


def imported(home, **options):
    settings = home.settings()
    with opened_store(settings) as store:
        return run_import(settings, store, ImportOptions(**options))


@pytest.mark.parametrize("where", ["default", "variable", "provider's env"])
def test_each_clis_store_is_found(home, where):
    for provider, (variable, _, _) in STORES.items():
        if where == "default":
            keep_at_home(home, conversation(provider), provider)
            continue
        keep(conversation(provider), provider, home.root / provider)
        variables = {variable: str(home.root / provider)}
        if where == "variable":
            home.environment |= variables
        else:
            home.config["providers"][provider] = {"env": variables}

    assert imported(home, providers=["pi"], dry_run=True).added_by_provider == {"pi": 3}
    summary = imported(home)
    assert (summary.added_by_provider, summary.problems) == (dict.fromkeys(FORMATS, 3), {})


def test_the_command_says_who_can_read_it_what_came_and_what_was_skipped(home):
    path = keep_at_home(home, conversation("claude").add({"type": "\x1b[31m"}, {"type": "\x1b[31m"}))
    keep_at_home(home, conversation("pi"), "pi")

    done = home.command("import", "--provider", "Claude", "--since", "2025-06-15")

    assert done.returncode == 0
    assert "history:read" in done.stderr and "import_exclude" in done.stderr
    assert done.stdout.splitlines() == [
        "Imported 3 runs (claude 3) with 1 tool call in 1 session.",
        "Read 1 log; 0 had not changed.",
        "Skipped 0 files and 2 lines:",
        f"  {path}:9: unknown row type '\\x1b[31m' (and 1 more line)",
    ]
    summary = json.loads(home.command("import", "--json", "--dry-run", "--reparse").stdout)
    assert (summary["dryRun"], summary["runs"]["added"], summary["runs"]["updated"]) == (True, 3, 3)
    assert summary["skipped"] == [{"file": str(path), "line": 9, "count": 2, "reason": "unknown row type '\\x1b[31m'"}]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["missing.jsonl"], "There is no file or folder at 'missing.jsonl'"),
        (["--provider", "cladue"], "Did you mean 'claude'?"),
        (["--since", "01/02/2025"], "is ambiguous"),
        (["turnlog/config.toml"], "config.toml: not a log of any CLI"),
    ],
)
def test_bad_input_is_named(home, arguments, said):
    done = home.command("import", *arguments)

    assert done.returncode == 1 and said in done.stdout + done.stderr and "Traceback" not in done.stderr


def test_an_import_of_nothing_new_loads_no_driver_and_collects_no_loaded_module(home):
    del home.config["providers"]
    keep_at_home(home, conversation("claude"))
    imported(home)
    program = (
        "import gc, sys, turnlog.cli as c; c.main(['import'], standalone_mode=False);"
        "print(gc.isenabled(), gc.get_freeze_count(), *sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], env=home.environment, capture_output=True, text=True)

    collecting, frozen, *modules = done.stdout.splitlines()[-1].split()
    unwanted = r"mcp|rich|psutil|alembic|.*\.(retention|preparation|providers\.(base|common|\w+\.\w+))"
    assert "1 had not changed" in done.stdout and not [name for name in modules if re.match(unwanted, name)]
    assert collecting == "True" and int(frozen) > 10_000


def test_a_terminal_gets_a_progress_bar(home):
    keep_at_home(home, conversation("claude"))
    home.environment["TERM"] = "xterm"
    ours, theirs = pty.openpty()
    home.command("import", capture_output=False, stdout=subprocess.DEVNULL, stderr=theirs)
    os.close(theirs)
    shown = b""
    with os.fdopen(ours, "rb", buffering=0) as terminal, suppress(OSError):
        while chunk := terminal.read(4096):
            shown += chunk

    assert b"Importing" in shown and b"kB" in shown


def test_an_import_that_is_killed_is_completed_by_the_next(home):
    log = Claude()
    for number in range(2500):
        log.user(f"turn {number}").call(f"c{number}", "true").result(f"c{number}", "").say("done")
    keep_at_home(home, log)
    with opened_store(home.settings()) as store:
        history = History(store, None)
        with subprocess.Popen([*TURNLOG, "import"], env=home.environment, stderr=subprocess.DEVNULL) as process:
            until(history.sessions, "the first batch")
            process.kill()
        assert process.returncode == -signal.SIGKILL

        summary = counts(imported(home))

        assert summary["known"] + summary["added"] == len(history.runs()) == len(history.calls()) == 2500
        assert (history.leaves(), history.sessions()[0].revision) == (["turn 2499"], 2500)


@pytest.mark.parametrize("database", [None, "memory://"])
async def test_new_turns_are_picked_up_again_and_again(home, database):
    settings, log = home.settings(database_url=database), Claude()
    with opened_store(settings) as store, anyio.fail_after(PATIENCE):
        history = History(store, None)
        async with anyio.create_task_group() as group:
            group.start_soon(keep_importing, settings, store, StateFolder(home.state).machine_id(), 0.05)
            for prompt in ("first", "second"):
                keep_at_home(home, log.turn(prompt))
                await anyio.to_thread.run_sync(until, lambda prompt=prompt: history.leaves() == [prompt])
            group.cancel_scope.cancel()

        assert history.parents() == {"first": None, "second": "first"}


async def test_serve_imports_by_itself_but_not_what_is_excluded(home):
    home.config |= {"auto_import": True, "import_exclude": [home.root / "private"]}
    keep_at_home(home, Claude(folder=str(home.shop)).turn("billing bug"))
    keep_at_home(home, FORMATS["pi"](folder=str(home.root / "private/diary")).turn("billing bug"), "pi")

    async with home.host() as host:
        await anyio.to_thread.run_sync(until, History(host.runtime.store, None).runs)
        (run,) = (await host.call("list", query="billing"))["runs"]
        session = (await host.call("get", id=run["sessionId"]))["session"]

    assert (run["trigger"], run["provider"], run["workspace"]) == ("import", "claude", "shop")
    assert session["resumeCommand"] == f"cd {home.shop} && claude --resume s1"


async def test_a_history_in_memory_imports_as_its_own_machine(home):
    home.config |= {"auto_import": True, "database_url": "memory://"}
    keep_at_home(home, Claude(folder=str(home.shop)).turn("the word is marzipan"))

    async with home.host() as host:
        (session,) = await anyio.to_thread.run_sync(until, History(host.runtime.store, None).sessions)
        assert session.machine_id == host.runtime.state.machine_id()
        (first,) = (await host.call("list"))["runs"]
        assert (await host.resume(first, "SEEN marzipan", target="standin"))["result"] == "yes"


async def test_an_imported_session_is_handed_over_in_its_own_folder_if_that_lies_in_a_workspace(home):
    (inside := home.shop / "billing").mkdir()
    (outside := home.root / "elsewhere").mkdir()
    keep_at_home(home, Claude(folder=str(inside)).turn("the word is marzipan"))
    keep_at_home(home, FORMATS["pi"](at=T0 + 60_000, folder=str(outside)).turn("go"), "pi")
    await anyio.to_thread.run_sync(imported, home)

    async with home.host() as host:
        ours, other = (await host.call("list", order="asc"))["runs"]
        run = await host.resume(ours, "RUN pwd\nSEEN marzipan", target="standin")
        (call,) = (await host.call("listToolCalls", runId=run["id"]))["toolCalls"]
        refusal = await host.refusal("resume", sessionId=other["sessionId"], prompt="SAY hi", target="standin")

    assert (run["result"], run["context"], run["parentRunId"]) == ("yes", "digest", ours["id"])
    assert call["result"].strip() == str(inside)
    assert str(outside) in refusal["message"] and "[workspaces." in refusal["message"]


def test_a_pass_has_a_process_of_its_own_that_ends_with_a_killed_serve(home):
    home.config["auto_import"] = True
    keep_at_home(home, conversation("claude"))

    def passes(server):
        with suppress(psutil.Error):
            children = psutil.Process(server.process.pid).children()
            return [
                child for child in children if "turnlog.server.wiring.importing" in child.cmdline() and child.nice() > 0
            ]

    # Holding the lock keeps the pass waiting.
    with locked(home.state / "locks/import.lock"), home.serve() as server:
        (child,) = until(lambda: passes(server), "the pass to begin")
        server.kill()

        def ended():
            with suppress(psutil.NoSuchProcess):
                return child.status() == psutil.STATUS_ZOMBIE
            return True

        until(ended, "the pass to end")


def test_an_import_says_that_it_waits_for_another_and_goes_on_when_that_ends(home):
    keep_at_home(home, conversation("claude"))
    settings = home.settings()
    with opened_store(settings) as store, ExitStack() as other:
        other.enter_context(locked(home.state / "locks/import.lock"))
        assert counts(run_import(settings, store, ImportOptions(), waiting=other.close))["added"]
        run_import(settings, store, ImportOptions(), waiting=lambda: pytest.fail("the lock was kept"))


async def test_the_tools_show_no_false_duration_and_count_a_sessions_own_tokens_once(home):
    keep_at_home(home, Claude().add(*map(json.loads, (SAMPLES / "claude-restamped.jsonl").read_text().splitlines())))
    log = Copilot()
    for prompt in ("first", "second"):
        log.user(prompt).row("assistant.message", content="done", outputTokens=15)
    totals = {"inputTokens": 9000, "cacheReadTokens": 4000, "outputTokens": 30}
    keep_at_home(home, log.row("session.shutdown", modelMetrics={"m": {"usage": totals}}), "copilot")
    imported(home)

    async with home.host() as host:
        claude, copilot = (await host.call("list", groupBy="provider", order="asc"))["groups"]
        restamped = (await host.call("list", provider="claude"))["runs"][0]
        run = (await host.call("get", id=restamped["id"]))["run"]
        turns = (await host.call("list", provider="copilot"))["runs"]
        session = (await host.call("get", id=turns[0]["sessionId"]))["session"]

    assert not {"durationMs", "finishedAt", "lastActivityAt"} & {*claude, *restamped, *run}
    assert copilot["usage"] == session["usage"] == {"inputTokens": 9000, "cachedTokens": 4000, "outputTokens": 30}
    assert [turn["usage"] for turn in turns] == [{"outputTokens": 15}] * 2
