"""What the fields of an ACP tool call mean."""

import shlex

from turnlog.model.dialects.fields import as_int, as_objects, as_text, call_start, content_text, dig, first_text
from turnlog.model.events import Called
from turnlog.model.records import FILE_KINDS, Ask, AskKind, Json, ToolKind
from turnlog.model.states import CallStatus

from ..common import as_json, unified_diff

ENDS = {"completed": CallStatus.COMPLETED, "failed": CallStatus.FAILED, "cancelled": CallStatus.CANCELLED}

_KINDS = {kind.value: kind for kind in ToolKind} | {"delete": ToolKind.EDIT, "move": ToolKind.EDIT}


def blocks(fields: Json, kind: str) -> list[Json]:
    return [block for block in as_objects(fields.get("content")) if block.get("type") == kind]


def text_of(fields: Json) -> str:
    return content_text([block.get("content") for block in blocks(fields, "content")])


def diff_of(fields: Json) -> str:
    return "".join(
        unified_diff(as_text(block.get("path")), as_text(block.get("oldText")) or None, as_text(block.get("newText")))
        for block in blocks(fields, "diff")
    )


def paths_of(fields: Json) -> tuple[str, ...]:
    places = (*as_objects(fields.get("locations")), *blocks(fields, "diff"))
    return tuple(dict.fromkeys(filter(None, (as_text(place.get("path")) for place in places))))


def command_of(fields: Json) -> str:
    """The command, if the agent states all of it. A title is no substitute: it must never match an `allow` pattern."""
    arguments = fields.get("rawInput")
    command = dig(arguments, "command") or dig(arguments, "cmd")
    if dig(arguments, "args"):
        return ""
    if isinstance(command, list) and all(isinstance(word, str) for word in command):
        return shlex.join(command)
    return as_text(command)


def folder_of(fields: Json) -> str:
    """Where a command starts. ACP has no field for it, so these are the names that agents use."""
    return first_text(fields.get("rawInput"), "workdir", "working_dir", "cwd", "directory", "dir_path") or "."


def started(key: str, fields: Json) -> Called:
    kind = _KINDS.get(as_text(fields.get("kind")), ToolKind.OTHER)
    command = command_of(fields) if kind is ToolKind.EXECUTE else ""
    title, paths = command or as_text(fields.get("title")), paths_of(fields) if kind in FILE_KINDS else ()
    return call_start(key, first_text(fields, "name", "kind"), kind, title, fields.get("rawInput"), paths, None)


def ended(key: str, fields: Json) -> Called:
    """The event for a call's end or, if it is still running, for its output so far."""
    output = fields.get("rawOutput")
    codes = (as_int(dig(output, name)) for name in ("exitCode", "exit_code"))
    result = text_of(fields) or as_text(output) or first_text(output, "output", "error", "message") or diff_of(fields)
    printed = _printed(output)
    if printed is None and output and not result and not blocks(fields, "content"):
        result = as_json(output)
    return Called(
        key=key,
        status=ENDS.get(as_text(fields.get("status")), CallStatus.RUNNING),
        result=result or printed or None,
        exit_code=next((code for code in codes if code is not None), None),
    )


def _printed(output: object) -> str | None:
    """What a command printed, if the agent gives its two streams apart."""
    out, err = dig(output, "stdout"), dig(output, "stderr")
    if not (isinstance(out, str) or isinstance(err, str)):
        return None
    out, err = as_text(out), as_text(err)
    return f"{out}\n{err}" if out and err and not out.endswith("\n") else out + err


def permission(call: Called, fields: Json, command: str, folder: str | None) -> Ask:
    """The permission request, or the plan to approve, for this call."""
    kind = call.kind or ToolKind.OTHER
    title = command or as_text(fields.get("title")) or call.title or call.name or "Use a tool"
    if fields.get("kind") == "switch_mode":
        plan = first_text(call.arguments, "plan") or text_of(fields)
        return Ask(kind=AskKind.PLAN, title=title, tool=call.name, detail=plan or None)
    diff = diff_of(fields)
    if command:
        detail = "" if folder in (None, ".") else f"In {folder}."
    else:
        detail = "" if diff else as_json(call.arguments) if call.arguments else text_of(fields)
    return Ask(
        kind=AskKind.PERMISSION,
        title=title,
        tool=call.name,
        tool_kind=kind,
        command=command or None,
        folder=folder if command else None,
        paths=() if kind is ToolKind.EXECUTE else call.paths or paths_of(fields),
        diff=diff or None,
        detail=detail or None,
    )
