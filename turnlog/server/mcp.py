"""turnlog's MCP server: the three history tools with no prefix and one owner, and `subagent.session` beside them."""

from dataclasses import replace
from functools import partial

from mcp.server import MCPServer
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.extension import Extension
from starlette.requests import HTTPConnection

from turnlog import __version__
from turnlog.capabilities.history.query.replies.shapes import FileReply
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.capabilities.subagents.operations.reading import FileReader, GetFileArguments
from turnlog.model.access import Caller, Scope
from turnlog.model.addresses import LOOPBACK
from turnlog.model.errors import Code, TurnlogError

from .plugin.callers import conversation_of, host_of
from .tools.base import Request, Tool, WithImage
from .tools.card import CARD_META, card_app
from .tools.extension import MountedTools
from .tools.history import history_tools
from .tools.quirks import scope_challenge, suit_host
from .tools.schemas import fields_of
from .tools.session import session_tool
from .tools.tasks import Tasks
from .wiring.runtime import Runtime

_CALL_KEY = "claudecode/toolUseId"
_READ_ONLY = "The history of a server's tool calls. Find runs with `list`, and read one with `get`."


def local_port(connection: HTTPConnection) -> int | None:
    """The peer's, if it is on this machine: a connection to any of its own addresses comes from that address."""
    peer, own = connection.client, connection.scope.get("server")
    return peer.port if peer and (peer.host in LOOPBACK or (own and peer.host == own[0])) else None


def _caller(request: Request, redactor: Redactor, run_id: str | None) -> Caller:
    conversation_id = redactor.label(conversation_of(request))
    if request.request is None:  # stdio: whoever started this process has the user's own rights
        name = redactor.label(host_of(request)) or "stdio"
        return Caller(name, f"stdio:{name}", conversation_id=conversation_id, run_id=run_id)
    token = get_access_token()
    if token is None:
        raise TurnlogError(Code.FORBIDDEN, "This request has no access token. Connect again.")
    call_key = (request.meta or {}).get(_CALL_KEY)
    return Caller(
        redactor.label((token.claims or {}).get("client_name")) or token.client_id,
        token.client_id,
        scopes=frozenset(scope for scope in Scope if scope in token.scopes),
        conversation_id=conversation_id,
        local_port=local_port(request.request),
        call_key=call_key if isinstance(call_key, str) else None,
        revocable=True,
    )


def build_mcp(runtime: Runtime, *, run_id: str | None = None) -> MCPServer:
    """`run_id` is the run in which a stdio server was started."""
    identify = partial(_caller, redactor=runtime.redactor, run_id=run_id)
    listing, get, calls = history_tools(lambda: runtime.reader, "")
    get = with_files(get, runtime.file_reader) if runtime.delegates else get
    *queries, session = (
        replace(tool, refusal_meta=partial(scope_challenge, runtime.settings))
        for tool in (listing, get, calls, session_tool(runtime.agents))
    )
    extensions: list[Extension] = [MountedTools(queries, identify)]
    if runtime.delegates:  # the tools answer for themselves, so they are last
        cards = [card_app(session.name)] if runtime.settings.card else []
        session = replace(session, meta=CARD_META) if cards else session
        extensions = [*cards, Tasks(runtime, session, identify), MountedTools([*queries, session], identify)]
    return MCPServer(
        "turnlog",
        version=__version__,
        instructions=runtime.config.guide if runtime.delegates else _READ_ONLY,
        extensions=extensions,
        middleware=[partial(suit_host, runtime.settings)],
        subscriptions=False,
        log_level=None,
    )


def with_files(get: Tool, files: FileReader) -> Tool:
    """`get` as turnlog's own server has it: history's, which also reads files."""

    async def handle(caller: Caller, arguments: GetFileArguments) -> object:
        if not arguments.reads_file:
            return await get.handler(caller, arguments)
        shown = await files.read(caller, arguments)
        return WithImage(shown.reply, shown.reply["mimeType"] or "", shown.image) if shown.image else shown.reply

    return replace(get, arguments=GetFileArguments, output_fields=fields_of(FileReply), handler=handle)
