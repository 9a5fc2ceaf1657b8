"""From a file to the logs in it, whose format is told by content. Sources are only read."""

import hashlib
import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

from turnlog.model.dialects.fields import as_object, as_text, first_text
from turnlog.model.records import Json

from . import opencode_store, rows
from .discovery import File
from .formats import PARSERS
from .formats.base import LogParser, time_of
from .formats.gemini import GeminiLogParser
from .formats.opencode import OpenCodeLogParser
from .rows import Row

_SQLITE = b"SQLite format 3\0"
_SNIFFED_LINES = 200
_CHECKED_BYTES = 4096
_SESSION_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class NoLog(Exception):
    """A file that cannot be imported. The message is the reason."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Log:
    """One conversation's rows."""

    name: str
    """Its file, and for a database `#` and the session."""
    file: File
    stamp: str
    size: int
    parser: type[LogParser]
    read: Callable[[int, int], Iterator[Row]]
    """From an offset and a line number on."""
    seekable: bool = False
    began: int = 0
    delegated: bool = False
    context: Json = field(default_factory=dict)
    """What its surroundings tell, where its rows may not."""

    def check(self, offset: int) -> str:
        """Differs, once the file has been rewritten and an offset into it means nothing."""
        with Path(self.file.path).open("rb") as file:
            head = file.read(min(offset, _CHECKED_BYTES))
            file.seek(max(0, offset - _CHECKED_BYTES))
            return hashlib.blake2b(head + file.read(min(offset, _CHECKED_BYTES) + 1), digest_size=8).hexdigest()


def logs_in(file: File) -> list[Log]:
    """Raises `NoLog` or `OSError`."""
    path = Path(file.path)
    with path.open("rb") as opened:
        head = opened.read(len(_SQLITE))
    if head == _SQLITE:
        return _database(file)
    if not head:
        raise NoLog("the file is empty")
    with closing(rows.lines(path, 0, 1, _recognized)) as lines:
        first = _first_rows(islice(lines, _SNIFFED_LINES))
    if parser := _parser_for(first):
        read = partial(rows.lines, path, recognizes=parser.recognizes)
        return [_log(file, parser, first, read, seekable=rows.is_plain(head))]
    first = rows.document(path)[:_SNIFFED_LINES]
    if parser := _parser_for(first):
        return [_log(file, parser, first, partial(_whole, path))]
    if first and opencode_store.is_session_file(path, first[0]):
        return [_log(file, OpenCodeLogParser, [{"info": first[0]}], lambda *_: opencode_store.file_rows(path))]
    raise NoLog("not a log of any CLI that turnlog can import")


def _recognized(row: Json) -> bool:
    return _parser_for([row]) is not None


def _parser_for(first: list[Json]) -> type[LogParser] | None:
    return next((parser for row in first for parser in PARSERS.values() if parser.recognizes(row)), None)


def _time(row: Json) -> int | None:
    return time_of(first_text(row, "timestamp", "startTime"))


def _first_rows(lines: Iterator[Row]) -> list[Json]:
    """Up to the first that tells both format and time. A line of an indented document is no row."""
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
    context: Json = {"session": named[0] if named else file.path}
    if parser is GeminiLogParser:
        context |= _gemini_surroundings(path, as_text(first[0].get("projectHash")))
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
        context=context,
    )


def _gemini_surroundings(path: Path, project_hash: str) -> Json:
    """Its logs name their folder by hash alone, and a sub-agent's caller only by the folder that they lie in."""
    nested = path.parent.parent.name == "chats"
    context: Json = {"above": path.parent.name} if nested else {}
    project = (path.parent.parent if nested else path.parent).parent
    folders: list[str] = []
    with suppress(OSError, ValueError):
        folders.append((project / ".project_root").read_text().strip())
    with suppress(OSError, ValueError):
        registry = rows.decoded((project.parent.parent / "projects.json").read_bytes())
        folders += as_object(as_object(registry).get("projects"))
    context["folders"] = [folder for folder in folders if GeminiLogParser.hash_of(folder) == project_hash][:1]
    return context


def _database(file: File) -> list[Log]:
    path = Path(file.path)
    try:
        sessions, newer = opencode_store.sessions(path), opencode_store.has_newer_sessions(path)
    except sqlite3.Error as error:
        raise NoLog(f"not a readable OpenCode database ({error})") from None
    logs = [
        Log(
            name=f"{file.path}#{info['id']}",
            file=file,
            stamp=stamp,
            size=file.size // len(sessions),
            parser=OpenCodeLogParser,
            read=partial(_session, path, info),
            began=time_of(info["time"]["created"]) or 0,
            delegated=bool(info["parentID"]),
        )
        for info, stamp in sessions
    ]
    if newer:
        logs.append(
            Log(name=f"{file.path}#session_v2", file=file, stamp="", size=0, parser=OpenCodeLogParser, read=_newer)
        )
    return logs


def _newer(_offset: int, _line: int) -> Iterator[Row]:
    raise NoLog("sessions of OpenCode 2, which turnlog cannot read")


def _session(path: Path, info: Json, _offset: int, _line: int) -> Iterator[Row]:
    try:
        yield from opencode_store.database_rows(path, info)
    except sqlite3.Error as error:
        raise NoLog(f"the database could not be read ({error})") from None
