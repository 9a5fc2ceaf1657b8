import subprocess

import pytest

from tests.capabilities.subagents.machines.fleet import make_repository
from tests.support import standin

# It notes each of its runs beside the workspace, leaves a file behind, and passes once `answer` holds 42.
CHECK = 'echo ran >> "$0/ran"; date +%N > report; echo "answer is $(cat answer)"; grep -qx 42 answer'


@pytest.fixture
def home(home):
    (home.shop / "answer").write_text("0\n")
    make_repository(home)
    commit(home)
    home.config["workspaces"]["shop"]["checks"] = {"tests": ["sh", "-c", CHECK, str(home.root)]}
    home.config["providers"]["cursor"] = {
        "command": standin.command(home.root / "cursor", "--modes=agent,ask")
    }  # it can read
    return home


def commit(home):
    for command in ("add -A", "-c user.name=t -c user.email=t@example.com commit -qm more"):
        subprocess.run(["git", *command.split()], cwd=home.shop, env=home.environment, check=True)


def times_checked(home):
    return (home.root / "ran").read_text().count("ran") if (home.root / "ran").exists() else 0


async def rounds(host, run):
    """The run and those that continue it."""
    chain = [run]
    while following := chain[-1].get("nextRunId"):
        chain.append(await host.settled({"id": following, "status": "queued"}))
    return chain
