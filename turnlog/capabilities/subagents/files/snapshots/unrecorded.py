"""Ignored files and nested repositories. No snapshot copies them, but their sizes and times show what was lost."""

import os
import stat
from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from .file_state import parents

MOST_ENTRIES = 5000
INVENTORY = "inventory.json"

_FOLDER = (-1, 0)
_CACHE_TAG = "CACHEDIR.TAG"  # by this convention pytest, mypy, ruff, uv and cargo mark what can be made again
_NOT_ENTERED = (".git", "__pycache__")

Stamp = tuple[int, int]
"""A file's size, and when it was written."""


@dataclass(frozen=True, slots=True)
class Inventory:
    entries: dict[str, Stamp] = field(default_factory=dict)
    partial: list[str] = field(default_factory=list)
    """The roots that hold more than was noted."""


@dataclass(frozen=True, slots=True)
class LostFiles:
    gone: list[str] = field(default_factory=list)
    """A folder stands for all that it held."""
    stamps: dict[Stamp, list[str]] = field(default_factory=dict)
    """Every file that is gone."""
    overwritten: dict[str, int] = field(default_factory=dict)
    """With the time of the last change."""
    partial: list[str] = field(default_factory=list)
    """The roots in which more may have been lost."""
    histories: list[str] = field(default_factory=list)
    """The `.git` folders that are gone, whose files were not noted."""

    def gone_besides(self, found: Collection[str]) -> set[str]:
        """`gone`, less the files that were `found` elsewhere and the folders that held only those."""
        missing = {path for paths in self.stamps.values() for path in paths if path not in found}
        places = {place for path in (*missing, *self.histories) for place in (path, *parents(path))}
        emptied = {place for path in found for place in (path, *parents(path))} - places
        unsure = set(self.partial)
        return {path for path in self.gone if path not in emptied or not unsure.isdisjoint((path, *parents(path)))}


def take_inventory(folder: str, roots: list[str], hidden: str | None) -> Inventory:
    """The roots take turns, so that one huge folder does not use up the limit. `hidden` is left out."""
    entries: dict[str, Stamp] = {}
    paths = (root.rstrip("/") for root in roots)
    walks = deque((path, _walk(folder, path, hidden)) for path in paths if hidden not in (path, *parents(path)))
    while walks and len(entries) < MOST_ENTRIES:
        if entry := next(walks[0][1], None):
            entries[entry[0]] = entry[1]
            walks.rotate(-1)
        else:
            walks.popleft()
    return Inventory(entries, [root for root, walk in walks if next(walk, None)])


def changed_since(inventory: Inventory, folder: str, at: int) -> dict[str, Stamp]:
    """Those of its files that were written or put there since that time."""
    changed = {}
    for path, stamp in inventory.entries.items():
        with suppress(OSError):
            if stamp != _FOLDER and os.lstat(f"{folder}/{path}").st_ctime_ns >= at:
                changed[path] = stamp
    return changed


def _walk(folder: str, root: str, hidden: str | None) -> Iterator[tuple[str, Stamp]]:
    """Shallow entries first. It holds no descriptor between two of them."""
    paths = deque([root])
    while paths:
        path = paths.popleft()
        with suppress(OSError):
            found = os.lstat(f"{folder}/{path}")
            if not stat.S_ISDIR(found.st_mode):
                yield path, (found.st_size, found.st_mtime_ns)
            elif path != hidden:
                yield path, _FOLDER
                if path.rpartition("/")[2] not in _NOT_ENTERED and not Path(folder, path, _CACHE_TAG).exists():
                    with os.scandir(f"{folder}/{path}") as scan:
                        names = [entry.name for entry, _ in zip(scan, range(MOST_ENTRIES + 1), strict=False)]
                    paths += (f"{path}/{name}" for name in sorted(names))


def losses_since(inventory: Inventory, folder: str) -> LostFiles:
    gone, stamps, overwritten = set(), defaultdict(list), {}
    for path, stamp in inventory.entries.items():
        try:
            found = os.lstat(f"{folder}/{path}")
        except (FileNotFoundError, NotADirectoryError):
            gone.add(path)
            if stamp != _FOLDER:
                stamps[stamp].append(path)
        except OSError:
            continue
        else:
            if stamp != _FOLDER and stamp != (found.st_size, found.st_mtime_ns):
                overwritten[path] = found.st_ctime_ns
    topmost = sorted(path for path in gone if gone.isdisjoint(parents(path)))
    histories = [path for path in gone if path.endswith("/.git") and inventory.entries[path] == _FOLDER]
    return LostFiles(topmost, stamps, overwritten, inventory.partial, histories)
