"""Edits as a reader sees them: a list of files with renames and line counts, and a patch."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.limits import MIB
from turnlog.model.records import Change, FileChange
from turnlog.storage.folders import private_folder

from .capture import FILE_BYTES
from .file_state import Edit, Edits, named, readable
from .objects import Objects

PATCH_BYTES = 8 * MIB
_ROW_BYTES = 200
CUT = "[turnlog: the patch is too long, and was cut here]\n"
_OPTIONS = ("-c", f"core.bigFileThreshold={FILE_BYTES}", "-c", f"core.attributesFile={os.devnull}")
_LETTERS = {"A": Change.ADDED, "D": Change.DELETED, "R": Change.RENAMED}


@dataclass(frozen=True, slots=True)
class Patch:
    """Redacted, and fit to be stored."""

    files: tuple[FileChange, ...]
    text: str


def describe(edits: Edits, objects: Objects, redactor: Redactor) -> Patch:
    saved = {path: edit for path, edit in edits.items() if edit.saved}
    files, text = _compare(saved, objects) if saved else ([], "")
    if unsaved := [path for path in edits if path not in saved]:
        files += [FileChange(path, _kind(edits[path])) for path in unsaved]
        text += f"[turnlog: changed too, but not snapshotted: {named(unsaved)}]\n"

    def shown(file: FileChange) -> FileChange:
        old_path = file.old_path and redactor.text(readable(file.old_path))
        return FileChange(redactor.text(readable(file.path)), file.change, file.added, file.removed, old_path)

    return Patch(tuple(shown(file) for file in sorted(files, key=lambda file: file.path)), redactor.text(text))


def renames(edits: Edits, objects: Objects) -> dict[str, str]:
    """The new name of each file that was renamed."""
    files, _ = _compare({path: edit for path, edit in edits.items() if edit.saved and None in edit}, objects)
    return {file.old_path: file.path for file in files if file.old_path}


def _kind(edit: Edit) -> Change:
    return Change.ADDED if edit.before is None else Change.DELETED if edit.after is None else Change.MODIFIED


@contextmanager
def _beside(objects: Objects) -> Iterator[Objects]:
    """A temporary object store for trees, from which git also sees `objects`.

    Trees are not worth keeping: each turn's would list all that its session has changed.
    """
    with tempfile.TemporaryDirectory(dir=private_folder(objects.directory)) as folder:
        (private_folder(Path(folder, "objects/info")) / "alternates").write_text("../../objects\n")
        yield Objects(Path(folder))


def _compare(edits: Edits, objects: Objects) -> tuple[list[FileChange], str]:
    lists = sum(_ROW_BYTES + 2 * len(os.fsencode(path)) for path in edits)
    with _beside(objects) as trees:
        before = trees.add_tree({path: edit.before for path, edit in edits.items() if edit.before})
        after = trees.add_tree({path: edit.after for path, edit in edits.items() if edit.after})
        arguments = ("diff-tree", "-r", "-z", "-M", "--raw", "--numstat", "--patch", before, after)
        with trees.git().start(*_OPTIONS, *arguments) as running:
            reply = running.reply(lists + PATCH_BYTES)
    rows, _, patch = reply.checked().partition(b"\0\0")
    if reply.cut or len(patch) > PATCH_BYTES:
        # Whole lines only: half a secret would escape redaction.
        patch = patch[: patch.rfind(b"\n", 0, PATCH_BYTES) + 1] + CUT.encode()
    return _files(os.fsdecode(rows).split("\0")), patch.decode(errors="backslashreplace")


def _files(rows: list[str]) -> list[FileChange]:
    """From `--raw` rows, followed by `--numstat` rows in the same order."""
    listed: list[tuple[str, Change, str | None]] = []
    files: list[FileChange] = []
    remaining = iter(rows)
    for row in remaining:
        if row.startswith(":"):
            change = _LETTERS.get(row.split()[-1][0], Change.MODIFIED)
            old_path = next(remaining) if change is Change.RENAMED else None
            listed.append((next(remaining), change, old_path))
        elif row:
            added, removed = (None if count == "-" else int(count) for count in row.split("\t")[:2])
            path, change, old_path = listed[len(files)]
            if old_path:
                next(remaining), next(remaining)
            files.append(FileChange(path, change, added, removed, old_path))
    return files
