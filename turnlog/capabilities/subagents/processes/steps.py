"""A command that turnlog runs itself within a turn, such as `setup` or a check, recorded as one of its tool calls."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import anyio

from turnlog.model.errors import TurnlogError
from turnlog.model.events import Called, Event
from turnlog.model.limits import KIB, MIB
from turnlog.model.states import CallStatus, ToolKind

from .guarded import Pipe, guarded

NOT_FOUND = 127
"""What a shell, `env` or `npm run` exits with if the program is not there."""

_OUTPUT_BYTES = MIB
_STDOUT_BYTES = 64 * KIB


@dataclass(frozen=True, slots=True)
class StepResult:
    exit_code: int | None
    output: str
    """The last of its stdout and stderr, unredacted, and why it has no exit code."""
    timed_out: bool = False
    not_started: TurnlogError | None = None
    stdout: str = ""
    """The last of it."""


async def run_step(
    call: Called,
    command: Sequence[str],
    folder: Path,
    environment: Mapping[str, str],
    *,
    seconds: float,
    run_id: str,
    emit: Callable[[Event], None],
    stdin: str = "",
) -> StepResult:
    """Run it under the guard, with no shell. `call` has the key and the name of its tool call."""
    emit(replace(call, kind=ToolKind.EXECUTE, title=shlex.join(command), arguments={"command": list(command)}))
    output, stdout = bytearray(), bytearray()
    code, status, not_started = None, CallStatus.CANCELLED, None
    try:
        with anyio.move_on_after(seconds) as limit:
            try:
                code = await _run_guarded(command, folder, environment, run_id, stdin, output, stdout)
            except TurnlogError as error:
                not_started = error
        status = CallStatus.COMPLETED if code == 0 else CallStatus.FAILED
        if code is None:
            late = f"It was ended after its limit of {seconds:g} s." if limit.cancelled_caught else None
            why = not_started.message if not_started else late or "turnlog's process that watched over it was killed."
            output += b"\n" if output and not output.endswith(b"\n") else b""
            output += f"[turnlog: {why}]\n".encode(errors="replace")
    finally:
        text = output.decode(errors="replace")
        emit(Called(key=call.key, status=status, exit_code=code, result=text))
    return StepResult(code, text, limit.cancelled_caught, not_started, stdout.decode(errors="replace"))


async def _run_guarded(
    command: Sequence[str],
    folder: Path,
    environment: Mapping[str, str],
    run_id: str,
    stdin: str,
    output: bytearray,
    stdout: bytearray,
) -> int | None:
    async def feed(pipe: Pipe) -> None:
        await pipe.write(stdin.encode())
        pipe.close()

    async def collect(pipe: Pipe) -> None:
        while chunk := await pipe.read():
            output.extend(chunk)
            if pipe is process.stdout:
                stdout[:] = (stdout + chunk)[-_STDOUT_BYTES:]
            if len(output) > _OUTPUT_BYTES:
                cut = len(output) - _OUTPUT_BYTES // 2
                output[: max(cut, output.find(b"\n", cut) + 1)] = b"[turnlog: earlier output was cut]\n"

    async with guarded(command, folder, environment, run_id) as process, anyio.create_task_group() as readers:
        readers.start_soon(feed, process.stdin)
        readers.start_soon(collect, process.stdout)
        readers.start_soon(collect, process.stderr)
        code = await process.exit_code()
        await process.end()
    return code
