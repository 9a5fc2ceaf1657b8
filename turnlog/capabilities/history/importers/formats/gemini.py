"""Gemini CLI: a header, then messages. A repeated id is a newer version. Earlier it wrote one JSON document."""

import hashlib
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from turnlog.model.clock import SECOND
from turnlog.model.dialects import gemini
from turnlog.model.dialects.failures import blocked_by_hook, cut_short, model_failure, refused
from turnlog.model.dialects.fields import as_list, as_object, as_objects, as_text, dig
from turnlog.model.events import CANCELLED, COMPLETED, Called
from turnlog.model.records import Json
from turnlog.model.states import CallStatus

from ..rows import decoded
from .base import LogParser, Reread, Unreadable, time_of
from .turns import ONLY_A_FILE, LoggedTurn

_KINDS = ("user", "gemini", "info", "warning", "error")
_INJECTED = ("<session_context>", "<hook_context>", "<state_snapshot>", "System: ", "This is the Gemini CLI.")
_NOT_TYPED = ("I ran the following shell command:", "[System: ", "### [System Note:", "Background execution update:")
_STEERING = re.compile(r"User steering update:\n<user_input>\n(.*?)\n</user_input>", re.DOTALL)
_HOOK = re.compile(r"Agent execution (blocked|stopped): (.*)", re.DOTALL)
_AT_ONCE = SECOND // 2
_TRUNCATED = re.compile(r"\W*Response truncated due to token limits")
_WITHHELD = re.compile(r"\W*Response stopped due to (.*?)\.?\Z")
_GAVE_UP = ("[API Error", "A potential loop was detected", "The session has reached the maximum number of turns")
_STATUSES = {"success": CallStatus.COMPLETED, "error": CallStatus.FAILED, "cancelled": CallStatus.CANCELLED}
_NOTHING = re.compile(r"\n(?:Error|Signal|Background PIDs): \(none\)(?=\n)")
"""Lines that earlier versions put after a command's output."""
_INTERRUPTED = "[The previous response was interrupted before it completed.]"
_INLINED = "--- Content from referenced files ---"


class GeminiLogParser(LogParser):
    provider = "gemini"
    version = 2

    def __init__(self, context: Json, *, resumed: bool = False) -> None:
        super().__init__(context, resumed=resumed)
        self._replies: dict[str, Json] = {}
        self._prompt: tuple[str, int | None, str, int, int] | None = None
        """A prompt that opens a turn only once the next message shows that it is not restated history."""
        self._blocked: tuple[str, int | None, str, int, int] | None = None
        """A hook's refusal, with its reason. Unless the model is asked next, it was of a prompt that is not logged."""
        self._responses: dict[tuple[str, str], object] = {}
        """By the ids of the reply and of the call."""
        self._before: dict[str, str | None] = {}
        """For each message, the last turn that a rewind to it keeps."""
        self._read_until: int = context.get("latest", 0)
        """The latest time before the bookmark. A message that is no later may repeat one from there."""

    @staticmethod
    def recognizes(row: Json) -> bool:
        return ("sessionId" in row and "projectHash" in row) or (row.get("type") == "gemini" and "id" in row)

    @staticmethod
    def delegated(row: Json) -> bool:
        return row.get("kind") == "subagent"

    @staticmethod
    def context_of(path: Path, first_row: Json) -> Json:
        """Its logs name their folder by hash alone, and a sub-agent's caller only by the folder that they lie in."""
        nested = path.parent.parent.name == "chats"
        context: Json = {"above": path.parent.name} if nested else {}
        project = (path.parent.parent if nested else path.parent).parent
        folders: list[str] = []
        with suppress(OSError, ValueError):
            folders.append((project / ".project_root").read_text().strip())
        with suppress(OSError, ValueError):
            registry = decoded((project.parent.parent / "projects.json").read_bytes())
            folders += as_object(as_object(registry).get("projects"))
        context["folders"] = [folder for folder in folders if _hash_of(folder) == first_row.get("projectHash")][:1]
        return context

    def feed(self, row: Json) -> None:
        if "projectHash" in row:
            self._header(row)
        elif "$rewindTo" in row:
            self._rewind(as_text(row["$rewindTo"]))
        elif "$set" in row:
            # Later batches only restate the model's view, as after a compression. So do patches.
            fresh = not (self.messages or self.resumed)
            for message in as_objects(as_object(row["$set"]).get("messages")):
                if message.get("type") in _KINDS and (fresh or as_text(message.get("id")) in self._replies):
                    self._message(message)
        elif row.get("type") in _KINDS or "$patch" not in row:
            self._message(row)

    def settle(self, turn: LoggedTurn) -> bool:
        for key, reply in self._replies.items():
            text = _text(reply.get("content"))
            if text == _INTERRUPTED:
                turn.outcome = CANCELLED
            elif reply["type"] == "gemini":
                _reply(turn, key, reply, text, self._responses)
            else:
                _notice(turn, text, is_error=reply["type"] == "error")
        self._replies, self._responses = {}, {}
        self.context["latest"] = max(turn.last_at, self.context.get("latest", 0))
        command = (turn.prompt or "").startswith(("/", "?")) and not turn.events and not turn.usage
        return super().settle(turn) and not command

    def _header(self, header: Json) -> None:
        folders = [*as_list(self.context.get("folders")), *self.known_folders]
        self.note(folder=next((folder for folder in folders if _hash_of(folder) == header["projectHash"]), None))
        self.note(session=header.get("sessionId"), caller=self.delegated(header) and self.context.get("above", "?"))
        self.context["born"] = time_of(header.get("startTime")) or 0
        self.feed_each(as_objects(header.get("messages")), self._message)

    def _message(self, message: Json) -> None:
        key, at = as_text(message.get("id")), time_of(message.get("timestamp"))
        if message.get("type") not in _KINDS:
            if "content" in message:  # it may have been a prompt
                self._open()
                self.messages += 1
                self.gap = True
            raise Unreadable.kind(message.get("type"))
        if key in self._before and message.get("toolCalls"):
            message = self._without_later_calls(key, message)
        if key in self._before and key not in self._replies:
            return
        if self.resumed and at and (at <= self._read_until or (self.turn and at < self.turn.at)):
            raise Reread
        if _restated(message):
            self._prompt = None
            return
        retried = self._is_retry(message, at)
        self._open()
        turn = self.turn
        hook = _HOOK.match(_text(message.get("content"))) if message["type"] == "warning" else None
        if retried and message["type"] == "user":
            self.absorb(key)
        elif message["type"] == "user":
            self._user(key, at, message)
        elif hook and (turn is None or _answered(self._replies)):
            self._blocked = (key, at or self.context.get("born"), hook[2], self.offset, self.line)
        elif message["type"] == "gemini":
            self.messages += 1
            if self.gap and key not in self._replies and _answered(self._replies):
                self.begin(key, at).cut_off = True
            turn = self.answering(key, None if _text(message.get("content")) == _INTERRUPTED else at)
            self._replies[key or str(turn.rows)] = message
        elif turn:
            turn.touch(None if _answered(self._replies) else at)
            self._replies[key or str(turn.rows)] = message
        if key:
            self._before[key] = turn.key if turn else self.context.get("previous")

    def _user(self, key: str, at: int | None, message: Json) -> None:
        responses, reply = _responses(message.get("content")), _last_reply(self._replies)
        self._responses |= {(reply or "", call_id): response for call_id, response in responses.items()}
        text = _typed(message)
        if text and not responses:
            self.messages += 1
            self._prompt = (key, at or self.context.get("born"), text, self.offset, self.line)
        elif text and self.turn:
            self.turn.steer(text)
            self.turn.touch(None)
        elif not responses:
            self.absorb(key)

    def _without_later_calls(self, key: str, message: Json) -> Json:
        """A call that reuses an id is written over the earlier one, in that one's message. Move it to its own."""
        last = _last_reply(self._replies)
        began = time_of(self._replies[last].get("timestamp")) if last and last != key else None
        if not (last and began):
            return message
        own = {as_text(call.get("id")): call for call in as_objects(dig(self._replies, key, "toolCalls"))}
        later = {as_text(call.get("id")): call for call in as_objects(self._replies[last].get("toolCalls"))}
        for call in as_objects(message["toolCalls"]):
            call_id = as_text(call.get("id"))
            was_over = key not in self._replies or as_text(dig(own, call_id, "status")) in _STATUSES
            if not was_over:
                own[call_id] = call
            elif (time_of(call.get("timestamp")) or 0) >= began and call != own.get(call_id):
                later[call_id] = call if as_text(call.get("status")) in _STATUSES else {**call, "result": None}
                self._replies[last] = self._replies[last] | {"toolCalls": list(later.values())}
                if self.turn and key not in self._replies:
                    self.turn.touch(None)
        return message | {"toolCalls": list(own.values())}

    def _is_retry(self, message: Json, at: int | None) -> bool:
        """A hook that turns down an answer has its reason sent to the model at once, in the user's name."""
        if self._blocked is None:
            return False
        key, blocked_at, reason, *_ = self._blocked
        at_once = at and blocked_at and at - blocked_at < _AT_ONCE
        sent = message["type"] == "user" and (at_once or _text(message.get("content")) == reason)
        if retried := bool(self.turn and (sent or message["type"] == "gemini")):
            self._blocked = None
            self.absorb(key)
        return retried

    def _open(self, *, at_end: bool = False) -> None:
        blocked, self._blocked = self._blocked, None
        if blocked and blocked[1]:
            key, at, reason, offset, line = blocked
            self.messages += 1
            self.begin(key, at, place=(offset, line), tentative=at_end).end(blocked_by_hook(reason))
        prompt, self._prompt = self._prompt, None
        if prompt and prompt[1]:
            key, at, text, offset, line = prompt
            self.begin(key, at, text, place=(offset, line)).turn_id = key or None

    def finish(self) -> None:
        self._open(at_end=True)
        super().finish()

    def _rewind(self, key: str) -> None:
        if key not in self._before and self.resumed:
            raise Reread
        self._open()
        self.close()
        self.context["previous"] = self._before.get(key)


def _hash_of(folder: str) -> str:
    return hashlib.sha256(folder.encode(errors="surrogateescape")).hexdigest()


def _restated(message: Json) -> bool:
    """After a compression, the history that the model keeps is written again, with new ids and without figures."""
    content = message.get("content")
    unbilled = message["type"] == "gemini" and message.get("tokens", {}) is None and "model" not in message
    return unbilled and bool(as_list(content)) and _text(content) != _INTERRUPTED


def _typed(message: Json) -> str:
    text = _text(message.get("displayContent") or message.get("content")).partition(_INLINED)[0]
    if steering := _STEERING.match(text):
        return steering[1]
    written = text.isspace() or text.startswith((*_INJECTED, *_NOT_TYPED)) or text == "Please continue."
    if written or _responses(message.get("content")):
        return ""
    attached = any("inlineData" in part or "fileData" in part for part in as_objects(message.get("content")))
    return text or (ONLY_A_FILE if attached else "")


def _last_reply(replies: dict[str, Json]) -> str | None:
    return next((key for key in reversed(replies) if replies[key]["type"] == "gemini"), None)


def _answered(replies: dict[str, Json]) -> bool:
    last = replies.get(_last_reply(replies) or "")
    return bool(last and not last.get("toolCalls") and _text(last.get("content")))


def _notice(turn: LoggedTurn, text: str, *, is_error: bool) -> None:
    """The terminal's own lines say why a reply that looks whole is not."""
    if text.startswith(("Request cancelled", "User cancelled")):
        turn.outcome = CANCELLED
    elif turn.outcome not in (None, COMPLETED):
        return
    elif _TRUNCATED.match(text):
        turn.end(cut_short("length"))
    elif withheld := _WITHHELD.match(text):
        turn.end(refused(withheld[1]))
    elif (hook := _HOOK.match(text)) and not turn.outcome:
        turn.end(blocked_by_hook(hook[2]))
    elif text.startswith(_GAVE_UP) or (is_error and not turn.outcome):
        turn.end(model_failure(text))


def _reply(turn: LoggedTurn, key: str, reply: Json, text: str, responses: dict[tuple[str, str], object]) -> None:
    at, calls = time_of(reply.get("timestamp")), as_objects(reply.get("toolCalls"))
    turn.model = as_text(reply.get("model")) or turn.model
    if reply.get("tokens") or (reply.get("model") and text.strip()):  # calls alone may be a message of their own
        turn.usage[key] = gemini.usage_of(reply.get("tokens"))
    turn.say(text)
    turn.outcome = None
    if text.strip() and not calls:
        turn.end()
    for call in calls:
        started = gemini.call_started(as_text(call.get("id")), as_text(call.get("name")), call.get("args"), at)
        own_key = turn.start(started)
        if end := _ended(call, responses.get((key, started.key))):
            turn.events.append(replace(end, key=own_key))
            turn.touch(end.at)
            # A sub-agent gives its answer by a tool.
            if turn.caller and call.get("name") == "complete_task" and end.status is CallStatus.COMPLETED:
                turn.end()


def _responses(parts: object) -> dict[str, object]:
    found = (as_object(part["functionResponse"]) for part in as_objects(parts) if "functionResponse" in part)
    return {as_text(response.get("id")): response.get("response") for response in found}


def _ended(call: Json, next_response: object) -> Called | None:
    """A call that was denied has its response only in the next message."""
    key, at = as_text(call.get("id")), time_of(call.get("timestamp"))
    status = _STATUSES.get(as_text(call.get("status")))
    response = next(iter(_responses(call.get("result")).values()), None) or next_response
    if response is None:
        return Called(key=key, status=status, at=at) if status else None
    if output := as_text(dig(response, "output")):
        response = {"output": _NOTHING.sub("", output)}
    end = gemini.call_ended(key, as_text(call.get("name")), response, at, as_text(call.get("resultDisplay")))
    overruled = status and status is not CallStatus.COMPLETED and end.status is not CallStatus.DENIED
    return replace(end, status=status) if status and overruled else end


def _text(content: object) -> str:
    parts = content if isinstance(content, list) else [content]
    texts = (part if isinstance(part, str) else _part(as_object(part)) for part in parts)
    return "\n".join(text for text in texts if text and not text.startswith(_INJECTED[:2]))


def _part(part: Json) -> str:
    if as_text(dig(part, "inlineData", "mimeType")).startswith("image/"):
        return "[image]"
    return "" if part.get("thought") else as_text(part.get("text"))
