"""Text as editors save it, as terminals get it, and as people read it."""

import codecs
import re

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def decoded(data: bytes) -> str:
    """UTF-8, or UTF-16 with its mark, with line ends as `\\n`. Raises `UnicodeDecodeError`."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if wide else "utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")


def without_colour(text: str) -> str:
    return _COLOUR.sub("", text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
