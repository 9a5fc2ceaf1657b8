"""What a folder holds, as an id for each file that git does not ignore. Unlike a snapshot, it keeps no copies."""

import hashlib
import json
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from turnlog.storage.folders import StateFolder, private_folder

from ..git.repository import find_repository
from ..git.runner import fields
from .baseline import Baseline
from .capture import FILE_BYTES, Seen
from .disk import Disk
from .file_state import FileState
from .unrecorded import take_inventory

Contents = dict[str, str]
CACHE = re.compile(r"(^|/)(__pycache__/|\.coverage$|\.eslintcache$|\.DS_Store$)|\.tsbuildinfo$")
"""Files that tools rewrite as they go, and that decide nothing."""


@contextmanager
def _baseline(folder: Path, state: StateFolder, scratch: Path) -> Iterator[Baseline]:
    hidden = str(state.root.relative_to(folder)) if state.root.is_relative_to(folder) else None
    with tempfile.TemporaryDirectory(dir=private_folder(scratch)) as directory:
        baseline = Baseline(directory=directory, folder=str(folder), repository=find_repository(folder), hidden=hidden)
        baseline.freeze()
        yield baseline


def contents_of(folder: Path, state: StateFolder, scratch: Path, seen: Seen) -> Contents:
    """With nested repositories. A commit does not change it. Files that are still as they were `seen` are not read."""
    with _baseline(folder, state, scratch) as baseline:
        listing, repository = baseline.listing(), baseline.repository
        indexed = [row.partition("\t") for row in fields(baseline.git.run("ls-files", "-z", "--stage"))]
    contents = {path: " ".join(entry.split()[:2]) for entry, _, path in indexed}
    disk = Disk(folder)
    for path in {*listing.differing, *(repository.paths_to_read() if repository else ())}:
        if found := disk.look(path):
            contents[path] = _identity(disk, path, seen.still(path, found) or found)
        else:
            contents.pop(path, None)
    for nested in listing.repositories:
        inside = contents_of(folder / nested, state, scratch, Seen(0, {}))
        contents |= {f"{nested}/{path}": identity for path, identity in inside.items()}
    return contents


def _identity(disk: Disk, path: str, file: FileState) -> str:
    """Size and time stand for the bytes of a file that is large or cannot be read."""
    if not file.oid and file.size <= FILE_BYTES:
        with suppress(PermissionError):
            file = disk.identify(path, file)
    return f"{file.git_mode:o} {file.oid or (file.size, file.mtime)}"


def ignored_id(folder: Path, state: StateFolder, scratch: Path) -> str:
    """An id of the sizes and times of its ignored files, such as `.env`, as far as an inventory reaches."""
    with _baseline(folder, state, scratch) as baseline:
        entries = take_inventory(str(folder), baseline.ignored(), baseline.hidden).entries
    return contents_id({path: stamp for path, stamp in entries.items() if stamp[0] >= 0 and not CACHE.search(path)})


def contents_id(contents: Mapping[str, object]) -> str:
    return hashlib.sha256(json.dumps(contents, sort_keys=True).encode()).hexdigest()[:32]
