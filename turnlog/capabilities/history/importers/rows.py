"""The rows of a file, however it is packed or encoded. A line that is no row is given as the reason why."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any, cast

import zstandard
from pydantic_core import from_json

from turnlog.model import limits
from turnlog.model.records import Json

Row = tuple[int, int, Json | str]
"""The offset and number of a line, and its row or what is wrong with it."""

_ZSTD, _GZIP = b"\x28\xb5\x2f\xfd", b"\x1f\x8b"
_UTF16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_PADDING = b"\0 \t\r\n\x1a"
_BUFFER = 256 * limits.KIB
_DOCUMENT_BYTES = 256 * limits.MIB
_OBJECT = re.compile(rb'\{"')
_SALVAGE_TRIES = 100
_BROKEN = (zstandard.ZstdError, zlib.error, EOFError, gzip.BadGzipFile, UnicodeError)


def decoded(data: bytes | str) -> Any:
    """Raises `ValueError` for what is not JSON."""
    try:
        return from_json(data, cache_strings="keys")
    except (ValueError, TypeError):
        # Slower, but it takes what JavaScript writes for half a surrogate pair.
        try:
            return json.loads(data if isinstance(data, str) else data.decode("utf-8-sig"), strict=False)
        except RecursionError:
            raise ValueError("nested too deeply") from None


def is_plain(head: bytes) -> bool:
    """Whether a file that starts so can be read from an offset."""
    return not head.startswith((_ZSTD, _GZIP, *_UTF16))


def lines(path: Path, offset: int, number: int, recognizes: Callable[[Json], bool]) -> Generator[Row, None, None]:
    """The rows of a file of JSON lines, starting at the line with this offset and number."""
    with _opened(path, offset) as file:
        try:
            while line := file.readline(limits.LINE_BYTES):
                size = len(line)
                if size == limits.LINE_BYTES and not line.endswith(b"\n"):
                    while line and not line.endswith(b"\n"):
                        size += len(line := file.readline(_BUFFER))
                    yield offset, number, f"a line of over {limits.LINE_BYTES // limits.MIB} MiB"
                elif isinstance(row := _object(line), dict):
                    yield offset, number, row
                else:
                    yield from ((offset, number, found) for found in _salvaged(line, recognizes))
                offset += size
                number += 1
        except _BROKEN:
            yield offset, number, "the file's compression or encoding is damaged from here on"


def document(path: Path) -> list[Json]:
    """The rows of a file that is one JSON value: none if it is not."""
    try:
        with _opened(path, 0) as file:
            if not file.peek(16).removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"{", b"[")):
                return []
            value = decoded(file.read(_DOCUMENT_BYTES))
    except (ValueError, *_BROKEN):
        return []
    return [row for row in (value if isinstance(value, list) else [value]) if isinstance(row, dict)]


def _object(line: bytes) -> object:
    try:
        return decoded(line)
    except ValueError:
        return None


def _salvaged(line: bytes, recognizes: Callable[[Json], bool]) -> Iterator[Json | str]:
    """A crash can leave zeros, or half a row, before the next row on the same line."""
    text = line.strip(_PADDING)
    if not text:
        return
    if isinstance(row := _object(text), dict):
        yield row
        return
    try:
        text.decode()
    except UnicodeDecodeError:
        reason = "a damaged line: not UTF-8"
    else:
        reason = "a damaged line: not a JSON object"
    yield reason if line.endswith(b"\n") else "the last line is cut short"
    for start in islice(_OBJECT.finditer(text, 1), _SALVAGE_TRIES):
        if isinstance(row := _object(text[start.start() :]), dict) and recognizes(row):
            yield row
            return


@contextmanager
def _opened(path: Path, offset: int) -> Iterator["io.BufferedReader[Any]"]:
    with ExitStack() as stack:
        file: Any = stack.enter_context(path.open("rb", buffering=_BUFFER))
        head = file.peek(4)
        if head.startswith(_ZSTD):
            unpacked = zstandard.ZstdDecompressor(max_window_size=2**31).stream_reader(file, read_across_frames=True)
            file = io.BufferedReader(cast("io.RawIOBase", stack.enter_context(unpacked)))
        elif head.startswith(_GZIP):
            file = stack.enter_context(gzip.GzipFile(fileobj=file))
        elif head.startswith(_UTF16):
            file = io.BufferedReader(_Utf16(file))
        else:
            file.seek(offset)
        yield file


class _Utf16(io.RawIOBase):
    """UTF-8 out of UTF-16, which is what PowerShell makes of a redirected file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._decoder = codecs.getincrementaldecoder("utf-16")(errors="replace")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data and (chunk := self._file.read(max(2, len(buffer) // 4))):
            data = self._decoder.decode(chunk).encode()
        buffer[: len(data)] = data
        return len(data)
