"""A `serve` tells the store that its machine is there and what it offers."""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import anyio
import anyio.to_thread
from anyio.abc import TaskStatus

from turnlog.capabilities.history.query.signals import Signals
from turnlog.model.access import LOCAL_OWNER
from turnlog.model.clock import SECOND
from turnlog.model.errors import TurnlogError
from turnlog.model.machines import HEARTBEAT
from turnlog.storage.contract import Store
from turnlog.storage.leases import Lease

from ..catalog.targets import Catalog
from ..catalog.usage_limits import LIMITS_CHANGED

logger = logging.getLogger(__name__)


class Heartbeat:
    def __init__(self, store: Store, catalog: Catalog, lease: Lease, signals: Signals) -> None:
        self._store = store
        self._catalog = catalog
        self._lease = lease
        self._signals = signals

    def announce(self, *, serving: bool = True) -> None:
        """It blocks. If the store is unavailable, the next heartbeat tries again."""
        with suppress(TurnlogError):
            self._store.announce(LOCAL_OWNER, replace(self._catalog.this_machine(), serving=serving))

    async def run(self, *, task_status: TaskStatus[None]) -> None:
        await anyio.to_thread.run_sync(self.announce)
        task_status.started()
        async with anyio.create_task_group() as tasks:
            if self._store.shared:  # other machines cannot ask our CLIs for their versions
                tasks.start_soon(_repeat, lambda: self._catalog.installed.all())
                tasks.start_soon(self._announce_limits)
            await anyio.sleep(HEARTBEAT / SECOND)
            await _repeat(self.announce)

    async def _announce_limits(self) -> None:
        """At once, or another machine would advise a provider that has just failed here."""
        with self._signals.subscribe(LIMITS_CHANGED) as changes:
            while True:
                await changes.wait(math.inf)
                await _attempt(self.announce)

    def sign_off(self) -> None:
        if not self._lease.another_serves():
            self.announce(serving=False)


async def _attempt(work: Callable[[], object]) -> None:
    try:
        await anyio.to_thread.run_sync(work)
    except Exception:
        logger.exception("Announcing this machine hit a bug")


async def _repeat(work: Callable[[], object]) -> None:
    while True:
        await _attempt(work)
        await anyio.sleep(HEARTBEAT / SECOND)
