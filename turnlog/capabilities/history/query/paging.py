"""Going through more rows than fit in memory, oldest first, a page at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from turnlog.model.queries import CallFilter, CallRow, Key, RunFilter, Window
from turnlog.model.records import Run
from turnlog.storage.contract import Store

from .overlay import Overlay

Row = TypeVar("Row")

PAGE = 200


def walk(
    fetch: Callable[[Window], Sequence[Row]], key: Callable[[Row], Key], after: Key | None = None
) -> Iterator[Row]:
    """No transaction stays open between pages, so rows may be changed or deleted on the way."""
    while True:
        page = fetch(Window(limit=PAGE, descending=False, after=after))
        yield from page
        if len(page) < PAGE:
            return
        after = key(page[-1])


def walk_runs(rows: Store | Overlay, owner: str, where: RunFilter) -> Iterator[Run]:
    def fetch(window: Window) -> list[Run]:
        return [row.run for row in rows.list_runs(owner, where, window).rows]

    return walk(fetch, lambda run: (run.created_at, run.id))


def walk_calls(rows: Overlay, owner: str, run: Run, chars: int, after: Key | None = None) -> Iterator[CallRow]:
    def fetch(window: Window) -> list[CallRow]:
        return rows.list_calls(owner, CallFilter(run_id=run.id), window, chars=chars) if run.tool_call_count else []

    return walk(fetch, lambda row: (row.call.started_at, row.call.id), after)
