"""Lets blocking code wait for a store's commits. `signals` does the same for async code."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from turnlog.storage.contract import EVERYTHING, Store

SLOW_POLL_SECONDS = 2.0


class Subscription:
    """Remembers a change that comes while nobody waits, so that `read; wait` in a loop misses nothing."""

    def __init__(self) -> None:
        self._event = threading.Event()

    def signal(self) -> None:
        self._event.set()

    def wait(self, seconds: float = SLOW_POLL_SECONDS) -> bool:
        """False if the time ran out. Delivery is not certain, so look again even then."""
        came = self._event.wait(seconds)
        if came:
            self._event.clear()
        return came


@contextmanager
def subscribed(store: Store, run_id: str | None = None) -> Iterator[Subscription]:
    """To that run's changes, or to all, whichever process makes them."""
    changes = Subscription()
    unsubscribe = store.subscribe(
        lambda topic: changes.signal() if not run_id or topic in (run_id, EVERYTHING) else None
    )
    try:
        yield changes
    finally:
        unsubscribe()
