"""Lines and tables for people. All text passes `harmless` here, and only then gets its colour."""

import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import click

from ..common import harmless

Tone = Literal["plain", "bold", "dim", "good", "bad", "alert"]

_CODES: dict[Tone, str] = {"bold": "1", "dim": "2", "good": "32", "bad": "31", "alert": "33"}
_STATUS_TONES: dict[str, Tone] = {
    **dict.fromkeys(("completed", "passed", "accepted", "online", "ready"), "good"),
    **dict.fromkeys(("failed", "error", "denied", "declined"), "bad"),
    **dict.fromkeys(("waiting", "pending"), "alert"),
    **dict.fromkeys(("cancelled", "offline", "unavailable"), "dim"),
}
_GAP = "  "
_USUAL_WIDTH = 80
_ROOMY = 24
_NARROWEST = 8
_LONGEST_LABEL = 24


def tone_of(status: str) -> Tone:
    return _STATUS_TONES.get(status, "plain")


def painted(text: str, tone: Tone, *, err: bool = False) -> str:
    colours = (sys.stderr if err else sys.stdout).isatty() and os.environ.get("TERM") != "dumb"
    if text and tone in _CODES and colours and not os.environ.get("NO_COLOR"):
        return f"\x1b[{_CODES[tone]}m{harmless(text)}\x1b[0m"
    return harmless(text)


def say(text: str = "", tone: Tone = "plain", *, err: bool = False) -> None:
    click.echo(painted(text, tone, err=err), err=err)


def note(text: str) -> None:
    """A remark that is not data, and so goes to stderr."""
    say(text, "dim", err=True)


def indented(text: str, margin: str = "  ") -> str:
    """Indent each line, so that none can pass for turnlog's own output."""
    return "\n".join(margin + line for line in text.rstrip("\n").split("\n"))


def listed(*parts: str | None, by: str = ", ") -> str:
    return by.join(part for part in parts if part)


def one_line(text: str) -> str:
    return harmless(" ".join(text.split()))


def terminal_width() -> int | None:
    """The width of stdout, or `None` for a pipe or a file."""
    if not sys.stdout.isatty():
        return None
    from shutil import get_terminal_size

    return get_terminal_size().columns or _USUAL_WIDTH


def print_fields(fields: Iterable[tuple[str, str | None]]) -> None:
    """Labelled values, without the absent ones."""
    shown = [(label, value) for label, value in fields if value]
    width = max((len(label) for label, _ in shown), default=0)
    for label, value in shown:
        click.echo(painted(label.ljust(width), "dim") + _GAP + one_line(value))


@dataclass(frozen=True, slots=True)
class Column:
    title: str
    kind: Literal["label", "id", "status", "number", "prose"] = "label"
    """Prose gives way first in a narrow terminal. Ids and numbers are never cut."""
    drop_order: int = 0
    """In a narrow terminal, the column with the highest is left out first. One with 0 stays."""


def print_table(columns: Sequence[Column], rows: Sequence[Sequence[str | None]]) -> None:
    for line in table_lines(columns, rows, terminal_width()):
        click.echo(line)


def table_lines(columns: Sequence[Column], rows: Sequence[Sequence[str | None]], width: int | None) -> list[str]:
    """One line a row. With no `width`, every column is there, whole, with a tab after each but the last."""
    if width is None:
        whole = [[column.title for column in columns], *rows] if rows else []
        return ["\t".join(one_line(text or "") for text in row) for row in whole]
    cells = {column: [one_line(row[index] or "") for row in rows] for index, column in enumerate(columns)}
    widths = {column: max(map(_cells, (column.title, *texts))) for column, texts in cells.items() if any(texts)}
    widths = _fitted(widths, width)
    last = next(reversed(widths), None)

    def cell(column: Column, text: str, tone: Tone) -> str:
        text = _cut(text, widths[column])
        padding = " " * (widths[column] - _cells(text))
        if column.kind == "number":
            return padding + painted(text, tone)
        return painted(text, tone) + ("" if column == last else padding)

    def line(index: int) -> Iterable[str]:
        for column in widths:
            text = cells[column][index]
            yield cell(column, text, tone_of(text) if column.kind == "status" else "plain")

    lines = [(cell(column, column.title, "bold") for column in widths), *map(line, range(len(rows)))]
    return [_GAP.join(parts).rstrip() for parts in lines] if rows else []


def _fitted(wanted: dict[Column, int], room: int) -> dict[Column, int]:
    def over(widths: dict[Column, int]) -> int:
        return sum(widths.values()) + len(_GAP) * (len(widths) - 1) - room

    caps = {"prose": _ROOMY, "label": _LONGEST_LABEL}
    widths = {column: min(width, caps.get(column.kind, width)) for column, width in wanted.items()}
    for column in sorted((column for column in widths if column.drop_order), key=lambda column: -column.drop_order):
        if over(widths) > 0:
            del widths[column]
    elastic = [column for column in widths if column.kind in caps]
    while over(widths) > 0 and (wide := [column for column in elastic if widths[column] > _NARROWEST]):
        widths[max(wide, key=widths.__getitem__)] -= 1
    while over(widths) > 0 and (droppable := [column for column in widths if column.kind != "id"]):
        del widths[droppable[-1]]
    while over(widths) < 0 and (cut := [column for column in elastic if 0 < widths.get(column, 0) < wanted[column]]):
        widths[min(cut, key=widths.__getitem__)] += 1
    return widths


def _cells(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _cut(text: str, width: int) -> str:
    if _cells(text) <= width:
        return text
    from rich.cells import set_cell_size

    return set_cell_size(text, width - 1).rstrip() + "…"
