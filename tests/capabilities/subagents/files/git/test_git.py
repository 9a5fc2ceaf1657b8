"""Other versions of git, and disks that ignore case."""

import os
import shutil
from pathlib import Path

import pytest

from tests.capabilities.subagents.files.machine import done, refused
from turnlog.model.errors import TurnlogError
from turnlog.storage.folders import real_path

GIT = shutil.which("git")


@pytest.fixture
def wrap_git(machine, monkeypatch):
    """Puts a script in front of git, which runs the real one unless it exits."""

    def wrap(script):
        (program := machine.root / "bin/git").parent.mkdir(exist_ok=True)
        program.write_text(f'#!/bin/sh\n{script}\nexec {GIT} "$@"\n')
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")

    return wrap


def test_an_old_git_gives_no_receipt_and_no_worktree(machine, wrap_git):
    wrap_git('case "$*" in *" version") echo git version 2.30.2; exit;; esac')
    turn = machine.turn("echo x > x")
    assert turn.changes.files is None and "git 2.30.2 is too old. Install git 2.32" in turn.warnings
    with pytest.raises(TurnlogError, match="too old"):
        machine.files.check_isolation(machine.folder)
    wrap_git('case "$*" in *" version") echo "git version 2.32.0 (Apple Git-132)"; exit;; esac')
    assert machine.turn("echo y > y").files == {"y": "added"}


async def test_hooks_in_the_configuration_do_not_run(machine, wrap_git):
    """Before 2.54 git runs none, so the script notes each command that would have."""
    ran = machine.root / "ran"
    for name, event in (("lint", "reference-transaction"), ("a=b.c d", "post-index-change"), ("x", "post-checkout")):
        machine.sh(f"git config 'hook.{name}.event' {event}; git config 'hook.{name}.command' 'echo hook >> {ran}'")
    wrap_git(f"""case "$*" in *" worktree "*|*" read-tree "*|*" branch "*)
        for name in lint 'a=b.c d' x; do
            test "$({GIT} -C "$2" config "hook.$name.enabled")" = false || echo "$*" >> {ran}
        done;;
    esac""")
    turn = await machine.isolated("echo x > x")
    assert done(machine.apply(turn)) == {"x": "added"}
    done(machine.delete(turn))
    assert not ran.exists(), ran.read_text()


@pytest.fixture
def other_spelling(machine, monkeypatch):
    """The workspace as `SHOP`, which leads to it as on a disk that ignores case: no listing or resolving shows it."""
    alias = machine.root / "SHOP"
    if not alias.exists():
        alias.symlink_to("shop")
        listing = Path.iterdir
        monkeypatch.setattr(os.path, "realpath", lambda path, strict=False: os.fspath(path))
        monkeypatch.setattr(Path, "iterdir", lambda folder: (each for each in listing(folder) if each != alias))
    return alias


def test_a_path_gets_the_disks_own_spelling(machine, other_spelling):
    assert real_path(other_spelling / "src/missing") == machine.folder / "src/missing"


async def test_a_repository_is_found_by_another_spelling(machine, other_spelling):
    turn = await machine.isolated("echo x > x", folder=other_spelling / "src")
    live = machine.begin()
    assert live.run.id in refused(machine.apply(turn), "busy")
    machine.end(live)
    assert done(machine.apply(turn)) == {"x": "added"} and machine.sh("cat src/x") == "x"
