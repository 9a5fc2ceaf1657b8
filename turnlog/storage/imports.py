"""The part of the Store contract that importers use. Its methods block, and are atomic, like the rest.

Three things are remembered. A `Mark` says how far a source was read, and only saves work. An `Entry` says which run
a turn of a CLI's log became, and outlives that run. A `Trace` is what is known of a turn that turnlog ran itself.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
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


@dataclass(frozen=True, slots=True)
class Arrival:
    """An imported run: one update that both opens and ends it, and the session as it would be with that run alone."""

    update: RunUpdate
    session: Session | None
    replaces: bool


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
        """For each conversation that lost runs, when the last of those began."""

    @abstractmethod
    def commit(
        self,
        owner: str,
        machine_id: str,
        arrivals: Sequence[Arrival],
        entries: Sequence[Entry],
        marks: Sequence[Mark],
        written: Callable[[], None] = lambda: None,
    ) -> None:
        """Store the runs, in order, and add or replace the entries and marks.

        A run that `replaces` takes the place of the one with its id, and is dropped if that is gone. Any other is
        dropped if its id is taken. A missing session is added, and each changes as `joined` says.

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

    The run becomes the leaf unless it is a sub-agent's, an older turn, or a turn is live. The oldest gives the title.
    """
    if session is None:
        return alone
    retitles = alone.active_run_id and alone.title and (alone.created_at <= session.created_at or not session.title)
    session = replace(
        session,
        title=alone.title if retitles else session.title,
        workspace=session.workspace or (alone.workspace if alone.folder == session.folder else None),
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


def nearest(entries: Collection[Entry], at: int) -> Entry | None:
    """The last at or before `at`, or else the first."""
    return min(entries, key=lambda entry: (entry.at > at, abs(entry.at - at)), default=None)
