"""A turn of a log becomes a run, through the recorder that live turns use."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path, PurePath

from turnlog.model.calls.commits import printed_commits
from turnlog.model.dialects.fields import total_usage
from turnlog.model.events import CANCELLED, Called, Reported
from turnlog.model.records import Native, Run, Session, Trigger
from turnlog.model.states import RunStatus, is_live
from turnlog.model.updates import RunUpdate
from turnlog.storage.folders import real_path
from turnlog.storage.imports import Arrival, Entry

from ..record.receipts import receipt_of
from ..record.recorder import Recorder
from ..redaction.redactor import Redactor, storable
from .formats.base import Log
from .formats.turns import LoggedTurn

_FOLDER_CHARS = 4096


@dataclass(frozen=True, slots=True, kw_only=True)
class Destination:
    """The history that imported runs go to, and this machine's settings for them."""

    owner: str
    machine_id: str
    redactor: Redactor
    workspaces: Mapping[str, Path] = field(default_factory=dict)
    exclude: Sequence[Path] = ()
    resume_command: Callable[[str, Native, str | None], str | None] | None = None
    """Gives the command that resumes a conversation, from its provider, its ids and its folder."""

    def workspace_of(self, folder: str | None) -> str | None:
        holding = [(len(path.parts), name) for name, path in self.workspaces.items() if _inside(folder, path)]
        return max(holding)[1] if holding else None

    def excludes(self, folder: str | None) -> bool:
        """An unknown folder counts as excluded. Case is ignored, since the file system may ignore it."""
        return any(folder is None or _inside(folder, path, str.casefold) for path in self.exclude)


@lru_cache(maxsize=4096)
def _inside(folder: str | None, above: Path, fold: Callable[[str], str] = str) -> bool:
    if not folder or not PurePath(folder).is_absolute():
        return False
    folder = storable(folder)[:_FOLDER_CHARS]
    spellings: tuple[Callable[[str], str], ...] = (os.path.normpath, lambda path: str(real_path(path)))
    return any(PurePath(fold(spell(folder))).is_relative_to(fold(spell(str(above)))) for spell in spellings)


def arrival(destination: Destination, log: Log, turn: LoggedTurn, entry: Entry, *, replaces: bool) -> Arrival:
    provider, folder = log.parser.provider, turn.folder and storable(turn.folder)[:_FOLDER_CHARS]
    run = Run(
        id=entry.run_id,
        status=RunStatus.RUNNING,
        trigger=Trigger.IMPORT,
        trigger_meta={"source": destination.redactor.text(log.name), "line": turn.bookmark.line},
        created_at=turn.at,
        started_at=turn.at,
        untimed=not turn.timed,
        shared_usage=total_usage(turn.shared_usage),
        session_id=entry.session_id,
        parent_run_id=entry.parent_run_id,
        caller_run_id=entry.caller_run_id,
        provider=provider,
        workspace=destination.workspace_of(folder),
        folder=folder,
        machine_id=destination.machine_id,
    )
    ended_at = turn.last_at if turn.timed else turn.at
    recorder = Recorder(run, destination.redactor, lambda: ended_at, opened=True, prompt=turn.prompt)
    for event in turn.events:
        recorder.feed(replace(event, at=None) if turn.false_times and isinstance(event, Called) else event)
    path = log.file.path if log.parser.file_per_session else None
    native = None if turn.caller else Native(turn.session, path, turn.turn_id, turn.checkpoint)
    recorder.feed(Reported(model=turn.model, usage=turn.total(), native=native))
    outcome = turn.outcome or CANCELLED
    receipt = receipt_of(recorder.calls, recorder.ended_calls)
    if recorder.warnings:
        receipt = replace(receipt, warnings=(*receipt.warnings, *recorder.warnings))
    update = _with_known_durations(recorder.finish(outcome, receipt, ended_at), turn)
    update = _with_commits(update)
    if entry.session_id is None:
        return Arrival(update, None, replaces)
    leaf = None if turn.caller else run.id
    command = (
        destination.resume_command(provider, update.native, folder)
        if destination.resume_command and update.native
        else None
    )
    session = Session(
        id=entry.session_id,
        created_at=turn.at,
        updated_at=ended_at,
        provider=provider,
        title=update.opened.title if update.opened else None,
        workspace=run.workspace,
        machine_id=destination.machine_id,
        folder=folder,
        revision=1,
        active_run_id=leaf,
        last_run_id=leaf,
        last_run_status=outcome.status if leaf else None,
        resume_command=command,
    )
    return Arrival(update, session, replaces)


def _with_commits(update: RunUpdate) -> RunUpdate:
    """With no snapshots, a commit is known by what git printed."""
    assert update.end and update.end.receipt
    commits = dict.fromkeys(commit for each in update.calls for commit in printed_commits(each.call, each.result))
    end = replace(update.end, receipt=replace(update.end.receipt, commits=tuple(commits)))
    return replace(update, end=end)


def _with_known_durations(update: RunUpdate, turn: LoggedTurn) -> RunUpdate:
    """A call has an end time only if the log has true times for its start and its end, in that order."""
    began: dict[str, int | None] = {}
    timed: dict[str, bool] = {}
    for event in turn.events:
        if isinstance(event, Called):
            start = began.setdefault(event.key, event.at if is_live(event.status) and not turn.false_times else None)
            if not is_live(event.status):
                timed.setdefault(event.key, bool(start and event.at and start <= event.at))
    if all(timed.values()):
        return update
    calls = list(update.calls)
    for place, key in enumerate(began):
        if not timed.get(key):
            calls[place] = replace(calls[place], call=replace(calls[place].call, finished_at=None))
    return replace(update, calls=tuple(calls))
