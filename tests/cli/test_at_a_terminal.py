"""What needs a real terminal or a real process: questions, signals, colour, and pipes that close."""

import json
import os
import pty
import re
import subprocess

import pytest

from tests.support.server import TURNLOG, until
from tests.support.stores import OWNER, add_run
from tests.support.terminal import terminal
from turnlog.cli.agents.prompts import ask

QUESTION = "Allow? "
TITLE_CODE = "\x1b]0;owned\x07"


def requests_of(turnlog):
    (run,) = turnlog.json("runs")["runs"]
    return turnlog.json("show", run["id"])["interactions"]


def test_requests_are_answered_at_the_terminal(home, turnlog):
    script = "ASK touch one\nASK touch two\nASK touch three\nASK touch three\nSAY the answer"
    with terminal(home, "agents", "run", "standin", script) as screen:
        screen.type("y\n")  # typed ahead, so it answers nothing
        for keys in ("a better way is make\n", "n use make\n", "y\n", "a\n"):
            screen.shows(QUESTION)
            screen.type(keys)
        assert screen.ends() == 0
    assert sorted(path.name for path in home.shop.iterdir()) == ["three", "two"]
    assert [(each["decision"], each.get("message"), each["decidedBy"]) for each in requests_of(turnlog)] == [
        ("deny", "use make", "cli"),
        ("allow", None, "cli"),
        ("allow_session", None, "cli"),
        ("allow", None, "policy"),
    ]
    assert screen.text.count("the answer") == 1


def test_with_both_ends_piped_the_terminal_is_still_asked(home):
    with terminal(home, "agents", "run", "standin", "-", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as screen:
        screen.process.stdin.write(f"SAY looking\nASK touch made # {TITLE_CODE}\nSAY done".encode())
        screen.process.stdin.close()
        screen.shows(QUESTION)
        screen.type("yes\n")
        assert screen.ends() == 0
        assert screen.process.stdout.read() == b"done\n"
    assert (home.shop / "made").exists()
    assert "looking" in screen.text and r"\x1b]0;owned\x07" in screen.text and TITLE_CODE not in screen.text


def test_an_answer_from_elsewhere_ends_the_question(home, turnlog):
    with terminal(home, "agents", "run", "standin", "ASK touch made") as screen:
        screen.shows(QUESTION)
        request = re.search(r"int_\w+", screen.text)[0]
        assert turnlog("agents", "respond", request, "deny").stdout == "Declined: touch made\n"
        screen.shows("Meanwhile it was declined by cli.")
        assert screen.ends() == 0
    assert not (home.shop / "made").exists()


def test_ctrl_c_at_a_question_stops_the_turn_and_gives_its_receipt(home, turnlog):
    with terminal(home, "agents", "run", "standin", "WRITE half.txt x\nASK touch made") as screen:
        screen.shows(QUESTION)
        screen.type("\x03")
        assert screen.ends() == 130
    assert "cancelled" in screen.text and "half.txt  +1" in screen.text and "Traceback" not in screen.text
    assert [each["status"] for each in requests_of(turnlog)] == ["accepted", "cancelled"]
    assert not home.processes()


def test_with_a_server_the_turn_is_the_servers(home, turnlog):
    other = home.root / "other"
    (other / "below").mkdir(parents=True)
    with home.serve("--workspace", other) as served:
        with terminal(home, "agents", "run", "standin", "SAY begun\nHANG", cwd=other / "below") as screen:
            screen.shows("standin in other")
            screen.shows("begun")
            assert all(served.process.pid in [above.pid for above in each.parents()] for each in home.processes())
            screen.type("\x03")
            assert screen.ends() == 130

        script = f"SAY first\nWAIT {home.root / 'go'}\nSAY second"
        run_id = turnlog("agents", "run", "standin", script, "--detach", "-w", home.root / "home").stdout.strip()
        with terminal(home, "show", run_id, "--follow") as screen:
            screen.shows("first")
            (home.root / "go").touch()
            assert screen.ends() == 0
        assert screen.text == "first\nsecond\n"
        assert turnlog.json("show", run_id)["run"]["url"] == f"{served.base_url}/runs/{run_id}"

        live = turnlog.turn("HANG", "--detach", "-w", "shop")
        turnlog.turn("SAY instead", "--interrupt", who=live["sessionId"])
        live = turnlog.turn("ASK touch made", "--detach", who=live["sessionId"])
        until(lambda: "agents respond int_" in turnlog("show", live["id"]).stdout)
        assert turnlog("agents", "stop", live["id"]).stdout == f"run_{live['id'][-8:]} cancelled.\n"
        assert "has no live turn" in turnlog("agents", "stop", live["sessionId"]).stdout
    statuses = [run["status"] for run in turnlog.json("runs", "--order", "asc")["runs"]]
    assert statuses == ["cancelled", "completed", "cancelled", "completed", "cancelled"]


def test_with_no_terminal_a_request_waits_and_a_closed_log_ends_nothing(home, turnlog):
    home.save()
    command = [*TURNLOG, "agents", "run", "standin", "ASK touch made; echo hello\nSAY done", "--json"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=home.environment, text=True, **pipes) as process:
        advice = next(line for line in process.stderr if "To answer" in line)
        process.stderr.close()
        turnlog(*advice.partition("turnlog ")[2].replace("|deny", "").split())
        assert json.load(process.stdout)["run"]["result"] == "done"
    assert process.returncode == 0


def test_a_killed_commands_run_is_not_shown_as_running(home, turnlog):
    with terminal(home, "agents", "run", "standin", "WRITE half.txt x\nSAY begun\nHANG") as screen:
        screen.shows("begun")
        assert turnlog.json("runs")["runs"][0]["status"] == "running"
    (run,) = turnlog.json("runs")["runs"]
    assert (run["status"], run["error"]["code"]) == ("failed", "interrupted")
    assert "half.txt" in turnlog("show", run["id"]).stdout
    until(lambda: not home.processes())


def test_a_table_fits_and_its_ids_can_be_pasted(home, store, turnlog):
    run = add_run(store, title=f"[red]{TITLE_CODE}数据库" * 20, provider="claude", workspace="shop", owner=OWNER)
    with terminal(home, "runs", "--owner", OWNER, columns=60) as coloured:
        assert coloured.ends() == 0
    with terminal(home, "runs", "--owner", OWNER, columns=60, environment={"NO_COLOR": "1"}) as plain:
        assert plain.ends() == 0
    assert "\x1b" not in plain.text and re.sub(r"\x1b\[\d+m", "", coloured.text) == plain.text != coloured.text
    row = plain.text.splitlines()[1]
    assert len(row) <= 60 and r"[red]\x1b]0;" in row
    assert turnlog.json("show", row.split()[0], "--owner", OWNER)["run"]["id"] == run.id


def test_a_narrow_table_still_shows_the_word_that_matched(home, store):
    add_run(store, title="A long title " * 9, prompt="first look around the shop, and only then run Alembic again")
    with terminal(home, "runs", "alembic") as screen:
        assert screen.ends() == 0
    assert "…Alembic" in screen.text


def test_a_real_cli_is_driven_from_the_terminal_and_found_by_its_command(home, turnlog, model):
    home.add_cli("claude", model)
    with terminal(home, "agents", "run", "claude", "RUN touch made\nSAY migrated") as screen:
        screen.shows(QUESTION)
        screen.type("y\n")
        assert screen.ends() == 0
    assert "migrated" in screen.text and (home.shop / "made").exists()
    assert turnlog.json("calls", "touch")["toolCalls"][0]["status"] == "completed"


def test_a_closed_pipe_is_no_traceback(home, store):
    run = add_run(store, output="line\n" * 200_000)
    command = [*TURNLOG, "show", run.id, "--part", "output", "--owner", OWNER]
    with subprocess.Popen(command, env=home.environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"line\n"
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize(("keys", "answer"), [(b"2\n", ("allow", "MySQL")), (b"\x04", ("deny", None))])
def test_a_question_takes_an_option_or_ctrl_d(keys, answer):
    question = {"id": "int_1", "kind": "question", "title": "Which database?", "options": ["SQLite", "MySQL"]}
    master, slave = pty.openpty()
    with os.fdopen(master, "r+b", buffering=0) as user, os.fdopen(slave, "rb"):
        given = ask(slave, question, is_open=lambda: bool(user.write(keys)))
        assert b"  2. MySQL" in user.read(4096)
    assert (given["decision"], given.get("message")) == answer
