"""Text as editors save it, as terminals get it, and as people read it.

The figures are written one way for commands, console and transcripts. One that is absent gives an empty text.
"""

import codecs
import re
from collections.abc import Sequence

from .clock import HOUR, MINUTE, SECOND

CONTROLS = "\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069"
"""For a character class: the control characters but tab and newline, and those that reorder text."""

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def decoded(data: bytes) -> str:
    """UTF-8, or UTF-16 with its mark, with line ends as `\\n`. Raises `UnicodeDecodeError`."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if wide else "utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")


def without_colour(text: str) -> str:
    return _COLOUR.sub("", text)


def relative_title(title: str, paths: Sequence[str]) -> str:
    """A title that only names a call's files, with those as `paths` has them: relative where they are in the folder."""
    names = [title] if len(paths) == 1 else title.split(", ")
    pairs = zip(names, paths, strict=False)
    only_names = len(names) == len(paths) and all(a == b or (a[:1] == "/" and a.endswith(f"/{b}")) for a, b in pairs)
    return ", ".join(paths) if only_names else title


def repeats(title: str, command: str | None) -> bool:
    """Whether a request's title only says its command again, so that the command alone is shown."""
    return bool(command and (title in command or title.endswith(command)))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(items: Sequence[str], most: int, by: str = ", ") -> str:
    shown = by.join(items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def duration(millis: int | None) -> str:
    """With no space in it, so that it is one field of a table in a pipe."""
    if millis is None:
        return ""
    if millis < MINUTE:
        return f"{millis}ms" if millis < SECOND else f"{millis // 100 / 10}s"
    if millis < HOUR:
        return f"{millis // MINUTE}m{millis % MINUTE // SECOND:02}s"
    return f"{millis // HOUR}h{millis % HOUR // MINUTE:02}m"


def money(dollars: float | None, *, exact: bool = False) -> str:
    """Many runs cost less than a cent, so a small sum has four decimals. `exact` is for sums that are compared."""
    if dollars is None:
        return ""
    if exact:
        return f"${dollars:,.10f}".rstrip("0").rstrip(".")
    if 0 < dollars < 0.0001:
        return "<$0.0001"
    return f"${dollars:.4f}" if 0 < dollars < 0.09995 else f"${dollars:,.2f}"


def share_of(part: int | None, whole: int) -> str:
    """In percent. It says none or all only where that is exact."""
    if part is None:
        return ""
    if part in (0, whole):
        return f"{part / whole:.0%}"
    return "<0.1%" if 1000 * part < whole else ">99.9%" if 1000 * (whole - part) < whole else f"{part / whole:.1%}"


def amount(count: float | None) -> str:
    """A large count in short, as in 12.4k."""
    return "" if count is None else _scaled(count, ("", "k", "M", "B"))


def size(count: int) -> str:
    return _scaled(count, (" B", " kB", " MB", " GB"))


def _scaled(count: float, units: tuple[str, ...]) -> str:
    power = sum(count >= 1000**each * 0.99995 for each in range(1, len(units)))
    return f"{count / 1000**power:.{1 if power else 0}f}{units[power]}"


def tokens(read: int | None, cached: int | None, written: int | None) -> str:
    counts = {"in": read, "of them cached": cached, "out": written}
    return ", ".join(f"{count:,} {word}" for word, count in counts.items() if count is not None)
