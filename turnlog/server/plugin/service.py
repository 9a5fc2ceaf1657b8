"""One open history for all of a server's lifespans: the first opens it, and the last closes it."""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path
from typing import cast

import anyio
import anyio.to_thread

from turnlog.capabilities.history.embedded import BestEffortHistory, state_beside
from turnlog.capabilities.history.host_calls.calls import HostCall
from turnlog.capabilities.history.host_calls.paused import PausedCalls
from turnlog.capabilities.history.query.signals import Signals
from turnlog.capabilities.history.reader import Reader
from turnlog.capabilities.history.record.writer import Losses
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.capabilities.history.upkeep.retention import Retention
from turnlog.model.errors import Code, TurnlogError
from turnlog.storage import background
from turnlog.storage.contract import Store
from turnlog.storage.open import MEMORY, check_url, open_store


@dataclass(frozen=True, slots=True)
class Opened:
    history: BestEffortHistory
    reader: Reader
    signals: Signals
    paused: PausedCalls[HostCall]


class Service:
    def __init__(
        self,
        database: str | Store,
        redactor: Redactor,
        retention: Retention,
        zone: tzinfo,
        prefix: str,
        state: Path | None,
    ) -> None:
        if isinstance(database, str):
            check_url(database)
        self.losses = Losses()
        self.opened: Opened | None = None
        self._state = state or state_beside(database)
        # Kept for good: an in-process client has a lifespan of its own, and the next one must find its runs.
        self._database = open_store(MEMORY) if database == MEMORY else database
        self.redactor = redactor
        self._retention = retention
        self._zone = zone
        self._prefix = prefix
        self._lifespans = 0
        self._lock = threading.Lock()

    def reader(self) -> Reader:
        if opened := self.opened:
            return opened.reader
        raise TurnlogError(Code.STORAGE_UNAVAILABLE, background.NOT_OPEN)

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(self._enter)
        try:
            yield
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(self._leave)

    def _enter(self) -> None:
        with self._lock:
            self.opened = self.opened or self._build()
            self._lifespans += 1

    def _leave(self) -> None:
        with self._lock:
            self._lifespans -= 1
            if self._lifespans or not self.opened:
                return
            opened, self.opened = self.opened, None
            opened.signals.close()
            _await_opening(opened.history.store)
            if opened.history.close():
                self._close_store(opened.history.store)

    def _build(self) -> Opened:
        database = self._database
        store = cast("Store", background.BackgroundStore(database)) if isinstance(database, str) else database
        paused = PausedCalls[HostCall]()
        try:
            history = BestEffortHistory(
                store,
                self.redactor,
                state=self._state,
                retention=self._retention,
                losses=self.losses,
                chore=lambda: paused.expire(store.now()),
            )
        except TurnlogError:
            self._close_store(store)
            raise
        signals = Signals(store)
        reader = Reader(history.queries(self._zone, self._prefix, before=lambda: _await_opening(store)), signals)
        return Opened(history, reader, signals, paused)

    def _close_store(self, store: Store) -> None:
        if store is not self._database:
            store.close()


def _await_opening(store: object) -> None:
    if isinstance(store, background.BackgroundStore):
        store.wait()
