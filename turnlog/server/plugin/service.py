"""One open history for all of a server's lifespans: the first opens it, and the last closes it."""

import logging
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path

import anyio
import anyio.to_thread

from turnlog.capabilities.history.commits import is_passing
from turnlog.capabilities.history.embedded import Embedded, state_beside
from turnlog.capabilities.history.reader import Reader
from turnlog.capabilities.history.redaction import Redactor
from turnlog.capabilities.history.retention import Retention
from turnlog.capabilities.history.signals import Signals
from turnlog.capabilities.history.writer import Losses
from turnlog.model.errors import Code, TurnlogError
from turnlog.storage.contract import Store
from turnlog.storage.open import open_store

from .calls import PausedCalls

logger = logging.getLogger(__name__)

RETRY_SECONDS = 5.0
STARTUP_SECONDS = 30.0
_FLUSH_THREADS = 4
_MEMORY = "memory://"
_NOT_OPEN = "its store is not open yet, or its server's lifespan is not running"


@dataclass(frozen=True, slots=True)
class Opened:
    history: Embedded
    reader: Reader
    signals: Signals
    paused: PausedCalls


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
        self.losses = Losses()
        self.opened: Opened | None = None
        self.problem = _NOT_OPEN
        """Why it is not open."""
        self._state = state or state_beside(database)
        # Kept for good: an in-process client has a lifespan of its own, and the next one must find its runs.
        self._database = open_store(_MEMORY) if database == _MEMORY else database
        self._redactor = redactor
        self._retention = retention
        self._zone = zone
        self._prefix = prefix
        self._lifespans: set[object] = set()
        self._lock = threading.Lock()

    def reader(self) -> Reader:
        if opened := self.opened:
            return opened.reader
        raise TurnlogError(Code.STORAGE_UNAVAILABLE, "History is not available right now. Try again later.")

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        """A setting that can never work stops the server. A store that is only down does not, and is tried again."""
        this, ended, tried = object(), threading.Event(), threading.Event()
        refusals: list[Exception] = []

        def keep_trying() -> None:
            try:
                while not self._open():
                    tried.set()
                    if ended.wait(RETRY_SECONDS):
                        break
            except Exception as error:
                self.problem = str(error)
                refusals.append(error)
                if tried.is_set():
                    logger.exception("History cannot be opened")
            finally:
                tried.set()

        self._lifespans.add(this)
        try:
            threading.Thread(target=keep_trying, name="turnlog-open", daemon=True).start()
            await anyio.to_thread.run_sync(tried.wait, STARTUP_SECONDS, abandon_on_cancel=True)
            if refusals:
                raise refusals[0]
            yield
        finally:
            ended.set()
            self._lifespans.remove(this)
            if self.opened:  # else an attempt that is still under way sees that it came too late
                with anyio.CancelScope(shield=True):
                    await anyio.to_thread.run_sync(self._close_if_unused)

    def _open(self) -> bool:
        with self._lock:
            try:
                if self._lifespans and not self.opened:
                    self.opened = self._build()
            except TurnlogError as error:
                if not is_passing(error):
                    raise
                if self.problem != error.message:
                    logger.warning("History cannot be opened, and will be tried again: %s", error)
                self.problem = error.message
                return False
        self._close_if_unused()
        return True

    def _build(self) -> Opened:
        store = open_store(self._database) if isinstance(self._database, str) else self._database
        paused = PausedCalls()
        try:
            history = Embedded(
                store,
                self._redactor,
                state=self._state,
                published=False,
                retention=self._retention,
                losses=self.losses,
                chore=lambda: paused.expire(store.now()),
            )
        except TurnlogError:
            self._close_store(store)
            raise
        signals = Signals(store)
        flush = _flusher(history)
        reader = Reader(history.rows, store, signals, self._redactor, zone=self._zone, flush=flush, prefix=self._prefix)
        return Opened(history, reader, signals, paused)

    def _close_if_unused(self) -> None:
        with self._lock:
            if self._lifespans or not self.opened:
                return
            opened, self.opened = self.opened, None
            self.problem = _NOT_OPEN
            opened.signals.close()
            if opened.history.close():
                self._close_store(opened.history.store)

    def _close_store(self, store: Store) -> None:
        if store is not self._database:
            store.close()


def _flusher(history: Embedded) -> Callable[[], Awaitable[None]]:
    threads = anyio.CapacityLimiter(_FLUSH_THREADS)

    async def flush() -> None:
        if history.behind:
            await anyio.to_thread.run_sync(history.catch_up, limiter=threads)

    return flush
