"""What the migrations after 0.1.0 do to the rows that it stored."""

import json
from contextlib import closing

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import NullPool, create_engine, text

from tests.released import archives, state
from tests.released.releases import DATA
from tests.support.stores import ALL, OWNER, T0, an_answer, an_interaction, run_ids
from turnlog.model.queries import RunFilter
from turnlog.model.records import CommandRun, Receipt
from turnlog.storage.open import open_store
from turnlog.storage.sql.rows import as_json
from turnlog.storage.sql.schema import MIGRATIONS

ADD_RUN = text("""
    INSERT INTO turnlog_runs (key, owner, id, created_at, status, "trigger", had_interaction, loose, record)
    VALUES (:key, :owner, :id, :at, 'completed', 'tool', :asked, 0, :record)
""")
ADD_INTERACTION = text("INSERT INTO turnlog_interactions VALUES (:owner, :id, :key, :at, 'accepted', :record)")
ADD_RECEIPT = text("INSERT INTO turnlog_parts (run_key, part, size, text) VALUES (:key, 'receipt', 0, :text)")
POLICY = an_answer(decided_by="policy", message="NUL \0 and Größe")
ANSWERS = {
    "asked nothing": [],
    "policy alone": [POLICY, POLICY],
    "needed: a client among policy": [POLICY, an_answer(decided_by="Policy"), POLICY],
    "needed: an answer that quotes policy": [an_answer(message='"decided_by":"policy"}}')],
    "needed: no answer yet": [None],
    "needed: timed out": [an_answer(decided_by="timeout")],
}


def test_needed_user_is_filled_in_from_each_runs_interactions(empty_url):
    engine = create_engine(empty_url.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool)
    with engine.begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(config, "0100")
        for key, (name, answers) in enumerate(ANSWERS.items()):
            row = {"key": key, "owner": OWNER, "at": T0 + key}
            run = {"id": name, "status": "completed", "trigger": "tool", "created_at": row["at"]}
            record = json.dumps(run | {"had_interaction": bool(answers)})
            connection.execute(ADD_RUN, row | {"id": name, "asked": int(bool(answers)), "record": record})
            for asked in (an_interaction(name, answer=answer) for answer in answers):
                connection.execute(ADD_INTERACTION, row | {"id": asked.id, "record": as_json(asked)})
    needed = [name for name in ANSWERS if name.startswith("needed")]
    with closing(open_store(empty_url)) as store:
        assert [name for name in ANSWERS if store.get_run(OWNER, name).needed_user] == needed
        assert run_ids(store, needed_user=True) == needed
        assert run_ids(store, needed_user=False) == ["asked nothing", "policy alone"]


def test_warnings_are_counted_from_each_runs_receipt(empty_url):
    warnings = [(), ("one",), ('a "quote","and" NUL \0', "Größe", '"warnings":["')]
    commands = (CommandRun('echo \'"warnings":["a","b"]\''),)
    engine = create_engine(empty_url.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool)
    with engine.begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(config, "0100")
        for key, each in enumerate(warnings):
            record = json.dumps({"id": str(key), "status": "completed", "trigger": "tool", "created_at": T0})
            row = {"key": key, "owner": OWNER, "at": T0, "id": str(key), "asked": 0, "record": record}
            connection.execute(ADD_RUN, row)
            connection.execute(
                ADD_RECEIPT, {"key": key, "text": as_json(Receipt(last_commands=commands, warnings=each))}
            )
    with closing(open_store(empty_url)) as store:
        assert [store.get_run(OWNER, str(key)).warning_count for key in range(3)] == [None, 1, 3]


@pytest.mark.parametrize("backend", archives.BACKENDS)
def test_runs_that_the_release_itself_stored_have_needed_user(tmp_path, backend):
    with state.empty_home(tmp_path, backend) as home:
        archives.unpack(DATA / "0.1.0" / f"{backend}.tar.gz", home)
        with closing(open_store(state.database_of(home))) as store:
            runs = [row.run for row in store.list_runs(OWNER, RunFilter(), ALL).rows]
            needed = {run.id for run in runs if any(each.needs_user for each in store.list_interactions(OWNER, run.id))}
            assert len(needed) == 2
            assert {run.id for run in runs if run.needed_user} == set(run_ids(store, needed_user=True)) == needed
