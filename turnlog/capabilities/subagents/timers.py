"""A countdown that can be set again, and held."""

import math
from collections.abc import Callable

import anyio


class Timer:
    def __init__(self) -> None:
        self._left = math.inf
        self._since: float | None = None
        """When it last began to count. `None` while it is held."""
        self._action: Callable[[], None] | None = None
        self._sleep = anyio.CancelScope()

    def set(self, seconds: float, action: Callable[[], None] | None = None) -> None:
        self._left, self._since, self._action = seconds, anyio.current_time(), action
        self._sleep.deadline = self._deadline()

    def hold(self, held: bool) -> None:
        now = anyio.current_time()
        self._left -= 0 if self._since is None else now - self._since
        self._since = None if held else now
        self._sleep.deadline = self._deadline()

    def _deadline(self) -> float:
        return math.inf if self._since is None else self._since + self._left

    async def run(self) -> None:
        while True:
            with anyio.CancelScope(deadline=self._deadline()) as self._sleep:
                await anyio.sleep_forever()
            if anyio.current_time() >= self._deadline():
                action = self._action
                self.set(math.inf)
                if action:
                    action()
