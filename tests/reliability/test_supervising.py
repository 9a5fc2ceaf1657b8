"""What runs beside the turns: group commits, chores and the heartbeat."""

import threading

import anyio
import pytest

from tests.reliability.watching import soon
from turnlog.capabilities.history.record.writer import Writer
from turnlog.capabilities.subagents.catalog.targets import Catalog
from turnlog.capabilities.subagents.supervision.supervisor import Supervisor
from turnlog.model.clock import SECOND
from turnlog.model.machines import HEARTBEAT
from turnlog.server.wiring.runtime import open_runtime
from turnlog.storage.leases import Role


async def test_a_bug_in_a_background_task_is_logged_and_ends_no_run(home, host, monkeypatch, caplog):
    run = await host.begin(f"SAY begun\nWAIT {home.root}/go\nSAY again\nWAIT {home.root}/end\nSAY done")
    await host.output_shows(run, "begun")
    commit, once = Writer._commit, threading.Lock()

    def fail_once(writer, recordings):
        if once.acquire(blocking=False):
            raise RuntimeError("a bug")
        commit(writer, recordings)

    monkeypatch.setattr(Writer, "_commit", fail_once)
    (home.root / "go").touch()
    await host.output_shows(run, "again")
    (home.root / "end").touch()
    assert (await host.settled(run))["result"] == "done"
    assert "RuntimeError: a bug" in caplog.text


async def test_shutdown_does_not_wait_for_a_supervisor_that_has_failed(home, monkeypatch):
    async def fail(supervisor):
        raise RuntimeError("a bug")

    async def use():
        async with open_runtime(home.settings(), Role.COMMAND) as runtime:
            monkeypatch.setattr(Supervisor, "_round", fail)
            await runtime.supervisor.drain()
            await runtime.supervisor.drain()

    with pytest.RaisesGroup(RuntimeError, flatten_subgroups=True):
        await use()


async def test_a_serve_announces_itself_once_until_its_first_heartbeat(home, monkeypatch):
    announced, resting, describe, sleep = [], threading.Event(), Catalog.this_machine, anyio.sleep

    async def rest(seconds):
        if seconds == HEARTBEAT / SECOND:
            resting.set()
        await sleep(seconds)

    monkeypatch.setattr(anyio, "sleep", rest)
    monkeypatch.setattr(Catalog, "this_machine", lambda catalog: announced.append(catalog) or describe(catalog))
    async with open_runtime(home.settings(), Role.SERVE):
        await soon(resting.is_set)
        assert len(announced) == 1
