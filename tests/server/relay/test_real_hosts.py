"""The page on the Inspector, step by step, and a published TypeScript server under Claude Code."""

import json
import re
import shlex
import sys

import pytest

from tests.server.hosts.programs import PATIENT, run
from tests.support import web
from tests.support.agents import ROOT, agent_environment, pinned
from tests.support.server import PASSWORD, TURNLOG
from tests.test_manual import program

pytestmark = pytest.mark.real_cli

PAGE = (ROOT / "docs/guides/servers.md").read_text().partition("\n## Debugging a server with the Inspector\n")[2]


async def test_the_steps_of_the_inspector_page_give_what_it_shows(home):
    (tools := home.root / "bin").mkdir()
    program(tools, "turnlog", f'exec env TURNLOG_HOME={home.state} {shlex.join(TURNLOG)} "$@"')
    program(tools, "python", f'exec {sys.executable} "$@"')
    program(
        tools, "npx", f'test "$1" = @modelcontextprotocol/server-everything && exec {pinned("mcp-server-everything")}'
    )
    home.environment["PATH"] = f"{tools}:{home.environment['PATH']}"
    (home.root / "rates.py").write_text(re.search(r"```python\n(.*?)```", PAGE, re.S)[1])
    steps, run_id = re.findall(r"^\$ (.*)\n((?:[^$`].*\n)*)", PAGE, re.M), ""
    assert len(steps) == 8
    for line, shown in steps:
        first, *words = shlex.split(re.sub(r"run_\w+", run_id, line))
        if first == "npx":
            failing = 5 if "Error" in shown else 0
            said = await run("mcp-inspector", *words[1:], env=home.environment, cwd=home.root, expect=failing)
            assert "KeyError" not in said
        elif words[0] == "serve":
            with home.serve(*words[1:]) as served:
                said = served.log.read_text()
                async with web.http_client(served.base_url) as http:
                    await web.submit(http, await http.get("/login"), password=PASSWORD)
                    assert "KeyError" in (await http.get(f"/runs/{run_id}")).text
        else:
            said = home.command(*words, check=True).stdout
        run_id = run_id or "".join(re.findall(r"run_\w+", said)[:1])
        assert [part for part in shown.splitlines() if part not in said] == [], said


async def test_claude_code_calls_a_typescript_server_through_the_printed_entry_as_a_delegated_agent(home, model):
    home.add_cli("claude", model)
    home.config["providers"]["claude"]["env"] |= PATIENT
    server = pinned("mcp-server-everything")
    printed = home.command("connect", "claude-code", "--json", "--record", "--name", "demo", "--tools", "--", server)
    (step,) = json.loads(printed.stdout)["steps"]
    where = {"env": agent_environment("claude", home.root / "home", model), "cwd": home.root}
    await run(*shlex.split(step["command"]), **where)
    script = 'CALL get-sum {"a": 20, "b": 22}\nCALL history_list {}\nSEEN 20 and 22 is 42'
    async with home.host() as host:
        turn = await host.start(script, "claude", access="full")
        (row,) = (await host.call("list", callerRunId=turn["id"]))["runs"]
        listed = (await host.call("listToolCalls", runId=turn["id"], query="history_list"))["toolCalls"]
    assert turn["result"].strip() == "yes" and row["id"] in listed[0]["result"]
    facts = [row[name] for name in ("trigger", "server", "name", "client", "status")]
    assert facts == ["tool", "demo", "get-sum", "claude-code", "completed"]
