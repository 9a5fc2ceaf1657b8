"""Markdown for texts that turnlog did not write: each stands in a fence or a code span that it cannot close."""

import re

from turnlog.model.records import FileChange
from turnlog.model.text import CONTROLS

_BACKTICKS = re.compile("`+")
# Control characters are shown as their pictures, so that a transcript is safe to print.
_HIDDEN = re.compile(f"[{CONTROLS}]")


def _visible(text: str) -> str:
    return _HIDDEN.sub(lambda found: chr(0x2400 + ord(found[0])) if found[0] < " " else "\ufffd", text)


def _marks(text: str, least: int) -> str:
    """More backticks than any run of them in the text."""
    return "`" * max(least, 1 + max(map(len, _BACKTICKS.findall(text)), default=0))


def fenced(text: str, language: str = "text") -> str:
    fence = _marks(text, 3)
    shown = _visible(text.replace("\r\n", "\n")).removesuffix("\n")
    return f"{fence}{language}\n{shown}\n{fence}\n\n"


def span(text: str | None) -> str:
    shown = _visible(" ".join((text or "").split()))
    marks, pad = _marks(shown, 1), " " if "`" in shown else ""
    return f"{marks}{pad}{shown}{pad}{marks}" if shown else ""


def file_line(file: FileChange) -> str:
    origin = f" from {span(file.old_path)}" if file.old_path else ""
    counts = "" if file.added is None else f" (+{file.added} -{file.removed})"
    return f"{file.change} {span(file.path)}{origin}{counts}{', not by the agent' if file.not_by_agent else ''}"
