"""Claude Code's messages in, events out. No I/O."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from turnlog.model.clock import SECOND, Clock, wall_clock
from turnlog.model.dialects import claude
from turnlog.model.dialects.failures import blocked_by_hook, cut_short, model_failure
from turnlog.model.dialects.fields import (
    as_int,
    as_list,
    as_number,
    as_object,
    as_objects,
    as_text,
    content_text,
    dig,
    first_text,
    object_in,
    total,
    total_usage,
)
from turnlog.model.errors import Code, Failure
from turnlog.model.events import COMPLETED, Answered, Called, Event, Logged, Outcome, Reported, Said, Timing, Warned
from turnlog.model.records import Json, Native, Usage
from turnlog.model.spending.caps import GO_ON
from turnlog.model.states import CallStatus

from ..common import RecentIds, key_is_billed, retrying
from ..quotas import quota
from . import CLAUDE

SUB_AGENTS = ("Agent", "Task")
ANSWER_TOOL = "StructuredOutput"
_NO_VALID_ANSWER = "error_max_structured_output_retries"
_HOOK_NOTICE = re.compile(
    r"(?:UserPrompt\w+ operation blocked by hook|Operation stopped by hook):?(.*?)(?:\n\nOriginal prompt: .*)?",
    re.DOTALL,
)


class UsageCount:
    """Counts a turn's tokens.

    Each `result` gives the CLI's own count, with sub-agents and cost. A turn that is cut off may get none. So the
    requests since the last one are counted as they finish.
    """

    def __init__(self) -> None:
        self._settled: list[Usage] = []
        self._streamed: list[Usage] = []
        """Empty, or one item: the sum so far."""
        self._request: Json = {}

    def feed(self, message: Json, ours: bool) -> None:
        event = as_object(message.get("event")) if ours else {}
        if event.get("type") == "message_start":
            self._request = as_object(dig(event, "message", "usage"))
        elif event.get("type") == "message_delta":
            final = {name: figure for name, figure in as_object(event.get("usage")).items() if figure}
            self._streamed = [total_usage([*self._streamed, claude.usage_of(self._request | final)]) or Usage()]
        elif message.get("type") == "assistant" and not ours:  # a sub-agent's messages have no true output count
            self._streamed = [Usage()]
        elif message.get("type") == "result" and ours:
            self._settled += self._by_result(message)
            self._streamed = []

    def total(self) -> Usage | None:
        return total_usage([*self._settled, *self._streamed])

    def so_far(self) -> Usage | None:
        """As `total`, but `None` only before the first request has finished."""
        return (self.total() or Usage()) if self._settled or self._streamed else None

    def _by_result(self, result: Json) -> list[Usage]:
        """`modelUsage` and `total_cost_usd` run on across resumes, and `usage` leaves out sub-agents and advisors."""
        models = result.get("model_usage_since_last_result")
        if not isinstance(models, dict):
            return [Usage()] if dig(result, "subagent_stats", "spawned") else self._streamed
        inputs = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
        return [
            Usage(
                total(as_int(spent.get(key)) for key in inputs),
                as_int(spent.get("cacheReadInputTokens")),
                as_int(spent.get("outputTokens")),
                None if spent.get("costBasis") == "unknown" else as_number(spent.get("costUSD")),
            )
            for spent in map(as_object, models.values())
        ]


@dataclass(slots=True)
class _Call:
    key: str
    name: str
    in_message: bool
    """False while only a permission request has named it."""


class ClaudeParser:
    def __init__(self, native: Native, clock: Clock = wall_clock) -> None:
        self.outcome: Outcome | None = None
        self.native = native
        self.stopping = False
        """Set by a stop. After it, the CLI reports a call whose request was never answered as rejected."""
        self.workspace_keys: Mapping[str, Path] = {}
        """The workspace's files that give an API key, by the name that the CLI reports for that source."""
        self.structured = False
        """Whether the CLI was given a schema, and so has the `ANSWER_TOOL`."""
        self.usage = UsageCount()
        self._clock = clock
        self._ids = RecentIds()
        self._running: dict[str, list[_Call]] = {}
        """By id, oldest first. The CLI runs calls that share an id in that order."""
        self._message_id: object = None
        """The id of the model's message that is being streamed."""
        self._spoken_id: object = None
        self._spoken = False
        self._new_message = True
        """Set at each reply, since a gateway may give them all one id."""
        self._hook_reason = ""
        self._streamed = False
        """Whether the text block that comes next has already come as deltas."""
        self._stop_reason: object = None
        self._continues = False
        """The last message hit the output limit, and the CLI has the model go on with it."""
        self._error: Json = {}
        self._resets_at: int | None = None
        self._background: list[Json] = []
        self._answered = False
        self._text = ""
        """The model's latest block of text."""
        self._offered: str | None = None
        """Its latest answer through the `ANSWER_TOOL`, or else the words with which it first ended its turn."""

    def feed(self, message: Json) -> Iterator[Event]:
        if self.outcome:
            return
        ours = not message.get("parent_tool_use_id")
        self.usage.feed(message, ours)
        match message.get("type"):
            case "stream_event" if ours:
                yield from self._delta(as_object(message.get("event")))
            case "assistant":
                yield from self._assistant(message, ours)
            case "user":
                yield from self._results(message, ours)
            case "system":
                yield from self._system(message, ours)
            case "rate_limit_event":
                info = as_object(message.get("rate_limit_info"))
                resets = as_int(info.get("resetsAt"))
                self._resets_at = resets * SECOND if resets and info.get("status") == "rejected" else None
                yield from _quotas(info)
            case "result" if ours:
                yield from self._result(message)

    def start_call(self, block: Json, *, in_message: bool) -> Iterator[Called]:
        """A request may overtake the message that holds its call."""
        call = claude.call_started(block)
        running = self._running.get(call.key, [])
        if running and not (in_message and running[-1].in_message):
            running[-1].in_message |= in_message
        elif call.key:
            key = self._ids.add(call.key)
            self._running[call.key] = [*running, _Call(key, call.name or "", in_message)]
            yield replace(call, key=key, timing=Timing.INDIRECT if call.name in SUB_AGENTS else None)

    def key_of(self, call_id: object) -> str | None:
        """The key of the oldest running call with this id, which is the one that the CLI is working on."""
        running = self._running.get(as_text(call_id))
        return running[0].key if running else None

    def _say(self, text: str, message_id: object) -> Iterator[Said]:
        if text:
            new = self._new_message or message_id != self._spoken_id
            yield Said(text, new_message=new and not self._continues)
            self._spoken_id, self._spoken, self._new_message, self._continues = message_id, True, False, False

    def _delta(self, event: Json) -> Iterator[Event]:
        match event.get("type"):
            case "message_start":
                self._message_id, self._streamed, self._new_message = dig(event, "message", "id"), False, True
            case "content_block_delta" if dig(event, "delta", "type") == "text_delta":
                self._streamed = True
                yield from self._say(as_text(dig(event, "delta", "text")), self._message_id)
            case "message_delta":
                self._stop_reason = dig(event, "delta", "stop_reason")
                self._continues = self._stop_reason == "max_tokens" and not self._new_message
                if self.structured and self._stop_reason == "end_turn":
                    self._offered = self._offered or self._text

    def _assistant(self, message: Json, ours: bool) -> Iterator[Event]:
        body = as_object(message.get("message"))
        if body.get("model") == claude.SYNTHETIC_MODEL or message.get("error"):
            if ours and message.get("error"):
                self._error = message
            yield from _notice(content_text(body.get("content")))
            return
        for block in as_objects(body.get("content")):
            if block.get("type") == "tool_use":
                yield from self.start_call(block, in_message=True)
                if self.structured and ours and block.get("name") == ANSWER_TOOL:
                    self._offered = json.dumps(block.get("input"), ensure_ascii=False)
            elif block.get("type") == "text" and ours:
                self._text = as_text(block.get("text"))
                if not (self._streamed and body.get("id") == self._message_id):
                    yield from self._say(as_text(block.get("text")), body.get("id"))
                self._streamed = False
        if ours:
            self._error = {}
            yield Reported(model=as_text(body.get("model")) or None, native=self._reached(message))

    def _results(self, message: Json, ours: bool) -> Iterator[Event]:
        blocks = [block for block in as_objects(dig(message, "message", "content")) if block.get("tool_use_id")]
        for block in blocks:
            if running := self._running.pop(call_id := as_text(block["tool_use_id"]), None):
                first, *later = running
                if later:
                    self._running[call_id] = later
                details, meta = message.get("tool_use_result"), message.get("tool_result_meta")
                call = replace(claude.call_ended(block, first.name, details, meta), key=first.key)
                if first.name == "Monitor" or dig(details, "backgroundTaskId"):
                    call = replace(call, timing=Timing.BACKGROUND)
                unanswered = self.stopping and call.status is CallStatus.DENIED
                yield replace(call, status=CallStatus.CANCELLED) if unanswered else call
        if blocks and ours:
            self._new_message = True
            yield Reported(native=self._reached(message))

    def _reached(self, message: Json) -> Native:
        self.native = replace(
            self.native,
            session_id=as_text(message.get("session_id")) or self.native.session_id,
            checkpoint=as_text(message.get("uuid")) or self.native.checkpoint,
        )
        return self.native

    def _system(self, message: Json, ours: bool) -> Iterator[Event]:
        match message.get("subtype"):
            case "init" if ours:
                yield Reported(model=as_text(message.get("model")) or None)
                if file := self.workspace_keys.get(source := as_text(message.get("apiKeySource"))):
                    yield key_is_billed(CLAUDE.label, source, file)
            case "api_retry":
                cause = " ".join(str(message[key]) for key in ("error_status", "error") if message.get(key))
                yield from retrying(cause, as_int(message.get("attempt")), as_int(message.get("max_retries")))
            case "status" if message.get("status") == "compacting":
                yield Reported(activity="compacting its context")
            case "permission_denied" if key := self.key_of(message.get("tool_use_id")):
                yield Called(key=key, status=CallStatus.DENIED)
            case "background_tasks_changed":
                self._background = as_objects(message.get("tasks"))
            case "informational":
                self._hook_reason = first_text(message.get("prompt_submit_outcome"), "reason") or self._hook_reason
                yield from _notice(as_text(message.get("content")))

    def _result(self, message: Json) -> Iterator[Event]:
        """Background work brings turns of its own, with an `origin`. They end the run only after ours has ended."""
        self._answered |= dig(message, "origin", "kind") in (None, "human")
        failure = self._failure(message)
        if not self._answered:
            return
        if not failure and not self._spoken:
            yield Answered(as_text(message.get("result")))
        if not failure and self.structured:
            yield Answered(self._structured_answer(message))
        agents = [task for task in self._background if task.get("task_type") != "local_bash"]
        if not failure and (agents or as_int(message.get("queued_turn_count"))):
            yield Reported(activity="waiting for its background work")
            return
        for task in self._background:
            yield Warned(f"Still running when the turn ended, and so stopped: {as_text(task.get('description'))}")
        yield Reported(usage=self.usage.total())
        self.outcome = Outcome.failed(failure) if failure else COMPLETED

    def _structured_answer(self, result: Json) -> str:
        """The answer of a turn that has a schema.

        The CLI reminds a model that did not use the answer tool, and then gives up. What the model said before that
        reminder is more likely its answer than what it said after.
        """
        if "structured_output" in result:
            return json.dumps(result["structured_output"], ensure_ascii=False)
        return self._text if object_in(self._text) or not self._offered else self._offered

    def _failure(self, result: Json) -> Failure | None:
        """A failure of the model comes as `subtype: success`, so that field is not enough."""
        reason, error = as_text(result.get("terminal_reason")), as_text(self._error.get("error"))
        if result.get("num_turns") == 0 and (notice := _HOOK_NOTICE.fullmatch(as_text(result.get("result")))):
            return blocked_by_hook(self._hook_reason or notice[1])
        stopped = "max_tokens" if error == "max_output_tokens" else result.get("stop_reason")
        if failure := claude.stop_failure(stopped) or claude.stop_failure(self._stop_reason):
            return failure
        if reason.startswith("aborted"):
            return cut_short("the CLI was interrupted")
        if result.get("subtype") == "error_max_budget_usd":
            return Failure(Code.LIMIT_EXCEEDED, f"{CLAUDE.label} stopped the turn: {errors_of(result)}. {GO_ON}")
        if result.get("subtype") == _NO_VALID_ANSWER and self.structured:
            return None  # the last attempt is judged like any answer
        if reason == "hook_stopped":
            return cut_short("a hook stopped the turn")
        if result.get("is_error") or error or result.get("subtype") != "success":
            said = first_text(result, "result") or errors_of(result) or first_text(result, "terminal_reason", "subtype")
            status, code = as_int(result.get("api_error_status")), claude.ERROR_CODES.get(error)
            return model_failure(
                said, login=CLAUDE.login, status=status, code=code, now=self._clock(), retry_at=self._resets_at
            )
        return cut_short(reason) if reason not in ("", "completed") and not self._spoken else None


def errors_of(result: Json) -> str:
    return " ".join(filter(None, map(as_text, as_list(result.get("errors")))))


def _notice(text: str) -> Iterator[Logged]:
    if text.strip():
        yield Logged(f"\n[{CLAUDE.label}] {text.strip()}\n")


def _quotas(info: Json) -> Iterator[Reported]:
    """The event describes the window that limits now, and newer versions add all the others."""
    windows = {as_text(info.get("rateLimitType")): info} | as_object(info.get("unifiedWindows"))
    found = []
    for name, window in windows.items():
        if name and (used := as_number(dig(window, "utilization"))) is not None:
            label = name.replace("five_hour", "5h").replace("seven_day", "7d")
            found.append(quota(label, 100 * used, dig(window, "resetsAt")))
    if quotas := tuple(filter(None, found)):
        yield Reported(quotas=quotas)
