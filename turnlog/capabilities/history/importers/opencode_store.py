"""OpenCode's database, and the folders of JSON files that it had before, as the rows of `opencode export`."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from turnlog.model.dialects.fields import as_text
from turnlog.model.records import Json

from .rows import Row, decoded

_SESSIONS = """
SELECT s.id, s.parent_id, s.directory, s.time_created, s.time_updated, count(m.id), max(m.time_updated)
FROM session s JOIN message m ON m.session_id = s.id GROUP BY s.id
"""
_MESSAGES = "SELECT id, data FROM message WHERE session_id = ? ORDER BY time_created, id"
_PARTS = "SELECT message_id, id, data FROM part WHERE session_id = ? ORDER BY id"

Record = tuple[str, bytes | str]


def sessions(path: Path) -> list[tuple[Json, str]]:
    """Each session that has messages, with a stamp that changes when they do."""
    with closing(_connect(path)) as database:
        return [
            ({"id": session, "parentID": parent, "directory": folder, "time": {"created": created}}, str(changes))
            for session, parent, folder, created, *changes in database.execute(_SESSIONS)
        ]


def has_newer_sessions(path: Path) -> bool:
    with closing(_connect(path)) as database:
        table = database.execute("SELECT 1 FROM sqlite_master WHERE name = 'session_v2'").fetchone()
        return bool(table and database.execute("SELECT 1 FROM session_v2 LIMIT 1").fetchone())


def database_rows(path: Path, info: Json) -> Iterator[Row]:
    # Read at once, so that OpenCode's checkpoints never wait for an import.
    with closing(_connect(path)) as database:
        database.execute("BEGIN")
        messages = database.execute(_MESSAGES, [info["id"]]).fetchall()
        parts: dict[str, list[Record]] = defaultdict(list)
        for message, part, data in database.execute(_PARTS, [info["id"]]):
            parts[message].append((part, data))
    return _rows(info, ((message, parts.pop(message[0], [])) for message in messages))


def is_session_file(path: Path, row: Json) -> bool:
    return path.parent.parent.name == "session" and row.get("id") == path.stem and "time" in row


def file_rows(path: Path) -> Iterator[Row]:
    storage = path.parents[2]

    def records(folder: Path) -> list[Record]:
        return [(file.stem, file.read_bytes()) for file in sorted(folder.glob("*.json"))]

    messages = records(storage / "message" / path.stem)
    info = _record((path.stem, path.read_bytes())) or {}
    return _rows(info, ((message, records(storage / "part" / message[0])) for message in messages))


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
