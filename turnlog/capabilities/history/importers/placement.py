"""What each turn of a log is to history: new, grown, known, turnlog's own or deleted, and where it belongs."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from enum import StrEnum
from itertools import chain

from turnlog.model.clock import DAY, MINUTE, SECOND, wall_clock
from turnlog.model.ids import Prefix, derived_id
from turnlog.storage.contract import Store
from turnlog.storage.imports import Entry, Trace, digest, nearest, seal_of

from .formats.base import LoggedTurn

_PROMPT_DELAY = 10 * MINUTE
"""The longest that a CLI may take to log a prompt that it was sent."""
_SHARED_CLOCK_ERROR = SECOND // 4


class Placement(StrEnum):
    ADDED = "added"
    UPDATED = "updated"
    KNOWN = "known"
    DELEGATED = "delegated"
    DELETED = "deleted"
    REDACTED = "redacted"
    EXCLUDED = "excluded"
    TOO_OLD = "tooOld"


class Placer:
    """The stored entries, with those of this import laid over them. It only reads the store."""

    def __init__(self, store: Store, owner: str, *, reparse: bool, strict: bool) -> None:
        """With `strict`, a sub-agent needs its caller and a copy its original: those may have been excluded."""
        self._store = store
        self._owner = owner
        self._reparse = reparse
        self._strict = strict
        self._unsaved: dict[str, Entry] = {}
        self._saving: dict[str, Entry] = {}
        self._by_conversation: dict[str, list[Entry]] = defaultdict(list)
        self._stored: dict[str, Entry] = {}
        self._seals: Collection[str] = ()
        self._traces: list[Trace] = []
        self._deleted_until: dict[str, int] = {}
        self._provider = ""

    def hand_over(self) -> list[Entry]:
        """Return the new entries to store. Those from the previous call must have been stored by now."""
        self._saving, self._unsaved = self._unsaved, {}
        self._by_conversation.clear()
        for entry in self._saving.values():
            self._by_conversation[entry.conversation].append(entry)
        return list(self._saving.values())

    def load(self, provider: str, turns: Sequence[LoggedTurn]) -> None:
        """Fetch what placing these turns needs. They were read first, so any run that wrote one is found."""
        self._provider, imports = provider, self._store.imports
        keys = {self._key(key) for turn in turns for key in (turn.key, *turn.aliases, turn.parent) if key}
        self._stored = imports.entries(self._owner, keys)
        self._seals = imports.entries(self._owner, {seal_of(entry.run_id).key for entry in self._stored.values()})
        times = [turn.at for turn in turns]
        self._traces = imports.traces(self._owner, provider, min(times) - DAY, max(times) + DAY)
        self._deleted_until = imports.deleted_until(self._owner, {self._key(turn.session) for turn in turns})

    def place(self, turn: LoggedTurn, unwanted: Placement | None) -> tuple[Placement, Entry]:
        """An `unwanted` turn is still recognised as turnlog's own, since later ones may follow it."""
        key = self._key(turn.key)
        known = next(filter(None, map(self._entry, (turn.key, *turn.aliases))), None)
        entry = Entry(
            key=key,
            conversation=self._key(turn.session),
            at=turn.at,
            run_id=known.run_id if known else derived_id(Prefix.RUN, turn.at, key),
            session_id=None,
            folder=turn.folder and digest(turn.folder),
            rows=turn.rows,
        )
        if known is None:
            placement, entry = self._new(turn, entry, unwanted)
        else:
            placement, entry = self._known(turn, entry, known, unwanted)
        if placement not in (Placement.EXCLUDED, Placement.TOO_OLD):
            for name in (turn.key, *turn.aliases):
                self._keep(name, entry)
        return placement, entry

    def _new(self, turn: LoggedTurn, entry: Entry, unwanted: Placement | None) -> tuple[Placement, Entry]:
        if trace := None if turn.caller else self._claim(turn, entry):
            own = replace(entry, run_id=trace.run_id, session_id=trace.session_id, deleted=trace.deleted)
            return Placement.DELEGATED, replace(own, delegated=True)
        if turn.at <= self._deleted_until.get(entry.conversation, 0):
            return Placement.DELETED, replace(entry, deleted=True)
        if unwanted:
            return unwanted, entry
        if turn.copied and self._strict:
            return Placement.EXCLUDED, entry
        if turn.caller:
            caller = self._near(self._key(turn.caller), turn.at)
            if caller and caller.delegated:  # all that happened inside such a turn was recorded then
                return Placement.DELEGATED, replace(caller, conversation=entry.conversation, at=turn.at)
            if caller and caller.deleted:
                return Placement.DELETED, replace(entry, deleted=True)
            if caller is None and self._strict:
                return Placement.EXCLUDED, entry
        return Placement.ADDED, self._linked(turn, entry)

    def _known(
        self, turn: LoggedTurn, entry: Entry, known: Entry, unwanted: Placement | None
    ) -> tuple[Placement, Entry]:
        if known.delegated or known.deleted:
            return Placement.DELEGATED if known.delegated else Placement.DELETED, known
        same = known.conversation == entry.conversation
        mere_end = known.key != entry.key and turn.prompt is None
        # A sub-agent may begin with a copy of its caller's turns.
        if mere_end or (turn.caller and not same and not known.caller_run_id):
            return Placement.KNOWN, known
        entry = replace(
            entry, session_id=known.session_id, parent_run_id=known.parent_run_id, caller_run_id=known.caller_run_id
        )
        linked = self._linked(turn, entry)
        # A stale copy never shortens a run, though a newer importer may count the rows of a whole turn otherwise.
        whole = entry.rows == known.rows or (self._reparse and turn.outcome is not None)
        if not (entry.rows > known.rows or (same and whole and (self._reparse or linked != entry))):
            return Placement.KNOWN, known
        if seal_of(known.run_id).key in self._seals:
            return Placement.REDACTED, known
        return unwanted or Placement.UPDATED, linked

    def _linked(self, turn: LoggedTurn, entry: Entry) -> Entry:
        """Fill in the entry's missing session, parent and caller, as far as they are in history."""
        parent = self._entry(turn.parent)
        if parent and (parent.deleted or parent.run_id == entry.run_id or parent.at > turn.at):
            parent = None
        if turn.caller:
            parent = parent if parent and parent.conversation == entry.conversation else None
            caller = None if entry.caller_run_id else self._near(self._key(turn.caller), turn.at)
            if caller and not caller.deleted:
                entry = replace(entry, caller_run_id=caller.run_id, session_id=caller.session_id)
        elif entry.session_id is None:
            entry = replace(entry, session_id=self._session(turn, entry, parent))
        if parent and entry.parent_run_id is None and parent.session_id == entry.session_id:
            entry = replace(entry, parent_run_id=parent.run_id)
        return entry

    def _session(self, turn: LoggedTurn, entry: Entry, parent: Entry | None) -> str:
        """A fork into another folder has a session of its own, since a session is resumed in one folder."""
        nearby = (self._near(self._key(session), turn.at) for session in (turn.session, turn.origin) if session)
        for near in filter(None, chain([parent], nearby)):
            moved = near.conversation != entry.conversation and near.folder and entry.folder not in (None, near.folder)
            if near.session_id and not near.deleted and not moved:
                return near.session_id
        return derived_id(Prefix.SESSION, turn.at, entry.key)

    def _claim(self, turn: LoggedTurn, entry: Entry) -> Trace | None:
        """The run that turnlog itself started and that wrote this turn, if there is one."""
        if not self._traces:
            return None
        if turn.turn_id and (named := next((t for t in self._traces if t.turn_id == turn.turn_id), None)):
            return named
        # Otherwise it is the first turn after the run's dispatch, in the run's own conversation where that is known.
        at, error = turn.at, 0
        if self._store.shared:
            at, error = at + self._store.now() - wall_clock(), _SHARED_CLOCK_ERROR
        before, folder = self._entry(turn.parent), digest(turn.folder or "")
        candidates = [
            trace
            for trace in self._traces
            if trace.began - error <= at <= min(trace.began + _PROMPT_DELAY, trace.ended or at) + error
            and (turn.copied or not (trace.turn_id and turn.turn_id))
            and not (before and before.run_id == trace.run_id)
            and (
                trace.conversation == entry.conversation
                or (trace.folder == folder and (turn.copied or trace.conversation is None))
            )
        ]
        return max(candidates, key=lambda trace: (trace.conversation == entry.conversation, trace.began), default=None)

    def _key(self, name: str) -> str:
        return digest(self._provider, name)

    def _entry(self, name: str | None) -> Entry | None:
        key = self._key(name) if name else ""
        return self._unsaved.get(key) or self._saving.get(key) or self._stored.get(key)

    def _keep(self, name: str, entry: Entry) -> None:
        entry = replace(entry, key=self._key(name))
        if entry != self._entry(name):
            self._unsaved[entry.key] = entry
            self._by_conversation[entry.conversation].append(entry)

    def _near(self, conversation: str, at: int) -> Entry | None:
        stored = self._store.imports.entry_near(self._owner, conversation, at)
        return nearest([*self._by_conversation.get(conversation, ()), *filter(None, [stored])], at)
