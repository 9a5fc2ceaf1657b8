"""The state of a folder at one moment, and what has changed since.

A snapshot is a baseline, which stands for every clean tracked file, and a copy of each file that differs from it.
"""

import errno
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from turnlog.model.errors import Code, TurnlogError
from turnlog.model.limits import MIB

from ..git.repository import find_repository
from .baseline import Baseline, Listing
from .disk import Disk
from .file_state import Edit, Edits, FileState, effective, parents
from .git_copies import copy_from_git
from .objects import Objects

FILE_BYTES = 16 * MIB
TOTAL_BYTES = 256 * MIB
SAVED_FILES = 25_000
EXHAUSTED = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN)
"""Errors that say nothing of a file, only that the machine is short of something for now."""
_COARSEST_TICK_NS = 2_000_000_000


@dataclass(frozen=True, slots=True)
class Seen:
    """Files as they were read at one time, so that those untouched since need not be read again."""

    at: int
    files: dict[str, FileState | None]

    def still(self, path: str, now: FileState) -> FileState | None:
        known = self.files.get(path)
        if known is None or known._replace(oid=None) != now:
            return None
        # A write within the same tick of the file system's clock leaves no trace in the times.
        return known if known.oid is None or known.ctime < self.at - _COARSEST_TICK_NS else None


@dataclass(frozen=True, slots=True)
class Snapshot:
    baseline: Baseline
    seen: Seen
    repositories: list[str]
    folders: list[str]
    ignored: list[str]
    """Ignored files, and with a slash ignored folders. Only their names are kept."""

    @property
    def unrecorded(self) -> list[str]:
        return [*self.repositories, *self.ignored]


@dataclass(frozen=True, slots=True)
class Difference:
    edits: Edits
    seen: Seen
    repositories: list[str]
    unignored: list[str]
    """Files that were ignored at the start and have been written since. What they held is not known."""
    git_errors: str


def take(folder: Path, directory: Path, objects: Objects, state: Path, earlier: Seen | None = None) -> Snapshot:
    """Snapshot `folder`, with its baseline in `directory`. Both `folder` and `state` are resolved paths."""
    if folder == state:
        raise TurnlogError(Code.UNSUPPORTED, "the workspace is turnlog's own state folder.")
    at = time.time_ns()
    repository = find_repository(folder)
    hidden = str(state.relative_to(folder)) if state.is_relative_to(folder) else None
    baseline = Baseline(directory=str(directory), folder=str(folder), repository=repository, hidden=hidden)
    with ThreadPoolExecutor(2) as beside:
        doubtful = beside.submit(repository.paths_to_read if repository else list)
        baseline.freeze()
        ignored = beside.submit(baseline.ignored)
        listing = baseline.listing(with_folders=True)
    paths = dict.fromkeys(doubtful.result()) | listing.differing
    files = _read(Disk(folder), paths, objects, earlier or Seen(0, {}), fresh=True, first=set(doubtful.result()))
    return Snapshot(baseline, Seen(at, files), listing.repositories, listing.folders, ignored.result())


def compare(snapshot: Snapshot, objects: Objects, *, whole: bool = False, also: Collection[str] = ()) -> Difference:
    """What has changed since. With `whole`, new files of any size are saved. Paths in `also` count even if ignored."""
    at, baseline = time.time_ns(), snapshot.baseline
    disk, listing = Disk(Path(baseline.folder)), baseline.listing()
    paths = _to_read(snapshot, listing, also)
    files = _read(disk, paths, objects, snapshot.seen, whole=whole)
    edits = effective({path: Edit(snapshot.seen.files.get(path, paths[path]), files[path]) for path in paths})
    edits = {path: edits[path] for path in edits.keys() - _respelled(edits, files)}
    edits = copy_from_git(edits, baseline, objects)
    edits = effective({path: edit for path, edit in edits.items() if not _only_touched(disk, path, edit)})
    unignored = _unignored(edits, set(snapshot.ignored))
    written = [path for path in unignored if (state := files[path]) and state.ctime >= snapshot.seen.at]
    edits = {path: edit for path, edit in edits.items() if path not in unignored}
    repositories = sorted({*snapshot.repositories, *listing.repositories})
    return Difference(edits, Seen(at, files), repositories, written, listing.git_errors)


def glance(snapshot: Snapshot, objects: Objects, earlier: Seen, room: int) -> Seen:
    """The files that may differ from the baseline now. Up to `room` bytes that changed since `earlier` are saved."""
    at, baseline = time.time_ns(), snapshot.baseline
    paths = _to_read(snapshot, baseline.listing(), earlier.files)
    return Seen(at, _read(Disk(Path(baseline.folder)), paths, objects, earlier, room=room))


def _to_read(snapshot: Snapshot, listing: Listing, also: Collection[str]) -> dict[str, FileState | None]:
    """With their index entries. What a nested repository held stays unseen, even if it has ceased to be one."""
    paths = dict.fromkeys([*also, *snapshot.seen.files]) | listing.differing
    if not (unseen := set(snapshot.repositories)):
        return paths
    return {
        path: state
        for path, state in paths.items()
        if state or path in snapshot.seen.files or unseen.isdisjoint([path, *parents(path)])
    }


def _read(
    disk: Disk,
    paths: Mapping[str, FileState | None],
    objects: Objects,
    earlier: Seen,
    *,
    fresh: bool = False,
    whole: bool = False,
    first: Collection[str] = (),
    room: int | None = None,
) -> dict[str, FileState | None]:
    """Read `paths`, given with their index entries, and save as many as the limits allow.

    Tracked files and those in `first` come first, then those from the less crowded top folders, then the smaller.
    Unless the snapshot is `fresh`, files that are as `earlier` saw them stay so, and count towards no limit.
    """
    files = {path: _look(disk, path) for path in paths}
    crowds = Counter(path.partition("/")[0] for path in paths if "/" in path)

    def rank(path: str, state: FileState) -> tuple[int, int]:
        return -1 if paths[path] or path in first else crowds[path.partition("/")[0]], state.size

    room, slots = TOTAL_BYTES if room is None else room, SAVED_FILES
    for _, path, state in sorted((rank(path, state), path, state) for path, state in files.items() if state):
        known, indexed = earlier.still(path, state), paths[path]
        if known and not fresh:
            files[path] = known
            continue
        held = indexed if fresh else earlier.files.get(path) or indexed
        held_oid = held.oid if held else None
        if known and known.oid and (known.oid == held_oid or objects.has(known.oid)):
            state = known
        elif whole or (0 <= state.size <= min(FILE_BYTES, room) and slots > 0):
            with suppress(OSError) if fresh else _unless_unreadable():
                state = disk.save(path, state, objects, held_oid)
        elif fresh and held_oid and state.size <= TOTAL_BYTES:
            with suppress(OSError):
                state = identified if (identified := disk.identify(path, state)).oid == held_oid else state
        files[path] = state
        if state.oid and state.oid != held_oid:
            room, slots = room - state.size, slots - 1
    return files


@contextmanager
def _unless_unreadable() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in EXHAUSTED:
            raise


def _look(disk: Disk, path: str) -> FileState | None:
    with _unless_unreadable():
        return disk.look(path)
    return FileState(0o100644, None)


def _only_touched(disk: Disk, path: str, edit: Edit) -> bool:
    """Whether a file that is too large to save has a new time but the same bytes."""
    before, after = edit
    if not (before and after and before.oid) or after.oid:
        return False
    with suppress(OSError):
        alike = (before.git_mode, before.size) == (after.git_mode, after.size)
        return alike and disk.identify(path, after).oid == before.oid
    return False


def _respelled(edits: Edits, files: Mapping[str, FileState | None]) -> set[str]:
    """New names that are an old one in another case, where the file system ignores case. It is one file, not two."""
    added = {path for path, edit in edits.items() if edit.before is None}
    old = {(path.casefold(), state) for path, state in files.items() if path not in added} if added else set()
    return {path for path in added if (path.casefold(), files[path]) in old}


def _unignored(edits: Edits, ignored: set[str]) -> set[str]:
    """Files that look new only because a rule that ignored them has changed. Undoing that must not delete a `.env`."""
    added = (path for path, edit in edits.items() if edit.before is None)
    return {path for path in added if path in ignored or any(f"{parent}/" in ignored for parent in parents(path))}
