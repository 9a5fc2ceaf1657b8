"""Copilot CLI's tools, results and usage, as the `data` of the events in its own log spells them."""

from ..errors import Code, Failure
from ..events import Called
from ..records import FILE_KINDS, Json, ToolKind, Usage
from ..states import CallStatus
from .failures import cut_short, model_failure, refused
from .fields import as_int, as_list, as_text, call_start, dig, first_text, patched_paths

_KINDS = {
    **dict.fromkeys(("bash", "powershell"), ToolKind.EXECUTE),
    **dict.fromkeys(("create", "edit", "apply_patch"), ToolKind.EDIT),
    **dict.fromkeys(("grep", "rg", "glob"), ToolKind.SEARCH),
    **dict.fromkeys(("web_fetch", "web_search"), ToolKind.FETCH),
    "view": ToolKind.READ,
}
_ERROR_CODES = {
    "authentication": Code.PROVIDER_AUTH,
    "rate_limit": Code.PROVIDER_RATE_LIMITED,
    "quota": Code.PROVIDER_RATE_LIMITED,
}


def call_started(key: str, name: str, arguments: object, at: int | None = None) -> Called:
    """The start of a call, from `tool.execution_start`."""
    kind = _KINDS.get(name, ToolKind.OTHER)
    paths: tuple[str, ...] = ()
    if name == "apply_patch":
        paths = patched_paths(as_text(arguments) or first_text(arguments, "input", "patch"))
    elif kind in FILE_KINDS:
        named = (first_text(arguments, "path", "paths"), *as_list(dig(arguments, "paths")))
        paths = tuple(filter(None, map(as_text, named)))
    title = first_text(arguments, "command", "pattern", "url", "query", "description") or ", ".join(paths)
    return call_start(key, name, kind, title, arguments, paths, at)


def call_ended(key: str, name: str, data: Json, at: int | None = None) -> Called:
    """The end of a call, from `tool.execution_complete`."""
    status = CallStatus.COMPLETED if data.get("success") else CallStatus.FAILED
    if dig(data, "error", "code") in ("rejected", "denied"):
        status = CallStatus.DENIED
    exit_code = as_int(dig(data, "shellExecution", "exitCode")) if _KINDS.get(name) is ToolKind.EXECUTE else None
    result = first_text(data.get("result"), "content") or first_text(data.get("error"), "message")
    return Called(key=key, status=status, result=result, exit_code=exit_code, at=at)


def usage_of(usage: object) -> Usage:
    """Usage from a `session.usage_record`. Input includes what was cached. Its `cost` is not in money."""
    return Usage(*(as_int(dig(usage, name)) for name in ("inputTokens", "cacheReadTokens", "outputTokens")))


def stop_failure(usage: object) -> Failure | None:
    """What is wrong with a turn whose last request has this `usage`."""
    reason = dig(usage, "finishReason")
    if reason == "length":
        return cut_short("length")
    return refused("content filter") if reason == "content_filter" else None


def error_failure(data: Json, *, login: str = "", now: int | None = None) -> Failure:
    """The failure that a `session.error` reports."""
    code = _ERROR_CODES.get(as_text(data.get("errorType")))
    status = as_int(data.get("statusCode"))
    return model_failure(as_text(data.get("message")), login=login, status=status, code=code, now=now)
