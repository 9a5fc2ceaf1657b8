"""Long texts: a short one lies in its row, and a longer one in a log."""

from codecs import getincrementaldecoder, iterdecode
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import NamedTuple

from turnlog.model import search
from turnlog.model.queries import Excerpt
from turnlog.model.records import Part
from turnlog.storage.logs import TEXTS, DamagedLogError, Logs, new_name

from .engines.database import Transaction, unavailable

_READ_BYTES = 16 * search.INDEXED_CHARS


class Payload(NamedTuple):
    size: int
    """In bytes."""
    log: str | None
    text: str
    """The whole text if it has no log, and otherwise the part that the search index was given. Removing a document
    takes the same text again, and a damaged log could not supply it."""


def create_log(tx: Transaction, name: str, data: bytes) -> str:
    logs = tx.db.logs
    if not logs.transactional:
        tx.on_rollback.append(partial(logs.remove, name))
    logs.write(name, 0, data)
    return name


def drop_log(tx: Transaction, name: str | None) -> None:
    if name is None:
        return
    if tx.db.logs.transactional:
        tx.db.logs.remove(name)
    else:
        tx.on_commit.append(partial(tx.db.logs.remove, name))


def store(tx: Transaction, part: str, text: str, replacing: Payload | None = None) -> Payload:
    """Store a whole text."""
    if replacing:
        drop_log(tx, replacing.log)
    if len(text) <= search.INDEXED_CHARS:
        return Payload(len(text) if text.isascii() else len(text.encode()), None, text)
    data = text.encode()
    return Payload(len(data), create_log(tx, new_name(TEXTS, part), data), _indexed(part, text))


def _indexed(part: str, text: str) -> str:
    return search.indexed_words([text]) if part == Part.WORDS else search.head_and_tail(text)


def closed_words(tx: Transaction, grown: Payload) -> Payload:
    """Words that will grow no more, as `store` would have left them. If their log is damaged, they stay as they are."""
    if (log := grown.log) is None or grown.text:
        return grown
    reads = (tx.db.logs.read(log, at, min(_READ_BYTES, grown.size - at)) for at in range(0, grown.size, _READ_BYTES))
    pieces = iterdecode(reads, "utf-8", errors="replace")
    try:
        if len(first := next(pieces, "")) <= search.INDEXED_CHARS:
            return store(tx, Part.WORDS, "".join([first, *pieces]), replacing=grown)
        return grown._replace(text=search.indexed_words(chain([first], pieces)))
    except DamagedLogError:
        return grown


def extend(tx: Transaction, part: str, known: Payload, data: bytes, *, last: bool) -> Payload:
    """Append to a text. If these are its `last` bytes and it is still short, it needs no log."""
    size = known.size + len(data)
    if known.log:
        tx.db.logs.write(known.log, known.size, data)
        return Payload(size, known.log, known.text)
    data = known.text.encode() + data
    if not data or (last and size <= search.INDEXED_CHARS):
        return Payload(size, None, data.decode())
    return Payload(size, create_log(tx, new_name(TEXTS, part), data), "")


def repaired(logs: Logs, payload: Payload) -> Payload:
    """The payload, grown by any whole characters that a killed process wrote to its log but not to its row."""
    surplus = logs.read_past(payload.log, payload.size) if payload.log else b""
    with suppress(UnicodeDecodeError):
        return payload._replace(size=payload.size + len(getincrementaldecoder("utf-8")().decode(surplus).encode()))
    return payload


def read(logs: Logs, payload: Payload, offset: int, size: int, *, what: str) -> bytes:
    if payload.log is None:
        return payload.text.encode()[offset : offset + size]
    try:
        return logs.read(payload.log, offset, max(0, min(size, payload.size - offset)))
    except DamagedLogError as damage:
        raise unavailable(
            f"The stored {what} is damaged: {damage}. Restore that from a backup. Nothing else is affected.",
            retryable=False,
        ) from None


def excerpt(logs: Logs, payload: Payload | None, chars: int) -> Excerpt | None:
    if payload is None:
        return None
    if payload.log is None:
        return Excerpt.of(payload.text, chars)
    if chars > search.HEAD_CHARS:
        with suppress(DamagedLogError):
            data = logs.read(payload.log, 0, min(payload.size, 4 * chars))
            text = data.decode(errors="ignore")
            return Excerpt(text[:chars], len(data) == payload.size and len(text) <= chars)
    return Excerpt(payload.text[: min(chars, search.HEAD_CHARS)], whole=False)
