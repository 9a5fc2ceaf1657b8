"""Giving runs that an earlier version stored what they lack: searchable words, then calls' figures.

Words begin with the newest run, since that is searched for most. Figures begin with the oldest, since rows that are
added in their reverse order leave SQLite's pages half empty.

Doing a run twice changes nothing, so the mark of progress can follow in a transaction of its own.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from sqlalchemy import bindparam, func, select

from turnlog.model import words
from turnlog.model.errors import TurnlogError
from turnlog.model.records import Part, Run, ToolCall

from . import payloads
from .base import SqlBase
from .engines.database import Transaction
from .lookups import StoredCall, read_calls, read_parts, receipt_of
from .payloads import Payload
from .records.decoding import decoded, select_records
from .rows import figure_rows
from .search import index_of
from .search.documents import call_content, own_content, run_document
from .statements import literal, matching, update_row
from .tables.history import ERROR, backfills, call_figures, calls, parts, runs
from .write.batches import TrackedRun, delete_rows
from .write.unit_of_work import SqlUnitOfWork

_RUNS_AT_ONCE = 100
_WRITE_SECONDS = 0.05
"""After this long a transaction takes no further run, since live work may be waiting for the lock."""

WORDS, FIGURES = "words", "figures"
"""The names of the passes over the runs, each of which has a mark of its own."""

_named = matching(backfills, "name")
_MARK = select(backfills.c.next_key).where(_named)
_MARKS = select(backfills.c.name, backfills.c.next_key)
_ADVANCE = update_row(backfills, ["name", "next_key"], ["next_key"])
_FINISH = backfills.delete().where(_named, matching(backfills, "next_key"))
_FORGET = backfills.delete().where(_named)
_BEGIN = backfills.insert().from_select(
    list(backfills.c), select(literal(f"'{WORDS}'"), func.coalesce(func.max(runs.c.key), literal("0")))
)
_CALLS = select_records(ToolCall, calls.c.key).where(matching(calls, "run_key"))
_SOME = select(runs.c.key, runs.c.owner, runs.c.id).limit(bindparam("limit"))
_NEXT = {
    WORDS: _SOME.where(runs.c.key <= bindparam("mark")).order_by(runs.c.key.desc()),
    FIGURES: _SOME.where(runs.c.key >= bindparam("mark")).order_by(runs.c.key),
}


class SqlBackfill(SqlBase):
    def needs_backfill(self) -> bool:
        with self.db.reading() as tx:
            return is_pending(tx, WORDS)

    def backfill(self) -> bool:
        with self.db.reading() as tx:
            if not (marks := dict(tx.all(_MARKS))):
                return False
            name, fill, step = (WORDS, _index_words, -1) if WORDS in marks else (FIGURES, _add_figures, 1)
            rows = tx.all(_NEXT[name], mark=marks[name], limit=_RUNS_AT_ONCE)
        done = self._fill_some(rows, fill) if rows else 0
        with self.db.writing("backfill") as tx:
            if done == len(rows) < _RUNS_AT_ONCE:
                tx.run(_FINISH, name=name, next_key=marks[name])
            else:
                tx.run(_ADVANCE, at_name=name, at_next_key=marks[name], next_key=rows[done - 1][0] + step)
            return bool(tx.all(_MARKS))

    def restart_backfill(self) -> None:
        """For the words of runs that were copied. Their calls' figures were made on the way."""
        with self.db.writing("backfill") as tx:
            tx.run(_FORGET, name=WORDS)
            tx.run(_BEGIN)

    def _fill_some(self, rows: list[Any], fill: Callable[[Transaction, str, Iterable[TrackedRun]], None]) -> int:
        """Of the first rows, as many as have one owner and fit into a short transaction. Returns their number."""
        owner, done = rows[0][1], 0

        def in_time(work: SqlUnitOfWork) -> Iterator[TrackedRun]:
            nonlocal done
            deadline = time.monotonic() + _WRITE_SECONDS
            for _, of_owner, run_id in rows:
                if of_owner != owner or (done and time.monotonic() > deadline):
                    break
                yield from work.tracked_runs([run_id])
                done += 1

        with self.unit_of_work(owner) as work:
            fill(work.tx, owner, in_time(work))
        return done


def is_pending(tx: Transaction, name: str) -> bool:
    return tx.scalar(_MARK, name=name) is not None


def _add_figures(tx: Transaction, owner: str, tracked_runs: Iterable[TrackedRun]) -> None:
    """A call that has been written since the upgrade has them already, and gets the same again."""
    for tracked in tracked_runs:
        stored = {row[-1]: decoded(tx, ToolCall, row) for row in tx.all(_CALLS, run_key=tracked.key)}
        delete_rows(tx, stored, call_figures)
        rows = [row for key, call in stored.items() for row in figure_rows(owner, key, tracked.run, call)]
        tx.insert(call_figures, rows)


def _index_words(tx: Transaction, owner: str, tracked_runs: Iterable[TrackedRun]) -> None:
    removed, added = {}, {}
    for tracked in tracked_runs:
        if change := _add_parts(tx, owner, tracked):
            key, removed[key], added[key] = change
    index_of(tx).change(tx, runs, removed, added)


def words_to_add(
    tx: Transaction, run: Run, stored: dict[str, Payload], held: Iterable[StoredCall]
) -> dict[str, Payload]:
    """The part `words`, if the backfill would give the run one. A run that gets a new key must not wait for that."""
    ordered = sorted(held, key=lambda each: (each.call.started_at, each.call.id))
    unordered = words.needs_recovery(run, ordered[0].call if ordered else None, has_words=False)
    if not (unordered and _lacks_words(run, stored)) or not is_pending(tx, WORDS):
        return {}

    def text(part: Part) -> str:
        data = payloads.read(tx.db.logs, stored[part], 0, words.WORDS_BYTES, what=part) if part in stored else b""
        return data.decode(errors="ignore")

    try:
        output, answer = text(Part.OUTPUT), text(Part.RESULT)
    except TurnlogError:  # a log is damaged
        return {}
    results = ((each.call, each.result.text if each.result else None) for each in ordered)
    said = words.recover(run, output, answer, results).said
    return {Part.WORDS: payloads.store(tx, Part.WORDS, words.as_words(said))}


def _lacks_words(run: Run, stored: dict[str, Payload]) -> bool:
    return run.trigger in words.AGENTS and Part.OUTPUT in stored and Part.WORDS not in stored


def _add_parts(tx: Transaction, owner: str, tracked: TrackedRun) -> tuple[int, str, str] | None:
    """Store the parts that the run lacks, and give its document's key and its text before and after.

    A run with a damaged record is left alone, since its document could not be removed as it was added.
    """
    run, key = tracked.run, tracked.key or 0
    if run.live or run.damaged or not (run.error or run.trigger in words.AGENTS):
        return None
    stored = read_parts(tx, [key])[key]
    new = {ERROR: Payload(0, None, run.error.message)} if run.error and ERROR not in stored else {}
    if not (new or _lacks_words(run, stored)):
        return None
    held = list(read_calls(tx, [key]))
    if any(each and each.damaged for each in (receipt_of(stored), *(one.call for one in held))):
        return None
    new |= words_to_add(tx, run, stored, held)
    tx.insert(parts, [{"run_key": key, "part": str(part), **each._asdict()} for part, each in new.items()])
    if tracked.loose:
        return ~key, own_content(owner, stored), own_content(owner, stored | new)
    contents = [call_content(owner, each) for each in held]
    return key, run_document(owner, run, stored, contents), run_document(owner, run, stored | new, contents)
