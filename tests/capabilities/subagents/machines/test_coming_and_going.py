"""Machines that join, are away, or are replaced. Each is a runtime in this process, on one real PostgreSQL."""

from dataclasses import replace
from functools import partial

import anyio
import anyio.to_thread
import pytest

from tests.capabilities.subagents.machines.fleet import make_repository
from tests.support import stores
from tests.support.server import Home, until
from turnlog.capabilities.history.upkeep.retention import Retention, prune
from turnlog.capabilities.subagents.machines import inspection
from turnlog.capabilities.subagents.machines.forget import forget_machine
from turnlog.model.access import LOCAL_OWNER
from turnlog.model.clock import DAY, HOUR
from turnlog.model.errors import TurnlogError
from turnlog.model.machines import Machine


async def test_work_goes_on_from_a_copied_sqlite_history(fleet):
    box = fleet.box
    make_repository(box)
    del box.config["database_url"]
    token = box.token()
    async with box.host() as host:
        first = await host.start("RUN echo before > a.txt", operationId="once")
        isolated = await host.start("WRITE b.txt two", isolation="worktree")
    copied = box.command("storage", "copy", fleet.url)
    assert copied.returncode == 0, copied.stderr
    box.config["database_url"] = fleet.url

    with fleet.desk.serve() as desk:
        async with box.host(), desk.host(token) as host:
            assert "+before" in (await host.call("get", id=first["id"], part="diff"))["text"]
            resumed = await host.resume(first, "SEEN before")
            assert (resumed["result"], resumed["context"], resumed["machine"]) == ("yes", "native", "box")
            await host.session("revert", runId=first["id"])
            await host.session("apply", sessionId=isolated["sessionId"])
    assert [path.name for path in box.shop.glob("*.txt")] == ["b.txt"]


async def test_an_endpoint_offers_the_providers_and_profiles_of_the_machine_that_works(fleet):
    box = fleet.box
    fleet.desk.add_standin("unusable")
    (box.state / "agents").mkdir(parents=True)
    (box.state / "agents/careful.md").write_text("---\nprovider: standin\n---\nMind the gap.")
    async with box.host(), fleet.desk.host() as host:
        store = host.runtime.store
        store.announce(LOCAL_OWNER, Machine(id="mac_old", name="replica", last_seen_at=store.now() - 2 * DAY))
        described = await host.session("describe")
        offered = {
            kind: [(each["name"], each["machine"]) for each in described[kind]] for kind in ("providers", "profiles")
        }
        assert offered == {"providers": [("standin", "box")], "profiles": [("careful", "box")]}
        assert [each["name"] for each in described["machines"]] == ["desk", "box"]
        assert (await host.refusal("start", target="claude", prompt="x"))["message"].startswith("On the machine box: ")
        await host.start("SAY hi", "careful")
    assert "Mind the gap." in box.prompts()[0]


async def test_what_is_asked_of_an_offline_machine_is_answered_at_once_and_done_on_its_return(fleet):
    box = fleet.box
    async with box.host() as host:
        written, old = await host.start("WRITE a.txt one"), await host.start("WRITE b.txt two")
        far = {"machine_id": box.settings().homes.state.joinpath("machine-id").read_text()}
    async with fleet.desk.host() as host:
        store, now = host.runtime.store, host.runtime.store.now()
        live = stores.start_turn(store, stores.a_session(at=now, **far), at=now)
        stores.update(store, live.id, interactions=(asked := stores.an_interaction(live.id, at=now),))
        stale = stores.queue_turn(store, stores.a_session(at=now - 2 * HOUR, **far), at=now - 2 * HOUR)
        with anyio.fail_after(25):  # each would otherwise wait 30 seconds or more
            assert "box is offline" in (await host.refusal("revert", runId=written["id"], dryRun=True))["message"]
            replies = [
                await host.session("respond", interactionId=asked.id, decision="allow"),
                await host.session("stop", sessionId=live.session_id),
                await host.session("revert", runId=written["id"]),
                await host.call("get", id=stale.id),
            ]
        assert all("box is offline" in reply["next"] for reply in replies)
        assert (replies[2]["queued"], "will never start" in replies[3]["next"]) == (True, True)

        await host.session("stop", sessionId=stale.session_id)
        prune(store, LOCAL_OWNER, Retention(max_age=0))
        assert store.get_session(LOCAL_OWNER, old["sessionId"]) is None
        assert (box.state / "sessions" / old["sessionId"]).exists()
        async with box.host():
            await anyio.to_thread.run_sync(until, lambda: not store.open_jobs(LOCAL_OWNER, far["machine_id"]))
    assert [path.name for path in (box.state / "sessions").iterdir()] == [written["sessionId"]]
    assert [path.name for path in box.shop.iterdir()] == ["b.txt"]


async def test_a_worktrees_diff_comes_from_its_machine_or_is_marked_as_the_last_known(fleet, monkeypatch):
    make_repository(fleet.box)
    async with fleet.desk.host() as host:
        async with fleet.box.host():
            await anyio.to_thread.run_sync(until, lambda: len(host.runtime.store.list_machines(LOCAL_OWNER)) == 2)
            run = await host.begin(f"WRITE a.txt one\nSAY written\nWAIT {fleet.box.root}/go", isolation="worktree")
            await host.output_shows(run, "written")
            session, diff = {"sessionId": run["sessionId"]}, partial(host.call, "get", id=run["sessionId"], part="diff")
            live = await diff()
            assert "+one" in live["text"] and "lastKnown" not in live
            (fleet.box.root / "go").touch()
            await host.settled(run)
            (fleet.box.state / "worktrees" / run["sessionId"] / "by-hand").write_text("two\n")
            assert (await host.refusal("apply", **session, expectedDiff=live["diffId"]))["code"] == "conflict"
            fresh = await diff()
            assert "+two" in fresh["text"]
        away = await diff()
        assert (away["text"], away["diffId"], away["lastKnown"]) == (fresh["text"], fresh["diffId"], True)
        assert "box is offline" in away["next"]

        store = host.runtime.store
        box = next(machine for machine in store.list_machines(LOCAL_OWNER) if machine.name == "box")
        store.announce(LOCAL_OWNER, replace(box, serving=True, last_seen_at=store.now()))
        monkeypatch.setattr(inspection, "ANSWER_SECONDS", 0)
        assert "did not answer" in (await diff())["next"]
        async with fleet.box.host():
            applied = await host.session("apply", **session, expectedDiff=away["diffId"])
    assert [file["path"] for file in applied["files"]] == ["a.txt", "by-hand"]


async def test_a_machine_that_was_set_up_anew_is_told_from_its_old_self(fleet, tmp_path):
    async with fleet.box.host():
        pass
    anew = Home(tmp_path / "anew")
    anew.config |= {"database_url": fleet.url, "machine": "box"}
    async with anew.host() as host:
        refusal = await host.refusal("start", target="standin", prompt="SAY hi", workspace="shop@box")
        assert "`turnlog machines forget box`" in refusal["message"]
        new, old = (await host.session("describe"))["workspaces"]
        assert ("offline" in new, old["offline"]) == (False, True)
        run = await host.start("SAY hi", workspace=new["name"])
        forget_machine(host.runtime.store, LOCAL_OWNER, "box")
        assert (await host.resume(run, "SAY again"))["workspace"] == "shop"
    assert anew.prompts() == ["SAY hi", "SAY again"]


async def test_a_machine_that_never_served_is_forgotten_by_its_id(fleet):
    async with fleet.desk.host() as host:
        store = host.runtime.store
        run = stores.start_turn(store, at=store.now())
        name = (await host.call("get", id=run.id))["run"]["machine"]
        with pytest.raises(TurnlogError, match="in the last minute"):
            forget_machine(store, LOCAL_OWNER, name)
        later = store.now() + HOUR
        store.now = lambda: later
        forget_machine(store, LOCAL_OWNER, name)
        ended = (await host.call("get", id=run.id))["run"]
    assert (ended["error"]["code"], "start a new session" in ended["error"]["message"]) == ("interrupted", True)
