"""The part of the Store contract that importers use. Its methods block, and are atomic, like the rest.

Three things are remembered. A `Mark` says how far a source was read, and only saves work. An `Entry` says which run
a turn of a CLI's log became, and outlives that run. A `Trace` is what is known of a turn that turnlog ran itself.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from turnlog.model.records import Run, Session, Trigger
from turnlog.model.updates import RunUpdate


def digest(*words: str) -> str:
    """A key that holds none of the words' text, since keys are kept after history is deleted."""
    return hashlib.blake2b("\0".join(words).encode(errors="surrogatepass"), digest_size=16).hexdigest()


@dataclass(frozen=True, slots=True)
class Mark:
    source: str
    """The digest of its path."""
    stamp: str
    """Changes whenever the source does."""
    progress: str
    """Where the importer goes on from, in a format of its own."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    key: str
    """The same for every copy of the turn."""
    conversation: str
    """The digest of the provider and its own session id."""
    at: int
    run_id: str
    session_id: str | None
    parent_run_id: str | None = None
    caller_run_id: str | None = None
    delegated: bool = False
    """Whether turnlog ran the turn itself."""
    folder: str | None = None
    """As a digest."""
    rows: int = 0
    """How many of the turn's rows the log held."""
    version: int = 0
    """That of the parser that read it."""
    merged: bool = False
    """Whether the run is another turn's, and holds this one's rows too."""
    deleted: bool = False
    """Whether the run is gone. It is found out on reading, and never stored."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Trace:
    """What matches a run to a turn in its CLI's log: the conversation, the folder and the times."""

    run_id: str
    session_id: str | None
    provider: str
    conversation: str | None
    turn_id: str | None
    folder: str
    """As a digest."""
    began: int
    ended: int | None
    delegated: bool
    deleted: bool = False

    @property
    def until(self) -> int:
        """The latest time that surely lies in its turn. One that turnlog ran may have been ended long afterwards."""
        return self.began if self.delegated else max(self.began, self.ended or 0)


@dataclass(frozen=True, slots=True)
class Arrival:
    """An imported run: one update that both opens and ends it, and the session as it would be with that run alone."""

    update: RunUpdate
    session: Session | None
    replaces: bool
    corrects: bool = False
    """Whether the run that it replaces was misread, so that what its session took from that may be wrong."""


class ImportStore(ABC):
    @abstractmethod
    def marks(self, owner: str, machine_id: str) -> dict[str, Mark]:
        """By source."""

    @abstractmethod
    def entries(self, owner: str, keys: Collection[str]) -> dict[str, Entry]:
        """By key."""

    @abstractmethod
    def entry_near(self, owner: str, conversation: str, at: int) -> Entry | None:
        """The conversation's last entry at or before `at`, or else its first."""

    @abstractmethod
    def traces(self, owner: str, provider: str, since: int, until: int) -> list[Trace]:
        """Of the provider's delegated runs, live and deleted ones too, that were created in this span."""

    @abstractmethod
    def deleted_until(self, owner: str, conversations: Collection[str]) -> dict[str, int]:
        """For each conversation that lost runs, the latest `until` of their traces."""

    @abstractmethod
    def commit(
        self,
        owner: str,
        machine_id: str,
        arrivals: Sequence[Arrival],
        entries: Sequence[Entry],
        marks: Sequence[Mark],
        written: Callable[[], None] = lambda: None,
        withdrawals: Sequence[Entry] = (),
    ) -> None:
        """Store the runs, in order, and add or replace the entries and marks.

        A run that `replaces` takes the place of the one with its id, and is dropped if that is gone. Any other is
        dropped if its id is taken. A missing session is added, and each changes as `joined` says.

        The runs of `withdrawals` are then removed with their entries, and leave no trace. Their sessions, and those
        of runs that `corrects`, change as `corrected` says.

        It may call `written` once only the database's own work is left, so that the caller can go on meanwhile.
        """


def seal_of(run_id: str) -> Entry:
    """An entry that stops imports from replacing a redacted run, whose log still holds the removed text."""
    key = digest("sealed", run_id)
    return Entry(key=key, conversation=key, at=0, run_id=run_id, session_id=None)


def trace_of(run: Run) -> Trace | None:
    """`None` for a run that no CLI's log can hold."""
    delegated = run.trigger == Trigger.SUBAGENT
    began = run.dispatched_at if delegated else run.created_at
    if run.provider is None or began is None or not (delegated or (run.trigger == Trigger.IMPORT and run.native)):
        return None
    return Trace(
        run_id=run.id,
        session_id=run.session_id,
        provider=run.provider,
        conversation=digest(run.provider, run.native.session_id) if run.native else None,
        turn_id=run.native.turn_id if run.native else None,
        folder=digest(run.folder or ""),
        began=began,
        ended=run.finished_at,
        delegated=delegated,
    )


def remains(runs: Iterable[Run]) -> list[Trace]:
    """What a store keeps of the runs that it deletes, so that no import brings them back."""
    traces = sorted(filter(None, map(trace_of, runs)), key=lambda trace: trace.began)
    # Imported runs have their entries, so the last of each conversation is enough.
    kept = {trace.run_id if trace.delegated else trace.conversation: trace for trace in traces}
    return [replace(trace, deleted=True) for trace in kept.values()]


def joined(session: Session | None, alone: Session, leaf_at: int | None) -> Session:
    """A session with one more imported run, given its leaf's `created_at`.

    The run becomes the leaf unless it is a sub-agent's, an older turn, or a turn is live. The oldest gives the title
    and, unless a client started the session, its workspace.
    """
    if session is None:
        return alone
    retitles = alone.active_run_id and alone.title and (alone.created_at <= session.created_at or not session.title)
    workspace = alone.workspace if alone.folder == session.folder else None
    moves = workspace and not session.client_id and alone.created_at <= session.created_at
    session = replace(
        session,
        title=alone.title if retitles else session.title,
        workspace=workspace if moves else session.workspace or workspace,
        created_at=min(session.created_at, alone.created_at),
        updated_at=max(session.updated_at, alone.updated_at),
    )
    if alone.active_run_id is None or session.live_run_id is not None:
        return session
    if alone.active_run_id == session.active_run_id:
        last = session.last_run_id == alone.last_run_id
        return replace(session, last_run_status=alone.last_run_status if last else session.last_run_status)
    if leaf_at is not None and alone.created_at < leaf_at:
        return session
    return replace(
        session,
        provider=alone.provider,
        revision=session.revision + 1,
        active_run_id=alone.active_run_id,
        last_run_id=alone.last_run_id,
        last_run_status=alone.last_run_status,
        resume_command=alone.resume_command or session.resume_command,
    )


def sessions_to_correct(arrivals: Iterable[Arrival], withdrawn: Mapping[str, Run]) -> set[str]:
    misread = {arrival.session.id for arrival in arrivals if arrival.corrects and arrival.session}
    return misread | {run.session_id for run in withdrawn.values() if run.session_id}


def corrected(session: Session, runs: Iterable[Run], withdrawn: Mapping[str, Run]) -> tuple[Session | None, list[Run]]:
    """A session as its remaining runs show it, or `None` if it has none, and those runs whose links change.

    What followed a withdrawn run, or was called by it, goes to the run before that. What turnlog's own runs gave the
    session stays.
    """

    def heir(run_id: str | None) -> str | None:
        for _ in withdrawn:
            run_id = withdrawn[run_id].parent_run_id if run_id and run_id in withdrawn else run_id
        return run_id

    kept = {run.id: run for run in sorted(runs, key=lambda run: (run.created_at, run.id))}
    if not kept:
        return None, []
    changed = [
        replace(run, parent_run_id=heir(run.parent_run_id), caller_run_id=heir(run.caller_run_id))
        for run in kept.values()
        if run.parent_run_id in withdrawn or run.caller_run_id in withdrawn
    ]
    imported = [run for run in kept.values() if run.trigger == Trigger.IMPORT]
    turns = [run for run in imported if run.caller_run_id is None]

    def newest(run_id: str | None) -> Run | None:
        run = kept.get(heir(run_id) or "")
        return turns[-1] if turns and (run is None or run.trigger == Trigger.IMPORT) else run

    if imported and imported[0] is next(iter(kept.values())):
        title = next((run.title for run in kept.values() if run.title and run.caller_run_id is None), None)
        session = replace(session, title=title, created_at=imported[0].created_at)
    if len(imported) == len(kept):
        session = replace(session, updated_at=max(run.finished_at or run.created_at for run in imported))
    leaf, last = newest(session.active_run_id), newest(session.last_run_id)
    if session.live_run_id:  # its turn decides what comes next
        return replace(session, active_run_id=heir(session.active_run_id)), changed
    leaf_id = leaf.id if leaf else None
    session = replace(session, active_run_id=leaf_id, revision=session.revision + (leaf_id != session.active_run_id))
    last = last or list(kept.values())[-1]
    return replace(session, last_run_id=last.id, last_run_status=last.status), changed


def nearest(entries: Collection[Entry], at: int) -> Entry | None:
    """The last at or before `at`, or else the first."""
    return min(entries, key=lambda entry: (entry.at > at, abs(entry.at - at)), default=None)
