"""The guard, and the conversation around it, with real processes that misbehave."""

import shlex
import signal
import subprocess
import sys

import anyio
import psutil
import pytest

from tests.support import macos
from tests.support.agents import ROOT, SAFE_PATH
from tests.support.turns import Cli, alive, until, write
from turnlog.capabilities.subagents.processes.guarded import guarded
from turnlog.capabilities.subagents.processes.survivors import RUN_VARIABLE, processes_of
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.events import CANCELLED

from .trees import ENVIRONMENT, STUBBORN, announced, shell

_PYTHON = shlex.quote(sys.executable)
_DETACH = "-uc 'import os, time; os.setsid(); print(os.getpid()); time.sleep(300)'"
# Each prints its pid: an orphan in a session of its own, one that has dropped the mark too, and one that is stubborn.
ORPHAN = f"({_PYTHON} {_DETACH} &)"
# Without a subreaper, an orphan that has no mark is found only while it stays in its session.
UNMARKED = f"(env -i {_PYTHON} {_DETACH} &)" if macos.IS_LINUX else "(env -i /bin/sleep 300 & echo $!)"
PARENT = """
import sys, pathlib, anyio
from turnlog.capabilities.subagents.processes.guarded import guarded

async def main():
    async with guarded(["sh", "-c", sys.argv[1]], pathlib.Path("/"), {"PATH": sys.argv[2]}, sys.argv[3]) as process:
        while data := await process.stdout.read():
            print(data.decode(), end="", flush=True)

anyio.run(main)
"""


async def everything(pipe):
    text = b""
    while data := await pipe.read():
        text += data
    return text


async def test_a_program_gets_pipes_exactly_its_environment_and_no_other_descriptor(tmp_path, run_id):
    async with guarded(["env"], tmp_path, ENVIRONMENT, run_id) as process:
        lines = (await everything(process.stdout)).decode().splitlines()
    assert dict(line.split("=", 1) for line in lines) == {**ENVIRONMENT, RUN_VARIABLE: run_id, "PWD": str(tmp_path)}
    async with shell("cat > /dev/stderr; ls /dev/fd/; exit 7", tmp_path, run_id) as process:
        await process.stdin.write(b"\xff\0bytes")
        process.stdin.close()
        assert await everything(process.stderr) == b"\xff\0bytes"
        assert len((await everything(process.stdout)).split()) == 4  # the fourth is the listing's own
        assert await process.exit_code() == 7


async def test_leaving_the_block_ends_the_whole_tree_and_leaks_no_descriptor(tmp_path, run_id):
    descriptors = psutil.Process().num_fds()
    with anyio.CancelScope() as scope:
        async with shell(f"{ORPHAN}; {UNMARKED}; {STUBBORN}", tmp_path, run_id) as process:
            tree = await announced(process, 3)
            scope.cancel()
            await anyio.sleep_forever()
    assert not any(map(alive, tree))
    assert psutil.Process().num_fds() == descriptors


async def test_what_a_program_leaves_behind_is_ended_when_it_exits(tmp_path, run_id):
    async with shell(f"{ORPHAN}; read line", tmp_path, run_id) as process:
        (orphan,) = await announced(process, 1)
        process.stdin.close()
        assert await process.exit_code() == 1
        if not macos.IS_LINUX:  # its guard may never have seen the orphan
            await process.end()
        assert await everything(process.stdout) == b""
        await until(lambda: not alive(orphan))


async def test_nothing_outlives_a_parent_that_is_killed(run_id):
    command = [*macos.PYTHON, "-c", PARENT, f"{ORPHAN}; {UNMARKED}; {STUBBORN}", SAFE_PATH, run_id]
    with subprocess.Popen(command, cwd=ROOT, env=ENVIRONMENT, stdout=subprocess.PIPE) as parent:
        tree = [psutil.Process(int(parent.stdout.readline())) for _ in range(3)]
        tree += psutil.Process(parent.pid).children()
        parent.kill()
    await until(lambda: not any(map(alive, tree)))
    assert not any(map(alive, processes_of({run_id})))


if macos.IS_LINUX:

    async def test_a_program_does_not_work_on_when_its_parent_and_guard_are_killed_together(run_id):
        command = [*macos.PYTHON, "-c", PARENT, "echo $$; exec sleep 300", SAFE_PATH, run_id]
        with subprocess.Popen(command, cwd=ROOT, env=ENVIRONMENT, stdout=subprocess.PIPE) as parent:
            program = psutil.Process(int(parent.stdout.readline()))
            psutil.Process(parent.pid).suspend()
            program.parent().kill()
            parent.kill()
        await until(lambda: not alive(program))


async def test_if_the_guard_is_killed_its_tree_is_found_by_the_mark(tmp_path, run_id):
    async with shell(f"{ORPHAN}; echo $$; exec sleep 300", tmp_path, run_id) as process:
        tree = await announced(process, 2)
        (guard,) = (child for child in psutil.Process().children() if child in processes_of({run_id}))
        guard.send_signal(signal.SIGKILL)
        assert await process.exit_code() is None
    assert not any(map(alive, tree))


@pytest.mark.parametrize(
    ("program", "folder", "cause"),
    [
        ("no-such-cli", ".", "not on PATH"),
        ("./no-such-cli", ".", "No such file"),
        ("./text", ".", "Permission denied"),
        ("sh", "gone", "No such file"),
    ],
)
async def test_a_program_that_cannot_start_is_unavailable(tmp_path, run_id, program, folder, cause):
    write(tmp_path / "text", "")
    with pytest.raises(TurnlogError, match=cause) as caught:
        async with guarded([program], tmp_path / folder, ENVIRONMENT, run_id):
            pytest.fail("it started")
    assert caught.value.code is Code.PROVIDER_UNAVAILABLE


OPENS = """read line; echo '{"type":"control_response","response":{"request_id":"open"}}'; head -c 1 > /dev/null"""
SPEAKS = """echo '{"type":"assistant","message":{"content":[{"type":"text","text":"So far."}]}}'"""
ENDS = """echo '{"type":"result","subtype":"success"}'"""


@pytest.fixture
def impostor(tmp_path, model):
    """A shell script in Claude Code's place, which opens and speaks, and then does as it is told."""

    def turn(rest, prompt="Hello"):
        return cli.turn(prompt, command=("sh", "-c", f"{OPENS}; {SPEAKS}; {rest}", "sh"))

    cli = Cli("claude", tmp_path, model)
    return turn


@pytest.mark.parametrize(
    ("rest", "code", "cause"),
    [
        ("exit 0", Code.PROVIDER_ERROR, "exited with 0"),
        ("echo out of memory >&2; kill -9 $$", Code.PROVIDER_ERROR, "signal 9 before the turn ended. It said: out of"),
        ("""printf '{"type":"result","sub'; exit 1""", Code.PROVIDER_ERROR, "exited with 1"),
        ("exec >&-; read line; sleep 300", Code.PROVIDER_ERROR, "before the turn ended"),
        ("cat /dev/zero", Code.LIMIT_EXCEEDED, "64 MiB"),
    ],
)
async def test_a_cli_that_goes_wrong_fails_the_turn_and_keeps_what_came_before(impostor, rest, code, cause):
    turn = await impostor(rest).play()
    assert (turn.error.code, turn.answer) == (code, "So far.")
    assert cause in turn.error.message


async def test_lines_that_are_no_messages_are_logged_and_a_bad_exit_after_the_end_changes_nothing(impostor):
    turn = await impostor(rf"printf 'Update available\n\377\000\n[1]\n'; {ENDS}; exit 3").play()
    assert (turn.status, turn.answer) == ("completed", "So far.")
    assert turn.stderr.count("[not a protocol message]") == 3


async def test_a_cli_that_neither_reads_nor_obeys_is_stopped(impostor):
    async def stop(turn):
        await until((turn.spec.folder / "deaf").exists)
        turn.conversation.abort(CANCELLED)

    turn = await impostor(f"touch deaf; {STUBBORN}", prompt="x" * 1_000_000).play(stop)
    assert (turn.status, turn.answer) == ("cancelled", "So far.")


async def test_a_turn_that_is_stopped_before_it_starts_sends_nothing(impostor):
    turn = impostor(ENDS)
    turn.conversation.abort(CANCELLED)
    assert ((await turn.play()).status, turn.sent) == ("cancelled", False)
