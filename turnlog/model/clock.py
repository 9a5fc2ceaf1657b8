"""Times. Inside turnlog every time is whole milliseconds since the epoch."""

import time
from collections.abc import Callable

Clock = Callable[[], int]

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_LEAST_STEP = SECOND


def wall_clock() -> int:
    return time.time_ns() // 1_000_000


class SteadyClock:
    """One run's clock. It follows `clock` from `start` on, but goes on as before when that is set back.

    It follows a step forward, since that usually makes up for time that did pass, as in a paused virtual machine.
    """

    def __init__(self, clock: Clock, start: int) -> None:
        self._clock = clock
        reading = clock()
        self._last = reading, time.monotonic_ns(), max(reading, start)

    def __call__(self) -> int:
        last_reading, last_tick, last_time = self._last
        reading, tick = self._clock(), time.monotonic_ns()
        passed, shown = (tick - last_tick) // 1_000_000, reading - last_reading
        stepped = shown != 0 and abs(passed - shown) > _LEAST_STEP
        now = max(reading, last_time + (passed if stepped else max(0, shown)))
        self._last = reading, tick, now
        return now


def rfc3339(at: int) -> str:
    seconds, millis = divmod(at, SECOND)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{millis:03d}Z"
