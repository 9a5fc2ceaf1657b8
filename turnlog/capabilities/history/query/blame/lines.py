"""Lines as blame compares them, and the changes that hold them. No I/O."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

_WORD = re.compile(r"\w+")
_LEAST_LETTERS = 12
_LEAST_WIDE_LETTERS = 6

Line = tuple[Literal["added", "removed", "same"], str]


@dataclass(frozen=True, slots=True)
class FileEdit:
    """Each hunk is lines that lie together. Paths are as the run spelled them."""

    path: str
    hunks: Sequence[Sequence[Line]]
    old_path: str | None = None

    @property
    def added(self) -> Iterator[str]:
        return (text for hunk in self.hunks for kind, text in hunk if kind == "added")


def plain(text: str) -> str:
    """Indentation, spacing and line ends say nothing of who wrote a line."""
    return " ".join(text.split())


def lines_of(text: str) -> list[str]:
    return [plain(line) for line in text.removesuffix("\n").split("\n")] if text else []


def is_distinctive(line: str) -> bool:
    """Whether two authors are unlikely to have written it alike, in the same place."""
    letters = "".join(_WORD.findall(line))
    return len(letters) >= _LEAST_LETTERS or sum(each >= "\u2e80" for each in letters) >= _LEAST_WIDE_LETTERS
