"""Going through more rows than fit in memory, oldest first, a page at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from turnlog.model.queries import Key, RunFilter, Window
from turnlog.model.records import Run
from turnlog.storage.contract import Store

from .overlay import Overlay

Row = TypeVar("Row")

PAGE = 200


def walk(fetch: Callable[[Window], Sequence[Row]], key: Callable[[Row], Key]) -> Iterator[Row]:
    """No transaction stays open between pages, so rows may be changed or deleted on the way."""
    after: Key | None = None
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
