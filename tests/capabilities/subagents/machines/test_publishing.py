"""A `publish` that is asked on one machine and done on another, through PostgreSQL."""

import anyio
import anyio.to_thread

from tests.capabilities.subagents.files.publishing.project import URL, Project
from tests.support.server import until
from turnlog.model.clock import HOUR


async def test_a_publish_can_be_stopped_until_its_machine_begins_it(fleet):
    project, begun, go = Project(fleet.box), fleet.box.root / "begun", fleet.box.root / "go"
    project.hook("pre-push", f"touch {begun}; until [ -e {go} ]; do sleep 0.02; done")
    async with fleet.desk.host() as host:
        with fleet.box.serve():
            run = await host.start("RUN touch a", isolation="worktree", branch="fix")
        session, done = {"sessionId": run["sessionId"]}, {}
        fleet.last_heard_from_box(HOUR)
        assert (await host.session("publish", message="Too early", **session))["queued"]
        stopped = await host.session("stop", **session)
        assert "publish was stopped before it began" in stopped["next"] and "queued" not in stopped

        async def publish():
            done.update(await host.session("publish", message="Fix it", **session))

        with fleet.box.serve():
            async with anyio.create_task_group() as group:
                group.start_soon(publish)
                await anyio.to_thread.run_sync(until, begun.exists)
                try:
                    late = await host.session("stop", **session)
                    typed = await anyio.to_thread.run_sync(fleet.desk.command, "agents", "stop", run["sessionId"])
                finally:
                    go.touch()
            while "url" not in done:  # on a slow machine the first reply is `queued`
                assert done.pop("queued"), done
                await publish()
        assert late["queued"] and "publish cannot be stopped any more" in late["next"]
        assert (typed.returncode, "goes on" in typed.stdout) == (1, True)
        assert (done["url"], done["session"]["outcome"]) == (URL, "published")
        (recorded,) = (await host.call("list", trigger="publish"))["runs"]
        assert "[push]" in (await host.call("get", id=recorded["id"], part="output"))["text"]
    assert project.there("git log --format=%s fix").splitlines() == ["Fix it", "work"]
    assert len(project.pull_requests()) == 1
