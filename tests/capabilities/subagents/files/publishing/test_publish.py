"""`publish`, with a bare repository as the remote."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from turnlog.capabilities.subagents.admission.arguments import SessionArguments
from turnlog.model.access import ALL_SCOPES, Caller, MissingScope, Scope

from .project import URL

SECRET = "ghp_" + "aB3dE6gH9j" * 3 + "kL2mN5"


async def start(host, script, **arguments):
    run = await host.start(script, isolation="worktree", **arguments)
    assert run["status"] == "completed", run
    return run


async def publish(host, run, message="Fix it", **arguments):
    return await host.session("publish", sessionId=run["sessionId"], message=message, **arguments)


async def refusal(host, run, message="Fix it"):
    return (await host.refusal("publish", sessionId=run["sessionId"], message=message))["message"]


async def test_the_first_publish_opens_a_pull_request_and_a_later_one_only_pushes(home, project):
    project.settings["checks"] = {"tests": "true"}
    project.sh("git tag -am one v1; git config push.followTags true")
    title = "-x $(touch injected) `id`"
    async with home.host() as host:
        run = await start(host, "RUN echo a > a\nSAY It rounds now", branch="fix/$(a)")
        writer = Caller("ci", "ci", scopes=ALL_SCOPES - {Scope.AGENTS_APPROVE})
        asked = SessionArguments.parse({"operation": "publish", "sessionId": run["sessionId"], "message": "m"})
        with pytest.raises(MissingScope, match="agents:approve"):
            await host.runtime.agents.perform(writer, asked)

        (refuse := home.root / "asked.refuse").touch()
        assert "is pushed, but the `pull_request` command failed. It said: no such" in await refusal(host, run, title)
        refuse.unlink()
        done = await publish(host, run, title)
        assert (done["url"], done["session"]["outcome"]) == (URL, "published")
        assert done["commit"] == project.there("git rev-parse 'fix/$(a)'")
        (made,) = (await host.call("list", commit=done["commit"][:7]))["runs"]
        assert (made["trigger"], made["sessionId"]) == ("publish", run["sessionId"])
        _, given = project.pull_requests()
        assert given["arguments"] == [title, "x$TURNLOG_TITLE"]
        assert (given["TURNLOG_BRANCH"], given["TURNLOG_BASE"]) == ("fix/$(a)", "main")
        assert given["stdin"] == given["TURNLOG_BODY"]
        assert all(text in given["stdin"] for text in ("RUN echo a > a", "Answer\n\nIt rounds now", "- tests: passed"))
        assert "runId" not in await publish(host, run)

        await host.resume(run, "RUN git branch -m renamed; git switch -qc other; echo b > b")
        session = (await host.call("get", id=run["sessionId"]))["session"]
        assert (session["worktree"]["branch"], session["newerWork"]) == ("other", True)
        later = await publish(host, run, "More")
        assert (later["url"], later["pushed"]) == (URL, [f"{later['commit'][:12]} More"])
        assert (later["session"]["worktree"]["branch"], later["session"]["newerWork"]) == ("fix/$(a)", False)
        await host.session("delete", sessionId=run["sessionId"])
    assert (project.branches(), project.there("git tag"), len(project.pull_requests())) == (["fix/$(a)", "main"], "", 2)
    assert project.there("git log --format=%s 'fix/$(a)'").splitlines() == ["More", title, "work"]


async def test_work_goes_on_with_a_branch_of_the_remote_and_is_never_forced(home, project):
    def their_commit():
        project.there("git update-ref refs/heads/pr $(git commit-tree -m theirs -p pr main^{tree})")

    project.there("git branch pr main")
    their_commit()
    async with home.host() as host:
        run = await start(host, "RUN touch a", base="pr", branch="pr")
        await publish(host, run)
        assert project.there("git log --format=%s pr").splitlines() == ["Fix it", "theirs", "work"]
        assert project.pull_requests() == []

        second = await start(host, "RUN ls a; touch b", base="origin/pr", branch="pr")
        assert "newerWork" not in (session := (await host.call("get", id=second["sessionId"]))["session"])
        assert session["worktree"]["branch"] == f"turnlog/{second['sessionId']}"
        their_commit()
        error = await host.refusal("publish", sessionId=second["sessionId"], message="m", force=True)
        assert "never forces" in error["message"]
        await host.session("discard", sessionId=second["sessionId"])
        assert project.sh("git log -1 --format=%s pr") == "Fix it"

        await publish(host, await start(host, "RUN touch c", base="pr", branch="on-top"))
        assert project.pull_requests()[0]["TURNLOG_BASE"] == "pr"
        assert "default branch" in await refusal(host, await start(host, "RUN touch d", base="main", branch="main"))
        project.there("git symbolic-ref refs/heads/old refs/heads/main")
        assert "default branch" in await refusal(host, await start(host, "RUN touch d", base="old", branch="old"))
        for script, words in (
            ("git symbolic-ref refs/heads/$(git branch --show-current) refs/heads/main", "another name"),
            ("git switch -q --orphan empty", "no commit"),
        ):
            assert words in await refusal(host, await start(host, f"RUN {script}; touch d"))
        project.there("git branch release main")
        assert "not this worktree's" in await refusal(host, await start(host, "RUN touch e", branch="release"))
    assert project.there("git log --format=%s main release") == "work"


async def test_names_that_cannot_be_used_are_refused_before_anything_is_made(home, project):
    del project.settings["remote"]
    project.sh("git branch mine/a")
    async with home.host() as host:
        for arguments, words in (
            ({"branch": "--force"}, "cannot be a branch's name"),
            ({"branch": "a..b"}, "cannot be a branch's name"),
            ({"branch": "@{-1}"}, "cannot be a branch's name"),
            ({"branch": "mine"}, "clashes"),
            ({"branch": "mine/a"}, "exists"),
            ({"base": "--all"}, "no commit or branch"),
            ({"base": "nowhere"}, "no commit or branch"),
            ({"base": "main", "isolation": "none"}, "needs `isolation` worktree"),
        ):
            error = await host.refusal(
                "start", target="standin", prompt="SAY a", **{"isolation": "worktree"} | arguments
            )
            assert words in error["message"]
        assert project.sh("git branch --format='%(refname:short)'").split() == ["main", "mine/a"]
        assert 'remote = "origin"' in await refusal(host, await start(host, "RUN touch a", base="main~0"))


async def test_a_secret_in_any_commit_that_the_remote_lacks_is_refused(home, project):
    (home.root / "key").write_text(f"\0\n{SECRET}\n")
    async with home.host() as host:
        run = await start(host, f"RUN cp {home.root}/key 'a key'", branch="fix")
        assert "not yet committed: a key" in await refusal(host, run)
        assert project.sh("git rev-list --count fix") == "1"
        await host.resume(run, "RUN git add .; git commit -qm key; git rm -q 'a key'; touch a")
        message = await refusal(host, run)
        assert f"{project.sh('git rev-parse fix')[:12]}: a key" in message and SECRET not in message
        assert "secret" in await refusal(host, run, f"Use {SECRET}")
        assert project.branches() == ["main"]
        forced = await publish(host, run, force=True)
        assert len(forced["pushed"]) == 2 and "It was forced" in forced["next"]
        await host.resume(run, "RUN touch b")
        assert len((await publish(host, run))["pushed"]) == 1

        project.sh(f"git commit -q --allow-empty -m 'Not pushed' -m {SECRET}")
        assert "its message" in await refusal(host, await start(host, "RUN touch c"))


async def test_a_copied_file_stays_private_when_the_agent_drops_its_rule(home, project):
    project.sh("echo mine > local.log")
    project.settings["copy"] = ["local.log"]
    async with home.host() as host:
        run = await start(host, "RUN rm .gitignore")
        assert "mine" not in (await host.call("get", id=run["sessionId"], part="diff"))["text"]
        assert (await host.reply("get", id=run["sessionId"], file="local.log"))["error"]["code"] == "forbidden"
        assert "local.log" not in (await host.call("get", id=run["sessionId"], file="."))["text"]
        assert [file["path"] for file in (await publish(host, run))["files"]] == [".gitignore"]
        await host.resume(run, "RUN git add .")
        assert "+mine" in (await host.call("get", id=run["sessionId"], part="diff"))["text"]
        assert "not yet committed: local.log" in await refusal(host, run)


async def test_published_means_that_the_remote_has_all_of_the_work(home, project):
    async with home.host() as host:
        marks = "git update-index --assume-unchanged notes.txt; git update-index --skip-worktree src/app.py"
        run = await start(host, f"RUN {marks}; echo more | tee -a notes.txt src/app.py")
        assert [file["path"] for file in (await publish(host, run))["files"]] == ["notes.txt", "src/app.py"]

        project.hook("pre-commit", "echo formatted > a; git add a")
        run = await start(host, "RUN touch a")
        shown = (await host.call("get", id=run["sessionId"], part="diff"))["diffId"]
        first, retried = [await publish(host, run, expectedDiff=shown) for _ in range(2)]
        assert (retried["commit"], retried["url"], retried["files"]) == (first["commit"], URL, [])

        project.hook("pre-commit", "echo formatted > b")
        run = await start(host, "RUN touch b")
        done = await publish(host, run)
        assert done["session"]["newerWork"] and "not in it: 'b'" in done["next"]
        assert "changes to 'b'" in (await host.refusal("delete", sessionId=run["sessionId"]))["message"]


class _AsksForALogin(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(401)
        self.send_header("WWW-Authenticate", 'Basic realm="git"')
        self.end_headers()


async def test_a_prompt_for_a_password_fails_at_once_with_the_fix(home, project):
    (asker := home.root / "ask").write_text(f"#!/bin/sh\ntouch {home.root}/prompted\n")
    asker.chmod(0o755)
    home.environment |= {"GIT_ASKPASS": str(asker), "SSH_ASKPASS": str(asker)}
    with HTTPServer(("127.0.0.1", 0), _AsksForALogin) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        project.settings["remote"] = f"http://127.0.0.1:{server.server_port}/shop.git"
        try:
            async with home.host() as host:
                assert "credential helper" in await refusal(host, await start(host, "RUN touch a"))
        finally:
            server.shutdown()
    assert not (home.root / "prompted").exists()


def test_the_commands_publish_and_doctor_tries_the_remote_without_the_ssh_agent(home, project):
    (ssh := home.root / "ssh").write_text(
        '#!/bin/sh\n[ "$SSH_AUTH_SOCK" ] || { echo "Permission denied (publickey)." >&2; exit 255; }\nexec sh -c "$2"\n'
    )
    ssh.chmod(0o755)
    project.sh(f"git config core.sshCommand {ssh}; git config ssh.variant simple")
    home.config["workspaces"]["over-ssh"] = {"path": home.shop / "src", "remote": f"localhost:{project.remote}"}
    home.environment["SSH_AUTH_SOCK"] = str(home.root / "agent")
    report = " ".join(home.command("doctor").stdout.split())
    assert "shop: the service can push to origin" in report and "IdentityAgent" in report
    assert project.branches() == ["main"]

    flags = ("-w", "over-ssh", "--isolation", "worktree", "--branch", "fix", "--base", "main")
    assert home.command("agents", "run", "standin", "RUN touch a ../outside", *flags).returncode == 0
    session_id = home.command("agents", "ls").stdout.splitlines()[1].split()[0]
    done = home.command("agents", "publish", session_id, "-m", "-Fix")
    commit = project.there("git rev-parse fix")[:12]
    assert f"Committed 1 file as {commit}" in done.stdout and f"Pushed {commit} -Fix" in done.stdout
    assert "It is on the remote's branch fix." in done.stdout
    assert "changes outside the workspace ('outside')" in done.stderr
    assert f"Its work is in {commit}" in home.command("agents", "commit", session_id, "-m", "Again").stdout
    assert "published by" in home.command("show", session_id).stdout


@pytest.mark.parametrize("remote", ["origin", "../a=b c"])
async def test_a_relative_address_starts_from_the_users_checkout(home, project, remote):
    project.remote = project.remote.rename(home.root / "a=b c.git")
    project.sh("git remote set-url origin '../a=b c.git'")
    project.settings |= {"remote": remote, "path": home.shop / "src"}
    async with home.host() as host:
        done = await publish(host, await start(host, "RUN echo a > a", branch="fix"))
    assert done["commit"] == project.there("git rev-parse fix")
    assert ("origin/fix" in project.sh("git branch -r")) == (remote == "origin")


async def test_a_tasks_answer_is_passed_on_though_a_limit_came_before_it_and_a_fix_round_after(home, project):
    home.add_standin("second")
    project.settings["checks"] = {"tests": "test -e fixed"}
    script = "LIMIT standin\nSAY apricot\nROUND 1 RUN touch fixed\nROUND 1 SAY tidied"
    async with home.host() as host:
        first = await host.start(script, isolation="worktree", onLimit="second", fixRounds=1)
        await host.start("SAY next", dependsOn=first["nextRunId"])
        await publish(host, first)
    assert all(
        text in home.prompts()[-1] for text in ("> LIMIT standin", "answered:\n> apricot", "answered:\n> tidied")
    )
    assert "Answer\n\napricot\n\n## After the last fix round\n\ntidied" in project.pull_requests()[0]["stdin"]
