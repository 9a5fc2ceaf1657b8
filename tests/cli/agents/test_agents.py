"""`turnlog agents`, on the stand-in agent, with no server and no terminal."""

import json

import pytest

from tests.capabilities.subagents.files.machine import REPOSITORY, sh
from tests.support import standin
from turnlog.cli.agents.prompts import parse_answer


def test_only_the_answer_is_on_stdout(turnlog):
    script = "SAY looking\nRUN printf '\\033[31mred\\033[0m\\033[2J'; false\nWRITE a.txt x\nSAY done"
    result = turnlog("agents", "run", "standin", "-", stdin=script.encode("utf-8-sig"))
    assert result.stdout == "done\n"
    for part in ("looking\n", "red\\x1b[2J\n", "added    a.txt  +1", "Warning: The last command failed"):
        assert part in result.stderr
    assert "Call get" not in result.stderr


def test_a_failed_turn_exits_with_1_and_says_why_even_when_quiet(turnlog):
    result = turnlog("agents", "run", "standin", "RUN echo noise\nFAIL 401", "--quiet", code=1)
    assert "Error (provider_auth)" in result.stderr and "noise" not in result.output


def test_options_reach_the_agent_and_a_session_goes_on_and_branches(home, turnlog):
    (home.root / "notes").write_text("plain")
    options = ("--model", "second", "--thinking", "high", "--access", "full", "--attach", "notes")
    reply = turnlog.json("agents", "run", "standin", "ASK touch made", *options)
    assert list(reply)[:4] == ["operation", "replayed", "session", "run"]
    first = reply["run"]
    (got,) = standin.journal(home.root / "standin")
    assert (got["model"], got["thinking"], first["access"]) == ("second", "high", "full")
    assert [(each["name"], each["mimeType"]) for each in got["attachments"]] == [("notes", "text/plain")]

    second = turnlog.turn("SAY two", who=first["sessionId"][-8:])
    branch = turnlog.turn("SAY three", "--after", first["id"][-8:], who=second["id"])
    assert second["parentRunId"] == branch["parentRunId"] == first["id"]
    stale = turnlog.json("agents", "run", first["sessionId"], "x", "--after", "root", "--revision", 1, code=1)
    assert stale["error"]["code"] == "conflict"
    shown = turnlog("agents", "show", first["sessionId"]).stdout
    assert all(run["id"] in shown for run in (first, second, branch))


def test_a_command_runs_again_unless_it_has_an_operation_id(home, turnlog):
    runs = [turnlog.turn("SAY hi", *key)["id"] for key in ((), (), ("--operation-id", "k"))]
    again = turnlog("agents", "run", "standin", "SAY hi", "--operation-id", "k")
    assert len(set(runs)) == len(home.prompts()) == 3
    assert again.stdout == "hi\n" and "This --operation-id was already used" in again.stderr


def test_the_workspace_is_the_innermost_one_that_holds_the_folder(home, turnlog, monkeypatch):
    (home.shop / "web" / "src").mkdir(parents=True)
    home.config["workspaces"]["web"] = {"path": home.shop / "web"}
    assert (
        "Say which --workspace to use. Choose from: shop, web"
        in turnlog("agents", "run", "standin", "x", code=1).stderr
    )
    monkeypatch.chdir(home.shop / "web" / "src")
    assert turnlog.turn("x")["workspace"] == "web"
    home.config["workspaces"]["twin"] = {"path": home.shop / "web"}
    turnlog("agents", "run", "standin", "x", code=1)
    advice = turnlog("agents", "run", "standin", "x", "--workspace", ".").stderr.partition("To go on: turnlog ")[2]
    assert turnlog.json(*advice.split())["run"]["workspace"] == "src"


def test_requests_can_be_denied_unasked_and_detaching_needs_a_server(home, turnlog):
    result = turnlog("agents", "run", "standin", "ASK touch made\nSAY went on", "--requests", "deny", "--detach")
    assert result.stdout == "went on\n" and not (home.shop / "made").exists()
    assert "$ touch made" in result.stderr and "stays until it ends" in result.stderr


def test_a_run_is_reverted_and_a_session_deleted(home, turnlog):
    run = turnlog.turn("WRITE a.txt x")
    reverted = turnlog("agents", "revert", run["id"][-8:])
    assert reverted.stdout.startswith("Reverted 1 file:\n  deleted  a.txt") and not (home.shop / "a.txt").exists()
    turnlog(*reverted.stderr.partition(": turnlog ")[2].split())
    assert (home.shop / "a.txt").exists()
    (home.shop / "a.txt").write_text("mine")
    assert turnlog.json("agents", "revert", run["id"], code=1)["error"]["code"] == "conflict"
    assert "a run, but this needs that of a session" in turnlog("agents", "delete", run["id"], code=1).stderr
    assert turnlog.json("agents", "delete", run["sessionId"])["deletedSessionId"] == run["sessionId"]
    assert turnlog.json("agents", "ls") == {"operation": "list", "sessions": []}


def test_a_revert_is_previewed_and_narrowed(home, turnlog):
    run = turnlog.turn("WRITE a.txt x\nWRITE b.txt x")
    preview = turnlog("agents", "revert", run["id"], "--path", "b.txt", "--dry-run")
    assert preview.stdout == "Would revert 1 file:\n  deleted  b.txt  -1\n" and (home.shop / "b.txt").exists()
    turnlog("agents", "revert", run["id"], "--path", "b.txt")
    assert [path.name for path in home.shop.iterdir()] == ["a.txt"]
    assert turnlog("agents", "revert", run["id"]).stdout.startswith("Reverted 1 file:\n  deleted  a.txt")


def test_of_two_worktrees_one_is_reviewed_and_applied_and_one_discarded(home, turnlog):
    sh(home.shop, REPOSITORY)
    (home.shop / "mine.txt").touch()
    started = turnlog("agents", "run", "standin", "WRITE worse.txt x", "--isolation", "worktree")
    assert "uncommitted changes" in started.stderr
    worse = started.stderr.partition("agents apply ")[2].split()[0]
    better = turnlog.turn("WRITE better.txt x", "--isolation", "worktree")["sessionId"]
    turnlog.turn("SAY fine", "--review", better[-8:])
    assert "better.txt" in home.prompts()[-1]
    read = turnlog("show", better, "--part", "diff").stderr.split()[-1]
    (home.state / "worktrees" / better / "better.txt").write_text("by hand\n")
    assert "not the expected one" in turnlog("agents", "apply", better, "--expected-diff", read, code=1).stderr
    turnlog("agents", "apply", better, "--expected-diff", "", code=2)
    assert "+by hand" in turnlog("export", better, "--format", "markdown").stdout.partition("## The session's diff")[2]
    now = turnlog.json("show", better, "--part", "diff")
    exported = json.loads(turnlog("export", better, "--logs").stdout.splitlines()[1])
    assert exported == {"sessionDiff": {"sessionId": better, "diffId": now["diffId"], "text": now["text"]}}
    assert turnlog("agents", "apply", better, "--dry-run").stdout.startswith("Would apply 1 file:")
    assert turnlog("agents", "apply", better, "--expected-diff", now["diffId"]).stdout.startswith(
        "Applied 1 file:\n  added    better.txt"
    )
    refused = turnlog("agents", "commit", worse, "--message", "Use ghp_" + "aB3dE6gH9j" * 3 + "kL2mN5", code=1).stderr
    assert "in --message. Reword it, or use --force to commit" in refused
    assert turnlog("agents", "discard", worse).stdout.startswith("Discarded the changes to 1 file:")
    assert (home.shop / "better.txt").exists() and not (home.shop / "worse.txt").exists()
    assert turnlog("agents", "ls").stdout.count("turnlog/ses_") == 1


def test_describe_names_what_can_be_used(turnlog):
    result = turnlog("agents", "describe")
    rows = {line.split()[0]: line.split()[1] for line in result.stdout.splitlines() if line}
    assert (rows["standin"], rows["claude"], rows["shop"]) == ("ready", "unavailable", "full")
    assert "Claude Code is not on PATH" in result.stderr


@pytest.mark.parametrize(
    ("words", "stdin", "code", "said"),
    [
        ("run standin -", b" \n", 1, "prompt is empty"),
        ("run standin -", b"caf\xe9 \xff", 1, "not UTF-8"),
        ("run standin -", b"x" * 5_000_000, 1, "over the limit"),
        ("run standn x", None, 1, "Did you mean 'standin'"),
        ("run ses_1234 x", None, 1, "turnlog agents ls"),
        ("run standin x --interrupt", None, 2, "--interrupt is only for continuing a session"),
        ("run standin x --timeout 0", None, 1, "--timeout should be greater than 0"),
        ("run standin x -w shp", None, 1, "`turnlog agents describe` lists"),
        ("run standin x -w ./missing", None, 1, "not a folder"),
        ("run standin x --attach missing.png", None, 2, "missing.png"),
        ("respond 1234 allow", None, 1, "has '1234' in its id"),
        ("respond 1234 perhaps", None, 2, "perhaps"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause_and_starts_nothing(home, turnlog, words, stdin, code, said):
    result = turnlog("agents", *words.split(), stdin=stdin, code=code)
    assert said in result.stderr and not result.stdout and not home.prompts()


@pytest.mark.parametrize(("typed", "message"), [("2", "MySQL"), ("3", "3"), ("no, neither", "no, neither"), ("", None)])
def test_a_question_is_answered_by_number_or_in_words(typed, message):
    answer = parse_answer({"kind": "question", "options": ["SQLite", "MySQL"]}, typed)
    assert answer == (message and {"decision": "allow", "message": message})
