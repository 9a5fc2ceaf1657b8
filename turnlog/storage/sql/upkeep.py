"""Deleting and rewriting history in SQL."""

from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache
from typing import Any

from sqlalchemy import CompoundSelect, Select, bindparam, func, or_, select, union_all

from turnlog.model import rewriting
from turnlog.model.queries import Window
from turnlog.model.records import Interaction, Part, Receipt, Run, Session
from turnlog.model.rewriting import Redact
from turnlog.model.turns import Job
from turnlog.storage.contract import Footprint
from turnlog.storage.logs import BLOBS, DISPATCH, TEXTS, FileLogs
from turnlog.storage.transactions import diffs

from . import payloads
from .backfill import words_to_add
from .base import SqlBase
from .diffs import remove_diffs
from .engines.database import Transaction, unavailable
from .lookups import StoredCall, read_calls, read_interactions, read_parts, receipt_of
from .payloads import Payload
from .records.decoding import decoded, read_all, select_records
from .rows import EARLIEST, LATEST, as_json, bounded, label, row_limit
from .statements import Column, among, matching, unindexed
from .tables.history import ERROR, RECEIPT, call_payloads, calls, diff_pieces, parts, runs, sessions
from .tables.turns import attachments, blobs, jobs, operations
from .write import batches, journal
from .write.batches import TrackedRun
from .write.unit_of_work import SqlUnitOfWork

LOG_COLUMNS = (
    parts.c.log,
    call_payloads.c.arguments_log,
    call_payloads.c.result_log,
    blobs.c.log,
    operations.c.dispatch,
)

_UNCHECKED = "A record of it is damaged, and so cannot be checked. Delete or prune it to remove that record."

_FIRST_OWNER = select(func.min(runs.c.owner))
_NEXT_OWNER = _FIRST_OWNER.where(runs.c.owner > bindparam("owner"))
_LIVE_OWNERS = select(runs.c.owner).where(runs.c.finished_at.is_(None))
_JOBS = select_records(Job).where(matching(jobs, "owner"))
_NAMED_LOGS: CompoundSelect[Any] = union_all(*(select(log).where(log.is_not(None)) for log in LOG_COLUMNS))
_in_sessions = matching(runs, "owner") & among(runs.c.session_id, "ids")
_RUNS_IN_SESSIONS = select_records(Run).where(_in_sessions)
_members = select(runs.c.key, func.coalesce(runs.c.session_id, runs.c.id))
_MEMBERS = union_all(
    _members.where(_in_sessions),
    _members.where(matching(runs, "owner"), among(runs.c.id, "ids"), unindexed(runs.c.session_id).is_(None)),
)
_payload_size = func.coalesce(call_payloads.c.arguments_size, 0) + func.coalesce(call_payloads.c.result_size, 0)
_SIZES = union_all(
    select(parts.c.run_key, func.sum(parts.c.size)).where(among(parts.c.run_key, "keys")).group_by(parts.c.run_key),
    select(calls.c.run_key, func.sum(_payload_size))
    .where(among(calls.c.run_key, "keys"), call_payloads.c.key == calls.c.key)
    .group_by(calls.c.run_key),
)
_DIFF_SIZES = (
    select(diff_pieces.c.session_id, func.sum(func.length(diff_pieces.c.data)))
    .where(matching(diff_pieces, "owner"), among(diff_pieces.c.session_id, "ids"))
    .group_by(diff_pieces.c.session_id)
)
_ATTACHED = select(runs.c.key, blobs.c.digest, blobs.c.size).where(
    among(runs.c.key, "keys"),
    attachments.c.owner == unindexed(runs.c.owner),
    attachments.c.run_id == unindexed(runs.c.id),
    blobs.c.owner == unindexed(attachments.c.owner),
    blobs.c.digest == unindexed(attachments.c.digest),
)


@cache
def _deletable(of_sessions: bool, descending: bool) -> Select[Any]:
    table, time = (sessions, sessions.c.updated_at) if of_sessions else (runs, runs.c.finished_at)
    idle = sessions.c.live_run_id.is_(None) if of_sessions else runs.c.session_id.is_(None)
    at: Column = bindparam("at")
    after: Column = bindparam("after_id")
    name = unindexed(table.c.id)
    beyond = (time <= at, or_(unindexed(time) != at, name < after))
    if not descending:
        beyond = (time >= at, or_(unindexed(time) != at, name > after))
    order = (time.desc(), name.desc()) if descending else (time, name)
    rows = select_records(Session if of_sessions else Run, time.label("last_used")).where(
        matching(table, "owner"), idle, *beyond
    )
    return rows.order_by(*order).limit(bindparam("limit"))


def named_logs(tx: Transaction) -> set[str]:
    return {name for (name,) in tx.run(_NAMED_LOGS)}


class SqlUpkeep(SqlBase):
    def owners(self, *, live: bool = False) -> list[str]:
        with self.db.reading() as tx:
            if live:
                return sorted({owner for (owner,) in tx.all(_LIVE_OWNERS)})
            found, owner = [], tx.scalar(_FIRST_OWNER)
            while owner is not None:
                found.append(owner)
                owner = tx.scalar(_NEXT_OWNER, owner=owner)
            return found

    def footprints(self, owner: str, window: Window) -> list[Footprint]:
        at, after_id = window.after or (LATEST if window.descending else EARLIEST, "")
        values = {"owner": owner, "at": bounded(at), "after_id": after_id, "limit": row_limit(window.limit)}
        units: list[tuple[int, Session | Run]] = []
        with self.db.reading() as tx:
            for *row, time in tx.all(_deletable(True, window.descending), **values):
                units.append((time, decoded(tx, Session, row)))
            for *row, time in tx.all(_deletable(False, window.descending), **values):
                units.append((time, decoded(tx, Run, row)))
            units = sorted(units, key=lambda unit: (unit[0], unit[1].id), reverse=window.descending)[: window.limit]
            ids = tx.array(label(unit.id) for _, unit in units)
            unit_of = dict(tx.all(_MEMBERS, owner=owner, ids=ids))
            counts, sizes, keys = Counter(unit_of.values()), Counter[str](), tx.array(unit_of)
            for key, size in tx.all(_SIZES, keys=keys):
                sizes[unit_of[key]] += int(size)
            for unit, _, size in {(unit_of[key], digest, size) for key, digest, size in tx.all(_ATTACHED, keys=keys)}:
                sizes[unit] += size
            for unit, size in tx.all(_DIFF_SIZES, owner=owner, ids=ids):
                sizes[unit] += int(size)
        return [
            Footprint(each.id, time, each.workspace, counts[label(each.id)], sizes[label(each.id)])
            for time, each in units
        ]

    def delete(self, owner: str, ids: Sequence[str]) -> list[str]:
        from .imports import remember

        with self.unit_of_work(owner) as work:
            tx = work.tx
            work.load_sessions(ids)
            idle = {name for name in ids if (session := work.session(name)) and not session.live_run_id}
            alone = [each.run for each in work.tracked_runs(ids) if not each.run.live and not each.run.session_id]
            gone = alone + read_all(tx, Run, _RUNS_IN_SESSIONS, owner=owner, ids=tx.array(map(label, idle)))
            remember(tx.connection, owner, gone)
            work.erase_runs([run.id for run in gone])
            work.delete_sessions(idle)
            remove_diffs(tx, owner, idle)
        self.db.shrink()
        deleted = idle | {run.id for run in alone}
        return [name for name in dict.fromkeys(ids) if name in deleted]

    def rewrite(self, owner: str, run_id: str, redact: Redact) -> bool:
        with self.unit_of_work(owner) as work:
            tracked = next(iter(work.tracked_runs([run_id])), None)
            if tracked is None or tracked.run.live:
                return False
            changed = _rewrite_run(work, tracked, redact)
            session = work.session(tracked.run.session_id) if tracked.run.session_id else None
            if session and session.damaged and not changed:
                raise unavailable(_UNCHECKED, retryable=False)
            if session and session.title and (title := redact(session.title)) != session.title:
                work.put_session(replace(session, title=title))
                changed = True
            if session and session.last_run_id == run_id:
                changed |= diffs.rewrite(work.diff_rows(session.id), redact)
            if changed:
                work.signal(run_id)
            return changed

    def rewrite_requests(self, owner: str, redact: Redact) -> int:
        with self.unit_of_work(owner) as work:
            found = read_all(work.tx, Job, _JOBS, owner=owner)
            changed = [new for job in found if (new := rewriting.rewritten_job(job, redact)) != job]
            for job in changed:
                work.put_job(job)
            return len(changed) + journal.rewrite(work.tx, owner, redact)

    def making_room(self) -> AbstractContextManager[None]:
        return self.db.making_room()

    def find_damage(self) -> list[str]:
        from .records.scan import find_damage

        return [*self.db.check(), *find_damage(self.db)]

    def amend_receipt(self, owner: str, run_id: str, receipt: Receipt, diff: str | None) -> None:
        with self.unit_of_work(owner) as work:
            if (tracked := next(iter(work.tracked_runs([run_id])), None)) is None:
                return
            tx, key = work.tx, tracked.key or 0
            texts = read_parts(tx, [key])[key]
            if (stored := receipt_of(texts)) is None or stored.files is not None:
                return
            texts[RECEIPT] = Payload(0, None, as_json(receipt))
            if diff is not None:
                texts[Part.DIFF] = payloads.store(tx, Part.DIFF, diff, replacing=texts.get(Part.DIFF))
            held = [StoredCall(each.call, each.arguments, each.result) for each in read_calls(tx, [key])]
            run = replace(tracked.run, warning_count=len(receipt.warnings))
            _write_anew(work, tracked, run, texts, held, read_interactions(tx, key))
            work.signal(run_id)

    def compact(self) -> None:
        with self.db.entered(), self.making_room():
            if isinstance(logs := self.db.logs, FileLogs):
                # Remove logs that a kill left without a row. Taking the write lock once waits for any writer of a
                # listed log to commit or give up. The long read that follows does not need the lock.
                found = {name for folder in (TEXTS, BLOBS, DISPATCH) for name in logs.names(folder)}
                with self.db.writing(""):
                    pass
                with self.db.reading() as tx:
                    found -= named_logs(tx)
                for name in found:
                    logs.remove(name)
            self.db.compact()


def _rewrite_run(work: SqlUnitOfWork, tracked: TrackedRun, redact: Redact) -> bool:
    tx, key, run = work.tx, tracked.key or 0, tracked.run

    def rewritten(payload: Payload, part: str, subject: str) -> Payload:
        text = payloads.read(tx.db.logs, payload, 0, payload.size, what=f"{part} of {subject}").decode(errors="replace")
        after = rewriting.rewritten_part(part, text, redact, structured=run.structured and subject == run.id)
        return payload if after == text else payloads.store(tx, part, after, replacing=payload)

    old_parts = read_parts(tx, [key])[key]
    texts = (part for part in old_parts if part not in (RECEIPT, ERROR))
    new_parts = old_parts | {part: rewritten(old_parts[part], part, run.id) for part in texts}
    if receipt := receipt_of(old_parts):
        after = rewriting.rewritten_receipt(receipt, redact)
        new_parts[RECEIPT] = old_parts[RECEIPT] if after == receipt else Payload(0, None, as_json(after))
    old_calls = [StoredCall(each.call, each.arguments, each.result) for each in read_calls(tx, [key])]
    new_calls = [
        StoredCall(
            rewriting.rewritten_call(each.call, redact),
            each.arguments and rewritten(each.arguments, Part.ARGUMENTS, each.call.id),
            each.result and rewritten(each.result, Part.RESULT, each.call.id),
        )
        for each in old_calls
    ]
    old_asks = read_interactions(tx, key)
    new_asks = [rewriting.rewritten_interaction(each, redact) for each in old_asks]
    new_run = rewriting.rewritten_run(run, redact)
    if (new_run, new_parts, new_calls, new_asks) == (run, old_parts, old_calls, old_asks):
        if any(each and each.damaged for each in (run, receipt, *old_asks, *(each.call for each in old_calls))):
            raise unavailable(_UNCHECKED, retryable=False)
        return False
    _write_anew(work, tracked, new_run, new_parts, new_calls, new_asks)
    return True


def _write_anew(
    work: SqlUnitOfWork,
    tracked: TrackedRun,
    run: Run,
    texts: dict[str, Payload],
    held: Sequence[StoredCall],
    asks: Sequence[Interaction],
) -> None:
    """An ended run is changed by erasing it and writing it again, which keeps the index in step."""
    batches.erase(work.tx, work.owner, [tracked])
    anew = work.track_new(run)
    anew.parts = texts | words_to_add(work.tx, run, texts, held)
    anew.calls = {each.call.id: each for each in held}
    anew.interactions = {each.id: each for each in asks}
