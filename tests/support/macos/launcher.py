"""`python -m MODULE` or `python -c CODE`, with the paths for macOS forced."""

import runpy
import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).parents[3])

from tests.support import macos  # noqa: E402

macos.force()
_, option, *sys.argv = sys.argv
if option == "-m":
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
else:
    exec(sys.argv[0], {"__name__": "__main__"})
