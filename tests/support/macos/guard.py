"""The real guard, told that it is on macOS. If its folder has a file `samples`, each `ps` adds a byte to that."""

import runpy
import subprocess  # noqa: F401  # it must be loaded for the true platform
import sys
from pathlib import Path

SAMPLES = Path("samples")


def count(event, _):
    if event == "subprocess.Popen" and SAMPLES.exists():
        with SAMPLES.open("a") as file:
            file.write(".")


sys.addaudithook(count)
sys.platform = "darwin"
runpy.run_path(
    str(Path(__file__).parents[3] / "turnlog/capabilities/subagents/processes/guard.py"), run_name="__main__"
)
