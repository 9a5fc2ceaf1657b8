"""The form's caps and schema, and a structured answer on its page."""

from tests.server.console.owner import press, settled, visit


async def test_the_form_takes_a_schema_and_caps_and_keeps_them_after_a_refusal(server):
    typed = {"prompt": 'SAY ["<b>*a*</b>"]', "target": "standin", "resultSchema": '{"title": "</textarea>"}'}
    refused = await press(server, await visit(server, "/new"), maxTokens="1000", maxCostUsd="0.5", **typed)
    assert "cannot measure" in refused.text and '{"title": "</textarea>"}' in refused.text
    assert [each["value"] for _, each in refused.elements if each.get("name") == "maxCostUsd"] == ["0.5"]
    run = await settled(server, await press(server, await visit(server, "/new"), maxTokens="", **typed))
    assert run["resultJson"] == ["<b>*a*</b>"]
    assert '"<b>*a*</b>"' in (await visit(server, f"/runs/{run['id']}")).text
