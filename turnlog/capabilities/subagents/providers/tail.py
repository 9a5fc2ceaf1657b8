"""Reading what a CLI adds to its own file of JSON lines. It all blocks."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from turnlog.model import limits
from turnlog.model.dialects.fields import object_in
from turnlog.model.records import Json


class Tail:
    """Starts at the file's present end, unless it is wanted `whole`. The file need not exist yet."""

    def __init__(self, path: Path, *, whole: bool = False) -> None:
        self.path = path
        self._offset = 0
        with suppress(OSError):
            self._offset = 0 if whole else path.stat().st_size

    def rows(self) -> Iterator[Json]:
        """The whole lines that were added since the last call. One that is overlong or damaged is passed over."""
        with suppress(OSError), self.path.open("rb") as file:
            file.seek(self._offset)
            while (line := file.readline(limits.LINE_BYTES)).endswith(b"\n") or len(line) == limits.LINE_BYTES:
                self._offset += len(line)
                if row := object_in(line):
                    yield row
