import fcntl
import os
import sqlite3
import threading
from contextlib import closing, contextmanager

import psutil
import pytest
from sqlalchemy.exc import IntegrityError

from tests.support.stores import (
    OWNER,
    add_run,
    finish,
    open_run,
    queue_turn,
    run_ids,
    start_turn,
    text_of,
    update,
    whole_run,
)
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.records import Part
from turnlog.model.updates import Append
from turnlog.storage.open import open_store
from turnlog.storage.sql.engines import database
from turnlog.storage.sql.tables.history import runs
from turnlog.storage.sql.tables.turns import operations


@contextmanager
def unavailable(match, *, retryable=True):
    with pytest.raises(TurnlogError, match=match) as caught:
        yield
    assert (caught.value.code, caught.value.failure.retryable) == (Code.STORAGE_UNAVAILABLE, retryable)


def test_a_locked_database_fails_writes_alone_until_it_is_free(store, tmp_path, monkeypatch):
    monkeypatch.setattr(database, "WAIT_SECONDS", 0.1)
    run = open_run(store)
    with closing(sqlite3.connect(tmp_path / "turnlog.db")) as other:
        other.execute("BEGIN EXCLUSIVE")
        with unavailable("locked by another program"):
            finish(store, run.id)
        assert store.get_run(OWNER, run.id).live
    assert not finish(store, run.id).live


def test_no_other_process_can_commit_while_this_one_may_checkpoint(store, url, files, monkeypatch):
    """That overlap is what SQLite's WAL-reset bug needs. A checkpoint is part of a commit, or of `compact`."""
    seen, connect = {}, store.db._connect

    def note(sql):
        folder = os.open(files, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            seen[sql] = "free"
        except BlockingIOError:
            seen.setdefault(sql, "held")
        os.close(folder)

    def traced():
        (driver := connect()).set_trace_callback(note)
        return driver

    monkeypatch.setattr(store.db, "_connect", traced)
    store.compact()
    assert (seen["VACUUM"], seen["PRAGMA wal_checkpoint(TRUNCATE)"]) == ("held", "held")

    def commit_and_linger(transaction):
        transaction.driver.commit()
        with pytest.raises(TurnlogError, match="locked by another"):
            add_run(other)
        assert run_ids(other) == ["run_1"]

    monkeypatch.setattr(database, "WAIT_SECONDS", 0.05)
    with closing(open_store(url)) as other:
        monkeypatch.setattr(store.db, "_commit", commit_and_linger)
        store.record(OWNER, [whole_run("run_1")])
        assert add_run(other)


def test_an_old_sqlite_is_refused_with_advice_that_helps(url, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(TurnlogError, match=r"needs 3.35.*brings its own.*PostgreSQL"):
        open_store(url)


def test_a_full_database_changes_nothing_and_recovers(store):
    first = add_run(store, prompt="first")
    with store.db.writing(OWNER) as tx:
        tx.driver.execute("PRAGMA max_page_count = 1")
    with unavailable("disk is full"):
        add_run(store, "run_big", calls=[{"result": "word " * 3000}] * 20)
    assert run_ids(store) == [first.id]
    # The limit was that connection's, and a connection that met a fault is replaced.
    add_run(store, "run_big", calls=[{"result": "word " * 3000}] * 20)
    assert run_ids(store, query="word") == ["run_big"]


def test_a_disk_that_fills_in_mid_append_loses_and_doubles_nothing(store, monkeypatch):
    run = open_run(store)
    update(store, run.id, appends=(Append(Part.OUTPUT, 0, "one "),))
    real = os.pwrite

    def filling(descriptor, data, offset):
        real(descriptor, data[:2], offset)
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, unavailable("No space left"):
        patch.setattr(os, "pwrite", filling)
        update(store, run.id, appends=(Append(Part.OUTPUT, 4, "two"),))
    assert text_of(store, run.id, Part.OUTPUT) == "one "
    update(store, run.id, appends=(Append(Part.OUTPUT, 4, "two"),))
    assert text_of(store, run.id, Part.OUTPUT) == "one two"


def test_a_file_that_is_no_database_is_named_and_left_alone(url, tmp_path):
    (tmp_path / "turnlog.db").write_text("my notes\n" * 100)
    with unavailable(r"turnlog\.db is damaged, or is no SQLite database", retryable=False):
        open_store(url)
    assert (tmp_path / "turnlog.db").read_text() == "my notes\n" * 100


def without_tables(path):
    path.unlink()
    with closing(sqlite3.connect(path)) as other:
        other.execute("VACUUM")


@pytest.mark.parametrize(
    "lose", [lambda path: os.truncate(path, 0), os.unlink, without_tables], ids=["cut", "gone", "new"]
)
def test_a_new_database_beside_old_files_is_refused_until_either_is_put_right(url, files, tmp_path, lose):
    path = tmp_path / "turnlog.db"
    with closing(open_store(url)) as store:
        run = add_run(store, output="word " * 5000)
    whole = path.read_bytes()
    lose(path)
    for _ in range(2):
        with unavailable("is empty or missing.*turnlog backup.*move turnlog.db-files away", retryable=False):
            open_store(url)

    path.write_bytes(whole)
    with closing(open_store(url)) as store:
        assert text_of(store, run.id, Part.OUTPUT) == "word " * 5000
    lose(path)
    files.rename(tmp_path / "old")
    with closing(open_store(url)) as store:
        assert run_ids(store) == []


def test_the_write_ahead_log_of_a_database_that_was_cut_is_kept(url, files, tmp_path):
    (files / "wake").mkdir(parents=True)
    (tmp_path / "turnlog.db").touch()
    (tmp_path / "turnlog.db-wal").write_text("the last commits")
    with unavailable("is empty or missing", retryable=False):
        open_store(url)
    assert (tmp_path / "turnlog.db-wal").read_text() == "the last commits"


def test_a_removed_database_that_left_nothing_to_lose_is_made_anew(url, tmp_path):
    with closing(open_store(url)) as store:
        store.subscribe(lambda _: None)
    (tmp_path / "turnlog.db").unlink()
    (tmp_path / "sessions/ses_1/objects").mkdir(parents=True)
    with unavailable("is empty or missing", retryable=False):
        open_store(url)
    (tmp_path / "sessions/ses_1/objects").rmdir()
    open_store(url).close()


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with unavailable(r"file/turnlog\.db cannot be read or written"):
        open_store(f"sqlite:///{tmp_path}/file/turnlog.db")


@pytest.mark.parametrize("bad", ["", "history.db", "sqlite://", "sqlite:///:memory:", "mysql://me:hunter2@db/x"])
def test_an_unknown_url_is_refused_without_being_shown(bad):
    with pytest.raises(TurnlogError, match=r"Use sqlite:///history\.db") as caught:
        open_store(bad)
    assert "hunter2" not in caught.value.message


def test_a_path_may_hold_signs_that_urls_reserve(tmp_path):
    path = tmp_path / "a b?c#d%20é" / "history.db"
    with closing(open_store(f"sqlite:///{path}")) as store:
        add_run(store)
    assert path.stat().st_size


def test_threads_that_come_and_go_leave_no_descriptors(store):
    def use():
        thread = threading.Thread(target=add_run, args=(store,))
        thread.start()
        thread.join()

    use()
    before = psutil.Process().num_fds()
    for _ in range(30):
        use()
    assert len(run_ids(store)) == 31
    assert psutil.Process().num_fds() <= before


def test_closing_releases_every_descriptor_and_thread(url):
    before = psutil.Process().num_fds(), set(threading.enumerate())
    with closing(open_store(url)) as store:
        store.subscribe(lambda _: None)
        add_run(store)
    assert psutil.Process().num_fds() <= before[0]
    assert set(threading.enumerate()) <= before[1]


@pytest.mark.parametrize(
    ("table", "fresh"),
    [
        (runs, {"key": 1, "id": "run_2", "continues_run_id": None}),
        (runs, {"key": 1, "id": "run_2", "continues_run_id": None, "seat": 2}),
        (runs, {"key": 1, "id": "run_2", "seat": None}),
        (operations, {"run_id": "run_2"}),
    ],
)
def test_the_database_itself_refuses_a_second_started_run_continuation_or_operation(empty_url, table, fresh):
    with closing(open_store(empty_url)) as store:
        start_turn(store, key="once", run={"continues_run_id": "run_0"})
        with pytest.raises(IntegrityError), store.db.write() as connection:
            connection.execute(table.insert(), {**connection.execute(table.select()).mappings().one(), **fresh})
        assert queue_turn(store).live
