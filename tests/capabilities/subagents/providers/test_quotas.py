"""The quotas that Claude Code and Codex report."""

import pytest

from turnlog.capabilities.subagents.providers.claude.parser import ClaudeParser
from turnlog.capabilities.subagents.providers.codex.parser import CodexParser
from turnlog.model.machines import Quota
from turnlog.model.records import Native

RESET = 1_800_000_000


def quotas(events):
    return [quota for event in events for quota in event.quotas]


@pytest.mark.parametrize(
    ("info", "expected"),
    [
        (
            {
                "unifiedWindows": {
                    "five_hour": {"utilization": 0.42, "resetsAt": RESET},
                    "seven_day": {"utilization": 1},
                }
            },
            [Quota("5h", 42, RESET * 1000), Quota("7d", 100)],
        ),
        ({"rateLimitType": "seven_day_opus", "utilization": 0.9, "resetsAt": 1e15}, [Quota("7d_opus", 90)]),
        ({"status": "allowed", "rateLimitType": "five_hour", "resetsAt": RESET}, []),
        ({"unifiedWindows": {"<b>": {"utilization": 0.5}, "five_hour": {"utilization": "most"}, "x": 3}}, []),
    ],
)
def test_claudes_event_gives_each_window_that_has_a_figure(info, expected):
    events = ClaudeParser(Native("session")).feed({"type": "rate_limit_event", "rate_limit_info": info})
    assert quotas(events) == expected


def test_codex_keeps_a_window_that_a_later_update_leaves_out():
    parser = CodexParser()
    primary = {"usedPercent": 12, "windowDurationMins": 300, "resetsAt": RESET}
    read = {"rateLimits": {"primary": primary, "secondary": {"usedPercent": 3, "windowDurationMins": 10080}}}
    assert quotas(parser.rate_limits(read)) == [Quota("5h", 12, RESET * 1000), Quota("7d", 3)]
    update = {"rateLimits": {"primary": primary | {"usedPercent": 15}, "secondary": None}}
    events = parser.feed({"method": "account/rateLimits/updated", "params": update})
    assert quotas(events) == [Quota("5h", 15, RESET * 1000), Quota("7d", 3)]
