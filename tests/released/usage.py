"""What the scenarios of these tests share: a repository, and a server that has the plugin."""

import subprocess
from contextlib import asynccontextmanager

import mcp
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from tests.support.server import Host
from turnlog import History, Usage

ATTACHMENT = {"name": "plan.txt", "mimeType": "text/plain", "data": "dGhlIHBsYW4="}


def git(home, *arguments):
    command = ["git", *arguments]
    return subprocess.run(command, cwd=home.shop, env=home.environment, check=True, text=True, stdout=subprocess.PIPE)


def make_repository(home):
    (home.shop / "src").mkdir()
    (home.shop / "src/app.py").write_text("print('shop')\n")
    (home.shop / "notes.txt").write_text("one\ntwo\n")
    git(home, "init", "-q", "--template=", "-b", "main")
    git(home, "config", "user.name", "test")
    git(home, "config", "user.email", "test@example.com")
    git(home, "add", ".")
    git(home, "commit", "-qm", "Begin")


@asynccontextmanager
async def plugin_host(database, **options):
    """The host of a server whose tool `order` uses all that a run can record, and fails for `nothing`."""
    history = History(database, **options)
    server = MCPServer("shop", extensions=[history], log_level="ERROR")

    @server.tool()
    def order(item: str) -> str:
        if item == "nothing":
            raise ToolError("Nothing cannot be ordered.")
        run = history.current()
        with run.tool_call("stock.read", {"item": item}, kind="read", title="Look", paths=["stock/items.csv"]) as call:
            call.result, call.exit_code = "12 left", 0
        run.ask("Wrap it?", detail="As a gift", options=["yes", "no"]).answer("accepted", "yes", by="buyer")
        run.log("packing\n")
        run.report(model="clerk", usage=Usage(10, 4, 2, 0.5))
        return f"Ordered {item}"

    async with mcp.Client(server) as client:
        yield Host(client)
    assert history.lost == 0
