"""A worktree session's diff is what `apply` brings. A plain session's is what its runs changed."""

import re
import time
from dataclasses import replace
from random import Random

import pytest

from tests.capabilities.subagents.files.machine import COMMIT, done, refused, sh
from tests.capabilities.subagents.files.worktrees.test_worktrees import kill_at
from tests.support.stores import OWNER
from turnlog.capabilities.subagents.files.snapshots import capture, patches
from turnlog.capabilities.subagents.files.snapshots.folder import SnapshotFolder
from turnlog.model.turns import JobKind


def paths(text):
    return re.findall(r"^diff --git \S+ b/(\S+)$", text, re.MULTILINE)


async def test_it_holds_whatever_anyone_wrote_in_the_worktree(machine):
    turn = await machine.isolated("echo agent >> src/app.py")
    [ended] = turn.changes.session_diffs
    assert machine.diff(turn) == (ended.id, ended.text)
    review = machine.turn("echo reviewer > review", folder=turn.folder)
    assert {diff.session_id: paths(diff.text) for diff in review.changes.session_diffs} == {
        review.run.session_id: ["review"],
        turn.run.session_id: ["review", "src/app.py"],
    }
    sh(turn.folder, "rm notes.txt")
    diff_id, text = machine.diff(turn)
    assert paths(text) == ["notes.txt", "review", "src/app.py"]
    before = machine.tree()
    assert "not the expected one" in refused(machine.apply(turn, expected_diff=ended.id), "conflict")
    assert machine.tree() == before
    assert list(done(machine.apply(turn, expected_diff=diff_id))) == paths(text)


async def test_it_leaves_out_the_users_commits_and_what_was_applied(machine):
    turn = await machine.isolated(f"echo x > x; {COMMIT}")
    alone = machine.diff(turn)
    machine.sh("echo user >> notes.txt; git commit -qam user")
    merged = await machine.isolated("git merge -q main", turn)
    assert machine.diff(turn) == alone and merged.changes.session_diffs[0].text == alone[1]
    done(machine.apply(turn))
    [stored, *_] = machine.store.list_diffs(OWNER, turn.run.session_id)
    assert (stored.size, stored.after_apply) == (0, True)
    await machine.isolated("echo y > y", turn)
    assert paths(machine.diff(turn)[1]) == ["y"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("printf 'a\\0' > f", "printf 'b\\0' > f"),
        ("echo hunter2-secret > f", "echo '[REDACTED]' > f"),
        ("echo a > f", "chmod +x f"),
        ("seq 900 > f; touch -t 202001010000 f", "seq 900 | tr 1 2 > f; touch -t 202001010000 f"),
    ],
    ids=["binary", "redacted", "mode", "too large"],
)
async def test_its_id_covers_what_its_text_cannot_show(machine, monkeypatch, first, second):
    monkeypatch.setattr(capture, "FILE_BYTES", 1000)
    turn = await machine.isolated(first)
    earlier, _ = machine.diff(turn)
    sh(turn.folder, "touch -r f ../time; touch f; touch -r ../time f")
    assert machine.diff(turn)[0] == earlier
    sh(turn.folder, second)
    refused(machine.apply(turn, expected_diff=earlier), "conflict")
    assert done(machine.apply(turn, expected_diff=machine.diff(turn)[0])) == {"f": "added"}


async def test_one_that_is_cut_counts_the_files_that_it_leaves_out(machine, monkeypatch):
    monkeypatch.setattr(patches, "PATCH_BYTES", 1000)
    turn = await machine.isolated("seq 900 > a; rm notes.txt src/app.py")
    assert machine.diff(turn)[1].endswith("cut here]\n[turnlog: not shown above: 'notes.txt', 'src/app.py']\n")


async def test_what_only_an_own_step_wrote_is_left_out(machine):
    setup = ["sh", "-c", "echo made > made; echo made > both; echo setup >> notes.txt; echo setup >> .gitignore"]
    turn = await machine.isolated(
        "echo agent >> both; echo agent >> src/app.py; git checkout -q .gitignore", setup=setup
    )
    async with machine.files.own_step(turn.folder):
        sh(turn.folder, "echo check > report; echo again >> made; echo formatted >> src/app.py")
    diff_id, text = machine.diff(turn)
    assert paths(text) == ["both", "src/app.py"] and "+made\n+agent\n" in text and "+agent\n+formatted\n" in text
    machine.sh("echo made > made; echo again >> made")
    sh(turn.folder, "rm made")
    assert done(machine.apply(turn, expected_diff=diff_id)) == {"both": "added", "src/app.py": "modified"}
    assert machine.reason_to_keep(turn) is None


async def test_a_dry_run_changes_nothing(machine):
    turn = await machine.isolated("echo a > a; echo agent > notes.txt")
    before, diff = machine.tree(), machine.diff(turn)
    result = machine.apply(turn, dry_run=True)
    assert (done(result), result.diff_id) == ({"a": "added", "notes.txt": "modified"}, diff[0])
    assert (machine.tree(), machine.diff(turn)) == (before, diff)
    machine.sh("echo mine > notes.txt")
    assert "'notes.txt'" in refused(machine.apply(turn, dry_run=True), "conflict")


@pytest.mark.parametrize("point", ["edits.planned", "edits.finished", None])
async def test_the_retry_of_an_apply_succeeds_though_its_diff_is_stale(machine, monkeypatch, point):
    turn = await machine.isolated("echo a > a")
    job = replace(machine.job(JobKind.APPLY, turn), expected_diff=machine.diff(turn)[0])
    if point:
        with kill_at(monkeypatch, point):
            machine.perform(job)
        sh(turn.folder, "echo unseen > unseen")
    assert done(machine.perform(job)) == done(machine.perform(job)) == {"a": "added"}
    sh(turn.folder, "echo unseen > unseen")
    again = machine.apply(turn, expected_diff=job.expected_diff)
    assert done(again) == {} and "already been applied. Newer changes" in again.note
    assert "unseen" not in machine.tree() and paths(machine.diff(turn)[1]) == ["unseen"]


async def test_it_is_read_while_a_turn_is_live(machine):
    turn = await machine.prepare(machine.admit(isolated=True))
    turn.timeline = machine.files.begin(OWNER, turn.run, turn.folder)
    sh(turn.folder, "echo half > half")
    assert paths(machine.diff(turn)[1]) == ["half"]
    assert machine.end(turn).files == {"half": "added"}


async def test_a_discard_keeps_the_last_one(machine):
    turn = await machine.isolated("echo a > a")
    sh(turn.folder, "echo mine > by-hand")
    done(machine.discard(turn))
    [last, *_] = machine.store.list_diffs(OWNER, turn.run.session_id)
    assert b"+mine" in machine.store.read_diff(OWNER, turn.run.session_id, last.id, 0, 999).data


def test_a_plain_sessions_runs_are_added_in_order_whatever_the_clock_does(machine, monkeypatch):
    turn, clock = machine.turn("echo one >> notes.txt"), time.time_ns
    for step, word in enumerate(["two", "three"], 1):
        monkeypatch.setattr(time, "time_ns", lambda step=step: clock() - step * 600 * 10**9)
        turn = machine.turn(f"echo {word} >> notes.txt", turn)
    assert turn.changes.session_diffs[0].text.endswith(" notes\n+one\n+two\n+three\n")


def test_a_plain_session_from_before_totals_were_kept_goes_on(machine):
    turn = machine.turn("echo two >> notes.txt", machine.turn("echo one >> notes.txt"))
    (SnapshotFolder.of(machine.state, turn.run.session_id).root / "total.json").unlink()
    assert machine.turn("echo 3 >> notes.txt", turn).changes.session_diffs[0].text.endswith(" notes\n+one\n+two\n+3\n")


def test_turns_that_each_edit_a_line_of_a_large_file_add_little_and_can_all_be_reverted(machine):
    (machine.root / "lock").write_text(lines := "".join(f"{Random(n).randbytes(24).hex()}\n" for n in range(10_000)))
    turns = [machine.turn("cp ../lock .")]
    for number in range(1, 9):
        turns.append(machine.turn(f"sed -i.log '{number}s/.*/edited/' lock", turns[0]))
    assert sum(path.stat().st_size for path in machine.state.root.rglob("*") if path.is_file()) < 2.5 * len(lines)
    assert turns[-1].changes.session_diffs[0].text.count("+edited") == 8
    for turn in turns[:0:-1]:
        assert done(machine.revert(turn)) == {"lock": "modified"}
    assert (machine.folder / "lock").read_text() == lines
