"""The three-way merge of one file."""

import tempfile
from pathlib import Path

from turnlog.model.limits import MIB

from ..snapshots.file_state import FileState, same
from ..snapshots.objects import Objects

_TEXT_BYTES = 64 * MIB


class Unmergeable(Exception):
    pass


def merge(
    base: FileState | None, ours: FileState | None, theirs: FileState | None, objects: Objects
) -> FileState | None:
    """`ours`, with what `theirs` changed since `base`. Replacing our file keeps its permissions."""
    if same(ours, theirs):
        return ours
    if same(base, ours):
        return theirs._replace(mtime=0) if ours and theirs else theirs
    if base and ours and not theirs and _same_text(base, ours, objects):
        return None
    if not (base and ours and theirs) or any(state.is_link or not state.oid for state in (base, ours, theirs)):
        raise Unmergeable
    mode = ours.git_mode if theirs.git_mode == base.git_mode else theirs.git_mode
    if theirs.oid in (base.oid, ours.oid):
        return FileState(mode, ours.oid, ours.size)
    if ours.oid == base.oid:
        return FileState(mode, theirs.oid, theirs.size)
    if max(base.size, ours.size, theirs.size) > _TEXT_BYTES:
        raise Unmergeable
    text = _merge_text(objects.read(base), objects.read(ours), objects.read(theirs), objects)
    return FileState(mode, objects.add_bytes(text), len(text))


def _same_text(one: FileState, other: FileState, objects: Objects) -> bool:
    """Two checkouts of one commit may differ in line endings and executable bits, though nobody edited either."""
    if one.is_link or other.is_link or not (one.oid and other.oid):
        return False
    if one.oid == other.oid or max(one.size, other.size) > _TEXT_BYTES:
        return one.oid == other.oid
    return objects.read(one).replace(b"\r\n", b"\n") == objects.read(other).replace(b"\r\n", b"\n")


def _line_ending(text: bytes) -> bytes | None:
    """The text's line ending, or `None` if it has none or mixes them."""
    lines, with_return = text.count(b"\n"), text.count(b"\r\n")
    return None if not lines else b"\r\n" if with_return == lines else None if with_return else b"\n"


def _merge_text(base: bytes, ours: bytes, theirs: bytes, objects: Objects) -> bytes:
    if any(b"\0" in text for text in (base, ours, theirs)):
        raise Unmergeable
    # A fresh checkout may have other line endings than the user's own copy of the same commit.
    old, new = _line_ending(base), _line_ending(ours)
    if old and new and old != new:
        base, theirs = (text.replace(b"\r\n", b"\n").replace(b"\n", new) for text in (base, theirs))
    git = objects.git()
    with tempfile.TemporaryDirectory(dir=objects.directory) as stage:
        paths = [Path(stage, name) for name in ("ours", "base", "theirs")]
        for path, text in zip(paths, (ours, base, theirs), strict=True):
            path.write_bytes(text)
        reply = git.attempt("merge-file", "--stdout", "--quiet", *map(str, paths))
    if reply.code:
        raise Unmergeable
    return reply.output
