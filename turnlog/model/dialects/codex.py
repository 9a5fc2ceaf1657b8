"""Codex's commands, patches and usage, and the model's raw calls, which alone show what its sandbox blocked."""

import json
import re
import shlex
from dataclasses import replace
from pathlib import PurePosixPath

from ..events import Called
from ..records import Json, ToolKind, Usage
from ..states import CallStatus
from .fields import (
    as_int,
    as_list,
    as_object,
    as_objects,
    as_text,
    call_start,
    content_text,
    dig,
    first_text,
    patched_paths,
)

SHELL = "exec_command"
PATCH = "apply_patch"
SCRIPT = "exec"
"""The one tool of newer models: JavaScript that calls the others."""

STATUSES = {
    "completed": CallStatus.COMPLETED,
    "failed": CallStatus.FAILED,
    "declined": CallStatus.DENIED,
    "interrupted": CallStatus.CANCELLED,
}

_SHELLS = ("bash", "zsh", "sh", "dash")
_SHELL_TOOLS = (SHELL, "shell_command", "shell", "local_shell")
_SCRIPTED = re.compile(r'\btools\.(\w+)\((?:\{\s*"?cmd"?:\s*)?("(?:[^"\\]|\\.)*+")?')
_EXIT_CODE = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d{1,9})$", re.MULTILINE)
_ABORTED = re.compile(r"(?:Wall time: .*\n)?aborted")
_REJECTED = re.compile(
    r"rejected(?::| by| \()|blocked by (?:policy|read-only sandbox)|approval policy is", re.IGNORECASE
)


def command_of(command: object) -> str:
    """A command, given as words or as a line, without the `bash -lc` that Codex puts around it."""
    words = [as_text(word) for word in as_list(command)]
    if isinstance(command, str):
        try:
            words = shlex.split(command)
        except ValueError:
            return command
    if len(words) == 3 and _is_shell(words[0]) and words[1] in ("-lc", "-c"):
        return words[2]
    return command if isinstance(command, str) else shlex.join(words)


def _is_shell(program: str) -> bool:
    """The model may name a shell of its own, and a `./bash` must not pass for the system's."""
    path = PurePosixPath(program)
    folders = ("/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin", "/run/current-system/sw/bin")
    return program in _SHELLS or (path.name in _SHELLS and str(path.parent) in folders)


def call_of(item: Json, *, ended: bool) -> Called | None:
    """The event for an item of the app-server's protocol, or `None` if it is not a tool call."""
    status = STATUSES.get(as_text(item.get("status")), CallStatus.COMPLETED) if ended else CallStatus.RUNNING
    call = Called(key=as_text(item.get("id")), status=status)
    match item.get("type"):
        case "commandExecution":
            command = command_of(item.get("command"))
            call = replace(call, name=SHELL, kind=ToolKind.EXECUTE, title=command, arguments={"command": command})
            if ended and status is not CallStatus.DENIED:
                return replace(
                    call, result=as_text(item.get("aggregatedOutput")), exit_code=as_int(item.get("exitCode"))
                )
            return call
        case "fileChange":
            changes = as_objects(item.get("changes"))
            named = (as_text(path) for c in changes for path in (c.get("path"), dig(c, "kind", "move_path")))
            paths = tuple(filter(None, named))
            arguments: object = {"changes": changes}
            return replace(
                call, name=PATCH, kind=ToolKind.EDIT, title=", ".join(paths), arguments=arguments, paths=paths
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


def script_is_shown(script: Called, inner_items: int) -> bool:
    """Whether each call that a script makes has an item. One that the sandbox blocked has none."""
    tools = [tool for tool, _ in _SCRIPTED.findall(as_text(script.arguments))]
    return inner_items >= max(tools.count(SHELL) + tools.count(PATCH), 1)


def _decoded(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def scripted_patch(given: str) -> str:
    """The patch that a call was given: as it is, or as the one string in a script."""
    inner = [] if given.lstrip().startswith("***") else _SCRIPTED.findall(given)
    return as_text(_decoded(inner[0][1])) if len(inner) == 1 and inner[0][0] == PATCH else given


def raw_call_started(item: Json, at: int | None = None) -> Called:
    """The start of a call, from a `function_call` or a `custom_tool_call`."""
    name, arguments = as_text(item.get("name")), item.get("input")
    if isinstance(encoded := item.get("arguments"), str):
        arguments = _decoded(encoded)
    tool, subject = name, arguments
    if name == SCRIPT and len(inner := _SCRIPTED.findall(as_text(arguments))) == 1 and inner[0][1]:
        tool, subject = inner[0][0], _decoded(inner[0][1])
    kind, title = ToolKind.OTHER, ""
    paths: tuple[str, ...] = ()
    if tool in _SHELL_TOOLS:
        command = as_text(subject) or first_text(subject, "cmd", "command") or command_of(dig(subject, "command"))
        kind, title = ToolKind.EXECUTE, command
    elif tool == PATCH:
        paths = patched_paths(as_text(subject) or first_text(subject, "input"))
        kind, title = ToolKind.EDIT, ", ".join(paths)
    return call_start(as_text(item.get("call_id")), name, kind, title, arguments, paths, at)


def raw_call_ended(item: Json, kind: ToolKind | None, at: int | None = None) -> Called:
    """The end of a call of that kind, from its `function_call_output` or `custom_tool_call_output`."""
    result = content_text(item.get("output"))
    head, found, output = result.partition("\nOutput:\n")
    status, exit_code = CallStatus.COMPLETED, None
    if found and (stated := _EXIT_CODE.search(head)):
        result, exit_code = output, int(stated[1])
        status = CallStatus.FAILED if exit_code else status
    elif head.startswith("Script completed") and kind is ToolKind.EXECUTE:
        printed = _decoded(output)
        if (exit_code := as_int(dig(printed, "exit_code"))) is not None:
            result, status = as_text(dig(printed, "output")), CallStatus.FAILED if exit_code else status
    elif _ABORTED.match(head):
        status = CallStatus.CANCELLED
    elif head.startswith("Script failed") or (not found and kind in (ToolKind.EXECUTE, ToolKind.EDIT)):
        status = CallStatus.DENIED if _REJECTED.search(result[:1000]) else CallStatus.FAILED
    exit_code = exit_code if kind is ToolKind.EXECUTE else None
    return Called(key=as_text(item.get("call_id")), status=status, result=result, exit_code=exit_code, at=at)


def usage_of(usage: object) -> Usage:
    """Usage as the protocol or Codex's own log spells it. Input includes what was cached."""
    fields = as_object(usage)
    return Usage(
        as_int(fields.get("inputTokens", fields.get("input_tokens"))),
        as_int(fields.get("cachedInputTokens", fields.get("cached_input_tokens"))),
        as_int(fields.get("outputTokens", fields.get("output_tokens"))),
    )
