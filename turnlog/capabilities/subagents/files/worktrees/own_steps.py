"""turnlog's own steps in a worktree, such as `setup` and checks. What only they write is not the session's work."""

import os
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from turnlog.model.errors import TurnlogError

from ..snapshots.active_runs import ActiveRuns
from ..snapshots.file_state import Edits
from ..snapshots.folder import load, save
from .checkouts import Worktrees
from .work import after_own_step, find_work

_TOUCH_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class _Note:
    """What `recover` needs to finish a step that was under way at a kill.

    Its file's time is the last moment at which the step was known to be running.
    """

    session_id: str
    earlier_work: list[str]


@dataclass(frozen=True, slots=True)
class OwnSteps:
    worktrees: Worktrees
    active_runs: ActiveRuns

    @asynccontextmanager
    async def during(self, folder: Path, note: Path | None = None) -> AsyncIterator[None]:
        """Put it around a step. With a file for a `note`, `recover` can finish for a process that was killed."""
        session_id = self.worktrees.session_in(folder) or ""
        if (before := await run_sync(self._edits, session_id)) is None:
            yield
            return
        try:
            async with _noted(note, _Note(session_id, list(before))) if note else nullcontext():
                yield
        finally:
            with anyio.CancelScope(shield=True):
                await run_sync(self._settle, session_id, before)
                if note:
                    with suppress(OSError):
                        await anyio.Path(note).unlink()

    def recover(self, note: Path) -> None:
        """It blocks. What has changed since the kill stays work."""
        if found := load(_Note, note):
            until = note.stat().st_mtime_ns + int(2 * _TOUCH_SECONDS * 1e9)
            self._settle(found.session_id, set(found.earlier_work), until)
            note.unlink()

    def _edits(self, session_id: str) -> Edits | None:
        with suppress(TurnlogError, OSError):  # then all counts as work, which hides nothing
            record = self.worktrees.record(session_id) if session_id else None
            return find_work(record, self.worktrees.objects(session_id), whole=False).edits if record else None
        return None

    def _settle(self, session_id: str, earlier_work: Collection[str], until: int | None = None) -> None:
        """A file that already held work stays work as a whole, so that the diff shows what `apply` would bring."""
        if (edits := self._edits(session_id)) is None:
            return
        written = {path: edit for path, edit in edits.items() if path not in earlier_work}
        with self.active_runs.lock():
            if record := self.worktrees.record(session_id):
                if until is not None:
                    written = {path: edit for path, edit in written.items() if _changed_at(record.root / path) <= until}
                self.worktrees.keep(session_id, after_own_step(record, written))


def _changed_at(path: Path) -> int:
    """For a file that is gone, the latest that this can have been: when the nearest folder above it last changed."""
    try:
        return path.lstat().st_ctime_ns
    except (FileNotFoundError, NotADirectoryError):
        return _changed_at(path.parent)


@asynccontextmanager
async def _noted(path: Path, note: _Note) -> AsyncIterator[None]:
    async def keep_fresh() -> None:
        with suppress(OSError):
            while True:
                await anyio.sleep(_TOUCH_SECONDS)
                os.utime(path)

    with suppress(OSError):
        await run_sync(save, path, note)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(keep_fresh)
        yield
        tasks.cancel_scope.cancel()
