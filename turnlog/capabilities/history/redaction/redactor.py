"""Makes text storable and takes the secrets out of it, once, before anything is stored or indexed."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import Any
from urllib.parse import quote

import re2
from pydantic_core import to_jsonable_python

from turnlog.model.errors import Code, TurnlogError, quoted
from turnlog.model.limits import KIB
from turnlog.model.rewriting import MARK, rewritten_field, rewritten_number, with_distinct_names

from .patterns import Span, compile_pattern, find_secrets, may_hold_secret, names_secret, unfinished_from

SHORTEST_SECRET = 6
"""An exact secret that is shorter, such as `1` or `true`, would match all over ordinary text."""
DEEPEST = 64

_MARK = MARK.encode()
_LABEL_CHARS = 200
_SHORT_BYTES = 256
_ROUNDS = 8
_CONTEXT = 256
_HELD = 32 * KIB
_KEPT = 4 * KIB
_SCHEMA_TYPES = ("string", "integer", "number", "object", "array")
_dumps = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def storable(text: str) -> str:
    """The text with U+FFFD for what UTF-8 or a database cannot hold: lone surrogates and NUL."""
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text.replace("\0", "\ufffd")


def one_or_many(texts: Iterable[str]) -> Iterable[str]:
    """A lone string is one text, not its characters."""
    return (texts,) if isinstance(texts, str) else texts


def masked(data: bytes, spans: Iterable[Span], start: int, end: int) -> bytes:
    """`data[start:end]`, with a mark for each span that reaches into it."""
    pieces: list[bytes] = []
    for first, last in spans:
        if last > start and first < end:
            pieces += (data[start:first], _MARK)
            start = last
    pieces.append(data[start:end])
    return b"".join(pieces)


class Redactor:
    """Thread-safe, and changed only by `learn_from`. Redacting what is already redacted changes nothing."""

    def __init__(self, patterns: Iterable[str] = (), secrets: Iterable[str] = ()) -> None:
        self._patterns = [_user_pattern(pattern) for pattern in one_or_many(patterns)]
        self._secrets = sorted({form.encode() for secret in one_or_many(secrets) for form in _forms(storable(secret))})
        # Short texts come again and again, and for them a call into RE2 costs more than the scan.
        self._scan_short = lru_cache(512)(self._scan)

    def learn_from(self, other: "Redactor") -> None:
        """From now on, also hide that one's exact secrets. None is ever forgotten."""
        self._secrets = sorted({*self._secrets, *other._secrets})
        self._scan_short = lru_cache(512)(self._scan)

    def text(self, text: str) -> str:
        text = storable(text)
        data = text.encode()
        spans = self.spans(data)
        return masked(data, spans, 0, len(data)).decode() if spans else text

    def label(self, text: str | None) -> str | None:
        """A name from outside, redacted and short enough for a slim row."""
        return self.text(text)[:_LABEL_CHARS] if text else None

    def json(self, value: object) -> str:
        """Any value as valid JSON text."""
        if not self._patterns:
            try:
                text = _dumps(value)
                data = text.encode()
            except (TypeError, ValueError, RecursionError):
                pass
            else:
                shallow = text.count("{") + text.count("[") <= DEEPEST
                if shallow and "\\u0000" not in text and not self._suspect(data):
                    return text
        return _dumps(self._value(value, (), hidden=False))

    def fields(self, text: str) -> str:
        """For text that may be JSON: `text` would pass over a short or nested value in a secret-named field."""
        if text[:1] in ("{", "[") and may_hold_secret(text.encode(errors="replace")):
            with suppress(ValueError, RecursionError):
                value = json.loads(text)
                if (hidden := self._value(value, (), hidden=False)) != value:
                    return _dumps(hidden)
        return text

    def stream(self) -> "RedactedStream":
        return RedactedStream(self)

    def spans(self, data: bytes) -> list[Span]:
        """Where the secrets lie in some UTF-8: in order, and apart from each other."""
        if not self._patterns and not self._suspect(data):
            return []
        # No rule ever sees a mark, and what lies between secrets is searched again as a text of its own, just
        # as it would be once they are marks. That is what makes redaction idempotent.
        gaps, position = [], 0
        for piece in data.split(_MARK):
            gaps.append((position, position + len(piece)))
            position += len(piece) + len(_MARK)
        found: list[Span] = []
        for _ in range(_ROUNDS):
            searching, gaps = gaps, []
            for start, end in searching:
                spans = [(start + first, start + last) for first, last in _merged(self._find(data[start:end]))]
                if spans:
                    found += spans
                    edges = [start, *(edge for span in spans for edge in span), end]
                    gaps += zip(edges[::2], edges[1::2], strict=True)
        return _merged(found)

    def settled(self, data: bytes) -> int:
        """How many leading bytes are final: no further text can make them part of a secret."""
        end = unfinished_from(data)
        if self._patterns:  # nothing tells how their matches begin, so the whole line waits
            end = min(end, data.rfind(b"\n") + 1)
        for secret in self._secrets:
            start = data.find(secret[:1], max(0, len(data) - len(secret) + 1))
            while start >= 0 and not secret.startswith(data[start:]):
                start = data.find(secret[:1], start + 1)
            if start >= 0:
                end = min(end, start)
        return end

    def _suspect(self, data: bytes) -> bool:
        return self._scan_short(data) if len(data) <= _SHORT_BYTES else self._scan(data)

    def _scan(self, data: bytes) -> bool:
        return may_hold_secret(data) or (bool(self._secrets) and any(secret in data for secret in self._secrets))

    def _find(self, data: bytes) -> Iterator[Span]:
        yield from find_secrets(data)
        for secret in self._secrets:
            start = data.find(secret)
            while start >= 0:
                yield start, start + len(secret)
                start = data.find(secret, start + len(secret))
        for pattern, group in self._patterns:
            for match in pattern.finditer(data):
                start, end = match.span(group)
                if start < end:
                    yield start, end

    def _value(self, value: object, above: tuple[int, ...], *, hidden: bool) -> object:
        """`above` holds the containers around it. `hidden`: it lies in a secret-named field."""
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, str):
            return MARK if hidden and value else self.text(value)
        if isinstance(value, int):
            return MARK if hidden else rewritten_number(value, self.text) if value.bit_length() < 2000 else hex(value)
        if isinstance(value, float):
            return MARK if hidden else rewritten_number(value, self.text) if math.isfinite(value) else str(value)
        if len(above) >= DEEPEST or id(value) in above:
            return "[nested too deeply]"
        above = (*above, id(value))
        if isinstance(value, Mapping):
            label = value.get("name") or value.get("key")  # as in {"name": "API_KEY", "value": "..."}
            labelled = isinstance(label, str) and names_secret(label)
            hidden = hidden and value.get("type") not in _SCHEMA_TYPES  # a schema only describes the secret
            fields = []
            for key, item in value.items():
                name = key if isinstance(key, str) else described(key)
                secret = hidden or names_secret(name) or (labelled and name == "value")
                name, kept = self.text(name), self._value(item, above, hidden=secret)
                fields.append((name, rewritten_field(name, kept, self.text) if self._patterns else kept))
            return with_distinct_names(fields)
        if isinstance(value, list | tuple | set | frozenset):
            pairs = pairwise((None, *value))
            return [self._value(item, above, hidden=hidden or _follows_flag(item, last)) for last, item in pairs]
        return self._value(_plain(value), above, hidden=hidden)


class RedactedStream:
    """Redacts a text that comes in pieces. It holds back only what may yet become a secret, and never much."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._before = b""  # the end of what was given out, as it came: it may announce a secret
        self._held = b""
        self._half = ""

    def feed(self, text: str) -> str:
        text, self._half = self._half + text, ""
        if "\ud800" <= text[-1:] <= "\udbff":  # a JavaScript program may split a surrogate pair
            text, self._half = text[:-1], text[-1]
        data = self._before + self._held + storable(text).encode()
        start, spans = len(self._before), self._redactor.spans(data)
        end = self._redactor.settled(data)
        if len(data) - end > _HELD:
            end = boundary(data, len(data) - _KEPT)
        end = max(start, next((first for first, last in spans if first < end < last), end))
        self._before, self._held = data[max(0, end - _CONTEXT) : end], data[end:]
        if len(self._held) > _HELD:  # one endless secret: its middle would never be shown anyway
            tail = boundary(self._held, len(self._held) - 2 * _KEPT)
            self._held = self._held[: boundary(self._held, _KEPT)] + self._held[tail:]
        return masked(data, spans, start, end).decode() if end > start else ""

    def close(self) -> str:
        """What was held back. The stream then starts afresh."""
        data, start = self._before + self._held + storable(self._half).encode(), len(self._before)
        self._before, self._held, self._half = b"", b"", ""
        return masked(data, self._redactor.spans(data), start, len(data)).decode()


def boundary(data: bytes, position: int) -> int:
    """The start of the character that `position` lies in."""
    while 0 < position < len(data) and data[position] & 0xC0 == 0x80:
        position -= 1
    return position


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def _follows_flag(item: object, last: object) -> bool:
    """Whether it is the value of a secret-named flag, as in ["login", "--password", "hunter2"]."""
    return (
        isinstance(last, str) and last[:2] == "--" and names_secret(last) and isinstance(item, str) and item[:1] != "-"
    )


def _forms(secret: str) -> Sequence[str]:
    """An exact secret as it may be printed: plain, in JSON, in JSON that is in JSON, in a URL, or line by line."""
    if len(secret.strip()) < SHORTEST_SECRET:
        return ()
    forms = [secret.strip(), _dumps(secret)[1:-1], json.dumps(secret)[1:-1], quote(secret, safe="")]
    lines = [line.strip() for line in secret.splitlines() if len(line.strip()) >= SHORTEST_SECRET]
    return [*forms, *lines, *(_dumps(form)[1:-1] for form in (*forms, *lines))]


def _user_pattern(pattern: str) -> tuple[Any, int]:
    """The compiled pattern, and which of its groups is the secret."""
    try:
        compiled = compile_pattern(storable(pattern))
    except re2.error as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error.args[0]
        raise TurnlogError(
            Code.INVALID_REQUEST,
            f"The redaction pattern {quoted(pattern)} is not valid ({reason}). "
            "Write it in RE2 syntax, which has no look-around and no back-references.",
        ) from None
    if compiled.fullmatch(b""):
        raise TurnlogError(
            Code.INVALID_REQUEST,
            f"The redaction pattern {quoted(pattern)} matches an empty text. Make it need at least one character.",
        )
    return compiled, compiled.groupindex.get(b"secret", 0)


def _plain(value: object) -> object:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value).decode(errors="replace")
    if isinstance(value, Iterator):  # reading it would take its items from its owner
        return described(value)
    try:
        return to_jsonable_python(value, fallback=described)
    except Exception:  # noqa: BLE001 - a value's own serializer may raise anything
        return described(value)


def described(value: object) -> str:
    try:
        return str(value)
    except Exception:  # noqa: BLE001 - as may its __str__
        return f"<{type(value).__name__}>"
