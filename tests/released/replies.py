"""The fields of real replies: of every operation, part and kind of id, from the server's tools and the plugin's."""

from tests.support import standin
from tests.support.server import Host

from . import surface
from .usage import ATTACHMENT, make_repository, plugin_host

_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}
_PROFILE = "---\ndescription: Finds bugs\nprovider: standin\nmodel: second\nthinking: high\naccess: edit\n---\nReview."


def note_fields(fields, path, value):
    """Add the path and the JSON type of a value, and of all that is in it."""
    facts = fields.setdefault(path.strip(), {"types": []})
    facts["types"] = sorted({*facts["types"], _TYPES[type(value)]})
    if isinstance(value, list):
        for each in value:
            note_fields(fields, f"{path}[]", each)
    elif isinstance(value, dict) and not path.endswith(".arguments"):  # those are the agent's own
        for name, each in value.items():
            note_fields(fields, f"{path}.{name}", each)


class Recording(Host):
    """Keeps each reply's fields, under the kind of request that it answered."""

    def __init__(self, client):
        super().__init__(client)
        self.fields = {}

    async def reply(self, tool, /, **arguments):
        reply = await super().reply(tool, **arguments)
        kind = [tool, arguments.get("operation"), arguments.get("id", "").partition("_")[0], arguments.get("part")]
        kind += [name for name in ("ids", "groupBy") if name in arguments]
        note_fields(self.fields, f"reply {' '.join(filter(None, kind))} ", reply)
        return reply


async def of_server(home):
    make_repository(home)
    (home.state / "agents").mkdir(parents=True)
    (home.state / "agents/reviewer.md").write_text(_PROFILE)
    (home.state / "agents/broken.md").write_text("no front matter")
    (home.state / "agents/odd.md").write_text("---\nprovider: standin\ncolour: red\n---\n")
    async with home.host() as connected:
        host = Recording(connected.client)
        run = await _delegate(host)
        await _read(host, "", run, query="second")
        session = run["sessionId"]
        await host.call("get", id=session)
        await host.call("get", id=session, part="diff")
        await host.call("get", id=run["id"], part="diff")
        await host.call("get", id=run["id"], part="stderr")
        await host.call("subagent_session", operation="list", limit=1)
        await host.session("list", limit=1)
        await host.session("describe")
        await host.session("status", sessionId=session)
        await host.session("apply", sessionId=session)
        await host.session("discard", sessionId=session)
        await host.session("delete", sessionId=session)
        await host.refusal("delete", sessionId=session)
        told = {"variable TURNLOG_RUN_ID": {}} if standin.journal(home.root / "standin")[0]["runId"] else {}
        return host.fields | told | await surface.tools(host.client)


async def _delegate(host):
    """Returns a turn in a worktree, which is not its session's first and has a bit of everything."""
    waiting = await host.start("WRITE ../outside text\nASK echo asked\nSAY ready\nHANG")
    await host.call("get", id=waiting["id"])
    await host.session("status", sessionId=waiting["sessionId"])
    waiting = await host.respond(waiting, "deny", message="Not there")
    await host.session("respond", interactionId=waiting["pending"][0]["id"], decision="allow", waitSeconds=0)
    await host.output_shows(waiting, "ready")
    await host.session("stop", sessionId=waiting["sessionId"])
    failed = await host.resume(waiting, "RUN mv notes.txt moved.txt; touch $(seq 21)\nFAIL 500")
    await host.call("get", id=failed["id"])
    await host.session("revert", runId=failed["id"])

    options = {"isolation": "worktree", "attachments": [ATTACHMENT], "operationId": "once"}
    first = await host.start("USAGE 100 40 20 0.25\nRUN echo three >> notes.txt", "reviewer", **options)
    second = "USAGE 100 40 20 0.25\nSTDERR careful\nWRITE src/new.py second\nASK echo second\nPRINT 2000"
    return await host.respond(await host.resume(first, second), "allow", message="Go on")


async def _read(host, prefix, run, query):
    get = f"{prefix}get"
    for arguments in ({}, {"limit": 1}, {"query": query}, {"groupBy": "status"}):
        listed = await host.call(f"{prefix}list", **arguments)
        for row in () if arguments else listed["runs"]:
            await host.call(get, id=row["id"])
    for arguments in ({}, {"limit": 1}, {"query": query}):
        await host.call(f"{prefix}listToolCalls", **arguments)
    whole = await host.call(get, id=run["id"])
    await host.call(get)
    await host.call(get, id=run["id"], maxChars=500)
    await host.call(get, ids=[run["id"]])
    await host.reply(get, id="run_missing")
    for part in ("prompt", "result", "output"):
        await host.call(get, id=run["id"], part=part, maxChars=500)
    for each in (*whole["interactions"], *whole["toolCalls"]):
        await host.call(get, id=each["id"])
    for part in ("arguments", "result"):
        await host.call(get, id=whole["toolCalls"][-1]["id"], part=part)


async def of_plugin(database):
    async with plugin_host(database) as connected:
        host = Recording(connected.client)
        for item in ("nothing", "apples"):
            await host.client.call_tool("order", {"item": item}, meta={"openai/session": "chat"})
        await _read(host, "history_", (await host.call("history_list"))["runs"][0], query="apples")
        tools = await surface.tools(host.client)
        return host.fields | {item: facts for item, facts in tools.items() if not item.startswith("tool order ")}
