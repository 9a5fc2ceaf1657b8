"""What the commands that read history share: opening it, and reading listings and long texts in pages."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import click

from turnlog.model import limits
from turnlog.model.access import LOCAL_OWNER
from turnlog.model.errors import unknown

from ..common import command_caller, print_json, settings_for
from ..output.terminal import note

if TYPE_CHECKING:
    from turnlog.capabilities.history.query.replies.shapes import PagedReply
    from turnlog.server.wiring.read_only import CommandHistory
    from turnlog.storage.contract import Store

Page = TypeVar("Page", bound="PagedReply")
Row = TypeVar("Row")

limit_option = click.option(
    "-n", "--limit", type=click.IntRange(1), default=limits.PAGE_ROWS, metavar="N", help="Rows to show.  [default: 20]"
)
cursor_option = click.option("--cursor", metavar="CURSOR", help="Go on where an earlier listing ended.")


@contextmanager
def opened_history(database: str | None = None, owner: str = LOCAL_OWNER) -> Iterator["CommandHistory"]:
    from turnlog.server.wiring.read_only import command_history

    settings = settings_for(database)
    own = database is None or settings.store_url == settings_for().store_url
    with command_history(settings, command_caller(owner), own=own) as history:
        if database or owner != LOCAL_OWNER:
            mention_unknown_owner(history.store, owner)
        yield history


def mention_unknown_owner(store: "Store", owner: str) -> None:
    """An owner with no history is no error, but it may well be a slip."""
    owners = store.owners()
    if owners and owner not in owners:
        note(unknown("owner", owner, owners))


def read_pages(read: Callable[..., Page], rows_of: Callable[[Page], list[Row]], limit: int, cursor: str | None) -> Page:
    """One reply with up to `limit` rows, however many pages they take."""
    first = read(limit=min(limit, limits.MAX_PAGE_ROWS), cursor=cursor)
    rows = rows_of(first)
    reply: PagedReply = first
    while len(rows) < limit and (cursor := reply.pop("nextCursor", None)):
        page = read(limit=min(limit - len(rows), limits.MAX_PAGE_ROWS), cursor=cursor)
        rows += rows_of(page)
        reply.pop("next", None)
        if "nextCursor" in page:
            reply |= {"nextCursor": page["nextCursor"], "next": page["next"]}
    return first


def print_listing(
    reply: "PagedReply",
    rows: list[Row],
    as_json: bool,
    table: Callable[[list[Row]], None],
    nothing: str,
    total: str = "",
) -> None:
    """`total` is how many rows there are in all, where that is known."""
    from turnlog.capabilities.history.query.replies.hints import INCOMPLETE, sentences_of

    if as_json:
        print_json(reply)
        return
    if not rows:
        note(f"{nothing} {reply.get('next', '')}".rstrip())
    table(rows)
    for caveat in INCOMPLETE:
        if rows and caveat in sentences_of(reply.get("next")):
            note(caveat)
    if cursor := reply.get("nextCursor"):
        note(f"{f'{len(rows):,} of {total}. ' if total else ''}For more, raise --limit or add --cursor={cursor}")


class PartReader:
    """One part of a run, session or call, read from where the last reading ended."""

    def __init__(self, history: "CommandHistory", subject_id: str, part: str, cursor: str | None = None) -> None:
        self._read = partial(history.part_page, id=subject_id, part=part)
        self._cursor = cursor
        self.whole = False
        """Whether all has been read and no more can come."""
        self.remark: str | None = None
        """For a session's diff: its id, and what to know about it."""

    def __iter__(self) -> Iterator[str]:
        """The text that has been stored since the last reading."""
        while not self.whole:
            page = self._read(cursor=self._cursor)
            self._cursor = page.reply.get("nextCursor")
            self.whole = self._cursor is None
            if "diffId" in page.reply and self.remark is None:
                self.remark = f"{page.note or ''} diffId: {page.reply['diffId']}".lstrip()
            if text := page.reply["text"]:
                yield text
            if not page.more:
                return
