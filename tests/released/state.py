"""The work that leaves a release's stored state, and what is noted about it for the tests that open it.

No prompt, tool call or output here may hold an absolute path: the search index cannot be relocated.
"""

import json
import os
import shutil
from contextlib import asynccontextmanager, contextmanager
from unittest import mock

from tests.support import postgres, web
from tests.support.agents import TRANSCRIPTS
from tests.support.server import Home
from turnlog import Logbook

from .usage import ATTACHMENT, make_repository, plugin_host

_FIRST_TURN = {
    "prompt": "Remember the walrus.\nUSAGE 100 40 20 0.25\nRUN echo three >> notes.txt\nSAY Größe 数据库",
    "attachments": [ATTACHMENT],
    "operationId": "once",
}
_QUESTIONS = [
    ("list", {"query": "grosse 数据"}),
    ("list", {"query": "apples", "trigger": "tool", "status": "completed"}),
    ("list", {"path": "src", "workspace": "shop"}),
    ("list", {"hadInteraction": True}),
    ("list", {"groupBy": "provider"}),
    ("listToolCalls", {"query": "echo", "kind": "execute"}),
    ("subagent.session", {"operation": "list"}),
]


@contextmanager
def empty_home(root, backend):
    home = Home(root)
    # OAuth tokens are bound to the public URL. Nothing connects to it.
    home.config |= {"machine": "laptop", "public_url": "http://localhost:7878"}
    if backend == "sqlite":
        yield home
    else:
        with postgres.shared().database(migrated=False) as url:
            home.config["database_url"] = url
            yield home


def database_of(home):
    return home.config.get("database_url", f"sqlite:///{home.state}/turnlog.db")


@asynccontextmanager
async def served(home):
    home.save()
    with mock.patch.dict(os.environ, TURNLOG_HOME=str(home.state)):
        async with web.served() as server:
            yield server


def import_logs(home):
    done = home.command("import", "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["runs"]


async def write(home):
    """Returns the notes: ids, credentials, and questions with their replies."""
    make_repository(home)
    (home.shop / "draft.txt").write_text("not committed\n")
    async with home.host() as host:
        first = await host.start(**_FIRST_TURN)
        asking = await host.resume(first, "ASK echo asked\nSTDERR careful\nPRINT 20000")
        await host.respond(asking, "allow_session", message="Go on")
        last = await host.resume(first, "RUN rm draft.txt; echo changed > src/app.py; echo new > src/new.py\nFAIL 500")
        isolated = await host.start("RUN echo apart > apart.txt; echo zero > zero.txt", isolation="worktree")
        await host.resume(isolated, "RUN rm zero.txt; echo more >> apart.txt")

    logs = home.root / "home/.claude/projects/project"
    logs.mkdir(parents=True)
    shutil.copy(TRANSCRIPTS / "claude/native-session.jsonl", logs / "session.jsonl")
    assert import_logs(home)["added"]
    async with plugin_host(database_of(home)) as host:
        for item in ("apples", "nothing"):
            await host.client.call_tool("order", {"item": item}, meta={"openai/session": "chat"})
    with Logbook(database_of(home), state=home.root / "logbook") as logbook:
        logbook.run("cron", "Back up", caller_run_id=first["id"], meta={"at": "night"}).complete()
    async with served(home) as server:
        client = await web.register(server.http)
        oauth = {"clientId": client.client_id, "tokens": await client.sign_in()}

    async with home.host() as host:
        # Each test's home has another name, and the index would still know this one.
        assert not (await host.call("list", query=home.root.parent.name))["runs"]
        replies = await _ask_about_everything(host)
    return {
        "firstRequest": _FIRST_TURN,
        "first": first,
        "last": last,
        "isolated": isolated,
        "oauth": oauth,
        "token": home.token("script", "history:read"),
        "replies": replies,
    }


async def _ask_about_everything(host):
    replies = []

    async def ask(tool, **arguments):
        reply = await host.call(tool, maxChars=100_000, **arguments)
        assert "nextCursor" not in reply and all(reply.get(rows, True) for rows in ("runs", "groups", "sessions"))
        replies.append([tool, {"maxChars": 100_000, **arguments}, reply])
        return reply

    for tool, arguments in _QUESTIONS:
        await ask(tool, **arguments)
    runs = (await ask("list", limit=200))["runs"]
    for run in runs:
        for interaction in (await ask("get", id=run["id"]))["interactions"]:
            await ask("get", id=interaction["id"])
        for part in ("prompt", "result", "output", "stderr", "diff"):
            await ask("get", id=run["id"], part=part)
    for session in {run["sessionId"] for run in runs if "sessionId" in run}:
        await ask("get", id=session)
        await ask("get", id=session, part="diff")
    await ask("listToolCalls", limit=200)
    return replies
