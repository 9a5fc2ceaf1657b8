"""Gemini CLI's tools, results and usage, as its session files spell them."""

import re

from ..events import Called
from ..records import FILE_KINDS, ToolKind, Usage
from ..states import CallStatus
from .fields import as_int, as_text, call_start, dig, first_text, total

SHELL = "run_shell_command"
CONTEXT = "<session_context>"
"""Opens the user message that the CLI writes itself."""

_KINDS = {
    **dict.fromkeys(("read_file", "read_many_files"), ToolKind.READ),
    **dict.fromkeys(("write_file", "replace"), ToolKind.EDIT),
    **dict.fromkeys(("glob", "grep_search", "search_file_content", "list_directory"), ToolKind.SEARCH),
    **dict.fromkeys(("web_fetch", "google_web_search"), ToolKind.FETCH),
    SHELL: ToolKind.EXECUTE,
}
_DENIED = re.compile(r"was canceled by the user|denied by policy|User denied")
_TRAILER = re.compile(
    r"(?P<code>\nExit Code: (?P<number>-?\d{1,9}))?(?:\nSignal: (?P<signal>\w+))?(?:\nBackground PIDs: [\d, ]+)?"
    r"\nProcess Group PGID: \d+(?:\n</untrusted_context>)?\s*\Z"
)
_OPENING = re.compile(r"\A(?:<untrusted_context[^>\n]*>\n)?Output: (?:\(empty\)\Z)?")
_TRAILER_CHARS = 1000


def call_started(key: str, name: str, arguments: object, at: int | None = None) -> Called:
    kind = _KINDS.get(name, ToolKind.OTHER)
    path = first_text(arguments, "file_path", "absolute_path", "dir_path", "path") if kind in FILE_KINDS else ""
    title = first_text(arguments, "command", "pattern", "query", "prompt") or path
    return call_start(key, name, kind, title, arguments, (path,) if path else (), at)


def call_ended(key: str, name: str, response: object, at: int | None = None, shown: str = "") -> Called:
    """The end of a call, from the `response` of a `functionResponse`.

    An exit code is a line after the output, and 0 is no line. So `shown`, the output alone where it is known,
    tells that line from one that the command printed.
    """
    error, result = first_text(response, "error"), first_text(response, "output")
    if error:
        status = CallStatus.DENIED if _DENIED.search(error[:500]) else CallStatus.FAILED
        return Called(key=key, status=status, result=error, at=at)
    status, exit_code = CallStatus.COMPLETED, None
    if name == SHELL and (trailer := _TRAILER.search(result, max(0, len(result) - _TRAILER_CHARS))):
        result = _OPENING.sub("", result[: trailer.start()])
        line = as_text(trailer["code"])
        if line and shown.rstrip().endswith(line) and not result.rstrip().endswith(line):
            result, exit_code = result + line, 0
        elif line or not trailer["signal"]:
            exit_code = int(trailer["number"] or 0)
        if exit_code != 0:
            status = CallStatus.FAILED
    elif name == SHELL and "Command was cancelled by user" in result[:100]:
        status = CallStatus.CANCELLED
    elif name == SHELL and "Command was automatically cancelled" in result[:100]:
        status = CallStatus.FAILED
    return Called(key=key, status=status, result=result, exit_code=exit_code, at=at)


def usage_of(tokens: object) -> Usage:
    """Usage from a message's `tokens`. Input includes what was cached, and output leaves out the thoughts."""
    outputs = total((as_int(dig(tokens, "output")), as_int(dig(tokens, "thoughts") or 0)))
    return Usage(as_int(dig(tokens, "input")), as_int(dig(tokens, "cached")), outputs)
