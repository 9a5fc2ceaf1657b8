"""What Claude Code's `can_use_tool` requests ask, and how they are answered."""

from dataclasses import replace

from turnlog.model.dialects import claude
from turnlog.model.dialects.fields import as_list, as_object, as_objects, as_text
from turnlog.model.records import Ask, AskKind, Json, ToolKind

from .. import asks
from ..base import AskResponse
from ..common import unified_diff

_QUESTION = "AskUserQuestion"
_PLAN = "ExitPlanMode"


def call_of(request: Json) -> Json:
    """The call that a request is about, as a `tool_use` block."""
    return {"id": request.get("tool_use_id"), "name": request.get("tool_name"), "input": request.get("input")}


def ask_of(request: Json, read: asks.ReadFile, folder: str | None = None) -> Ask:
    """`folder` is where its shell stands, if that is known."""
    call, arguments = claude.call_started(call_of(request)), as_object(request.get("input"))
    if call.name == _QUESTION:
        return asks.questions(_questions(arguments), call.name)
    if call.name == _PLAN:
        plan = as_text(arguments.get("plan")) or read(as_text(arguments.get("planFilePath")))
        return Ask(kind=AskKind.PLAN, title="Go ahead with this plan?", tool=call.name, detail=plan)
    if call.kind is ToolKind.EXECUTE:
        place = "" if folder in (None, ".") else f"In {folder}. "
        detail = place + ("Outside Claude Code's sandbox." if arguments.get("dangerouslyDisableSandbox") else "")
        return asks.permission(call, command=as_text(arguments.get("command")), folder=folder, detail=detail.strip())
    if call.name == "Glob" and call.paths:  # a pattern can lead out of the folder that is searched
        pattern = as_text(arguments.get("pattern"))
        call = replace(call, paths=None) if pattern.startswith(("/", "~")) or ".." in pattern else call
    return asks.permission(call, diff=_diff(call.name, call.paths[0], arguments, read) if call.paths else None)


def response_to(request: Json, response: AskResponse) -> Json:
    """The reply never holds `updatedPermissions`, which would be written to the user's settings."""
    if not response.allowed:
        return {"behavior": "deny", "message": response.message or asks.DENIED}
    arguments = as_object(request.get("input"))
    if request.get("tool_name") == _QUESTION:
        texts = [question.text for question in _questions(arguments)]
        arguments = {**arguments, "answers": dict(zip(texts, asks.answers(response, len(texts)), strict=True))}
    return {"behavior": "allow", "updatedInput": arguments}


def _questions(arguments: Json) -> list[asks.Question]:
    asked = as_objects(arguments.get("questions"))
    return [asks.Question(as_text(entry.get("question")), as_list(entry.get("options"))) for entry in asked]


def _diff(tool: str | None, path: str, arguments: Json, read: asks.ReadFile) -> str | None:
    if tool == "Write":
        return unified_diff(path, read(path), as_text(arguments.get("content")))
    if tool not in ("Edit", "MultiEdit"):
        return None
    replacements = [
        asks.Replacement(
            as_text(edit.get("old_string")), as_text(edit.get("new_string")), bool(edit.get("replace_all"))
        )
        for edit in as_objects(arguments.get("edits")) or [arguments]
    ]
    return asks.edit_diff(path, read(path), replacements)
