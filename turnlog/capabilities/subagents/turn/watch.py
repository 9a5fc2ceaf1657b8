"""Looks at a live run's folder around its tool calls, so that its receipt can tell who changed what."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup

from turnlog.model.errors import TurnlogError
from turnlog.model.events import Called
from turnlog.model.records import Ask, ToolCall

from ..files.authorship.timeline import SECOND, Timeline
from ..providers.base import AskResponse

logger = logging.getLogger(__name__)

Reply = Callable[[AskResponse], None]

POLL_SECONDS = 0.5
"""Between looks while no call accounts for every change, or `_POLL_FACTOR` looks' time if that is longer."""
_POLL_FACTOR = 20
SHARE = 0.1
"""The share of a run's time that looks may take.

`FREE_SECONDS`, and the looks around a wait for a person, do not count towards it.
"""
FREE_SECONDS = 5.0
# This much of the free time is kept for the looks that a CLI waits for, since only those are exact.
_RESERVE_SECONDS = 3.0
_TICK_SECONDS = 0.1
_LAG = SECOND // 10  # for a call's news to leave its CLI
_HEARTBEAT = SECOND
_LONG_WAIT = 2 * SECOND
LOOKS_A_SECOND = 16
"""For all of a process's runs together, not counting the looks before a call writes."""


class LookSchedule:
    """Limits the rate of a process's looks, since each starts git. Up to a second's worth may begin at once."""

    def __init__(self) -> None:
        self._taken_until = -math.inf

    def reserve(self, now: float) -> float:
        """When the next look may begin."""
        self._taken_until = max(self._taken_until, now - 1) + 1 / LOOKS_A_SECOND
        return max(now, self._taken_until)


class Watch:
    """Takes one run's looks. Without a timeline, as for a run whose files are not tracked, it does nothing."""

    def __init__(self, tasks: TaskGroup, schedule: LookSchedule) -> None:
        self._schedule = schedule
        self._timeline: Timeline | None = None
        self._held_up = 0
        self._tasks = tasks
        self._news = anyio.Event()
        self._news_at = 0
        self._waited_at = 0
        """When the run last began or ceased to wait for a person."""
        self._resumed = anyio.Event()
        self._caught_up_at: int | None = None
        """All that the CLI had sent by then has been read. Absent while the run does nothing but wait."""
        self._looking = anyio.Lock()
        self._fastest = 0.0
        self._credit, self._credit_at = FREE_SECONDS, time.monotonic()
        self._held_asks: list[Callable[[], None]] = []

    def start(self, timeline: Timeline | None) -> None:
        """Call it just before the prompt is sent."""
        if timeline and not self._timeline:
            self._timeline, now = timeline, timeline.clock.now()
            timeline.calls.answer("", False, now)
            self._caught_up_at = now.exact
            self._tasks.start_soon(self._keep_time, timeline)
            self._tasks.start_soon(self._keep_looking, timeline)

    def called(self, event: Called, call: ToolCall, *, new: bool) -> None:
        if timeline := self._timeline:
            now = timeline.clock.now()
            earliest = (self._caught_up_at or now.exact) - _LAG if new else None
            if timeline.calls.feed(event, call, now, earliest):
                self._news_at = now.exact
                self._news.set()
                self._resumed.set()

    @contextmanager
    def not_reading(self) -> Iterator[None]:
        """While the CLI is not read, news of its calls may be piling up."""
        self._held_up += 1
        try:
            yield
        finally:
            self._held_up -= 1

    def set_waiting(self, waiting: bool) -> None:
        if (timeline := self._timeline) and waiting != timeline.calls.waiting:
            now = timeline.clock.now()
            timeline.calls.set_waiting(waiting, now)
            self._waited_at = now.exact
            if waiting:
                self._tasks.start_soon(self._look, timeline, timeline.calls.last_end)
            self._news.set()
            self._resumed.set()

    def ask(self, call: ToolCall | None, ask: Ask, reply: Reply, put: Callable[[Reply], None]) -> None:
        """`put` the request once the agent's work so far has been seen, and look again before it is answered."""
        if not (timeline := self._timeline):
            put(reply)
            return
        call_id, asked = call.id if call else "", timeline.clock.now()
        timeline.calls.ask(call_id, ask.paths, asked)

        def answer(response: AskResponse) -> None:
            self._tasks.start_soon(self._answer, timeline, call_id, reply, response, asked.exact)

        if not self._held_asks and timeline.calls.last_end <= timeline.looked_at:
            put(answer)
            return
        self._held_asks.append(lambda: put(answer))
        if len(self._held_asks) == 1:
            self._tasks.start_soon(self._release_after_look, timeline)

    def release_asks(self) -> None:
        """Put the requests that are held for a look."""
        while self._held_asks:
            self._held_asks.pop(0)()

    async def _release_after_look(self, timeline: Timeline) -> None:
        if self._credit_left() > 0:
            await self._look(timeline, timeline.calls.last_end)
        self.release_asks()

    async def _answer(
        self, timeline: Timeline, call_id: str, reply: Reply, response: AskResponse, asked_at: int
    ) -> None:
        now = timeline.clock.now().exact
        # Policy answers at once, and a look that began with the call's news will do for that.
        waited = self._waited_at >= asked_at or timeline.calls.waiting
        if self._credit_left() > 0 or now - asked_at > _LONG_WAIT:
            await self._look(timeline, now if waited else max(self._news_at, now - _LAG))
            if waited:
                await self._note_ignored(timeline, asked_at)
        timeline.calls.answer(call_id, response.allowed, timeline.clock.now())
        await _save(timeline)
        reply(response)

    async def _note_ignored(self, timeline: Timeline, since: int) -> None:
        async with self._looking:
            try:
                await anyio.to_thread.run_sync(timeline.note_ignored, since)
            except (OSError, TurnlogError) as error:
                logger.debug("A run's ignored files could not be listed again: %s", error)

    async def _keep_time(self, timeline: Timeline) -> None:
        """Notes how far the CLI's news has been read, and gives the signs of life that date a kill."""
        saved_at = 0
        while True:
            if timeline.calls.only_waiting:
                self._caught_up_at, self._resumed = None, anyio.Event()
                await _save(timeline)
                await self._resumed.wait()
            began = timeline.clock.now().exact
            await anyio.sleep(_TICK_SECONDS)
            if not self._held_up:
                self._caught_up_at = began
            if timeline.calls.changed or began - saved_at > _HEARTBEAT:
                saved_at = began
                await _save(timeline)

    async def _keep_looking(self, timeline: Timeline) -> None:
        calls, slot = timeline.calls, None
        while True:
            polls = not (calls.waiting or calls.writes_anywhere)
            with anyio.move_on_after(max(POLL_SECONDS, _POLL_FACTOR * self._fastest) if polls else None):
                await self._news.wait()
            had_news = self._news.is_set()
            if calls.changed:
                await _save(timeline)
            if (missing := _RESERVE_SECONDS - self._credit_left()) > 0:
                await anyio.sleep(missing / SHARE)
            slot = slot or self._schedule.reserve(anyio.current_time())
            with anyio.CancelScope(deadline=slot) as waiting:
                await self._until_writing(timeline)
            if waiting.cancelled_caught:
                slot = None
            since = self._news_at if had_news else timeline.clock.now().exact
            self._news = anyio.Event()
            if self._credit_left() > 0:
                await self._look(timeline, since)

    async def _until_writing(self, timeline: Timeline) -> None:
        """A call that has just begun cannot wait for the schedule: this is the last chance to copy a person's edit."""
        while not (timeline.calls.writing and self._news_at > timeline.looked_at):
            self._news = anyio.Event()
            await self._news.wait()

    def _credit_left(self) -> float:
        now = time.monotonic()
        self._credit, self._credit_at = min(self._credit + (now - self._credit_at) * SHARE, FREE_SECONDS), now
        return self._credit

    async def _look(self, timeline: Timeline, since: int) -> None:
        """Return once a look that began after `since` is done."""
        async with self._looking:
            if timeline.looked_at >= since:
                return
            began = time.monotonic()
            try:
                await anyio.to_thread.run_sync(timeline.look)
            except (OSError, TurnlogError) as error:
                logger.debug("A look at a run's folder failed, so its files' times must do: %s", error)
            except Exception:  # no trouble with files may fail the turn
                logger.exception("A look at a run's folder hit a bug")
            took = time.monotonic() - began
            self._fastest = min(self._fastest or took, took)
            self._credit = self._credit_left() - took
        await _save(timeline)


async def _save(timeline: Timeline) -> None:
    with suppress(OSError):
        await anyio.to_thread.run_sync(timeline.save)
