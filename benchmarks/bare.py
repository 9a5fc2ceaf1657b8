"""The floor: an SDK server with a constant token, whose tool returns replies that were made at its start.

    python -m benchmarks.bare PORT [--replies FILE | --history URL]

It is served as turnlog is: stateless, on uvloop and httptools.
"""

import json
import sys
from pathlib import Path

import uvicorn
from mcp.server import MCPServer
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.types import CallToolResult, TextContent

TOKEN = "constant"


class OneToken:
    _known = AccessToken(token=TOKEN, client_id="bench", scopes=[])

    async def verify_token(self, token):
        return self._known if token == TOKEN else None


def _result(reply):
    text = json.dumps(reply, ensure_ascii=False, separators=(",", ":"))
    return CallToolResult(content=[TextContent(type="text", text=text)], structured_content=reply)


def main(port, option=None, value=None):
    results = [*map(_result, json.loads(Path(value).read_text()))] if option == "--replies" else []
    extensions = []
    if option == "--history":
        from turnlog import History

        extensions.append(History(value))
    url = f"http://127.0.0.1:{port}"
    auth = AuthSettings(issuer_url=url, resource_server_url=None)
    server = MCPServer("bare", token_verifier=OneToken(), auth=auth, extensions=extensions, log_level="ERROR")

    @server.tool()
    async def reply(number: int) -> CallToolResult:
        return results[number]

    @server.tool()
    async def add(a: int, b: int) -> int:
        return a + b

    app = server.streamable_http_app(stateless_http=True)
    options = {"loop": "uvloop", "http": "httptools", "ws": "none", "timeout_keep_alive": 120}
    uvicorn.run(app, port=int(port), log_level="error", access_log=False, proxy_headers=False, **options)


if __name__ == "__main__":
    main(*sys.argv[1:])
