"""`turnlog reload` and `turnlog drain`, against a server in this process."""

import anyio
import anyio.to_thread
import mcp
import pytest

from tests.support.server import Host
from tests.support.stores import OWNER, a_job
from turnlog.model.errors import TurnlogError
from turnlog.model.turns import SERVER_GONE, JobKind
from turnlog.server.mcp import build_mcp
from turnlog.server.setup import controlling, doctor


async def reload(home):
    [note] = await anyio.to_thread.run_sync(controlling.reload, home.settings())
    return note


def outdated(home):
    return [f"{check.found} {check.fix}" for check in doctor._outdated(home.settings())]


async def test_a_reload_applies_what_it_can_beside_live_work_and_names_the_rest(home):
    home.config["max_running"] = 1
    home.environment["SHOP_KEY"] = "plain-looking-value"
    async with home.host() as host:
        live = await host.begin(f"WAIT {home.root}/go\nSAY done")
        queued = await host.begin("SAY queued")
        assert (outdated(home), await reload(home)) == ([], "There was nothing to apply.")
        (blog := home.root / "blog").mkdir()
        home.config["workspaces"]["blog"] = {"path": blog, "max_access": "full"}
        home.add_standin("second")
        home.config["providers"]["second"]["pass_env"] = ["SHOP_KEY"]
        home.config |= {"max_running": 3, "notify": ["sh", "-c", f"cat >> {home.root}/told"]}
        assert outdated(home) == [
            "It runs with older settings: max_running, workspaces, providers, notify. Run `turnlog reload`."
        ]
        home.config["timezone"] = "Asia/Tokyo"
        applied = "Applied: workspaces, providers, notify, max_running."
        assert await reload(home) == f"{applied} A restart is needed for: timezone."
        assert "timezone. Restart it" in outdated(home)[0]
        assert (await host.settled(queued))["result"] == "queued"
        run = await host.start("RUN echo $SHOP_KEY", "second", workspace="blog", access="full")
        assert (await host.call("get", id=run["id"]))["toolCalls"][0]["result"] == "[REDACTED]\n"
        (home.root / "go").touch()
        assert (await host.settled(live))["result"] == "done"
    assert live["id"] in (home.root / "told").read_text()


async def test_a_bad_file_changes_nothing(home, host):
    settings, before = home.settings(), host.runtime.config
    home.config |= {"max_running": 9, "providers": {"clod": {}}}
    home.save()
    with pytest.raises(TurnlogError, match=r"Nothing changed.*clod"):
        await anyio.to_thread.run_sync(controlling.reload, settings)
    assert host.runtime.config is before


async def test_a_waiting_turn_is_not_sent_to_a_workspace_that_a_reload_has_removed(home, host):
    first = await host.begin(f"SAY begun\nWAIT {home.root}/go")
    await host.output_shows(first, "begun")
    waiter = await host.begin("SAY never", queue=True)
    home.config["workspaces"] = {}
    await reload(home)
    (home.root / "go").touch()
    assert ((await host.settled(waiter))["error"]["code"], len(home.prompts())) == ("forbidden", 1)


async def test_a_draining_server_starts_only_what_its_live_agents_delegate(home, host):
    parent = await host.begin(f"SAY begun\nWAIT {home.root}/go")
    await host.output_shows(parent, "begun")
    assert (await anyio.to_thread.run_sync(controlling.drain, home.settings()))[1] == 1
    reply = await host.session("start", target="standin", prompt="SAY late")
    assert "draining" in reply["next"]
    async with mcp.Client(build_mcp(host.runtime, run_id=parent["id"])) as client:
        assert (await Host(client).start("SAY child"))["result"] == "child"
    assert not host.runtime.supervisor.drained.is_set()
    (home.root / "go").touch()
    await host.runtime.supervisor.drained.wait()
    assert (await host.call("get", id=reply["run"]["id"]))["run"]["status"] == "queued"


async def test_a_request_to_a_server_that_died_does_not_drain_the_next(home, host):
    runtime = host.runtime
    job = a_job("lease_dead.serve", kind=JobKind.DRAIN, machine_id=runtime.catalog.machine_id)
    runtime.store.add_job(OWNER, job)
    result = await runtime.signals.until(lambda: runtime.store.get_job(OWNER, job.id).result, [job.id], 45)
    assert (result.error, runtime.catalog.draining) == (SERVER_GONE, False)


async def test_a_server_that_cannot_be_reached_is_said_to_be_so(home):
    with pytest.raises(TurnlogError, match="No `turnlog serve` is running"):
        controlling.drain(home.settings())
    async with home.host():
        home.config["database_url"] = f"sqlite:///{home.root}/other.db"
        with pytest.raises(TurnlogError, match="another `database_url`"):
            controlling.reload(home.settings())
    assert not (home.root / "other.db").exists()
