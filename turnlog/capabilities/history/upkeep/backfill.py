"""Running a store's backfill beside other work."""

import logging
import time
from collections.abc import Callable

from turnlog.model.errors import TurnlogError
from turnlog.storage.contract import Store

logger = logging.getLogger(__name__)

_LONGEST_PAUSE_SECONDS = 1.0
_RETRY_SECONDS = 30


def backfill_for(store: Store, seconds: float, pause: Callable[[float], bool | None] = time.sleep) -> bool:
    """It rests as long as it has worked, so that others get the lock and the CPU. True while more is to do.

    A `pause` that returns true ends it early.
    """
    deadline = time.monotonic() + seconds
    while True:
        began = time.monotonic()
        if not store.backfill():
            return False
        if (now := time.monotonic()) >= deadline or pause(min(now - began, _LONGEST_PAUSE_SECONDS)):
            return True


async def keep_backfilling(store: Store) -> None:
    """Until it is done, or cancelled."""
    import anyio  # commands use this module too, and load no event loop

    while True:
        began = time.monotonic()
        try:
            if not await anyio.to_thread.run_sync(store.backfill):
                return
            await anyio.sleep(min(time.monotonic() - began, _LONGEST_PAUSE_SECONDS))
        except TurnlogError as error:
            logger.warning("Indexing earlier runs failed, and will be tried again: %s", error)
            await anyio.sleep(_RETRY_SECONDS)
