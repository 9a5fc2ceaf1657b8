"""`turnlog backup` and `turnlog storage copy`."""

import json
import shutil
import threading
from contextlib import closing
from datetime import UTC

import pytest
from click.testing import CliRunner
from sqlalchemy import select

from tests.support import postgres
from tests.support.stores import (
    ALL,
    OWNER,
    T0,
    add_run,
    add_turn,
    an_admission,
    an_interaction,
    digest_of,
    finish,
    open_run,
    queue_turn,
    run_ids,
    start_turn,
    text_of,
    update,
)
from turnlog.cli import main
from turnlog.model.errors import TurnlogError
from turnlog.model.queries import GroupBy, RunFilter, SessionFilter
from turnlog.model.records import Part
from turnlog.model.updates import Append
from turnlog.storage.folders import StateFolder
from turnlog.storage.open import open_store
from turnlog.storage.sql.copies.backup import back_up
from turnlog.storage.sql.copies.transfer import copy_history
from turnlog.storage.sql.tables import all_tables

LONG = "".join(f"line {number} é\0\n" for number in range(30_000))
IMAGE = bytes(range(256))
PLAIN_TABLES = ("password", "clients", "credentials", "import_marks", "import_entries", "import_remains")


@pytest.fixture
def target():
    with postgres.shared().database() as url, closing(open_store(url)) as opened:
        opened.url = url
        yield opened


@pytest.fixture
def turnlog(tmp_path):
    return lambda *words, home=tmp_path: CliRunner().invoke(main, words, env={"TURNLOG_HOME": str(home)})


def fill(store):
    first = add_turn(store, key="once", fingerprint="same", files=[IMAGE], prompt="the needle")
    run = start_turn(store, first.session_id, at=T0 + 5000)
    update(store, run.id, interactions=(an_interaction(run.id),), appends=(Append(Part.OUTPUT, 0, LONG),))
    finish(store, run.id, result=LONG)
    add_run(store, owner="other", calls=[{"arguments": "{}", "result": LONG, "paths": ("src/a.py",)}])


def everything(store):
    seen = []
    for owner in store.owners():
        for name in run_ids(store, owner=owner):
            seen.append(store.get_detail(owner, name, chars=10**6, calls=99, call_chars=10**6))
            seen += [text_of(store, name, Part.OUTPUT, owner=owner), store.get_turn(owner, name)]
        seen += [store.list_sessions(owner, SessionFilter(), ALL), store.footprints(owner, ALL)]
        seen += [store.list_runs(owner, where, ALL) for where in (RunFilter(query="29999"), RunFilter(path="src"))]
        seen.append(store.group_runs(owner, RunFilter(), GroupBy.DAY, UTC))
    return [*seen, store.get_blob(OWNER, digest_of(IMAGE))]


def plain_rows(store, put=None):
    """The rows of the tables of sign-in and import, after adding one of made-up values to each."""
    tables = [all_tables().tables[f"turnlog_{name}"] for name in PLAIN_TABLES]
    with store.db.write() as connection:
        for table in tables if put else ():
            connection.execute(table.insert(), {each.name: each.type.python_type(put) for each in table.columns})
        return [connection.execute(select(table)).all() for table in tables]


def test_a_backup_is_restored_by_putting_it_in_place_of_the_state_folder(store, tmp_path, turnlog):
    fill(store)
    machine = StateFolder(tmp_path).machine_id()
    result = turnlog("backup", str(tmp_path / "saved"))
    assert result.exit_code == 0, result.output
    restored = StateFolder(shutil.copytree(tmp_path / "saved", tmp_path / "restored"))
    assert restored.machine_id() == machine
    with closing(open_store(f"sqlite:///{restored.database}")) as copy:
        assert everything(copy) == everything(store)
        add_turn(copy)
    assert not any(path.stat().st_mode & 0o077 for path in [tmp_path / "saved", *(tmp_path / "saved").rglob("*")])
    assert "exists" in turnlog("backup", str(tmp_path / "saved")).output


def test_a_backup_during_writes_is_of_one_moment(store, tmp_path):
    run, done, began = open_run(store), threading.Event(), threading.Event()

    def write():
        count = 0
        while not done.wait(0.002):
            with store.db.write(OWNER):
                update(store, run.id, appends=(Append(Part.OUTPUT, count, "x"),))
                add_run(store)
            count += 1
            began.set()

    thread = threading.Thread(target=write)
    thread.start()
    try:
        assert began.wait(60)
        made = back_up(store, tmp_path / "saved")
    finally:
        done.set()
        thread.join()
    with closing(open_store(f"sqlite:///{made.database}")) as copy:
        assert text_of(copy, run.id, Part.OUTPUT) == "x" * (len(run_ids(copy)) - 1)


def test_a_backup_starts_again_when_a_run_is_deleted_under_it(store, tmp_path, monkeypatch):
    run, copy_into = add_run(store, result=LONG), store.db.copy_into
    monkeypatch.setattr(store.db, "copy_into", lambda path: (copy_into(path), store.delete(OWNER, [run.id])))
    made = back_up(store, tmp_path / "saved")
    with closing(open_store(f"sqlite:///{made.database}")) as copy:
        assert (made.missing, run_ids(copy)) == ((), [])


def test_a_backup_holds_no_prompt_that_could_be_sent_again(store, tmp_path):
    run = queue_turn(store, dispatch=b"hunter2")
    made = back_up(store, tmp_path / "saved")
    assert not any(b"hunter2" in path.read_bytes() for path in (tmp_path / "saved").rglob("*") if path.is_file())
    with closing(open_store(f"sqlite:///{made.database}")) as copy, pytest.raises(TurnlogError) as caught:
        copy.get_dispatch(OWNER, run.id)
    assert not caught.value.failure.retryable


def test_a_backup_does_not_take_an_empty_attachment_for_a_lost_one(store, tmp_path):
    add_turn(store, files=[b""])
    made = back_up(store, tmp_path / "saved")
    with closing(open_store(f"sqlite:///{made.database}")) as copy:
        assert (made.missing, copy.get_blob(OWNER, digest_of(b""))) == ((), b"")


def test_a_backup_of_postgres_points_to_pg_dump(target, tmp_path, turnlog):
    result = turnlog("backup", str(tmp_path / "saved"), "--database", target.url)
    assert result.exit_code == 1
    assert "pg_dump" in result.output


def test_a_copy_holds_everything_and_is_safe_to_repeat(store, target, turnlog):
    fill(store)
    rows = plain_rows(store, put=1)
    for _ in range(2):
        result = turnlog("storage", "copy", target.url, "--json")
        assert result.exit_code == 0, result.output
        counts = json.loads(result.output)["counts"]
        assert {name: counts[name] for name in ("runs", "calls", "blobs")} == {"runs": 3, "calls": 1, "blobs": 1}
        assert everything(target) == everything(store)
        assert plain_rows(target) == rows
    assert target.admit_turn(OWNER, an_admission(key="once", fingerprint="same")).replayed
    assert not add_turn(target).live


def test_a_run_that_has_grown_since_an_earlier_copy_does_not_stop_the_next(store, target):
    add_run(target, "run_grown", calls=[{}])
    add_run(store, "run_grown", calls=[{}, {}])
    later = add_run(store, at=T0 + 1)
    assert copy_history(store, target).outdated == 1
    assert set(run_ids(target)) == {"run_grown", later.id}


def test_a_copy_joins_the_history_that_is_there_and_keeps_its_password(store, target):
    theirs, ours = add_turn(target, at=T0 - 1, files=[IMAGE]), add_turn(store, files=[IMAGE])
    password = plain_rows(target, put=2)[0]
    plain_rows(store, put=1)
    assert copy_history(store, target).kept_password
    assert run_ids(target, query="bug") == [theirs.id, ours.id]
    assert plain_rows(target)[0] == password


def test_a_copy_that_would_lose_a_row_says_so(store, target):
    add_turn(store, key="once")
    add_turn(target, key="once")
    with pytest.raises(TurnlogError, match="turnlog_operations, the target has only 0"):
        copy_history(store, target)


def test_a_damaged_log_is_reported_by_both_and_stops_neither(store, target, files, tmp_path):
    run = add_run(store, prompt="kept", result=LONG)
    shutil.rmtree(files / "logs")
    assert len(back_up(store, tmp_path / "saved").missing) == len(copy_history(store, target).damaged) == 1
    assert text_of(target, run.id, Part.PROMPT) == "kept"
    with pytest.raises(TurnlogError, match="damaged"):
        text_of(target, run.id, Part.RESULT)


def test_a_copy_is_refused_with_live_runs_or_to_anything_but_postgres(store, target, turnlog, tmp_path):
    start_turn(store)
    assert "live runs" in turnlog("storage", "copy", target.url).output
    assert "postgresql://" in turnlog("storage", "copy", f"sqlite:///{tmp_path}/other.db").output
    assert run_ids(target) == []
    assert not (tmp_path / "other.db").exists()
