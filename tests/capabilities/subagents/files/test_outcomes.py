"""What became of a session's work, and of a run that was reverted."""

from dataclasses import replace

import pytest

from tests.support.stores import OWNER
from turnlog.model.queries import RunFilter, Window
from turnlog.model.records import Part
from turnlog.model.turns import JobKind

from .machine import REPOSITORY, done, refused, sh


def outcome(machine, turn):
    session = machine.session(turn)
    return session.landing and (session.landing.outcome, session.newer_work)


def runs(machine, turn):
    rows = machine.store.list_runs(OWNER, RunFilter(session_id=turn.run.session_id), Window(limit=20, descending=False))
    return [row.run for row in rows.rows]


async def test_an_outcome_holds_until_the_files_differ(machine):
    turn = await machine.isolated("echo a > a")
    before = machine.session(turn)
    done(machine.apply(turn, dry_run=True))
    assert outcome(machine, turn) is None
    job = machine.job(JobKind.APPLY, turn)
    for each in (job, job, machine.job(JobKind.APPLY, turn)):
        done(machine.perform(each))
    after, [applied] = machine.session(turn), [run for run in runs(machine, turn) if run.trigger == "apply"]
    assert (outcome(machine, turn), after.landing.by) == (("applied", False), job.client)
    assert replace(after, landing=None, updated_at=before.updated_at) == before
    assert machine.store.read_part(OWNER, applied.id, Part.OUTPUT, 0, 99).data == b"added a\n"
    assert "session's apply" in refused(machine.revert(turn, applied.id), "unsupported")

    for script, newer in (("echo b > a", True), ("echo a > a", False), ("git add a; git commit -qm a", False)):
        sh(turn.folder, script)
        machine.diff(turn)
        assert outcome(machine, turn) == ("applied", newer)
    done(machine.discard(turn))
    assert outcome(machine, turn) == ("applied", False)

    turn = await machine.isolated("echo c > c", turn)
    done(machine.discard(turn))
    done(machine.discard(turn))
    assert outcome(machine, turn) == ("discarded", False)
    assert [run.trigger for run in runs(machine, turn)].count("discard") == 2


@pytest.mark.parametrize(
    ("script", "branch"),
    [("git branch -m renamed", "renamed"), ("git switch -qc other", "other"), ("git switch -q --detach", "HEAD")],
)
async def test_the_session_names_the_branch_that_is_checked_out(machine, script, branch):
    turn = await machine.isolated(script)
    [diff] = turn.changes.session_diffs
    machine.store.put_diff(OWNER, diff)
    assert machine.session(turn).worktree.branch == branch


async def test_a_run_is_reverted_while_none_of_its_changes_is_left(home):
    sh(home.shop, REPOSITORY)
    async with home.host() as host:
        run = await host.start("RUN echo a > a; echo b > b")

        async def revert(run_id, **arguments):
            made = (await host.session("revert", runId=run_id, **arguments))["runId"]
            return made, (await host.call("get", id=run["id"]))["run"].get("revertedBy")

        assert (await revert(run["id"], paths=["a"]))[1] is None
        whole, by = await revert(run["id"], paths=["b"])
        assert by == whole
        back, by = await revert(whole)
        assert by is None
        assert (await revert(back))[1] == whole
        assert (await host.call("list", query="echo"))["runs"][0]["revertedBy"] == whole
