"""A trivial turn on the pinned CLIs and the scripted model, in a git repository, against their one-shot modes."""

import subprocess
from functools import partial

from tests.capabilities.subagents.files.machine import REPOSITORY, sh
from tests.support import scripted_model
from tests.support.agents import pinned

from . import servers
from .figures import Figure, medians, timed

_PROMPT, _ANSWER = "SAY pong", "pong"
_DIRECT = {"claude": ("Claude Code", "-p"), "codex": ("Codex", "exec")}


def _delegated(wire, name):
    run = wire.turn(_PROMPT, name)
    assert run["result"] == _ANSWER and run["receipt"]["files"] == [], run


def _direct(home, name):
    environment = home.environment | home.config["providers"][name]["env"]
    command = [pinned(name), _DIRECT[name][1], _PROMPT]
    done = subprocess.run(command, cwd=home.shop, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    assert done.stdout.decode().strip() == _ANSWER, done


def figures(bench):
    home = servers.home_on(bench.folder())
    sh(home.shop, REPOSITORY)
    with scripted_model.serve() as model:
        for name in _DIRECT:
            home.add_cli(name, model)
        with servers.turnlog(home) as server:
            for name, (label, mode) in _DIRECT.items():
                ours, direct = medians(
                    bench.size.starts,
                    partial(timed, _delegated, server.wire, name),
                    partial(timed, _direct, home, name),
                )
                yield Figure(f"A trivial turn on {label}, against `{name} {mode}`", ours, "s", direct, 1.4)
