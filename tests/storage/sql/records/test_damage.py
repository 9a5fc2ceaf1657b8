"""One bad byte in a stored record costs that record alone."""

from contextlib import closing
from dataclasses import replace

import pytest
from sqlalchemy import LargeBinary, Text, cast, select, text

from tests.support.contract import READS, WRITES, outcome, populate, refused
from tests.support.stores import (
    ALL,
    MACHINE,
    OWNER,
    T0,
    a_job,
    a_session,
    add_run,
    an_admission,
    finish,
    queue_turn,
    run_ids,
)
from turnlog.model.errors import Code
from turnlog.model.queries import WALKED_ROWS, CallFilter, RunFilter, walk
from turnlog.model.records import Change, FileChange, Receipt
from turnlog.model.states import RunStatus, Verdict
from turnlog.model.turns import claimable
from turnlog.storage.imports import Entry
from turnlog.storage.open import open_store
from turnlog.storage.sql.tables import imports
from turnlog.storage.sql.tables.history import SEARCH_TABLES, calls, diffs, interactions, parts, runs, sessions
from turnlog.storage.sql.tables.turns import jobs, machines, operations

ENTRY = Entry(key="key", conversation="chat", at=T0, run_id="run_done", session_id="ses_idle")
FILES_RUN = select(runs.c.key).where(runs.c.id == "run_files")
# Where each kind of record is, and what the scan calls it.
RECORDS = {
    "run_done": (runs.c.record, runs.c.id == "run_done"),
    "run_live": (runs.c.record, runs.c.id == "run_live"),
    "call_lone": (calls.c.record, calls.c.id == "call_lone"),
    "int_granted": (interactions.c.record, interactions.c.id == "int_granted"),
    "int_open": (interactions.c.record, interactions.c.id == "int_open"),
    "ses_idle": (sessions.c.record, sessions.c.id == "ses_idle"),
    "ses_live": (sessions.c.record, sessions.c.id == "ses_live"),
    "job_open": (jobs.c.record, jobs.c.id == "job_open"),
    MACHINE: (machines.c.record, machines.c.id == MACHINE),
    "the receipt of run_files": (parts.c.text, (parts.c.part == "receipt") & parts.c.run_key.in_(FILES_RUN)),
    "the journal entry of run_live": (operations.c.record, operations.c.run_id == "run_live"),
    "the settings of run_live": (operations.c.turn, operations.c.run_id == "run_live"),
    "a diff of ses_idle": (diffs.c.record, diffs.c.id == "first"),
    "the import entry of run_done": (imports.entries.c.record, imports.entries.c.run_id == "run_done"),
}


def filled(store):
    populate(store)
    add_run(store, "run_files", end={"receipt": Receipt(files=(FileChange("src/a.py", Change.ADDED),))})
    store.imports.commit(OWNER, MACHINE, [], [ENTRY], [])


def stored(store, column, where):
    with store.db.read() as connection:
        return connection.scalar(select(column).where(where)).encode()


def overwrite(store, column, where, data):
    with store.db.write() as connection:
        value = data.decode() if store.shared else cast(cast(data, LargeBinary), Text)
        connection.execute(column.table.update().where(where).values({column: value}))


def tear(store, column, where):
    overwrite(store, column, where, b"#" + stored(store, column, where)[1:])


def read_everything(store):
    """What would be a traceback is raised."""
    for read in READS.values():
        outcome(read, store, OWNER)
    for run_id in ("run_files", "run_lone"):
        store.get_detail(OWNER, run_id, chars=9, calls=9, call_chars=9)
    store.imports.traces(OWNER, "claude", 0, 2 * T0)
    store.imports.entries(OWNER, [ENTRY.key])
    listed = store.list_calls(OWNER, CallFilter(), ALL, chars=9)
    return run_ids(store), [row.call.id for row in listed]


@pytest.mark.parametrize("name", RECORDS)
def test_no_bad_byte_fails_a_read_or_changes_what_is_listed(store, name):
    filled(store)
    whole, listed = stored(store, *RECORDS[name]), read_everything(store)
    for place in range(0, len(whole), 3):
        byte = b'\xff"\x009,'[place % 5 : place % 5 + 1]
        overwrite(store, *RECORDS[name], whole[:place] + byte + whole[place + 1 :])
        assert read_everything(store) == listed, (place, byte)
        if place % 30 == 0:
            assert store.find_damage() == [name]


def test_damage_everywhere_is_found_stops_no_write_and_goes_with_a_delete(empty_url):
    with closing(open_store(empty_url)) as store:
        filled(store)
        listed = read_everything(store)
        assert store.find_damage() == []
        for place in RECORDS.values():
            tear(store, *place)
        assert (sorted(store.find_damage()), read_everything(store)) == (sorted(RECORDS), listed)
        run = store.get_run(OWNER, "run_done")
        assert (run.damaged, run.status, run.session_id, run.provider) == (True, "completed", "ses_idle", "claude")
        assert store.imports.entries(OWNER, [ENTRY.key]) == {ENTRY.key: ENTRY}

        for write in WRITES.values():
            outcome(write, store, OWNER)
        assert not store.get_run(OWNER, "run_live").live
        for run in store.live_runs(OWNER):
            finish(store, run.id)
        store.delete(OWNER, [each.id for each in store.footprints(OWNER, ALL)])
        assert run_ids(store) == []
        assert set(store.find_damage()) <= {"job_open", "the import entry of run_done", "the journal entry of run_live"}


def test_a_time_that_is_wrong_at_the_end_of_a_page_does_not_end_a_walk(store):
    add_run(store, calls=[{"id": f"call_{number:03}"} for number in range(WALKED_ROWS + 5)])
    place = calls.c.record, calls.c.id == "call_007"
    overwrite(store, *place, stored(store, *place).replace(b'"started_at":17', b'"started_at":19'))
    rows = walk(
        lambda window: store.list_calls(OWNER, CallFilter(), window, chars=0),
        lambda row: (row.call.started_at, row.call.id),
    )
    assert [row.call.damaged for row in rows] == [number == 7 for number in range(WALKED_ROWS + 5)]


def test_the_words_of_a_damaged_record_leave_the_index_with_it(store):
    add_run(store, "run_gone", calls=[{"id": "call_gone", "title": "needle"}])
    add_run(store, "run_kept", calls=[{"title": "hay"}])
    tear(store, calls.c.record, calls.c.id == "call_gone")
    with refused(Code.STORAGE_UNAVAILABLE):
        store.rewrite(OWNER, "run_gone", str)
    store.delete(OWNER, ["run_gone"])
    with store.db.read() as connection:
        for index in SEARCH_TABLES.values():
            count = text(f"SELECT count(*) FROM {index} WHERE {index} MATCH :word")
            assert [connection.scalar(count, {"word": word}) for word in ("needle", "hay")] == [0, 1]


def test_the_last_run_is_deleted_though_a_bad_byte_has_split_a_word(store):
    add_run(store, "run_1", prompt="needle")
    overwrite(store, parts.c.text, parts.c.part == "prompt", b"nee\xffle")
    assert store.find_damage() == ["the prompt of run_1"]
    assert store.delete(OWNER, ["run_1"]) == ["run_1"]
    assert store.list_runs(OWNER, RunFilter(query="needle"), ALL, count=True).total == 0


def test_damage_never_starts_a_turn_twice_and_holds_no_session(store):
    admission = an_admission(a_session("ses_1"), "run_1", key="once")
    store.admit_turn(OWNER, admission)
    tear(store, runs.c.record, runs.c.id == "run_1")
    tear(store, operations.c.record, operations.c.key == "once")
    assert claimable(store.live_runs(OWNER), 4) == []
    with refused(Code.STORAGE_UNAVAILABLE):
        store.admit_turn(OWNER, replace(an_admission(), submit=admission.submit))

    finish(store, "run_1", RunStatus.FAILED)
    store.add_job(OWNER, a_job("ses_1", "job_1"))
    tear(store, jobs.c.record, jobs.c.id == "job_1")
    assert (store.open_jobs(OWNER, MACHINE), bool(store.get_job(OWNER, "job_1").result.error)) == ([], True)
    assert queue_turn(store, "ses_1").live


def test_a_damaged_run_keeps_its_server_and_verdict(store):
    add_run(store, "run_checked", server="shop", server_id="abc", end={"verdict": Verdict.FAILED})
    tear(store, runs.c.record, runs.c.id == "run_checked")
    run = store.get_run(OWNER, "run_checked")
    assert (run.damaged, run.server, run.server_id, run.verdict) == (True, "shop", "abc", Verdict.FAILED)
