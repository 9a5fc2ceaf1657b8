"""What the app-server's requests ask, and how they are answered. No I/O."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePath

from turnlog.model.dialects import codex
from turnlog.model.dialects.fields import as_list, as_object, as_objects, as_text, dig, first_text
from turnlog.model.events import Called
from turnlog.model.records import Ask, Json, ToolKind

from .. import asks
from ..base import AskResponse
from ..common import as_json, id_in, unified_diff


@dataclass(frozen=True, slots=True)
class CodexRequest:
    ask: Ask
    result: Callable[[AskResponse], Json]
    call_key: str | None = None


def request_of(message: Json, running: Mapping[str, Called], folder: PurePath) -> CodexRequest | None:
    """Returns `None` for a request that turnlog cannot answer."""
    params = as_object(message.get("params"))
    call = next((each for each in reversed([*running.values()]) if id_in(each.key) == params.get("itemId")), None)
    key, reason = call.key if call else None, as_text(params.get("reason"))
    match message.get("method"):
        case "item/commandExecution/requestApproval":
            return CodexRequest(_command(params, folder), _decision, key)
        case "item/fileChange/requestApproval":
            call = call or Called(key="", name=codex.PATCH)
            if call.paths and (root := as_text(params.get("grantRoot"))):
                call = replace(call, paths=(*call.paths, root))
            diff = "".join(map(_diff, as_objects(dig(call.arguments, "changes"))))
            return CodexRequest(asks.permission(call, diff=diff or None, detail=reason), _decision, key)
        case "item/permissions/requestApproval":
            wanted = params.get("permissions")
            ask = asks.permission(Called(key="", name="request_permissions", title=reason, arguments=wanted))
            return CodexRequest(
                ask, lambda response: {"permissions": wanted if response.allowed else {}, "scope": "turn"}
            )
        case "item/tool/requestUserInput":
            return _questions(as_objects(params.get("questions")))
        case "mcpServer/elicitation/request":
            return _elicitation(params, running)
    return None


def _decision(response: AskResponse) -> Json:
    """It never amends Codex's rules, since Codex would write that to the user's settings."""
    return {"decision": "accept" if response.allowed else "decline"}


def _command(params: Json, folder: PurePath) -> Ask:
    command, place = codex.command_of(params.get("command")), as_text(params.get("cwd"))
    call, detail = Called(key="", name=codex.SHELL, kind=ToolKind.EXECUTE, title=command), first_text(params, "reason")
    more = {name: params[name] for name in ("networkApprovalContext", "additionalPermissions") if params.get(name)}
    if more or params.get("kind") not in (None, "command"):
        # It asks for more than to run a command, so no pattern of commands may cover it.
        asked = {"kind": params.get("kind"), "command": command, "cwd": place, "reason": detail, **more}
        return asks.permission(call, detail=as_json(asked))
    if place and PurePath(place) != folder:
        detail = f"In {place}. {detail}".strip()
    return asks.permission(call, command=command, folder=place or None, detail=detail)


def _diff(change: Json) -> str:
    """The `diff` of an added or a deleted file is its content."""
    path, text = as_text(change.get("path")), as_text(change.get("diff"))
    match dig(change, "kind", "type"):
        case "add":
            return unified_diff(path, None, text)
        case "delete":
            return unified_diff(path, text, None)
    return f"--- {path}\n+++ {as_text(dig(change, 'kind', 'move_path')) or path}\n{text.removesuffix(chr(10))}\n"


def _questions(asked: list[Json]) -> CodexRequest:
    def result(response: AskResponse) -> Json:
        answers = zip(asked, asks.answers(response, len(asked)), strict=True)
        return {"answers": {as_text(question.get("id")): {"answers": [answer]} for question, answer in answers}}

    questions = [asks.Question(as_text(entry.get("question")), as_list(entry.get("options"))) for entry in asked]
    return CodexRequest(asks.questions(questions, "request_user_input"), result)


def _elicitation(params: Json, running: Mapping[str, Called]) -> CodexRequest:
    """An elicitation with no fields to fill in is Codex asking whether an MCP tool may be called."""
    text, fields = first_text(params, "message", "description"), as_object(dig(params, "requestedSchema", "properties"))

    def result(response: AskResponse) -> Json:
        if not response.allowed:
            return {"action": "decline"}
        answers = zip(fields.items(), asks.answers(response, len(fields)), strict=True)
        return {"action": "accept", "content": {name: _typed(answer, field) for (name, field), answer in answers}}

    if fields or params.get("url"):
        questions = [
            asks.Question(
                f"{text} ({first_text(field, 'title', 'description') or name})",
                [{"label": option} for option in as_list(dig(field, "enum"))],
            )
            for name, field in fields.items()
        ]
        return CodexRequest(asks.questions(questions or [asks.Question(f"{text} {params['url']}")]), result)
    server, arguments = f"mcp__{as_text(params.get('serverName'))}__", dig(params, "_meta", "tool_params")
    calls = [call for call in running.values() if as_text(call.name).startswith(server)]
    calls = [call for call in calls if arguments in (None, call.arguments)]
    if len(calls) != 1:
        return CodexRequest(asks.permission(Called(key="", title=text, arguments=arguments)), result)
    return CodexRequest(asks.permission(replace(calls[0], title=text)), result, calls[0].key)


def _typed(answer: str, field: object) -> object:
    kind = dig(field, "type")
    if kind == "boolean":
        return answer.lower() in ("yes", "y", "true")
    return int(answer) if kind in ("integer", "number") and answer.isdecimal() and len(answer) < 16 else answer
