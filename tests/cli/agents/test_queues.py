"""`--queue`, `--depends-on` and `--on-limit`, with no server."""

import pytest

from tests.support.stores import OWNER
from turnlog.cli.ids import short


@pytest.fixture
def home(home):
    home.add_standin("second")
    return home


def test_a_command_follows_a_hand_over_to_its_answer(turnlog):
    result = turnlog("agents", "run", "standin", "LIMIT standin\nSAY done", "--on-limit", "second")
    assert result.stdout == "done\n" and "Its task goes on as run_" in result.stderr
    assert "standin: limited until 20" in turnlog("agents", "describe").stdout


def test_a_failed_dependency_exits_with_1(turnlog):
    failed = turnlog.turn("FAIL 500", code=1)
    result = turnlog("agents", "run", "standin", "SAY never", "--depends-on", failed["id"][-8:], code=1)
    assert f"Error (dependency_failed): This prompt was never sent: it depended on {failed['id']}" in result.stderr


def test_a_detached_command_leaves_what_waits_for_a_limit_and_each_turn_can_be_stopped(turnlog, store):
    left = turnlog("agents", "run", "standin", "FAIL 429", "--on-limit", "wait", "--detach")
    waiting = left.stdout.strip()
    assert "left to the next `turnlog serve`" in left.stderr
    busy = turnlog("agents", "run", waiting, "SAY now", code=1).stderr
    assert "--queue" in busy and "--interrupt" in busy
    second, third = (turnlog("agents", "run", waiting, "SAY later", "--queue", "-d").stdout.strip() for _ in range(2))
    assert f"{second} to complete" in turnlog("show", third).stdout
    assert "cancelled" in turnlog("agents", "stop", third).stdout
    assert [run.id for run in store.live_runs(OWNER)] == [waiting, second]
    turnlog("agents", "stop", store.get_run(OWNER, second).session_id)
    assert store.live_runs(OWNER) == []


def test_a_line_from_a_fix_round_after_a_hand_over_leads_to_the_task(home, turnlog):
    home.config["workspaces"]["shop"]["checks"] = {"mended": "grep -q mended cart.py"}
    task = "LIMIT standin\nROUND 1 WRITE cart.py the total is mended at last\nSAY done"
    turnlog("agents", "run", "standin", task, "--on-limit", "second", "--fix-rounds", "1")
    last, checked, first = turnlog.json("runs")["runs"]
    [row] = turnlog.json("blame", "cart.py:1")["runs"]
    assert (row["id"], row["taskRunId"], row["task"]) == (last["id"], first["id"], task)
    assert row["prompt"].startswith("Fix round 1")
    said = turnlog("blame", "cart.py:1")
    assert f"Task, given in {short(first['id'])}\n  LIMIT standin\n" in said.stdout
    assert f"show {short(first['sessionId'])} --part transcript" in said.stderr
    went_on = [line.split("\t")[-1] for line in turnlog("runs").stdout.splitlines()]
    assert went_on == ["WENT ON AS", "", last["id"], checked["id"]]
