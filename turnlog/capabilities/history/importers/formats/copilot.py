"""Copilot CLI: `session-state/<session>/events.jsonl`, with its sub-agents' events among its own."""

import re
from dataclasses import replace

from turnlog.model.dialects import copilot
from turnlog.model.dialects.fields import as_int, as_object, as_objects, as_text, dig, first_text
from turnlog.model.errors import Failure
from turnlog.model.events import CANCELLED, Called
from turnlog.model.records import Json, Usage

from .base import LoggedTurn, LogParser, Unreadable, time_of

_FAMILIES = (
    *("session", "user", "assistant", "tool", "system", "permission", "subagent", "skill", "hook", "abort"),
    *("mcp", "model", "external_tool", "human_response", "tool_search"),
)
_EXIT_CODE = re.compile(r" with exit code (-?\d{1,9})>\s*\Z")


class CopilotLogParser(LogParser):
    provider = "copilot"

    def __init__(self, context: Json, *, resumed: bool = False) -> None:
        super().__init__(context, resumed=resumed)
        self._outputs: dict[str, Usage] = {}
        self._stop: Failure | None = None

    @staticmethod
    def recognizes(row: Json) -> bool:
        known = row.get("type") in ("session.start", "session.resume", "user.message", "assistant.message")
        return known and isinstance(row.get("data"), dict) and "timestamp" in row

    def feed(self, row: Json) -> None:
        kind, data = as_text(row.get("type")), as_object(row.get("data"))
        if kind.partition(".")[0] not in _FAMILIES:
            raise Unreadable.kind(row.get("type"))
        agent = as_text(row.get("agentId")) or as_text(data.get("parentToolCallId"))
        key, at = as_text(row.get("id")), time_of(row.get("timestamp"))
        if agent and "caller" not in self.context:
            self.agent(agent).feed(row)
        elif kind in ("session.start", "session.resume", "session.model_change"):
            self.note(session=data.get("sessionId"), model=data.get("newModel") or data.get("selectedModel"))
            self.note(folder=dig(data, "context", "cwd"))
            self.context.setdefault("born", at if at and kind == "session.start" else 0)
        elif kind == "user.message":
            self._user(key, at, data)
        elif kind == "assistant.message":
            self._assistant(self.answering(key, at), at, data)
        elif self.turn:
            self._progress(self.turn, kind, key, at, data)

    def settle(self, turn: LoggedTurn) -> bool:
        """Earlier versions keep no usage for each request, but for the tokens of its output."""
        turn.usage, self._outputs = turn.usage or self._outputs, {}
        return super().settle(turn)

    def _user(self, key: str, at: int | None, data: Json) -> None:
        source, text = as_text(data.get("source")), as_text(data.get("content"))
        injected = source not in ("", "user") and not source.startswith(("agent-", "command-", "schedule-"))
        if injected or data.get("isAutopilotContinuation") or text.startswith("<system_notification>"):
            return
        self.messages += 1
        if self.turn and data.get("delivery") == "steering":
            self.turn.steer(text)
            self.turn.touch(at)
        else:
            self.begin(key, at, text).turn_id = key or None

    def _assistant(self, turn: LoggedTurn, at: int | None, data: Json) -> None:
        self.messages += 1
        turn.model = as_text(data.get("model")) or turn.model
        self._outputs[str(turn.rows)] = Usage(output_tokens=as_int(data.get("outputTokens")))
        turn.say(as_text(data.get("content")))
        turn.end(self._stop)
        self._stop = None
        for request in as_objects(data.get("toolRequests")):
            _start(turn, request, at)
            turn.outcome = None

    def _progress(self, turn: LoggedTurn, kind: str, key: str, at: int | None, data: Json) -> None:
        if kind == "tool.execution_start":
            _start(turn, data, at)
        elif kind == "tool.execution_complete":
            self.result(_ended(turn, data, at))
            if dig(data, "error", "code") == "rejected":  # the model is not asked again
                turn.end()
        elif kind == "session.usage_record":
            turn.usage[key or str(self.line)] = copilot.usage_of(data.get("usage"))
            self._stop = copilot.stop_failure(data.get("usage"))
            turn.touch(None)
        elif kind == "session.task_complete":
            turn.say(as_text(data.get("summary")))
            turn.end()
            turn.touch(at)
        elif kind == "session.error" and not turn.outcome:
            turn.end(copilot.error_failure(data))
            turn.touch(at)
        elif kind == "abort" and not turn.outcome:
            turn.outcome = CANCELLED
            turn.touch(at)


def _start(turn: LoggedTurn, data: Json, at: int | None) -> None:
    name = first_text(data, "toolName", "name")
    turn.start(copilot.call_started(as_text(data.get("toolCallId")), name, data.get("arguments"), at))


def _ended(turn: LoggedTurn, data: Json, at: int | None) -> Called:
    key = as_text(data.get("toolCallId"))
    end = copilot.call_ended(key, turn.name_of(key), data, at)
    # Earlier versions give the exit code only in words.
    if (
        end.exit_code is None
        and turn.name_of(key) == "bash"
        and (stated := _EXIT_CODE.search((end.result or "")[-80:]))
    ):
        return replace(end, exit_code=int(stated[1]))
    return end
