"""What the gate and the user's own extensions ask, and how they are answered."""

import json

from turnlog.model.dialects import pi
from turnlog.model.dialects.fields import as_list, as_object, as_objects, as_text, first_text, object_in
from turnlog.model.records import Ask, AskKind, Json, ToolKind

from .. import asks
from ..base import AskResponse
from ..common import unified_diff

GATE = "turnlog-gate"
DIALOGS = ("confirm", "select", "input", "editor")


def gated_call(request: Json) -> Json:
    """The call that the gate asks about. Empty for another extension's dialog."""
    return object_in(as_text(request.get("placeholder"))) if request.get("title") == GATE else {}


def ask_of(request: Json, read: asks.ReadFile) -> Ask:
    if gated := gated_call(request):
        arguments = as_object(gated.get("input"))
        call = pi.call_started("", as_text(gated.get("toolName")), arguments)
        if call.kind is ToolKind.EXECUTE:
            folder = "." if call.name == "bash" else None  # policy cannot read PowerShell
            return asks.permission(call, command=as_text(arguments.get("command")), folder=folder)
        if call.kind is ToolKind.EDIT and call.paths:
            return asks.permission(call, diff=_diff(call.name, call.paths[0], arguments, read))
        return asks.permission(call)
    title, more = as_text(request.get("title")), first_text(request, "message", "prefill")
    if request.get("method") == "confirm":
        return Ask(kind=AskKind.PERMISSION, title=title or "An extension asks", detail=more or None)
    options = [{"label": option} for option in as_list(request.get("options"))]
    return asks.questions([asks.Question(f"{title}\n{more}".strip(), options)])


def response_to(request: Json, verdict: AskResponse) -> Json:
    if request.get("title") == GATE:
        reason = f"{pi.DENIED} {verdict.message or ''}".rstrip()
        return {"value": json.dumps({"allowed": verdict.allowed, "reason": reason})}
    if request.get("method") == "confirm":
        return {"confirmed": verdict.allowed}
    return {"value": verdict.message} if verdict.allowed and verdict.message else {"cancelled": True}


def _diff(tool: str | None, path: str, arguments: Json, read: asks.ReadFile) -> str:
    if tool == "write":
        return unified_diff(path, read(path), as_text(arguments.get("content")))
    edits = as_objects(arguments.get("edits")) or [arguments]
    replacements = [asks.Replacement(as_text(edit.get("oldText")), as_text(edit.get("newText"))) for edit in edits]
    return asks.edit_diff(path, read(path), replacements)
