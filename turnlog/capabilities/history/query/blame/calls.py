"""What a run's edit calls wrote, in the forms that the CLIs give it. No I/O."""

import json
import re
from collections.abc import Callable, Iterator, Sequence

from turnlog.model.dialects.codex import scripted_patch
from turnlog.model.dialects.fields import as_object, as_objects, as_text, dig, first_text
from turnlog.model.queries import CallRow
from turnlog.model.records import ToolKind

from .lines import FileEdit, Line, is_distinctive, lines_of, plain

_OLD = ("old_string", "oldString", "old_str", "oldText")
_NEW = ("new_string", "newString", "new_str", "newText")
_WHOLE = ("content", "file_text")
_CREATED = ("File created successfully", "Created file", "Successfully created")
_PART_READ = {"offset", "limit", "view_range", "start_line", "end_line"}
_CUT_READ = re.compile(r"truncated|Showing lines|offset=|more lines", re.IGNORECASE)
_EDGE_CHARS = 400
_PATCHED = re.compile(r"[ \t]*\*\*\* (Add File|Update File|Delete File|Move to):(.+)")

Earlier = Callable[[CallRow], Sequence[CallRow]]
"""Gives the run's completed reads and commands that began before a call."""


def _arguments(row: CallRow) -> object:
    try:
        return json.loads(row.arguments.text) if row.arguments else None
    except (ValueError, RecursionError):
        return None


def command_in(row: CallRow) -> str:
    """A title is cut, so the arguments come first."""
    return first_text(_arguments(row), "command", "cmd") or row.call.title or ""


def edits_in_call(row: CallRow, earlier: Earlier, *, trusts_writes: bool = False) -> Iterator[FileEdit]:
    """With `trusts_writes`, a diff will tell which lines of a file that was written whole are new."""
    arguments, paths = _arguments(row), row.call.paths
    patch = scripted_patch(as_text(arguments)) or first_text(arguments, "input", "patch", "patchText")
    if "*** Begin Patch" in patch:
        yield from _in_patch(patch)
    for change in as_objects(dig(arguments, "changes")):
        path, kind, text = as_text(change.get("path")), change.get("kind"), as_text(change.get("diff"))
        if dig(kind, "type") == "update":
            new_path = first_text(kind, "move_path")
            yield FileEdit(new_path or path, _hunks(text.split("\n")), path if new_path else None)
        else:
            added = dig(kind, "type") == "add"
            yield FileEdit(path, [[("added" if added else "removed", line) for line in lines_of(text)]])
    if len(paths) != 1:
        return
    for each in as_objects(dig(arguments, "edits")) or [as_object(arguments)]:
        if any(name in each for name in _NEW):
            yield FileEdit(paths[0], [_replaced(first_text(each, *_OLD), first_text(each, *_NEW))])
    if lines := lines_of(first_text(arguments, *_WHOLE)):
        new = set(lines) if trusts_writes else _new_in_write(row, lines, earlier(row))
        yield FileEdit(paths[0], [[("added" if line in new else "same", line) for line in lines]])


def _replaced(old: str, new: str) -> list[Line]:
    before, after, text = lines_of(old), lines_of(new), plain(old)
    kept, last_kept = set(after), None
    removed_after: dict[str | None, list[Line]] = {}
    for line in before:
        if line not in kept:
            removed_after.setdefault(last_kept, []).append(("removed", line))
        elif line:
            last_kept = line
    hunk = removed_after.pop(None, [])
    for line in after:
        hunk += [("same" if line in text else "added", line), *removed_after.pop(line, ())]
    return hunk


def _new_in_write(row: CallRow, lines: list[str], earlier: Sequence[CallRow]) -> set[str]:
    """A write shows nothing of what it replaced. So the file must be new, or the run must have read all of it."""
    seen = [(each, plain(each.result.text)) for each in earlier if each.result]
    marks = [line for line in lines if is_distinctive(line)]
    known = (row.result and row.result.text.startswith(_CREATED)) or any(
        _read_all(each, row.call.paths) and any(line in text for line in marks) for each, text in seen
    )
    return {line for line in marks if not any(line in text for _, text in seen)} if known else set()


def _read_all(row: CallRow, paths: Sequence[str]) -> bool:
    if row.call.kind is not ToolKind.READ or row.call.paths != paths or not (row.result and row.result.whole):
        return False
    edges = row.result.text[:_EDGE_CHARS] + row.result.text[-_EDGE_CHARS:]
    return _PART_READ.isdisjoint(as_object(_arguments(row))) and not _CUT_READ.search(edges)


def _in_patch(patch: str) -> Iterator[FileEdit]:
    files: list[tuple[str, str | None, list[str]]] = []
    for line in patch.split("\n"):
        if header := _PATCHED.match(line):
            old_path = files.pop()[0] if header[1] == "Move to" and files else None
            files.append((header[2].strip(), old_path, []))
        elif files:
            files[-1][2].append(line)
    return (FileEdit(path, _hunks(lines), old_path) for path, old_path, lines in files)


def _hunks(lines: Sequence[str]) -> list[list[Line]]:
    hunks: list[list[Line]] = [[]]
    for line in lines:
        if line.startswith("@@"):
            hunks.append([])
        elif line.startswith(("+", "-", " ")):
            hunks[-1].append(("added" if line[0] == "+" else "removed" if line[0] == "-" else "same", plain(line[1:])))
    return hunks
