"""What every read needs, and look-ups by id that check the caller's right to see the result."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path
from typing import Protocol, TypeVar

from turnlog.model.access import Caller, Scope
from turnlog.model.errors import Code, TurnlogError, quoted
from turnlog.model.ids import Prefix, wrong_kind
from turnlog.model.queries import CallFilter, CallRow, Window
from turnlog.model.records import Interaction, Run, Session
from turnlog.model.spending.prices import Prices
from turnlog.storage.contract import Store

from ..redaction.redactor import Redactor
from .overlay import Overlay
from .replies.hints import Hints
from .replies.shapes import Description, RunLocation, RunRowView

Workspaces = Callable[[], Mapping[str, Path]]
"""Gives the folders of this machine's workspaces, by name."""
View = TypeVar("View", bound=RunRowView)


class ServerInfo(Protocol):
    """What turnlog's own server adds to replies."""

    def overview(self) -> Description:
        """What `describe` gives."""

    def location(self, run: Run) -> RunLocation: ...

    def hint(self, run: Run) -> str | None:
        """One more sentence for `next`."""


@dataclass(frozen=True, slots=True)
class NotYet:
    """A read's result when the caller should wait for these runs to change, and then read again."""

    run_ids: tuple[str, ...]
    progress: str

    @staticmethod
    def of(run: Run) -> "NotYet":
        return NotYet((run.id,), f"{run.id} is {run.activity or run.status}; tool calls so far: {run.agent_call_count}")


@dataclass(frozen=True, slots=True)
class Sources:
    rows: Overlay
    store: Store
    redactor: Redactor
    zone: tzinfo
    hints: Hints
    server: ServerInfo | None
    flush_log: Callable[[str], bool]
    prices: Prices
    workspaces: Workspaces | None

    def check(self, caller: Caller, run: Run | None) -> None:
        """Without the scope a client sees its own runs, and does not learn whether any other exists."""
        if not run or run.client_id != caller.client_id:
            caller.require(Scope.HISTORY_READ, "read runs other than its own")

    def missing(self, what: str, subject_id: str) -> TurnlogError:
        return TurnlogError(
            Code.NOT_FOUND,
            f"There is no {what} {quoted(subject_id)}: the id is wrong, or it was deleted. ",
            self.hints.find_runs(),
        )

    def visible(self, caller: Caller, run_id: str, run: Run | None) -> Run:
        self.check(caller, run)
        if not run:
            raise self.missing("run", run_id)
        return run

    def run(self, caller: Caller, run_id: str) -> Run:
        if refusal := wrong_kind(run_id, (Prefix.RUN,), advice=self.hints.find_from()):
            raise refusal
        return self.visible(caller, run_id, self.rows.get_run(caller.owner, run_id))

    def session(self, caller: Caller, session_id: str) -> Session:
        caller.require(Scope.HISTORY_READ, "read a whole session")
        if session := self.rows.get_session(caller.owner, session_id):
            return session
        raise self.missing("session", session_id)

    def call(self, caller: Caller, call_id: str, chars: int) -> CallRow:
        rows = self.rows.list_calls(caller.owner, CallFilter(ids=(call_id,)), Window(limit=1), chars=chars)
        self._check_parent(caller, rows[0].call.run_id if rows else None)
        if not rows:
            raise self.missing("tool call", call_id)
        return rows[0]

    def interaction(self, caller: Caller, interaction_id: str) -> Interaction:
        interaction = self.rows.get_interaction(caller.owner, interaction_id)
        self._check_parent(caller, interaction.run_id if interaction else None)
        if not interaction:
            raise self.missing("interaction", interaction_id)
        return interaction

    def with_location(self, view: View, run: Run) -> View:
        """A run's view with its address and its machine."""
        if self.server:
            location: RunLocation = view
            location.update(self.server.location(run))
        return view

    def _check_parent(self, caller: Caller, run_id: str | None) -> None:
        if Scope.HISTORY_READ not in caller.scopes:
            self.check(caller, self.store.get_run(caller.owner, run_id) if run_id else None)
