"""Short questions to a CLI, such as for its version."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from turnlog.model.limits import KIB

_SECONDS = 30
_BYTES = 256 * KIB


@dataclass(frozen=True, slots=True)
class Printed:
    succeeded: bool = False
    stdout: str = ""
    stderr: str = ""

    @property
    def text(self) -> str:
        return self.stdout + self.stderr


def probe(command: Sequence[str], environment: Mapping[str, str]) -> Printed:
    """Run a command outside any repository, wait, and kill its process group. A timeout gives an empty result."""
    # Files, since a pipe would stay open for as long as any child of the command lives.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                cwd="/",
                env=environment,
                start_new_session=True,
            )
        except OSError:
            return Printed()
        try:
            process.wait(_SECONDS)
        except subprocess.TimeoutExpired:
            return Printed()
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        stdout, stderr = (os.pread(file.fileno(), _BYTES, 0).decode(errors="replace") for file in (out, err))
        return Printed(process.returncode == 0, stdout, stderr)
