"""A night's work on the real Claude Code and Codex."""

import json

import pytest

from tests.capabilities.subagents.machines.fleet import make_repository
from turnlog.capabilities.subagents.turn.on_limit import GO_ON


@pytest.mark.real_cli
async def test_a_chain_of_ten_with_a_hand_over_in_the_middle_gives_ten_clean_receipts(home, model):
    make_repository(home)
    for name in ("claude", "codex"):
        home.add_cli(name, model)
    async with home.host() as host:
        runs = []
        for step in range(10):
            limit = "LIMIT claude\n" if step == 4 else ""
            task = f"{limit}RUN count=$(ls | wc -l); echo $count > {step}.txt\nSAY step {step}"
            waits = {"dependsOn": runs[-1]["id"]} if step % 3 else {}
            runs.append(await host.begin(task, "claude", access="full", onLimit="codex", queue=True, **waits))
        runs = [await host.settled(run) for run in runs]
        limited, runs[4] = runs[4], await host.settled({"id": runs[4]["nextRunId"], "status": "queued"})
    assert (limited["error"]["code"], limited["receipt"]["files"]) == ("provider_rate_limited", [])
    assert [run["provider"] for run in runs] == ["claude"] * 4 + ["codex"] + ["claude"] * 5
    for step, run in enumerate(runs):
        assert (run["result"], [file["path"] for file in run["receipt"]["files"]]) == (f"step {step}", [f"{step}.txt"])
        assert [warning for warning in run["receipt"]["warnings"] if "API key" not in warning] == []
        assert (home.shop / f"{step}.txt").read_text().strip() == str(step)
    assert any(GO_ON in json.dumps(request.body) for request in model.requests if request.path.endswith("/responses"))
