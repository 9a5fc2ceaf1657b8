"""Shell scripts under the guard, whose processes print their pids."""

import psutil

from tests.support.agents import SAFE_PATH
from turnlog.capabilities.subagents.processes.guarded import guarded

ENVIRONMENT = {"PATH": SAFE_PATH}
STUBBORN = """trap '' TERM HUP INT; echo $$; while :; do sleep 1; done"""


def shell(script, folder, run_id):
    return guarded(["sh", "-c", script], folder, ENVIRONMENT, run_id)


async def announced(process, count):
    text = b""
    while text.count(b"\n") < count:
        text += await process.stdout.read()
    return [psutil.Process(int(pid)) for pid in text.split()]
