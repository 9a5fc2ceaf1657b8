"""Runs, sessions and what lies inside them.

A row's `record` is the whole domain record as JSON, and is what gets read. The columns beside it are copies
that filters and sums need, with text as `rows.label` gives it.
"""

from typing import Any

from sqlalchemy import CheckConstraint, Index, text
from sqlmodel import Field

from .base import Row, table_of

_INDEXED_FACETS = ("status", "trigger", "name", "provider", "workspace", "client", "had_interaction")
"""Each facet's index holds these too, so that PostgreSQL counts a mix from one index. One more would rebuild all."""
RUN_FACETS = (*_INDEXED_FACETS, "server", "verdict")
"""Filters with few values. Each has an index, and tags in the search index wherever it is not NULL."""
RUN_FLAGS = ("needed_user",)
"""Filters that are 1 for few runs, and else NULL. They have no tags, so a migration can set them for stored runs."""
RUN_LINKS = ("session_id", "caller_run_id", "conversation_id", "server_id")
RUN_FIGURES = (
    "model",
    "duration_ms",
    "input_tokens",
    "cached_tokens",
    "output_tokens",
    "cost_usd",
    "server",
    "verdict",
)
CALL_FACETS = ("name", "kind", "status")
CALL_LINKS = ("session_id", "server_id")
"""Copies of its run's."""
CALL_RUN_FACETS = ("workspace", "provider")
"""Its run's facets, of which only a call's figures have a copy."""
FIGURES_OF_CALL = ("owner", *CALL_FACETS, "started_at", "key")
"""The columns by which a call's row finds its figures."""
RECEIPT = "receipt"
"""Stored as one more part of its run."""
ERROR = "error"
"""A part with a copy of its run's error message, once the search index has been given that."""
_FIRST_WITH = "path_index = 0 AND {} IS NOT NULL"
_ALWAYS_SET = {
    ("runs", "status"),
    ("runs", "trigger"),
    ("runs", "had_interaction"),
    *(("calls", name) for name in CALL_FACETS),
}


def partial(condition: str) -> dict[str, Any]:
    return {"sqlite_where": text(condition), "postgresql_where": text(condition)}


def _by(table: str, column: str, time: str, facets: tuple[str, ...] = ()) -> Index:
    others = (facet for facet in facets if facet != column)
    sparse = {} if (table, column) in _ALWAYS_SET else partial(f'"{column}" IS NOT NULL')
    return Index(f"ix_turnlog_{table}_{column}", "owner", column, time, *others, **sparse)


class RunTable(Row, table=True):
    __tablename__ = "turnlog_runs"
    __table_args__ = (
        Index("uq_turnlog_runs_id", "owner", "id", unique=True),
        Index("uq_turnlog_runs_seat", "owner", "session_id", "seat", unique=True, **partial("seat IS NOT NULL")),
        CheckConstraint("seat IN (0, 1)", name="ck_turnlog_runs_seat"),
        Index(
            "uq_turnlog_runs_continues",
            "owner",
            "continues_run_id",
            unique=True,
            **partial("continues_run_id IS NOT NULL"),
        ),
        Index("ix_turnlog_runs_time", "owner", "created_at", *_INDEXED_FACETS, *RUN_FIGURES),
        *(_by("runs", column, "created_at", _INDEXED_FACETS) for column in (*RUN_FACETS, *RUN_FLAGS)),
        *(_by("runs", link, "created_at") for link in RUN_LINKS),
        # SQLite prefers the index that fixes the most columns, so each of these has its condition's column too.
        Index("ix_turnlog_runs_live", "owner", "finished_at", "machine_id", **partial("finished_at IS NULL")),
        Index("ix_turnlog_runs_loose", "owner", "loose", "created_at", **partial("loose = 1")),
        Index("ix_turnlog_runs_alone", "owner", "session_id", "finished_at", **partial("session_id IS NULL")),
    )

    key: int = Field(primary_key=True, sa_column_kwargs={"autoincrement": False})
    owner: str
    id: str
    created_at: int
    status: str
    trigger: str
    name: str | None
    provider: str | None
    workspace: str | None
    client: str | None
    server: str | None
    verdict: str | None
    had_interaction: int
    needed_user: int | None
    session_id: str | None
    caller_run_id: str | None
    conversation_id: str | None
    server_id: str | None
    machine_id: str | None
    finished_at: int | None
    """Set exactly when the run has ended."""
    seat: int | None
    """0 for the one run of a session that has started and not ended."""
    continues_run_id: str | None
    loose: int
    """1 while the search index has no row for the whole run: it is live, or too big for one."""
    model: str | None
    duration_ms: int | None
    input_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    record: str


class PartTable(Row, table=True):
    """One of a run's long texts, or its receipt. The columns are those of a `payloads.Payload`."""

    __tablename__ = "turnlog_parts"

    run_key: int = Field(primary_key=True)
    part: str = Field(primary_key=True)
    size: int
    log: str | None
    text: str


class CallTable(Row, table=True):
    __tablename__ = "turnlog_calls"
    __table_args__ = (
        Index("uq_turnlog_calls_id", "owner", "id", unique=True),
        Index("ix_turnlog_calls_run_key", "run_key", "started_at", *CALL_FACETS),
        Index("ix_turnlog_calls_time", "owner", "started_at"),
        *(_by("calls", link, "started_at") for link in CALL_LINKS),
        *(_by("calls", facet, "started_at", CALL_FACETS) for facet in CALL_FACETS),
    )

    key: int = Field(primary_key=True, sa_column_kwargs={"autoincrement": False})
    owner: str
    id: str
    run_key: int
    session_id: str | None
    server_id: str | None
    started_at: int
    name: str
    kind: str
    status: str
    record: str


class CallPayloadsTable(Row, table=True):
    """Each call has one, under its own key."""

    __tablename__ = "turnlog_call_payloads"

    key: int = Field(primary_key=True, sa_column_kwargs={"autoincrement": False})
    arguments_size: int | None
    arguments_log: str | None
    result_size: int | None
    result_log: str | None
    arguments: str | None
    result: str | None


class CallFiguresTable(Row, table=True):
    """What `groupBy` needs of a call and its run, in narrow rows. Those with the same facets lie together, by time.

    A call has a row for each of its paths, and at least one.
    """

    __tablename__ = "turnlog_call_figures"
    __table_args__ = (
        *(
            Index(f"ix_turnlog_call_figures_{name}", "owner", name, "started_at", **partial(_FIRST_WITH.format(name)))
            for name in CALL_RUN_FACETS
        ),
        {"sqlite_with_rowid": False},
    )

    owner: str = Field(primary_key=True)
    name: str = Field(primary_key=True)
    kind: str = Field(primary_key=True)
    status: str = Field(primary_key=True)
    started_at: int = Field(primary_key=True)
    key: int = Field(primary_key=True)
    """Its call's."""
    path_index: int = Field(primary_key=True)
    duration_ms: int | None
    program: str | None
    path: str | None
    provider: str | None
    workspace: str | None
    server_id: str | None


class InteractionTable(Row, table=True):
    __tablename__ = "turnlog_interactions"
    __table_args__ = (Index("ix_turnlog_interactions_run_key", "run_key", "created_at", "status"),)

    owner: str = Field(primary_key=True)
    id: str = Field(primary_key=True)
    run_key: int
    created_at: int
    status: str
    record: str


class SessionTable(Row, table=True):
    __tablename__ = "turnlog_sessions"
    __table_args__ = (
        Index("ix_turnlog_sessions_time", "owner", "created_at"),
        Index("ix_turnlog_sessions_updated_at", "owner", "updated_at"),
        _by("sessions", "workspace", "created_at"),
        _by("sessions", "client_id", "created_at"),
    )

    owner: str = Field(primary_key=True)
    id: str = Field(primary_key=True)
    created_at: int
    updated_at: int
    workspace: str | None
    client_id: str | None
    live_run_id: str | None
    record: str


class DiffTable(Row, table=True):
    """One of a session's latest diffs. Its record names its pieces."""

    __tablename__ = "turnlog_diffs"

    owner: str = Field(primary_key=True)
    session_id: str = Field(primary_key=True)
    id: str = Field(primary_key=True)
    record: str


class DiffPieceTable(Row, table=True):
    """A piece is deleted with the last of its session's diffs that names it."""

    __tablename__ = "turnlog_diff_pieces"

    owner: str = Field(primary_key=True)
    session_id: str = Field(primary_key=True)
    digest: str = Field(primary_key=True)
    data: bytes


class BackfillTable(Row, table=True):
    """Work on stored runs that a migration has left for later. The row goes when that is done."""

    __tablename__ = "turnlog_backfills"

    name: str = Field(primary_key=True)
    next_key: int
    """The key of the next run to process."""


class ChunkTable(Row, table=True):
    """A piece of a log, where the database has no files beside it."""

    __tablename__ = "turnlog_chunks"

    log: str = Field(primary_key=True)
    start: int = Field(primary_key=True)
    data: bytes


runs = table_of(RunTable)
parts = table_of(PartTable)
calls = table_of(CallTable)
call_payloads = table_of(CallPayloadsTable)
call_figures = table_of(CallFiguresTable)
interactions = table_of(InteractionTable)
sessions = table_of(SessionTable)
diffs = table_of(DiffTable)
diff_pieces = table_of(DiffPieceTable)
chunks = table_of(ChunkTable)
backfills = table_of(BackfillTable)

SEARCH_TABLES = {runs: "turnlog_search_runs", calls: "turnlog_search_calls"}
"""The search index of each table. They differ between the databases, so only the migrations define them."""
