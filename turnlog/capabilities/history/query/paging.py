"""Going through more rows than fit in memory, oldest first, a page at a time."""

from collections.abc import Iterator

from turnlog.model.calls.groups import call_place
from turnlog.model.queries import CallFilter, CallRow, Key, RunFilter, Window, walk
from turnlog.model.records import Run
from turnlog.storage.contract import Store

from .overlay import Overlay


def walk_runs(rows: Store | Overlay, owner: str, where: RunFilter) -> Iterator[Run]:
    def fetch(window: Window) -> list[Run]:
        return [row.run for row in rows.list_runs(owner, where, window).rows]

    return walk(fetch, lambda run: (run.created_at, run.id))


def walk_calls(rows: Overlay, owner: str, run: Run, chars: int, after: Key | None = None) -> Iterator[CallRow]:
    def fetch(window: Window) -> list[CallRow]:
        return rows.list_calls(owner, CallFilter(run_id=run.id), window, chars=chars) if run.tool_call_count else []

    return walk(fetch, lambda row: call_place(row.call), after)
