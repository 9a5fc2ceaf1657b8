"""A host cannot tell `turnlog record` from its server, whatever becomes of the recording."""

import os
import signal
import subprocess
import sys

import pytest

from tests.reliability.watching import is_alive
from tests.server.relay.relayed import PUPPET, own_store, part_of, puppet, runs_in, started
from tests.support.server import PATIENCE, TURNLOG, until
from turnlog.model.records import Part
from turnlog.server.relay import tap
from turnlog.server.relay.frames import READ_BYTES, Frame, FrameReader, Options
from turnlog.server.relay.lines import LINE_BYTES

JUNK = (
    b'hello\r\n\n\xff\x00{"id": 1, "method": "x"}\n[1, {}]\n'
    + b"[" * 9000
    + b"\n"
    + b"y" * 2 * LINE_BYTES
    + b"\n{ no end"
)


@pytest.mark.parametrize("flags", [(), ("--tools",)])
def test_the_same_bytes_pass_both_ways_with_stderr_and_the_exit_code(home, flags):
    script = "printf 'log \\377' >&2; cat; exit 7"
    done = home.command("record", *flags, "sh", "-c", script, input=JUNK, text=False)
    assert (done.returncode, done.stderr, done.stdout == JUNK) == (7, b"log \xff", True)


def test_the_server_gets_its_own_flags_environment_and_folder(home):
    done = home.command("record", "--", "sh", "-c", 'echo "$* $TURNLOG_HOME $(pwd)"', "sh", "--tools", "--", "-h")
    assert done.stdout == f"--tools -- -h {home.state} {home.root}\n"
    assert not (home.state / "turnlog.db").exists()  # nobody spoke to it


@pytest.mark.parametrize("given", [{}, {"LC_CTYPE": "C"}, {"LC_CTYPE": "C.UTF-8"}])
def test_the_locale_that_python_sets_for_itself_does_not_reach_the_server(home, given):
    kept = {name: value for name, value in home.environment.items() if not name.startswith(("LANG", "LC_"))} | given
    done = subprocess.run([*TURNLOG, "record", "env"], env=kept, input="", capture_output=True, text=True, check=True)
    seen = dict(line.split("=", 1) for line in done.stdout.splitlines())
    if sys.platform == "linux":
        assert seen == kept
    else:
        assert seen.items() >= kept.items() - {("LC_CTYPE", "C")}


@pytest.mark.parametrize(("program", "code"), [("no-such-server", 127), ("./shop", 126)])
def test_a_command_that_cannot_start_is_named(home, program, code):
    done = home.command("record", program)
    assert (done.returncode, done.stdout) == (code, "") and f"{program!r} cannot be started" in done.stderr


def test_each_signal_reaches_the_server_and_one_that_ends_it_ends_the_relay(home):
    # Not a shell's trap, which waits for ever if its signal comes just before a `read` blocks.
    script = (
        "import signal as s; caught = {s.SIGINT, s.SIGHUP, s.SIGUSR1}; s.pthread_sigmask(s.SIG_BLOCK, caught)\n"
        "print('ready')\n"
        "while True: print(s.sigwait(caught).name.removeprefix('SIG'))"
    )
    with started(home, sys.executable, "-uc", script) as relayed:
        process = relayed.process
        assert process.stdout.readline() == b"ready\n"
        for name in ("INT", "HUP", "USR1"):
            process.send_signal(signal.Signals[f"SIG{name}"])
            assert process.stdout.readline().decode() == f"{name}\n"
        process.terminate()
        assert process.wait(PATIENCE) == -signal.SIGTERM


def test_an_output_that_the_server_closes_is_closed_for_the_host(home):
    with started(home, "sh", "-c", "exec >&-; read line; exit 3") as relayed:
        assert relayed.process.stdout.read() == b""
        assert relayed.end()[0] == 3


def test_a_host_that_never_reads_stderr_still_gets_replies(home):
    script = "yes >&2 & read line; echo reply; read line"
    with started(home, "sh", "-c", script) as relayed:
        relayed.process.stderr.peek()
        relayed.send("ping", {})
        assert relayed.process.stdout.readline() == b"reply\n"


def test_a_call_keeps_its_stderr_though_the_host_is_slow_to_read_earlier_lines(home):
    with puppet(home) as relayed:
        relayed.text(stderr="." * (READ_BYTES + 10_000))
        relayed.text(stderr="KeyError", fail=True)
        assert relayed.end() == (0, "." * (READ_BYTES + 10_000) + "KeyError")
    with own_store(home) as store:
        logged = [part_of(store, run, Part.STDERR) or "" for run in runs_in(store)]
    assert (logged[1], set(logged[0])) == ("KeyError", {"."})


def test_calls_are_runs_once_it_has_exited_and_a_death_fails_the_open_ones(home):
    home.environment["SHOP_API_KEY"] = "correcthorse"
    home.config["redact"] = [r"ACME-\d+"]
    with puppet(home) as relayed:
        assert relayed.text("greet", text="ACME-47 hello", stderr="key ", variable="SHOP_API_KEY") == "ACME-47 hello"
        assert relayed.text(text="words ", times=LINE_BYTES, fail=True) == "words " * LINE_BYTES
        relayed.begin(hang=True)
        relayed.begin(stderr="!", exit=3)
        assert relayed.end() == (3, "key correcthorse!")
    with own_store(home) as store:
        greet, large, *open_ones = runs_in(store)
        assert (greet.status, greet.name, greet.server, greet.client) == ("completed", "greet", "puppet", "desk")
        assert part_of(store, greet, Part.RESULT) == "[REDACTED] hello"
        assert part_of(store, greet, Part.STDERR) == "key [REDACTED]"
        assert (large.status, large.error.message[:11]) == ("failed", "words words")
        assert [run.error.message for run in open_ones] == ["The server exited with code 3 before it answered."] * 2
    assert list((home.state / "leases").iterdir()) == []


def test_a_kill_leaves_no_child_and_loses_no_call_that_was_answered(home):
    with puppet(home) as relayed:
        until(relayed.recorder)
        relayed.begin(hang=True)
        daemon = int(relayed.text(child=True))
        tree = relayed.tree()
        assert daemon in [each.pid for each in tree]
        relayed.process.kill()
        until(lambda: not any(map(is_alive, tree)))
    with own_store(home) as store:
        assert [run.error and run.error.code for run in runs_in(store)] == ["interrupted", None]


def test_it_never_waits_for_the_recording_and_times_stay_true(home):
    with puppet(home) as relayed:
        (recorder := until(relayed.recorder)).suspend()
        try:
            for _ in range(30):
                assert len(relayed.text(text="x", times=10_000)) == 10_000
            with own_store(home) as store:
                answered = store.now()
        finally:
            recorder.resume()
        assert relayed.end() == (0, "")
    with own_store(home) as store:
        assert [run.status == "completed" and run.finished_at <= answered for run in runs_in(store)] == [True] * 30


@pytest.mark.parametrize(
    ("flags", "config", "saying"),
    [
        (("--database", "mysql://db"), {}, "not one that turnlog knows"),
        (("--database", "/dev/null/history.db"), {}, "cannot be used"),
        (("--tools",), {"retention": "soon"}, "`retention`"),
    ],
)
def test_a_recording_that_cannot_begin_says_why_and_the_server_goes_on(home, flags, config, saying):
    home.config |= config
    with puppet(home, *flags) as relayed:
        if "--tools" in flags:
            assert relayed.ask("tools/call", {"name": "history_list"})["error"]["code"] == -32603
        assert relayed.text(text="still here") == "still here"
        code, stderr = relayed.end()
    assert code == 0 and saying in stderr and "Traceback" not in stderr


def test_the_server_outlives_a_recording_process_that_is_killed(home):
    with puppet(home) as relayed:
        until(relayed.recorder).kill()
        assert [relayed.text(text=text) for text in "ab"] == ["a", "b"]
        code, stderr = relayed.end()
    assert code == 0 and "nothing more is recorded" in stderr


def test_the_backlog_is_bounded_and_what_is_dropped_is_marked(monkeypatch):
    monkeypatch.setattr(tap, "BACKLOG_BYTES", 200_000)
    stalled = tap.Tap(Options(["server"]))
    taken = [stalled.add(kind, bytes(50_000)) for kind in [Frame.STDERR] * 8 + [Frame.CLIENT] * 8 + [Frame.EXIT]]
    reader = subprocess.Popen(["cat"], stdin=stalled._reader, stdout=subprocess.PIPE)
    os.close(stalled._reader)
    monkeypatch.setattr(stalled, "_launch", lambda: None)
    stalled.replied.set()
    stalled.start(None)
    with reader:
        frames = iter(FrameReader(reader.stdout.fileno()))
        got = [(kind, len(data) == 50_000) for kind, data in (next(frames) for _ in range(sum(taken) + 2))]
        stalled.close()
    assert sum(taken) < 8
    kinds = [(Frame.STDERR, True), (Frame.STDERR, False), (Frame.CLIENT, True), (Frame.GAP, False), (Frame.EXIT, True)]
    assert list(dict.fromkeys(got)) == kinds


def test_the_relay_imports_nothing_slow(home):
    command = [sys.executable, "-X", "importtime", "-m", "turnlog", "record", "--tools", "--", *PUPPET]
    done = subprocess.run(command, env=home.environment | {"TURNLOG_RETENTION": "?"}, input=b"", capture_output=True)
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.decode().splitlines()}
    assert "click" in loaded
    assert not loaded & {"mcp", "sqlalchemy", "pydantic", "pydantic_core", "anyio", "asyncio", "psutil", "re2"}
