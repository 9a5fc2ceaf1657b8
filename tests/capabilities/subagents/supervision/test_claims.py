"""Which waiting turns a process that has just started takes, leaves or finds too old."""

from contextlib import closing

from tests.support.stores import OWNER, a_session, finish, queue_turn, start_turn
from turnlog.model.clock import HOUR, MINUTE
from turnlog.model.turns import Turn
from turnlog.storage.folders import StateFolder
from turnlog.storage.open import open_store


async def test_the_queues_hour_counts_from_when_a_turn_could_start(home):
    home.save()
    machine = StateFolder(home.state).machine_id()
    with closing(open_store(home.settings().store_url)) as store:
        now = store.now()

        def waiting(ended_at=None, **fields):
            """A turn that was asked for a day ago, behind a run of another machine's or until a time."""
            ahead = () if fields else (start_turn(store, at=now - 24 * HOUR).id,)
            session = a_session(machine_id=machine, provider="standin", folder=str(home.shop))
            turn = Turn(origin_machine_id=machine, timeout_seconds=60, depends_on=ahead)
            run = queue_turn(store, session, at=now - 24 * HOUR, prompt="SAY ran", turn=turn, run=fields)
            if ended_at:
                finish(store, ahead[0], at=ended_at)
            return {"id": run.id, "status": "queued"}

        fresh = [waiting(now - 50 * MINUTE), waiting(not_before=now - 50 * MINUTE)]
        stale = [waiting(now - 70 * MINUTE), waiting(not_before=now - 70 * MINUTE)]
        held = [waiting(), waiting(not_before=now + HOUR)]
    async with home.host() as host:
        assert [(await host.settled(run))["status"] for run in fresh] == ["completed"] * 2
        assert [(await host.settled(run))["error"]["code"] for run in stale] == ["timeout"] * 2
        live = host.runtime.store.live_runs(OWNER, machine)
        assert {run.id for run in live} == {run["id"] for run in held}
        idle = host.runtime.supervisor._claimer.claim(frozenset(), lambda: False)
        assert (idle.active, idle.due_at) == (False, now + HOUR)
