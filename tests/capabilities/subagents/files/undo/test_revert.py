import errno
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.capabilities.subagents.files.machine import COMMIT, LocalMachine, done, listed, refused, sh
from tests.support import stores
from tests.support.stores import OWNER
from turnlog.capabilities.subagents.files.git import repository
from turnlog.capabilities.subagents.files.snapshots import capture
from turnlog.capabilities.subagents.files.snapshots.disk import Disk
from turnlog.model.codec import encode
from turnlog.model.errors import TurnlogError
from turnlog.model.records import Part, ToolKind
from turnlog.model.turns import JobKind
from turnlog.storage import crashpoints
from turnlog.storage.open import open_store

WORK = "echo agent >> notes.txt; rm -r src; mkdir -p new/deep; echo n > new/deep/n; echo z > z"


def test_restores_the_runs_files_and_no_others(machine):
    machine.sh("echo mine >> notes.txt; echo key > key; chmod 600 key")
    before = machine.tree()
    turn = machine.turn(f"{WORK}; rm key")
    machine.sh("echo later > later")
    assert done(machine.revert(turn)) == {
        "key": "added",
        "new/deep/n": "deleted",
        "notes.txt": "modified",
        "src/app.py": "added",
        "z": "deleted",
    }
    assert machine.sh("cat later; rm later") == "later"
    assert machine.tree() == before


def test_is_a_run_that_can_itself_be_reverted(machine):
    turn = machine.turn(WORK)
    after, result = machine.tree(), machine.revert(turn)
    detail = machine.store.get_detail(OWNER, result.run_id, chars=100, calls=0, call_chars=0)
    assert (detail.run.trigger, detail.run.status, detail.run.client) == ("revert", "completed", "tester")
    assert detail.run.trigger_meta == {"revertedRunId": turn.run.id}
    assert detail.receipt.files == result.files
    assert "-agent\n" in stores.text_of(machine.store, result.run_id, Part.DIFF)
    assert machine.store.list_diffs(OWNER, turn.run.session_id)[0].size == 0
    assert done(machine.revert(turn, result.run_id)) == turn.files
    assert machine.tree() == after


def test_is_safe_to_repeat(machine):
    turn = machine.turn(WORK)
    job = machine.job(JobKind.REVERT, turn)
    assert machine.perform(job) == machine.perform(job)
    again = machine.revert(turn)
    assert done(again) == {} and "already reverted" in again.note
    assert len(stores.run_ids(machine.store, trigger=("revert",))) == 1
    assert "changed no files" in machine.revert(machine.turn("true")).note


@pytest.mark.parametrize(
    ("since", "culprit"),
    [
        ("echo mine >> z", "z"),
        ("chmod +x z", "z"),
        ("rm z", "z"),
        ("mkdir src; echo mine > src/app.py", "src/app.py"),
        ("echo mine > src", "src"),
        ("mkdir -p src/app.py; echo mine > src/app.py/a.log", "src/app.py/a.log"),
        ("ln -s ../outside src", "src"),
        ("mv new ../outside/new; ln -s ../outside/new new", "new/deep/n"),
        ("mv z ../outside/z; ln -s ../outside/z z", "z"),
    ],
)
def test_a_conflict_names_the_file_and_touches_nothing(machine, since, culprit):
    turn = machine.turn(WORK)
    machine.sh(f"mkdir ../outside; {since}")
    before, outside = machine.tree(), machine.sh("find ../outside")
    assert repr(culprit) in refused(machine.revert(turn), "conflict")
    assert (machine.tree(), machine.sh("find ../outside")) == (before, outside)


def test_a_symlink_that_the_agent_put_in_a_folders_place_is_not_followed(machine):
    before = machine.tree()
    turn = machine.turn("mkdir ../outside; echo theirs > ../outside/app.py; rm -r src; ln -s ../outside src")
    assert turn.files == {"src": "added", "src/app.py": "deleted"}
    done(machine.revert(turn))
    assert machine.tree() == before
    assert machine.sh("cat ../outside/app.py") == "theirs"


def test_runs_that_overlapped_cannot_be_reverted(machine):
    one, other = machine.begin(), machine.begin()
    machine.end(one, "echo 1 > one")
    machine.end(other, "echo 2 > other")
    assert other.run.id in refused(machine.revert(one), "conflict")
    assert one.run.id in refused(machine.revert(other), "conflict")
    assert machine.sh("cat one other") == "1\n2"


def test_a_run_that_only_read_meanwhile_does_not_stand_in_the_way(machine):
    writer, reader = machine.begin(), machine.begin()
    with reader.call(kind=ToolKind.READ):
        machine.end(writer, "echo x > x")
    assert machine.end(reader).others == {"x"}
    assert done(machine.revert(reader)) == {}
    assert done(machine.revert(writer)) == {"x": "deleted"}


def test_is_busy_while_a_run_is_live_in_the_folder(machine):
    turn = machine.turn("echo x > x")
    live = machine.admit(folder=machine.folder / "src")
    assert live.run.id in refused(machine.revert(turn), "busy")
    machine.end(live)
    assert done(machine.revert(turn)) == {"x": "deleted"}


def test_a_turn_that_begins_meanwhile_waits_for_the_whole_revert(machine, monkeypatch):
    turn, begun = machine.turn(WORK), []
    entered = threading.Event()

    def begin():
        entered.set()
        return machine.begin()

    def meanwhile(point):
        if point == "edits.file" and not begun:
            begun.append(pool.submit(begin))
            entered.wait()
            with pytest.raises(TimeoutError):
                begun[0].result(timeout=0.3)

    monkeypatch.setattr(crashpoints, "reached", meanwhile)
    with ThreadPoolExecutor(1) as pool:
        done(machine.revert(turn))
    assert machine.end(begun[0].result()).files == {}


def test_a_write_that_fails_takes_back_the_others(machine, monkeypatch):
    turn = machine.turn(WORK)
    after, write = machine.tree(), Disk.write

    def full(disk, path, *arguments):
        if path == "src/app.py":
            raise OSError(errno.ENOSPC, "No space left on device")
        write(disk, path, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Disk, "write", full)
        assert "No space left on device. Nothing was changed." in refused(machine.revert(turn), "conflict")
    assert machine.tree() == after
    assert "z" in done(machine.revert(turn))


def test_a_revert_that_cannot_be_recorded_yet_is_not_reported_as_failed(machine):
    before, turn = machine.tree(), machine.turn(WORK)
    job, blocker = machine.job(JobKind.REVERT, turn), machine.state.sessions / turn.run.session_id / "snapshots/jobs"

    with pytest.MonkeyPatch.context() as patch, pytest.raises(TurnlogError, match="cannot be written"):
        patch.setattr(crashpoints, "reached", lambda point: blocker.touch())
        machine.perform(job)
    blocker.unlink()
    assert len(done(machine.perform(job))) == 4
    assert machine.tree() == before


def test_without_git_it_changes_nothing(machine, monkeypatch):
    turn = machine.turn(WORK)
    after = machine.tree()
    monkeypatch.setenv("PATH", str(machine.root))
    assert "git is not installed" in refused(machine.revert(turn), "unsupported")
    assert machine.tree() == after


def test_a_damaged_snapshot_changes_nothing(machine):
    oid = machine.sh("git rev-parse HEAD:src/app.py")
    turn = machine.turn(WORK)
    after = machine.tree()
    [copy] = machine.state.sessions.rglob(oid[2:])
    copy.write_bytes(copy.read_bytes()[:20])
    assert "damaged" in refused(machine.revert(turn), "conflict")
    assert machine.tree() == after


def test_survives_the_users_garbage_collection(machine):
    machine.sh("echo staged > notes.txt; touch -t 202001010000 notes.txt; git add notes.txt")
    oid, turn = machine.sh("git rev-parse :notes.txt"), machine.turn("echo agent > notes.txt")
    machine.sh(f"git add notes.txt; git gc -q --prune=now; ! git cat-file -e {oid}")
    done(machine.revert(turn))
    assert machine.sh("cat notes.txt") == "staged"


def test_contents_collected_during_the_run_are_a_warning_and_a_refusal(machine):
    machine.sh("echo staged > notes.txt; touch -t 202001010000 notes.txt; git add notes.txt")
    turn = machine.turn("echo agent > notes.txt; git add notes.txt; git gc -q --prune=now")
    assert turn.files == {"notes.txt": "modified"} and "could not be snapshotted" in turn.warnings
    assert "'notes.txt'" in refused(machine.revert(turn), "conflict")


@pytest.mark.parametrize("few", [500, 0], ids=["few", "many"])
@pytest.mark.parametrize(
    ("setting", "content"),
    [
        ("git config core.autocrlf true", b"a\r\nb\r\n"),
        ("git config core.autocrlf true", b"a\nb\n"),
        ("echo '* text=auto' > .gitattributes", b"a\r\nb\r\n"),
        ("echo 'f* eol=crlf' > src/.gitattributes", b"a\r\nb\r\n"),
        ("echo 'f* ident' > .gitattributes", b"$Id: abc $\n"),
        ("echo 'f* working-tree-encoding=UTF-16LE' > .gitattributes", "a\nb\n".encode("utf-16-le")),
        ("echo 'src/f* filter=up' > .gitattributes; git config filter.up.clean 'tr a-z A-Z'", b"lower\n"),
    ],
)
def test_conversions_do_not_make_it_inexact(machine, monkeypatch, setting, content, few):
    monkeypatch.setattr(repository, "_FEW", few)
    for name in ("f1", "f2"):
        (machine.folder / "src" / name).write_bytes(content)
    machine.sh(f"{setting}; {COMMIT}")
    before = machine.tree()
    turn = machine.turn("echo other > f1; touch f2", folder=machine.folder / "src")
    assert turn.files == {"f1": "modified"}
    done(machine.revert(turn))
    assert machine.tree() == before


def test_mixed_line_endings_are_restored_or_refused_but_never_guessed(machine, monkeypatch):
    machine.sh(rf"printf 'a\r\nb\n' > mixed; git config core.autocrlf input; {COMMIT}")
    done(machine.revert(machine.turn("echo x > mixed")))
    assert (machine.folder / "mixed").read_bytes() == b"a\r\nb\n"
    machine.sh("touch -t 202001010000 mixed; git add mixed")
    monkeypatch.setattr(repository, "_FEW", 0)
    assert "could not be snapshotted" in refused(machine.revert(machine.turn("echo x > mixed")), "conflict")


def test_large_files(machine, monkeypatch):
    monkeypatch.setattr(capture, "FILE_BYTES", 1000)
    machine.sh(f"seq 1000 > tracked; {COMMIT}; seq 2000 > loose")
    before, turn = machine.tree(), machine.turn("seq 500000 > big; echo x >> tracked")
    after, result = machine.tree(), machine.revert(turn)
    assert listed(result.files) == {"big": "deleted", "tracked": "modified"} and machine.tree() == before
    done(machine.revert(turn, result.run_id))
    assert machine.tree() == after
    assert "'loose'" in refused(machine.revert(machine.turn("echo x >> loose; echo y > y")), "conflict")


def test_runs_without_snapshots(machine):
    turn = machine.end(machine.admit())
    assert "no snapshots" in refused(machine.revert(turn), "unsupported")
    imported = stores.add_run(machine.store, trigger="import", session_id=turn.run.session_id)
    assert "imported" in refused(machine.revert(turn, imported.id), "unsupported")
    refused(machine.revert(turn, "run_missing"), "not_found")


_KILLED = """
import os, signal, sys
from pathlib import Path
from tests.capabilities.subagents.files.machine import LocalMachine
from turnlog.model.codec import decode
from turnlog.model.turns import Job
from turnlog.storage import crashpoints
from turnlog.storage.open import open_store

root, url, job, point, count = sys.argv[1:]
passed = []

def reached(name):
    passed.append(name)
    if passed.count(point) == int(count):
        os.kill(os.getpid(), signal.SIGKILL)

crashpoints.reached = reached
LocalMachine(Path(root), store=open_store(url)).perform(decode(Job, job))
"""


@pytest.mark.parametrize(
    ("point", "count", "then"),
    [
        ("edits.planned", 1, "repeat"),
        ("edits.file", 3, "repeat"),
        ("edits.file", 1, "turn"),
        ("edits.file", 2, "edit"),
        ("edits.finished", 1, "repeat"),
    ],
)
def test_survives_a_kill(machine, request, point, count, then):
    url = f"sqlite:///{machine.root}/turnlog.db"
    machine.store = open_store(url)
    request.addfinalizer(machine.store.close)
    before, turn = machine.tree(), machine.turn(WORK)
    after, job = machine.tree(), machine.job(JobKind.REVERT, turn)
    command = [sys.executable, "-c", _KILLED, machine.root, url, encode(job), point, str(count)]
    assert subprocess.run(command, cwd=request.config.rootpath, check=False).returncode == -signal.SIGKILL
    if point == "edits.file":
        assert machine.tree() not in (before, after)
    if then == "edit":
        machine.sh("echo mine > notes.txt")
        assert "changed meanwhile" in refused(machine.perform(job), "conflict")
        assert machine.tree() == after | {"notes.txt": (after["notes.txt"][0], b"mine\n")}
        return
    if then == "turn":
        begun = machine.begin()
        assert machine.tree() == before
        assert machine.end(begun).files == {}
    assert len(done(machine.perform(job))) == 4
    assert machine.tree() == before
    assert len(stores.run_ids(machine.store, trigger=("revert",))) == 1


_PATHS = st.lists(st.sampled_from(["a", "b c", "ß\n"]), min_size=1, max_size=3).map("/".join)
_CONTENTS = st.sampled_from([b"", b"one\n", b"two\n", b"dos\r\n", b"mixed\r\n\n", b"\0\xff"])
_ACTIONS = st.sampled_from(["write", "write", "write", "remove", "chmod", "link", "move"])
_STEPS = st.lists(st.tuples(_ACTIONS, _PATHS, _PATHS, _CONTENTS), min_size=1, max_size=6)


def _clear(root, name):
    """Make room for a file, whatever is in the way."""
    path = root / name
    for each in reversed([path, *path.parents[: name.count("/")]]):
        if each.is_symlink() or each.is_file():
            each.unlink()
    shutil.rmtree(path, ignore_errors=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _play(root, steps):
    for action, name, other, content in steps:
        files = sorted(Path(folder, each) for folder, _, names in os.walk(root) for each in names)
        files = [path for path in files if ".git" not in str(path.relative_to(root)) and not path.is_symlink()]
        chosen = files[len(other) % len(files)] if files else None
        if action == "link":
            _clear(root, name).symlink_to(other)
        elif action == "write" or chosen is None:
            _clear(root, name).write_bytes(content)
        elif action == "chmod":
            chosen.chmod(chosen.stat().st_mode ^ 0o111)
        else:
            held = chosen.read_bytes()
            chosen.unlink()
            if action == "move":
                _clear(root, name).write_bytes(held)


def _files(machine):
    """git knows no folders, and neither does a receipt."""
    return {path: found for path, found in machine.tree().items() if not found[0].startswith("d")}


@settings(max_examples=40)
@given(st.sampled_from(["plain", "git", "text=auto"]), _STEPS, _STEPS, _STEPS)
def test_gives_back_the_exact_tree_after_random_edits(kind, committed, uncommitted, agents):
    with tempfile.TemporaryDirectory() as root:
        machine = LocalMachine(Path(root).resolve())
        _play(machine.folder, committed)
        if kind != "plain":
            attributes = "* text=auto" if kind == "text=auto" else ""
            sh(machine.folder, f"git init -q --template=; echo '{attributes}' > .gitattributes; {COMMIT}")
        _play(machine.folder, uncommitted)
        before, turn = _files(machine), machine.begin()
        with turn.call():
            _play(machine.folder, agents)
        after, files = _files(machine), machine.end(turn).changes.files
        changed = {path for path in {*before, *after} if before.get(path) != after.get(path)}
        assert {path for file in files for path in (file.path, file.old_path) if path} == changed
        result = machine.revert(turn)
        done(result)
        assert _files(machine) == before
        if changed:
            done(machine.revert(turn, result.run_id))
            assert _files(machine) == after
