import os

import anyio
import pytest

from tests.capabilities.subagents.files.machine import COMMIT, LocalMachine, done, refused, sh, tree
from tests.support.stores import OWNER
from turnlog.capabilities.subagents.files.snapshots import capture
from turnlog.capabilities.subagents.files.worktrees import checkouts
from turnlog.model.errors import TurnlogError
from turnlog.model.turns import JobKind
from turnlog.storage import crashpoints

SUBMODULE = "git -c protocol.file.allow=always submodule -q"


class Killed(BaseException):
    pass


def kill_at(monkeypatch, point):
    def reached(name):
        if name == point:
            monkeypatch.undo()
            raise Killed

    monkeypatch.setattr(crashpoints, "reached", reached)
    return pytest.raises(Killed)


def assert_no_trace(machine):
    assert machine.sh("git for-each-ref --format='%(refname)' refs/heads/turnlog/") == ""
    assert len(machine.sh("git worktree list").splitlines()) == 1
    assert list(machine.state.worktrees.glob("*")) == []


async def test_starts_from_head_and_lasts_across_turns(machine):
    assert machine.files.check_isolation(machine.folder) is None
    machine.sh("echo mine >> notes.txt")
    assert "uncommitted changes" in machine.files.check_isolation(machine.folder)
    before = machine.tree()
    first = await machine.isolated("echo agent >> notes.txt")
    second = await machine.isolated("echo again >> notes.txt", first)
    worktree = machine.session(first).worktree
    assert (worktree.path, worktree.base_commit) == (str(second.folder), machine.sh("git rev-parse HEAD"))
    assert sh(second.folder, "git branch --show-current; cat notes.txt") == f"{worktree.branch}\nnotes\nagent\nagain"
    assert machine.tree() == before
    assert done(machine.revert(second)) == {"notes.txt": "modified"}


@pytest.mark.parametrize(("making", "cause"), [("true", "not a git repository"), ("git init -q", "no commit")])
def test_needs_a_commit(plain, making, cause):
    plain.sh(making)
    with pytest.raises(TurnlogError, match=cause):
        plain.files.check_isolation(plain.folder)


async def test_four_at_once(machine):
    machine.sh("git config worktree.useRelativePaths true")
    machine.sh("git config branch.autoSetupMerge always; mkdir .git/hooks; echo 'exit 1' > .git/hooks/post-checkout")
    machine.sh("chmod +x .git/hooks/post-checkout")
    own = "cat .git/config .git/HEAD; cksum .git/index"
    before = machine.tree(), machine.sh(own)
    turns = [machine.admit(isolated=True) for _ in range(4)]
    async with anyio.create_task_group() as tasks:
        for turn in turns:
            tasks.start_soon(machine.prepare, turn)
    for turn in turns:
        turn.timeline = machine.files.begin(OWNER, turn.run, turn.folder)
    for number, turn in enumerate(turns):
        assert (machine.end(turn, f"echo x > f{number}").files, turn.warnings) == ({f"f{number}": "added"}, "")
    for turn in turns:
        done(machine.discard(turn))
    assert (machine.tree(), machine.sh(own)) == before
    assert_no_trace(machine)


async def test_a_failed_creation_leaves_no_branch(machine):
    machine.sh(f"echo '* filter=broken' > .gitattributes; {COMMIT}")
    machine.sh("git config filter.broken.smudge false; git config filter.broken.required true")
    with pytest.raises(TurnlogError, match="broken"):
        await machine.isolated("true")
    assert_no_trace(machine)


async def test_setup_runs_once_and_its_files_are_not_the_sessions_work(machine):
    command = ["sh", "-c", "echo ran >> made; echo lock > lock; echo out; echo err >&2"]
    first = await machine.isolated("echo x > x; echo more >> lock", setup=command)
    await machine.isolated("true", first, setup=command)
    started, ended = machine.events
    assert (started.kind, ended.status, ended.exit_code) == ("execute", "completed", 0)
    assert sorted(ended.result.split()) == ["err", "out"]
    assert sh(first.folder, "cat made") == "ran"
    assert done(machine.apply(first)) == {"x": "added", "lock": "added"}
    assert machine.reason_to_keep(first) is None


@pytest.mark.parametrize(
    ("command", "seconds", "cause"),
    [(["sh", "-c", "exit 3"], 600, "exit code 3"), (["sleep", "600"], 0.2, "took more"), (["no-such"], 600, "PATH")],
)
async def test_a_failed_setup_leaves_nothing_and_is_tried_again(machine, monkeypatch, command, seconds, cause):
    monkeypatch.setattr(checkouts, "SETUP_SECONDS", seconds)
    turn = machine.admit(isolated=True)
    with pytest.raises(TurnlogError, match=cause):
        await machine.prepare(turn, command)
    assert machine.events[-1].status == "failed" and machine.session(turn).worktree is None
    assert_no_trace(machine)
    assert (await machine.isolated("echo x > x", turn)).files == {"x": "added"}


async def test_a_worktree_that_the_store_never_heard_of_is_taken_up_with_its_work(machine):
    turn = await machine.isolated("echo x > x", setup=["true"])
    machine.store.set_worktree(OWNER, turn.run.session_id, None)
    await machine.isolated("test -f x", turn, setup=["false"])
    assert machine.session(turn).worktree.path == str(turn.folder)


async def test_a_stop_during_setup_leaves_nothing(machine):
    os.mkfifo(started := machine.root / "started")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(machine.prepare, machine.admit(isolated=True), ["sh", "-c", f"echo > {started}; sleep 600"])
        await anyio.Path(started).read_text()
        tasks.cancel_scope.cancel()
    assert machine.events[-1].status == "cancelled"
    assert_no_trace(machine)


async def test_apply_merges_and_keeps_the_users_edits_and_index(machine):
    turn = await machine.isolated(f"""
        seq 19 > src/app.py; echo agent >> src/app.py; echo forced > forced.log; git add -f forced.log; {COMMIT}
        git mv notes.txt renamed.txt; printf 'a\\0' > image; ln -s image link; chmod +x src/app.py; echo x > debug.log
    """)
    machine.sh("echo mine > src/app.py; seq 2 20 >> src/app.py; git add src; echo draft > draft; chmod 640 src/app.py")
    git = tree(machine.folder / ".git")
    assert done(machine.apply(turn)) == {
        "forced.log": "added",
        "image": "added",
        "link": "added",
        "renamed.txt": "renamed",
        "src/app.py": "modified",
    }
    merged = "\n".join(["mine", *map(str, range(2, 20)), "agent", ""]).encode()
    assert machine.tree()["src/app.py"] == ("-rwxr-x---", merged)
    assert machine.sh("cat draft") == "draft"
    assert tree(machine.folder / ".git") == git


@pytest.mark.parametrize(
    ("users", "culprit"),
    [
        ("echo mine > notes.txt", "notes.txt"),
        (f"echo mine > notes.txt; {COMMIT}", "notes.txt"),
        ("rm notes.txt", "notes.txt"),
        ("echo mine >> src/app.py", "src/app.py"),
        ("mkdir new; echo mine > new/file", "new/file"),
        ("mkdir ../outside; ln -s ../outside new", "new"),
    ],
)
async def test_a_conflict_lists_the_files_and_changes_nothing(machine, users, culprit):
    turn = await machine.isolated("echo agent > notes.txt; rm src/app.py; mkdir new; echo a > new/file; echo a > a")
    machine.sh(users)
    before = machine.tree()
    assert repr(culprit) in refused(machine.apply(turn), "conflict")
    assert machine.tree() == before
    assert "unapplied" in refused(machine.delete(turn), "conflict")


async def test_the_users_edits_follow_a_file_that_the_session_renamed(machine):
    turn = await machine.isolated("mv src/app.py main.py; echo agent >> main.py")
    machine.sh("echo mine > src/app.py; seq 2 20 >> src/app.py")
    assert done(machine.apply(turn)) == {"main.py": "renamed"}
    assert machine.sh("test ! -e src; sed -n '1p;$p' main.py") == "mine\nagent"


async def test_a_later_apply_brings_only_what_is_new(machine):
    turn = await machine.isolated("echo one > one; echo brief > brief; echo agent >> notes.txt")
    done(machine.apply(turn))
    machine.sh("echo reworded > one")
    again = machine.apply(turn)
    assert done(again) == {} and "nothing new" in again.note
    await machine.isolated("echo two > two; rm brief; git checkout -q notes.txt", turn)
    assert done(machine.apply(turn)) == {"two": "added", "brief": "deleted", "notes.txt": "modified"}
    assert machine.sh("cat one notes.txt") == "reworded\nnotes"


@pytest.mark.parametrize("catching_up", ["git merge main", "git rebase main"])
async def test_a_conflict_that_the_agent_has_resolved_can_be_applied(machine, catching_up):
    first = await machine.isolated("sed -i.log 's/^5$/agent/' src/app.py; git commit -qam agent")
    machine.sh(
        "sed -i.log 's/^5$/user/' src/app.py; echo one > notes.txt; echo x > undone; git add -A; git commit -qm u"
    )
    refused(machine.apply(first), "conflict")
    resolve = "seq 20 | sed 's/^5$/both/' > src/app.py; git commit -qam both; rm undone"
    await machine.isolated(f"{catching_up} || true; {resolve}", first)
    machine.sh("echo two > notes.txt; git commit -qam later; echo mine >> src/app.py")
    assert done(machine.apply(first)) == {"src/app.py": "modified", "undone": "deleted"}
    assert machine.sh("sed -n '5p;21p' src/app.py; cat notes.txt") == "both\nmine\ntwo"
    assert done(machine.apply(first)) == {}


async def test_what_was_applied_stays_settled_when_the_agent_merges(machine):
    first = await machine.isolated("sed -i.log 's/^5$/draft/' src/app.py; git commit -qam draft")
    machine.sh("echo user >> src/app.py; git commit -qam user")
    done(machine.apply(first))
    await machine.isolated("git merge -q main; sed -i.log 's/^draft$/final/' src/app.py", first)
    done(machine.apply(first))
    assert machine.sh("sed -n '5p;21,$p' src/app.py") == "final\nuser"


async def test_a_deletion_applies_to_a_checkout_with_other_modes_and_line_endings(machine):
    machine.sh("chmod +x src/app.py; printf 'notes\\r\\n' > notes.txt")
    turn = await machine.isolated("rm src/app.py notes.txt")
    assert done(machine.apply(turn)) == {"src/app.py": "deleted", "notes.txt": "deleted"}


async def test_files_that_a_sparse_checkout_leaves_out_are_not_deleted(machine):
    turn = await machine.isolated("git sparse-checkout set elsewhere; rm notes.txt")
    assert done(machine.apply(turn)) == {"notes.txt": "deleted"}


async def test_a_revert_after_an_apply_says_that_the_workspace_keeps_the_changes(machine):
    first = await machine.isolated("echo a > a")
    assert machine.revert(await machine.isolated("echo b > b", first)).note is None
    done(machine.apply(first))
    assert "apply again" in machine.revert(first).note
    assert done(machine.apply(first)) == {"a": "deleted"}


async def test_beside_a_branch_named_turnlog(machine):
    machine.sh("git branch turnlog")
    done(machine.discard(await machine.isolated("echo a > a")))
    assert machine.sh("git branch") == "* main\n  turnlog"


def test_a_folder_that_its_repository_ignores_gets_no_worktree(machine):
    machine.sh("mkdir old.log; echo 'src/*' >> .gitignore")
    with pytest.raises(TurnlogError, match="ignores it"):
        machine.files.check_isolation(machine.folder / "old.log")
    assert machine.files.check_isolation(machine.folder / "src") is None


async def test_a_repository_that_was_cloned_anew(machine):
    turn = await machine.isolated("echo a > a")
    machine.sh("git clone -q . ../again; rm -rf .git; mv ../again/.git .")
    assert f"still in {turn.folder}" in refused(machine.apply(turn), "not_found")
    refused(machine.delete(turn), "conflict")
    assert machine.discard(turn).note == "Its changes could not be listed."
    assert machine.discard(turn).note == (
        "It had no worktree: that was discarded earlier, and the session's discard run lists what was dropped."
    )


async def test_a_discard_does_not_call_commits_dropped_that_a_branch_in_use_keeps(machine):
    turn = await machine.isolated("git commit -q --allow-empty -m empty; git checkout -q --detach")
    machine.sh("git checkout -q $(git branch --list 'turnlog/*' --format='%(refname:short)')")
    machine.sh("git commit -q --allow-empty -m mine")
    note = machine.discard(turn).note
    assert "stays" in note and "nothing else holds" not in note


async def test_discard_names_what_it_drops_beyond_the_workspace(machine):
    turn = await machine.isolated("echo x >> ../notes.txt", folder=machine.folder / "src")
    assert machine.discard(turn).note == "Dropped too: changes outside the workspace ('notes.txt')."


async def test_apply_brings_large_files_and_keeps_the_users_line_endings(machine, monkeypatch):
    monkeypatch.setattr(capture, "FILE_BYTES", 1000)
    machine.sh("git config core.autocrlf true")
    turn = await machine.isolated(r"seq 5000 > big; printf 'agent\r\n' >> notes.txt")
    assert done(machine.apply(turn)) == {"big": "added", "notes.txt": "modified"}
    assert (machine.folder / "notes.txt").read_bytes() == b"notes\nagent\n"
    assert (machine.folder / "big").read_bytes() == (turn.folder / "big").read_bytes()


@pytest.mark.parametrize("point", ["edits.planned", "edits.file", "edits.finished"])
async def test_an_apply_that_died_is_finished_by_its_repeat(machine, monkeypatch, point):
    turn = await machine.isolated("echo a > a; echo b > b")
    job = machine.job(JobKind.APPLY, turn)
    with kill_at(monkeypatch, point):
        machine.perform(job)
    assert done(machine.perform(job)) == {"a": "added", "b": "added"}
    machine.sh("rm a")
    assert done(machine.apply(turn)) == {}


async def test_a_workspace_that_is_a_subfolder(machine):
    turn = await machine.isolated("echo x > x; echo outside >> ../notes.txt", folder=machine.folder / "src")
    assert turn.folder == machine.files.folder_of(OWNER, machine.session(turn)) and turn.folder.name == "src"
    assert turn.files == {"x": "added"}
    result = machine.apply(turn)
    assert done(result) == {"x": "added"} and "'notes.txt'" in result.note
    assert machine.sh("git status --porcelain") == "?? src/x"
    assert "outside the workspace" in refused(machine.delete(turn), "conflict")


async def test_a_state_folder_inside_the_repository(machine):
    machine = LocalMachine(machine.root, state=machine.folder / ".turnlog")
    live = machine.begin()
    turn = await machine.isolated("echo x > x")
    assert machine.files.check_isolation(machine.folder) is None
    assert (turn.files, turn.warnings) == ({"x": "added"}, "")
    assert (machine.end(live, "echo y > y").files, live.warnings) == ({"y": "added"}, "")
    assert done(machine.apply(turn)) == {"x": "added"}


async def test_discard_keeps_the_history_and_a_later_turn_starts_afresh(machine, monkeypatch):
    turn = await machine.isolated(f"echo x > x; {COMMIT}; mkdir -p cache/a; touch cache/a/b.log; chmod -R a-w cache")
    assert done(machine.discard(turn)) == {"x": "added"}
    assert_no_trace(machine)
    assert machine.session(turn).worktree is None and machine.store.get_run(OWNER, turn.run.id)
    assert done(machine.discard(turn)) == {}
    assert "discarded" in refused(machine.apply(turn), "invalid_request")
    assert "is gone" in refused(machine.revert(turn), "conflict")
    later = await machine.isolated("echo y > y", turn)
    assert later.changes.session_diffs[0].text == later.changes.diff
    job = machine.job(JobKind.DISCARD, turn)
    with kill_at(monkeypatch, "discard.removed"):
        machine.perform(job)
    done(machine.perform(job))
    assert machine.session(turn).worktree is None


async def test_a_reviewer_in_the_worktree_makes_it_busy(machine):
    turn = await machine.isolated("true")
    reviewer = machine.begin(folder=turn.folder)
    for operation in (machine.apply, machine.discard, machine.delete):
        assert reviewer.run.id in refused(operation(turn), "busy")
    machine.end(reviewer)
    refused(machine.discard(reviewer), "invalid_request")
    done(machine.delete(reviewer))
    assert turn.folder.is_dir()
    orphan = machine.turn("true", folder=turn.folder)
    done(machine.discard(turn))
    with pytest.raises(TurnlogError, match="which is gone"):
        await machine.prepare(machine.admit(orphan))


async def test_a_worktree_removed_by_hand(machine):
    turn = await machine.isolated(f"echo x > x; {COMMIT}")
    machine.sh(f"rm -rf {turn.folder}")
    with pytest.raises(TurnlogError, match="removed outside turnlog"):
        await machine.isolated("true", turn)
    assert "removed outside turnlog" in refused(machine.apply(turn), "not_found")
    assert "commits on the branch" in refused(machine.delete(turn), "conflict")
    done(machine.discard(turn))
    assert_no_trace(machine)
    assert machine.store.get_run(OWNER, turn.run.id)


async def test_delete_waits_for_apply_and_then_leaves_nothing(machine, monkeypatch):
    turn = await machine.isolated(f"echo x > x; {COMMIT}")
    assert "'x'" in refused(machine.delete(turn), "conflict")
    done(machine.apply(turn))
    with kill_at(monkeypatch, "delete.stored"):
        machine.delete(turn)
    done(machine.delete(turn))
    assert machine.session(turn) is None and list(machine.state.sessions.iterdir()) == []
    assert_no_trace(machine)
    done(machine.delete(turn))


async def test_work_merged_by_hand_counts_as_applied_and_work_hidden_on_the_branch_does_not(machine):
    turn = await machine.isolated(f"echo x > x; {COMMIT}; git checkout -q --detach HEAD~")
    assert "commits on the branch" in machine.reason_to_keep(turn)
    branch = machine.session(turn).worktree.branch
    sh(turn.folder, f"git checkout -q {branch}")
    machine.sh(f"git merge -q {branch}")
    done(machine.delete(turn))


@pytest.mark.parametrize(
    "work",
    [
        "echo x > lib/x",
        f"cd lib; echo x > x; {COMMIT}",
        f"cd lib; echo x > x; {COMMIT}; cd ..; {SUBMODULE} deinit -f lib",
    ],
    ids=["uncommitted", "committed", "put away"],
)
async def test_work_inside_a_submodule_is_unapplied(machine, work):
    machine.sh(f"git clone -q . ../library; {SUBMODULE} add {machine.root}/library lib; git commit -qm lib")
    turn = await machine.isolated(f"{SUBMODULE} update --init")
    assert "'lib'" in turn.warnings
    assert machine.reason_to_keep(turn) is None
    await machine.isolated(work, turn)
    assert "'lib'" in machine.apply(turn).note
    assert "submodules" in refused(machine.delete(turn), "conflict")
    done(machine.discard(turn))
    assert_no_trace(machine)


def test_a_session_without_a_worktree(machine):
    turn = machine.turn("echo x > x")
    assert "no worktree" in refused(machine.apply(turn), "invalid_request")
    assert "no worktree" in refused(machine.discard(turn), "invalid_request")
    done(machine.delete(turn))
    assert machine.sh("cat x") == "x" and list(machine.state.sessions.iterdir()) == []
