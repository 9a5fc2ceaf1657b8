import subprocess
import sys
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text
from sqlmodel import SQLModel

from tests.support.stores import add_run, run_ids
from turnlog.model.errors import TurnlogError
from turnlog.storage.open import open_store
from turnlog.storage.sql.schema import VERSION_TABLE
from turnlog.storage.sql.tables import all_tables

OPEN_ON_CUE = """
import sys
import alembic.command, turnlog.storage.sql.store
from turnlog.storage.open import open_store
print("ready", flush=True)
sys.stdin.read()
open_store(sys.argv[1]).close()
"""


def test_the_migrations_give_the_tables_of_the_models(empty_url):
    options = {
        "version_table": VERSION_TABLE,
        "include_name": lambda name, kind, _: kind != "table" or not name.startswith("turnlog_search_"),
    }
    with closing(open_store(empty_url)) as store, store.db.read() as connection:
        differences = compare_metadata(MigrationContext.configure(connection, opts=options), all_tables())
    assert differences == [], "Run scripts/make-migration"


def test_the_tables_stay_out_of_a_hosts_way():
    assert all(name.startswith("turnlog_") for name in all_tables().tables)
    assert not set(SQLModel.metadata.tables) & set(all_tables().tables)


@pytest.mark.parametrize(
    ("revision", "saying"), [("9999", r"newer turnlog.*9999.*Upgrade"), ("0001", r"before turnlog 0.1.0.*0001.*export")]
)
def test_an_unknown_schema_is_refused(empty_url, revision, saying):
    with closing(open_store(empty_url)) as store, store.db.write() as connection:
        connection.execute(text(f"UPDATE {VERSION_TABLE} SET version_num = '{revision}'"))
    with pytest.raises(TurnlogError, match=saying):
        open_store(empty_url)


def test_processes_that_start_at_once_all_open_it(empty_url):
    command = [sys.executable, "-c", OPEN_ON_CUE, empty_url]
    processes = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(3)]
    for process in processes:
        with process.stdout:
            assert process.stdout.readline() == b"ready\n"
    for process in processes:
        process.stdin.close()
    assert [process.wait() for process in processes] == [0, 0, 0]
    with closing(open_store(empty_url)) as store:
        assert [add_run(store).id] == run_ids(store)


def test_opening_a_current_database_imports_neither_alembic_nor_another_backend(store, url):
    code = "import sys; from turnlog.storage.open import open_store; open_store(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", code, url], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "turnlog.storage.sql.engines.sqlite" in modules
    assert not {"alembic", "psycopg", "turnlog.storage.memory", "turnlog.storage.sql.auth"} & set(modules)
