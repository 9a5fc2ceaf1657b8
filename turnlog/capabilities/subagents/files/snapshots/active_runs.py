"""Which runs are live in which folders. Each has a marker file, which all processes of this machine see."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from turnlog.model.access import Access
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.records import Run, Trigger
from turnlog.storage.contract import Store
from turnlog.storage.folders import StateFolder, lies_in
from turnlog.storage.leases import locked

from .folder import load, save


@dataclass(frozen=True, slots=True)
class ActiveRun:
    run_id: str
    session_id: str


@dataclass(frozen=True, slots=True)
class _Marker:
    owner: str
    who: ActiveRun
    folder: str
    may_write: bool
    met: tuple[ActiveRun, ...] = ()


def share_files(state: StateFolder, one: Path, other: Path) -> bool:
    """Whether one folder holds the other. A workspace does not hold the worktrees in a state folder inside it."""
    apart = one.is_relative_to(state.worktrees) != other.is_relative_to(state.worktrees)
    return not apart and (lies_in(one, other) or lies_in(other, one))


class ActiveRuns:
    def __init__(self, store: Store, state: StateFolder) -> None:
        self._store = store
        self._state = state
        self._markers = state.root / "at-work"

    def lock(self) -> AbstractContextManager[None]:
        """Held to enter or leave a folder, and all the while that turnlog itself changes a user's files."""
        return locked(self._state.locks / "files.lock")

    def enter(self, owner: str, run: Run, folder: Path) -> None:
        """Call it under the lock. Overlapping runs note each other, so that ending a run needs no database."""
        me = _Marker(owner, ActiveRun(run.id, run.session_id or ""), str(folder), run.access is not Access.READ)
        for path, other in self._others(folder, run.id):
            if me.may_write:
                save(path, replace(other, met=(*other.met, me.who)))
            if other.may_write:
                me = replace(me, met=(*me.met, other.who))
        save(self._markers / run.id, me)

    def _others(self, folder: Path, run_id: str) -> Iterator[tuple[Path, _Marker]]:
        for path in sorted(self._markers.glob("[!.]*")):
            other = load(_Marker, path)
            if other is None or other.who.run_id == run_id:
                continue
            if share_files(self._state, folder, Path(other.folder)) and self._is_live(other):
                yield path, other

    def _is_live(self, marker: _Marker) -> bool:
        try:
            run = self._store.get_run(marker.owner, marker.who.run_id)
        except TurnlogError:
            return True
        return run is not None and run.live

    def sweep(self) -> list[tuple[str, Run]]:
        """Remove what kills have left, and give the runs that have ended without leaving, each with its owner."""
        ended = []
        with self.lock():  # markers are only written under it, so a draft is a dead process's
            for path in sorted(self._markers.glob("*")):
                marker = None if path.name.startswith(".") else load(_Marker, path)
                run = marker and self._store.get_run(marker.owner, marker.who.run_id)
                if not (marker and run):
                    path.unlink(missing_ok=True)
                elif not run.live:
                    ended.append((marker.owner, run))
        return ended

    def has(self, run_id: str) -> bool:
        return (self._markers / run_id).exists()

    def met(self, run_id: str) -> tuple[ActiveRun, ...]:
        marker = load(_Marker, self._markers / run_id)
        return marker.met if marker else ()

    def leave(self, run_id: str) -> None:
        with self.lock():
            (self._markers / run_id).unlink(missing_ok=True)

    def check_idle(self, owner: str, machine_id: str, *folders: Path, removing: bool = False) -> None:
        """Raise if a run is live in these folders. Call it under the lock, which keeps a new run from beginning.

        A turn that has not started holds no folder. It is only in the way of `removing` the one that it needs.
        """
        for run in self._store.live_runs(owner, machine_id):
            place = self._folder_of(owner, run) if removing or run.lease_id else None
            if place and any(share_files(self._state, place, folder) for folder in folders):
                raise TurnlogError(
                    Code.BUSY, f"{run.id} is live in {place}. Wait for it to end, or stop it, and then try again."
                )

    def _folder_of(self, owner: str, run: Run) -> Path | None:
        if run.trigger != Trigger.SUBAGENT or not run.session_id:
            return None
        session = self._store.get_session(owner, run.session_id)
        if session and session.isolated:
            return self._state.worktrees / session.id
        folder = run.folder or (session and session.folder)
        return Path(folder).resolve() if folder else None
