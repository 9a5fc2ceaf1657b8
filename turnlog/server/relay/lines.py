"""Cuts a stream into lines for recording, in bounded memory: of a very long line it keeps the start and the end."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

LINE_BYTES = 2 * 1024 * 1024

_TAIL_BYTES = 4096
_KEY_BYTES = 64
_WORD_BYTES = 256
_IS_ERROR = re.compile(rb"!\s*:\s*true")
_LAST_WORD = re.compile(r'(?<=[\s",:])[^\s",:]+\Z')
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]\w\w")


class Lines:
    def __init__(self, whole: Callable[[bytes], object], long: Callable[[bytes], object]) -> None:
        """`whole` is given one or more lines at a time, and `long` what `cut_message` reads."""
        self._whole = whole
        self._long = long
        self._held = bytearray()
        self._cut: _LongLine | None = None

    def feed(self, chunk: bytes) -> None:
        if self._held or self._cut:
            first, newline, chunk = chunk.partition(b"\n")
            self._hold(first)
            if newline:
                self.close()
        if end := chunk.rfind(b"\n") + 1:
            self._whole(chunk[:end])
        if end < len(chunk):
            self._hold(chunk[end:])

    def close(self) -> None:
        """End the current line."""
        held, cut, self._held, self._cut = self._held, self._cut, bytearray(), None
        if cut:
            self._long(cut.kept())
        elif held:
            self._whole(bytes(held))

    def _hold(self, piece: bytes) -> None:
        if self._cut:
            self._cut.add(piece)
            return
        self._held += piece
        if len(self._held) > LINE_BYTES:
            self._cut, self._held = _LongLine(bytes(self._held)), bytearray()


class _LongLine:
    """A result's `isError` may lie between two long fields, so the middle is scanned for it as it passes."""

    def __init__(self, head: bytes) -> None:
        self._head, self._tail, self._size = head, b"", 0
        self._unscanned, self._in_string, self._depth = b"", False, 0
        self._is_error = False
        for start in range(0, len(head), _TAIL_BYTES):
            self.add(head[start : start + _TAIL_BYTES])

    def add(self, piece: bytes) -> None:
        self._size += len(piece)
        self._tail = (self._tail + piece[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        data = (self._unscanned + piece).replace(b"\\\\", b"").replace(b'\\"', b"")
        # What may be half a field, or half an escape, waits for the next piece.
        comma = data.rfind(b",", -_KEY_BYTES)
        end = comma if comma >= 0 else len(data.removesuffix(b"\\"))
        self._unscanned = data[end:]
        pieces = data[:end].replace(b'"isError"', b"!").split(b'"')
        outside = b"".join(pieces[self._in_string :: 2])
        self._in_string ^= len(pieces) % 2 == 0
        for passed, match in enumerate(_IS_ERROR.split(outside)):
            self._is_error |= bool(passed) and self._depth == 2
            self._depth += match.count(b"{") - match.count(b"}")

    def kept(self) -> bytes:
        return b"\n".join((b"%d %d" % (self._size, self._is_error), self._head, self._tail))


def cut_message(kept: bytes) -> dict[str, Any]:
    """The message of a long line, with its content cut and marked so. Empty if it is no JSON object."""
    facts, head, tail = kept.decode(errors="ignore").split("\n")
    size, is_error = map(int, facts.split())
    message, ending = _first_fields(head), _last_fields(tail)
    mark = f"[cut: the message had {size:,} bytes, and only its start is recorded]"
    name = next((name for name in ("params", "result", "error") if isinstance(message.get(name), dict)), None)
    if name is None:
        return {}
    body = message[name] | ending.pop("", {})
    if name == "params" and isinstance(body.get("arguments"), dict):
        body["arguments"] |= {"…": mark}
    elif name == "result":
        content, structured = body.get("content"), body.pop("structuredContent", None)
        if not (content and isinstance(content, list)):
            content = [{"type": "text", "text": json.dumps(structured, ensure_ascii=False)}] if structured else []
        body |= {
            "content": [*content, {"type": "text", "text": mark}],
            "isError": bool(is_error or body.get("isError")),
        }
    return message | ending | {name: body}


def _first_fields(head: str) -> dict[str, Any]:
    from pydantic_core import from_json  # only the recording process reads these

    # Half a secret is not recognised, so a word that the cut splits goes.
    head = head[:-_WORD_BYTES] + _LAST_WORD.sub("", head[-_WORD_BYTES:])
    for text in (head, _SURROGATE.sub("\ufffd", head)):  # it refuses a lone surrogate
        with suppress(ValueError):
            return found if isinstance(found := from_json(text, allow_partial="trailing-strings"), dict) else {}
    return {}


def _last_fields(tail: str) -> dict[str, Any]:
    """The fields that can be read whole from the end of a long JSON line.

    Those of an inner object whose start is cut off are gathered under the key "".
    """
    for comma in re.finditer(r',(?=\s*")', tail):
        for opening in ('{"":{', "{"):
            with suppress(ValueError, RecursionError):
                return dict(json.loads(opening + tail[comma.end() :]))
    return {}
