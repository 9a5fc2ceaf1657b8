"""Recorded calls beside agents' turns, in the user's own history."""

import json
import shlex

import anyio.to_thread
import pytest

from tests.reliability.watching import is_alive
from tests.server.relay.relayed import PUPPET, own_store, puppet, runs_in
from tests.support.server import TURNLOG, until
from tests.support.stores import OWNER, a_session, add_run, add_turn, finish, open_run, start_turn
from turnlog.model.clock import DAY
from turnlog.storage.folders import StateFolder


def killed_in_a_call(home, store):
    """The run of a call whose relay and recording process were both killed."""
    with puppet(home) as relayed:
        relayed.begin(hang=True)
        (run,), tree = until(lambda: runs_in(store)), relayed.tree()
        relayed.recorder().kill()
    until(lambda: not any(map(is_alive, tree)))
    return run


@pytest.mark.parametrize("looker", ["command", "record", "supervisor"])
async def test_whichever_process_looks_ends_a_killed_recordings_runs_as_of_their_last_sign(home, looker):
    home.config["notify"] = ["sh", "-c", f"cat > {home.root}/notified"]
    with own_store(home) as store:
        run = killed_in_a_call(home, store)
        if looker == "command":
            assert json.loads(home.command("runs", "--json").stdout)["runs"][0]["status"] == "failed"
        elif looker == "record":
            with puppet(home) as relayed:
                relayed.end()
        else:
            async with home.host() as host:
                await host.runtime.supervisor.drain()
        ended = store.get_run(OWNER, run.id)
    assert (ended.error.code, ended.finished_at) == ("interrupted", run.last_activity_at)
    assert not (home.root / "notified").exists()


def test_it_leaves_a_dead_agents_turn_to_a_supervisor_and_obeys_the_retention(home):
    home.config["retention"] = "30d"
    with own_store(home) as store:
        state, now = StateFolder(home.state), store.now()
        old_call, old_turn = add_run(store, at=now - 40 * DAY), add_turn(store, at=now - 40 * DAY)
        (files := state.sessions / old_turn.session_id).mkdir(parents=True)
        add_run(store, "run_theirs", owner="ann", at=now - 40 * DAY)
        orphan = start_turn(store, a_session(machine_id=state.machine_id()), at=now)
        with puppet(home) as relayed:
            until(lambda: not (store.get_run(OWNER, old_call.id) or files.exists()))
            relayed.end()
        assert [(run.id, run.status) for run in runs_in(store)] == [(orphan.id, "running")]
        assert store.get_run("ann", "run_theirs")


async def test_an_agents_call_has_its_run_as_caller_and_neither_holds_up_the_other(host, home):
    request = {"id": 1, "method": "tools/call", "params": {"name": "act", "arguments": {"text": "hi"}}}
    record = shlex.join(["env", "-i", f"TURNLOG_HOME={home.state}", *TURNLOG, "record", "--", *PUPPET])
    turn = await host.start(f"RUN echo {shlex.quote(json.dumps(request))} | {record}")
    (row,) = (await host.call("list", callerRunId=turn["id"]))["runs"]
    assert (turn["status"], row["status"], row["server"]) == ("completed", "completed", "puppet")

    store, turn = host.runtime.store, await host.begin("HANG")
    fields = {"machine_id": host.runtime.catalog.machine_id, "lease_id": host.runtime.supervisor._lease_id}
    call = open_run(store, at=store.now(), caller_run_id=turn["id"], server_id="s", **fields)
    stopped = await host.session("stop", sessionId=turn["sessionId"])
    assert stopped["run"]["status"] == "cancelled"
    assert (await anyio.to_thread.run_sync(finish, store, call.id)).stop_requested_at is None
