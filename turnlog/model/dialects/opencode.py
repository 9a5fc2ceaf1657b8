"""OpenCode's tools, results and usage."""

import re

from ..clock import SECOND
from ..errors import Code, Failure
from ..events import Called
from ..records import FILE_KINDS, Json, ToolKind, Usage
from ..states import CallStatus
from .failures import cut_short, model_failure, refused
from .fields import as_int, as_number, as_text, call_start, dig, first_text, patched_paths, total

_KINDS = {
    **dict.fromkeys(("write", "edit", "multiedit", "patch", "apply_patch"), ToolKind.EDIT),
    **dict.fromkeys(("grep", "glob", "list"), ToolKind.SEARCH),
    **dict.fromkeys(("webfetch", "websearch"), ToolKind.FETCH),
    "bash": ToolKind.EXECUTE,
    "read": ToolKind.READ,
}
_DENIED = ("The user rejected permission", "The user has specified a rule which prevents")
_ABORTED = re.compile(r"Tool execution (?:aborted|was interrupted)|User aborted the command")


def call_started(key: str, name: str, arguments: object, at: int | None = None) -> Called:
    kind = _KINDS.get(name, ToolKind.OTHER)
    path = first_text(arguments, "filePath", "path") if kind in FILE_KINDS else ""
    paths = (path,) if path else patched_paths(first_text(arguments, "patchText"))
    title = first_text(arguments, "command", "pattern", "url", "query", "description", "name") or ", ".join(paths)
    return call_start(key, name, kind, title, arguments, paths, at)


def call_ended(key: str, name: str, state: Json, at: int | None = None) -> Called:
    """`state` holds `error`, or `output` and `metadata`: it is a tool part's state, or ACP's `rawOutput`."""
    error, output = as_text(state.get("error")), as_text(state.get("output"))
    exit_code = as_int(dig(state, "metadata", "exit")) if name == "bash" else None
    killed = name == "bash" and dig(state, "metadata") is not None and exit_code is None
    status = CallStatus.FAILED if error or killed or name == "invalid" else CallStatus.COMPLETED
    if error.startswith(_DENIED):
        status = CallStatus.DENIED
    elif status is CallStatus.FAILED and _ABORTED.search(error or output[-200:]):
        status = CallStatus.CANCELLED
    new_file = name == "write" and dig(state, "metadata", "exists") is False
    return Called(key=key, status=status, result=error or output, exit_code=exit_code, new_file=new_file, at=at)


def usage_of(message: Json) -> Usage | None:
    """An assistant message's usage. `None` if its request was refused or cut off, and so never counted.

    A finished request with all zeros, and the cost of 0 of a model without prices, are read as unknown.
    """
    tokens = message.get("tokens")
    cached = as_int(dig(tokens, "cache", "read"))
    inputs = total((as_int(dig(tokens, "input")), cached, as_int(dig(tokens, "cache", "write") or 0)))
    if not inputs:
        return Usage() if message.get("finish") and not message.get("error") else None
    outputs = total((as_int(dig(tokens, "output")), as_int(dig(tokens, "reasoning") or 0)))
    return Usage(inputs, cached, outputs, as_number(message.get("cost")) or None)


def aborted(message: Json) -> bool:
    return dig(message, "error", "name") == "MessageAbortedError"


def stop_failure(message: Json, *, login: str = "", now: int | None = None) -> Failure | None:
    """What is wrong with a turn whose last assistant message this is."""
    name, details = as_text(dig(message, "error", "name")), dig(message, "error", "data")
    if message.get("finish") == "content-filter":
        return refused("content filter")
    if message.get("finish") == "length" or name == "MessageOutputLengthError":
        return cut_short("length")
    if not name or aborted(message):
        return None
    wait = as_text(dig(details, "responseHeaders", "retry-after"))
    return model_failure(
        first_text(details, "message") or name,
        login=login,
        status=as_int(dig(details, "statusCode")),
        code=Code.PROVIDER_AUTH if name == "ProviderAuthError" else None,
        now=now,
        retry_at=now + int(wait) * SECOND if now and re.fullmatch(r"[0-9]{1,8}", wait) else None,
    )
