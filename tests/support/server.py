"""turnlog as its users run it: a scratch home with settings, a runtime in this process, or a real `serve`."""

import itertools
import json
import os
import re
import signal
import subprocess
import time
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

import httpx2
import mcp
import psutil

from tests.support import forks, macos, standin
from tests.support.agents import agent_variables, bare_environment, pinned
from turnlog.capabilities.subagents.processes.survivors import UNREADABLE
from turnlog.server.mcp import build_mcp
from turnlog.server.settings import load_settings
from turnlog.server.wiring.runtime import open_runtime
from turnlog.storage.leases import Role

PASSWORD = "correct horse battery staple"
PATIENCE = 90
TURNLOG = (*macos.PYTHON, "-m", "turnlog")
_LIVE = ("queued", "running")


def until(condition, what="the condition"):
    """For what sends no event, such as another process's file. Returns what was found."""
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, default=str, ensure_ascii=False)


class Home:
    """A user's machine: the workspace `shop`, which allows `full`, and the stand-in agent `standin`.

    Change `config` and `environment` before starting anything. Its commands and servers come from the fork server:
    set `forked` to false for new interpreters, which show what turnlog imports and how long that takes.
    """

    def __init__(self, root):
        self.root = root
        self.forked = True
        self.state = root / "turnlog"
        self.shop = root / "shop"
        self.shop.mkdir(parents=True)
        self.environment = bare_environment(root / "home") | {
            "TURNLOG_HOME": str(self.state),
            "TURNLOG_OWNER_PASSWORD": PASSWORD,
        }
        self.config = {"workspaces": {"shop": {"path": self.shop, "max_access": "full"}}, "providers": {}}
        self.add_standin("standin")

    def add_standin(self, name, *flags):
        command = standin.command(self.root / name, *flags)
        self.config["providers"][name] = {"protocol": "acp", "command": list(command)}

    def add_cli(self, name, model):
        """A pinned CLI on the scripted model."""
        env = agent_variables(name, self.root / "home", model)
        self.config["providers"][name] = {"command": [pinned(name)], "env": env}

    def prompts(self, name="standin"):
        """The text of each prompt that a stand-in has received."""
        return [entry["text"] for entry in standin.journal(self.root / name)]

    def save(self):
        self.state.mkdir(mode=0o700, exist_ok=True)
        draft = self.state / ".config.toml"
        draft.write_text("".join(f"{key} = {_toml(value)}\n" for key, value in self.config.items()))
        draft.replace(self.state / "config.toml")

    def settings(self, **flags):
        self.save()
        return load_settings(environment=self.environment, **flags)

    def _can_fork(self):
        return self.forked and forks.can_take(self.environment)

    def command(self, *arguments, **options):
        """Run `turnlog ...` to its end."""
        self.save()
        options = {"capture_output": True, "text": True, "timeout": PATIENCE, "cwd": self.root} | options
        program = forks.program() if self._can_fork() else TURNLOG
        return subprocess.run([*program, *map(str, arguments)], env=self.environment, **options)

    def token(self, name="tests", *scopes):
        made = self.command("token", "create", name, *(word for scope in scopes for word in ("--scope", scope)))
        assert made.returncode == 0, made.stderr
        return made.stdout.strip()

    def processes(self):
        """The guards, agents and commands that work in any of its folders."""
        found = []
        for process in psutil.process_iter():
            try:
                environment = process.environ()
                hidden = not environment and not macos.IS_LINUX
                if (hidden or "TURNLOG_RUN_ID" in environment) and process.cwd().startswith(str(self.root)):
                    found.append(process)
            except UNREADABLE:
                continue
        return found

    @asynccontextmanager
    async def host(self, role=Role.SERVE):
        """A runtime in this process, through the SDK's in-memory client."""
        async with open_runtime(self.settings(), role) as runtime, mcp.Client(build_mcp(runtime)) as client:
            yield Host(client, runtime)

    @contextmanager
    def serve(self, *arguments, program=None, port=0):
        """A real `turnlog serve`, once it answers. `program` takes the place of `turnlog`, in a new process."""
        self.save()
        log = self.root / f"serve-{next(_numbers)}.log"
        words, where = ["serve", "--port", str(port), *map(str, arguments)], {"env": self.environment, "cwd": self.root}
        with log.open("w") as output:
            if not program and self._can_fork():
                process = forks.start(words, output, **where)
            else:
                process = subprocess.Popen([*(program or TURNLOG), *words], stdout=output, stderr=output, **where)
        try:
            until(lambda: "MCP URL:" in log.read_text() or process.poll() is not None, "the server to start")
            url = re.search(r"MCP URL:\s+(\S+)", log.read_text())
            assert url, log.read_text()
            yield Served(process, url[1], log)
        finally:
            process.terminate()
            try:
                process.wait(PATIENCE)
            finally:
                process.kill()
                process.wait()


_numbers = itertools.count()


@dataclass
class Served:
    process: subprocess.Popen
    url: str
    """Of /mcp."""
    log: os.PathLike

    @property
    def base_url(self):
        return self.url.removesuffix("/mcp")

    def kill(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()

    @asynccontextmanager
    async def host(self, token, **options):
        """The SDK's client over HTTP."""
        headers = {"Authorization": f"Bearer {token}"}
        async with httpx2.AsyncClient(headers=headers, timeout=PATIENCE, trust_env=False) as http:
            transport = mcp.client.streamable_http.streamable_http_client(self.url, http_client=http)
            async with mcp.Client(transport, **options) as client:
                yield Host(client)


class Host:
    """An MCP host. Each method gives the reply's `structuredContent`."""

    def __init__(self, client, runtime=None):
        self.client = client
        self.runtime = runtime

    async def reply(self, tool, /, **arguments):
        """A refusal too."""
        result = await self.client.call_tool(tool, arguments)
        assert bool(result.is_error) == ("error" in result.structured_content), result
        return result.structured_content

    async def call(self, tool, /, **arguments):
        reply = await self.reply(tool, **arguments)
        assert "error" not in reply, reply
        return reply

    async def session(self, operation, **arguments):
        return await self.call("subagent.session", operation=operation, **arguments)

    async def refusal(self, operation, **arguments):
        """The error that this operation must give."""
        reply = await self.reply("subagent.session", operation=operation, **arguments)
        assert "error" in reply, reply
        return reply["error"]

    async def settled(self, run):
        """The run, once it has ended or waits for an answer."""
        while run["status"] in _LIVE:
            run = (await self.call("get", id=run["id"], waitSeconds=45))["run"]
        return run

    async def start(self, prompt, target="standin", **arguments):
        """The settled run of a new session."""
        return await self.settled((await self.session("start", target=target, prompt=prompt, **arguments))["run"])

    async def resume(self, run, prompt, **arguments):
        """The settled run that follows in that run's session."""
        reply = await self.session("resume", sessionId=run["sessionId"], prompt=prompt, **arguments)
        return await self.settled(reply["run"])

    async def respond(self, run, decision, **arguments):
        """Answer a waiting run's first request. The run, once it has settled again."""
        asked = run["pending"][0]["id"]
        return await self.settled(
            (await self.session("respond", interactionId=asked, decision=decision, **arguments))["run"]
        )

    async def begin(self, prompt, target="standin", **arguments):
        """A new session's run, without waiting."""
        return (await self.session("start", target=target, prompt=prompt, waitSeconds=0, **arguments))["run"]

    async def output_shows(self, run, text):
        """Wait until the run's live log holds `text`."""
        seen, cursor = "", None
        while text not in seen:
            page = await self.call("get", id=run["id"], part="output", cursor=cursor, waitSeconds=45)
            seen, cursor = seen + page.get("text", ""), page.get("nextCursor")
            assert cursor or text in seen, f"the run ended without {text!r}: {seen!r}"
