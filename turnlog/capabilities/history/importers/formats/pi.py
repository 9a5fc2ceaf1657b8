"""Pi: a header, then entries. They form a tree since version 2, and had no ids before."""

import re
from dataclasses import replace

from turnlog.model.clock import SECOND
from turnlog.model.dialects import pi
from turnlog.model.dialects.fields import as_object, as_objects, as_text, content_text, first_text
from turnlog.model.events import CANCELLED
from turnlog.model.records import Json, Usage

from .base import LogParser, Tree, Unreadable, time_of
from .turns import LoggedTurn

_BOOKKEEPING = (
    *("model_change", "thinking_level_change", "context_edit", "compaction", "branch_summary"),
    *("custom", "custom_message", "label", "session_info", "usage", "leaf"),
)
_OTHER_ROLES = ("system", "bashExecution", "custom", "hookMessage", "branchSummary", "compactionSummary")
_BLOCKS = ("text", "toolCall", "thinking", "image")
_TELL_NOTHING = ("model_change", "thinking_level_change", "custom", "label", "session_info", "usage", "leaf")
_OWN_SECTIONS = {"preamble", "tools", "rules", "docs", "addendum", "project_context", "skills", "model", "cwd"}
"""Of the system prompt. Any other is an extension's."""
_NUDGE = 10 * SECOND
"""The longest after a turn's end that an extension's message still goes on with that turn."""
_SKILL = re.compile(r'<skill name="([^"]+)" location="[^"]+">\n.*?\n</skill>(?:\n\n(.+))?\Z', re.DOTALL)
"""What Pi makes of `/skill:name words`."""


class PiLogParser(LogParser):
    provider = "pi"
    version = 3

    def __init__(self, context: Json, *, resumed: bool = False) -> None:
        super().__init__(context, resumed=resumed)
        self._tree = Tree(self)

    @staticmethod
    def recognizes(row: Json) -> bool:
        if row.get("type") == "session":
            return "id" in row and "cwd" in row
        return row.get("type") == "message" and "parentId" in row and "role" in as_object(row.get("message"))

    def feed(self, row: Json) -> None:
        kind, entry_id, at = row.get("type"), as_text(row.get("id")), time_of(row.get("timestamp"))
        if kind == "session":
            self.note(session=entry_id, folder=row.get("cwd"))
            self.context["born"] = at or 0
            return
        if entry_id in self._tree:
            return
        if self.gap or _tells_more_than_is_kept(row):
            self.context["told_more"] = True
        parent = row.get("parentId", "")
        after = None if parent is None else self._tree.turn_of(as_text(parent))
        message = as_object(row.get("message")) if kind == "message" else {}
        role, turn = message.get("role"), None
        # Ids are too short to be unique without their time.
        key = entry_id and f"{entry_id}:{at}"
        if role == "user":
            turn = self._user(key, entry_id, message, at, after)
        elif role == "assistant":
            turn = self._assistant(key, message, at)
        elif role == "toolResult":
            turn, call = self.turn or self.answering(key, at), as_text(message.get("toolCallId"))
            name = as_text(message.get("toolName"))
            self.result(pi.call_ended(call, name, message, message.get("isError") is True, at))
        elif self.turn and (kind == "custom_message" or role in ("custom", "hookMessage")):
            self.gap |= (at or 0) - self.turn.last_at > _NUDGE  # so that an answer to it has a run of its own
        spent = row.get("usage") if kind == "compaction" else message.get("usage") if role == "toolResult" else None
        if spent and self.turn:  # these may call a model themselves
            self.turn.usage[str(self.line)] = pi.usage_of(spent)
            self.turn.touch(None)
        elif kind in ("usage", "branch_summary") and row.get("usage") and self.turn:
            self.turn.shared_usage.append(pi.usage_of(row["usage"]))
            self.turn.touch(None)
        self._tree.add(entry_id, turn.key if turn else after)
        if turn:
            self.messages += 1
            turn.checkpoint = entry_id or None
            for block in as_objects(message.get("content")):
                if block.get("type") not in _BLOCKS:
                    raise Unreadable.kind(block.get("type"), "block")
        elif kind == "message" and role not in _OTHER_ROLES:
            self.messages += 1
            self.gap = True
            raise Unreadable("a message with no known role")
        elif kind != "message" and kind not in _BOOKKEEPING:
            raise Unreadable.kind(kind)

    def _user(self, key: str, entry_id: str, message: Json, at: int | None, after: str | None) -> LoggedTurn:
        sent, typed_at = content_text(message.get("content")), time_of(message.get("timestamp"))
        skill, turn = _SKILL.match(sent), self.turn
        text = f"/skill:{skill[1]} {skill[2] or ''}".rstrip() if skill else sent
        if turn and not turn.outcome and after == turn.key and typed_at and turn.at < typed_at < turn.last_at:
            turn.steer(text)
            turn.touch(at)
            return turn
        turn = self.begin(key, at or typed_at, text, after=after)
        turn.turn_id = entry_id or None
        turn.aliases = [f"{turn.session}:{turn.at}:{sent}"]  # loading a file of version 1 gives its entries ids
        return turn

    def _assistant(self, key: str, message: Json, at: int | None) -> LoggedTurn:
        turn = self.answering(key, at)
        turn.model = first_text(message, "responseModel", "model") or turn.model
        turn.calls.next_request()
        for block in as_objects(message.get("content")):
            if block.get("type") == "text":
                turn.say(as_text(block.get("text")))
            elif block.get("type") == "toolCall":
                name = as_text(block.get("name"))
                call = pi.call_started(as_text(block.get("id")), name, block.get("arguments"), at)
                turn.start(replace(call, context_kept=name == "write" and "told_more" not in self.context))
        reason, usage = message.get("stopReason"), pi.usage_of(message.get("usage"))
        # A request that was refused used nothing, and one that was cut off has no figures.
        if usage.input_tokens or (message.get("content") and reason not in ("aborted", "error")):
            turn.usage[str(self.line)] = usage if usage.input_tokens else Usage()
        if reason == "aborted":
            turn.outcome = CANCELLED
        elif reason in ("toolUse", "pending", "deferred"):
            turn.outcome = None
        else:
            turn.end(pi.stop_failure(message))
        return turn


def _tells_more_than_is_kept(row: Json) -> bool:
    """Whether the entry gives the model something that no run holds, such as the output of a `!` command."""
    kind, message = row.get("type"), as_object(row.get("message"))
    if kind == "compaction":
        return bool(row.get("fromHook"))
    if kind == "context_edit":
        return bool(row.get("replacement"))
    if kind != "message":
        return kind not in _TELL_NOTHING
    content = message.get("content")
    has_image = any(block.get("type") == "image" for block in as_objects(content))
    match message.get("role"):
        case "user":
            return has_image or bool(_SKILL.match(content_text(content)))
        case "assistant" | "toolResult":
            return has_image
        case "system":
            return bool(content) or not _OWN_SECTIONS.issuperset(as_object(message.get("sections")))
        case "bashExecution":
            return not message.get("excludeFromContext")
    return True
