"""Runs the owner's `notify` command once for each request, each long wait and each end of a chain of turns.

Its failure never affects a run.
"""

import json
import logging
import os
import time
from contextlib import suppress

import anyio
import anyio.to_thread

from turnlog.capabilities.history.query.chains import predecessors
from turnlog.capabilities.history.reader import Reader
from turnlog.model.access import Caller
from turnlog.model.clock import MINUTE
from turnlog.model.records import Json, Run
from turnlog.model.states import RunStatus
from turnlog.model.waiting import dependency_failure
from turnlog.storage.folders import StateFolder, private_folder

from ..catalog.targets import Catalog
from ..processes.environment import child_environment
from ..processes.guarded import Pipe, guarded

logger = logging.getLogger(__name__)

_TIME_LIMIT = 30
_MARK_SECONDS = 2 * 24 * 3600
_AT_ONCE = 4
_LONG_WAIT = 15 * MINUTE
_REPLY_CHARS = 12_000
_OWNER = Caller("notify", "notify")


class Notifier:
    def __init__(self, catalog: Catalog, state: StateFolder, reader: Reader) -> None:
        self._catalog = catalog
        self._state = state
        self._reader = reader
        self._marks = state.root / "notified"
        self._slots = anyio.Semaphore(_AT_ONCE)
        self._swept = 0.0

    @property
    def is_set_up(self) -> bool:
        return bool(self._catalog.config.notify)

    async def tell(self, run_id: str) -> None:
        """Tell what there is to tell of the run, unless some process of this machine already has."""
        try:
            if (found := await anyio.to_thread.run_sync(self._event, run_id)) is None:
                return
            event, run_id, mark = found
            reply = await self._reader.show_turn(_OWNER, run_id, wait_seconds=0, max_chars=_REPLY_CHARS, head={})
            news = [mark] if mark else [request["id"] for request in reply["run"].get("pending") or ()]
            if await anyio.to_thread.run_sync(self._first_to_tell, news):
                async with self._slots:
                    await self._send(run_id, {"event": event, **reply})
        except Exception as error:  # noqa: BLE001
            logger.warning("`notify` failed for %s: %s", run_id, error)

    def _event(self, run_id: str) -> tuple[str, str, str | None] | None:
        """What to notify of, if anything: the event's name, the run to show, and a mark against repeats.

        `waiting` has no mark here, since each request is marked by its own id.
        """
        rows, owner = self._reader.queries.rows, _OWNER.owner
        if (run := rows.get_run(owner, run_id)) is None or run.status in (RunStatus.QUEUED, RunStatus.RUNNING):
            return None
        if run.status is RunStatus.WAITING:
            return "waiting", run.id, None
        if following := rows.get_run(owner, run.next_run_id) if run.next_run_id else None:
            if not following.live or (following.not_before or 0) - following.created_at < _LONG_WAIT:
                return None
            return "delayed", following.id, f"{predecessors(rows, owner, following)[-1].id}-delayed"
        return None if self._is_a_step(run) else ("ended", run.id, run.id)

    def _is_a_step(self, ended: Run) -> bool:
        """Whether this end is only a step of a chain, and so gets no notification.

        Either the chain goes on after it, or it was cancelled behind a run whose end this machine notifies of.
        """
        ahead = (self._reader.queries.rows.get_run(_OWNER.owner, name) for name in ended.waits_on)
        behind_ours = any(run and run.machine_id == ended.machine_id for run in ahead)
        return behind_ours or (ended.had_waiters and dependency_failure(ended) is None)

    def _first_to_tell(self, news: list[str]) -> bool:
        private_folder(self._marks)
        if (now := time.time()) - self._swept > _MARK_SECONDS / 10:
            self._swept = now
            for mark in self._marks.iterdir():
                with suppress(OSError):
                    if now - mark.stat().st_mtime > _MARK_SECONDS:
                        mark.unlink()
        first = False
        for name in news:
            with suppress(FileExistsError):
                os.close(os.open(self._marks / name, os.O_CREAT | os.O_EXCL, 0o600))
                first = True
        return first

    async def _send(self, run_id: str, payload: Json) -> None:
        config = self._catalog.config
        code: int | str | None = f"no exit within {_TIME_LIMIT} s"
        # It gets a TURNLOG_RUN_ID of its own, so that it is not taken for the run's agent, nor ended with the run.
        async with guarded(config.notify, self._state.root, child_environment(config), f"notify-{run_id}") as command:
            with anyio.move_on_after(_TIME_LIMIT):
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(_discard, command.stdout)
                    tasks.start_soon(_discard, command.stderr)
                    await command.stdin.write(json.dumps(payload).encode() + b"\n")
                    command.stdin.close()
                    code = await command.exit_code()
                    tasks.cancel_scope.cancel()
        if code != 0:
            logger.warning("`notify` failed for %s: %s", run_id, f"exit code {code}" if isinstance(code, int) else code)


async def _discard(pipe: Pipe) -> None:
    while await pipe.read():
        continue
