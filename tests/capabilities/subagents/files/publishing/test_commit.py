"""`commit`, in a worktree and in the user's own folder."""

import anyio
import pytest

from tests.capabilities.subagents.files.machine import sh
from tests.support.server import until


async def commit(host, run, message="Fix it", **arguments):
    return await host.session("commit", sessionId=run["sessionId"], message=message, **arguments)


async def refusal(host, run, **arguments):
    return (await host.refusal("commit", sessionId=run["sessionId"], message="Fix it", **arguments))["message"]


async def test_a_worktree_is_committed_as_the_user_with_their_hooks_and_signature(home, project):
    signer = home.root / "sign"
    signer.write_text("#!/bin/sh\ncat >/dev/null; printf '\\n[GNUPG:] SIG_CREATED \\n' >&2; echo signed-by-user\n")
    signer.chmod(0o755)
    project.sh(f"git config commit.gpgSign true; git config gpg.program {signer}")
    project.hook("pre-commit", "echo linted; test ! -e bad")
    project.settings["setup"] = ["touch", "made-by-setup"]
    message = "--amend $(touch x)\n\n# kept\n\nCloses: 7"
    async with home.host() as host:
        script = "RUN echo a > '-a *'; rm notes.txt; echo x > x.log; touch bad"
        run = await host.start(script, isolation="worktree", branch="fix/a")
        stale = (await host.call("get", id=run["sessionId"], part="diff"))["diffId"]
        assert "linted" in await refusal(host, run)
        failed = (await host.call("list", trigger="commit"))["runs"][0]
        assert (failed["status"], project.sh("git rev-list --count fix/a")) == ("failed", "1")

        await host.resume(run, "RUN rm bad")
        assert "not the expected one" in await refusal(host, run, expectedDiff=stale)
        await host.session("apply", sessionId=run["sessionId"])
        before = (await host.session("status", sessionId=run["sessionId"]))["session"]
        done = await commit(host, run, message)
        session = done["session"]
        assert {file["path"]: file["change"] for file in done["files"]} == {"-a *": "added", "notes.txt": "deleted"}
        assert (session["outcome"], session["newerWork"]) == ("committed", False)
        assert [session[name] == before[name] for name in ("revision", "activeRunId")] == [True, True]
        assert "linted" in (await host.call("get", id=done["runId"], part="output"))["text"]

        again = await commit(host, run, message)
        assert (again["commit"], again["files"], "runId" in again) == (done["commit"], [], False)
        assert sh(session["worktree"]["path"], "git status --porcelain") == "?? made-by-setup"
        stored = project.sh("git cat-file commit fix/a")
        assert "author User <user@example.com>" in stored and "gpgsig signed-by-user" in stored
        assert stored.endswith(f"{message}\nTurnlog-Session: {run['sessionId']}")

        project.sh("git stash -qu; git merge -q fix/a")
        await host.call("get", id=run["sessionId"], part="diff")
        assert (await host.call("get", id=run["sessionId"]))["session"]["newerWork"] is False
        assert (await host.session("discard", sessionId=run["sessionId"]))["session"]["outcome"] == "committed"


async def test_without_a_worktree_the_users_own_work_stays_as_it_was(home, project):
    def line(number, text):
        return f"sed '{number}s/.*/{text}/' src/app.py > t; mv t src/app.py"

    project.sh(f"echo s > staged; {line(1, 'staged')}; git add .; {line(20, 'unstaged')}; echo u >> notes.txt")
    project.sh("echo n > new")
    changes = "git diff -U0 | grep '^[+-]'; echo; git diff --cached -U0 | grep '^[+-]'; git status --porcelain"
    before = project.sh(changes)
    async with home.host() as host:
        run = await host.start(f"RUN {line(10, 'agent')}; echo a > a; echo x > x.log")
        shown = (await host.call("get", id=run["sessionId"], part="diff"))["diffId"]
        done = await commit(host, run, expectedDiff=shown)
        assert [file["path"] for file in done["files"]] == ["a", "src/app.py"]
        assert project.sh("git show -U0 --format= | grep '^+[^+]'").split() == ["+a", "+agent"]
        assert project.sh(changes) == before
        assert (await commit(host, run))["commit"] == done["commit"]

        await host.resume(run, f"RUN {line(10, 'again')}; rm a; mkdir a; echo b > a/b")
        assert (await host.call("get", id=run["sessionId"]))["session"]["newerWork"] is True
        await commit(host, run)
        assert project.sh("git show -U0 --format= | grep '^+[^+]'").split() == ["+b", "+again"]
        assert project.sh(changes) == before

        await host.resume(run, f"RUN {line(20, 'both')}")
        assert "'src/app.py', the session's changes cannot be separated" in await refusal(host, run)
        assert "no worktree" in (await host.refusal("publish", sessionId=run["sessionId"], message="m"))["message"]


async def test_without_a_worktree_another_sessions_work_is_not_taken_for_this_ones(home, project):
    async with home.host() as host:
        waits = f"until [ -e {home.root}/go ]; do sleep 0.05; done"
        slow = await host.begin(f"RUN echo a > ours; {waits}")
        await anyio.to_thread.run_sync(until, (home.shop / "ours").exists)
        other = await host.start("RUN echo b > theirs")
        editor = await host.start("WRITE edited c")
        (home.root / "go").touch()
        await host.settled(slow)
        assert [file["path"] for file in (await commit(host, editor))["files"]] == ["edited"]
        assert f"'theirs' may be those of {other['id']}" in await refusal(host, slow)
        await host.session("delete", sessionId=other["sessionId"])
        assert "'theirs' may be" in await refusal(host, slow)
        assert "It was forced" in (await commit(host, slow, force=True))["next"]


@pytest.mark.parametrize(("meanwhile", "is_refused"), [("RUN echo b >> ours", True), ("SAY nothing", False)])
async def test_an_edited_file_is_in_doubt_only_if_another_run_wrote_during_a_command(
    home, project, meanwhile, is_refused
):
    async with home.host() as host:
        waits = f"touch {home.root}/waiting; until [ -e {home.root}/go ]; do sleep 0.05; done"
        slow = await host.begin(f"WRITE ours a\nRUN echo a > more; {waits}")
        await anyio.to_thread.run_sync(until, (home.root / "waiting").exists)
        other = await host.start(meanwhile)
        (home.root / "go").touch()
        await host.settled(slow)
        if is_refused:
            assert "The changes to 'ours' may be" in await refusal(host, slow)
        else:
            await host.session("delete", sessionId=other["sessionId"])
            assert len((await commit(host, slow))["files"]) == 2


async def test_a_hook_that_the_session_changed_never_runs(home, project):
    ran = home.root / "ran"
    project.sh(f"""
        mkdir hooks; printf '#!/bin/sh\\necho users >> {ran}\\n' > hooks/pre-commit; chmod +x hooks/pre-commit
        git add .; git commit -qm hooks; git config core.hooksPath hooks
    """)
    change = f"echo 'echo agents >> {ran}' >> hooks/pre-commit"
    async with home.host() as host:
        run = await host.start(f"RUN {change}", isolation="worktree")
        await commit(host, run)
        assert ran.read_text() == "users\n"
        await host.session("apply", sessionId=run["sessionId"])
        assert "hooks/pre-commit" in await refusal(host, run)
        await host.resume(run, "RUN echo >> hooks/pre-commit")
        assert "hooks/pre-commit" in await refusal(host, run)
        project.sh("git checkout -q .")

        run = await host.start(f"RUN {change}; touch kept")
        await host.resume(run, "RUN git checkout hooks")
        assert (await commit(host, run))["files"] == [{"path": "kept", "change": "added"}]

        for script, options in (
            ("echo 'repos: []' > .pre-commit-config.yaml", {"isolation": "worktree"}),
            (change, {}),
            ("git config core.hooksPath ./hooks; touch a", {"isolation": "worktree"}),
        ):
            run = await host.start(f"RUN {script}", **options)
            assert "never runs such a hook" in await refusal(host, run)
            forced = await commit(host, run, force=True)
            assert forced["files"] and "No hook was run" in forced["next"]
    assert ran.read_text() == "users\n" * 2


async def test_a_commit_counts_though_a_hook_rewrites_its_message(home, project):
    project.hook("commit-msg", 'echo Rewritten > "$1"')
    async with home.host() as host:
        done = await commit(host, await host.start("RUN touch a"))
    assert done["commit"] == project.sh("git rev-parse HEAD") and "trailer" in done["next"]
    assert project.sh("git status --porcelain") == ""


async def test_failed_checks_hold_back_a_commit_and_a_publish(home, project):
    project.settings["checks"] = {"tests": "false"}
    async with home.host() as host:
        run = await host.start("RUN touch a", isolation="worktree")
        for operation in ("commit", "publish"):
            error = await host.refusal(operation, sessionId=run["sessionId"], message="Fix it")
            assert "latest checks failed" in error["message"]
        forced = await host.session("publish", sessionId=run["sessionId"], message="Fix it", force=True)
    assert "It was forced" in forced["next"]
    assert "- tests: failed" in project.pull_requests()[0]["stdin"]


async def test_a_commit_says_when_it_is_not_what_was_checked(home, project):
    project.settings["checks"] = {"tests": "touch report"}
    async with home.host() as host:
        run = await host.start("RUN touch a")
        session = {"sessionId": run["sessionId"], "message": "Fix it"}
        assert "check" not in (await host.session("commit", **session)).get("next", "")
        project.sh("touch mine")
        await host.resume(run, "RUN touch b")
        assert "changes that this commit leaves out: 'mine'." in (await host.session("commit", **session))["next"]

        project.hook("pre-commit", "echo formatted > c; git add c")
        run = await host.start("RUN touch c", isolation="worktree")
        published = await host.session("publish", sessionId=run["sessionId"], message="Fix it")
    stale = f"The files have changed since they were checked, in {run['id']}."
    assert stale in published["next"] and stale in project.pull_requests()[0]["stdin"]


async def test_it_says_when_a_check_mended_a_file_that_does_not_land(home, project):
    project.settings["checks"] = {"format": ["sh", "-c", "grep -q mended notes.txt || echo mended >> notes.txt"]}
    async with home.host() as host:
        run = await host.start("RUN touch a", isolation="worktree")
        applied = await host.session("apply", sessionId=run["sessionId"], dryRun=True)
        assert "changes that this apply leaves out: 'notes.txt'." in applied["next"]
        await host.resume(run, "RUN touch b")
        await host.session("publish", sessionId=run["sessionId"], message="Fix it")
    assert "changes that this commit leaves out: 'notes.txt'." in project.pull_requests()[0]["stdin"]


async def test_a_discard_after_a_commit_gives_the_command_that_restores_the_branch(home, project):
    async with home.host() as host:
        run = await host.start("WRITE a.txt a", isolation="worktree", branch="fix/a")
        done = await commit(host, run)
        said = (await host.session("discard", sessionId=run["sessionId"]))["next"]
    assert project.sh("git branch --list fix/a") == ""
    project.sh(said.split("`")[1])
    assert project.sh("git rev-parse fix/a") == done["commit"]
