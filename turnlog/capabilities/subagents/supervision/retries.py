"""Calls to a store that may be away."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, TypeVarTuple

import anyio
import anyio.to_thread

from turnlog.capabilities.history.record.commits import is_temporary
from turnlog.model.errors import TurnlogError

RETRY_SECONDS = 0.5
_BRIEF_SECONDS = 2.0

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")


async def persistently(
    call: Callable[[*Arguments], Result], *arguments: *Arguments, give_up: Callable[[], bool] = lambda: False
) -> Result:
    """Run it on a worker thread until the store takes it, or until cancelled. It must be safe to repeat."""
    while True:
        try:
            return await anyio.to_thread.run_sync(call, *arguments)
        except TurnlogError as error:
            if not is_temporary(error) or give_up():
                raise
        await anyio.sleep(RETRY_SECONDS)


async def briefly(call: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result | None:
    """Call the store, but give `None` if it is down or slow. A run's end must not wait for it."""
    with anyio.move_on_after(_BRIEF_SECONDS), suppress(TurnlogError):
        return await anyio.to_thread.run_sync(call, *arguments, abandon_on_cancel=True)
    return None
