"""Wake-ups between machines, by PostgreSQL's LISTEN and NOTIFY."""

import os
import selectors
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import psycopg

from turnlog.storage.contract import EVERYTHING
from turnlog.storage.wake import Listeners, pack

_CHANNEL = "turnlog"
_PAYLOAD_BYTES = 7000
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0


class Notifications:
    """One connection that only listens. A payload's first line names its sender, who has heard it already."""

    def __init__(self, connect: Callable[[], psycopg.Connection[Any]], listeners: Listeners) -> None:
        self._connect = connect
        self._listeners = listeners
        self._name = os.urandom(8).hex()
        self._lock = threading.Lock()
        self._open: tuple[int, threading.Thread] | None = None

    def send(self, driver: psycopg.Connection[Any], topics: Collection[str]) -> None:
        """Inside the transaction, so that they go out exactly when it commits."""
        for message in pack(topics, _PAYLOAD_BYTES):
            driver.execute("SELECT pg_notify(%s, %s)", (_CHANNEL, f"{self._name}\n{message.decode()}"))

    def listen(self) -> None:
        with self._lock:
            if not self._open:
                first = self._listening()
                closing, writer = os.pipe()
                thread = threading.Thread(target=self._run, args=(first, closing), name="turnlog-wake", daemon=True)
                self._open = (writer, thread)
                thread.start()

    def _listening(self) -> psycopg.Connection[Any] | None:
        with suppress(psycopg.Error):
            driver = self._connect()
            try:
                driver.execute(f"LISTEN {_CHANNEL}")
            except BaseException:
                driver.close()
                raise
            return driver
        return None

    def _run(self, driver: psycopg.Connection[Any] | None, closing: int) -> None:
        pause = _FIRST_PAUSE
        with os.fdopen(closing, "rb"):
            while not (self._hear(driver, closing) if driver else _readable([closing], pause)):
                driver = self._listening()
                pause = _FIRST_PAUSE if driver else min(2 * pause, _LONGEST_PAUSE)
                if driver:
                    self._listeners.notify([EVERYTHING])

    def _hear(self, driver: psycopg.Connection[Any], closing: int) -> bool:
        """Until the connection is lost, or the store is closed, which is when it returns true."""
        try:
            while True:
                while notification := driver.pgconn.notifies():
                    sender, *topics = notification.extra.decode(errors="replace").splitlines() or [""]
                    if sender != self._name:
                        self._listeners.notify(topics)
                if closing in _readable([closing, driver.fileno()], None):
                    return True
                driver.pgconn.consume_input()
        except psycopg.Error:
            return False
        finally:
            driver.close()

    def close(self) -> None:
        with self._lock:
            if self._open:
                writer, thread = self._open
                self._open = None
                os.close(writer)
                thread.join(timeout=1)


def _readable(descriptors: list[int], seconds: float | None) -> list[int]:
    with selectors.DefaultSelector() as selector:
        for descriptor in descriptors:
            selector.register(descriptor, selectors.EVENT_READ)
        return [key.fd for key, _ in selector.select(seconds)]
