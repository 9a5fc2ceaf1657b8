"""Pi's tools, results and usage."""

import re

from ..errors import Failure
from ..events import Called
from ..records import FILE_KINDS, Json, ToolKind, Usage
from ..states import CallStatus
from .failures import cut_short, model_failure, refused
from .fields import as_int, as_number, as_object, as_text, call_start, content_text, dig, first_text, total

DENIED = "This call was denied."
"""How turnlog's gate begins its reason. Pi's log has no other sign of a denial."""

_KINDS = {
    **dict.fromkeys(("bash", "powershell"), ToolKind.EXECUTE),
    **dict.fromkeys(("write", "edit"), ToolKind.EDIT),
    **dict.fromkeys(("grep", "find", "ls"), ToolKind.SEARCH),
    "read": ToolKind.READ,
}
_EXIT_CODE = re.compile(r"Command exited with code (-?\d{1,9})\s*\Z")


def kind_of(name: str) -> ToolKind:
    return _KINDS.get(name, ToolKind.OTHER)


def call_started(key: str, name: str, arguments: object, at: int | None = None) -> Called:
    kind = kind_of(name)
    path = first_text(arguments, "path", "file_path") if kind in FILE_KINDS else ""
    title = first_text(arguments, "command", "pattern") or path
    return call_start(key, name, kind, title, arguments, (path.removeprefix("@"),) if path else (), at)


def call_ended(key: str, name: str, result: object, is_error: bool, at: int | None = None) -> Called:
    """`result` holds `content`: it is a tool's result, or a `toolResult` message."""
    text = content_text(dig(result, "content"))
    if is_error and text.startswith(DENIED):
        return Called(key=key, status=CallStatus.DENIED, result=text, at=at)
    status, exit_code = CallStatus.FAILED if is_error else CallStatus.COMPLETED, None
    if kind_of(name) is ToolKind.EXECUTE:
        exit_code = as_int(dig(result, "structuredContent", "exit_code")) if is_error else 0
        if exit_code is None and (stated := _EXIT_CODE.search(text[-80:])):
            exit_code = int(stated[1])
    if is_error and exit_code is None and text.endswith(("Command aborted", "Operation aborted")):
        status = CallStatus.CANCELLED
    return Called(key=key, status=status, result=text, exit_code=exit_code, at=at)


def usage_of(usage: object) -> Usage:
    """One request's usage. Pi reports a cost of 0 for a model without prices, which is read as unknown."""
    fields = as_object(usage)
    cached = as_int(fields.get("cacheRead"))
    inputs = total((as_int(fields.get("input")), cached, as_int(fields.get("cacheWrite") or 0)))
    cost = as_number(dig(fields, "cost", "total"))
    return Usage(inputs, cached, as_int(fields.get("output")), cost if cost or not inputs else None)


def stop_failure(message: Json, *, login: str = "", now: int | None = None) -> Failure | None:
    """What is wrong with a turn whose last assistant message this is."""
    reason, raw = message.get("stopReason"), as_text(message.get("rawStopReason"))
    if raw.lower() in ("refusal", "content_filter", "safety", "sensitive"):
        return refused(raw)
    if reason == "length":
        return cut_short("length")
    if reason == "error":
        return model_failure(as_text(message.get("errorMessage")), login=login, now=now)
    return None
