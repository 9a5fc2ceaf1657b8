"""Recording and querying history in SQL."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import tzinfo
from functools import cache
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import ScalarSelect, Select, bindparam, exists, func, select

from turnlog.model import limits, search
from turnlog.model.diffs import StoredDiff
from turnlog.model.errors import TurnlogError
from turnlog.model.ids import Prefix
from turnlog.model.queries import (
    CallFilter,
    CallGroup,
    CallGroupBy,
    CallRow,
    Chunk,
    Group,
    GroupBy,
    GroupWindow,
    RunDetail,
    RunFilter,
    RunPage,
    RunRow,
    SessionFilter,
    TreeLink,
    Window,
)
from turnlog.model.records import Interaction, Part, Run, Session, ToolCall
from turnlog.model.spending.prices import Uncosted
from turnlog.model.updates import RunUpdate
from turnlog.storage.transactions import diffs
from turnlog.storage.transactions.runs import record

from . import lookups, payloads
from .base import SqlBase
from .diffs import SqlDiffRows
from .engines.database import Transaction
from .lookups import PAYLOAD_COLUMNS, StoredCall, payloads_of, read_parts, receipt_of
from .payloads import Payload
from .read import call_groups, filters, groups, pages
from .read.pages import Selection
from .records.decoding import decoded, read_all, read_one, select_records
from .rows import DIGESTED, label, row_limit
from .search import time_limit
from .statements import Column, among, literal, matching
from .tables.history import RECEIPT, call_payloads, calls, interactions, parts, runs, sessions

_RUN = select_records(Run, runs.c.key).where(matching(runs, "owner", "id"))
_LIVE = select_records(Run).where(matching(runs, "owner"), runs.c.finished_at.is_(None))
_LIVE_ON_MACHINE = _LIVE.where(matching(runs, "machine_id"))
_OF_SESSION = select_records(Run).where(matching(runs, "owner", "session_id"))
_WITH_PART = _OF_SESSION.where(
    runs.c.finished_at.is_(None) | exists().where(parts.c.run_key == runs.c.key, matching(parts, "part"))
)
_PART = select(parts.c.size, parts.c.log, parts.c.text).where(
    matching(runs, "owner", "id"), parts.c.run_key == runs.c.key, matching(parts, "part")
)
_PAYLOADS = select(calls.c.id, *PAYLOAD_COLUMNS).where(
    matching(calls, "owner"), among(calls.c.id, "ids"), call_payloads.c.key == calls.c.key
)
_LATEST_INTERACTIONS = (
    select_records(Interaction)
    .where(matching(interactions, "run_key"))
    .order_by(interactions.c.created_at.desc(), interactions.c.id.desc())
    .limit(bindparam("limit"))
)
_IDS = {
    kind: select(table.c.id)
    .where(matching(table, "owner"), func.replace(table.c.id, bindparam("fragment"), "") != table.c.id)
    .order_by(table.c.id)
    .limit(bindparam("limit"))
    for kind, table in (
        (Prefix.RUN, runs),
        (Prefix.SESSION, sessions),
        (Prefix.INTERACTION, interactions),
        (Prefix.CALL, calls),
    )
}


@dataclass(slots=True)
class _StoredLink:
    created_at: int
    id: str
    trigger: str
    parent_run_id: str | None = None
    caller_run_id: str | None = None


@cache
def _link_adapter() -> TypeAdapter[list[_StoredLink]]:
    return TypeAdapter(list[_StoredLink])


class SqlHistory(SqlBase):
    def record(self, owner: str, updates: Sequence[RunUpdate]) -> None:
        # Output and tool calls, which are most of all writes, touch their own runs alone and need no wider lock.
        lock = any(each.opened or each.end or each.interactions or each.resume_command for each in updates)
        with self.unit_of_work(owner, lock=lock) as work:
            work.preload(updates)
            record(work, updates)

    def get_run(self, owner: str, run_id: str) -> Run | None:
        with self.db.reading() as tx:
            return lookups.read_run(tx, owner, run_id)

    def get_detail(self, owner: str, run_id: str, *, chars: int, calls: int, call_chars: int) -> RunDetail | None:
        with self.db.reading() as tx:
            row = tx.first(_RUN, owner=owner, id=label(run_id))
            if row is None:
                return None
            key, run = row[-1], decoded(tx, Run, row)
            texts = read_parts(tx, [key], (Part.PROMPT, Part.RESULT, RECEIPT))[key]
            own_calls = Selection(listed=filters.TOOL_CALLS, owner=owner, wanted={"run_key": [key]})
            latest = pages.page(tx, own_calls, Window(limit=calls)) if run.tool_call_count and calls else []
            asked = []
            if run.had_interaction:
                asked = read_all(tx, Interaction, _LATEST_INTERACTIONS, run_key=key, limit=row_limit(calls))
                asked += lookups.read_interactions(tx, key, only_pending=True) if run.live else []
            return RunDetail(
                run=run,
                prompt=payloads.excerpt(self.db.logs, texts.get(Part.PROMPT), chars),
                result=payloads.excerpt(self.db.logs, texts.get(Part.RESULT), chars),
                receipt=receipt_of(texts),
                calls=tuple(_call_rows(tx, owner, latest[::-1], call_chars, None)),
                interactions=tuple(_oldest_first(asked)),
            )

    def list_runs(self, owner: str, where: RunFilter, window: Window, *, count: bool = False) -> RunPage:
        query, most = search.parse(where.query, where.match), limits.COUNTED_ROWS + 1
        with self.db.reading() as tx, time_limit(tx, query):
            selections = filters.select_runs(tx, owner, where, query)
            if count:
                found_pages = [pages.counted_page(tx, selection, window, most) for selection in selections]
            else:
                found_pages = [(pages.page(tx, selection, window), 0) for selection in selections]
            found = pages.first_of([run for records, _ in found_pages for run in records], filters.RUNS, window)
            total = min(sum(number for _, number in found_pages), most) if count else None
            if query is None:
                return RunPage([RunRow(run) for run in found], total)
            return RunPage(list(map(RunRow, found, filters.run_snippets(tx, owner, found, query))), total)

    def group_runs(self, owner: str, where: RunFilter, by: GroupBy, zone: tzinfo) -> list[Group]:
        query = search.parse(where.query, where.match)
        with self.db.reading() as tx, time_limit(tx, query):
            return groups.group_runs(tx, filters.select_runs(tx, owner, where, query), by, zone)

    def sum_uncosted(
        self, owner: str, where: RunFilter, by: GroupBy, zone: tzinfo
    ) -> Sequence[tuple[str | None, Uncosted]]:
        query = search.parse(where.query, where.match)
        with self.db.reading() as tx, time_limit(tx, query):
            return list(groups.sum_uncosted(tx, filters.select_runs(tx, owner, where, query), by, zone))

    def group_calls(
        self, owner: str, where: CallFilter, by: CallGroupBy, zone: tzinfo, window: GroupWindow
    ) -> list[CallGroup]:
        query = search.parse(where.query, where.match)
        with self.db.reading() as tx, time_limit(tx, query):
            selection = filters.select_calls(tx, owner, where, query)
            return call_groups.group_calls(tx, selection, by, zone, window) if selection else []

    def run_values(self, owner: str, fields: Collection[str]) -> dict[str, list[str]]:
        with self.db.reading() as tx:
            return {field: _run_values(tx, owner, field) for field in fields}

    def list_calls(self, owner: str, where: CallFilter, window: Window, *, chars: int) -> list[CallRow]:
        query = search.parse(where.query, where.match)
        with self.db.reading() as tx, time_limit(tx, query):
            selection = filters.select_calls(tx, owner, where, query, window)
            return _call_rows(tx, owner, pages.page(tx, selection, window), chars, query) if selection else []

    def read_part(self, owner: str, subject_id: str, part: Part, offset: int, size: int) -> Chunk | None:
        try:
            return self._read_part(owner, subject_id, part, offset, size)
        except TurnlogError as error:
            if error.failure.retryable:
                raise
        # A log that was deleted or rewritten after its row was read only looks damaged.
        return self._read_part(owner, subject_id, part, offset, size)

    def _read_part(self, owner: str, subject_id: str, part: Part, offset: int, size: int) -> Chunk | None:
        with self.db.reading() as tx:
            payload = None
            if row := tx.first(_PART, owner=owner, id=label(subject_id), part=part.value):
                payload = Payload(*row)
            elif part in (Part.ARGUMENTS, Part.RESULT):
                row = tx.first(_PAYLOADS, owner=owner, ids=tx.array([label(subject_id)]))
                payload = payloads_of(row[1:])[part is Part.RESULT] if row else None
            if payload is None:
                return None
            return Chunk(
                payloads.read(self.db.logs, payload, offset, size, what=f"{part} of {subject_id}"), payload.size
            )

    def get_interaction(self, owner: str, interaction_id: str) -> Interaction | None:
        with self.db.reading() as tx:
            return lookups.read_interaction(tx, owner, interaction_id)

    def list_interactions(self, owner: str, run_id: str) -> list[Interaction]:
        with self.db.reading() as tx:
            key = filters.run_key(tx, owner, run_id)
            return [] if key is None else lookups.read_interactions(tx, key)

    def get_session(self, owner: str, session_id: str) -> Session | None:
        with self.db.reading() as tx:
            return lookups.read_session(tx, owner, session_id)

    def list_sessions(self, owner: str, where: SessionFilter, window: Window) -> list[Session]:
        with self.db.reading() as tx:
            return pages.page(tx, filters.select_sessions(owner, where), window)

    def list_links(self, owner: str, session_id: str) -> list[TreeLink]:
        """Decoding only a record's link takes a fraction of the time. Damage is left to the whole decoding."""
        with self.db.reading() as tx:
            rows = tx.all(_OF_SESSION, owner=owner, session_id=label(session_id))
        with suppress(ValueError):
            records = _link_adapter().validate_json(f"[{','.join(row[-1] for row in rows)}]")
            links = [
                TreeLink(one.created_at, one.id, one.trigger, one.parent_run_id, one.caller_run_id) for one in records
            ]
            if [link[:2] for link in links] == [tuple(row[:2]) for row in rows]:
                return sorted(links)
        return super().list_links(owner, session_id)

    def runs_with_part(self, owner: str, session_id: str, part: Part) -> list[Run]:
        with self.db.reading() as tx:
            found = read_all(tx, Run, _WITH_PART, owner=owner, session_id=label(session_id), part=part.value)
        return sorted(found, key=lambda run: (run.created_at, run.id), reverse=True)

    def list_diffs(self, owner: str, session_id: str) -> list[StoredDiff]:
        with self.db.reading() as tx:
            return diffs.newest_first(SqlDiffRows(tx, owner, session_id))

    def read_diff(self, owner: str, session_id: str, diff_id: str, offset: int, size: int) -> Chunk | None:
        with self.db.reading() as tx:
            return diffs.read(SqlDiffRows(tx, owner, session_id), diff_id, offset, size)

    def find_ids(self, owner: str, fragment: str, limit: int, kinds: Collection[Prefix] = ()) -> list[str]:
        values = {"owner": owner, "fragment": label(fragment), "limit": row_limit(limit)}
        with self.db.reading() as tx:
            statements = (statement for kind, statement in _IDS.items() if not kinds or kind in kinds)
            return sorted(name for statement in statements for (name,) in tx.all(statement, **values))[:limit]

    def live_runs(self, owner: str, machine_id: str | None = None) -> list[Run]:
        with self.db.reading() as tx:
            if machine_id is None:
                found = read_all(tx, Run, _LIVE, owner=owner)
            else:
                found = read_all(tx, Run, _LIVE_ON_MACHINE, owner=owner, machine_id=label(machine_id))
        return sorted(found, key=lambda run: (run.created_at, run.id))


def _oldest_first(found: list[Interaction]) -> list[Interaction]:
    return sorted({each.id: each for each in found}.values(), key=lambda each: (each.created_at, each.id))


def _call_rows(
    tx: Transaction, owner: str, found: list[ToolCall], chars: int, query: search.Query | None
) -> list[CallRow]:
    if not found:
        return []
    names = [label(call.id) for call in found]
    stored = {row[0]: payloads_of(row[1:]) for row in tx.all(_PAYLOADS, owner=owner, ids=tx.array(names))}
    logs, rows = tx.db.logs, []
    for name, call in zip(names, found, strict=True):
        arguments, result = stored[name]
        snippet = search.snippet(query, StoredCall(call, arguments, result).texts()) if query else None
        rows.append(
            CallRow(call, payloads.excerpt(logs, arguments, chars), payloads.excerpt(logs, result, chars), snippet)
        )
    return rows


def _run_values(tx: Transaction, owner: str, field: str) -> list[str]:
    """One step through a column's index for each value, however many runs have it."""
    values = []
    for (value,) in tx.all(_labels(field), owner=owner):
        if value.startswith(DIGESTED):
            value = getattr(read_one(tx, Run, _example(field), owner=owner, **{field: value}), field, None)
        values.append(value)
    return sorted(filter(None, values))


@cache
def _labels(field: str) -> Select[Any]:
    def after(value: Column) -> ScalarSelect[Any]:
        later = select(runs.c[field]).where(matching(runs, "owner"), runs.c[field] > value)
        return later.order_by(runs.c[field]).limit(literal("1")).correlate_except(runs).scalar_subquery()

    steps = select(after(literal("''")).label("value")).cte("steps", recursive=True)
    steps = steps.union_all(select(after(steps.c.value)).where(steps.c.value.is_not(None)))
    return select(steps.c.value).where(steps.c.value.is_not(None))


@cache
def _example(field: str) -> Select[Any]:
    return select_records(Run).where(matching(runs, "owner", field)).limit(literal("1"))
