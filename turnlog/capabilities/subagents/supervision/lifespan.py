"""Starting a process's supervisor and background tasks, and ending them in an order that loses nothing."""

import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager
from typing import Any

import anyio
import anyio.to_thread
from anyio.abc import TaskStatus

from ..machines.heartbeat import Heartbeat
from .retries import RETRY_SECONDS
from .supervisor import Supervisor

logger = logging.getLogger(__name__)

_LONGEST_PAUSE_SECONDS = 60

Chore = Callable[[], Coroutine[Any, Any, None]]


@asynccontextmanager
async def supervising(
    supervisor: Supervisor, chores: Sequence[Chore], heartbeat: Heartbeat | None
) -> AsyncIterator[None]:
    """Reconcile, then take work, with the chores beside it. On the way out, live runs end as `interrupted`."""
    # Shielded, so that live runs are ended and published even when the block is cancelled.
    background = anyio.CancelScope(shield=True)

    async def supervise(*, task_status: TaskStatus[None]) -> None:
        with background:
            async with anyio.create_task_group() as tasks:
                for chore in chores:
                    tasks.start_soon(_keep_going, chore)
                await tasks.start(supervisor.run)
                if heartbeat:
                    await tasks.start(heartbeat.run)
                task_status.started()

    await anyio.to_thread.run_sync(supervisor.reconcile)
    raised = None
    async with anyio.create_task_group() as tasks:
        with anyio.CancelScope(shield=True):
            await tasks.start(supervise)
        try:
            yield
        except Exception as error:  # noqa: BLE001 - raised below as itself, not in the task group's wrapper
            raised = error
        finally:
            with anyio.CancelScope(shield=True):
                await supervisor.shut_down()
            background.cancel()
    if heartbeat:
        await anyio.to_thread.run_sync(heartbeat.sign_off)
    if raised:
        raise raised


async def _keep_going(chore: Chore) -> None:
    """A bug in one must not cancel the supervisor beside it, whose runs would then never be published."""
    pause = RETRY_SECONDS
    while True:
        try:
            return await chore()
        except Exception:
            logger.exception("A background task hit a bug, and will be started again")
        await anyio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
