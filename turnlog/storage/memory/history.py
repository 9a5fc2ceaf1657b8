"""Recording and querying history in memory."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import tzinfo
from typing import TypeVar

from turnlog.model import limits, search
from turnlog.model.diffs import StoredDiff
from turnlog.model.ids import Prefix
from turnlog.model.queries import (
    CallFilter,
    CallRow,
    Chunk,
    Excerpt,
    Group,
    GroupBy,
    RunDetail,
    RunFilter,
    RunPage,
    RunRow,
    SessionFilter,
    Window,
    group_key,
    percentile,
)
from turnlog.model.records import Interaction, Part, Run, Session, ToolCall, Usage
from turnlog.model.states import RunStatus
from turnlog.model.updates import RunUpdate
from turnlog.storage.transactions import diffs
from turnlog.storage.transactions.runs import record

from .base import MemoryBase
from .filters import call_matches, call_snippet, run_matches, run_snippet, session_matches
from .rows import Rows, run_key

Row = TypeVar("Row")
Number = TypeVar("Number", int, float)


class MemoryHistory(MemoryBase):
    def record(self, owner: str, updates: Sequence[RunUpdate]) -> None:
        with self.unit_of_work(owner) as rows:
            record(rows, updates)

    def get_run(self, owner: str, run_id: str) -> Run | None:
        with self.reading(owner) as rows:
            return rows.runs.get(run_id)

    def get_detail(self, owner: str, run_id: str, *, chars: int, calls: int, call_chars: int) -> RunDetail | None:
        with self.reading(owner) as rows:
            if run_id not in rows.runs:
                return None
            interactions = rows.interactions_of(run_id)
            latest = {interaction.id for interaction in _last(interactions, calls)}
            return RunDetail(
                run=rows.runs[run_id],
                prompt=_excerpt(rows, run_id, Part.PROMPT, chars),
                result=_excerpt(rows, run_id, Part.RESULT, chars),
                receipt=rows.receipts.get(run_id),
                calls=tuple(_call_row(rows, call, call_chars) for call in _last(rows.calls_of(run_id), calls)),
                interactions=tuple(each for each in interactions if each.id in latest or each.answer is None),
            )

    def list_runs(self, owner: str, where: RunFilter, window: Window, *, count: bool = False) -> RunPage:
        query = search.parse(where.query, where.match)
        with self.reading(owner) as rows:
            runs = [run for run in rows.runs.values() if run_matches(rows, run, where, query)]
            found = [RunRow(run, run_snippet(rows, run, query)) for run in window.page(runs, run_key)]
        return RunPage(found, min(len(runs), limits.COUNTED_ROWS + 1) if count else None)

    def group_runs(self, owner: str, where: RunFilter, by: GroupBy, zone: tzinfo) -> list[Group]:
        query = search.parse(where.query, where.match)
        groups: dict[str | None, list[Run]] = defaultdict(list)
        with self.reading(owner) as rows:
            for run in rows.runs.values():
                if run_matches(rows, run, where, query):
                    groups[group_key(run, by, zone)].append(run)
        return [_group(key, groups[key]) for key in sorted(groups, key=lambda key: (key is None, key))]

    def list_calls(self, owner: str, where: CallFilter, window: Window, *, chars: int) -> list[CallRow]:
        query = search.parse(where.query, where.match)
        with self.reading(owner) as rows:
            calls = (call for call in rows.calls.values() if call_matches(rows, call, where, query))
            return [
                _call_row(rows, call, chars, call_snippet(rows, call, query))
                for call in window.page(calls, lambda call: (call.started_at, call.id))
            ]

    def read_part(self, owner: str, subject_id: str, part: Part, offset: int, size: int) -> Chunk | None:
        with self.reading(owner) as rows:
            data = rows.parts.get((subject_id, part))
            return None if data is None else Chunk(bytes(data[offset : offset + size]), len(data))

    def get_interaction(self, owner: str, interaction_id: str) -> Interaction | None:
        with self.reading(owner) as rows:
            return rows.interactions.get(interaction_id)

    def list_interactions(self, owner: str, run_id: str) -> list[Interaction]:
        with self.reading(owner) as rows:
            return rows.interactions_of(run_id)

    def get_session(self, owner: str, session_id: str) -> Session | None:
        with self.reading(owner) as rows:
            return rows.sessions.get(session_id)

    def list_sessions(self, owner: str, where: SessionFilter, window: Window) -> list[Session]:
        with self.reading(owner) as rows:
            sessions = (session for session in rows.sessions.values() if session_matches(session, where))
            return window.page(sessions, lambda session: (session.created_at, session.id))

    def list_diffs(self, owner: str, session_id: str) -> list[StoredDiff]:
        with self.reading(owner) as rows:
            return diffs.newest_first(rows.diff_rows(session_id))

    def read_diff(self, owner: str, session_id: str, diff_id: str, offset: int, size: int) -> Chunk | None:
        with self.reading(owner) as rows:
            return diffs.read(rows.diff_rows(session_id), diff_id, offset, size)

    def find_ids(self, owner: str, fragment: str, limit: int, kinds: Collection[Prefix] = ()) -> list[str]:
        with self.reading(owner) as rows:
            tables: dict[Prefix, Iterable[str]] = {
                Prefix.RUN: rows.runs,
                Prefix.SESSION: rows.sessions,
                Prefix.INTERACTION: rows.interactions,
                Prefix.CALL: rows.calls,
            }
            ids = [each for kind, table in tables.items() if not kinds or kind in kinds for each in table]
        return sorted(each for each in ids if fragment in each)[:limit]

    def live_runs(self, owner: str, machine_id: str | None = None) -> list[Run]:
        with self.reading(owner) as rows:
            return [run for run in rows.live_runs() if machine_id in (None, run.machine_id)]


def _last(rows: list[Row], count: int) -> list[Row]:
    return rows[max(0, len(rows) - count) :]


def _excerpt(rows: Rows, subject_id: str, part: Part, chars: int) -> Excerpt | None:
    text = rows.text(subject_id, part)
    return None if text is None else Excerpt.of(text, chars)


def _call_row(rows: Rows, call: ToolCall, chars: int, snippet: str | None = None) -> CallRow:
    arguments, result = (_excerpt(rows, call.id, part, chars) for part in (Part.ARGUMENTS, Part.RESULT))
    return CallRow(call, arguments, result, snippet)


def _group(key: str | None, runs: list[Run]) -> Group:
    usages = [run.counted_usage or Usage() for run in runs]
    durations = sorted(run.duration_ms for run in runs if run.duration_ms is not None)
    return Group(
        key=key,
        runs=len(runs),
        failed=sum(run.status is RunStatus.FAILED for run in runs),
        usage=Usage(
            _total([usage.input_tokens for usage in usages]),
            _total([usage.cached_tokens for usage in usages]),
            _total([usage.output_tokens for usage in usages]),
            _total([usage.cost_usd for usage in usages]),
        ),
        runs_without_cost=sum(usage.cost_usd is None for usage in usages),
        p50_ms=percentile(durations, 50),
        p95_ms=percentile(durations, 95),
    )


def _total(figures: Collection[Number | None]) -> Number | None:
    known = [figure for figure in figures if figure is not None]
    return round(sum(known), 9) if known else None
