"""Raw requests to /mcp in either era, with all that comes back."""

import json

from tests.support.web import rpc

MODERN = "2026-07-28"
TASKS = {"extensions": {"io.modelcontextprotocol/tasks": {}}}


async def modern(http, token, method, params=None, *, capabilities=None, client="tests"):
    params = params or {}
    said = {"protocolVersion": MODERN, "clientCapabilities": capabilities or {}}
    said["clientInfo"] = {"name": client, "version": "1"}
    meta = {f"io.modelcontextprotocol/{key}": value for key, value in said.items()}
    headers = {"MCP-Protocol-Version": MODERN, "Mcp-Method": method}
    if name := params.get("name") or params.get("taskId") or params.get("uri"):
        headers["Mcp-Name"] = name
    return await rpc(http, token, method, params | {"_meta": meta}, headers)


def messages_of(reply):
    events = [line.removeprefix("data:") for line in reply.text.splitlines() if line.startswith("data:")]
    return [json.loads(event) for event in events or [reply.text]]
