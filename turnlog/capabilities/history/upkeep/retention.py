"""Deleting old history, a whole session at a time, in steps that each leave a consistent store."""

import logging
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from datetime import UTC
from functools import cached_property, partial
from pathlib import Path
from typing import NoReturn

import anyio
import anyio.from_thread
import anyio.to_thread

from turnlog.model.clock import HOUR, SECOND
from turnlog.model.codec import decode, encode
from turnlog.model.errors import Code, TurnlogError, quoted
from turnlog.model.ids import Prefix, new_id
from turnlog.model.queries import WALKED_ROWS, GroupBy, RunFilter, walk
from turnlog.model.records import Session, Trigger
from turnlog.model.turns import Job, JobKind
from turnlog.storage import crashpoints
from turnlog.storage.contract import Footprint, StorageFull, Store
from turnlog.storage.folders import StateFolder, write_synced

from ..query.times import parse_age

logger = logging.getLogger(__name__)

INTERVAL = HOUR
_FEW_RUNS = 1000
_WORTHWHILE = 10
"""Compacting is worth its time while at most this many runs remain for each one that was deleted."""
_SIZE = re.compile(r"(\d{1,15}(?:\.\d{1,3})?) ?(?:([KMGT])(I?))?B", re.ASCII)


@dataclass(frozen=True, slots=True)
class Retention:
    """How much of one owner's history to keep. With neither limit, all of it."""

    max_age: int | None = None
    max_bytes: int | None = None

    @staticmethod
    def parse(text: str | None) -> "Retention":
        """From `90d`, `5GB` or `90d, 5GB`. Nothing, or `all`, keeps everything."""
        if text is None or text.strip().lower() in ("", "all"):
            return Retention()
        parts = [part.strip() for part in text.split(",")]
        sizes = [parse_size(part) for part in parts if part.upper().endswith("B")]
        ages = [parse_lifetime(part) for part in parts if not part.upper().endswith("B")]
        if len(sizes) > 1 or len(ages) > 1:
            message = f"The retention {quoted(text)} has two limits of one kind. Give one age, one size, or both."
            raise TurnlogError(Code.INVALID_REQUEST, message)
        return Retention(next(iter(ages), None), next(iter(sizes), None))

    @property
    def keeps_all(self) -> bool:
        return self.max_age is None and self.max_bytes is None


def parse_lifetime(text: str) -> int:
    age = parse_age(text)
    if age is None:
        message = f"{quoted(text)} is not an age such as 12h, 90d or 4w. A size is written as 500MB or 5GB."
        raise TurnlogError(Code.INVALID_REQUEST, message)
    if text.strip().endswith("m"):  # whoever meant months would lose everything
        message = f"{quoted(text)} could be minutes or months. Give it in s, h, d or w, such as 180d."
        raise TurnlogError(Code.INVALID_REQUEST, message)
    return age


def parse_size(text: str) -> int:
    match = _SIZE.fullmatch(text.strip().upper())
    if match is None:
        raise TurnlogError(Code.INVALID_REQUEST, f"{quoted(text)} is not a size such as 500MB, 5GB or 2GiB.")
    power = "KMGT".index(match[2]) + 1 if match[2] else 0
    unit: int = (1024 if match[3] else 1000) ** power
    return round(float(match[1]) * unit)


@dataclass(frozen=True, slots=True)
class SessionFiles:
    """What this machine holds of its sessions outside the store."""

    state: StateFolder
    deleting: Callable[[str, Session], AbstractContextManager[None]]
    """Entered around the deletion of an owner's session. It raises `busy` or `conflict` if that has to stay."""
    forget: Callable[[Session], None]
    """Removes the files of a deleted session. It may be repeated."""

    @property
    def notes(self) -> Path:
        """One file for each session that is being deleted."""
        return self.state.root / "pruning"

    def note(self, session_id: str) -> Path:
        return self.notes / f"{session_id}.json"


@dataclass(slots=True)
class Pruned:
    sessions: int = 0
    runs: int = 0
    size: int = 0
    kept: dict[str, str] = field(default_factory=dict)
    """The sessions that were due but stay, and why."""


def prune(
    store: Store,
    owner: str,
    retention: Retention,
    *,
    workspaces: Collection[str] = (),
    files: SessionFiles | None = None,
    dry_run: bool = False,
    on_deleted: Callable[[Footprint], None] = lambda footprint: None,
) -> Pruned:
    """Delete what is over the limits, oldest first. `Store.compact` then gives the space back.

    With `workspaces`, only their history is weighed and deleted, and with no limit all of it goes.
    """
    pruning = _Pruning(store, owner, files, dry_run, on_deleted)
    with nullcontext() if dry_run else store.making_room():
        if files and not dry_run:
            pruning.forget_deleted(files)
        if workspaces or not retention.keeps_all:
            pruning.take_due(retention, workspaces)
    return pruning.pruned


def enforce(
    store: Store,
    retention: Retention,
    *,
    owner: str | None = None,
    files: SessionFiles | None = None,
    on_deleted: Callable[[Footprint], None] = lambda footprint: None,
) -> None:
    """Prune one owner's history, or each owner's by itself.

    Compacting holds up writers for as long as it takes to copy what remains. So it is done only when that is
    little, or when much was deleted. Otherwise new runs take up the freed space.
    """
    owners = store.owners() if owner is None else [owner]
    runs = sum(prune(store, each, retention, files=files, on_deleted=on_deleted).runs for each in owners)
    if not runs:
        return
    logger.info("Retention deleted %d runs", runs)
    groups = (group for each in store.owners() for group in store.group_runs(each, RunFilter(), GroupBy.STATUS, UTC))
    if sum(group.runs for group in groups) <= max(_FEW_RUNS, runs * _WORTHWHILE):
        with suppress(StorageFull):
            store.compact()


async def enforce_forever(
    store: Store, retention: Retention, *, owner: str | None = None, files: SessionFiles | None = None
) -> NoReturn:
    """`enforce` now and every `INTERVAL`, until cancelled. A failure is logged and tried again the next time."""
    once = partial(
        enforce, store, retention, owner=owner, files=files, on_deleted=lambda _: anyio.from_thread.check_cancelled()
    )
    while True:
        try:
            await anyio.to_thread.run_sync(once)
        except Exception:
            logger.exception("Retention failed, and will be tried again")
        await anyio.sleep(INTERVAL / SECOND)


def _oldest_first(store: Store, owner: str, workspaces: Collection[str]) -> Iterator[Footprint]:
    footprints = walk(partial(store.footprints, owner), lambda each: (each.updated_at, each.id))
    return (each for each in footprints if not workspaces or each.workspace in workspaces)


class _Pruning:
    def __init__(
        self,
        store: Store,
        owner: str,
        files: SessionFiles | None,
        dry_run: bool,
        on_deleted: Callable[[Footprint], None],
    ) -> None:
        self.pruned = Pruned()
        self._store = store
        self._owner = owner
        self._files = files
        self._machine_id = files.state.machine_id() if files else None
        self._dry_run = dry_run
        self._on_deleted = on_deleted
        self._lone_runs: list[Footprint] = []
        self._too_large: list[Footprint] = []
        """What a full disk had no room to delete, once for each try."""
        self._jobs: dict[str, set[str]] = {}

    def take_due(self, retention: Retention, workspaces: Collection[str]) -> None:
        oldest_first = partial(_oldest_first, self._store, self._owner, workspaces)
        now = self._store.now()
        age = 0 if retention.keeps_all else retention.max_age
        excess = 0 if retention.max_bytes is None else sum(each.size for each in oldest_first()) - retention.max_bytes
        for footprint in oldest_first():
            expired = age is not None and footprint.updated_at <= now - age
            if not expired and excess <= 0:
                break
            if self.take(footprint):
                excess -= footprint.size
        self.flush()
        # Each deletion makes room for a larger one.
        retried, self._too_large = self._too_large, []
        for footprint in sorted(retried, key=lambda each: each.size):
            self.take(footprint)
            self.flush()
            if footprint in self._too_large:
                self.pruned.kept[footprint.id] = "The disk has too little room to delete it. Free some, and try again."

    def take(self, footprint: Footprint) -> bool:
        """Delete it, or queue it for `flush`. False if it stays."""
        session = self._store.get_session(self._owner, footprint.id)
        if session is None:
            self._lone_runs.append(footprint)
            if len(self._lone_runs) >= WALKED_ROWS:
                self.flush()
            return True
        if session.updated_at != footprint.updated_at:  # someone has gone on with it since it was listed
            return False
        if reason := self._reason_to_keep(session):
            self.pruned.kept[session.id] = reason
            return False
        try:
            if not self._delete(session):
                return False
        except StorageFull:
            self._too_large.append(footprint)
            return True
        except TurnlogError as refusal:
            if refusal.code not in (Code.BUSY, Code.CONFLICT):
                raise
            self.pruned.kept[session.id] = refusal.message
            return False
        self.pruned.sessions += 1
        self._count(footprint)
        return True

    def flush(self) -> None:
        due, self._lone_runs = self._lone_runs, []
        if due:
            self._delete_runs(due)

    def _delete_runs(self, due: list[Footprint]) -> None:
        by_id = {each.id: each for each in due}
        try:
            deleted = list(by_id) if self._dry_run else self._store.delete(self._owner, list(by_id))
        except StorageFull:
            if half := len(due) // 2:
                self._delete_runs(due[:half])
                self._delete_runs(due[half:])
            else:
                self._too_large += due
            return
        for run_id in deleted:
            self._count(by_id[run_id])

    def forget_deleted(self, files: SessionFiles) -> None:
        """Finish what a killed prune left: the files of sessions that are already gone from the store."""
        for note in sorted(files.notes.glob("*.json")):
            try:
                doomed = decode(_Doomed, note.read_bytes())
            except (FileNotFoundError, ValueError):
                note.unlink(missing_ok=True)
                continue
            if self._store.get_session(doomed.owner, doomed.session.id) is None:
                _forget(files, doomed.session, note)

    def _reason_to_keep(self, session: Session) -> str | None:
        if session.machine_id and session.id in self._with_jobs(session.machine_id):
            return "A request on its files has not finished."
        if run_id := self._needed_by.get(session.id):
            return f"{run_id} depends on it or reviews it, and has not ended."
        if self._files and session.machine_id == self._machine_id:
            return None  # `SessionFiles.deleting` decides
        if session.worktree or session.damaged:
            return "Its worktree may hold unapplied work. Prune on the machine that has it, or discard it first."
        return None

    @cached_property
    def _needed_by(self) -> dict[str, str]:
        """The sessions whose turns a live turn is to be told of, when it starts or is handed over, and that turn."""
        store, needed = self._store, {}
        for run in store.live_runs(self._owner):
            if run.trigger == Trigger.SUBAGENT and (turn := store.get_turn(self._owner, run.id)):
                dependencies = filter(None, (store.get_run(self._owner, run_id) for run_id in turn.depends_on))
                for session_id in filter(None, (turn.from_session_id, *(each.session_id for each in dependencies))):
                    needed[session_id] = run.id
        return needed

    def _with_jobs(self, machine_id: str) -> set[str]:
        """The ids of that machine's sessions that have an unfinished job.

        Another machine's jobs are read only once: this prune's own deletes pile up there, and if a session has got a
        job since, `add_job` refuses the delete.
        """
        if machine_id == self._machine_id or machine_id not in self._jobs:
            self._jobs[machine_id] = {
                job.session_id for job in self._store.open_jobs(self._owner, machine_id) if not job.reads_only
            }
        return self._jobs[machine_id]

    def _delete(self, session: Session) -> bool:
        files = self._files
        here = files and session.machine_id == self._machine_id
        with files.deleting(self._owner, session) if files and here else nullcontext():
            if self._dry_run or not self._delete_rows(session):
                return self._dry_run
        if files and self._has_files(session):
            crashpoints.reached("prune.deleted")
            _forget(files, session, files.note(session.id))
        return True

    def _has_files(self, session: Session) -> bool:
        return self._files is not None and bool(session.worktree or (self._files.state.sessions / session.id).exists())

    def _delete_rows(self, session: Session) -> bool:
        files = self._files
        # Only a delegated turn gives a session an access, or files.
        if self._store.shared and session.access and session.machine_id not in (None, self._machine_id):
            return self._delete_elsewhere(session)
        if not (files and self._has_files(session)):
            return bool(self._store.delete(self._owner, [session.id]))
        # The rows go first, since only that transaction can refuse a session that has just become live.
        # The note is what still names the files if this process dies in between.
        note = files.note(session.id)
        with suppress(OSError):  # a full disk is just when pruning must work
            write_synced(note, encode(_Doomed(self._owner, session)))
        crashpoints.reached("prune.noted")
        if not self._store.delete(self._owner, [session.id]):
            note.unlink(missing_ok=True)
            return False
        return True

    def _delete_elsewhere(self, session: Session) -> bool:
        """The job outlasts the rows, and has the session's own machine remove its files whenever that is there."""
        store, now = self._store, self._store.now()
        job = Job(
            id=new_id(Prefix.JOB, now),
            kind=JobKind.DELETE,
            machine_id=session.machine_id or "",
            session_id=session.id,
            created_at=now,
            client="prune",
            client_id="prune",
        )
        try:
            store.add_job(self._owner, job)
        except TurnlogError as error:
            if error.code not in (Code.BUSY, Code.NOT_FOUND):
                raise
            return False
        store.delete(self._owner, [session.id])  # unless that machine was quicker
        return True

    def _count(self, footprint: Footprint) -> None:
        self.pruned.runs += footprint.runs
        self.pruned.size += footprint.size
        self._on_deleted(footprint)


@dataclass(frozen=True, slots=True)
class _Doomed:
    owner: str
    session: Session


def _forget(files: SessionFiles, session: Session, note: Path) -> None:
    try:
        files.forget(session)
    except (OSError, TurnlogError) as error:
        logger.warning("The files of %s could not be removed, so the next prune tries again: %s", session.id, error)
    else:
        note.unlink(missing_ok=True)
