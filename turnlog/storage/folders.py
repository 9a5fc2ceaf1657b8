"""The layout of one machine's state folder, and how private files are written."""

import os
import tempfile
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from turnlog.model.clock import wall_clock
from turnlog.model.ids import Prefix, new_id


def expanded(path: str | Path) -> str:
    """With its `~` expanded. As a shell does, it leaves an unknown `~user` as it is, where `Path.expanduser` raises."""
    return os.path.expanduser(path)  # noqa: PTH111


def real_path(path: str | Path) -> Path:
    """Resolved, and spelled as the disk spells it, which is how git and the CLIs report it."""
    resolved = Path(os.path.realpath(path))
    found = Path(resolved.anchor)
    for name in resolved.parts[1:]:
        found /= _own_name(found, name)
    return found


def _own_name(parent: Path, name: str) -> str:
    def folded(each: str) -> str:
        return unicodedata.normalize("NFD", each).casefold()

    with suppress(OSError):
        if same_folder(parent / name, parent / name.swapcase()):  # the disk ignores case, or the name has none
            alike = [each.name for each in parent.iterdir() if folded(each.name) == folded(name)]
            return alike[0] if len(alike) == 1 else name
    return name


def same_folder(one: Path, other: Path) -> bool:
    """Whether both exist and are one, however each is spelled."""
    try:
        return one.samefile(other)
    except OSError:
        return False


def lies_in(folder: Path, outer: Path) -> bool:
    """Whether `folder` is `outer` or lies below it, by name or by identity."""
    return folder.is_relative_to(outer) or any(same_folder(each, outer) for each in (folder, *folder.parents))


def private_folder(path: Path) -> Path:
    """Make it, and any missing parents, for this user alone."""
    if not path.is_dir():
        private_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


def write_synced(path: Path, data: bytes, *, replace: bool = True) -> None:
    """Write a private file that is seen whole or not at all, and is on disk when this returns.

    Without `replace`, a file that is already there stays, and this raises `FileExistsError`.
    """
    descriptor, name = tempfile.mkstemp(dir=private_folder(path.parent), prefix=".", suffix=".part")
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        if replace:
            draft.replace(path)
        else:
            path.hardlink_to(draft)
    finally:
        draft.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


@dataclass(frozen=True, slots=True)
class StateFolder:
    root: Path

    @property
    def database(self) -> Path:
        return self.root / "turnlog.db"

    @property
    def leases(self) -> Path:
        return self.root / "leases"

    @property
    def outbox(self) -> Path:
        return self.root / "outbox"

    @property
    def locks(self) -> Path:
        return self.root / "locks"

    @property
    def worktrees(self) -> Path:
        return self.root / "worktrees"

    @property
    def scratch(self) -> Path:
        """One folder for each live run, removed when it ends."""
        return self.root / "scratch"

    @property
    def sessions(self) -> Path:
        """One folder for each session, with its snapshots and attached files, removed with it."""
        return self.root / "sessions"

    @property
    def identity(self) -> Path:
        """The file that holds `machine_id`."""
        return self.root / "machine-id"

    @property
    def versions(self) -> Path:
        """The file that remembers the installed CLIs' versions."""
        return self.root / "versions.json"

    def attachments(self, session_id: str) -> Path:
        """The copies of a session's attached files that its agents read."""
        return self.sessions / session_id / "attachments"

    def machine_id(self) -> str:
        """This folder's id, which the first process to ask makes."""
        path = self.identity
        if not path.exists():
            with suppress(FileExistsError):
                write_synced(path, new_id(Prefix.MACHINE, wall_clock()).encode(), replace=False)
        return path.read_text().strip()
