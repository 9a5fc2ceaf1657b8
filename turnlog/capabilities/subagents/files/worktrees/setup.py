"""Running a workspace's `setup` command in a new worktree, as a tool call of the run that needs it."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import anyio

from turnlog.capabilities.subagents.processes.guarded import Pipe, guarded
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.events import Called, Event
from turnlog.model.limits import MIB
from turnlog.model.records import ToolKind
from turnlog.model.states import CallStatus

SETUP_SECONDS = 600
_KEY = "turnlog-setup"
_OUTPUT_BYTES = MIB


async def run_setup(
    command: Sequence[str], folder: Path, environment: Mapping[str, str], run_id: str, emit: Callable[[Event], None]
) -> None:
    line, output = shlex.join(command), bytearray()
    emit(Called(key=_KEY, name="setup", kind=ToolKind.EXECUTE, title=line, arguments={"command": list(command)}))
    code, status = None, CallStatus.CANCELLED
    try:
        with anyio.move_on_after(SETUP_SECONDS) as limit:
            code = await _run(command, folder, environment, run_id, output)
        status = CallStatus.COMPLETED if code == 0 else CallStatus.FAILED
    except TurnlogError as error:
        status = CallStatus.FAILED
        raise TurnlogError(error.code, f"The workspace's setup (`{line}`) did not start. {error.message}") from error
    finally:
        emit(Called(key=_KEY, status=status, exit_code=code, result=output.decode(errors="replace")))
    if code != 0:
        late = limit.cancelled_caught
        what = f"took more than {SETUP_SECONDS} seconds" if late else f"failed with exit code {code}"
        raise TurnlogError(
            Code.TIMEOUT if late else Code.PROVIDER_ERROR,
            f"The workspace's setup (`{line}`) {what}, so the worktree was removed and the agent was not started. "
            "Its output is in this run's tool calls. Resume the session to try again.",
        )


async def _run(
    command: Sequence[str], folder: Path, environment: Mapping[str, str], run_id: str, output: bytearray
) -> int | None:
    async def collect(pipe: Pipe) -> None:
        while chunk := await pipe.read():
            output.extend(chunk)
            if len(output) > _OUTPUT_BYTES:
                cut = len(output) - _OUTPUT_BYTES // 2
                output[: max(cut, output.find(b"\n", cut) + 1)] = b"[turnlog: earlier output was cut]\n"

    async with guarded(command, folder, environment, run_id) as process, anyio.create_task_group() as readers:
        process.stdin.close()
        readers.start_soon(collect, process.stdout)
        readers.start_soon(collect, process.stderr)
        code = await process.exit_code()
        await process.end()
    return code
