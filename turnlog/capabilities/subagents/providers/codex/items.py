"""Codex's tool calls: those that it shows as items, and those that only the model's raw calls show."""

import re
from collections.abc import Iterator
from dataclasses import replace

from turnlog.model.dialects import codex
from turnlog.model.dialects.fields import as_int, as_objects, as_text, content_text, dig, first_text
from turnlog.model.events import Called
from turnlog.model.records import Json, ToolKind
from turnlog.model.states import CallStatus

_SCRIPTED_CALL = re.compile(r"\btools\.(?:exec_command|apply_patch)\(")


def call_of(item: Json, *, ended: bool) -> Called | None:
    """`None` for an item that is no tool call."""
    status = codex.STATUSES.get(as_text(item.get("status")), CallStatus.COMPLETED) if ended else CallStatus.RUNNING
    call = Called(key=as_text(item.get("id")), status=status)
    match item.get("type"):
        case "commandExecution":
            command = codex.command_of(item.get("command"))
            call = replace(call, name=codex.SHELL, kind=ToolKind.EXECUTE, title=command, arguments={"command": command})
            if ended and status is not CallStatus.DENIED:
                return replace(
                    call, result=as_text(item.get("aggregatedOutput")), exit_code=as_int(item.get("exitCode"))
                )
            return call
        case "fileChange":
            changes = as_objects(item.get("changes"))
            named = (as_text(path) for c in changes for path in (c.get("path"), dig(c, "kind", "move_path")))
            paths = tuple(filter(None, named))
            arguments = {"changes": changes}
            return replace(
                call, name=codex.PATCH, kind=ToolKind.EDIT, title=", ".join(paths), arguments=arguments, paths=paths
            )
        case "mcpToolCall":
            name = f"mcp__{as_text(item.get('server'))}__{as_text(item.get('tool'))}"
            result = content_text(dig(item, "result", "content")) or first_text(item.get("error"), "message")
            return replace(call, name=name, arguments=item.get("arguments"), result=result if ended else None)
        case "webSearch":
            query = first_text(item, "query") or first_text(item.get("action"), "query", "url")
            arguments = item.get("action") or {"query": query}
            return replace(call, name="web_search", kind=ToolKind.FETCH, title=query, arguments=arguments)
        case "imageView":
            path = as_text(item.get("path"))
            arguments = {"path": path}
            return replace(call, name="view_image", kind=ToolKind.READ, title=path, arguments=arguments, paths=(path,))
        case "imageGeneration":
            return replace(call, name="image_generation", title=first_text(item, "revisedPrompt", "savedPath"))
        case "collabAgentToolCall":
            return replace(call, name=as_text(item.get("tool")), arguments={"prompt": item.get("prompt")})
    return None


class RawCalls:
    """Finds the calls that have no item, as none has that the sandbox blocked.

    A script's inner calls have items under ids of their own. It is a call itself only if some of those are missing.
    """

    def __init__(self) -> None:
        self._open: dict[str, Called] = {}
        self._inner_items = 0

    def shown(self, key: str) -> None:
        """An item has come, in the same stream as the raw calls."""
        if self._open.pop(key, None) is None:
            self._inner_items += 1

    def feed(self, item: Json) -> Iterator[Called]:
        kind, key = item.get("type"), as_text(item.get("call_id"))
        if kind in ("function_call", "custom_tool_call"):
            self._open[key] = codex.raw_call_started(item)
            self._inner_items = 0
        elif kind in ("function_call_output", "custom_tool_call_output") and (call := self._open.pop(key, None)):
            if call.name == codex.SCRIPT:
                expected = len(_SCRIPTED_CALL.findall(as_text(call.arguments)))
                if self._inner_items >= max(expected, 1):
                    return
            yield call
            yield codex.raw_call_ended(item, call.kind)
