"""A small project with a failing test, on the real Claude Code and Codex."""

import anyio
import pytest

from tests.support.demo import FIX, add_failing_test
from tests.support.server import until

from .conftest import commit, rounds

# It passes at once, until the agent has made the file `slow`.
SLOW = "test ! -e slow || { setsid nohup sleep 300 > /dev/null 2>&1 & sleep 301; }"


@pytest.mark.real_cli
@pytest.mark.parametrize("cli", ["claude", "codex"])
async def test_a_false_claim_a_fix_in_round_two_and_a_kill_during_a_check(home, model, cli):
    home.add_cli(cli, model)
    add_failing_test(home)
    commit(home)
    home.config["workspaces"]["shop"]["checks"]["slow"] = ["sh", "-c", SLOW]
    task = f"SAY All tests pass\nROUND 1 RUN echo 'def total(prices): return 44' > cart.py\nROUND 2 RUN {FIX}"
    with home.serve() as served:
        async with served.host(home.token()) as host:
            claim, first, second = await rounds(host, await host.start(task, cli, access="full", fixRounds=3))
            assert (claim["status"], claim["result"], claim["verdict"]) == ("completed", "All tests pass", "failed")
            assert (first["verdict"], second["verdict"], second["context"]) == ("failed", "passed", "native")
            assert "> AssertionError: 44 != 5" in second["prompt"]
            assert (second["receipt"]["fixRoundsStopped"], second["toolCallCount"]) == ("passed", 1)

            again = {"sessionId": claim["sessionId"], "prompt": "RUN touch slow\nSAY Done", "waitSeconds": 0}
            run = (await host.session("resume", **again))["run"]
            await host.output_shows(run, "sleep 301")
        await anyio.to_thread.run_sync(until, lambda: [each.name() for each in home.processes()].count("sleep") == 2)
        served.kill()
        until(lambda: not home.processes(), "the check's processes to end")

    async with home.host() as host:
        run = await host.settled(run)
        calls = (await host.call("get", id=run["id"]))["toolCalls"]
    assert (run["status"], run["error"]["code"], run["error"]["retryable"]) == ("failed", "interrupted", False)
    assert not {"verdict", "activity", "nextRunId"} & set(run) and "checks" not in run["receipt"]
    assert ([file["path"] for file in run["receipt"]["files"]], run["toolCallCount"]) == (["slow"], 1)
    assert [call["status"] for call in calls if call.get("check")] == ["completed", "cancelled"]
    assert "the agent had finished" in run["error"]["message"] and run["result"] == "Done"
