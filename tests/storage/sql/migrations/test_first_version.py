"""A history that the first version wrote through the Store contract, which every later one must open."""

import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

from tests.support.stores import (
    OWNER,
    add_turn,
    an_admission,
    digest_of,
    finish,
    run_ids,
    text_of,
)
from turnlog.model.records import Part
from turnlog.storage.open import open_store
from turnlog.storage.sql.tables.history import SEARCH_TABLES

ARCHIVE = Path(__file__).parents[3] / "data/state-0100.tar.gz"
LONG = "a long result\n" * 2000 + "Größe 数据库"


def schema(path):
    with closing(sqlite3.connect(path)) as connection:
        return sorted(connection.execute("SELECT type, name FROM sqlite_schema"))


def test_it_opens_reads_and_goes_on(store, tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path / "old", filter="data")
    with closing(open_store(f"sqlite:///{tmp_path}/old/turnlog.db")) as old:
        assert schema(old.db.path) == schema(store.db.path)
        assert (text_of(old, "run_1", Part.RESULT), old.get_blob(OWNER, digest_of(b"image"))) == (LONG, b"image")
        assert old.admit_turn(OWNER, an_admission(key="once", fingerprint="same")).run.id == "run_1"
        assert run_ids(old, query="grosse 数据") == ["run_1"]
        assert run_ids(old, owner="other", query="cafe latte", path="src", trigger=("tool",)) == ["run_2"]
        assert run_ids(old, query="bug pytest") == ["run_3"]
        finish(old, "run_3")
        assert text_of(old, "run_3", Part.OUTPUT) == "so far"
        assert add_turn(old, "ses_1").parent_run_id == "run_1"

        # A document leaves the index only by the very tokens that it was added with.
        assert old.delete(OWNER, ["ses_1"]) + old.delete("other", ["run_2"]) == ["ses_1", "run_2"]
        with old.db.writing(OWNER) as tx:
            for name in SEARCH_TABLES.values():
                tx.driver.execute(f"CREATE VIRTUAL TABLE temp.{name}_terms USING fts5vocab(main, {name}, row)")
                assert tx.driver.execute(f"SELECT term FROM {name}_terms").fetchall() == []
