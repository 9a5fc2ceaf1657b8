"""What a folder holds, as an id for each file that git does not ignore. Unlike a snapshot, it keeps no copies."""

import hashlib
import json
import tempfile
from contextlib import suppress
from pathlib import Path

from turnlog.storage.folders import StateFolder, private_folder

from ..git.repository import find_repository
from ..git.runner import fields
from .baseline import Baseline
from .capture import FILE_BYTES, Seen
from .disk import Disk
from .file_state import FileState

Contents = dict[str, str]


def contents_of(folder: Path, state: StateFolder, scratch: Path, seen: Seen) -> Contents:
    """With nested repositories. A commit does not change it. Files that are still as they were `seen` are not read."""
    repository = find_repository(folder)
    hidden = str(state.root.relative_to(folder)) if state.root.is_relative_to(folder) else None
    with tempfile.TemporaryDirectory(dir=private_folder(scratch)) as directory:
        baseline = Baseline(directory=directory, folder=str(folder), repository=repository, hidden=hidden)
        baseline.freeze()
        listing = baseline.listing()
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


def contents_id(contents: Contents) -> str:
    return hashlib.sha256(json.dumps(contents, sort_keys=True).encode()).hexdigest()[:32]
