"""Claude Code's tools, results and usage."""

import re

from ..errors import Code, Failure
from ..events import Called
from ..records import FILE_KINDS, Json, ToolKind, Usage
from ..states import CallStatus
from .failures import cut_short, refused
from .fields import (
    as_int,
    as_object,
    as_objects,
    as_text,
    call_start,
    content_text,
    dig,
    first_text,
    total,
    total_usage,
)

SYNTHETIC_MODEL = "<synthetic>"
"""The model of a message that the CLI wrote itself."""

ERROR_CODES = {
    "authentication_failed": Code.PROVIDER_AUTH,
    "rate_limit": Code.PROVIDER_RATE_LIMITED,
    "billing_error": Code.PROVIDER_RATE_LIMITED,
}
"""By the `error` of such a message."""

_KINDS = {
    **dict.fromkeys(("Bash", "PowerShell", "Monitor"), ToolKind.EXECUTE),
    **dict.fromkeys(("Read", "NotebookRead"), ToolKind.READ),
    **dict.fromkeys(("Write", "Edit", "MultiEdit", "NotebookEdit"), ToolKind.EDIT),
    **dict.fromkeys(("Grep", "Glob", "LS"), ToolKind.SEARCH),
    **dict.fromkeys(("WebFetch", "WebSearch"), ToolKind.FETCH),
}
_EXIT_CODE = re.compile(r"Exit code (-?\d{1,9})(?:\n|$)")
_DENIED = re.compile(
    r"The user doesn't want to proceed with this tool use|Permission to use .{1,2000} has been denied"
    r"|Claude requested permissions to .{1,2000}, but you haven't granted it"
)
_CANCELLED = ("The user doesn't want to take this action right now", "[Request interrupted by user")


def kind_of(name: str) -> ToolKind:
    return _KINDS.get(name, ToolKind.OTHER)


def call_started(block: Json, at: int | None = None) -> Called:
    """The start of a call, from a `tool_use` block."""
    name, arguments = as_text(block.get("name")), block.get("input")
    kind = kind_of(name)
    path = first_text(arguments, "file_path", "notebook_path", "path") if kind in FILE_KINDS else ""
    subject = first_text(arguments, "command", "pattern", "url", "query", "description", "skill")
    return call_start(as_text(block.get("id")), name, kind, subject or path, arguments, (path,) if path else (), at)


def call_ended(block: Json, name: str, details: object = None, meta: object = None, at: int | None = None) -> Called:
    """The end of a call, from its `tool_result` block. `details` is `tool_use_result`, `meta` `tool_result_meta`."""
    key, result = as_text(block.get("tool_use_id")), content_text(block.get("content"))
    facts = next((entry for entry in as_objects(meta) if entry.get("id") == key), {})
    status, exit_code = CallStatus.COMPLETED, None
    if facts.get("call_ended") == "stopped_during_run" or dig(details, "interrupted"):
        status = CallStatus.CANCELLED
    elif dig(facts, "permission_decision", "decision") == "reject" or details == "User rejected tool use":
        status = CallStatus.DENIED
    elif block.get("is_error"):
        # Earlier versions say what happened only to the model.
        status = CallStatus.CANCELLED if result.startswith(_CANCELLED) else CallStatus.FAILED
        status = CallStatus.DENIED if _DENIED.match(result) else status
    if name in ("Bash", "PowerShell"):
        if status is CallStatus.FAILED and (stated := _EXIT_CODE.match(result)):
            exit_code = int(stated[1])
        # A code that the CLI finds harmless, as grep's 1, is explained but not given.
        elif status is CallStatus.COMPLETED and not first_text(details, "backgroundTaskId", "returnCodeInterpretation"):
            exit_code = 0
    return Called(key=key, status=status, result=result, exit_code=exit_code, at=at)


def usage_of(usage: object) -> Usage:
    """One request's usage. Its `iterations` hold what its own figures leave out, such as an advisor's tokens."""
    return total_usage(map(_figures, as_objects(dig(usage, "iterations")) or [as_object(usage)])) or Usage()


def _figures(fields: Json) -> Usage:
    """The API's `input_tokens` leaves out what was read from or written to the cache."""
    cached = as_int(fields.get("cache_read_input_tokens") or 0)
    written = as_int(fields.get("cache_creation_input_tokens") or 0)
    inputs = total((as_int(fields.get("input_tokens")), cached, written))
    return Usage(inputs, None if inputs is None else cached, as_int(fields.get("output_tokens")))


def stop_failure(stop_reason: object) -> Failure | None:
    """What is wrong with an answer that stopped for this reason."""
    if stop_reason in ("max_tokens", "model_context_window_exceeded"):
        return cut_short(str(stop_reason))
    return refused("refusal") if stop_reason == "refusal" else None
