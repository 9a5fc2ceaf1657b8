"""Bytes from a CLI in, protocol messages out."""

import json
from collections.abc import Iterator

from turnlog.model import limits
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.records import Json


class LineReader:
    """Splits on the byte `\\n` alone, since JSON may hold Unicode's other line breaks as they are."""

    def __init__(self, limit: int = limits.LINE_BYTES) -> None:
        self._limit = limit
        self._partial = bytearray()

    def feed(self, data: bytes) -> Iterator[Json | str]:
        """Each whole line: a JSON object, or else its text. No data means the end, which ends a line too."""
        *ends, rest = (data or b"\n").split(b"\n")
        for end in ends:
            self._keep(end)
            line = self._partial.decode(errors="replace").strip()
            self._partial = bytearray()
            if line:
                yield _message(line)
        self._keep(rest)

    def _keep(self, data: bytes) -> None:
        if len(self._partial) + len(data) > self._limit:
            self._partial = bytearray()
            raise TurnlogError(
                Code.LIMIT_EXCEEDED,
                f"The CLI wrote a line longer than the limit of {self._limit // limits.MIB} MiB. "
                "Resume, and ask for less output at a time.",
            )
        self._partial += data


def _message(line: str) -> Json | str:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return line
    return value if isinstance(value, dict) else line
