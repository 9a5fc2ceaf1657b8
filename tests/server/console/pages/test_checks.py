"""Verdicts in the console."""

import pytest

from tests.server.console.owner import make_repository, press, settled, start, visit


@pytest.fixture
def home(home):
    make_repository(home)
    home.config["workspaces"]["shop"]["checks"] = {"<i>tests": ["sh", "-c", "echo '<b>no' answer; test -e answer"]}
    return home


async def test_a_failed_verdict_is_on_each_page_and_apply_needs_force(server, home):
    run = await start(server, "RUN touch other\nSAY All tests pass", isolation="worktree")
    await start(server, "SAY unchecked", skipChecks="true")
    page = await visit(server, f"/runs/{run['id']}")
    assert "The check <i>tests failed" in page.text and "<b>no answer" in page.text
    assert not {"<i>tests", "<b>no"} & set(page.all("<i>tests|<b>no"))
    listed = await visit(server, "/?verdict=failed")
    assert listed.ids("run_") == [run["id"]] and "Checks failed" in listed.text

    refused = await press(server, await visit(server, f"/sessions/{run['sessionId']}"), "apply")
    assert "latest checks failed" in refused.text and not (home.shop / "other").exists()
    assert "It was forced" in (await press(server, refused, "apply", force="true")).text
    assert (home.shop / "other").exists()


async def test_the_form_asks_for_fix_rounds(server):
    run = await start(server, "ROUND 1 RUN touch answer", fixRounds="1")
    assert (await settled(server, await visit(server, f"/runs/{run['nextRunId']}")))["verdict"] == "passed"
