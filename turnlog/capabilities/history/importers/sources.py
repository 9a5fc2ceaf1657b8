"""From a file to the logs in it, whose format is told by content. Sources are only read."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path

from turnlog.model.dialects.fields import first_text
from turnlog.model.records import Json

from . import rows
from .formats import PARSERS
from .formats.base import Log, LogParser, NoLog, time_of
from .locations import File
from .rows import Row

_SQLITE = b"SQLite format 3\0"
_SNIFFED_LINES = 200
_SESSION_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def logs_in(file: File) -> list[Log]:
    """Raises `NoLog` or `OSError`."""
    path = Path(file.path)
    with path.open("rb") as opened:
        head = opened.read(len(_SQLITE))
    if not head:
        raise NoLog("the file is empty")
    first: list[Json] = []
    if head != _SQLITE:
        with closing(rows.lines(path, 0, 1, _recognized)) as lines:
            first = _first_rows(islice(lines, _SNIFFED_LINES))
        if parser := _parser_for(first):
            read = partial(rows.lines, path, recognizes=parser.recognizes)
            return [_log(file, parser, first, read, seekable=rows.is_plain(head))]
        first = rows.document(path)[:_SNIFFED_LINES]
        if parser := _parser_for(first):
            return [_log(file, parser, first, partial(_whole, path))]
    for parser in PARSERS.values():
        if (logs := parser.stored_logs(file, first, is_sqlite=head == _SQLITE)) is not None:
            return logs
    raise NoLog("not a log of any CLI that turnlog can import")


def _recognized(row: Json) -> bool:
    return _parser_for([row]) is not None


def _parser_for(first: list[Json]) -> type[LogParser] | None:
    return next((parser for row in first for parser in PARSERS.values() if parser.recognizes(row)), None)


def _time(row: Json) -> int | None:
    return time_of(first_text(row, "timestamp", "startTime"))


def _first_rows(lines: Iterator[Row]) -> list[Json]:
    """The rows up to the first that shows both format and time. Lines that are not JSON objects are skipped."""
    first: list[Json] = []
    for _, _, row in lines:
        if isinstance(row, dict):
            first.append(row)
            if _time(row) and _recognized(row):
                break
    return first


def _whole(path: Path, _offset: int, _line: int) -> Iterator[Row]:
    return ((0, number, row) for number, row in enumerate(rows.document(path), 1))


def _log(
    file: File,
    parser: type[LogParser],
    first: list[Json],
    read: Callable[[int, int], Iterator[Row]],
    *,
    seekable: bool = False,
) -> Log:
    path = Path(file.path)
    named = _SESSION_ID.search(path.name) or _SESSION_ID.fullmatch(path.parent.name)
    return Log(
        name=file.path,
        file=file,
        stamp=file.stamp,
        size=file.size,
        parser=parser,
        read=read,
        seekable=seekable,
        began=next(filter(None, map(_time, first)), 0),
        delegated=any(map(parser.delegated, first)),
        context={"session": named[0] if named else file.path, **parser.context_of(path, first[0])},
    )
