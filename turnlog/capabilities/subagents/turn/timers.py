"""A countdown that can be set again, and held.

It counts in ticks, and a tick that comes very late counts as one that came a little late. So the time for which this
process was suspended, or its machine asleep, is charged to no run.
"""

import math
from collections.abc import Callable

import anyio

_TICK_SECONDS = 1.0
_LONGEST_TICK = 1.25 * _TICK_SECONDS


class Timer:
    def __init__(self) -> None:
        self._left = math.inf
        self._since: float | None = None
        """Up to when it has counted. `None` while it is held."""
        self._action: Callable[[], None] | None = None
        self._sleep = anyio.CancelScope()

    def set(self, seconds: float, action: Callable[[], None] | None = None) -> None:
        self._left, self._since, self._action = seconds, anyio.current_time(), action
        self._sleep.deadline = self._next_tick()

    def hold(self, held: bool) -> None:
        self._count()
        self._since = None if held else anyio.current_time()
        self._sleep.deadline = self._next_tick()

    def _count(self) -> None:
        if self._since is not None:
            now = anyio.current_time()
            self._left -= min(now - self._since, _LONGEST_TICK)
            self._since = now

    def _next_tick(self) -> float:
        if self._since is None or self._left == math.inf:
            return math.inf
        return self._since + min(self._left, _TICK_SECONDS)

    async def run(self) -> None:
        while True:
            with anyio.CancelScope(deadline=self._next_tick()) as self._sleep:
                await anyio.sleep_forever()
            self._count()
            if self._left <= 0 and self._since is not None:
                action = self._action
                self.set(math.inf)
                if action:
                    action()
