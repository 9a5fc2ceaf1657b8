"""History for programs that are no MCP servers: record runs, and read them with the tools' own three queries."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, Self, TypedDict, TypeVar, Unpack

from pydantic.alias_generators import to_camel

from turnlog.model.access import LOCAL_OWNER, Caller
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.records import Json, Trigger
from turnlog.storage.contract import Store
from turnlog.storage.open import open_store

from .embedded import DurableHistory, state_beside
from .open_run import OpenRun
from .query.arguments import Arguments, GetArguments, ListArguments, ListToolCallsArguments
from .query.times import find_zone
from .redaction.redactor import Redactor
from .upkeep.retention import Retention

Names = str | Sequence[str]
Parsed = TypeVar("Parsed", bound=Arguments)

_OWN_TRIGGERS = (Trigger.SUBAGENT, Trigger.IMPORT, Trigger.REVERT)


# These are for type checkers, which cannot read `model.filters`. A test keeps them equal to the tools' arguments.
class _Paged(TypedDict, total=False):
    cursor: str | None
    max_chars: int


class _Filtered(_Paged, total=False):
    query: str
    match: Literal["words", "prefix", "any"]
    status: Names
    name: Names
    path: str
    provider: Names
    workspace: Names
    session_id: str
    since: str
    until: str
    order: Literal["desc", "asc"]
    limit: int


class RunQuery(_Filtered, total=False):
    trigger: Names
    line: int
    commit: str
    client: Names
    server: Names
    verdict: Names
    caller_run_id: str
    conversation_id: str
    had_interaction: bool
    needed_user: bool
    group_by: Literal["status", "provider", "model", "workspace", "client", "name", "server", "verdict", "day"]


class CallQuery(_Filtered, total=False):
    run_id: str
    kind: Names
    group_by: Literal["program", "name", "kind", "status", "path", "day"]


class GetQuery(_Paged, total=False):
    ids: Names
    wait_seconds: float
    part: Literal["prompt", "result", "output", "stderr", "diff", "arguments", "transcript"]


class Logbook:
    """One owner's history in a database URL or a `Store`. Its methods block, and any thread may call them.

    `state` is the folder for its lease and outbox: by default beside a SQLite file, else in the user's state folder.
    """

    def __init__(
        self,
        database: str | Store,
        *,
        owner: str = LOCAL_OWNER,
        redact: Iterable[str] = (),
        secrets: Iterable[str] = (),
        retention: str | None = None,
        timezone: str | None = None,
        state: str | os.PathLike[str] | None = None,
    ) -> None:
        redactor, kept, zone = Redactor(redact, secrets), Retention.parse(retention), find_zone(timezone)
        store = open_store(database) if isinstance(database, str) else database
        self._own_store = isinstance(database, str)
        folder = Path(state) if state else state_beside(database) or _shared_state(database, store)
        try:
            self._history = DurableHistory(store, redactor, state=folder, retention=kept)
        except TurnlogError:
            if self._own_store:
                store.close()
            raise
        self._caller = Caller(client="", client_id="", owner=owner, sees_tracebacks=True)
        self._queries = self._history.queries(zone)
        self._closed = False

    def run(
        self,
        trigger: str,
        prompt: str | None = None,
        *,
        name: str | None = None,
        title: str | None = None,
        provider: str | None = None,
        workspace: str | None = None,
        client: str | None = None,
        conversation_id: str | None = None,
        caller_run_id: str | None = None,
        meta: Mapping[str, object] | None = None,
    ) -> OpenRun:
        """Open a run. It is stored when this returns. `trigger` is your own word for what started it."""
        if not trigger.strip() or trigger in _OWN_TRIGGERS:
            message = f"Give the run a trigger of your own, such as `cron`. {', '.join(_OWN_TRIGGERS)} are turnlog's."
            raise TurnlogError(Code.INVALID_REQUEST, message)
        redactor = self._history.redactor
        self._history.has_room()  # it waits for room, or raises
        run_id, sink = self._history.begin_run(
            self._caller.owner,
            prompt,
            title=title,
            trigger=redactor.label(trigger),
            trigger_meta=json.loads(redactor.json(dict(meta))) if meta else None,
            name=redactor.label(name),
            provider=redactor.label(provider),
            workspace=redactor.label(workspace),
            client=redactor.label(client),
            conversation_id=redactor.label(conversation_id),
            caller_run_id=redactor.label(caller_run_id),
        )
        return OpenRun(run_id, sink)

    def list(self, **query: Unpack[RunQuery]) -> Json:
        return dict(self._queries.list_runs(self._caller, _parsed(ListArguments, query)))

    def list_tool_calls(self, **query: Unpack[CallQuery]) -> Json:
        return dict(self._queries.list_tool_calls(self._caller, _parsed(ListToolCallsArguments, query)))

    def get(self, id: str | None = None, **query: Unpack[GetQuery]) -> Json:
        return dict(self._queries.get(self._caller, _parsed(GetArguments, {"id": id, **query})))

    def flush(self) -> None:
        """Commit what has been recorded now, and not within the next half second."""
        self._history.writer.flush()

    def close(self) -> None:
        """Runs that are still open end as `interrupted`. A `Store` that was passed in stays open."""
        closed, self._closed = self._closed, True
        if not closed and self._history.close() and self._own_store:
            self._history.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _parsed(kind: type[Parsed], query: Mapping[str, object]) -> Parsed:
    return kind.parse({to_camel(name): value for name, value in query.items()})


def _shared_state(database: str | Store, store: Store) -> Path | None:
    if not (isinstance(database, str) and store.shared):
        return None
    from platformdirs import user_state_path  # only a shared database needs it

    address = database.rpartition("@")[2]  # a new password must not orphan the outbox
    return user_state_path("turnlog") / "logbooks" / hashlib.sha256(address.encode()).hexdigest()[:16]
