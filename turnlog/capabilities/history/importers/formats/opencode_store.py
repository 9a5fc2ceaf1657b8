"""OpenCode's database, and the folders of JSON files that it had before, as the rows of `opencode export`."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from turnlog.model.dialects.fields import as_text
from turnlog.model.records import Json

from ..locations import File
from ..rows import Row, decoded
from .base import Log, LogParser, NoLog, time_of

_SESSIONS = """
SELECT s.id, s.parent_id, s.directory, s.time_created, s.time_updated, count(m.id), max(m.time_updated)
FROM session s JOIN message m ON m.session_id = s.id GROUP BY s.id
"""
_MESSAGES = "SELECT id, data FROM message WHERE session_id = ? ORDER BY time_created, id"
_PARTS = "SELECT message_id, id, data FROM part WHERE session_id = ? ORDER BY id"

Record = tuple[str, bytes | str]


def database_logs(file: File, parser: type[LogParser]) -> list[Log]:
    """One for each session that has messages. Its stamp changes when they do."""
    path = Path(file.path)
    try:
        with closing(_connect(path)) as database:
            sessions = database.execute(_SESSIONS).fetchall()
            table = database.execute("SELECT 1 FROM sqlite_master WHERE name = 'session_v2'").fetchone()
            newer = table and database.execute("SELECT 1 FROM session_v2 LIMIT 1").fetchone()
    except sqlite3.Error as error:
        raise NoLog(f"not a readable OpenCode database ({error})") from None
    logs = [
        Log(
            name=f"{file.path}#{session}",
            file=file,
            stamp=str(changes),
            size=file.size // len(sessions),
            parser=parser,
            read=partial(_database_rows, path, {"id": session, "parentID": parent, "directory": folder}, created),
            began=time_of(created) or 0,
            delegated=bool(parent),
        )
        for session, parent, folder, created, *changes in sessions
    ]
    if newer:
        logs.append(Log(name=f"{file.path}#session_v2", file=file, stamp="", size=0, parser=parser, read=_too_new))
    return logs


def _too_new(_offset: int, _line: int) -> Iterator[Row]:
    raise NoLog("sessions of OpenCode 2, which turnlog cannot read")


def _database_rows(path: Path, info: Json, created: object, _offset: int, _line: int) -> Iterator[Row]:
    """Read in one go, so that OpenCode's checkpoints never wait for an import."""
    parts: dict[str, list[Record]] = defaultdict(list)
    try:
        with closing(_connect(path)) as database:
            database.execute("BEGIN")
            messages = database.execute(_MESSAGES, [info["id"]]).fetchall()
            for message, part, data in database.execute(_PARTS, [info["id"]]):
                parts[message].append((part, data))
    except sqlite3.Error as error:
        raise NoLog(f"the database could not be read ({error})") from None
    return _rows(info | {"time": {"created": created}}, ((each, parts.pop(each[0], [])) for each in messages))


def file_logs(file: File, info: Json, parser: type[LogParser]) -> list[Log] | None:
    """The log of a file in `storage/session`, whose messages and parts lie in the folders beside that."""
    path = Path(file.path)
    if path.parent.parent.name != "session" or info.get("id") != path.stem or "time" not in info:
        return None
    read, child = partial(_file_rows, path), bool(info.get("parentID"))
    return [Log(name=file.path, file=file, stamp=file.stamp, size=file.size, parser=parser, read=read, delegated=child)]


def _file_rows(path: Path, _offset: int, _line: int) -> Iterator[Row]:
    def records(kind: str, parent: str) -> list[Record]:
        return [(file.stem, file.read_bytes()) for file in sorted((path.parents[2] / kind / parent).glob("*.json"))]

    info = _record((path.stem, path.read_bytes())) or {"id": path.stem}
    return _rows(info, ((message, records("part", message[0])) for message in records("message", path.stem)))


def _connect(path: Path) -> sqlite3.Connection:
    """Opening a database that nobody has open would leave a log beside it, unless it counts as immutable."""
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    database = sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True, timeout=10)
    database.text_factory = lambda data: data.decode(errors="replace")
    return database


def _record(record: Record) -> Json | None:
    try:
        fields = decoded(record[1] if isinstance(record[1], bytes) else as_text(record[1]))
    except ValueError:
        return None
    return {**fields, "id": record[0]} if isinstance(fields, dict) else None


def _rows(info: Json, messages: Iterable[tuple[Record, list[Record]]]) -> Iterator[Row]:
    """A message's number serves as its line."""
    yield 0, 0, {"info": info}
    for number, (message, records) in enumerate(messages, 1):
        parts = [_record(record) for record in records]
        if None in parts:
            yield 0, number, "a damaged part of a message: not a JSON object"
        fields = _record(message)
        row = {"info": fields, "parts": list(filter(None, parts))}
        yield 0, number, row if fields else "a damaged message: not a JSON object"
