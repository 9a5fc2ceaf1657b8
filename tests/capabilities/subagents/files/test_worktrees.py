import os

import anyio
import pytest

from tests.capabilities.subagents.files.machine import COMMIT, Desk, done, refused, sh, tree
from tests.support.stores import OWNER
from turnlog.capabilities.subagents.files.snapshots import capture
from turnlog.capabilities.subagents.files.worktrees import setup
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


def assert_no_trace(desk):
    assert desk.sh("git for-each-ref --format='%(refname)' refs/heads/turnlog/") == ""
    assert len(desk.sh("git worktree list").splitlines()) == 1
    assert list(desk.state.worktrees.glob("*")) == []


async def test_starts_from_head_and_lasts_across_turns(desk):
    assert desk.files.check_isolation(desk.folder) is None
    desk.sh("echo mine >> notes.txt")
    assert "uncommitted changes" in desk.files.check_isolation(desk.folder)
    before = desk.tree()
    first = await desk.isolated("echo agent >> notes.txt")
    second = await desk.isolated("echo again >> notes.txt", first)
    worktree = desk.session(first).worktree
    assert (worktree.path, worktree.base_commit) == (str(second.folder), desk.sh("git rev-parse HEAD"))
    assert sh(second.folder, "git branch --show-current; cat notes.txt") == f"{worktree.branch}\nnotes\nagent\nagain"
    assert desk.tree() == before
    assert done(desk.revert(second)) == {"notes.txt": "modified"}


@pytest.mark.parametrize(("making", "cause"), [("true", "not a git repository"), ("git init -q", "no commit")])
def test_needs_a_commit(plain, making, cause):
    plain.sh(making)
    with pytest.raises(TurnlogError, match=cause):
        plain.files.check_isolation(plain.folder)


async def test_four_at_once(desk):
    desk.sh("git config worktree.useRelativePaths true")
    desk.sh("git config branch.autoSetupMerge always; mkdir .git/hooks; echo 'exit 1' > .git/hooks/post-checkout")
    desk.sh("chmod +x .git/hooks/post-checkout")
    own = "cat .git/config .git/HEAD; cksum .git/index"
    before = desk.tree(), desk.sh(own)
    turns = [desk.admit(isolated=True) for _ in range(4)]
    async with anyio.create_task_group() as tasks:
        for turn in turns:
            tasks.start_soon(desk.prepare, turn)
    for turn in turns:
        desk.files.begin(OWNER, turn.run, turn.folder)
    for number, turn in enumerate(turns):
        assert (desk.end(turn, f"echo x > f{number}").files, turn.warnings) == ({f"f{number}": "added"}, "")
    for turn in turns:
        done(desk.discard(turn))
    assert (desk.tree(), desk.sh(own)) == before
    assert_no_trace(desk)


async def test_a_failed_creation_leaves_no_branch(desk):
    desk.sh(f"echo '* filter=broken' > .gitattributes; {COMMIT}")
    desk.sh("git config filter.broken.smudge false; git config filter.broken.required true")
    with pytest.raises(TurnlogError, match="broken"):
        await desk.isolated("true")
    assert_no_trace(desk)


async def test_setup_runs_once_and_its_files_are_not_the_sessions_work(desk):
    command = ["sh", "-c", "echo ran >> made; echo lock > lock; echo out; echo err >&2"]
    first = await desk.isolated("echo x > x; echo more >> lock", setup=command)
    await desk.isolated("true", first, setup=command)
    started, ended = desk.events
    assert (started.kind, ended.status, ended.exit_code) == ("execute", "completed", 0)
    assert sorted(ended.result.split()) == ["err", "out"]
    assert sh(first.folder, "cat made") == "ran"
    assert done(desk.apply(first)) == {"x": "added", "lock": "added"}
    assert desk.files.unapplied(desk.session(first)) is None


@pytest.mark.parametrize(
    ("command", "seconds", "cause"),
    [(["sh", "-c", "exit 3"], 600, "exit code 3"), (["sleep", "600"], 0.2, "took more"), (["no-such"], 600, "PATH")],
)
async def test_a_failed_setup_leaves_nothing_and_is_tried_again(desk, monkeypatch, command, seconds, cause):
    monkeypatch.setattr(setup, "SETUP_SECONDS", seconds)
    turn = desk.admit(isolated=True)
    with pytest.raises(TurnlogError, match=cause):
        await desk.prepare(turn, command)
    assert desk.events[-1].status == "failed" and desk.session(turn).worktree is None
    assert_no_trace(desk)
    assert (await desk.isolated("echo x > x", turn)).files == {"x": "added"}


async def test_a_worktree_that_the_store_never_heard_of_is_taken_up_with_its_work(desk):
    turn = await desk.isolated("echo x > x", setup=["true"])
    desk.store.set_worktree(OWNER, turn.run.session_id, None)
    await desk.isolated("test -f x", turn, setup=["false"])
    assert desk.session(turn).worktree.path == str(turn.folder)


async def test_a_stop_during_setup_leaves_nothing(desk):
    os.mkfifo(started := desk.root / "started")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(desk.prepare, desk.admit(isolated=True), ["sh", "-c", f"echo > {started}; sleep 600"])
        await anyio.Path(started).read_text()
        tasks.cancel_scope.cancel()
    assert desk.events[-1].status == "cancelled"
    assert_no_trace(desk)


async def test_apply_merges_and_keeps_the_users_edits_and_index(desk):
    turn = await desk.isolated(f"""
        seq 19 > src/app.py; echo agent >> src/app.py; echo forced > forced.log; git add -f forced.log; {COMMIT}
        git mv notes.txt renamed.txt; printf 'a\\0' > image; ln -s image link; chmod +x src/app.py; echo x > debug.log
    """)
    desk.sh("echo mine > src/app.py; seq 2 20 >> src/app.py; git add src; echo draft > draft; chmod 640 src/app.py")
    git = tree(desk.folder / ".git")
    assert done(desk.apply(turn)) == {
        "forced.log": "added",
        "image": "added",
        "link": "added",
        "renamed.txt": "renamed",
        "src/app.py": "modified",
    }
    merged = "\n".join(["mine", *map(str, range(2, 20)), "agent", ""]).encode()
    assert desk.tree()["src/app.py"] == ("-rwxr-x---", merged)
    assert desk.sh("cat draft") == "draft"
    assert tree(desk.folder / ".git") == git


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
async def test_a_conflict_lists_the_files_and_changes_nothing(desk, users, culprit):
    turn = await desk.isolated("echo agent > notes.txt; rm src/app.py; mkdir new; echo a > new/file; echo a > a")
    desk.sh(users)
    before = desk.tree()
    assert repr(culprit) in refused(desk.apply(turn), "conflict")
    assert desk.tree() == before
    assert "unapplied" in refused(desk.delete(turn), "conflict")


async def test_the_users_edits_follow_a_file_that_the_session_renamed(desk):
    turn = await desk.isolated("mv src/app.py main.py; echo agent >> main.py")
    desk.sh("echo mine > src/app.py; seq 2 20 >> src/app.py")
    assert done(desk.apply(turn)) == {"main.py": "renamed"}
    assert desk.sh("test ! -e src; sed -n '1p;$p' main.py") == "mine\nagent"


async def test_a_later_apply_brings_only_what_is_new(desk):
    turn = await desk.isolated("echo one > one; echo brief > brief; echo agent >> notes.txt")
    done(desk.apply(turn))
    desk.sh("echo reworded > one")
    again = desk.apply(turn)
    assert done(again) == {} and "nothing new" in again.note
    await desk.isolated("echo two > two; rm brief; git checkout -q notes.txt", turn)
    assert done(desk.apply(turn)) == {"two": "added", "brief": "deleted", "notes.txt": "modified"}
    assert desk.sh("cat one notes.txt") == "reworded\nnotes"


@pytest.mark.parametrize("catching_up", ["git merge main", "git rebase main"])
async def test_a_conflict_that_the_agent_has_resolved_can_be_applied(desk, catching_up):
    first = await desk.isolated("sed -i.log 's/^5$/agent/' src/app.py; git commit -qam agent")
    desk.sh("sed -i.log 's/^5$/user/' src/app.py; echo one > notes.txt; echo x > undone; git add -A; git commit -qm u")
    refused(desk.apply(first), "conflict")
    resolve = "seq 20 | sed 's/^5$/both/' > src/app.py; git commit -qam both; rm undone"
    await desk.isolated(f"{catching_up} || true; {resolve}", first)
    desk.sh("echo two > notes.txt; git commit -qam later; echo mine >> src/app.py")
    assert done(desk.apply(first)) == {"src/app.py": "modified", "undone": "deleted"}
    assert desk.sh("sed -n '5p;21p' src/app.py; cat notes.txt") == "both\nmine\ntwo"
    assert done(desk.apply(first)) == {}


async def test_what_was_applied_stays_settled_when_the_agent_merges(desk):
    first = await desk.isolated("sed -i.log 's/^5$/draft/' src/app.py; git commit -qam draft")
    desk.sh("echo user >> src/app.py; git commit -qam user")
    done(desk.apply(first))
    await desk.isolated("git merge -q main; sed -i.log 's/^draft$/final/' src/app.py", first)
    done(desk.apply(first))
    assert desk.sh("sed -n '5p;21,$p' src/app.py") == "final\nuser"


async def test_a_deletion_applies_to_a_checkout_with_other_modes_and_line_endings(desk):
    desk.sh("chmod +x src/app.py; printf 'notes\\r\\n' > notes.txt")
    turn = await desk.isolated("rm src/app.py notes.txt")
    assert done(desk.apply(turn)) == {"src/app.py": "deleted", "notes.txt": "deleted"}


async def test_files_that_a_sparse_checkout_leaves_out_are_not_deleted(desk):
    turn = await desk.isolated("git sparse-checkout set elsewhere; rm notes.txt")
    assert done(desk.apply(turn)) == {"notes.txt": "deleted"}


async def test_a_revert_after_an_apply_says_that_the_workspace_keeps_the_changes(desk):
    first = await desk.isolated("echo a > a")
    assert desk.revert(await desk.isolated("echo b > b", first)).note is None
    done(desk.apply(first))
    assert "apply again" in desk.revert(first).note
    assert done(desk.apply(first)) == {"a": "deleted"}


async def test_beside_a_branch_named_turnlog(desk):
    desk.sh("git branch turnlog")
    done(desk.discard(await desk.isolated("echo a > a")))
    assert desk.sh("git branch") == "* main\n  turnlog"


def test_a_folder_that_its_repository_ignores_gets_no_worktree(desk):
    desk.sh("mkdir old.log; echo 'src/*' >> .gitignore")
    with pytest.raises(TurnlogError, match="ignores it"):
        desk.files.check_isolation(desk.folder / "old.log")
    assert desk.files.check_isolation(desk.folder / "src") is None


async def test_a_repository_that_was_cloned_anew(desk):
    turn = await desk.isolated("echo a > a")
    desk.sh("git clone -q . ../again; rm -rf .git; mv ../again/.git .")
    assert f"still in {turn.folder}" in refused(desk.apply(turn), "not_found")
    refused(desk.delete(turn), "conflict")
    assert desk.discard(turn).note == "Its changes could not be listed."
    assert desk.discard(turn).note == "It had no worktree."


async def test_discard_names_what_it_drops_beyond_the_workspace(desk):
    turn = await desk.isolated("echo x >> ../notes.txt", folder=desk.folder / "src")
    assert desk.discard(turn).note == "Dropped too: changes outside the workspace ('notes.txt')."


async def test_apply_brings_large_files_and_keeps_the_users_line_endings(desk, monkeypatch):
    monkeypatch.setattr(capture, "FILE_BYTES", 1000)
    desk.sh("git config core.autocrlf true")
    turn = await desk.isolated(r"seq 5000 > big; printf 'agent\r\n' >> notes.txt")
    assert done(desk.apply(turn)) == {"big": "added", "notes.txt": "modified"}
    assert (desk.folder / "notes.txt").read_bytes() == b"notes\nagent\n"
    assert (desk.folder / "big").read_bytes() == (turn.folder / "big").read_bytes()


@pytest.mark.parametrize("point", ["rewrite.planned", "rewrite.file", "rewrite.finished"])
async def test_an_apply_that_died_is_finished_by_its_repeat(desk, monkeypatch, point):
    turn = await desk.isolated("echo a > a; echo b > b")
    job = desk.job(JobKind.APPLY, turn)
    with kill_at(monkeypatch, point):
        desk.perform(job)
    assert done(desk.perform(job)) == {"a": "added", "b": "added"}
    desk.sh("rm a")
    assert done(desk.apply(turn)) == {}


async def test_a_workspace_that_is_a_subfolder(desk):
    turn = await desk.isolated("echo x > x; echo outside >> ../notes.txt", folder=desk.folder / "src")
    assert turn.folder == desk.files.folder_of(desk.session(turn)) and turn.folder.name == "src"
    assert turn.files == {"x": "added"}
    result = desk.apply(turn)
    assert done(result) == {"x": "added"} and "'notes.txt'" in result.note
    assert desk.sh("git status --porcelain") == "?? src/x"
    assert "outside the workspace" in refused(desk.delete(turn), "conflict")


async def test_a_state_folder_inside_the_repository(desk):
    desk = Desk(desk.root, state=desk.folder / ".turnlog")
    live = desk.begin()
    turn = await desk.isolated("echo x > x")
    assert desk.files.check_isolation(desk.folder) is None
    assert (turn.files, turn.warnings) == ({"x": "added"}, "")
    assert (desk.end(live, "echo y > y").files, live.warnings) == ({"y": "added"}, "")
    assert done(desk.apply(turn)) == {"x": "added"}


async def test_discard_keeps_the_history_and_a_later_turn_starts_afresh(desk, monkeypatch):
    turn = await desk.isolated(f"echo x > x; {COMMIT}; mkdir -p cache/a; touch cache/a/b.log; chmod -R a-w cache")
    assert done(desk.discard(turn)) == {"x": "added"}
    assert_no_trace(desk)
    assert desk.session(turn).worktree is None and desk.store.get_run(OWNER, turn.run.id)
    assert done(desk.discard(turn)) == {}
    assert "discarded" in refused(desk.apply(turn), "invalid_request")
    assert "is gone" in refused(desk.revert(turn), "conflict")
    later = await desk.isolated("echo y > y", turn)
    assert later.changes.session_diff == later.changes.diff
    job = desk.job(JobKind.DISCARD, turn)
    with kill_at(monkeypatch, "discard.removed"):
        desk.perform(job)
    done(desk.perform(job))
    assert desk.session(turn).worktree is None


async def test_a_reviewer_in_the_worktree_makes_it_busy(desk):
    turn = await desk.isolated("true")
    reviewer = desk.begin(folder=turn.folder)
    for operation in (desk.apply, desk.discard, desk.delete):
        assert reviewer.run.id in refused(operation(turn), "busy")
    desk.end(reviewer)
    refused(desk.discard(reviewer), "invalid_request")
    done(desk.delete(reviewer))
    assert turn.folder.is_dir()
    orphan = desk.turn("true", folder=turn.folder)
    done(desk.discard(turn))
    with pytest.raises(TurnlogError, match="does not exist any more"):
        await desk.prepare(desk.admit(orphan))


async def test_a_worktree_removed_by_hand(desk):
    turn = await desk.isolated(f"echo x > x; {COMMIT}")
    desk.sh(f"rm -rf {turn.folder}")
    with pytest.raises(TurnlogError, match="removed outside turnlog"):
        await desk.isolated("true", turn)
    assert "removed outside turnlog" in refused(desk.apply(turn), "not_found")
    assert "commits on the branch" in refused(desk.delete(turn), "conflict")
    done(desk.discard(turn))
    assert_no_trace(desk)
    assert desk.store.get_run(OWNER, turn.run.id)


async def test_delete_waits_for_apply_and_then_leaves_nothing(desk, monkeypatch):
    turn = await desk.isolated(f"echo x > x; {COMMIT}")
    assert "'x'" in refused(desk.delete(turn), "conflict")
    done(desk.apply(turn))
    with kill_at(monkeypatch, "delete.stored"):
        desk.delete(turn)
    done(desk.delete(turn))
    assert desk.session(turn) is None and list(desk.state.sessions.iterdir()) == []
    assert_no_trace(desk)
    done(desk.delete(turn))


async def test_work_merged_by_hand_counts_as_applied_and_work_hidden_on_the_branch_does_not(desk):
    turn = await desk.isolated(f"echo x > x; {COMMIT}; git checkout -q --detach HEAD~")
    assert "commits on the branch" in desk.files.unapplied(desk.session(turn))
    branch = desk.session(turn).worktree.branch
    sh(turn.folder, f"git checkout -q {branch}")
    desk.sh(f"git merge -q {branch}")
    done(desk.delete(turn))


@pytest.mark.parametrize(
    "work",
    [
        "echo x > lib/x",
        f"cd lib; echo x > x; {COMMIT}",
        f"cd lib; echo x > x; {COMMIT}; cd ..; {SUBMODULE} deinit -f lib",
    ],
    ids=["uncommitted", "committed", "put away"],
)
async def test_work_inside_a_submodule_is_unapplied(desk, work):
    desk.sh(f"git clone -q . ../library; {SUBMODULE} add {desk.root}/library lib; git commit -qm lib")
    turn = await desk.isolated(f"{SUBMODULE} update --init")
    assert "'lib'" in turn.warnings
    assert desk.files.unapplied(desk.session(turn)) is None
    await desk.isolated(work, turn)
    assert "'lib'" in desk.apply(turn).note
    assert "submodules" in refused(desk.delete(turn), "conflict")
    done(desk.discard(turn))
    assert_no_trace(desk)


def test_a_session_without_a_worktree(desk):
    turn = desk.turn("echo x > x")
    assert "no worktree" in refused(desk.apply(turn), "invalid_request")
    assert "no worktree" in refused(desk.discard(turn), "invalid_request")
    done(desk.delete(turn))
    assert desk.sh("cat x") == "x" and list(desk.state.sessions.iterdir()) == []
