"""Copilot CLI: `session-state/<session>/events.jsonl`, with its sub-agents' events among its own."""

import re
from dataclasses import replace

from turnlog.model.dialects import copilot
from turnlog.model.dialects.failures import blocked_by_hook, model_failure
from turnlog.model.dialects.fields import as_int, as_object, as_objects, as_text, dig, first_text, total_usage
from turnlog.model.errors import Failure
from turnlog.model.events import CANCELLED, COMPLETED, Called
from turnlog.model.records import Json, Usage

from .base import LogParser, Reread, Unreadable, time_of
from .copilot_totals import Totals
from .turns import LoggedTurn

_KNOWN = re.compile(
    r"(?:session|system|permission|subagent|skill|hook|mcp|model|external_tool|human_response|tool_search)\..*|abort"
    r"|user\.message|tool\.(?:execution_\w+|user_requested)"
    r"|assistant\.(?:(?:message|reasoning|turn|fusion|streaming|server_tool|tool_call)\w*|intent|usage|idle)"
)
_EXIT_CODE = re.compile(r" with exit code (-?\d{1,9})>\s*\Z")
_INJECTED = re.compile(r"\s*<(?:system_notification|system_reminder|reminder|skill-context)[ >]")
_PROMPT_HOOK = "userPromptSubmitted"


class CopilotLogParser(LogParser):
    provider = "copilot"
    version = 2

    def __init__(self, context: Json, *, resumed: bool = False) -> None:
        super().__init__(context, resumed=resumed)
        self._totals = Totals(self.context)
        self._outputs: dict[str, Usage] = {}
        self._stop: Failure | None = None
        self._idle = False
        """Whether the turn's end is certain, so that a later error or abort is not its own."""
        self._replied = False
        self._own_commands: set[str] = set()
        self._submitted: tuple[str, tuple[int, int]] | None = None
        """The prompt that hooks are looking at, and its place."""
        self._last_with: dict[str, LoggedTurn] = {}
        """For each model, its last turn that has ended since the last totals."""

    @staticmethod
    def recognizes(row: Json) -> bool:
        known = row.get("type") in ("session.start", "session.resume", "user.message", "assistant.message")
        return known and isinstance(row.get("data"), dict) and "timestamp" in row

    def feed(self, row: Json) -> None:
        kind, data = as_text(row.get("type")), as_object(row.get("data"))
        if not _KNOWN.fullmatch(kind):
            self.messages += kind.startswith(("user.", "assistant.")) or "content" in data
            self.gap |= kind.startswith("user.")
            raise Unreadable.kind(row.get("type"))
        agent = first_text(row, "agentId") or first_text(data, "parentToolCallId")
        if kind in ("subagent.failed", "subagent.completed"):
            agent = agent or as_text(data.get("toolCallId"))
        key, at = as_text(row.get("id")), time_of(row.get("timestamp"))
        if "caller" not in self.context:
            self._count(kind, data, by_sub_agent=bool(agent))
        if agent and "caller" not in self.context:
            self.agent(agent).feed(row)
        elif kind in ("session.start", "session.resume", "session.model_change"):
            self._session(kind, at, data)
        elif kind == "session.shutdown":
            self._shut_down(data)
        elif kind == "user.message":
            self._user(key, at, data)
        elif kind == "assistant.message":
            self._assistant(self.answering(key, at), at, data)
        elif kind.startswith("hook.") and data.get("hookType") == _PROMPT_HOOK:
            self._hook(key, at, data)
        elif kind.startswith("tool.") and self._is_users_own(kind, data):
            self._idle = self._idle or bool(self.turn and self.turn.outcome)
        elif self.turn:
            self._progress(self.turn, kind, key, at, data)

    def settle(self, turn: LoggedTurn) -> bool:
        """Earlier versions keep no usage for each request, but for the tokens of its output."""
        turn.usage, self._outputs, self._idle = turn.usage or self._outputs, {}, False
        if turn.model and turn.model in self.context.get("models", ()):
            self._last_with[turn.model] = turn
        return super().settle(turn)

    def _session(self, kind: str, at: int | None, data: Json) -> None:
        self.note(session=data.get("sessionId"), model=data.get("newModel") or data.get("selectedModel"))
        self.note(folder=dig(data, "context", "cwd"))
        self.context.setdefault("born", at if at and kind == "session.start" else 0)
        if kind == "session.resume" and not data.get("sessionWasActive"):
            self._totals.resume()
            self._next_process()

    def _user(self, key: str, at: int | None, data: Json) -> None:
        source, text = as_text(data.get("source")), as_text(data.get("content"))
        from_agent = source.startswith("agent-") and "caller" not in self.context
        injected = source not in ("", "user") and not source.startswith(("agent-", "command-", "schedule-"))
        joins = self.turn and (data.get("delivery") == "steering" or (from_agent and not self.turn.outcome))
        if injected or data.get("isAutopilotContinuation") or _INJECTED.match(text) or (from_agent and joins):
            self._idle = False
            self.absorb(key)
            return
        self.messages += 1
        if self.turn and joins:
            self.turn.steer(text)
            self.turn.touch(at)
        else:
            self.begin(key, at, None if from_agent else text).turn_id = key or None

    def _hook(self, key: str, at: int | None, data: Json) -> None:
        """A prompt that is blocked has no event of its own."""
        if "input" in data:
            self._submitted = as_text(dig(data, "input", "prompt")), (self.offset, self.line)
        elif dig(data, "output", "decision") == "block":
            self.messages += 1
            failure = blocked_by_hook(as_text(dig(data, "output", "reason")))
            (prompt, place), self._submitted = self._submitted or ("", None), None
            if self.turn and not (self.turn.outcome or self._idle):
                self.turn.refuse_steering(failure)
            else:
                self.begin(key, at, prompt or None, place=place).end(failure)

    def _assistant(self, turn: LoggedTurn, at: int | None, data: Json) -> None:
        self.messages += 1
        self._idle, self._replied = False, True
        turn.model = as_text(data.get("model")) or turn.model
        self._worked_on(turn)
        if "outputTokens" in data or "chunkIndex" not in data:  # a reply in several messages has figures in one
            self._outputs[str(turn.rows)] = Usage(output_tokens=as_int(data.get("outputTokens")))
        turn.say(as_text(data.get("content")))
        turn.end(self._stop)
        self._stop = None
        turn.calls.next_request()
        for request in as_objects(data.get("toolRequests")):
            turn.start(_started(request, at))
            turn.outcome = None

    def _is_users_own(self, kind: str, data: Json) -> bool:
        """Whether the event is of a command that the user ran with `!`."""
        call_id = as_text(data.get("toolCallId"))
        own = kind == "tool.user_requested" or data.get("isUserRequested") is True or call_id in self._own_commands
        if own and kind == "tool.execution_complete":
            self._own_commands.discard(call_id)
        elif own:
            self._own_commands.add(call_id)
        return own

    def _progress(self, turn: LoggedTurn, kind: str, key: str, at: int | None, data: Json) -> None:
        if kind == "tool.execution_start":
            if not turn.calls.running(as_text(data.get("toolCallId"))):
                turn.start(_started(data, at))
        elif kind == "tool.execution_complete":
            self.result(_ended(turn, data, at))
            if dig(data, "error", "code") == "rejected":  # the model is not asked again
                turn.end()
        elif kind == "session.usage_record":
            turn.usage[key or str(self.line)] = copilot.usage_of(data.get("usage"))
            self._stop = copilot.stop_failure(data.get("usage"))
            turn.touch(None)
        elif kind in ("assistant.turn_start", "assistant.turn_end"):
            self._idle = kind == "assistant.turn_end" and turn.outcome is not None and self._replied
            self._replied = False
        elif kind == "session.task_complete":
            _task_complete(turn, at, data)
        elif not turn.outcome or (turn.outcome is COMPLETED and not self._idle):
            _ended_early(turn, kind, at, data)

    # Tokens

    def _count(self, kind: str, data: Json, *, by_sub_agent: bool) -> None:
        """A version that logs each request's usage may repeat its output tokens in the message."""
        if kind == "session.usage_record":
            self.context["records"] = True
            self._totals.count(as_text(dig(data, "usage", "model")), copilot.usage_of(data.get("usage")))
        elif kind == "assistant.message" and not self.context.get("records") and not data.get("chunkIndex"):
            self._totals.count("", Usage(output_tokens=as_int(data.get("outputTokens"))))
        if by_sub_agent and kind == "assistant.message":
            self.context["several"] = True

    def _worked_on(self, turn: LoggedTurn) -> None:
        if self.context.setdefault("first", turn.key) != turn.key:
            self.context["several"] = True
        if turn.model and turn.model not in self.context.get("models", ()):
            self.context["models"] = [*self.context.get("models", ()), turn.model]

    def _next_process(self) -> None:
        for name in ("first", "several", "models", "records"):
            self.context.pop(name, None)
        self._last_with, self._idle = {}, True

    def _shut_down(self, data: Json) -> None:
        """The totals are a turn's own if nothing else had a reply since the last. Otherwise they are the session's."""
        rest, accounted_for = self._totals.shut_down(data.get("modelMetrics"))
        if (turn := self.turn) is None:
            return
        if data.get("shutdownType") == "error" and not turn.outcome and not self._idle:
            turn.end(model_failure(as_text(data.get("errorReason"))))
            turn.touch(None)
        if not rest:
            self._idle = True
            return
        turn.touch(None)
        if len(rest) == 1 and not turn.model:
            turn.model = next(iter(rest)) or None
        if accounted_for and self.context.get("first") == turn.key and not self.context.get("several"):
            logged = [*turn.usage.values()] or [Usage(0, 0, each.output_tokens or 0) for each in self._outputs.values()]
            turn.usage = {"process": total_usage([*logged, *rest.values()]) or Usage()}
        else:
            self._share(turn, rest)
        self._next_process()

    def _share(self, turn: LoggedTurn, rest: dict[str, Usage]) -> None:
        """Each model's tokens go with its last turn, so that totals by model are right too."""
        for model, usage in rest.items():
            if model == turn.model or model not in self.context.get("models", ()):
                turn.shared_usage.append(usage)
            elif earlier := self._last_with.get(model):
                shared = [*earlier.shared_usage, usage]
                self.done.append(replace(earlier, shared_usage=shared, rows=earlier.rows + 1, amends=True))
            elif self.resumed:
                raise Reread
            else:
                turn.shared_usage.append(usage)


def _task_complete(turn: LoggedTurn, at: int | None, data: Json) -> None:
    """Take the agent's claim that the task is done. It may be turned down, and the agent then works on."""
    turn.touch(at)
    if data.get("success") is not False or data.get("outcome") == "blocked":
        turn.say(as_text(data.get("summary")))
        turn.end(model_failure(as_text(data.get("reason"))) if data.get("success") is False else None)


def _ended_early(turn: LoggedTurn, kind: str, at: int | None, data: Json) -> None:
    if kind == "session.error":
        turn.end(copilot.error_failure(data))
    elif kind == "subagent.failed":
        turn.end(model_failure(as_text(data.get("error"))))
    elif kind == "abort" or (kind == "subagent.completed" and data.get("cancelled") and not turn.outcome):
        turn.outcome = CANCELLED
    else:
        return
    turn.touch(at)


def _started(data: Json, at: int | None) -> Called:
    name = first_text(data, "toolName", "name")
    return copilot.call_started(as_text(data.get("toolCallId")), name, data.get("arguments"), at)


def _ended(turn: LoggedTurn, data: Json, at: int | None) -> Called:
    key = as_text(data.get("toolCallId"))
    name = turn.calls.name_of(key)
    end = copilot.call_ended(key, name, data, at)
    # Earlier versions give the exit code only in words.
    if end.exit_code is None and name == "bash" and (stated := _EXIT_CODE.search((end.result or "")[-80:])):
        return replace(end, exit_code=int(stated[1]))
    return end
