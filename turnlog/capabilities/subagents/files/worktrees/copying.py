"""The workspace's `copy`: files that git does not bring into a new worktree, such as `.env`."""

import glob
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from turnlog.model.errors import TurnlogError, quoted
from turnlog.model.limits import MIB

from ..reading.visibility import ignored
from ..snapshots.disk import Disk
from ..snapshots.file_state import FileState
from .record import WorktreeRecord


def copy_in(patterns: Sequence[str], record: WorktreeRecord) -> tuple[list[str], list[str]]:
    """It blocks. What the worktree has already stays.

    It gives the copies that are `private`, and a warning for each entry that named no file.
    """
    workspace, disk, copied, warnings = Path(record.workspace), Disk(record.root), [], []
    for pattern in patterns:
        # A name such as `[id].env` means itself first. `Path.glob` would not try that.
        found = [pattern] if (workspace / pattern).exists() else _matches(pattern, workspace)
        files = [name for name in map(Path, found) if ".git" not in name.parts and (workspace / name).is_file()]
        for name in files:
            path = record.prefix + name.as_posix()
            if not (disk.status(path) or disk.obstacle(path, ())):
                _copy(workspace / name, disk, path)
                copied.append(name.as_posix())
        if not found:
            warnings.append(f"The workspace's `copy` setting names {quoted(pattern)}, but it has no such file.")
        elif not files:
            warnings.append(
                f"The workspace's `copy` takes files, and {quoted(pattern)} is none. Name them, as in `certs/*`. "
                "For an environment use `setup`: a copied one would point at the workspace."
            )
    try:
        private = ignored(workspace, copied)
    except TurnlogError:  # git cannot tell for a file behind a link
        private = set(copied)
    return sorted(record.prefix + name for name in private), warnings


def _matches(pattern: str, folder: Path) -> list[str]:
    return sorted(glob.glob(pattern, root_dir=folder, recursive=True, include_hidden=True))  # noqa: PTH207


def _copy(source: Path, disk: Disk, path: str) -> None:
    """A link's bytes are copied, so that an edit in the worktree cannot reach the user's own file."""
    found = source.stat()
    state = FileState(found.st_mode, None, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    with source.open("rb") as file:
        disk.write(path, state, iter(partial(file.read, MIB), b""), ".turnlog-copy")
