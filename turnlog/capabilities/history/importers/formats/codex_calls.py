"""One Codex turn's tool calls, out of the model's raw calls and the items that Codex made of them."""

import json
from contextlib import suppress
from dataclasses import replace

from turnlog.model.dialects import codex
from turnlog.model.dialects.fields import as_int, as_object, as_text, content_text, dig, first_text
from turnlog.model.events import Called
from turnlog.model.records import Json, ToolKind
from turnlog.model.states import CallStatus

from .base import Turn

CALL_ITEMS = (
    *("function_call", "custom_tool_call", "local_shell_call", "web_search_call"),
    *("function_call_output", "custom_tool_call_output"),
)
_SCRIPT = "exec"
"""Code mode's one tool. The calls that its script makes are items of their own."""


class Calls:
    def __init__(self) -> None:
        self._ended: set[str] = set()
        self._script: str | None = None
        self._searches = False
        """Whether web searches come as items, which their raw calls cannot be matched with."""
        self._hidden: set[str] = set()

    def raw(self, turn: Turn, item: Json, at: int | None) -> Called | None:
        """Starts a call, or gives its end."""
        kind, key = item["type"], as_text(item.get("call_id")) or as_text(item.get("id")) or f"call {turn.rows}"
        if kind == "web_search_call":
            if not self._searches:
                turn.start(_search(key, item, at))
        elif not kind.endswith("_output"):
            if kind == "local_shell_call":
                item = {"name": "local_shell", "input": item.get("action")}
            call = replace(codex.raw_call_started(item, at), key=key)
            self._script = key if call.name == _SCRIPT else None
            turn.start(call)
        elif key not in self._ended:
            self._script = None if key == self._script else self._script
            started = turn.calls.get(key)
            return _raw_end(item, started.kind if started else None, at)
        return None

    def completed(self, turn: Turn, item: Json, began: int | None, at: int | None) -> None:
        if (call := _item_call(item, at)) is None:
            return
        self._searches |= call.kind is ToolKind.FETCH
        if call.key not in turn.calls and self._script:
            self._hidden.add(self._script)
        turn.start(replace(call, status=CallStatus.RUNNING, result=None, exit_code=None, at=began))
        turn.events.append(call)
        turn.touch(at)
        self._ended.add(call.key)

    def settle(self, turn: Turn) -> None:
        """A script that made calls is shown as those."""
        turn.events = [event for event in turn.events if not (isinstance(event, Called) and event.key in self._hidden)]
        for key in self._hidden:
            del turn.calls[key]


def _raw_end(item: Json, kind: ToolKind | None, at: int | None) -> Called:
    output = item.get("output")
    if isinstance(output, dict):
        item = {**item, "output": output.get("content")}
    text, key = content_text(item.get("output")), as_text(item.get("call_id"))
    if text.startswith('{"output":'):  # how early versions frame a command's output
        with suppress(ValueError, RecursionError):
            framed = json.loads(text)
            if (code := as_int(dig(framed, "metadata", "exit_code"))) is not None:
                status = CallStatus.FAILED if code else CallStatus.COMPLETED
                exit_code = code if kind is ToolKind.EXECUTE else None
                return Called(key=key, status=status, result=as_text(framed["output"]), exit_code=exit_code, at=at)
    return codex.raw_call_ended(item, kind, at)


def _search(key: str, item: Json, at: int | None) -> Called:
    query = first_text(item, "query") or first_text(item.get("action"), "query", "url")
    arguments = item.get("action") or {"query": query}
    return Called(
        key=key,
        status=CallStatus.COMPLETED,
        name="web_search",
        kind=ToolKind.FETCH,
        title=query or None,
        arguments=arguments,
        at=at,
    )


def _item_call(item: Json, at: int | None) -> Called | None:
    key, status = as_text(item.get("id")), codex.STATUSES.get(as_text(item.get("status")), CallStatus.COMPLETED)
    call = Called(key=key, status=status, at=at)
    match item.get("type"):
        case "CommandExecution":
            command = codex.command_of(item.get("command"))
            return replace(
                call,
                name=codex.SHELL,
                kind=ToolKind.EXECUTE,
                title=command,
                arguments={"command": command},
                result=as_text(item.get("aggregated_output")),
                exit_code=None if status is CallStatus.DENIED else as_int(item.get("exit_code")),
            )
        case "FileChange":
            paths = tuple(as_object(item.get("changes")))
            return replace(
                call,
                name=codex.PATCH,
                kind=ToolKind.EDIT,
                title=", ".join(paths),
                arguments={"changes": item.get("changes")},
                result=as_text(item.get("stdout")) + as_text(item.get("stderr")),
                paths=paths,
            )
        case "McpToolCall":
            return replace(
                call,
                name=f"mcp__{as_text(item.get('server'))}__{as_text(item.get('tool'))}",
                arguments=item.get("arguments"),
                result=content_text(dig(item, "result", "content")) or first_text(item.get("error"), "message"),
            )
        case "WebSearch":
            return _search(key, item, at)
    return None
