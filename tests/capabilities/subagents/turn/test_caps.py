"""`maxTokens` and `maxCostUsd`. Each request to the scripted model uses 120 tokens."""

import json

import pytest

from tests.capabilities.subagents.checks.conftest import rounds
from tests.capabilities.subagents.machines.fleet import make_repository

ENDLESS = "RUN echo 1 > made\nRUN sleep 1000\nSAY never"


def spent(run):
    return run["usage"]["inputTokens"] + run["usage"]["outputTokens"]


async def test_a_cap_that_cannot_be_measured_is_refused(home, host):
    for cap in ("maxTokens", "maxCostUsd"):
        error = await host.refusal("start", target="standin", prompt="SAY no", **{cap: 5})
        assert (error["code"], cap in error["message"]) == ("unsupported", True)
        assert (await host.refusal("start", target="standin", prompt="SAY no", **{cap: -1}))[
            "code"
        ] == "invalid_request"
    assert home.prompts() == []
    assert (await host.start("SAY filled in", maxTokens=0, maxCostUsd=0))["result"] == "filled in"
    refused = home.command("agents", "run", "standin", "x", "--max-cost-usd", "1")
    assert (refused.returncode, "--max-cost-usd" in refused.stderr) == (1, True)


@pytest.mark.real_cli
@pytest.mark.parametrize("name", ["claude", "codex"])
async def test_a_turn_past_its_tokens_is_stopped_with_its_receipt_and_can_be_resumed(home, model, name):
    make_repository(home)
    home.add_cli(name, model)
    async with home.host() as host:
        first = await host.start(ENDLESS, name, access="full", maxTokens=200)
        assert (first["status"], first["error"]["code"], spent(first)) == ("failed", "limit_exceeded", 240)
        assert "240 tokens" in first["error"]["message"]
        assert [file["path"] for file in first["receipt"]["files"]] == ["made"]
        offered = [tool.get("name") for tool in model.requests[-1].body["tools"]]
        assert not {"Agent", "Task"} & set(offered)
        # Claude's budget must not count what the first turn cost.
        cost = {"maxCostUsd": first["usage"]["costUsd"] * 0.75} if name == "claude" else {}
        second = await host.resume(first, "RUN true\nRUN true\nSAY done", **cost)
    assert second["context"] == "native"
    if cost:
        assert (second["error"]["code"], spent(second)) == ("limit_exceeded", 240)
        assert "`maxCostUsd`" in second["error"]["message"]
    else:
        assert (second["result"], spent(second)) == ("done", 360)


@pytest.mark.real_cli
async def test_continuations_share_the_cap_and_a_model_without_prices_is_unsupported(home, model):
    home.add_cli("pi", model)
    home.add_cli("codex", model)
    models = home.root / "home/.pi/agent/models.json"
    listed = json.loads(models.read_text())
    del listed["providers"]["mock"]["models"][1]["cost"]
    models.write_text(json.dumps(listed))
    async with home.host() as host:
        options = {"maxTokens": 240, "resultSchema": {"type": "object"}, "fixRounds": 5}
        first, second = await rounds(host, await host.start("SAY no JSON", "pi", **options))
        assert (spent(first), spent(second), second["triggerMeta"]["maxTokens"]) == (120, 120, 240)
        assert second["receipt"]["fixRoundsStopped"] == "cap_reached"
        assert any("`maxTokens`" in warning for warning in second["receipt"]["warnings"])

        limited = await host.start("FAIL 429", "pi", maxCostUsd=1, onLimit="codex")
        assert "nextRunId" not in limited
        assert any("codex: it cannot measure `maxCostUsd`" in warning for warning in limited["receipt"]["warnings"])

        unpriced = await host.start(ENDLESS, "pi", access="full", model="mock/second", maxCostUsd=1)
        assert (unpriced["error"]["code"], spent(unpriced)) == ("unsupported", 120)
        supports = {each["name"]: each["supports"] for each in (await host.session("describe"))["providers"]}
    assert [name for name in ("codex", "pi", "standin") if "maxCostUsd" in supports[name]] == ["pi"]
