"""Codex: `sessions/<date>/rollout-*.jsonl`, which tells most things twice, as the model's items and as events.

The earliest logs have bare items and no times. Later ones wrap them, but mark no turns. Only recent ones give ids.
"""

import re
from collections.abc import Callable

from turnlog.model.clock import SECOND
from turnlog.model.dialects import codex
from turnlog.model.dialects.failures import model_failure
from turnlog.model.dialects.fields import as_int, as_object, as_objects, as_text, content_text, dig, first_text
from turnlog.model.errors import Failure
from turnlog.model.events import CANCELLED, Answered, Said
from turnlog.model.records import Json, Usage
from turnlog.storage.imports import digest

from .base import LogParser, Reread, Unreadable, time_of
from .codex_calls import CALL_ITEMS, CodexCalls
from .turns import LoggedTurn

_WRAPPERS = ("session_meta", "response_item", "event_msg", "turn_context")
_TAGGED = re.compile(r"\s*<([a-z_ ]{1,60})[ >].*</\1>\s*\Z", re.DOTALL)
_FOLDER = re.compile(r"<environment_context>.*?(?:<cwd>|Current working directory: )([^<\n]+)", re.DOTALL)
_UUID7 = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-7")
_REQUEST = "## My request for Codex:"
_FROM_ANOTHER_CLI = "external-import-turn-"
"""Codex's own import of a Claude Code session. These ids are the same in every such thread."""
_UNANSWERED = model_failure("")

BOOKKEEPING = (
    *("world_state", "session_state", "reasoning", "retained_context", "dynamic_tools_updated", "realtime_item"),
    *("inter_agent_communication", "inter_agent_communication_metadata", "security_risk_score"),
)

_EVENTS = re.compile(
    r"(?:task|turn)_(?:started|complete|aborted|diff|moderation_metadata)|(?:user|agent)_message|item_(?:started|completed)"
    r"|token_count|error|warning|context_compacted|(?:entered|exited)_review_mode|sub_agent_activity|background_event"
    r"|thread_(?:rolled_back|settings_applied|goal_updated|name_updated|queue_changed)|shutdown_complete"
    r"|(?:agent_reasoning|exec|patch_apply|apply_patch|mcp|web_search|image_generation|view_image|collab|dynamic_tool"
    r"|guardian|realtime_conversation|hook|undo|model|elicitation|request|auth_recovery|environment|raw_response)(?:_\w+)?"
    r"|\w+_delta|plan_update|stream_error|deprecation_notice|session_configured|terminal_interaction|safety_buffering"
)
_COMPLETED_ITEMS = (
    *("UserMessage", "AgentMessage", "Plan", "Reasoning", "HookPrompt", "ContextCompaction", "FunctionCallOutput"),
    *("CommandExecution", "FileChange", "McpToolCall", "DynamicToolCall", "CollabAgentToolCall", "SubAgentActivity"),
    *("WebSearch", "ImageView", "ImageGeneration", "EnteredReviewMode", "ExitedReviewMode", "Extension", "Sleep"),
)
_MODEL_ITEMS = re.compile(
    r"(?:agent_)?message|reasoning|(?:function|custom_tool)_call(?:_output)?|tool_search_(?:call|output)"
    r"|(?:local_shell|web_search|image_generation)_call|(?:context_)?compaction(?:_summary)?|ghost_snapshot|other"
)
_WRITTEN = re.compile(
    r"\s*<(?:environment_context|user_instructions|user_shell_command|user_action|turn_aborted|subagent_notification"
    r"|hook_prompt|goal_context|codex_internal_context|heartbeat|agent_message_board_notification)[ >]"
    r"|\s*# AGENTS\.md instructions|Another language model started to solve this problem"
    r"|Warning: (?:apply_patch was requested via|The maximum number of unified exec|Your account was flagged)"
)


class CodexLogParser(LogParser):
    provider = "codex"
    version = 2

    def __init__(self, context: Json, *, resumed: bool = False) -> None:
        super().__init__(context, resumed=resumed)
        self._parents: dict[str, str | None] = {}
        self._command: tuple[str, tuple[int, int]] | None = None
        """A slash command that the next turn is for, and its place."""
        self._goal = context.get("goal")
        """A digest of the latest goal. A bookmark that lies at a new goal must have the one before."""
        self._review_id = ""
        """A review begins under its reviewer's turn id, and ends under its own."""
        self._reset()

    def _reset(self) -> None:
        self._calls = CodexCalls()
        self._counted: dict[str, Usage] = {}
        self._error: Failure | None = None
        self._marked = self._announced = False
        self._last_said = ("", "")
        self._prepared = self._worked = False
        """Whether the turn had its settings, and whether anything came of it but a prompt."""

    @staticmethod
    def recognizes(row: Json) -> bool:
        if row.get("type") in _WRAPPERS:
            return isinstance(row.get("payload"), dict)
        return row.get("record_type") == "state" or (
            "type" not in row and {"id", "timestamp", "instructions"} <= set(row)
        )

    @staticmethod
    def delegated(row: Json) -> bool:
        return row.get("type") == "session_meta" and bool(_caller(as_object(row.get("payload"))))

    def feed(self, row: Json) -> None:
        kind, payload, at = row.get("type"), as_object(row.get("payload")), time_of(row.get("timestamp"))
        if self.turn and self.turn.copied and self.turn.turn_id and dig(payload, "type") != "task_started":
            at = None  # a fork stamps what it copies with its own time
        if kind == "event_msg":
            self._check(check_event, payload)
            self._event(payload, at, as_int(row.get("ordinal")))
        elif kind == "response_item":
            self._check(check_item, payload)
            self._item(payload, at)
        elif kind == "message" or kind in CALL_ITEMS:
            self._item(row, at)
        elif kind == "session_meta" or (kind is None and "id" in row):
            self._header(payload or row, at, wrapped=bool(payload))
        elif kind == "turn_context":
            self._settings(payload)
        elif kind == "token_usage_record":
            if self.turn:
                # A gateway may give every response one id, but the turn's sum rises with each.
                told_apart = payload.get("response_id") and payload.get("turn_token_usage")
                request = repr((payload["response_id"], told_apart)) if told_apart else str(self.line)
                self.turn.usage[request] = codex.usage_of(payload.get("usage"))
                self.turn.calls.next_request()
                self.turn.touch(None)
        elif kind == "compacted":
            self._worked = True
            if self.turn and self.turn.prompt is None:  # what was said so far was the summary
                self.turn.events = [event for event in self.turn.events if not isinstance(event, Said)]
        elif kind not in BOOKKEEPING and "record_type" not in row:
            self._worked = True
            raise Unreadable.kind(kind)

    def _check(self, check: Callable[[Json], None], payload: Json) -> None:
        """Check a row's shape. One that fails counts as a message, since it may have been a prompt or a reply."""
        try:
            check(payload)
        except Unreadable:
            self.messages += 1
            self._worked = True
            raise

    def settle(self, turn: LoggedTurn) -> bool:
        self._calls.settle(turn)
        turn.usage = turn.usage or self._counted
        if self._error and not turn.outcome:
            turn.end(self._error)
        if turn.turn_id != turn.key:  # only its content tells a copy of it
            said = (event.text for event in turn.events if isinstance(event, Said))
            depth = self.context["depth"] = self.context.get("depth", 0) + 1
            usage = () if turn.outcome is CANCELLED else turn.usage.values()
            content = (turn.prompt, *turn.calls.started, *said, *usage)
            turn.aliases.append(repr((self.context.get("root"), depth, *content)))
            # A fork stamps what it copies with its own time.
            turn.false_times |= self._forked() and turn.last_at < self.context.get("born", 0) + SECOND // 4
        self._parents[turn.key] = turn.parent
        refused = self._prepared and turn.outcome is not None and turn.outcome.error is not None
        self._reset()
        inherited = (turn.caller and turn.copied) or (turn.turn_id or "").startswith(_FROM_ANOTHER_CLI)
        if inherited:  # understood, so no reason to report the log
            self.messages = 0
        return (turn.prompt is not None or bool(turn.events) or refused) and not inherited

    def _header(self, meta: Json, at: int | None, *, wrapped: bool) -> None:
        if "wrapped" in self.context:  # a fork repeats its ancestors' headers, the oldest last
            self.note(root=None if self.bookmark or self.resumed else meta.get("id"))
            return
        origin = as_text(meta.get("forked_from_id"))
        self.note(
            session=meta.get("id"), root=origin or meta.get("id"), folder=meta.get("cwd"), model=meta.get("model")
        )
        self.note(origin=origin, caller=_caller(meta))
        self.context |= {"wrapped": wrapped, "born": time_of(meta.get("timestamp")) or at or 0}
        if (ordinal := as_int(dig(meta, "history_base", "end_ordinal_exclusive"))) is not None:
            self.context["previous"] = f"{dig(meta, 'history_base', 'thread_id')}:{ordinal}"

    def _settings(self, settings: Json) -> None:
        self.note(folder=settings.get("cwd"), model=settings.get("model"))
        if (turn := self.turn) and not turn.outcome:
            self._prepared = True
            turn.model, turn.folder = self.context.get("model"), self.context.get("folder")
            turn.turn_id = turn.checkpoint = turn.turn_id or as_text(settings.get("turn_id")) or None

    def _event(self, event: Json, at: int | None, ordinal: int | None) -> None:
        kind, item, turn = event.get("type"), as_object(event.get("item")), self.turn
        own_ids = ("", turn and turn.turn_id, self._review_id)
        if kind == "item_completed":
            kind = item.get("type")
            self._worked |= kind != "UserMessage"
        if kind in ("task_started", "turn_started"):
            self._start(as_text(event.get("turn_id")), at)
        elif kind in ("user_message", "UserMessage"):
            text = as_text(event.get("message")) or _text(item.get("content"))
            if event.get("kind") in (None, "plain") and not is_written_by_codex(text):
                self._announce(text, at)
            elif not self._marked:
                self.absorb(self.key_at(at, self.line))
        elif kind in ("thread_goal_updated", "entered_review_mode", "EnteredReviewMode"):
            self._slash_command(event, item)
        elif kind in ("agent_message", "AgentMessage"):
            self._say("event", as_text(event.get("message")) or content_text(item.get("content")), at)
        elif kind == "Plan":
            self._say("event", as_text(item.get("text")), at)
        elif kind == "token_count":
            self._count(as_object(event.get("info")))
        elif kind == "thread_rolled_back":
            self._roll_back(as_int(event.get("num_turns")) or 0)
        elif turn is None or (turn.turn_id and as_text(event.get("turn_id")) not in own_ids):
            return
        elif kind == "error":
            self._error = _failure(event)
        elif kind in ("task_complete", "turn_complete", "turn_aborted"):
            turn.touch(at or turn.at + min(as_int(event.get("duration_ms")) or 0, 10**9))
            if ordinal is not None:  # where a fork goes on from
                turn.aliases.append(f"{turn.session}:{ordinal + 1}")
            if kind == "turn_aborted":
                turn.outcome = CANCELLED
            elif answer := as_text(event.get("last_agent_message")):
                turn.events.append(Answered(answer))
                turn.end(_failure(event["error"]) if event.get("error") else None)
            elif event.get("error") or self._error:
                turn.end(_failure(event["error"]) if event.get("error") else self._error)
            else:  # neither a hook's refusal nor, in some versions, an error is logged
                turn.end(None if self._worked or turn.events or turn.usage or self._counted else _UNANSWERED)
        elif item:
            self._calls.completed(turn, item, time_of(event.get("started_at_ms")) or at, at)

    def _start(self, turn_id: str, at: int | None) -> None:
        minted = _UUID7.match(turn_id)
        made = time_of(int(minted[1] + minted[2], 16)) if minted else None
        (command, place), self._command, turn = self._command or (None, None), None, self.turn
        if not turn or self._marked or turn.events or turn.outcome or self._announced:
            at = made if made and made < self.context.get("born", 0) and self._forked() else at
            turn = self.begin(turn_id, at, command, place=place)
        self.note(goal=self._goal)
        turn.turn_id = turn.checkpoint = turn_id or None
        self._marked = True

    def _slash_command(self, event: Json, item: Json) -> None:
        """`/goal` and `/review` are logged as events, and the turns that they start have Codex's words for a prompt."""
        turn, words = self.turn, first_text(item or event, "user_facing_hint")
        if event.get("type") == "thread_goal_updated":
            goal = as_object(event.get("goal"))
            words = as_text(goal.get("objective"))
            known, self._goal = self._goal, digest(words, str(goal.get("createdAt")))
            if known != self._goal and goal.get("status") == "active" and (turn is None or turn.outcome):
                self._command = f"/goal {words}", (self.offset, self.line)
            elif not self._command:
                self.note(goal=self._goal)
            return
        self._review_id = as_text(event.get("turn_id"))
        if turn and self._marked and not (turn.outcome or self._announced):
            turn.prompt = f"/review {words}".rstrip()
        else:
            self._command = f"/review {words}".rstrip(), (self.offset, self.line)

    def _forked(self) -> bool:
        return (
            "origin" in self.context
            or "caller" in self.context
            or self.context.get("root") != self.context.get("session")
        )

    def _announce(self, text: str, at: int | None) -> None:
        """The event has the prompt as it was typed, and follows the item, which may have been something else."""
        text, turn = text.rpartition(_REQUEST)[2].lstrip("\n"), self.turn
        self.messages += 1
        if turn and not turn.outcome and not self._announced and (self._marked or not turn.events):
            turn.prompt = turn.prompt if (turn.prompt or "").startswith("/review") else text
        elif turn and not turn.outcome and self._marked:
            turn.steer(text)
        else:
            turn = self.begin("", at, text)
        turn.touch(at)
        self._announced = self.context["announces"] = True

    def _item(self, item: Json, at: int | None) -> None:
        kind = item.get("type")
        self._worked |= item.get("role") not in ("user", "developer", "system")
        if kind in CALL_ITEMS:
            turn = self.turn if self.turn and as_text(kind).endswith("_output") else self.answering("", at)
            if not self._marked:
                turn.outcome = None
            if call := self._calls.raw(turn, item, at):
                self.result(call)
        elif kind == "message" and item.get("role") == "assistant":
            self._say("item", content_text(item.get("content")), at)
        elif kind == "message" and item.get("role") == "user":
            self._user_item(item.get("content"), at)

    def _user_item(self, content: object, at: int | None) -> None:
        if "folder" not in self.context and (found := _FOLDER.match(content_text(content))):
            self.note(folder=found[1])
        text, turn = _text(content, injected=False).rpartition(_REQUEST)[2].lstrip("\n"), self.turn
        if not text:
            self._worked |= content_text(content).startswith("<user_shell_command>")
            if not (self._marked or self.context.get("announces")):
                self.absorb(self.key_at(at, self.line))
            return
        self.messages += 1
        waiting = turn and not (turn.outcome or self._announced) and (self._marked or not turn.events)
        if turn and waiting and self.context.get("wrapped", True):
            turn.prompt = turn.prompt if (turn.prompt or "").startswith("/review") else text
        elif not self.context.get("announces"):
            self.begin("", at, text)

    def _say(self, source: str, text: str, at: int | None) -> None:
        self.messages += 1
        if self._last_said[0] != source and self._last_said[1] == text:
            self._last_said = ("", "")
            return
        turn = self.answering("", at)
        turn.say(text)
        self._last_said = (source, text)
        if not self._marked:
            turn.end()

    def _count(self, info: Json) -> None:
        """Totals run on across turns, resumes and forks, and the same count is often sent again."""
        usage = codex.usage_of(info.get("total_token_usage"))
        total = [usage.input_tokens or 0, usage.cached_tokens or 0, usage.output_tokens or 0]
        before = self.context.get("total")
        if usage == Usage() or total == before:
            return
        self.context["total"] = total
        if not self.turn or (before is None and self._forked() and not self.turn.events):
            return
        spent = [now - then for now, then in zip(total, before or total, strict=True)]
        if before and min(spent) >= 0:
            self._counted[str(self.line)] = Usage(*spent)
        elif any(total):
            self._counted[str(self.line)] = codex.usage_of(info.get("last_token_usage") or info["total_token_usage"])
        self.turn.calls.next_request()
        self.turn.touch(None)

    def _roll_back(self, turns: int) -> None:
        self.close()
        key = self.context.get("previous")
        for _ in range(min(turns, len(self._parents) + 1)):
            if key and key not in self._parents and self.resumed:
                raise Reread
            key = self._parents.get(key or "")
        self.context["previous"] = key


def _caller(meta: Json) -> str:
    spawned = dig(meta, "source", "subagent", "thread_spawn")
    return first_text(spawned, "parent_thread_id") or first_text(meta, "parent_thread_id")


def _failure(error: object) -> Failure:
    return model_failure(as_text(error) or first_text(error, "message"))


def _text(content: object, *, injected: bool = True) -> str:
    blocks = as_objects(content)
    texts = ("[image]" if "image" in as_text(block.get("type")) else as_text(block.get("text")) for block in blocks)
    return "\n".join(
        text for text in texts if text and (injected or not (_TAGGED.match(text) or is_written_by_codex(text)))
    )


def check_event(event: Json) -> None:
    kind, item = event.get("type"), dig(event, "item", "type")
    if not _EVENTS.fullmatch(as_text(kind)):
        raise Unreadable.kind(kind, "event")
    if kind == "item_completed" and item not in _COMPLETED_ITEMS:
        raise Unreadable.kind(item, "item")


def check_item(item: Json) -> None:
    if not _MODEL_ITEMS.fullmatch(as_text(item.get("type"))):
        raise Unreadable.kind(item.get("type"), "item")


def is_written_by_codex(text: str) -> bool:
    return bool(_WRITTEN.match(text))
