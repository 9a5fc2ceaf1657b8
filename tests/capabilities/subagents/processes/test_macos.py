"""With no subreaper, and no environment to read for the system's own programs."""

import os
import shlex
import socket
import subprocess
import sys
import time

import psutil
import pytest

from tests.support import macos
from tests.support.turns import alive, until
from turnlog.capabilities.subagents.admission.callers import run_above, run_behind
from turnlog.capabilities.subagents.processes import guard
from turnlog.capabilities.subagents.processes.survivors import RUN_VARIABLE, processes_of, run_of, sessions_of
from turnlog.capabilities.subagents.providers.pi.sessions import may_be_open
from turnlog.capabilities.subagents.providers.registry import PROVIDERS
from turnlog.capabilities.subagents.providers.terminals import named_by_a_process
from turnlog.model.records import Native

from .trees import STUBBORN, announced, shell

HIDDEN = "(sleep 300 & echo $!)"
IN_OWN_SESSION = shlex.join([sys.executable, "-c", "import os, sys; os.setsid(); os.execvp('sh', ['sh', *sys.argv])"])


@pytest.fixture(autouse=True)
def samples(monkeypatch, tmp_path):
    """How often the guard has started `ps`."""
    macos.force(monkeypatch.setattr)
    (counter := tmp_path / "samples").touch()
    return lambda: counter.stat().st_size


async def sampled(samples):
    """Until a whole sample has been taken."""
    before = samples()
    await until(lambda: samples() > before + 1)


async def test_the_guard_pauses_between_its_samples_also_while_it_ends_a_tree(tmp_path, run_id, samples):
    started = time.monotonic()
    async with shell(STUBBORN, tmp_path, run_id) as process:
        await announced(process, 1)
        await sampled(samples)
        watching, stopped = samples(), time.monotonic()
        assert watching <= (stopped - started) / 0.5
    assert samples() - watching <= 6 + (time.monotonic() - stopped) / 0.05


async def test_a_hidden_orphan_is_found_by_the_programs_session(tmp_path, run_id):
    async with shell(f"{HIDDEN}; read line", tmp_path, run_id) as process:
        (orphan,) = await announced(process, 1)
        process.stdin.close()
        await process.exit_code()
    assert not alive(orphan)


@pytest.mark.parametrize("guard_killed", [False, True])
async def test_a_hidden_orphan_is_found_by_the_session_of_a_shell_that_was_seen(
    tmp_path, run_id, samples, guard_killed
):
    command = f"{IN_OWN_SESSION} {shlex.quote(f'echo $$; read line; {HIDDEN}')}"
    async with shell(f"{command}; echo $$; exec sleep 300", tmp_path, run_id) as process:
        await announced(process, 1)
        await sampled(samples)
        await process.stdin.write(b"go\n")
        tree = await announced(process, 2)
        if guard_killed:
            await sampled(samples)
            process._guard.kill()
            assert await process.exit_code() is None
        assert list(map(run_of, tree)) == [None, None]
    assert not any(map(alive, tree))


@pytest.mark.parametrize(("misses", "found"), [(1, {12}), (2, set())])
def test_a_session_is_forgotten_only_when_two_listings_show_nobody_in_it(monkeypatch, misses, found):
    program, stranger = {10: {9, 10}}, {2: {1}}
    listings = iter([program | {11: {10, 11}}, *[stranger] * misses, {12: {1, 11}}])
    monkeypatch.setattr(guard, "_LINUX", False)
    monkeypatch.setattr(guard, "_links_by_ps", lambda: next(listings))
    tree = guard._Tree(10, os.open(os.devnull, os.O_WRONLY))

    assert [tree.members() for _ in range(misses + 2)] == [{10, 11}, *[set()] * misses, found]
    os.close(tree._status)


def test_a_marked_process_takes_no_stranger_of_its_session_along(run_id):
    sleeper = [sys.executable, "-c", "print(flush=True); input()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(sleeper, env={RUN_VARIABLE: run_id}, **pipes) as marked:
        marked.stdout.readline()
        assert processes_of({run_id}) == {psutil.Process(marked.pid): run_id}
        marked.communicate(b"\n")


def test_a_number_that_a_later_process_was_given_names_no_session():
    born = psutil.Process().create_time()
    assert sessions_of([os.getpid()], seen_at=born) == {os.getsid(0)}
    assert sessions_of([os.getpid()], seen_at=born - 1) == set()


async def test_an_agent_is_known_by_a_connection_of_its_unmarked_orphan(tmp_path, run_id):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import os, socket, time; link = socket.create_connection({server.getsockname()}); print(os.getpid())"
        caller = shlex.join(["env", "-i", sys.executable, "-uc", f"{code}; time.sleep(300)"])
        async with shell(f"({caller} &); exec sleep 300", tmp_path, run_id) as process:
            await announced(process, 1)
            link, (_, port) = server.accept()
            with link:
                assert run_behind(port, {run_id, "run_other"}) == run_id
                assert run_behind(port, {"run_other"}) is None


def test_a_process_that_psutil_fails_to_read_fails_no_search(tmp_path):
    (log := tmp_path / "session.jsonl").write_text(f'{{"cwd": "{tmp_path}"}}\n')
    native = Native(os.urandom(8).hex(), str(log))
    assert run_of(psutil.Process(1)) is run_above() is None
    assert not may_be_open(native) and not named_by_a_process(native, PROVIDERS["codex"])
