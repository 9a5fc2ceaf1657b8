"""docs/getting-started.md, typed as it stands by a new user, with a real CLI as both host and agent."""

import json
import re
import shlex
import subprocess

import pytest

from tests.server.hosts.programs import PATIENT
from tests.server.setup.test_connect import ONE_TURN
from tests.support import forks
from tests.support.agents import ROOT, agent_variables, pinned
from tests.support.server import PATIENCE
from tests.test_manual import program

PAGE = (ROOT / "docs/getting-started.md").read_text()
# scripts/check-package installs from a git URL.
_INSTALL, PROJECT, INIT, CONNECT, TAKE, AFTERWARDS, SERVE, CHATGPT = re.findall(r"```sh\n(.*?)```", PAGE, re.S)
CALL = json.loads(re.search(r"```json\n(.*?)```", PAGE, re.S)[1])
ANSWER = "def total(prices): return sum(prices)"


@pytest.mark.real_cli
@pytest.mark.parametrize("cli", ["claude", "codex"])
def test_the_page_leads_from_nothing_to_a_verified_task(home, model, cli):
    user, tools = home.root / "home", home.root / "bin"
    tools.mkdir()
    # These variables stand for its login, which no parent process passes on.
    login = [f"{name}={value}" for name, value in (agent_variables(cli, user, model) | PATIENT).items()]
    program(tools, cli, f'exec env {shlex.join([*login, str(pinned(cli))])} "$@"')
    program(tools, "turnlog", f'exec {shlex.join(forks.program())} "$@"')
    (user / ".gitconfig").write_text("[user]\nname = User\nemail = user@example.com\n")
    del home.environment["TURNLOG_HOME"], home.environment["TURNLOG_OWNER_PASSWORD"]
    home.environment["PATH"] = f"{tools}:{home.environment['PATH']}"

    def typed(lines, folder=user / "src/shop"):
        options = {"env": home.environment, "cwd": folder, "stdin": subprocess.DEVNULL, "timeout": PATIENCE}
        done = subprocess.run(["bash", "-ec", lines], capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    typed(PROJECT, user)
    assert "Nothing failed." in typed(INIT)
    typed(next(line for line in CONNECT.splitlines() if line.startswith(cli)))
    call = CALL | {"target": cli, "prompt": f"WRITE cart.py {ANSWER}", "waitSeconds": 45}
    typed(shlex.join([cli, *ONE_TURN[cli], f"CALL subagent_session {json.dumps(call)}"]))
    assert not (user / "src/shop/cart.py").exists()

    listing, rest = TAKE.split("\n", 1)
    session = re.search(r"(ses_\w+)\t.*\tcompleted\tpassed\t", typed(listing))[1]
    assert f"+{ANSWER}" in typed(re.sub(r"ses_\w+", session, rest))
    said = typed(re.sub(r"ses_\w+", session, AFTERWARDS))
    assert re.search(rf"run_\w+\s+1\s+{re.escape(ANSWER)}", said) and said.endswith("worktree.\n")

    with home.serve(*shlex.split(SERVE)[2:]) as served:
        assert "Owner password" in served.log.read_text()
        assert "https://turnlog.example.com/mcp" in typed(CHATGPT)
    assert home.processes() == []
