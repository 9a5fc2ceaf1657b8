"""One rule decides whether a worktree may go, whoever asks."""

import pytest

from tests.capabilities.subagents.files.machine import COMMIT, REPOSITORY, done, refused, sh
from tests.support.stores import OWNER
from turnlog.capabilities.history.upkeep.retention import Retention, SessionFiles, prune

REVERT = "git revert --no-edit HEAD"
FIRST_LINE = "sed -i.log '1s/.*/first/' src/app.py; git commit -qam first"


def pruned(machine, turn, **options):
    """Why `prune` kept the session."""
    machine.state.identity.write_text(machine.session(turn).machine_id)
    files = SessionFiles(machine.state, machine.files.deleting, machine.files.forget)
    return prune(machine.store, OWNER, Retention(max_bytes=0), files=files, **options).kept.get(turn.run.session_id)


async def test_nothing_removes_a_worktree_in_which_another_sessions_run_is_live(machine):
    turn = await machine.isolated("true")
    reviewer = machine.begin(folder=turn.folder)
    reason = refused(machine.delete(turn), "busy")
    assert reviewer.run.id in reason
    assert [refused(machine.discard(turn), "busy"), pruned(machine, turn), pruned(machine, turn, dry_run=True)] == [
        reason
    ] * 3
    machine.end(reviewer)
    assert pruned(machine, turn, dry_run=True) is None and turn.folder.is_dir()
    assert pruned(machine, turn) is None and not turn.folder.exists()


@pytest.mark.parametrize(
    ("agents", "users"),
    [
        (f"echo x > x; {COMMIT}", "git checkout -q --detach $branch"),
        (f"echo x > x; {COMMIT}; echo y > y; {COMMIT}", "git checkout -q --detach $branch~"),
        (f"echo x > x; {COMMIT}; {REVERT}", "true"),
        (f"echo x > x; {COMMIT}; git rm -q x; {COMMIT}; echo y > y", "true"),
        (f"{FIRST_LINE}; echo last >> src/app.py; git commit -qam last; {REVERT}~", "true"),
        (f"echo x > x; {COMMIT}; rm x", "true"),
        (f"git checkout -q --detach; echo x > x; {COMMIT}; {REVERT}", "true"),
        (f"echo x > x; {COMMIT}; {REVERT}", "git branch turnlog/ses_other $branch"),
        ("git commit -q --allow-empty -m plan", "true"),
    ],
    ids=["detached", "behind", "reverted", "undone", "in part", "uncommitted", "no branch", "another's", "empty"],
)
async def test_commits_that_only_the_session_holds_keep_it_even_after_an_apply(machine, agents, users):
    turn = await machine.isolated(agents)
    machine.sh(f"branch={machine.session(turn).worktree.branch}; {users}")
    assert "nothing else holds" in refused(machine.delete(turn), "conflict")
    done(machine.apply(turn))
    reason = refused(machine.delete(turn), "conflict")
    assert pruned(machine, turn) == reason
    machine.sh(reason.split("`")[1].replace("NAME", "kept"))
    done(machine.delete(turn))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("echo y > x; git commit -qa --amend -m amended", "true"),
        ("git rebase -q main", "true"),
        (f"echo better > x; echo scrap > scrap; {COMMIT}; rm scrap; echo best > x; {COMMIT}", "true"),
        ("true", "git commit -q --amend -m reworded"),
        ("true", "git rebase -q main"),
        ("echo more >> x", COMMIT),
    ],
    ids=["amended", "rebased", "improved", "amended later", "rebased later", "committed later"],
)
async def test_commits_whose_work_was_applied_do_not(machine, before, after):
    turn = await machine.isolated(f"echo x > x; {COMMIT}")
    machine.sh("echo user >> notes.txt; git commit -qam user")
    await machine.isolated(before, turn)
    done(machine.apply(turn))
    await machine.isolated(after, turn)
    done(machine.delete(turn))


async def test_nor_do_commits_that_the_user_picked(machine):
    turn = await machine.isolated(f"echo x > x; {COMMIT}")
    machine.sh(f"git commit -q --allow-empty -m user; git cherry-pick {machine.session(turn).worktree.branch}")
    done(machine.delete(turn))


async def test_work_that_the_user_only_tried_out_can_still_be_applied(machine):
    turn = await machine.isolated(f"echo x > x; {COMMIT}")
    machine.sh(f"git checkout -q --detach {machine.session(turn).worktree.branch}")
    assert done(machine.apply(turn)) == {}
    machine.sh("git checkout -q main")
    assert done(machine.apply(turn)) == {"x": "added"}


@pytest.mark.parametrize("by_hand", [False, True])
async def test_a_discard_names_the_commits_and_ignored_files_that_it_drops(machine, by_hand):
    turn = await machine.isolated(f"git checkout -q --detach; echo x > x; {COMMIT}; {REVERT}; echo mine > my.log")
    head = sh(turn.folder, "git rev-parse --short=12 HEAD")
    if by_hand:
        machine.sh(f"rm -rf {turn.folder}")
    assert head in refused(machine.delete(turn), "conflict")
    note = machine.discard(turn).note
    assert head in note and ("'my.log'" in note) != by_hand


async def test_ignored_files_keep_a_worktree_only_if_a_person_wrote_their_only_copy(home):
    sh(home.shop, f"{REPOSITORY}\necho shared > copied.log")
    home.config["workspaces"]["shop"]["setup"] = ["sh", "-c", "echo > setup.log"]
    async with home.host() as host:
        run = await host.start("RUN echo > before.log\nASK echo > after.log", isolation="worktree")
        session, worktree = {"sessionId": run["sessionId"]}, home.state / "worktrees" / run["sessionId"]
        sh(worktree, "sleep 0.02; echo mine > waiting.log; sleep 0.02")  # the clock that stamps files is coarse
        await host.respond(run, "allow")
        await host.start("RUN echo > reviewer.log", fromSessionId=run["sessionId"])
        sh(worktree, f"sleep 0.02; echo mine > src/later.log; cp {home.shop}/copied.log .")
        error = await host.refusal("delete", **session)
        assert error["code"] == "conflict"
        assert "ignored files that no run wrote ('src/later.log', 'waiting.log')" in error["message"]
        sh(worktree, "rm src/later.log waiting.log")
        await host.session("delete", **session)
