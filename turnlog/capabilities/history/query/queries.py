"""Every read of history, for tools, `Logbook`, commands and pages alike. All methods block."""

import time
from collections.abc import Callable, Sequence
from datetime import UTC, tzinfo

from turnlog.model.access import Caller, Scope
from turnlog.model.filters import ANY_OF, RUN_FILTERS
from turnlog.model.records import Part
from turnlog.model.spending.prices import NO_PRICES, Prices
from turnlog.storage.contract import Store

from ..record.publication import Publisher
from ..redaction.redactor import Redactor
from . import details, ids, listings
from .arguments import GetArguments, ListArguments, ListToolCallsArguments
from .blame.answers import Blame, blame
from .overlay import Overlay
from .replies.hints import Hints
from .replies.shapes import CallsReply, GetReply, ListReply, OperationReply
from .sources import NotYet, ServerInfo, Sources, Workspaces
from .subscriptions import SLOW_POLL_SECONDS, subscribed
from .texts import diff_pages, parts, text_pages
from .texts.session_diffs import DiffFinder, RefreshDiff, cannot_look
from .transcripts import turns


class Queries:
    def __init__(
        self,
        store: Store,
        publisher: Publisher | None,
        redactor: Redactor,
        *,
        zone: tzinfo = UTC,
        prefix: str = "",
        server: ServerInfo | None = None,
        before_read: Callable[[], None] = lambda: None,
        flush_log: Callable[[str], bool] = lambda run_id: False,
        refresh_diff: RefreshDiff = cannot_look,
        prices: Prices = NO_PRICES,
        workspaces: Workspaces | None = None,
    ) -> None:
        """`publisher` has the ends that the store may lack, and `prefix` is that of the tools' names in hints.

        A process that records can show its own latest events: all of them with `before_read`, or with `flush_log`
        only those of a run whose log is read to its end. That one says whether it committed anything. Without
        `refresh_diff`, a worktree's diff is the last known one. Without `workspaces`, there is no blame.
        """
        self.store = store
        self.zone = zone
        self.rows = Overlay(store, publisher)
        self._diffs = DiffFinder(self.rows, store, refresh_diff)
        self._sources = Sources(self.rows, store, redactor, zone, Hints(prefix), server, flush_log, prices, workspaces)
        self._before_read = before_read

    def list_runs(self, caller: Caller, arguments: ListArguments) -> ListReply:
        return listings.list_runs(self._for(caller, "list runs"), caller, arguments)

    def run_values(self, caller: Caller) -> dict[str, list[str]]:
        """For each field that `list` filters by a free name, all the names that the history has."""
        fields = [
            each.field for each in RUN_FILTERS.values() if each.kind is ANY_OF and each.field and not each.choices
        ]
        return self._for(caller, "list runs").store.run_values(caller.owner, fields)

    def list_tool_calls(self, caller: Caller, arguments: ListToolCallsArguments) -> CallsReply:
        return listings.list_tool_calls(self._for(caller, "list tool calls"), caller, arguments)

    def blame(self, caller: Caller, workspaces: Sequence[str], path: str, line: int | None = None) -> Blame:
        """Of one line, or of all. It holds the file's own text, which is not redacted."""
        return blame(self._for(caller, "list runs"), caller, workspaces, path, line)

    def list_sessions(
        self, caller: Caller, workspaces: Sequence[str], limit: int, cursor: str | None, max_chars: int
    ) -> OperationReply:
        """Newest first. Without `history:read`, the caller's own."""
        head = OperationReply(operation="list")
        return listings.list_sessions(self._current(), caller, workspaces, limit, cursor, max_chars, head)

    def get(self, caller: Caller, arguments: GetArguments) -> GetReply:
        """It waits on this thread for up to `waitSeconds`."""
        deadline = time.monotonic() + arguments.wait_seconds
        if not isinstance(reply := self.try_get(caller, arguments, arguments.wait_seconds > 0), NotYet):
            return reply
        with subscribed(self.store) as changes:
            while isinstance(reply := self.try_get(caller, arguments, time.monotonic() < deadline), NotYet):
                changes.wait(min(deadline - time.monotonic(), SLOW_POLL_SECONDS))
        return reply

    def try_get(self, caller: Caller, arguments: GetArguments, may_wait: bool) -> GetReply | NotYet:
        """One attempt at `get`, for a caller that does its own waiting."""
        sources = self._current()
        arguments = ids.with_whole_ids(sources, caller, arguments)
        if arguments.part:
            page = parts.get_part(sources, self._diffs, caller, arguments, may_wait)
            return page if isinstance(page, NotYet) else page.reply
        return details.get(sources, caller, arguments, may_wait)

    def part_page(self, caller: Caller, arguments: GetArguments) -> parts.PartPage:
        """`get` with `part`, for a surface that words its own advice. It does not wait."""
        sources = self._current()
        page = parts.get_part(sources, self._diffs, caller, ids.with_whole_ids(sources, caller, arguments), False)
        assert not isinstance(page, NotYet)
        return page

    def whole_id(self, caller: Caller, typed: str) -> str:
        return ids.whole_id(self._sources, caller, typed)

    def try_show_turn(
        self, caller: Caller, run_id: str, max_chars: int, head: OperationReply, note: str | None, may_wait: bool
    ) -> OperationReply | NotYet:
        """`head`, `session`, `run` and `next`, which begins with `note`. The caller's right to it is not checked."""
        return details.show_turn(self._current(), caller, run_id, max_chars, head, note, may_wait)

    def whole_run(self, caller: Caller, run_id: str, chars: int) -> text_pages.WholeRun:
        return text_pages.whole_run(self._for(caller, "read history"), caller, run_id, chars)

    def turn_page(self, caller: Caller, session_id: str, span: turns.TurnRange = turns.LATEST) -> turns.TurnPage:
        return turns.turn_page(self._current(), caller, session_id, span)

    def surroundings(self, caller: Caller, run_id: str) -> turns.Surroundings:
        return turns.surroundings(self._for(caller, "read history"), caller, run_id)

    def same_task(self, caller: Caller, session_id: str) -> listings.SameTask:
        return listings.same_task(self._current(), caller, session_id)

    def text_page(
        self,
        caller: Caller,
        subject_id: str,
        part: Part,
        size: int,
        start: int | None = None,
        end: int | None = None,
        diff_id: str | None = None,
    ) -> text_pages.TextPage | None:
        sources = self._for(caller, "read history")
        return text_pages.text_page(sources, self._diffs, caller, subject_id, part, size, start, end, diff_id)

    def diff_page(
        self,
        caller: Caller,
        subject_id: str,
        start: int = 0,
        path: str | None = None,
        diff_id: str | None = None,
        *,
        recent: bool = False,
        outline: bool = False,
    ) -> diff_pages.DiffPage | None:
        """With `recent`, a worktree's diff of a few seconds ago will do. `outline` reads the whole patch."""
        sources = self._for(caller, "read history")
        return diff_pages.diff_page(sources, self._diffs, caller, subject_id, start, path, diff_id, recent, outline)

    def _for(self, caller: Caller, to: str) -> Sources:
        caller.require(Scope.HISTORY_READ, to)
        return self._current()

    def _current(self) -> Sources:
        self._before_read()
        return self._sources
