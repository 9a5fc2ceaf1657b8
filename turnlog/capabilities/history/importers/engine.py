"""An import: read what has changed, turn by turn, and commit it in batches.

Each batch commits its runs with their entries, and a log's mark with or after its last turn. So a kill loses only
work that the next import does again.
"""

import gc
import json
import math
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from itertools import groupby

from turnlog.model.clock import wall_clock
from turnlog.model.limits import MIB
from turnlog.storage.contract import Store
from turnlog.storage.imports import Arrival, Mark, digest

from .conversion import Destination, arrival
from .formats import PARSERS
from .formats.base import Log, LogParser, NoLog, Reread, Unreadable
from .formats.turns import Bookmark, LoggedTurn
from .locations import File
from .placement import Placement, Placer
from .sources import logs_in
from .summary import Summary

_BATCH_TURNS = 500
_LARGEST_BATCH_BYTES = 32 * MIB
"""How far a batch may grow in order to keep together the turns that were once read as one."""
_GC_OBJECTS = 100_000
"""A batch is many objects and hardly any cycles, which the collector would otherwise search again and again."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ImportOptions:
    since: int | None = None
    providers: Collection[str] = ()
    dry_run: bool = False
    reparse: bool = False
    batch_bytes: int = 8 * MIB
    """Bytes of logs in a batch. Two batches are in memory at once, and other writers wait while one commits."""


@dataclass(frozen=True, slots=True)
class _Progress:
    """How far a log has been imported. It is stored in the log's `Mark`."""

    filters: str | None = None
    """A digest of the filters, if they kept a turn out. With other filters the log is read again."""
    bookmark: Bookmark | None = None
    check: str | None = None
    provider: str | None = None
    version: int = 0
    """That of the provider's parser."""

    @property
    def outdated(self) -> bool:
        parser = PARSERS.get(self.provider or "")
        return parser is None or self.version < parser.version

    @staticmethod
    def of(mark: Mark) -> "_Progress":
        try:
            fields = json.loads(mark.progress)
            bookmark = fields["bookmark"] and Bookmark(**fields["bookmark"])
            parser = fields.get("provider"), int(fields.get("version", 0))
            return _Progress(fields["filters"], bookmark, fields["check"], *parser)
        except (ValueError, KeyError, TypeError):  # it is damaged, and only saved reading the log from its start
            return _Progress()


def import_files(
    store: Store,
    destination: Destination,
    files: Sequence[File],
    options: ImportOptions,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Summary:
    """`progress` gets the bytes read and those to read. One import at a time may run on a machine."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_GC_OBJECTS)
    try:
        with ThreadPoolExecutor(1, "turnlog-import") as writer:
            return _Import(store, destination, options, progress, writer).run(files)
    finally:
        gc.set_threshold(*thresholds)


class _Import:
    def __init__(
        self,
        store: Store,
        destination: Destination,
        options: ImportOptions,
        progress: Callable[[int, int], None],
        writer: Executor,
    ) -> None:
        self._writer = writer
        self._committing: Future[None] | None = None
        self._store = store
        self._destination = destination
        self._options = options
        self._progress = progress
        self._summary = Summary(dry_run=options.dry_run)
        self._placer = Placer(store, destination, reparse=options.reparse)
        self._filters = digest(str(options.since), *sorted(map(str, destination.exclude)))
        self._marks = store.imports.marks(destination.owner, destination.machine_id)
        self._read_before: dict[str, float] = {}
        """For each log that an earlier version of its parser read, up to which offset."""
        self._dropped: list[tuple[Log, list[str]]] = []
        self._turns: list[tuple[Log, LoggedTurn]] = []
        self._finished: list[tuple[Log, Bookmark | None]] = []
        self._filtered: set[str] = set()
        self._batch_bytes = self._done = self._total = 0

    def run(self, files: Sequence[File]) -> Summary:
        began = wall_clock()
        logs = [log for file in {file.path: file for file in files}.values() for log in self._logs(file)]
        # Originals before their copies, and callers before their sub-agents.
        logs.sort(key=lambda log: (log.delegated, log.began, log.file.modified_ns, log.name))
        self._total = sum(log.size for log in logs)
        for log in logs:
            done = self._done
            if log.delegated and began < log.began <= wall_clock():
                continue  # the turn that called it may not have been read
            try:
                self._read(log)
            except (NoLog, OSError) as error:
                self._skip_file(log.name, error)
            self._done = done + log.size
            self._progress(self._done, self._total)
        self._commit()
        self._wait()
        return self._summary

    def _logs(self, file: File) -> Iterator[Log]:
        """The file's logs that have changed, and that the options do not leave out."""
        since, providers = self._options.since, self._options.providers
        if (since and file.modified_ns // 1_000_000 < since) or self._unchanged(file.path, file.stamp):
            return
        try:
            logs = logs_in(file)
        except (NoLog, OSError) as error:
            return self._skip_file(file.path, error)
        for log in logs:
            if (not providers or log.parser.provider in providers) and not self._unchanged(log.name, log.stamp):
                yield log

    def _unchanged(self, name: str, stamp: str) -> bool:
        mark = self._marks.get(digest(name))
        unchanged = mark is not None and mark.stamp == stamp and self._holds(_Progress.of(mark))
        self._summary.logs_unchanged += unchanged
        return unchanged

    def _holds(self, progress: _Progress) -> bool:
        """Whether the stored progress is still valid: neither the parser nor the filters have changed since."""
        return not (self._options.reparse or progress.outdated) and progress.filters in (None, self._filters)

    def _skip_file(self, name: str, error: Exception) -> None:
        if not isinstance(error, FileNotFoundError):  # the CLI has just cleaned it up
            self._summary.skip(name, None, getattr(error, "strerror", None) or str(error))

    def _read(self, log: Log) -> None:
        if (mark := self._marks.get(digest(log.name))) and _Progress.of(mark).outdated:
            size = File.size_in(mark.stamp) if log.seekable else 0
            self._read_before[log.name] = math.inf if mark.stamp == log.stamp else size
        start = self._bookmark(log)
        try:
            parser, turns = self._parse(log, start)
        except Reread:
            parser, turns = self._parse(log, start := None)
        if parser.messages and not turns and not start:
            raise NoLog(f"it has {log.parser.provider} messages, but no turn that turnlog understands")
        self._summary.logs_read += 1
        self._finished.append((log, (parser.bookmark or start) if log.seekable else None))

    def _bookmark(self, log: Log) -> Bookmark | None:
        if not log.seekable or (mark := self._marks.get(digest(log.name))) is None:
            return None
        last = _Progress.of(mark)
        if not last.bookmark or not self._holds(last):
            return None
        if last.filters:
            self._filtered.add(log.name)
        return last.bookmark if last.check == log.check(last.bookmark.offset) else None

    def _parse(self, log: Log, start: Bookmark | None) -> tuple[LogParser, int]:
        parser = log.parser(start.context if start else log.context, resumed=start is not None)
        parser.known_folders = list(map(str, (*self._destination.workspaces.values(), *self._destination.exclude)))
        turns, done, counted = 0, self._done, start.offset if start else 0
        skipped = Summary()  # kept apart, since the log may have to be read once more
        for parser.offset, parser.line, row in log.read(counted, start.line if start else 1):
            if isinstance(row, str):
                parser.gap = True
                skipped.skip(log.name, parser.line, row)
                continue
            try:
                parser.feed(row)
            except Unreadable as error:
                skipped.skip(log.name, parser.line, str(error))
            if parser.done:
                turns += self._take(log, parser, parser.offset - counted)
                counted = parser.offset
                self._progress(done + min(counted, log.size), self._total)
        parser.finish()
        turns += self._take(log, parser, max(parser.offset, log.size) - counted)
        for problem in skipped.problems.values():
            self._summary.skip(problem.file, problem.line, problem.reason, problem.count)
        return parser, turns

    def _take(self, log: Log, parser: LogParser, size: int) -> int:
        turns, parser.done = parser.done, []
        self._turns += ((log, turn) for turn in turns)
        if parser.dropped:
            self._dropped.append((log, parser.dropped))
            parser.dropped = []
        self._batch_bytes += size
        full = self._batch_bytes >= self._options.batch_bytes or len(self._turns) >= _BATCH_TURNS
        if full and (self._batch_bytes >= _LARGEST_BATCH_BYTES or not self._may_be_split_off(log, parser.turn)):
            self._commit()
        return len(turns)

    def _may_be_split_off(self, log: Log, turn: LoggedTurn | None) -> bool:
        return turn is not None and self._was_read(log, turn) and not self._placer.knows(log, turn)

    def _was_read(self, log: Log, turn: LoggedTurn) -> bool:
        return turn.bookmark.offset < self._read_before.get(log.name, 0)

    def _commit(self) -> None:
        arrivals: list[Arrival] = []
        for log, keys in self._dropped:
            self._placer.drop(log, keys)
        for _, group in groupby(self._turns, key=lambda found: found[0].parser.provider):
            found = list(group)
            self._placer.load(found)
            arrivals += filter(None, (self._place(log, turn) for log, turn in found))
        marks = list(self._new_marks())
        self._turns, self._dropped, self._finished, self._batch_bytes = [], [], [], 0
        self._summary.withdrawn = self._placer.withdrawn
        self._wait()
        if self._options.dry_run:
            return
        entries, withdrawals = self._placer.hand_over()
        if entries or arrivals or marks or withdrawals:
            # Reading goes on while the database commits. Any sooner, and the two threads would fight for the GIL.
            written, commit, destination = threading.Event(), self._store.imports.commit, self._destination
            self._committing = self._writer.submit(
                commit, destination.owner, destination.machine_id, arrivals, entries, marks, written.set, withdrawals
            )
            self._committing.add_done_callback(lambda _: written.set())
            written.wait()

    def _wait(self) -> None:
        if self._committing:
            self._committing.result()

    def _place(self, log: Log, turn: LoggedTurn) -> Arrival | None:
        unwanted = None
        if any(map(self._destination.excludes, (turn.folder, *turn.visited))):
            unwanted = Placement.EXCLUDED
        elif turn.at < (self._options.since or 0):
            unwanted = Placement.TOO_OLD
        placement, entry = self._placer.place(log, turn, unwanted, seen=self._was_read(log, turn))
        summary = self._summary
        if not turn.amends:
            summary.turns[placement] += 1
        if placement in (Placement.EXCLUDED, Placement.TOO_OLD):
            self._filtered.add(log.name)
        if placement is Placement.ADDED:
            summary.added_by_provider[log.parser.provider] += 1
            summary.tool_calls += len(turn.calls)
            summary.sessions.update(filter(None, [entry.session_id]))
        if self._options.dry_run or placement not in (Placement.ADDED, Placement.UPDATED):
            return None
        made = arrival(self._destination, log, turn, entry, replaces=placement is Placement.UPDATED)
        return replace(made, corrects=True) if entry.run_id in self._placer.corrected else made

    def _new_marks(self) -> Iterator[Mark]:
        for log, bookmark in self._finished:
            try:
                check = log.check(bookmark.offset) if bookmark else None
            except OSError:
                continue
            filters = self._filters if log.name in self._filtered else None
            progress = _Progress(filters, bookmark, check, log.parser.provider, log.parser.version)
            yield Mark(digest(log.name), log.stamp, json.dumps(asdict(progress)))
