"""Blame, commits and paths at a terminal, with the stand-in agent in a real repository."""

import pytest

from tests.capabilities.history.importers.logs import Claude
from tests.capabilities.subagents.files.machine import GIT_ENVIRONMENT, REPOSITORY, sh

LINE = "the_refund = never_less_than(minimum)"
WRITE = f"RUN echo '{LINE}' >> src/app.py"
COMMIT = "git -c user.name=A -c user.email=a@example.com commit -q"


@pytest.fixture(autouse=True)
def repository(home):
    sh(home.shop, REPOSITORY)
    home.environment |= GIT_ENVIRONMENT


def start(turnlog, prompt, *words):
    return turnlog.turn(prompt, "--access", "full", *words)


def author(turnlog):
    return next((run["id"] for run in turnlog.json("blame", "src/app.py:21")["runs"]), None)


def test_of_competing_runs_only_the_one_that_landed_wrote_the_line(home, turnlog):
    dropped, landed, _ = (start(turnlog, WRITE, "--isolation", "worktree") for _ in range(3))
    turnlog("agents", "discard", dropped["id"])
    sh(home.shop, WRITE.removeprefix("RUN "))
    assert author(turnlog) is None
    sh(home.shop, "git checkout .")
    turnlog("agents", "apply", landed["id"])
    turnlog("agents", "discard", landed["id"])
    sh(home.shop, "git commit -qam Squashed")
    assert author(turnlog) == landed["id"]
    assert WRITE in turnlog("blame", "shop/src/app.py:21").stdout
    rows = turnlog("blame", "src/app.py").stdout.splitlines()
    assert rows[-2:] == ["\t20\t20", f"{landed['id']}\t21\t{LINE}"]
    assert turnlog.json("blame", "src/app.py")["lines"] == [{"line": 21, "runId": landed["id"]}]
    assert "only inside a workspace" in turnlog("blame", "./turnlog/config.toml", code=1).stderr


def test_work_that_arrives_through_a_later_worktree_or_a_merge_counts(home, turnlog):
    first = start(turnlog, WRITE, "--isolation", "worktree")
    turnlog("agents", "apply", start(turnlog, "SAY on", "--isolation", "worktree", "--depends-on", first["id"])["id"])
    assert author(turnlog) == first["id"]
    sh(home.shop, "git checkout .")
    merged = start(
        turnlog,
        f"RUN echo another_{LINE} >> src/app.py; {COMMIT} -am Fix".replace("(minimum)", ""),
        "--isolation",
        "worktree",
    )
    sh(home.shop, f"git merge -q --squash {merged['receipt']['commits'][0]}")
    assert author(turnlog) == merged["id"]


def test_reverted_work_does_not_count_until_the_revert_is_reverted(home, turnlog):
    run = start(turnlog, WRITE)
    revert = turnlog.json("agents", "revert", run["id"])["runId"]
    sh(home.shop, WRITE.removeprefix("RUN "))
    assert author(turnlog) is None
    sh(home.shop, "git checkout .")
    turnlog("agents", "revert", revert)
    assert author(turnlog) == run["id"]


def test_a_receipt_lists_the_commits_that_were_made_and_not_those_that_were_merged(home, turnlog):
    sh(home.shop, f"git checkout -qb theirs; echo '{LINE}' >> src/app.py; git commit -qam Theirs; git checkout -q main")
    steps = f"git merge -q theirs; {COMMIT} --allow-empty -m One; git checkout -qb side; {COMMIT} --allow-empty -m Two"
    run = start(turnlog, f"RUN {steps}; git checkout -q main")
    assert run["receipt"]["commits"] == sh(home.shop, "git rev-parse main side").split()
    printed = turnlog("show", run["id"]).stdout.partition("Commits: ")[2][:12]
    assert [each["id"] for each in turnlog.json("runs", "--commit", printed)["runs"]] == [run["id"]]
    assert author(turnlog) is None
    assert "commits" not in start(turnlog, "RUN git checkout -q side")["receipt"]


def test_an_imported_run_has_its_line_its_commit_and_relative_paths(home, turnlog):
    edit = {"file_path": f"{home.shop}/src/app.py", "old_string": "20", "new_string": f"20\n{LINE}"}
    log = Claude(folder=str(home.shop)).user("Fix refunds")
    log.reply({"type": "tool_use", "id": "c1", "name": "Edit", "input": edit}, "tool_use").result("c1", "Updated")
    log.call("c2", "git commit -am Fix").result("c2", "[main 9f8e7d6] Fix").say("done").write(home.root / "log.jsonl")
    sh(home.shop, WRITE.removeprefix("RUN "))
    turnlog("import", "log.jsonl")
    shown = turnlog.json("show", author(turnlog))
    assert (shown["toolCalls"][0]["title"], shown["run"]["receipt"]["commits"]) == ("src/app.py", ["9f8e7d6"])


def test_the_lines_beside_a_secret_keep_their_run(turnlog):
    lines = [LINE, f"github = 'ghp_{'aB3dE6gH9j' * 3}kL2mN5'", "the_line = below_the_secret()"]
    run = start(turnlog, "RUN printf '%s\\n' " + " ".join(f'"{each}"' for each in lines) + " > keys.py")
    for number in (1, 3):
        assert [each["id"] for each in turnlog.json("blame", f"keys.py:{number}")["runs"]] == [run["id"]]


def test_a_line_that_was_all_secret_stands_for_no_line_of_a_persons(home, turnlog):
    start(turnlog, f"RUN printf '%s\\n' ghp_{'aB3dE6gH9j' * 3}kL2mN5 'enable_debugging = true' > flags")
    (home.shop / "flags").write_text("mine = 1\nenable_debugging = true\nmine = 2\n")
    assert turnlog.json("blame", "flags:2")["runs"] == []


def test_a_path_may_be_from_where_you_stand(home, turnlog, monkeypatch):
    run = start(turnlog, "WRITE src/new.py x")
    monkeypatch.chdir(home.shop / "src")
    for path in ("./new.py", "../src/new.py", ".", home.shop / "src/new.py", "src/new.py"):
        assert [each["id"] for each in turnlog.json("runs", "--path", path)["runs"]] == [run["id"]]
    assert (
        turnlog("calls", "--path", "./new.py", "--by", "path").stdout.splitlines()[1].startswith("src/new.py\t1\t0\t")
    )
    assert "relative to it" in turnlog("runs", "--path", "new.py").stderr
    assert "src/old.py in the workspace shop" in turnlog("runs", "--path", "./old.py").stderr
    assert "in no workspace" in turnlog("runs", "--path", "../../src").stderr


def test_such_a_path_finds_a_run_that_was_imported_before_its_folder_was_a_workspace(home, turnlog, monkeypatch):
    (folder := home.root / "later").mkdir()
    write = {"file_path": f"{folder}/hello.txt", "content": "hello"}
    log = Claude(folder=str(folder)).user("Greet")
    log.reply({"type": "tool_use", "id": "c1", "name": "Write", "input": write}, "tool_use").result("c1", "Created")
    log.say("done").write(home.root / "log.jsonl")
    turnlog("import", "log.jsonl")
    monkeypatch.chdir(folder)
    for workspaces in ({}, {"later": {"path": folder}}):
        home.config["workspaces"] |= workspaces
        assert len(turnlog.json("runs", "--path", "./hello.txt")["runs"]) == 1
        assert len(turnlog.json("calls", "--path", "./hello.txt")["toolCalls"]) == 1
    turnlog("agents", "run", "standin", "WRITE hello.txt again")
    assert "import --reparse" in turnlog("runs", "--path", "./hello.txt").stderr
    turnlog("import", home.root / "log.jsonl", "--reparse")
    assert len(turnlog.json("runs", "--path", "./hello.txt")["runs"]) == 2
    monkeypatch.chdir(home.shop)
    assert turnlog.json("runs", "--path", "./hello.txt")["runs"] == []


def test_prices_in_the_settings_give_an_estimate(home, turnlog):
    model = start(turnlog, "USAGE 2000000 1000000 100000")["model"]
    home.config["prices"] = {model: {"input": 1, "cached": 0.5, "output": 10}}
    heading, row = (line.split("\t") for line in turnlog("usage").stdout.splitlines())
    assert [row[heading.index(name)] for name in ("COST", "NO COST", "ESTIMATED")] == ["", "1", "$2.50"]
    home.config["prices"] = {"gpt-5": {"1": {"input": 1, "output": 10}}}
    assert "needs quotes" in turnlog("usage", code=1).stderr
