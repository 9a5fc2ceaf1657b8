"""Lets async code wait for a store's commits, whichever thread or process made them."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import anyio
import anyio.lowlevel
import anyio.to_thread

from turnlog.storage.contract import EVERYTHING, Store

from .subscriptions import SLOW_POLL_SECONDS

Found = TypeVar("Found")


class AsyncSubscription:
    """Remembers a signal that comes while nobody waits, so that `read; wait` in a loop misses nothing."""

    def __init__(self) -> None:
        loop: Any = anyio.lowlevel.current_token().native_token
        self._call_soon = getattr(loop, "call_soon_threadsafe", None) or loop.run_sync_soon  # asyncio, trio
        self._event = anyio.Event()

    def signal(self) -> None:
        """From any thread."""
        with suppress(RuntimeError):  # its loop has closed
            self._call_soon(lambda: self._event.set())

    async def wait(self, timeout: float = SLOW_POLL_SECONDS) -> bool:
        """False if the time ran out. Delivery is not certain, so read again even then."""
        with anyio.move_on_after(timeout):
            await self._event.wait()
            self._event = anyio.Event()
            return True
        return False


class Signals:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._subscriptions: dict[str, set[AsyncSubscription]] = {}
        self._unsubscribe: Callable[[], None] | None = None
        self.waits_ended = False

    @contextmanager
    def subscribe(self, *topics: str) -> Iterator[AsyncSubscription]:
        """Signals for these topics, or for all with none given. Enter it before the read that it guards."""
        if self._unsubscribe is None:
            self._unsubscribe = self._store.subscribe(self.send)
        subscription = AsyncSubscription()
        keys = set(topics) or {EVERYTHING}
        with self._lock:
            for topic in keys:
                self._subscriptions.setdefault(topic, set()).add(subscription)
        try:
            yield subscription
        finally:
            with self._lock:
                for topic in keys:
                    self._subscriptions[topic].remove(subscription)
                    if not self._subscriptions[topic]:
                        del self._subscriptions[topic]

    async def until(self, read: Callable[[], Found], topics: list[str], seconds: float) -> Found:
        """Call `read` on a thread after each change, until it finds something or the time is up."""
        deadline = anyio.current_time() + seconds
        with self.subscribe(*topics) as subscription:
            while True:
                last = self.waits_ended or anyio.current_time() >= deadline
                if (found := await anyio.to_thread.run_sync(read)) or last:
                    return found
                await subscription.wait(min(deadline - anyio.current_time(), SLOW_POLL_SECONDS))

    def send(self, topic: str) -> None:
        """Wake this process's subscribers of a topic. From any thread."""
        with self._lock:
            topics = list(self._subscriptions) if topic == EVERYTHING else (topic, EVERYTHING)
            subscriptions = {subscription for key in topics for subscription in self._subscriptions.get(key, ())}
        for subscription in subscriptions:
            subscription.signal()

    def end_waits(self) -> None:
        """Make every waiting request reply at once with what there is, because this process is stopping."""
        self.waits_ended = True
        self.send(EVERYTHING)

    def close(self) -> None:
        if self._unsubscribe:
            self._unsubscribe()
            self._unsubscribe = None
