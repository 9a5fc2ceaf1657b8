"""turnlog's MCP server: the History extension with no prefix and one owner, and `subagent.session` beside it."""

from functools import partial
from typing import Any

from mcp.server import MCPServer
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.context import CallNext, HandlerResult

from turnlog import __version__
from turnlog.capabilities.history.redaction import Redactor
from turnlog.model.access import Caller, Scope
from turnlog.model.errors import Code, TurnlogError

from .plugin import History
from .plugin.callers import conversation_of, host_of
from .runtime import Runtime
from .tools.base import Request
from .tools.session import DOTTED_NAME, PLAIN_NAME, session_tool

_LOOPBACK = ("127.0.0.1", "::1")
# Hosts that drop or refuse a tool whose name has a dot, by a word in their `clientInfo`.
_PLAIN_HOSTS = ("claude-ai", "claude.ai", "claudeai", "claude desktop", "cursor", "copilot", "visual studio", "vscode")


def _caller(request: Request, redactor: Redactor, run_id: str | None) -> Caller:
    conversation_id = redactor.label(conversation_of(request))
    if request.request is None:  # stdio: whoever started this process has the user's own rights
        name = redactor.label(host_of(request)) or "stdio"
        return Caller(name, f"stdio:{name}", conversation_id=conversation_id, run_id=run_id)
    token = get_access_token()
    if token is None:
        raise TurnlogError(Code.FORBIDDEN, "This request has no access token. Connect again.")
    peer = request.request.client
    return Caller(
        redactor.label((token.claims or {}).get("client_name")) or token.client_id,
        token.client_id,
        scopes=frozenset(scope for scope in Scope if scope in token.scopes),
        conversation_id=conversation_id,
        local_port=peer.port if peer and peer.host in _LOOPBACK else None,
    )


def _wants_plain_names(request: Request) -> bool:
    token = get_access_token()
    name = (host_of(request) or "").lower()
    return bool(token and (token.claims or {}).get("plain_tool_names")) or any(host in name for host in _PLAIN_HOSTS)


async def _name_tools(setting: str, request: Request, call_next: CallNext) -> HandlerResult:
    result: Any = await call_next(request)
    if request.method != "tools/list" or not (
        setting == "plain" or (setting == "auto" and _wants_plain_names(request))
    ):
        return result  # type: ignore[no-any-return]
    tools = [{**tool, "name": PLAIN_NAME} if tool["name"] == DOTTED_NAME else tool for tool in result["tools"]]
    return {**result, "tools": tools}


def build_mcp(runtime: Runtime, *, run_id: str | None = None) -> MCPServer:
    """`run_id` is the run in which a stdio server was started."""
    history = History(
        runtime.reader,
        prefix="",
        caller=partial(_caller, redactor=runtime.redactor, run_id=run_id),
        tools=[session_tool(runtime.agents)],
    )
    return MCPServer(
        "turnlog",
        version=__version__,
        instructions=runtime.config.guide,
        extensions=[history],
        middleware=[partial(_name_tools, runtime.settings.tool_names)],
        subscriptions=False,
        log_level=None,
    )
