"""turnlog's MCP server: the History extension with no prefix and one owner, and `subagent.session` beside it."""

from functools import partial

from mcp.server import MCPServer
from mcp.server.auth.middleware.auth_context import get_access_token

from turnlog import __version__
from turnlog.capabilities.history.redaction import Redactor
from turnlog.model.access import Caller, Scope
from turnlog.model.errors import Code, TurnlogError

from .plugin import History
from .plugin.callers import conversation_of, host_of
from .runtime import Runtime
from .tools.base import Request
from .tools.quirks import suit_host
from .tools.session import session_tool
from .tools.tasks import Tasks

_LOOPBACK = ("127.0.0.1", "::1")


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


def build_mcp(runtime: Runtime, *, run_id: str | None = None) -> MCPServer:
    """`run_id` is the run in which a stdio server was started."""
    identify, session = partial(_caller, redactor=runtime.redactor, run_id=run_id), session_tool(runtime.agents)
    history = History(runtime.reader, prefix="", caller=identify, tools=[session])
    return MCPServer(
        "turnlog",
        version=__version__,
        instructions=runtime.config.guide,
        extensions=[Tasks(runtime, session, identify), history],  # History answers an alias itself, so it is last
        middleware=[partial(suit_host, runtime.settings)],
        subscriptions=False,
        log_level=None,
    )
