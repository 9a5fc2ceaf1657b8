"""A run's stored diff as edits. No I/O."""

import re
from collections.abc import Collection, Iterator

from ..texts.diff_pages import FileDiff, parsed
from .lines import FileEdit, Line, plain

_FILE = "\ndiff --git "
_SHOWN = re.compile(r"^[ +-](.*)", re.MULTILINE)


def edits_in_diff(diff: str, wanted: Collection[str], followed: Collection[str]) -> Iterator[FileEdit]:
    """Of the files that are `followed`, or were renamed, or whose hunks show a wanted line."""
    word = max(next(iter(wanted)).split(), key=len) if len(wanted) == 1 else ""
    names = ('"', *(f" b/{path}" for path in followed))  # git quotes an unusual name
    for section in f"\n{diff}".split(_FILE)[1:]:
        if (
            section.partition("\n")[0].endswith(names)
            or "\nrename from " in section
            or (word in section and any(plain(line) in wanted for line in _SHOWN.findall(section)))
        ):
            yield from map(_edit, parsed(f"{_FILE[1:]}{section}"))


def _edit(file: FileDiff) -> FileEdit:
    hunks: list[list[Line]] = []
    for line in file.lines:
        if line.kind == "hunk":
            hunks.append([])
        elif line.kind != "note" and hunks and not line.cut:
            hunks[-1].append((line.kind, plain(line.text)))
    return FileEdit(file.path, hunks, file.old_path)
