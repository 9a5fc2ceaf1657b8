"""A program that is no MCP server, and records its work all the same.

python examples/nightly.py
"""

import json
import subprocess
import sys

from turnlog import Logbook

with Logbook("sqlite:///history.db") as logbook:
    with logbook.run("cron", "Check the interpreter", name="nightly") as run:
        command = [sys.executable, "--version"]
        with run.tool_call("shell", {"command": command}, kind="execute", title="python --version") as call:
            done = subprocess.run(command, capture_output=True, text=True)
            call.result, call.exit_code = done.stdout, done.returncode
        run.result = f"Found {done.stdout.strip()}"

    print(json.dumps(logbook.get(run.id), indent=2))
