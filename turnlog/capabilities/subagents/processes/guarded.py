"""A program under the guard, with real pipes that the event loop can wait on."""

import marshal
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
import anyio.to_thread

from turnlog.model.errors import Code, TurnlogError

from .spawning import spawn_guard
from .survivors import RUN_VARIABLE, end_survivors, sessions_of

_READ_SIZE = 64 * 1024  # all that a pipe holds. A larger buffer would be mapped and unmapped for each read.


class Pipe:
    """Our end of a pipe."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self._descriptor = descriptor
        self._open = True

    async def read(self) -> bytes:
        """The next bytes, or none at the end."""
        with suppress(anyio.ClosedResourceError):
            while self._open:
                await anyio.wait_readable(self._descriptor)
                with suppress(BlockingIOError):
                    return os.read(self._descriptor, _READ_SIZE) if self._open else b""
        return b""

    async def write(self, data: bytes) -> bool:
        """False if the pipe closed before it had taken everything."""
        rest = memoryview(data)
        with suppress(BrokenPipeError, anyio.ClosedResourceError):
            while rest and self._open:
                try:
                    rest = rest[os.write(self._descriptor, rest) :]
                except BlockingIOError:
                    await anyio.wait_writable(self._descriptor)
        return not rest

    def close(self) -> None:
        if self._open:
            self._open = False
            anyio.notify_closing(self._descriptor)
            os.close(self._descriptor)


class Guarded:
    def __init__(self, guard: subprocess.Popen[bytes], ours: Sequence[int], run_id: str) -> None:
        self._guard = guard
        self._run_id = run_id
        self.stdin, self.stdout, self.stderr, self._lifeline, self._status = map(Pipe, ours)
        self._reading = anyio.Lock()
        self._unread = b""
        self._reports: dict[str, str] = {}
        """The guard's latest line of each kind, by its first word."""
        self._ended = False

    async def _report(self, word: str) -> str | None:
        """What follows `word` in the guard's reports, waiting for it. `None` if the guard exited first."""
        async with self._reading:
            while word not in self._reports and (more := await self._status.read()):
                *lines, self._unread = (self._unread + more).split(b"\n")
                self._reports.update(line.decode().partition(" ")[::2] for line in lines)
            return self._reports.get(word)

    async def _start(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        await self._lifeline.write(marshal.dumps((list(command), dict(environment))))
        if await self._report("started") is None:
            number = await self._report("missing")
            cause = os.strerror(int(number)) if number else "its guard failed"
            raise TurnlogError(
                Code.PROVIDER_UNAVAILABLE,
                f"Could not start {command[0]}: {cause}. Check that it, and the interpreter that its first line "
                "names, are installed; `turnlog doctor` shows what was found.",
            )

    async def exit_code(self) -> int | None:
        """Wait for the program itself to exit. A negative code is a signal; `None` means the guard was killed."""
        code = await self._report("exit")
        return None if code is None else int(code)

    async def end(self) -> None:
        """End the whole tree, and return once it is gone. Its last output can still be read."""
        if self._ended:
            return
        self._ended = True
        self.stdin.close()
        self._lifeline.close()
        self._guard.send_signal(signal.SIGCONT)  # one that somebody suspended would never answer
        with anyio.CancelScope(shield=True):
            await self._report("end of reports")
            guard_code = await anyio.to_thread.run_sync(self._guard.wait)
            # Only a subreaper that lived to the end has seen every orphan.
            if guard_code != 0 or sys.platform != "linux":
                await anyio.to_thread.run_sync(self._end_survivors)

    def _end_survivors(self) -> None:
        at, *pids = self._reports.get("members", "0").split()
        end_survivors({self._run_id}, sessions_of(map(int, pids), seen_at=float(at)))

    async def _close(self) -> None:
        await self.end()
        for pipe in (self.stdout, self.stderr, self._status):
            pipe.close()


@asynccontextmanager
async def guarded(
    command: Sequence[str], folder: Path, environment: Mapping[str, str], run_id: str
) -> AsyncIterator[Guarded]:
    """Run `command` in `folder`. However the block is left, no process of its tree remains."""
    program = command[0] if os.sep in command[0] else shutil.which(command[0], path=environment.get("PATH"))
    if program is None:
        raise TurnlogError(Code.PROVIDER_UNAVAILABLE, f"{command[0]} is not on PATH. Install it, or give its path.")
    try:
        guard, ours = await anyio.to_thread.run_sync(spawn_guard, folder, {RUN_VARIABLE: run_id})
    except OSError as error:
        message = f"Could not start a process in {folder}: {error.strerror}."
        raise TurnlogError(Code.PROVIDER_UNAVAILABLE, message) from error
    process = Guarded(guard, ours, run_id)
    try:
        await process._start([program, *command[1:]], {**environment, RUN_VARIABLE: run_id, "PWD": str(folder)})
        yield process
    finally:
        await process._close()
