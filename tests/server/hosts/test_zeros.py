"""Hosts that fill each number that they do not use with 0."""

import pytest
from pydantic.alias_generators import to_camel

from turnlog.capabilities.subagents.admission.arguments import ARGUMENTS
from turnlog.server.tools.session import session_tool


@pytest.fixture
async def zeros(host):
    """For each tool, 0 for every number that it lists."""
    return {
        tool.name: {
            name: 0
            for name, schema in tool.input_schema["properties"].items()
            if schema["type"] in ("integer", "number")
        }
        for tool in (await host.client.list_tools()).tools
    }


async def test_every_tool_takes_them_as_absent(host, zeros):
    filled = zeros.pop("subagent.session")
    run = await host.settled((await host.session("start", target="standin", prompt="CALLS 2", **filled))["run"])
    # The session's revision is no longer 0.
    later = await host.settled((await host.session("resume", sessionId=run["sessionId"], prompt="hi", **filled))["run"])
    assert run["status"] == later["status"] == "completed"
    assert await host.session("list", **filled) == await host.session("list")
    assert set(zeros) == {"list", "get", "listToolCalls"}
    for tool, filled in zeros.items():
        assert await host.call(tool, **filled) == await host.call(tool)
        assert await host.call(tool, **dict.fromkeys(filled, 0.0)) == await host.call(tool)


async def test_no_operation_is_refused_for_them_and_those_with_a_meaning_keep_it(host, zeros):
    tool, filled = session_tool(host.runtime.agents), zeros["subagent.session"]
    for operation, (needed, _) in ARGUMENTS.items():
        given = dict.fromkeys(map(to_camel, needed), "deny") | {"operation": operation}
        assert tool.parse(given | filled).wait == 0
    resume = filled | {"operation": "resume", "sessionId": "ses_1", "prompt": "b"}
    assert tool.parse(resume | {"parentRunId": ""}).expected_revision is None
    assert tool.parse(resume | {"parentRunId": "root"}).expected_revision == 0


@pytest.mark.parametrize("wrong", [{"limit": -1}, {"limit": False}, {"lmit": 0}, {"query": 0}])
async def test_other_wrong_values_are_still_refused_in_full(host, wrong):
    error = (await host.reply("list", maxChars=0, **wrong))["error"]
    assert error["code"] == "invalid_request" and next(iter(wrong)) in error["message"]
