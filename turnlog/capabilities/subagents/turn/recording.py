"""One live turn's use of the writer, from the event loop."""

from functools import partial
from typing import Any

import anyio
import anyio.to_thread

from turnlog.capabilities.history.record.recorder import Recorder
from turnlog.capabilities.history.record.writer import FLUSH_BYTES, FLUSH_SECONDS, Writer
from turnlog.model import limits
from turnlog.model.access import LOCAL_OWNER
from turnlog.model.events import Event
from turnlog.model.updates import RunUpdate

BACKLOG_BYTES = 8 * limits.MIB
"""While this much of all runs is uncommitted, no CLI is read."""
_PATIENCE_SECONDS = 1.0


def flush_briefly(writer: Writer, run_id: str) -> bool:
    """Commit what is known of that run. A store that is slow or down blocks this for a second at most."""
    return not writer.failing and writer.flush(run_id, _PATIENCE_SECONDS)


class TurnRecording:
    def __init__(self, writer: Writer, recorder: Recorder) -> None:
        self.recorder = recorder
        """To read. Changes go through `feed`."""
        self._writer = writer
        self._thread = anyio.CapacityLimiter(1)  # a flood of requests must not use up the process's threads
        writer.begin(LOCAL_OWNER, recorder)

    def feed(self, *events: Event, urgent: bool = False, **facts: Any) -> None:
        self._writer.feed(self.recorder, *events, urgent=urgent, **facts)

    async def flush(self) -> None:
        if self._writer.is_behind(self.recorder.run.id):
            flush = partial(flush_briefly, self._writer, self.recorder.run.id)
            with anyio.move_on_after(_PATIENCE_SECONDS):
                await anyio.to_thread.run_sync(flush, limiter=self._thread, abandon_on_cancel=True)

    async def room(self) -> None:
        """Wait while too much is uncommitted."""
        writer, recorder = self._writer, self.recorder
        while writer.backlog_bytes > BACKLOG_BYTES or (recorder.pending_bytes > 4 * FLUSH_BYTES and not writer.failing):
            if writer.failing or not writer.is_behind(recorder.run.id):
                await anyio.sleep(FLUSH_SECONDS)
            else:
                await self.flush()

    def release(self) -> tuple[RunUpdate, ...]:
        """Take the recorder back from the writer, with the update that may not be committed."""
        return self._writer.release(self.recorder) or ()
