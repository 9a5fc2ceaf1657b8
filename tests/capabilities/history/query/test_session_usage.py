from tests.support.stores import T0, finish, start_turn, update
from turnlog.model.records import Usage


async def test_a_session_sums_its_runs_and_has_a_cost_only_if_all_of_them_do(store, ask):
    def turn(session, at, usage):
        run = start_turn(store, session, at=at)
        update(store, run.id, usage=usage)
        return finish(store, run.id).session_id

    async def usage():
        return (await ask.get(id=session))["session"].get("usage")

    session = turn(None, T0, Usage(100, 40, 20, 0.25))
    turn(session, T0 + 1, Usage(100, 40, 20, 0.5))
    assert await usage() == {"inputTokens": 200, "cachedTokens": 80, "outputTokens": 40, "costUsd": 0.75}

    turn(session, T0 + 2, Usage(output_tokens=5))
    assert await usage() == {"inputTokens": 200, "cachedTokens": 80, "outputTokens": 45}
