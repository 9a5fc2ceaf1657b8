"""A part of a store, for `Queries` to read as if it were the whole. What a view does not name, it does not have."""

from collections.abc import Callable, Collection
from dataclasses import replace
from datetime import tzinfo
from typing import Any

from turnlog.model.ids import Prefix
from turnlog.model.queries import (
    CallFilter,
    CallGroup,
    CallGroupBy,
    CallRow,
    Chunk,
    Group,
    GroupBy,
    GroupWindow,
    RunDetail,
    RunFilter,
    RunPage,
    SessionFilter,
    Window,
)
from turnlog.model.records import Interaction, Part, Run, Session
from turnlog.storage.contract import HistoryStore, Store

_OF_NOBODY = ("now", "subscribe", "shared", "needs_backfill", "run_filters", "call_filters", "groupings")


class _View:
    def __init__(self, store: Store) -> None:
        self._store = store

    def __getattr__(self, name: str) -> Any:
        if name not in _OF_NOBODY:
            raise AttributeError(f"{type(self).__name__} has no {name}")
        return getattr(self._store, name)


class OneOwner(_View):
    """One owner's history, whoever asks."""

    def __init__(self, store: Store, owner: str) -> None:
        super().__init__(store)
        self._owner = owner

    def __getattr__(self, name: str) -> Any:
        if name == "record" or not hasattr(HistoryStore, name):
            return super().__getattr__(name)
        read: Callable[..., Any] = getattr(self._store, name)
        return lambda _, *arguments, **named: read(self._owner, *arguments, **named)


class OneServer(_View):
    """The runs that `turnlog record` made of one server's calls. They have no sessions."""

    def __init__(self, store: Store, server_id: str) -> None:
        super().__init__(store)
        self._server_id = server_id

    def get_run(self, owner: str, run_id: str) -> Run | None:
        run = self._store.get_run(owner, run_id)
        return run if run and run.server_id == self._server_id else None

    def get_detail(self, owner: str, run_id: str, **sizes: int) -> RunDetail | None:
        return self._store.get_detail(owner, run_id, **sizes) if self.get_run(owner, run_id) else None

    def list_runs(self, owner: str, where: RunFilter, window: Window, *, count: bool = False) -> RunPage:
        return self._store.list_runs(owner, replace(where, server_id=self._server_id), window, count=count)

    def group_runs(self, owner: str, where: RunFilter, by: GroupBy, zone: tzinfo) -> list[Group]:
        return self._store.group_runs(owner, replace(where, server_id=self._server_id), by, zone)

    def group_calls(
        self, owner: str, where: CallFilter, by: CallGroupBy, zone: tzinfo, window: GroupWindow
    ) -> list[CallGroup]:
        return self._store.group_calls(owner, replace(where, server_id=self._server_id), by, zone, window)

    def list_calls(self, owner: str, where: CallFilter, window: Window, *, chars: int) -> list[CallRow]:
        return self._store.list_calls(owner, replace(where, server_id=self._server_id), window, chars=chars)

    def read_part(self, owner: str, subject_id: str, part: Part, offset: int, size: int) -> Chunk | None:
        return self._store.read_part(owner, subject_id, part, offset, size) if self._has(owner, subject_id) else None

    def find_ids(self, owner: str, fragment: str, limit: int, kinds: Collection[Prefix] = ()) -> list[str]:
        found = self._store.find_ids(owner, fragment, limit, kinds)
        return [each for each in found if self._has(owner, each) or self.get_interaction(owner, each)]

    def _has(self, owner: str, subject_id: str) -> bool:
        as_call = CallFilter(ids=(subject_id,))
        return bool(self.get_run(owner, subject_id) or self.list_calls(owner, as_call, Window(limit=1), chars=0))

    def get_interaction(self, owner: str, interaction_id: str) -> Interaction | None:
        found = self._store.get_interaction(owner, interaction_id)
        return found if found and self.get_run(owner, found.run_id) else None

    def list_interactions(self, owner: str, run_id: str) -> list[Interaction]:
        return self._store.list_interactions(owner, run_id) if self.get_run(owner, run_id) else []

    def get_session(self, owner: str, session_id: str) -> None:
        return None

    def list_sessions(self, owner: str, where: SessionFilter, window: Window) -> list[Session]:
        return []
