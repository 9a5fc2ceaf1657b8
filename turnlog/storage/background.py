"""A store that opens in the background, so that a slow one neither holds up its host nor loses its calls."""

import logging
import threading
from importlib import import_module
from typing import Any

from turnlog.model.clock import wall_clock
from turnlog.model.errors import Code, TurnlogError

from .contract import Store
from .open import open_store

logger = logging.getLogger(__name__)

HEAD_START_SECONDS = 1.0
"""Enough for a sound store. A client that makes one call and ends its server would leave it no time later."""
RETRY_SECONDS = 5.0
FIRST_ATTEMPT_SECONDS = 30.0

NOT_OPEN = "History is not available right now. Try again later."
"""For a host's clients. The cause names a path or a server, and goes to the log."""


class BackgroundStore:
    """Stands for the `Store` at a URL. Until that is open it behaves as one that is down."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._store: Store | None = None
        self._lock = threading.Lock()
        self._tried = threading.Event()
        self._closed = threading.Event()
        import_module(".sql.store", __package__)  # or on a busy machine loading it would use up the head start
        threading.Thread(target=self._keep_trying, name="turnlog-open", daemon=True).start()
        self._tried.wait(HEAD_START_SECONDS)

    def now(self) -> int:
        """It never waits."""
        return self._store.now() if self._store else wall_clock()

    def __getattr__(self, name: str) -> Any:
        """Each other method. Only background threads use them, so the first attempt is waited for."""
        if not (store := self._store or self.wait()):
            raise TurnlogError(Code.STORAGE_UNAVAILABLE, NOT_OPEN)
        return getattr(store, name)

    def wait(self) -> Store | None:
        """For the first attempt, once: after that, one that still hangs counts as failed."""
        self._tried.wait(FIRST_ATTEMPT_SECONDS)
        self._tried.set()
        return self._store

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            store = self._store
        self._tried.set()
        if store:
            store.close()

    def _keep_trying(self) -> None:
        problem = None
        while not self._closed.is_set():
            try:
                self._take(open_store(self._url))
                return
            except Exception as error:
                if str(error) != problem:
                    unforeseen = not isinstance(error, TurnlogError)
                    logger.warning("History cannot be opened, and will be tried again: %s", error, exc_info=unforeseen)
                problem = str(error)
            finally:
                self._tried.set()
            self._closed.wait(RETRY_SECONDS)

    def _take(self, store: Store) -> None:
        with self._lock:
            if not self._closed.is_set():
                self._store = store
                return
        store.close()
