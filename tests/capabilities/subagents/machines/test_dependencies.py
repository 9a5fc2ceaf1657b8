"""Turns that wait on another machine. Both are in this process, on one real PostgreSQL."""

import pytest

from tests.reliability.watching import eventually
from tests.support.stores import OWNER
from turnlog.capabilities.subagents.machines.forget import forget_machine
from turnlog.capabilities.subagents.supervision import supervisor


@pytest.fixture
def fleet(fleet, monkeypatch):
    """Both have a workspace, and only a signal wakes a supervisor."""
    monkeypatch.setattr(supervisor, "_BUSY_POLL_SECONDS", 600)
    monkeypatch.setattr(supervisor, "_IDLE_POLL_SECONDS", 600)
    fleet.desk.config["workspaces"] = {"blog": {"path": fleet.desk.shop}}
    fleet.desk.add_standin("standin")
    fleet.box.add_standin("second")
    return fleet


async def test_an_end_on_one_machine_starts_its_dependant_on_another_which_also_learns_of_the_limit(fleet):
    async with fleet.desk.host() as desk, fleet.box.host():
        task = f"WAIT {fleet.box.root}/go\nLIMIT standin\nSAY apricot"
        first = await desk.begin(task, workspace="shop", onLimit="second")
        waiter = await desk.begin("SEEN apricot", workspace="blog", dependsOn=first["id"])
        (fleet.box.root / "go").touch()
        assert (await desk.settled(waiter))["result"] == "yes"

        async def limited():
            providers = (await desk.session("describe"))["providers"]
            return [(each["name"], each["machine"]) for each in providers if "limitedUntil" in each]

        assert await eventually(limited) == [("standin", "box")]


async def test_forgetting_a_machine_ends_its_waiting_turns_and_what_depends_on_them(fleet):
    async with fleet.desk.host() as desk:
        async with fleet.box.host():
            first = await desk.start("FAIL 429", workspace="shop", onLimit="wait")
            behind = {"sessionId": first["sessionId"], "prompt": "SAY never", "queue": True, "waitSeconds": 0}
            queued = (await desk.session("resume", **behind))["run"]
            waiter = await desk.begin("SAY never", workspace="blog", dependsOn=queued["id"])
        forget_machine(desk.runtime.store, OWNER, "box")
        assert (await desk.settled(waiter))["error"]["code"] == "dependency_failed"
        assert desk.runtime.store.live_runs(OWNER) == []
