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

from tests.capabilities.subagents.files.machine import COMMIT, Desk, done, listed, refused, sh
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


def test_restores_the_runs_files_and_no_others(desk):
    desk.sh("echo mine >> notes.txt; echo key > key; chmod 600 key")
    before = desk.tree()
    turn = desk.turn(f"{WORK}; rm key")
    desk.sh("echo later > later")
    assert done(desk.revert(turn)) == {
        "key": "added",
        "new/deep/n": "deleted",
        "notes.txt": "modified",
        "src/app.py": "added",
        "z": "deleted",
    }
    assert desk.sh("cat later; rm later") == "later"
    assert desk.tree() == before


def test_is_a_run_that_can_itself_be_reverted(desk):
    turn = desk.turn(WORK)
    after, result = desk.tree(), desk.revert(turn)
    detail = desk.store.get_detail(OWNER, result.run_id, chars=100, calls=0, call_chars=0)
    assert (detail.run.trigger, detail.run.status, detail.run.client) == ("revert", "completed", "tester")
    assert detail.run.trigger_meta == {"revertedRunId": turn.run.id}
    assert detail.receipt.files == result.files
    assert "-agent\n" in stores.text_of(desk.store, result.run_id, Part.DIFF)
    assert stores.text_of(desk.store, result.run_id, Part.SESSION_DIFF) == ""
    assert done(desk.revert(turn, result.run_id)) == turn.files
    assert desk.tree() == after


def test_is_safe_to_repeat(desk):
    turn = desk.turn(WORK)
    job = desk.job(JobKind.REVERT, turn)
    assert desk.perform(job) == desk.perform(job)
    again = desk.revert(turn)
    assert done(again) == {} and "already reverted" in again.note
    assert len(stores.run_ids(desk.store, trigger=("revert",))) == 1
    assert "changed no files" in desk.revert(desk.turn("true")).note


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
def test_a_conflict_names_the_file_and_touches_nothing(desk, since, culprit):
    turn = desk.turn(WORK)
    desk.sh(f"mkdir ../outside; {since}")
    before, outside = desk.tree(), desk.sh("find ../outside")
    assert repr(culprit) in refused(desk.revert(turn), "conflict")
    assert (desk.tree(), desk.sh("find ../outside")) == (before, outside)


def test_a_symlink_that_the_agent_put_in_a_folders_place_is_not_followed(desk):
    before = desk.tree()
    turn = desk.turn("mkdir ../outside; echo theirs > ../outside/app.py; rm -r src; ln -s ../outside src")
    assert turn.files == {"src": "added", "src/app.py": "deleted"}
    done(desk.revert(turn))
    assert desk.tree() == before
    assert desk.sh("cat ../outside/app.py") == "theirs"


def test_runs_that_overlapped_cannot_be_reverted(desk):
    one, other = desk.begin(), desk.begin()
    desk.end(one, "echo 1 > one")
    desk.end(other, "echo 2 > other")
    assert other.run.id in refused(desk.revert(one), "conflict")
    assert one.run.id in refused(desk.revert(other), "conflict")
    assert desk.sh("cat one other") == "1\n2"


def test_a_run_that_only_read_meanwhile_does_not_stand_in_the_way(desk):
    writer, reader = desk.begin(), desk.begin()
    for turn, kind in ((writer, ToolKind.EDIT), (reader, ToolKind.READ)):
        stores.update(desk.store, turn.run.id, calls=(stores.a_call(turn.run.id, kind=kind),))
    desk.end(writer, "echo x > x")
    desk.end(reader)
    assert writer.run.id in refused(desk.revert(reader), "conflict")
    assert done(desk.revert(writer)) == {"x": "deleted"}


def test_is_busy_while_a_run_is_live_in_the_folder(desk):
    turn = desk.turn("echo x > x")
    live = desk.admit(folder=desk.folder / "src")
    assert live.run.id in refused(desk.revert(turn), "busy")
    desk.end(live)
    assert done(desk.revert(turn)) == {"x": "deleted"}


def test_a_turn_that_begins_meanwhile_waits_for_the_whole_revert(desk, monkeypatch):
    turn, begun = desk.turn(WORK), []
    entered = threading.Event()

    def begin():
        entered.set()
        return desk.begin()

    def meanwhile(point):
        if point == "rewrite.file" and not begun:
            begun.append(pool.submit(begin))
            entered.wait()
            with pytest.raises(TimeoutError):
                begun[0].result(timeout=0.3)

    monkeypatch.setattr(crashpoints, "reached", meanwhile)
    with ThreadPoolExecutor(1) as pool:
        done(desk.revert(turn))
    assert desk.end(begun[0].result()).files == {}


def test_a_write_that_fails_takes_back_the_others(desk, monkeypatch):
    turn = desk.turn(WORK)
    after, write = desk.tree(), Disk.write

    def full(disk, path, *arguments):
        if path == "src/app.py":
            raise OSError(errno.ENOSPC, "No space left on device")
        write(disk, path, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Disk, "write", full)
        assert "No space left on device. Nothing was changed." in refused(desk.revert(turn), "conflict")
    assert desk.tree() == after
    assert "z" in done(desk.revert(turn))


def test_a_revert_that_cannot_be_recorded_yet_is_not_reported_as_failed(desk):
    before, turn = desk.tree(), desk.turn(WORK)
    job, blocker = desk.job(JobKind.REVERT, turn), desk.state.sessions / turn.run.session_id / "snapshots/jobs"

    with pytest.MonkeyPatch.context() as patch, pytest.raises(TurnlogError, match="cannot be written"):
        patch.setattr(crashpoints, "reached", lambda point: blocker.touch())
        desk.perform(job)
    blocker.unlink()
    assert len(done(desk.perform(job))) == 4
    assert desk.tree() == before


def test_without_git_it_changes_nothing(desk, monkeypatch):
    turn = desk.turn(WORK)
    after = desk.tree()
    monkeypatch.setenv("PATH", str(desk.root))
    assert "git is not installed" in refused(desk.revert(turn), "unsupported")
    assert desk.tree() == after


def test_a_damaged_snapshot_changes_nothing(desk):
    oid = desk.sh("git rev-parse HEAD:src/app.py")
    turn = desk.turn(WORK)
    after = desk.tree()
    [copy] = desk.state.sessions.rglob(oid[2:])
    copy.write_bytes(copy.read_bytes()[:20])
    assert "damaged" in refused(desk.revert(turn), "conflict")
    assert desk.tree() == after


def test_survives_the_users_garbage_collection(desk):
    desk.sh("echo staged > notes.txt; touch -t 202001010000 notes.txt; git add notes.txt")
    oid, turn = desk.sh("git rev-parse :notes.txt"), desk.turn("echo agent > notes.txt")
    desk.sh(f"git add notes.txt; git gc -q --prune=now; ! git cat-file -e {oid}")
    done(desk.revert(turn))
    assert desk.sh("cat notes.txt") == "staged"


def test_contents_collected_during_the_run_are_a_warning_and_a_refusal(desk):
    desk.sh("echo staged > notes.txt; touch -t 202001010000 notes.txt; git add notes.txt")
    turn = desk.turn("echo agent > notes.txt; git add notes.txt; git gc -q --prune=now")
    assert turn.files == {"notes.txt": "modified"} and "could not be snapshotted" in turn.warnings
    assert "'notes.txt'" in refused(desk.revert(turn), "conflict")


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
def test_conversions_do_not_make_it_inexact(desk, monkeypatch, setting, content, few):
    monkeypatch.setattr(repository, "_FEW", few)
    for name in ("f1", "f2"):
        (desk.folder / "src" / name).write_bytes(content)
    desk.sh(f"{setting}; {COMMIT}")
    before = desk.tree()
    turn = desk.turn("echo other > f1; touch f2", folder=desk.folder / "src")
    assert turn.files == {"f1": "modified"}
    done(desk.revert(turn))
    assert desk.tree() == before


def test_mixed_line_endings_are_restored_or_refused_but_never_guessed(desk, monkeypatch):
    desk.sh(rf"printf 'a\r\nb\n' > mixed; git config core.autocrlf input; {COMMIT}")
    done(desk.revert(desk.turn("echo x > mixed")))
    assert (desk.folder / "mixed").read_bytes() == b"a\r\nb\n"
    desk.sh("touch -t 202001010000 mixed; git add mixed")
    monkeypatch.setattr(repository, "_FEW", 0)
    assert "could not be snapshotted" in refused(desk.revert(desk.turn("echo x > mixed")), "conflict")


def test_large_files(desk, monkeypatch):
    monkeypatch.setattr(capture, "FILE_BYTES", 1000)
    desk.sh(f"seq 1000 > tracked; {COMMIT}; seq 2000 > loose")
    before, turn = desk.tree(), desk.turn("seq 500000 > big; echo x >> tracked")
    after, result = desk.tree(), desk.revert(turn)
    assert listed(result.files) == {"big": "deleted", "tracked": "modified"} and desk.tree() == before
    done(desk.revert(turn, result.run_id))
    assert desk.tree() == after
    assert "'loose'" in refused(desk.revert(desk.turn("echo x >> loose; echo y > y")), "conflict")


def test_runs_without_snapshots(desk):
    turn = desk.end(desk.admit())
    assert "no snapshots" in refused(desk.revert(turn), "unsupported")
    imported = stores.add_run(desk.store, trigger="import", session_id=turn.run.session_id)
    assert "imported" in refused(desk.revert(turn, imported.id), "unsupported")
    refused(desk.revert(turn, "run_missing"), "not_found")


_KILLED = """
import os, signal, sys
from pathlib import Path
from tests.capabilities.subagents.files.machine import Desk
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
Desk(Path(root), store=open_store(url)).perform(decode(Job, job))
"""


@pytest.mark.parametrize(
    ("point", "count", "then"),
    [
        ("rewrite.planned", 1, "repeat"),
        ("rewrite.file", 3, "repeat"),
        ("rewrite.file", 1, "turn"),
        ("rewrite.file", 2, "edit"),
        ("rewrite.finished", 1, "repeat"),
    ],
)
def test_survives_a_kill(desk, request, point, count, then):
    url = f"sqlite:///{desk.root}/turnlog.db"
    desk.store = open_store(url)
    request.addfinalizer(desk.store.close)
    before, turn = desk.tree(), desk.turn(WORK)
    after, job = desk.tree(), desk.job(JobKind.REVERT, turn)
    command = [sys.executable, "-c", _KILLED, desk.root, url, encode(job), point, str(count)]
    assert subprocess.run(command, cwd=request.config.rootpath, check=False).returncode == -signal.SIGKILL
    if point == "rewrite.file":
        assert desk.tree() not in (before, after)
    if then == "edit":
        desk.sh("echo mine > notes.txt")
        assert "changed meanwhile" in refused(desk.perform(job), "conflict")
        assert desk.tree() == after | {"notes.txt": (after["notes.txt"][0], b"mine\n")}
        return
    if then == "turn":
        begun = desk.begin()
        assert desk.tree() == before
        assert desk.end(begun).files == {}
    assert len(done(desk.perform(job))) == 4
    assert desk.tree() == before
    assert len(stores.run_ids(desk.store, trigger=("revert",))) == 1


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


def _files(desk):
    """git knows no folders, and neither does a receipt."""
    return {path: found for path, found in desk.tree().items() if not found[0].startswith("d")}


@settings(max_examples=40)
@given(st.sampled_from(["plain", "git", "text=auto"]), _STEPS, _STEPS, _STEPS)
def test_gives_back_the_exact_tree_after_random_edits(kind, committed, uncommitted, agents):
    with tempfile.TemporaryDirectory() as root:
        desk = Desk(Path(root).resolve())
        _play(desk.folder, committed)
        if kind != "plain":
            attributes = "* text=auto" if kind == "text=auto" else ""
            sh(desk.folder, f"git init -q --template=; echo '{attributes}' > .gitattributes; {COMMIT}")
        _play(desk.folder, uncommitted)
        before, turn = _files(desk), desk.begin()
        _play(desk.folder, agents)
        after, files = _files(desk), desk.end(turn).changes.files
        changed = {path for path in {*before, *after} if before.get(path) != after.get(path)}
        assert {path for file in files for path in (file.path, file.old_path) if path} == changed
        result = desk.revert(turn)
        done(result)
        assert _files(desk) == before
        if changed:
            done(desk.revert(turn, result.run_id))
            assert _files(desk) == after
