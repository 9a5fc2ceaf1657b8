"""`prune`, `redact` and `export` on a real state folder."""

import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest
from click.testing import CliRunner

from tests.support.agents import bare_environment
from tests.support.server import TURNLOG
from tests.support.stores import (
    OWNER,
    a_call,
    a_session,
    add_run,
    add_turn,
    an_answer,
    an_interaction,
    finish,
    open_run,
    run_ids,
    start_turn,
    text_of,
    update,
)
from turnlog.capabilities.history.record.recorder import title_of
from turnlog.cli import main
from turnlog.model.records import Ask, AskKind, CommandRun, Part, Receipt
from turnlog.model.updates import Append
from turnlog.storage.folders import StateFolder
from turnlog.storage.leases import locked
from turnlog.storage.open import open_store

SECRET = "zebrafish7qx9k2"


@pytest.fixture
def state(tmp_path):
    (tmp_path / "state").mkdir()
    return StateFolder(tmp_path / "state")


@pytest.fixture
def store(state):
    """It stays open, as a running server's does."""
    with closing(open_store(f"sqlite:///{state.database}")) as opened:
        yield opened


@pytest.fixture
def turnlog(state):
    def run(*arguments, code=0, stdin=None):
        environment = {"TURNLOG_HOME": str(state.root), "TURNLOG_DATABASE_URL": None}
        done = CliRunner().invoke(main, arguments, input=stdin, env=environment, catch_exceptions=False)
        assert done.exit_code == code, done.output
        return done

    return run


def files_of(state):
    return [path for path in state.root.rglob("*") if path.is_file()]


def holding(state, text):
    """By another process: closing a database's file here would drop this process's locks on it."""
    found = subprocess.run(["grep", "-rlaF", text, state.root], capture_output=True, text=True, check=False)
    assert found.returncode in (0, 1), found.stderr
    return found.stdout.split()


def doctor(state):
    """What it prints, having failed."""
    environment = bare_environment(state.root.parent / "home") | {"TURNLOG_HOME": str(state.root)}
    done = subprocess.run([*TURNLOG, "doctor"], env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    return done.stdout


def leak(store, session_id="ses_1"):
    """A turn with the secret in every kind of text, small and large."""
    said = f"use {SECRET} now"
    large = f"{said} {' '.join(map(str, range(60_000)))} {said}"
    run = start_turn(store, a_session(session_id, title=said), prompt=said, run={"title": said})
    for text in (said, large):
        call = a_call(run.id, title=said, paths=(SECRET,), arguments=json.dumps({"a": text}), result=text)
        asked = an_interaction(run.id, ask=Ask(kind=AskKind.PLAN, title=said), answer=an_answer(message=said))
        update(store, run.id, calls=(call,), interactions=(asked,))
    update(store, run.id, appends=(Append(Part.OUTPUT, 0, large), Append(Part.STDERR, 0, said)))
    return finish(store, run.id, result=large, receipt=Receipt(last_commands=(CommandRun(said),)))


@pytest.mark.parametrize("given_by", ["setting", "pattern", "stdin"])
def test_after_redact_no_file_holds_the_secret(turnlog, state, store, given_by):
    run = leak(store)
    add_run(store, prompt="clean")
    arguments = {"setting": [], "pattern": ["--pattern", r"zebra\w+"], "stdin": ["--secret"]}[given_by]
    if given_by == "setting":
        (state.root / "config.toml").write_text("redact = ['zebra[a-z0-9]+']")

    dry = turnlog("redact", *arguments, "--dry-run", "--json", stdin=SECRET)
    assert json.loads(dry.stdout) == {"dryRun": True, "checked": 2, "changedRunIds": [run.id], "skipped": []}
    assert holding(state, SECRET) and run_ids(store, query=SECRET) == [run.id]

    assert "Redacted 1 of 2 runs." in turnlog("redact", *arguments, stdin=SECRET).stdout
    assert holding(state, SECRET[5:]) == run_ids(store, query=SECRET) == []
    assert text_of(store, run.id, Part.PROMPT) == "use [REDACTED] now"
    assert run_ids(store, query="use now") == [run.id]
    assert "Redacted 0 of 2 runs." in turnlog("redact", *arguments, stdin=SECRET).stdout


@pytest.mark.parametrize("arguments", [["--pattern", r"zebra\w{10}"], ["--secret"]])
def test_redact_takes_half_a_secret_out_of_a_title_that_was_cut(turnlog, state, store, arguments):
    prompt = f"{'word ' * 13}{SECRET} and more"
    title = title_of(prompt)
    assert SECRET[:12] in title and SECRET not in title
    turn = finish(store, start_turn(store, a_session(title=title), prompt=prompt, run={"title": title}).id)
    add_run(store, name="word", prompt=prompt[5:], title=title)
    turnlog("redact", *arguments, stdin=SECRET)
    assert holding(state, SECRET[:8]) == []
    assert store.get_session(OWNER, turn.session_id).title == f"{'word ' * 13}[REDACTED] and…"


def test_redact_takes_the_start_of_an_exact_secret_out_of_any_text_that_was_cut(turnlog, store):
    run = add_run(store, output=f"key: {SECRET[:9]}…\nzebra…")
    turnlog("redact", "--secret", stdin=SECRET)
    assert text_of(store, run.id, Part.OUTPUT) == "key: [REDACTED]\nzebra…"


def test_a_killed_programs_run_is_ended_before_it_is_exported_or_redacted(turnlog, tmp_path):
    database = f"sqlite:///{tmp_path}/history.db"
    program = f"import os, turnlog; turnlog.Logbook({database!r}).run('cron', {SECRET!r}); os._exit(0)"
    subprocess.run([sys.executable, "-c", program], env=bare_environment(tmp_path / "home"), check=True)
    assert "Redacted 1 of 1" in turnlog("redact", "--secret", "--database", database, stdin=SECRET).stdout
    assert json.loads(turnlog("export", "--database", database).stdout)["run"]["error"]["code"] == "interrupted"


def test_redact_waits_for_an_import_and_covers_what_that_brings(turnlog, state, store, tmp_path):
    environment = bare_environment(tmp_path / "home") | {"TURNLOG_HOME": str(state.root)}
    with ExitStack() as importing:
        importing.enter_context(locked(state.locks / "import.lock"))
        turnlog("redact", "--pattern", SECRET, "--dry-run")
        command = [*TURNLOG, "redact", "--pattern", SECRET]
        with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE) as process, importing:
            assert process.stderr.readline().startswith(b"Waiting for a running import")
            run = add_run(store, prompt=SECRET)
    assert (process.returncode, text_of(store, run.id, Part.PROMPT)) == (0, "[REDACTED]")


def test_redact_fails_while_a_run_could_not_be_checked(turnlog, store):
    open_run(store, "run_live", prompt=SECRET)
    assert "Skipped run_live: It is live." in turnlog("redact", "--pattern", SECRET, code=1).stdout


def test_a_damaged_log_stops_neither_export_nor_redact_of_the_rest(turnlog, state, store):
    damaged = leak(store)
    for path in files_of(state):
        if not path.name.startswith("turnlog.db"):
            path.write_bytes(b"")
    add_run(store, "run_sound", prompt=SECRET)

    exported = turnlog("export", "--logs", code=1)
    assert damaged.id in exported.stderr and '"id":"run_sound"' in exported.stdout
    report = json.loads(turnlog("redact", "--pattern", SECRET, "--json", code=1).stdout)
    assert (report["changedRunIds"], [each["runId"] for each in report["skipped"]]) == (["run_sound"], [damaged.id])


def test_a_damaged_record_is_marked_in_listings_named_by_export_and_doctor_and_pruned(turnlog, state, store):
    add_run(store, "run_1", calls=[{"id": "call_torn", "title": "make"}, {"id": "call_sound", "title": "ls"}])
    with closing(sqlite3.connect(state.database)) as other, other:
        other.execute("UPDATE turnlog_calls SET record = replace(record, '{', '#') WHERE id = 'call_torn'")

    listed = json.loads(turnlog("calls", "--json").stdout)["toolCalls"]
    assert [call["title"] for call in listed] == ["ls", "[damaged record: see `turnlog doctor`]"]
    exported = turnlog("export", code=1)
    assert "in: call_torn." in exported.stderr and '"id":"call_sound"' in exported.stdout
    assert "Damaged: call_torn." in doctor(state)
    assert "Deleted 1 run" in turnlog("prune", "--max-size", "0B", "--older-than", "1s").stdout
    assert store.find_damage() == []


def test_a_database_that_was_cut_to_nothing_stops_prune_before_it_erases_a_log(turnlog, state):
    with closing(open_store(f"sqlite:///{state.database}")) as store:
        leak(store)
    state.database.write_bytes(b"")
    before = files_of(state)
    assert "is empty or missing" in turnlog("prune", "--older-than", "1d", code=1).stderr
    assert "is empty or missing" in doctor(state)
    assert set(files_of(state)) >= set(before) and state.database.stat().st_size == 0


async def test_after_redact_no_request_or_leftover_holds_the_secret(home):
    state, name = StateFolder(home.state), f"{SECRET}.txt"
    request = {"target": "standin", "prompt": f"WRITE {name} text", "operationId": SECRET, "model": "second"}
    async with home.host() as host:
        run = await host.settled((await host.session("start", **request))["run"])
        await host.session("revert", runId=run["id"])
        (home.shop / name).write_text("mine")
        undo = (await host.call("list", trigger="revert"))["runs"][0]["id"]
        assert SECRET in (await host.refusal("revert", runId=undo))["message"]
        (home.shop / name).unlink()
        await host.session("delete", sessionId=run["sessionId"])
        await host.start("SAY hi", attachments=[{"name": "a", "mimeType": f"text/{SECRET}", "data": "YQ=="}])
    (state.outbox / "run_1.damaged").write_text(f'{{"text": "{SECRET}", "to')

    assert json.loads(home.command("redact", "--secret", "--dry-run", "--json", input=SECRET).stdout)["changedOthers"]
    assert len(holding(state, SECRET)) == 2
    assert "requests or notes" in home.command("redact", "--secret", input=SECRET).stdout
    assert holding(state, SECRET) == []
    async with home.host() as host:
        assert "has since been deleted" in (await host.refusal("start", **request))["message"]


def test_after_prune_no_file_holds_the_text_and_the_space_is_free(turnlog, state, store):
    def size():
        return sum(path.stat().st_size for path in files_of(state))

    add_run(store, "run_new", at=store.now(), took=0, prompt="recent")
    store.compact()
    before = size()
    for place in range(3):
        leak(store, f"ses_{place}")
    add_turn(store, files=[SECRET.encode()])
    grown = size()

    dry = turnlog("prune", "--older-than", "30d", "--dry-run").stdout
    assert "ses_2" in dry and "Would delete 4 runs and 4 sessions" in dry and holding(state, SECRET)

    report = json.loads(turnlog("prune", "--older-than", "30d", "--json").stdout)
    assert (report["runs"], report["sessions"], report["kept"]) == (4, 4, [])
    assert (holding(state, SECRET[5:]), run_ids(store)) == ([], ["run_new"])
    assert size() - before < (grown - before) / 20


def test_prune_takes_its_limits_from_the_setting_or_asks_for_them(turnlog, state, store):
    add_run(store, "run_1", workspace="shop")
    assert "--older-than" in turnlog("prune", code=2).stderr
    assert "Did you mean 'shop'?" in turnlog("prune", "--workspace", "shpo").stderr
    assert run_ids(store) == ["run_1"]
    (state.root / "config.toml").write_text("retention = '90d'")
    turnlog("prune")
    assert run_ids(store) == []


def test_a_plugins_history_is_reached_by_database_and_owner(turnlog, state, store, tmp_path):
    add_run(store, "run_own")
    (state.root / "config.toml").write_text("retention = '90d'")
    with closing(open_store(f"sqlite:///{tmp_path}/shop.db")) as plugins:
        add_run(plugins, "run_a", owner="a", prompt=SECRET)
        add_run(plugins, "run_b", owner="b", prompt=SECRET)
        there = ("--database", f"{tmp_path}/shop.db")
        assert "Choose from: a, b." in turnlog("export", *there).stderr
        turnlog("redact", *there, "--owner", "a", "--pattern", SECRET)
        assert json.loads(turnlog("export", *there, "--owner", "a").stdout)["run"]["prompt"] == "[REDACTED]"
        turnlog("prune", *there, "--owner", "a", code=2)
        turnlog("prune", *there, "--owner", "a", "--max-size", "0B")
        assert (plugins.owners(), run_ids(plugins, owner="b", query=SECRET)) == (["b"], ["run_b"])
    assert run_ids(store) == ["run_own"]


def test_export_prints_lines_or_a_transcript(turnlog, store):
    add_turn(store, a_session("ses_abc1"), "run_1", prompt="é\u2028\x1b[2J\x9b")
    add_turn(store, a_session("ses_abc2", workspace="blog"), "run_2", at=store.now())

    def ids(*arguments):
        printed = turnlog("export", *arguments).stdout
        assert printed.replace("\n", "").isprintable()
        return [view["id"] for line in printed.splitlines() for view in json.loads(line).values()]

    assert ids() == ids("--json") == ["ses_abc1", "run_1", "ses_abc2", "run_2"]
    assert ids("c1") == ids("--until", "2025-06-16") == ["ses_abc1", "run_1"]
    assert ids("--since", "1d") == ids("--workspace", "blog") == ["ses_abc2", "run_2"]
    assert turnlog("export", "c1", "--format", "markdown").stdout.startswith("# `ses_abc1`")


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        ("prune --older-than 6m", 1, "minutes or months"),
        ("prune --max-size 5", 1, "such as 500MB"),
        ("prune --older-than 1d --database missing.db", 1, "no file"),
        ("redact --pattern (", 1, "not valid"),
        ("redact --secret", 1, "at least 6 characters"),
        ("export abc", 1, "fits several"),
        ("export ses_fff", 1, "No session"),
        ("export run_", 1, "is the id of a run"),
        ("export --since 3/4", 1, "ambiguous"),
        ("export --format markdown", 2, "SESSION"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(turnlog, store, arguments, code, said):
    for name in ("ses_abc1", "ses_abc2"):
        add_turn(store, a_session(name), prompt="short")
    assert said in turnlog(*arguments.split(), code=code, stdin="short").stderr
    assert len(run_ids(store, query="short")) == 2


KILLED_AT = """
import os, sys
from turnlog.cli import main
from turnlog.storage import crashpoints
crashpoints.reached = lambda point: point == sys.argv[1] and os.kill(os.getpid(), 9)
main(["prune", "--older-than", "1d"])
"""


@pytest.mark.parametrize(("point", "left"), [("prune.noted", 2), ("prune.deleted", 1)])
def test_a_killed_prune_leaves_whole_sessions_and_the_next_one_finishes(turnlog, state, store, tmp_path, point, left):
    for name in ("ses_1", "ses_2"):
        add_turn(store, a_session(name, machine_id=state.machine_id()), prompt=SECRET)
        (state.sessions / name).mkdir(parents=True)
        (state.sessions / name / "snapshot").write_text(SECRET)
    environment = bare_environment(tmp_path / "home") | {"TURNLOG_HOME": str(state.root)}

    killed = subprocess.run([sys.executable, "-c", KILLED_AT, point], env=environment, check=False)

    assert killed.returncode == -signal.SIGKILL
    assert len(run_ids(store, query=SECRET)) == len(store.find_ids(OWNER, "ses_", 9)) == left
    assert len(list(state.sessions.iterdir())) == 2
    turnlog("prune", "--older-than", "1d")
    assert holding(state, SECRET) == run_ids(store) == []
