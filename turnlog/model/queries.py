"""What can be asked of a store, and the rows that come back.

In a filter, what is `None` or empty restricts nothing, and a tuple matches any of its values.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeVar

from .records import Interaction, Receipt, Run, ToolCall, ToolKind, Usage
from .states import CallStatus, RunStatus

Row = TypeVar("Row")
Key = tuple[int, str]
"""A row's place: its time, then its id compared bytewise. Sort and cursor share this one order."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Window:
    """One page: up to `limit` rows that come strictly after `after`."""

    limit: int
    descending: bool = True
    after: Key | None = None

    def page(self, rows: Iterable[Row], key: Callable[[Row], Key]) -> list[Row]:
        """Python orders strings by code point, which is the bytewise order of their UTF-8."""
        if (after := self.after) is not None:
            rows = [row for row in rows if (key(row) < after if self.descending else key(row) > after)]
        return sorted(rows, key=key, reverse=self.descending)[: self.limit]


@dataclass(frozen=True, slots=True, kw_only=True)
class RunFilter:
    query: str | None = None
    status: tuple[RunStatus, ...] = ()
    trigger: tuple[str, ...] = ()
    name: tuple[str, ...] = ()
    provider: tuple[str, ...] = ()
    workspace: tuple[str, ...] = ()
    client: tuple[str, ...] = ()
    path: str | None = None
    """A file, or a folder above it, among its receipt's files or its tool calls' paths. No trailing slash."""
    session_id: str | None = None
    caller_run_id: str | None = None
    conversation_id: str | None = None
    had_interaction: bool | None = None
    since: int | None = None
    until: int | None = None
    """Both on `created_at`, and inclusive."""
    ids: tuple[str, ...] = ()
    except_ids: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class CallFilter:
    query: str | None = None
    run_id: str | None = None
    session_id: str | None = None
    name: tuple[str, ...] = ()
    kind: tuple[ToolKind, ...] = ()
    status: tuple[CallStatus, ...] = ()
    path: str | None = None
    since: int | None = None
    until: int | None = None
    """Both on `started_at`, and inclusive."""
    ids: tuple[str, ...] = ()

    def admits(self, call: ToolCall) -> bool:
        """By all but `session_id` and `query`, which need more than the call."""
        choices = ((call.id, self.ids), (call.name, self.name), (call.kind, self.kind), (call.status, self.status))
        return (
            all(not wanted or value in wanted for value, wanted in choices)
            and (not self.run_id or call.run_id == self.run_id)
            and (self.since is None or self.since <= call.started_at)
            and (self.until is None or call.started_at <= self.until)
            and (not self.path or any(f"{path}/".startswith(f"{self.path}/") for path in call.paths))
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class SessionFilter:
    workspace: tuple[str, ...] = ()
    client_id: str | None = None


@dataclass(frozen=True, slots=True)
class Excerpt:
    """The start of a text, and whether that is all of it."""

    text: str
    whole: bool


@dataclass(frozen=True, slots=True)
class Chunk:
    """Some bytes of a part's UTF-8, which may begin or end inside a character, and the part's whole size."""

    data: bytes
    size: int


@dataclass(frozen=True, slots=True)
class RunRow:
    run: Run
    snippet: str | None = None
    """Why it matched a query."""


@dataclass(frozen=True, slots=True)
class RunPage:
    rows: list[RunRow]
    total: int | None = None
    """The matches, counted up to `limits.COUNTED_ROWS + 1`."""


@dataclass(frozen=True, slots=True)
class CallRow:
    call: ToolCall
    arguments: Excerpt | None = None
    result: Excerpt | None = None
    snippet: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class RunDetail:
    """A run and what belongs to it, as of one moment."""

    run: Run
    prompt: Excerpt | None = None
    result: Excerpt | None = None
    receipt: Receipt | None = None
    calls: tuple[CallRow, ...] = ()
    """The latest, oldest first."""
    interactions: tuple[Interaction, ...] = ()
    """The latest and all that are pending, oldest first."""


class GroupBy(StrEnum):
    STATUS = "status"
    PROVIDER = "provider"
    MODEL = "model"
    WORKSPACE = "workspace"
    CLIENT = "client"
    NAME = "name"
    DAY = "day"


@dataclass(frozen=True, slots=True, kw_only=True)
class Group:
    key: str | None
    """`None` gathers the runs that have no such value. A day is `YYYY-MM-DD`."""
    runs: int
    usage: Usage
    """Each figure sums the runs that have it, and is absent where none has."""
    runs_without_cost: int
    p50_ms: int | None
    p95_ms: int | None
    """By nearest rank, over the runs that have a duration."""
