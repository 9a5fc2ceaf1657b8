"""Recording tool calls through `Logbook`, against `sqlite3` writing the finished rows and index entries in batches.

A run has 100 calls, and turnlog makes each run's end durable. One baseline commits once a run too, and the other
only once in ten.
"""

import json
import random
import sqlite3
from contextlib import ExitStack, closing

from turnlog import Logbook
from turnlog.model.access import LOCAL_OWNER
from turnlog.model.codec import decode
from turnlog.model.records import Run
from turnlog.model.states import RunStatus
from turnlog.storage.open import open_store
from turnlog.storage.sql import lookups
from turnlog.storage.sql.engines.sqlite import PRAGMAS
from turnlog.storage.sql.search import documents
from turnlog.storage.sql.tables.history import FIGURES_OF_CALL

from .figures import Figure, timed
from .history import tool_call

_CALLS_A_RUN, _ROUNDS = 100, 4
_RUNS_A_BATCH = (1, 10)
_OF_CALL = ", ".join(FIGURES_OF_CALL)
_ROWS = {
    "turnlog_runs": "key = ?",
    "turnlog_parts": "run_key = ?",
    "turnlog_calls": "run_key = ?",
    "turnlog_call_payloads": "key IN (SELECT key FROM turnlog_calls WHERE run_key = ?)",
    "turnlog_call_figures": f"({_OF_CALL}) IN (SELECT {_OF_CALL} FROM turnlog_calls WHERE run_key = ?)",
}
_INDEX = "INSERT INTO turnlog_search_{} (rowid, body) VALUES (?, ?)"


def _invented(draw, runs):
    run = Run(id="", status=RunStatus.RUNNING, trigger="", created_at=0)
    made = ([tool_call(draw, run, 0) for _ in range(_CALLS_A_RUN)] for _ in range(runs))
    return [[(each.call, json.loads(each.arguments), each.result) for each in calls] for calls in made]


def _record(logbook, runs):
    for calls in runs:
        with logbook.run("bench", prompt="Fix the failing test") as run:
            for call, arguments, result in calls:
                with run.tool_call(call.name, arguments, kind=call.kind, title=call.title, paths=call.paths) as made:
                    made.result = result
    logbook.flush()


def _add_stored(tx, key, run, batch):
    """One run's rows and documents, under the statement that writes each."""
    for table, condition in _ROWS.items():
        rows = tx.driver.execute(f"SELECT * FROM {table} WHERE {condition}", [key]).fetchall()
        batch.setdefault(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", []).extend(rows)
    calls = sorted(lookups.read_calls(tx, [key]), key=lambda each: each.key)
    contents = [documents.call_content(LOCAL_OWNER, each) for each in calls]
    batch.setdefault(_INDEX.format("calls"), []).extend(
        (each.key, documents.call_document(LOCAL_OWNER, run, each.call, content))
        for each, content in zip(calls, contents, strict=True)
    )
    document = documents.run_document(LOCAL_OWNER, run, lookups.read_parts(tx, [key])[key], contents)
    batch.setdefault(_INDEX.format("runs"), []).append((key, document))


def _batches(store, newest, runs_a_batch):
    batches = []
    with store.db.reading() as tx:
        rows = tx.driver.execute("SELECT key, record FROM turnlog_runs ORDER BY key").fetchall()[-newest:]
        for place, (key, record) in enumerate(rows):
            batches += [{}] * (place % runs_a_batch == 0)
            _add_stored(tx, key, decode(Run, record), batches[-1])
    return batches


def _write(driver, batches):
    for batch in batches:
        with driver:
            for statement, rows in batch.items():
                driver.executemany(statement, rows)


def _empty(path):
    """With turnlog's tables, indexes and settings."""
    open_store(f"sqlite:///{path}").close()
    driver = sqlite3.connect(path)
    for pragma in PRAGMAS:
        driver.execute(f"PRAGMA {pragma}")
    return closing(driver)


def figures(bench):
    folder, draw, runs = bench.folder(), random.Random(0), bench.size.calls // _CALLS_A_RUN // _ROUNDS
    url, ours, bare = f"sqlite:///{folder}/ours.db", 0, dict.fromkeys(_RUNS_A_BATCH, 0)
    with Logbook(url) as logbook, closing(open_store(url)) as store, ExitStack() as stack:
        drivers = {size: stack.enter_context(_empty(folder / f"{size}.db")) for size in bare}
        for _ in range(_ROUNDS):
            ours += timed(_record, logbook, _invented(draw, runs))
            for size, driver in drivers.items():
                bare[size] += timed(_write, driver, _batches(store, runs, size))
        for size, driver in drivers.items():
            assert driver.execute("SELECT count(*) FROM turnlog_calls").fetchone() == (bench.size.calls,)
            work = f"Recording {bench.size.calls:,} tool calls, against `sqlite3` in batches of {size * _CALLS_A_RUN:,}"
            yield Figure(work, ours, "s", bare[size], 3)
