"""Makes turnlog take the paths for macOS, and see processes as macOS shows them. It is no test of macOS itself.

With `TEST_AS_MACOS=1` that holds for all tests, and for the turnlog processes that they start with `PYTHON`.
"""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

FORCED = bool(os.environ.get("TEST_AS_MACOS"))
IS_LINUX = sys.platform == "linux" and not FORCED
_HERE = Path(__file__).parent
PYTHON = (sys.executable, str(_HERE / "launcher.py")) if FORCED else (sys.executable,)
"""Takes `-m MODULE` or `-c CODE`."""


def force(patch=setattr):
    import psutil

    from turnlog.capabilities.subagents.processes import guarded, spawning
    from turnlog.server.wiring import stores

    # Libraries would load their own code for macOS, so only turnlog's modules are told.
    for module in (guarded, stores):
        patch(module, "sys", SimpleNamespace(**vars(sys) | {"platform": "darwin"}))
    patch(spawning, "_GUARD", str(_HERE / "guard.py"))
    environ, cmdline, python = psutil.Process.environ, psutil.Process.cmdline, os.path.realpath(sys.executable)

    def readable(process):
        if process.pid == 1:
            raise SystemError("<built-in function proc_environ> returned a result with an exception set")
        return process

    def shown_environ(process):
        program = readable(process).exe()
        return {} if program != python and program.startswith(("/bin/", "/usr/bin/")) else environ(process)

    def all_sockets(kind):
        raise psutil.AccessDenied(1)

    patch(psutil.Process, "environ", shown_environ)
    patch(psutil.Process, "cmdline", lambda process: cmdline(readable(process)))
    patch(psutil, "net_connections", all_sockets)
