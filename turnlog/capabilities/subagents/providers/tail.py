"""Reading what a CLI adds to its own file of JSON lines. It all blocks."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from turnlog.model.records import Json

from .lines import LineReader

_READ_SIZE = 1024 * 1024


class Tail:
    """Starts at the file's present end. The file need not exist yet."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._reader = LineReader()
        self._offset = 0
        with suppress(OSError):
            self._offset = path.stat().st_size

    def rows(self) -> Iterator[Json]:
        """The whole rows that have come since the last call."""
        with suppress(OSError), self._path.open("rb") as file:
            file.seek(self._offset)
            while data := file.read(_READ_SIZE):
                self._offset += len(data)
                yield from (row for row in self._reader.feed(data) if isinstance(row, dict))
