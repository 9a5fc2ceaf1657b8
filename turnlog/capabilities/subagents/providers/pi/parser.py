"""Pi's events become ours, and the dialogs of the gate and of other extensions become requests. No I/O."""

import json
from collections.abc import Iterator

from turnlog.model.clock import Clock, wall_clock
from turnlog.model.dialects import pi
from turnlog.model.dialects.failures import cut_short
from turnlog.model.dialects.fields import (
    as_int,
    as_list,
    as_object,
    as_objects,
    as_text,
    dig,
    first_text,
    object_in,
    total_usage,
)
from turnlog.model.events import COMPLETED, Answered, Event, Logged, Outcome, Reported, Said
from turnlog.model.records import Ask, AskKind, Json, ToolKind, Usage

from .. import asks
from ..base import AskResponse
from ..common import retrying, unified_diff
from . import PI

GATE = "turnlog-gate"
DIALOGS = ("confirm", "select", "input", "editor")


class PiParser:
    def __init__(self, clock: Clock = wall_clock) -> None:
        self.outcome: Outcome | None = None
        self.notice = ""
        """What an extension last told the user."""
        self._clock = clock
        self._streaming = False
        self._last: Json | None = None
        """The latest assistant message. An earlier one's error was retried."""
        self.spent: list[Usage] = []
        """Empty at first, and then one item: the usage so far."""

    def feed(self, message: Json) -> Iterator[Event]:
        if self.outcome:
            return
        key, name = as_text(message.get("toolCallId")), as_text(message.get("toolName"))
        match message.get("type"):
            case "message_update" if dig(message, "assistantMessageEvent", "type") == "text_delta":
                yield Said(as_text(dig(message, "assistantMessageEvent", "delta")), new_message=not self._streaming)
                self._streaming = True
            case "message_end":
                yield from self._message(as_object(message.get("message")))
            case "tool_execution_start" if key:
                yield pi.call_started(key, name, message.get("args"))
            case "tool_execution_end" if key:
                yield pi.call_ended(key, name, message.get("result"), bool(message.get("isError")))
            case "auto_retry_start":
                cause = as_text(message.get("errorMessage"))
                yield from retrying(cause, as_int(message.get("attempt")), as_int(message.get("maxAttempts")))
            case "compaction_start":
                yield Reported(activity="compacting its context")
            case "compaction_end":
                self._spend(pi.usage_of(dig(message, "result", "usage")))
                yield Reported(activity="")
            case "extension_error":
                yield Logged(f"[{PI.label}] An extension failed: {as_text(message.get('error'))}\n", stderr=True)
            case "extension_ui_request" if message.get("method") == "notify":
                self.notice = as_text(message.get("message"))
                yield Logged(f"[{PI.label}] {self.notice}\n", stderr=True)
            case "agent_settled":  # not `agent_end`, which retries follow
                yield from self._settled(bool(message.get("aborted")))

    def _message(self, message: Json) -> Iterator[Event]:
        if message.get("role") == "toolResult" and message.get("usage"):  # a tool that called a model itself
            self._spend(pi.usage_of(message["usage"]))
        if message.get("role") != "assistant":
            return
        blocks = as_objects(message.get("content"))
        if text := "".join(as_text(block.get("text")) for block in blocks if block.get("type") == "text"):
            yield Answered(text) if self._streaming else Said(text, new_message=True)
        self._streaming, self._last = False, message
        usage = pi.usage_of(message.get("usage"))
        # A request that was turned away or cut off has no count. If a finished one has none, the total is unknown.
        if usage.input_tokens or (blocks and message.get("stopReason") not in ("aborted", "error")):
            self._spend(usage if usage.input_tokens else Usage())
        yield Reported(model=first_text(message, "responseModel", "model") or None)

    def usage(self) -> Usage | None:
        return total_usage(self.spent)

    def _spend(self, usage: Usage) -> None:
        self.spent = [total_usage([*self.spent, usage]) or Usage()]

    def _settled(self, aborted: bool) -> Iterator[Event]:
        yield Reported(usage=self.usage())
        if aborted or self._last is None or self._last.get("stopReason") == "aborted":
            self.outcome = Outcome.failed(cut_short("the CLI was interrupted"))
            return
        failure = pi.stop_failure(self._last, login=PI.login, now=self._clock())
        self.outcome = Outcome.failed(failure) if failure else COMPLETED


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


def response_to(request: Json, response: AskResponse) -> Json:
    if request.get("title") == GATE:
        reason = f"{pi.DENIED} {response.message or ''}".rstrip()
        return {"value": json.dumps({"allowed": response.allowed, "reason": reason})}
    if request.get("method") == "confirm":
        return {"confirmed": response.allowed}
    return {"value": response.message} if response.allowed and response.message else {"cancelled": True}


def _diff(tool: str | None, path: str, arguments: Json, read: asks.ReadFile) -> str:
    if tool == "write":
        return unified_diff(path, read(path), as_text(arguments.get("content")))
    edits = as_objects(arguments.get("edits")) or [arguments]
    replacements = [asks.Replacement(as_text(edit.get("oldText")), as_text(edit.get("newText"))) for edit in edits]
    return asks.edit_diff(path, read(path), replacements)
