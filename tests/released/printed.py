"""The fields that commands print with `--json`, and those that `notify` is sent. It runs nothing but commands."""

import json
import shutil
from unittest import mock

from tests.support import postgres
from tests.support.agents import TRANSCRIPTS
from tests.support.server import Home, until

from .replies import note_fields
from .usage import make_repository


class Commands:
    def __init__(self, home, fields):
        self.home = home
        self.fields = fields

    def __call__(self, command, *arguments, code=0):
        """Notes the fields of each line that it prints, and returns the last."""
        done = self.home.command(*command.split(), *arguments, "--json")
        assert done.returncode == code, done.stdout + done.stderr
        values = [json.loads(text) for text in (done.stdout.splitlines() if command == "export" else [done.stdout])]
        for value in values:
            note_fields(self.fields, f"json {command} ", value)
        return values[-1]

    def turn(self, prompt, *flags, who="standin", code=0):
        return self("agents run", who, prompt, "--workspace", "shop", *flags, code=code)["run"]


def of_commands(root):
    fields = {}
    turnlog = Commands(Home(root / "box"), fields)
    make_repository(turnlog.home)
    turnlog("doctor")
    turnlog("connect", "claude-code", "--stdio")
    turnlog("connect", "cursor", "--stdio")
    turnlog.home.token()
    turnlog("clients list")
    _import(turnlog)
    _answer_and_stop(turnlog)
    run = _work_on_files(turnlog)
    _read(turnlog, run)
    _keep_up(turnlog)
    with postgres.shared().database(migrated=False) as url:
        turnlog("storage copy", url)
        _share(turnlog, Commands(Home(root / "desk"), fields), url, run)
    return fields


def _import(turnlog):
    log, other = turnlog.home.root / "session.jsonl", turnlog.home.root / "other.jsonl"
    shutil.copy(TRANSCRIPTS / "claude/native-session.jsonl", log)
    log.write_text(log.read_text() + "no row\n")
    other.write_text("no log\n")
    turnlog("import", log, other, code=1)
    turnlog("show", turnlog("runs")["runs"][0]["sessionId"])


def _answer_and_stop(turnlog):
    home = turnlog.home
    told, answered = home.root / "told.jsonl", home.root / "answered"
    home.config["notify"] = ["sh", "-c", f"cat >> '{told}'"]

    def news(count):
        until(lambda: told.exists() and told.read_text().count("\n") >= count, "a notification")
        event = json.loads(told.read_text().splitlines()[count - 1])
        note_fields(turnlog.fields, f"notify {event['event']} ", event)
        return event["run"]

    with home.serve():
        run = turnlog.turn(f"ASK echo one\nWAIT {answered}\nASK echo two\nHANG", "--detach")
        request = news(1)["pending"][0]
        turnlog("agents respond", request["id"], "allow", "--message", "Go on")
        answered.touch()
        news(2)
        with mock.patch.dict(home.environment, TURNLOG_RUN_ID=run["id"]):
            turnlog.turn("SAY delegated")
        news(3)
        turnlog("agents stop", run["sessionId"])
        news(4)
        turnlog("show", request["id"])
    del home.config["notify"]


def _work_on_files(turnlog):
    """Returns a run whose worktree still has its work."""
    turnlog("agents revert", turnlog.turn("RUN echo three >> notes.txt")["id"])
    session = turnlog.turn("RUN echo new > new.txt", "--isolation", "worktree")["sessionId"]
    turnlog.turn("SAY fine", "--review", session)
    for command in ("apply", "discard", "delete"):
        turnlog(f"agents {command}", session)
    (limit := turnlog.home.root / "limit").write_text("Rate limit reached. Try again in 30 seconds.")
    turnlog.home.add_standin("limited", f"--limited={limit}")
    turnlog.turn("SAY never", who="limited", code=1)
    return turnlog.turn("USAGE 100 40 20 0.25\nSTDERR careful\nRUN echo apart > apart.txt", "--isolation", "worktree")


def _read(turnlog, run):
    for command in ("runs", "calls", "agents ls"):
        turnlog(command, "--limit", "1")
    for command in ("runs", "usage", "agents describe"):
        turnlog(command)
    turnlog("show", run["id"])
    turnlog("show", run["id"], "--part", "diff")
    turnlog("show", "run_missing", code=1)
    turnlog("export", "--logs")


def _keep_up(turnlog):
    turnlog("backup", turnlog.home.root / "backup")
    turnlog("redact", "--pattern", "careful")
    turnlog("prune", "--workspace", "shop", "--dry-run")


def _share(box, desk, url, run):
    """`box` has the work, and is offline when `desk` asks for more."""
    desk.home.config |= {"workspaces": {}, "providers": {}}
    for home in (box.home, desk.home):
        home.config |= {"database_url": url, "machine": home.root.name}
    with box.home.serve():
        until(lambda: desk("machines")["machines"], "the machine's announcement")
    desk("agents describe")
    desk("show", desk.turn("SAY later", "--detach")["id"])
    desk("agents apply", run["sessionId"], code=1)
    desk("machines forget", "box")
