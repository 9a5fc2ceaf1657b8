"""A `serve` tells the store that its machine is there and what it offers."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import anyio
import anyio.to_thread

from turnlog.model.clock import SECOND
from turnlog.model.errors import TurnlogError
from turnlog.model.machines import HEARTBEAT

from ..machinery import Machinery

logger = logging.getLogger(__name__)


def announce(parts: Machinery, *, serving: bool = True) -> None:
    """It blocks. A store that is away is told at the next heartbeat."""
    with suppress(TurnlogError):
        machine = parts.catalog.this_machine()
        parts.store.announce(parts.owner, replace(machine, serving=serving))


async def keep_announcing(parts: Machinery) -> None:
    """The heartbeats that follow a first `announce`.

    Other machines cannot ask our CLIs for their versions, so with a shared store we do, beside the heartbeat.
    """
    async with anyio.create_task_group() as tasks:
        if parts.store.shared:
            tasks.start_soon(_repeat, parts.installed.all)
        await anyio.sleep(HEARTBEAT / SECOND)
        await _repeat(lambda: announce(parts))


async def _repeat(work: Callable[[], object]) -> None:
    while True:
        try:
            await anyio.to_thread.run_sync(work)
        except Exception:
            logger.exception("Announcing this machine hit a bug")
        await anyio.sleep(HEARTBEAT / SECOND)
