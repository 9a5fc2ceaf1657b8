"""Indexing the words and errors of runs that were stored before those were searched, newest first.

Doing a run twice changes nothing, so the mark of progress can follow in a transaction of its own.
"""

import time
from collections.abc import Iterable
from typing import Any

from sqlalchemy import bindparam, func, select

from turnlog.model import words
from turnlog.model.errors import TurnlogError
from turnlog.model.records import Part, Run

from . import payloads
from .base import SqlBase
from .engines.database import Transaction
from .lookups import StoredCall, read_calls, read_parts, receipt_of
from .payloads import Payload
from .search import index_of
from .search.documents import call_content, own_content, run_document
from .statements import literal, matching
from .tables.history import ERROR, backfills, parts, runs
from .write.batches import TrackedRun

_RUNS_AT_ONCE = 100
_WRITE_SECONDS = 0.05
"""After this long a transaction takes no further run, since live work may be waiting for the lock."""

_ours = backfills.c.name == literal("'words'")
_MARK = select(backfills.c.next_key).where(_ours)
_ADVANCE = backfills.update().where(_ours, backfills.c.next_key == bindparam("old")).values(next_key=bindparam("new"))
_FINISH = backfills.delete().where(_ours, matching(backfills, "next_key"))
_FORGET = backfills.delete().where(_ours)
_BEGIN = backfills.insert().from_select(
    list(backfills.c), select(literal("'words'"), func.coalesce(func.max(runs.c.key), literal("0")))
)
_NEXT = (
    select(runs.c.key, runs.c.owner, runs.c.id)
    .where(runs.c.key <= bindparam("mark"))
    .order_by(runs.c.key.desc())
    .limit(bindparam("limit"))
)


class SqlBackfill(SqlBase):
    def needs_backfill(self) -> bool:
        with self.db.reading() as tx:
            return tx.scalar(_MARK) is not None

    def backfill(self) -> bool:
        with self.db.reading() as tx:
            if (mark := tx.scalar(_MARK)) is None:
                return False
            rows = tx.all(_NEXT, mark=mark, limit=_RUNS_AT_ONCE)
        done = self._index_some(rows) if rows else 0
        with self.db.writing("backfill") as tx:
            if done == len(rows) < _RUNS_AT_ONCE:
                tx.run(_FINISH, next_key=mark)
            else:
                tx.run(_ADVANCE, old=mark, new=rows[done - 1][0] - 1)
            return tx.scalar(_MARK) is not None

    def restart_backfill(self) -> None:
        with self.db.writing("backfill") as tx:
            tx.run(_FORGET)
            tx.run(_BEGIN)

    def _index_some(self, rows: list[Any]) -> int:
        """Of the first rows, as many as have one owner and fit into a short transaction. Returns their number."""
        owner, removed, added, done = rows[0][1], {}, {}, 0
        with self.unit_of_work(owner) as work:
            deadline = time.monotonic() + _WRITE_SECONDS
            for _, of_owner, run_id in rows:
                if of_owner != owner or (done and time.monotonic() > deadline):
                    break
                for tracked in work.tracked_runs([run_id]):
                    if change := _add_parts(work.tx, owner, tracked):
                        key, removed[key], added[key] = change
                done += 1
            index_of(work.tx).change(work.tx, runs, removed, added)
        return done


def words_to_add(
    tx: Transaction, run: Run, stored: dict[str, Payload], calls: Iterable[StoredCall]
) -> dict[str, Payload]:
    """The part `words`, if the backfill would give the run one. A run that gets a new key must not wait for that."""
    ordered = sorted(calls, key=lambda each: (each.call.started_at, each.call.id))
    unordered = words.needs_recovery(run, ordered[0].call if ordered else None, has_words=False)
    if not (unordered and _lacks_words(run, stored)) or tx.scalar(_MARK) is None:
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
    calls = list(read_calls(tx, [key]))
    if any(each and each.damaged for each in (receipt_of(stored), *(one.call for one in calls))):
        return None
    new |= words_to_add(tx, run, stored, calls)
    tx.insert(parts, [{"run_key": key, "part": str(part), **each._asdict()} for part, each in new.items()])
    if tracked.loose:
        return ~key, own_content(owner, stored), own_content(owner, stored | new)
    contents = [call_content(owner, each) for each in calls]
    return key, run_document(owner, run, stored, contents), run_document(owner, run, stored | new, contents)
