"""Locks on files, which the kernel lets go however a process ends. A lease is one that proves a process alive."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from pathlib import Path

from turnlog.model.clock import wall_clock
from turnlog.model.ids import Prefix, new_id

from .folders import private_folder


class Role(StrEnum):
    SERVE = "serve"
    """Takes all of its machine's runs."""
    STDIO = "stdio"
    COMMAND = "command"
    PLUGIN = "plugin"


@contextmanager
def locked(path: Path, waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Exclude other threads and processes. It calls `waiting` if one of them has to let go first."""
    private_folder(path.parent)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            waiting()
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _is_held(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            # Shared, so that two processes that look at once do not take each other for the holder.
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def is_alive(folder: Path, lease_id: str) -> bool:
    return _is_held(folder / lease_id)


def is_served(folder: Path, but: str | None = None) -> bool:
    """Whether a live `serve` has a lease there, other than this one."""
    return any(path.name != but and _is_held(path) for path in folder.glob(f"*.{Role.SERVE}"))


def notes_of_serves(folder: Path) -> dict[str, bytes]:
    """What each live `serve` has written in its lease, by the lease's id."""
    notes = {}
    for path in sorted(folder.glob(f"{Prefix.LEASE}*.{Role.SERVE}")):
        with suppress(FileNotFoundError):
            if _is_held(path):
                notes[path.name] = path.read_bytes()
    return notes


def wait_for_end(folder: Path, lease_id: str) -> None:
    with suppress(FileNotFoundError), (folder / lease_id).open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)


class Lease:
    """This process's lease, and its view of the others in the same folder. A dead lease never comes back."""

    def __init__(self, folder: Path, role: Role) -> None:
        self.role = role
        self.id = f"{new_id(Prefix.LEASE, wall_clock())}.{role}"
        self._folder = private_folder(folder)
        # Locked before it gets its name, so that it is never seen dead.
        draft = folder / f".{self.id}.part"
        self._descriptor = os.open(draft, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600)
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        draft.rename(folder / self.id)

    def release(self) -> None:
        (self._folder / self.id).unlink(missing_ok=True)
        os.close(self._descriptor)

    def write_note(self, note: bytes) -> None:
        """For other processes to read while this one lives. If the disk is full, they find none, or the last one."""
        with suppress(OSError):
            os.ftruncate(self._descriptor, os.pwrite(self._descriptor, note, 0))

    def alive(self, lease_id: str) -> bool:
        return lease_id == self.id or is_alive(self._folder, lease_id)

    def another_serves(self) -> bool:
        return is_served(self._folder, but=self.id)

    def an_older_serves(self) -> bool:
        return any(path.name < self.id and _is_held(path) for path in self._folder.glob(f"*.{Role.SERVE}"))

    def remove_dead(self) -> None:
        for path in self._folder.glob(f"{Prefix.LEASE}*"):
            if not self.alive(path.name):
                path.unlink(missing_ok=True)

    @contextmanager
    def reconciling(self) -> Iterator[None]:
        """Lets one thread of one process at a time end the runs of dead leases. The others wait for it."""
        descriptor = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)
