"""Starting the guard. `turnlog record` does that before its server can start, so this imports little."""

import os
import subprocess
import sys
from collections.abc import Mapping

_GUARD = os.path.join(os.path.dirname(__file__), "guard.py")  # noqa: PTH118, PTH120
_LOADER_VARIABLES = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")  # some builds of Python cannot start without


def spawn_guard(
    folder: os.PathLike[str] | None, variables: Mapping[str, str]
) -> tuple[subprocess.Popen[bytes], list[int]]:
    """The guard, and our ends of its program's stdin, stdout and stderr, of its lifeline and of its status pipe."""
    ours: list[int] = []
    theirs: list[int] = []
    try:
        for we_write in (True, False, False, True, False):
            reader, writer = os.pipe()
            ours.append(writer if we_write else reader)
            theirs.append(reader if we_write else writer)
        stdin, stdout, stderr, lifeline, status = theirs
        guard = subprocess.Popen(
            [sys.executable, "-I", "-S", _GUARD, str(lifeline), str(status)],
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            pass_fds=(lifeline, status),
            cwd=folder,
            env={**{name: os.environ[name] for name in _LOADER_VARIABLES if name in os.environ}, **variables},
            start_new_session=True,  # a Ctrl-C in our terminal is ours to handle
        )
    except OSError:
        for descriptor in ours:
            os.close(descriptor)
        raise
    finally:
        for descriptor in theirs:
            os.close(descriptor)
    return guard, ours
