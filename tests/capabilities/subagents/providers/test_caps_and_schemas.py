"""What drivers do for caps and for `resultSchema`. `turn/test_caps.py` has Claude Code, Codex and Pi."""

import pytest

from tests.support.turns import Cli
from turnlog.capabilities.subagents.providers.conversation import Meter
from turnlog.capabilities.subagents.providers.schemas import portable, strict
from turnlog.model.events import CANCELLED, COMPLETED
from turnlog.model.records import Usage
from turnlog.model.spending.caps import Caps


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


@pytest.mark.parametrize(
    ("schema", "takers"),
    [
        (closed(pattern={"type": "array", "items": closed(a={"anyOf": [{"type": "null"}]})}), 2),
        (closed(a={"$ref": "#/$defs/A"}) | {"$defs": {"A": closed()}}, 2),
        (closed(a={"type": "string"}) | {"required": []}, 1),
        (closed(a={"type": ["object", "null"]}), 1),
        (closed(a={"type": "array"}), 1),
        (closed(a={}), 1),
        (closed(a={"type": "string", "pattern": "(?P<x>a)"}), 0),
        (closed(a={"type": "array", "items": [{}]}), 0),
        (closed(a={"$ref": "#"}), 0),
        (closed() | {"anyOf": [{}]}, 0),
        ({"type": "array", "items": closed()}, 0),
    ],
)
def test_a_cli_gets_only_a_schema_that_it_reads_as_turnlog_does(schema, takers):
    named = {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
    assert [portable(named), strict(named)] == [schema] * takers + [None] * (2 - takers)


def test_the_meter_adds_the_highest_reading_to_what_earlier_runs_spent():
    meter = Meter(Caps(max_tokens=300, max_cost_usd=0.3, tokens=60, cost_usd=0.1), cli_caps_cost=False)
    assert meter.check(Usage(200, 150, 40, 0.2)) is None
    assert meter.check(Usage(100, 75, 20, 0.1)) is None
    assert (meter.caps.tokens, meter.caps.dollars_left, meter.settle(COMPLETED)) == (300, 0, COMPLETED)
    assert "301 tokens" in meter.check(Usage(200, 150, 41, 0.2)).message
    assert (meter.settle(COMPLETED).error.code, meter.settle(CANCELLED)) == ("limit_exceeded", CANCELLED)


def test_a_cost_is_not_rounded_down_to_its_cap():
    failure = Caps(max_cost_usd=10, cost_usd=10.00001).exceeded()
    assert "cost $10.00001, which is past its `maxCostUsd` of $10." in failure.message


def test_a_cap_without_its_figure_is_unsupported():
    assert Meter(Caps(max_tokens=9), cli_caps_cost=False).check(Usage()).code == "unsupported"
    assert Meter(Caps(max_cost_usd=1), cli_caps_cost=False).check(Usage(1, 0, 1)).code == "unsupported"
    left_to_the_cli = Meter(Caps(max_cost_usd=1), cli_caps_cost=True)
    assert left_to_the_cli.check(Usage(1, 0, 1)) is None
    assert left_to_the_cli.settle(COMPLETED).error.code == "unsupported"


@pytest.mark.real_cli
@pytest.mark.parametrize("name", ["opencode", "copilot", "gemini"])
async def test_a_cli_that_only_logs_its_usage_is_stopped_during_the_turn(name, tmp_path, model):
    caps = Caps(max_cost_usd=0.00015) if name == "opencode" else Caps(max_tokens=200)
    turn = await Cli(name, tmp_path, model).play("RUN true\nRUN true\nRUN sleep 1000\nSAY never", caps=caps)
    assert (turn.error.code, turn.answer) == ("limit_exceeded", None)
    assert turn.usage.input_tokens in (200, 300)
