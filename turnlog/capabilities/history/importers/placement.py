"""What each turn of a log is to history: new, grown, known, turnlog's own or deleted, and where it belongs."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from enum import StrEnum
from itertools import chain

from turnlog.model.clock import DAY, MINUTE, SECOND, wall_clock
from turnlog.model.ids import Prefix, derived_id
from turnlog.model.records import Run
from turnlog.storage.contract import Store
from turnlog.storage.imports import Entry, Trace, digest, nearest, seal_of

from .conversion import Destination, arrival
from .corrections import Content
from .formats.base import Log
from .formats.turns import LoggedTurn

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

    def __init__(self, store: Store, destination: Destination, *, reparse: bool) -> None:
        self._store = store
        self._destination = destination
        self._owner = destination.owner
        self._reparse = reparse
        self._strict = bool(destination.exclude)
        """Whether a sub-agent needs its caller and a copy its original: those may have been excluded."""
        self._unsaved: dict[str, Entry] = {}
        self._saving: dict[str, Entry] = {}
        self._by_conversation: dict[str, list[Entry]] = defaultdict(list)
        self._stored: dict[str, Entry] = {}
        self._seals: Collection[str] = ()
        self._traces: list[Trace] = []
        self._deleted_until: dict[str, int] = {}
        self._provider, self._version = "", 0
        self._turns: Sequence[tuple[Log, LoggedTurn]] = ()
        self._withdrawn: set[str] = set()
        self._withdrawals: list[Entry] = []
        self.corrected: set[str] = set()
        """The ids of the runs that are replaced because their logs now read differently."""

    @property
    def withdrawn(self) -> int:
        return len(self._withdrawn)

    def hand_over(self) -> tuple[list[Entry], list[Entry]]:
        """The entries to store, and those whose runs are to be withdrawn. The previous ones must be stored by now."""
        withdrawals, self._withdrawals, self._turns = self._withdrawals, [], ()
        self._saving, self._unsaved = self._unsaved, {}
        self._by_conversation.clear()
        for entry in self._saving.values():
            self._by_conversation[entry.conversation].append(entry)
        return list(self._saving.values()), withdrawals

    def knows(self, log: Log, turn: LoggedTurn) -> bool:
        """Whether an earlier import found a turn to begin there."""
        return bool(self._store.imports.entries(self._owner, [digest(log.parser.provider, turn.key)]))

    def drop(self, log: Log, keys: Collection[str]) -> None:
        """Withdraw the runs that were made of these rows, which belong to no turn."""
        self._fetch(log, keys)
        for entry in filter(None, map(self._entry, keys)):
            if self._is_stale(entry) and not self._is_sealed(entry):
                self._withdraw(entry)

    def load(self, found: Sequence[tuple[Log, LoggedTurn]]) -> None:
        """Fetch what placing these turns needs. They were read first, so any run that wrote one is found."""
        self._turns, turns, imports = found, [turn for _, turn in found], self._store.imports
        self._fetch(found[0][0], {key for turn in turns for key in (*turn.keys, *turn.absorbed, turn.parent) if key})
        times = [turn.at for turn in turns]
        self._traces = imports.traces(self._owner, self._provider, min(times) - DAY, max(times) + DAY)
        self._deleted_until = imports.deleted_until(self._owner, {self._key(turn.session) for turn in turns})

    def _fetch(self, log: Log, names: Collection[str]) -> None:
        self._provider, self._version, imports = log.parser.provider, log.parser.version, self._store.imports
        self._stored = imports.entries(self._owner, set(map(self._key, names)))
        self._seals = imports.entries(self._owner, {seal_of(entry.run_id).key for entry in self._stored.values()})

    def place(self, log: Log, turn: LoggedTurn, unwanted: Placement | None, *, seen: bool) -> tuple[Placement, Entry]:
        """An `unwanted` turn is still recognised as turnlog's own, since later ones may follow it.

        `seen` says that an earlier version of the parser has read its rows.
        """
        key = self._key(turn.key)
        stale = [entry for entry in filter(None, map(self._entry, turn.absorbed)) if self._is_stale(entry, turn)]
        known = self._match(turn) or next(iter(stale), None)
        own = known if known and not known.merged else None
        stale = [entry for entry in stale if not own or entry.run_id != own.run_id]
        entry = Entry(
            key=key,
            conversation=self._key(turn.session),
            at=turn.at,
            run_id=own.run_id if own else derived_id(Prefix.RUN, turn.at, key),
            session_id=None,
            folder=turn.folder and digest(turn.folder),
            rows=turn.rows,
            version=self._version,
        )
        if own:
            placement, entry = self._known(log, turn, entry, own, stale, unwanted)
        elif known and not (turn.events or turn.outcome):  # a copy that ends before the rows that merged it
            placement, entry = Placement.KNOWN, known
        else:
            placement, entry = self._new(turn, entry, self._entry(turn.parent) or known, unwanted, seen=seen)
        if own and own.version < self._version and placement is Placement.UPDATED:
            self.corrected.add(entry.run_id)
        if placement not in (Placement.EXCLUDED, Placement.TOO_OLD):
            for name in turn.keys:
                self._keep(name, entry)
            if entry.delegated or (entry.version >= self._version and placement is not Placement.REDACTED):
                self._absorb(turn, entry, stale)
        return placement, entry

    def _match(self, turn: LoggedTurn) -> Entry | None:
        """The stored entry for this turn, if any.

        Copies of a turn can give one run several entries. This is the entry of the copy that the run was last made
        from.
        """
        found = list(filter(None, map(self._entry, (turn.key, *turn.aliases))))
        ending, parent = self._entry(turn.end_key), self._entry(turn.parent)
        # A run that began earlier and has the same last row held this turn too, when the two were read as one.
        lacks_start = turn.cut_off and not (ending and parent and parent.run_id == ending.run_id)
        if ending and (lacks_start or ending.deleted or ending.at >= turn.at):
            found.append(ending)
        same = [entry for entry in found if (entry.run_id, entry.merged) == (found[0].run_id, found[0].merged)]
        return max(same, key=lambda entry: (entry.version, entry.rows), default=None)

    def _is_stale(self, entry: Entry, heir: LoggedTurn | None = None) -> bool:
        """Whether the entry's run is to be withdrawn, now that its first row has proved to begin no turn.

        It is, if an older parser made it or it held nothing but that row.
        """
        imported = not (entry.delegated or entry.deleted or entry.merged)
        same = heir is None or entry.conversation == self._key(heir.session)
        return imported and same and (entry.version < self._version or entry.rows == 1)

    def _is_sealed(self, entry: Entry) -> bool:
        return seal_of(entry.run_id).key in self._seals

    def _absorb(self, turn: LoggedTurn, entry: Entry, stale: Sequence[Entry]) -> None:
        for each in stale:
            if not entry.deleted:
                self._withdraw(each)
        for name in turn.absorbed:
            if self._entry(name) is None:
                self._keep(name, replace(entry, merged=True))

    def _withdraw(self, entry: Entry) -> None:
        self._withdrawn.add(entry.run_id)
        self._withdrawals.append(entry)

    def _new(
        self, turn: LoggedTurn, entry: Entry, before: Entry | None, unwanted: Placement | None, *, seen: bool
    ) -> tuple[Placement, Entry]:
        if trace := None if turn.caller else self._claim(turn, entry):
            own = replace(entry, run_id=trace.run_id, session_id=trace.session_id, deleted=trace.deleted)
            return Placement.DELEGATED, replace(own, delegated=True)
        if turn.at <= self._deleted_until.get(entry.conversation, 0) or (seen and before and before.deleted):
            return Placement.DELETED, replace(entry, deleted=True)
        if unwanted:
            return unwanted, entry
        if before and self._still_holds(before, turn):
            placement = Placement.REDACTED if self._is_sealed(before) else Placement.KNOWN
            return placement, replace(before, merged=True)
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

    def _still_holds(self, entry: Entry, turn: LoggedTurn) -> bool:
        """Whether the entry's run, which an older parser made and is not corrected, includes this turn."""
        outdated = entry.version < self._version and not (entry.delegated or entry.deleted)
        run = self._store.get_run(self._owner, entry.run_id) if outdated else None
        return run is not None and run.created_at <= turn.at <= (run.finished_at or 0)

    def _known(
        self, log: Log, turn: LoggedTurn, entry: Entry, known: Entry, stale: Sequence[Entry], unwanted: Placement | None
    ) -> tuple[Placement, Entry]:
        if known.delegated or known.deleted:
            return Placement.DELEGATED if known.delegated else Placement.DELETED, known
        same = known.conversation == entry.conversation
        mere_end = known.key != entry.key and turn.cut_off
        # A sub-agent may begin with a copy of its caller's turns.
        if mere_end or (turn.caller and not same and not known.caller_run_id):
            return Placement.KNOWN, known
        if known.version < self._version and (stored := Content.stored(self._store, self._owner, known.run_id)):
            return self._correct(log, turn, entry, known, stale, stored, unwanted)
        entry = replace(
            entry, session_id=known.session_id, parent_run_id=known.parent_run_id, caller_run_id=known.caller_run_id
        )
        linked = self._linked(turn, entry)
        # A stale copy never shortens a run, though a newer importer may count the rows of a whole turn otherwise.
        whole = entry.rows == known.rows or (self._reparse and turn.outcome is not None)
        if not (entry.rows > known.rows or (same and whole and (self._reparse or linked != entry))):
            return Placement.KNOWN, known
        if any(map(self._is_sealed, (known, *stale))):
            return Placement.REDACTED, known
        return unwanted or Placement.UPDATED, linked

    def _correct(
        self,
        log: Log,
        turn: LoggedTurn,
        entry: Entry,
        known: Entry,
        stale: Sequence[Entry],
        stored: Content,
        unwanted: Placement | None,
    ) -> tuple[Placement, Entry]:
        """A turn whose run was made by an earlier version of the parser, which may have counted its rows otherwise."""
        run, rows = stored.run, known.rows + sum(each.rows - 1 for each in stale)
        its_log = (run.trigger_meta or {}).get("source") == self._destination.redactor.text(log.name)
        whole = its_log or entry.rows >= rows or (turn.outcome is not None and not stale)
        if not (entry.rows > rows or (known.conversation == entry.conversation and whole)):
            return Placement.KNOWN, known
        if any(map(self._is_sealed, (known, *stale))):
            return Placement.REDACTED, known
        if unwanted:
            return unwanted, entry
        entry = self._linked(turn, replace(entry, session_id=known.session_id))
        parent, caller = (None if link in self._withdrawn else link for link in (run.parent_run_id, run.caller_run_id))
        entry = replace(entry, parent_run_id=entry.parent_run_id or parent, caller_run_id=entry.caller_run_id or caller)
        if self._reparse:
            return Placement.UPDATED, entry
        now = self._content(log, turn, entry)
        if not stale and entry.parent_run_id == known.parent_run_id and now.reads_as(stored):
            return Placement.KNOWN, entry
        for earlier in (stored, *(Content.stored(self._store, self._owner, each.run_id) for each in stale)):
            if earlier and earlier.has_redactions and earlier.is_revealed_by([now, *self._within(earlier.run, entry)]):
                return Placement.REDACTED, known
        return Placement.UPDATED, entry

    def _within(self, run: Run, entry: Entry) -> list[Content]:
        """The later turns that may have been read as a part of this run."""
        return [
            self._content(log, turn, entry)
            for log, turn in self._turns
            if run.created_at < turn.at <= (run.finished_at or 0) and self._key(turn.session) == entry.conversation
        ]

    def _content(self, log: Log, turn: LoggedTurn, entry: Entry) -> Content:
        return Content.of(arrival(self._destination, log, turn, entry, replaces=True).update)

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
        entry = self._unsaved.get(key) or self._saving.get(key) or self._stored.get(key)
        return None if entry is None or entry.run_id in self._withdrawn else entry

    def _keep(self, name: str, entry: Entry) -> None:
        entry = replace(entry, key=self._key(name))
        if entry != self._entry(name):
            self._unsaved[entry.key] = entry
            self._by_conversation[entry.conversation].append(entry)

    def _near(self, conversation: str, at: int) -> Entry | None:
        stored = self._store.imports.entry_near(self._owner, conversation, at)
        entries = (*self._by_conversation.get(conversation, ()), stored)
        return nearest([entry for entry in entries if entry and entry.run_id not in self._withdrawn], at)
