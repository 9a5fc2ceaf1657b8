"""What a run's edit calls wrote, in the forms that the CLIs give it. No I/O."""

import json
import re
from collections.abc import Iterator, Sequence

from turnlog.model.dialects.codex import scripted_patch
from turnlog.model.dialects.fields import as_object, as_objects, as_text, dig, first_text
from turnlog.model.queries import CallRow
from turnlog.model.records import Json

from .lines import FileEdit, Line, lines_of, plain
from .writes import BeforeCall, new_in_write

_OLD = ("old_string", "oldString", "old_str", "oldText")
_NEW = ("new_string", "newString", "new_str", "newText")
_WHOLE = ("content", "file_text")
_PATCHED = re.compile(r"[ \t]*\*\*\* (Add File|Update File|Delete File|Move to):(.+)")


def _decoded(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _arguments(row: CallRow) -> object:
    return _decoded(row.arguments.text) if row.arguments else None


def command_in(row: CallRow) -> str:
    """A title is cut, so the arguments come first."""
    return first_text(_arguments(row), "command", "cmd") or row.call.title or ""


def edits_in_call(row: CallRow, before: BeforeCall | None) -> Iterator[FileEdit]:
    """Without `before`, all lines of a file that was written whole count as added."""
    arguments, paths = _arguments(row), row.call.paths
    if dig(arguments, "modified_by_user"):  # Gemini then puts the person's text in place of the agent's
        return

    def written(path: str, lines: list[str], *, created: bool) -> FileEdit:
        new = new_in_write(row, lines, before, created=created) if before else set(lines)
        return FileEdit(path, [[("added" if line in new else "same", line) for line in lines]])

    patch = scripted_patch(as_text(arguments)) or first_text(arguments, "input", "patch", "patchText")
    deleted: set[str] = set()
    for verb, edit in _in_patch(patch) if "*** Begin Patch" in patch else ():
        if verb == "Delete File":
            deleted.add(edit.path)
        yield written(edit.path, list(edit.added), created=edit.path not in deleted) if verb == "Add File" else edit
    for change in as_objects(dig(arguments, "changes")):
        path, kind, text = as_text(change.get("path")), change.get("kind"), as_text(change.get("diff"))
        if dig(kind, "type") == "update":
            new_path = first_text(kind, "move_path")
            yield FileEdit(new_path or path, _hunks(text.split("\n")), path if new_path else None)
        elif dig(kind, "type") == "add":
            yield written(path, lines_of(text), created=True)
        else:
            yield FileEdit(path, [[("removed", line) for line in lines_of(text)]])
    if len(paths) != 1:
        return
    for each in _replacements(arguments):
        yield FileEdit(paths[0], [_replaced(first_text(each, *_OLD), first_text(each, *_NEW))])
    if lines := lines_of(first_text(arguments, *_WHOLE)):
        yield written(paths[0], lines, created=False)


def _replacements(arguments: object) -> list[Json]:
    """Pi also takes `edits` as JSON text, as one object, and beside a replacement of the call's own."""
    edits = dig(arguments, "edits")
    edits = _decoded(edits) if isinstance(edits, str) else edits
    found = *as_objects(edits), as_object(edits), as_object(arguments)
    return [each for each in found if any(name in each for name in _NEW)]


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


def _in_patch(patch: str) -> Iterator[tuple[str, FileEdit]]:
    """Each file's edit, with the words of its header."""
    files: list[tuple[str, str, str | None, list[str]]] = []
    for line in patch.split("\n"):
        if header := _PATCHED.match(line):
            old_path = files.pop()[1] if header[1] == "Move to" and files else None
            files.append((header[1], header[2].strip(), old_path, []))
        elif files:
            files[-1][-1].append(line)
    return ((verb, FileEdit(path, _hunks(lines), old_path)) for verb, path, old_path, lines in files)


def _hunks(lines: Sequence[str]) -> list[list[Line]]:
    hunks: list[list[Line]] = [[]]
    for line in lines:
        if line.startswith("@@"):
            hunks.append([])
        elif line.startswith(("+", "-", " ")):
            hunks[-1].append(("added" if line[0] == "+" else "removed" if line[0] == "-" else "same", plain(line[1:])))
    return hunks
