"""A `publish` whose server is killed at each step."""

from contextlib import suppress

from tests.capabilities.subagents.files.publishing.project import Project


async def test_a_publish_that_is_killed_at_every_step_commits_pushes_and_asks_once(home, servers):
    project = Project(home)
    project.hook("pre-commit", f"echo commit >> {home.root}/hooks")
    project.hook("pre-push", f"echo push >> {home.root}/hooks")
    servers.arm("commit.made")
    server = servers.start()
    with suppress(Exception):  # the connection breaks
        async with server.host(servers.token) as host:
            run = await host.start("RUN touch a", isolation="worktree", branch="fix")
            await host.session("publish", sessionId=run["sessionId"], message="Fix it")
    await servers.crash_of(server)
    for point in ("publish.pushed", "publish.asked"):
        servers.arm(point)
        await servers.crash_of(servers.launch())
    async with servers.start().host(servers.token) as host:
        done = await host.session("publish", sessionId=run["sessionId"], message="Fix it")
        [recorded] = (await host.call("list", trigger="publish"))["runs"]
    assert (recorded["status"], done["session"]["outcome"]) == ("completed", "published")
    assert "not run again" in done["next"]
    assert project.there("git log --format=%s fix").splitlines() == ["Fix it", "work"]
    assert (home.root / "hooks").read_text().split() == ["commit", "push"]
    assert len(project.pull_requests()) == 1
    assert project.sh(f"git -C {done['session']['worktree']['path']} status --porcelain") == ""
